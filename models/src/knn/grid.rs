//! Rows rounded to 16-bit integers, whose products cost half as much as those of floats and are exact.
//!
//! Rounding moves a row by at most half a step per column. So distances on the grid give a bound that rules out most
//! points, and never a true neighbour.

use fearless_simd::{i16x32, i32x16, prelude::*};

use crate::{
    points::Points,
    vector::{LANES, ROUNDER},
};

/// The most steps in a row's length, which leaves no sum of products to overflow.
const LONGEST: f32 = 23_000.0;

/// Two neighbouring columns of a row.
pub(super) type Pair = i32;

/// One integer for each of sixteen rows.
#[derive(Clone, Copy, Debug, Default)]
#[repr(align(64))]
pub(super) struct Cells([i32; LANES]);

/// How a query was rounded.
#[derive(Clone, Copy)]
pub(super) struct Rounding {
    /// One that lies beyond all points takes steps that are longer by this power of two.
    pub shift: u32,
    /// Its squared length, in its own steps.
    norm: i32,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Grid {
    /// In a row.
    pub pairs: usize,
    /// Steps in a standard deviation.
    scale: f32,
}

fn length(row: &[f32]) -> f32 {
    row.iter().map(|value| value * value).sum::<f32>().sqrt()
}

impl Grid {
    pub fn new(points: &Points) -> Self {
        let longest = points.rows().map(length).fold(1.0, f32::max);
        Self { pairs: points.width.div_ceil(2), scale: LONGEST / longest }
    }

    /// Appends a query's pairs.
    pub fn round_query(&self, row: &[f32], to: &mut Vec<Pair>) -> Rounding {
        let shift = ((length(row) * self.scale / LONGEST).ceil() as u32).next_power_of_two().ilog2();
        Rounding { shift, norm: Self { scale: self.scale / (1_u32 << shift) as f32, ..*self }.round(row, to) }
    }

    /// Appends a row's pairs, and gives its squared length.
    fn round(&self, row: &[f32], to: &mut Vec<Pair>) -> i32 {
        let step = |value: f32| (value * self.scale + ROUNDER).to_bits() as i16;
        let (pairs, last) = row.as_chunks();
        let mut norm = 0;
        let mut pack = |pair: [f32; 2]| {
            let [low, high] = pair.map(step);
            norm += i32::from(low).pow(2) + i32::from(high).pow(2);
            i32::from(high) << 16 | i32::from(low.cast_unsigned())
        };
        to.extend(pairs.iter().map(|pair| pack(*pair)));
        to.extend(last.iter().map(|value| pack([*value, 0.0])));
        norm
    }

    /// Transposes each sixteen rows into a block: less half their squared lengths, and then their pairs.
    pub fn blocks<'a>(&self, rows: impl ExactSizeIterator<Item = &'a [f32]>) -> Vec<Cells> {
        let (mut blocks, mut pairs) =
            (vec![Cells::default(); rows.len().div_ceil(LANES) * (1 + self.pairs)], Vec::new());
        for (at, row) in rows.enumerate() {
            let start = -(self.round(row, &mut pairs) / 2);
            let block = &mut blocks[at / LANES * (1 + self.pairs)..];
            block[0].0[at % LANES] = start;
            block[1..].iter_mut().zip(pairs.drain(..)).for_each(|(cells, pair)| cells.0[at % LANES] = pair);
        }
        blocks
    }

    /// The most that rounding can stretch a distance, and the most steps that it can add to one.
    fn slack(&self, step: f64) -> (f64, f64) {
        let width = 2.0 * self.pairs as f64;
        (1.0 + (width + 4.0) * f64::from(f32::EPSILON), 0.51 * (1.0 + step) * width.sqrt())
    }

    /// The squared distance within which lie all points that have at least this [`closeness`] to a query.
    pub fn reach(&self, Rounding { shift, norm }: Rounding, closeness: i32) -> f32 {
        let step = f64::from(1_u32 << shift);
        let ((stretch, moved), square) = (self.slack(step), f64::from(norm) * step - 2.0 * f64::from(closeness) + 2.0);
        (((square.max(0.0) * step).sqrt() + moved) * stretch / f64::from(self.scale)).powi(2) as f32
    }

    /// What [`closeness`] exceeds for each point within the squared distance `reach` of a query.
    pub fn bar(&self, Rounding { shift, norm }: Rounding, reach: f32) -> i32 {
        let step = f64::from(1_u32 << shift);
        let (stretch, moved) = self.slack(step);
        let steps = f64::from(self.scale) * f64::from(reach).sqrt() * stretch + moved;
        ((f64::from(norm) * step - steps * steps / step) / 2.0 - 3.0) as i32
    }
}

/// For each of `rows` and each of a block's points, half of the row's squared length less their squared distance. That
/// is divided by the row's step, whose power of two is in `shifts`.
#[inline(always)]
pub(super) fn closeness<S: Simd, const N: usize>(
    simd: S,
    block: &[Cells],
    mut rows: [&[Pair]; N],
    shifts: [u32; N],
) -> [i32x16<S>; N] {
    let (mut sums, columns) = ([i32x16::load_array_ref(simd, &block[0].0); N], &block[1..]);
    for slot in 0..N {
        sums[slot] >>= shifts[slot];
    }
    // Equal lengths let the compiler drop the bounds checks below.
    for row in &mut rows {
        *row = &row[..columns.len()];
    }
    for at in 0..columns.len() {
        let column: i16x32<S> = i32x16::load_array_ref(simd, &columns[at].0).bitcast();
        for (sum, row) in sums.iter_mut().zip(rows) {
            *sum += simd.pairwise_dot_product_i16x32(column, i32x16::splat(simd, row[at]).bitcast());
        }
    }
    sums
}
