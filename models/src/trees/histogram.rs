//! Adds up a node's rows by bin, which is most of the work of growing a tree.

use std::array;

use super::{bins::Column, cut::Sums};

/// Columns counted in one pass. A sensor's rows crowd into one bin, where each addition waits for the one before, and
/// other columns fill that wait.
pub(super) const ABREAST: usize = 4;

/// Adds the `sums` of `rows` to one histogram for each of `features`. The histograms lie `stride` apart.
pub(super) fn count(
    columns: &[Column],
    features: &[usize],
    sums: &[Sums],
    rows: &[u32],
    histograms: &mut [Sums],
    stride: usize,
) {
    for (features, histograms) in features.chunks(ABREAST).zip(histograms.chunks_mut(ABREAST * stride)) {
        let count = match features.len() {
            1 => count_abreast::<1>,
            2 => count_abreast::<2>,
            3 => count_abreast::<3>,
            _ => count_abreast::<ABREAST>,
        };
        count(columns, features, sums, rows, histograms, stride);
    }
}

fn count_abreast<const N: usize>(
    columns: &[Column],
    features: &[usize],
    sums: &[Sums],
    rows: &[u32],
    histograms: &mut [Sums],
    stride: usize,
) {
    // Equal lengths let the compiler share the bounds checks.
    let mut bins: [&[u16]; N] = [&[]; N];
    for column in 0..N {
        bins[column] = &columns[features[column]].bins[..sums.len()];
    }
    let mut chunks = histograms.chunks_exact_mut(stride);
    let mut histograms = array::from_fn(|_| &mut chunks.next().unwrap_or_default()[..stride]);
    let (pairs, rest) = rows.as_chunks::<2>();
    for &pair in pairs {
        add_rows(pair, sums, bins, &mut histograms);
    }
    for &row in rest {
        add_rows([row], sums, bins, &mut histograms);
    }
}

/// Looks up every bin before it writes to any, for the reason given at [`scatter`](super::scatter::scatter).
#[inline(always)]
fn add_rows<const R: usize, const N: usize>(
    rows: [u32; R],
    sums: &[Sums],
    columns: [&[u16]; N],
    histograms: &mut [&mut [Sums]; N],
) {
    let mut bins = [[0; N]; R];
    for row in 0..R {
        for column in 0..N {
            bins[row][column] = usize::from(columns[column][rows[row] as usize]);
        }
    }
    for row in 0..R {
        let sums = sums[rows[row] as usize];
        for column in 0..N {
            let bin = &mut histograms[column][bins[row][column]];
            *bin = array::from_fn(|part| bin[part] + sums[part]);
        }
    }
}
