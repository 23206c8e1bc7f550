//! Adds up a node's rows by bin, which is most of the work of growing a tree.

use std::{array, slice::ChunksExactMut};

use super::{bins::Column, cut::Sums};

/// Columns counted in one pass. A sensor's rows crowd into one bin, where each addition waits for the one before, and
/// other columns fill that wait.
pub(super) const ABREAST: usize = 8;

/// Adds the `sums` of `rows` to one histogram for each of `features`. The histograms lie `stride` apart.
pub(super) fn count(
    columns: &[Column],
    features: &[usize],
    sums: &[Sums],
    rows: &[u32],
    histograms: &mut [Sums],
    stride: usize,
) {
    let by_width: [_; ABREAST] =
        [pass::<1>, pass::<2>, pass::<3>, pass::<4>, pass::<5>, pass::<6>, pass::<7>, pass::<8>];
    for (features, histograms) in features.chunks(ABREAST).zip(histograms.chunks_mut(ABREAST * stride)) {
        by_width[features.len() - 1](columns, features, sums, rows, histograms.chunks_exact_mut(stride));
    }
}

fn pass<const N: usize>(
    columns: &[Column],
    features: &[usize],
    sums: &[Sums],
    rows: &[u32],
    mut histograms: ChunksExactMut<Sums>,
) {
    // Equal lengths let the compiler share the bounds checks.
    let mut bins: [&[u16]; N] = [&[]; N];
    for column in 0..N {
        bins[column] = &columns[features[column]].bins[..sums.len()];
    }
    let histograms: [_; N] = array::from_fn(|_| histograms.next().unwrap_or_default());
    let stride = histograms[0].len();
    let histograms = histograms.map(|histogram| &mut histogram[..stride]);
    for &row in rows {
        // Every bin is looked up before any is written, for the reason given at `scatter`.
        let mut found = [0; N];
        for column in 0..N {
            found[column] = usize::from(bins[column][row as usize]);
        }
        let sums = sums[row as usize];
        for column in 0..N {
            let bin = &mut histograms[column][found[column]];
            *bin = array::from_fn(|part| bin[part] + sums[part]);
        }
    }
}
