use fearless_simd::prelude::*;
use serde::{Deserialize, Serialize};

use crate::{
    onnx::{Graph, Tensor},
    points::Points,
    vector::{FAST, LANES, Lanes, Vector, decay, distances, export_decay, multiply_add, vectorised},
};

/// A weighted sum of kernels, each centred on a row.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Expansion {
    centres: Vec<Lanes>,
    coefficients: Vec<Lanes>,
}

impl Expansion {
    /// Takes pairs of a row and its coefficient.
    pub fn new(points: &Points, terms: impl Iterator<Item = (usize, f32)>) -> Self {
        let terms: Vec<_> = terms.filter(|&(_, coefficient)| coefficient != 0.0).collect();
        Self {
            centres: Lanes::blocks(terms.iter().map(|&(row, _)| points.row(row)), points.width),
            coefficients: Lanes::pack(terms.iter().map(|&(_, coefficient)| coefficient)),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.coefficients.is_empty()
    }

    /// The sum at each of `rows`.
    pub fn at<const ROUNDING: bool>(&self, rows: &[&[f32]]) -> Vec<f32> {
        let mut sums = Vec::with_capacity(rows.len());
        let (tiles, rest) = rows.as_chunks::<4>();
        vectorised!(simd => {
            for &tile in tiles {
                sums.extend(self.at_tile::<ROUNDING, _, _>(simd, tile));
            }
            for &row in rest {
                sums.extend(self.at_tile::<ROUNDING, _, _>(simd, [row]));
            }
        });
        sums
    }

    #[inline(always)]
    fn at_tile<const ROUNDING: bool, S: Simd, const N: usize>(&self, simd: S, rows: [&[f32]; N]) -> [f32; N] {
        let mut sums = [Vector::splat(simd, 0.0); N];
        for (block, coefficients) in self.centres.chunks_exact(rows[0].len()).zip(&self.coefficients) {
            let distances = distances::<ROUNDING, S, N>(simd, block, rows);
            for row in 0..N {
                let kernels = decay::<ROUNDING, S>(distances[row]);
                sums[row] = multiply_add::<ROUNDING, S>(kernels, coefficients.load(simd), sums[row]);
            }
        }
        let mut totals = [0.0; N];
        for row in 0..N {
            totals[row] = if ROUNDING == FAST { sums[row].reduce_sum() } else { sums[row].to_array().iter().sum() };
        }
        totals
    }

    /// As [`at`](Self::at) with portable rounding, in an ONNX graph. Large terms cancel, so every bit counts.
    pub fn export(&self, graph: &mut Graph, rows: &Tensor, width: usize) -> Tensor {
        let coefficients = Lanes::columns(&self.coefficients, 1, 0..1);
        let coefficients = graph.constant(&coefficients, &[coefficients.len()]);
        graph.by_distances(rows, width, &Lanes::columns(&self.centres, width, 0..width), |graph, distances| {
            let kernels = export_decay(graph, distances);
            let terms = graph.node("Mul", &[&kernels, &coefficients]);
            let blocks = graph.reshape(&terms, &[-1, LANES as i64]);
            let lanes = graph.ordered_sum(&blocks);
            let total = graph.ordered_sum(&lanes);
            graph.reshape(&total, &[1])
        })
    }

    pub fn is_sound(&self, features: usize) -> bool {
        self.coefficients.len().checked_mul(features) == Some(self.centres.len())
            && Lanes::all_finite(&self.centres)
            && Lanes::all_finite(&self.coefficients)
    }
}

/// The kernel matrix of a working set. A row is computed when it is first needed, and most never are.
#[derive(Default)]
pub(super) struct Cache<'a> {
    members: Vec<&'a [f32]>,
    blocks: Vec<Lanes>,
    starts: Vec<Option<usize>>,
    rows: Vec<Lanes>,
}

impl<'a> Cache<'a> {
    pub fn reset(&mut self, points: &'a Points, members: &[usize]) {
        self.members = members.iter().map(|&row| points.row(row)).collect();
        self.blocks = Lanes::blocks(self.members.iter().copied(), points.width);
        self.starts = vec![None; members.len()];
        self.rows.clear();
    }

    /// Computes the row of `member` unless it is known, and tells where it starts.
    #[inline(always)]
    pub fn fetch<S: Simd>(&mut self, simd: S, member: usize) -> usize {
        if let Some(start) = self.starts[member] {
            return start;
        }
        let (start, centre) = (self.rows.len(), self.members[member]);
        for block in self.blocks.chunks_exact(centre.len()) {
            self.rows.push(Lanes(decay::<FAST, S>(distances::<FAST, S, 1>(simd, block, [centre])[0]).to_array()));
        }
        self.starts[member] = Some(start);
        start
    }

    #[inline(always)]
    pub fn row(&self, start: usize, vectors: usize) -> &[Lanes] {
        &self.rows[start..][..vectors]
    }
}
