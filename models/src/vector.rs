//! Arithmetic on sixteen numbers at a time.
//!
//! The width is the same on every CPU, which uses one register for it or several. A function that takes a `Simd`
//! token must be inlined into [`vectorised!`], because only there may the compiler use the wider instructions.

use std::{array, ops::Range};

use fearless_simd::{f32x16, prelude::*, u32x16};
use serde::{Deserialize, Serialize};

use crate::{
    onnx::{Graph, Tensor},
    points::all_finite,
};

pub(crate) const LANES: usize = 16;

/// Sums kept in progress at once: enough to hide a multiplication's latency, few enough for AVX2's registers.
pub(crate) const TILE: usize = 6;

pub(crate) type Vector<S> = f32x16<S>;

/// Evaluates an expression with the best instructions that this CPU has.
macro_rules! vectorised {
    ($simd:pat => $work:expr) => {
        fearless_simd::dispatch!(fearless_simd::Level::new(), $simd => $work)
    };
}
pub(crate) use vectorised;

/// A vector in memory, aligned so that loading it touches one cache line.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
#[repr(align(64))]
pub(crate) struct Lanes(pub [f32; LANES]);

impl Lanes {
    /// Sixteen values to a vector, with zeros after the last.
    pub fn pack(values: impl IntoIterator<Item = f32>) -> Vec<Self> {
        let values: Vec<f32> = values.into_iter().collect();
        values.chunks(LANES).map(|chunk| Self(array::from_fn(|lane| chunk.get(lane).copied().unwrap_or(0.0)))).collect()
    }

    /// Transposes each block of sixteen rows into `width` vectors, one per column, with zeros after the last row.
    pub fn blocks<'a>(rows: impl ExactSizeIterator<Item = &'a [f32]>, width: usize) -> Vec<Self> {
        let mut blocks = vec![Self::default(); rows.len().div_ceil(LANES) * width];
        for (index, row) in rows.enumerate() {
            for (column, &value) in blocks[index / LANES * width..].iter_mut().zip(row) {
                column.0[index % LANES] = value;
            }
        }
        blocks
    }

    /// Some columns of [`blocks`](Self::blocks), one after another, each with its zeros after the last row.
    pub fn columns(blocks: &[Self], width: usize, columns: Range<usize>) -> Vec<f32> {
        columns.flat_map(|column| blocks.chunks_exact(width).flat_map(move |block| block[column].0)).collect()
    }

    pub fn all_finite(lanes: &[Self]) -> bool {
        lanes.iter().all(|lanes| all_finite(&lanes.0))
    }

    #[inline(always)]
    pub fn load<S: Simd>(&self, simd: S) -> Vector<S> {
        Vector::load_array_ref(simd, &self.0)
    }

    #[inline(always)]
    pub fn store<S: Simd>(&mut self, vector: Vector<S>) {
        vector.store_array(&mut self.0);
    }
}

/// The largest value seen in any lane, and where it was.
pub(crate) struct Largest<S: Simd> {
    values: Vector<S>,
    positions: u32x16<S>,
    next: u32x16<S>,
}

impl<S: Simd> Largest<S> {
    #[inline(always)]
    pub fn new(simd: S) -> Self {
        let positions = u32x16::load_array(simd, [0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15]);
        Self { values: Vector::splat(simd, f32::NEG_INFINITY), positions, next: positions }
    }

    /// Takes the next sixteen values, passing over any NaN.
    #[inline(always)]
    pub fn see(&mut self, values: Vector<S>) {
        let larger = values.simd_gt(self.values);
        self.values = larger.select(values, self.values);
        self.positions = larger.select(self.next, self.positions);
        self.next += LANES as u32;
    }

    #[inline(always)]
    pub fn value(&self) -> f32 {
        self.values.reduce_max()
    }

    /// The first position that held the largest value.
    #[inline(always)]
    pub fn position(&self) -> usize {
        let nowhere = u32x16::splat(self.values.simd, u32::MAX);
        self.values.simd_eq(self.value()).select(self.positions, nowhere).reduce_min() as usize
    }
}

/// The dot products of a block's sixteen rows with each of `rows`.
#[inline(always)]
pub(crate) fn dots<S: Simd, const N: usize>(simd: S, block: &[Lanes], mut rows: [&[f32]; N]) -> [Vector<S>; N] {
    // Equal lengths let the compiler drop the bounds checks below.
    for row in &mut rows {
        *row = &row[..block.len()];
    }
    let mut sums = [Vector::splat(simd, 0.0); N];
    for index in 0..block.len() {
        let column = block[index].load(simd);
        for (sum, row) in sums.iter_mut().zip(rows) {
            *sum = column.mul_add(row[index], *sum);
        }
    }
    sums
}

/// Rounding as suits the CPU best, which is once for a multiplication and an addition if it can fuse them.
pub(crate) const FAST: bool = false;
/// Rounding after every operation, which gives the same bits on every CPU and in an ONNX graph.
pub(crate) const PORTABLE: bool = true;

#[inline(always)]
pub(crate) fn multiply_add<const ROUNDING: bool, S: Simd>(a: Vector<S>, b: Vector<S>, sum: Vector<S>) -> Vector<S> {
    if ROUNDING == PORTABLE { a * b + sum } else { a.mul_add(b, sum) }
}

/// The squared distances from a block's sixteen rows to each of `rows`.
#[inline(always)]
pub(crate) fn distances<const ROUNDING: bool, S: Simd, const N: usize>(
    simd: S,
    block: &[Lanes],
    mut rows: [&[f32]; N],
) -> [Vector<S>; N] {
    for row in &mut rows {
        *row = &row[..block.len()];
    }
    let mut sums = [Vector::splat(simd, 0.0); N];
    for index in 0..block.len() {
        let column = block[index].load(simd);
        for (sum, row) in sums.iter_mut().zip(rows) {
            let difference = column - row[index];
            *sum = multiply_add::<ROUNDING, S>(difference, difference, *sum);
        }
    }
    sums
}

/// A sum of this size has no bits for a fraction, so its lowest bits hold the rounded value of what was added.
pub(crate) const ROUNDER: f32 = 1.5 * (1 << 23) as f32;
/// Where [`decay`] levels off, since arithmetic on subnormal numbers is very slow.
const DECAY_LIMIT: f32 = 40.0;
/// `2^x` for `x` within a half of 0, from the highest power down.
const SERIES: [f32; 6] = [1.327_647_2e-3, 9.675_541e-3, 5.550_713_3e-2, 0.240_221_2, 0.693_146_94, 1.0];

/// `2^-x` for `x >= 0`.
#[inline(always)]
pub(crate) fn decay<const ROUNDING: bool, S: Simd>(x: Vector<S>) -> Vector<S> {
    let x = x.min(DECAY_LIMIT);
    let rounded = Vector::splat(x.simd, ROUNDER) - x;
    let fraction = Vector::splat(x.simd, ROUNDER) - rounded - x;
    let mut power = Vector::splat(x.simd, SERIES[0]);
    for &coefficient in &SERIES[1..] {
        power = multiply_add::<ROUNDING, S>(power, fraction, Vector::splat(x.simd, coefficient));
    }
    Vector::from_bits(power.to_bits() + (rounded.to_bits() << 23))
}

/// As [`decay`] with [`PORTABLE`] rounding, in an ONNX graph.
pub(crate) fn export_decay(graph: &mut Graph, x: &Tensor) -> Tensor {
    let x = graph.apply("Min", x, DECAY_LIMIT);
    let rounded = graph.node("Round", &[&x]);
    let fraction = graph.node("Sub", &[&rounded, &x]);
    let mut power = graph.scalar(SERIES[0]);
    for &coefficient in &SERIES[1..] {
        let product = graph.node("Mul", &[&power, &fraction]);
        power = graph.apply("Add", &product, coefficient);
    }
    let halvings: Vec<f32> = (0..=DECAY_LIMIT as u32).map(|times| 1.0 / (1_u64 << times) as f32).collect();
    let scale = graph.lookup(&halvings, &rounded);
    graph.node("Mul", &[&power, &scale])
}

pub(crate) fn sigmoid(log_odds: f32) -> f32 {
    1.0 / (1.0 + (-log_odds).exp())
}

#[inline(always)]
pub(crate) fn set_bits(mut word: u64) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        let lowest = (word != 0).then(|| word.trailing_zeros() as usize);
        word &= word.wrapping_sub(1);
        lowest
    })
}
