//! The points that may be among one query's nearest. They are ranked on the grid, and only the last few are measured.

use super::grid::{Grid, Rounding};
use crate::points::Points;

/// Room for this many points besides twice the number that is wanted.
const SPARE: usize = 6;

pub(super) struct Shortlist<'a> {
    query: &'a [f32],
    pub rounding: Rounding,
    k: usize,
    /// Each point, after its closeness on the grid.
    listed: Vec<(i32, u32)>,
    /// The `k` nearest lie within this squared distance, and so their closeness exceeds `bar`.
    pub reach: f32,
    pub bar: i32,
}

impl<'a> Shortlist<'a> {
    pub fn new(query: &'a [f32], rounding: Rounding, k: usize) -> Self {
        let listed = Vec::with_capacity(2 * k + SPARE + crate::vector::LANES);
        Self { query, rounding, k, listed, reach: f32::INFINITY, bar: i32::MIN }
    }

    #[inline(always)]
    pub fn push(&mut self, closeness: i32, point: u32) {
        self.listed.push((closeness, point));
    }

    #[inline(always)]
    pub fn is_full(&self) -> bool {
        self.listed.len() >= 2 * self.k + SPARE
    }

    /// Drops the points that `k` others are surely nearer than.
    pub fn shorten(&mut self, grid: &Grid, points: &Points) {
        if self.listed.len() < self.k {
            return;
        }
        let (_, &mut (last, _), _) = self.listed.select_nth_unstable_by_key(self.k - 1, |(closeness, _)| !closeness);
        self.narrow(grid, grid.reach(self.rounding, last));
        self.listed.retain(|(closeness, _)| *closeness > self.bar);
        // The grid is too coarse to tell these apart.
        if self.listed.len() > self.k + (self.k + SPARE) / 2 {
            let measured = self.measured(points);
            self.narrow(grid, f32::from_bits(measured[self.k - 1].0));
            self.listed.clear();
            self.listed.extend(measured.into_iter().map(|(_, point, closeness)| (closeness, point)));
        }
    }

    fn narrow(&mut self, grid: &Grid, reach: f32) {
        self.reach = self.reach.min(reach);
        self.bar = grid.bar(self.rounding, self.reach);
    }

    /// The `k` nearest, each with the bits of its squared distance and its closeness. Ties go to the first point, so the
    /// order in which points were met does not matter.
    fn measured(&self, points: &Points) -> Vec<(u32, u32, i32)> {
        let mut measured = Vec::with_capacity(self.listed.len());
        // Each sum goes column by column, as in an exported graph, so four are made side by side.
        for group in self.listed.chunks(4) {
            let rows: [_; 4] = std::array::from_fn(|at| points.row(group[at.min(group.len() - 1)].1 as usize));
            let (rows, mut sums) = (rows.map(|row| &row[..self.query.len()]), [0.0_f32; 4]);
            for (column, value) in self.query.iter().enumerate() {
                sums = std::array::from_fn(|at| (rows[at][column] - value) * (rows[at][column] - value) + sums[at]);
            }
            measured.extend(group.iter().zip(sums).map(|(&(closeness, point), sum)| (sum.to_bits(), point, closeness)));
        }
        measured.sort_unstable_by_key(|&(distance, point, _)| u64::from(distance) << 32 | u64::from(point));
        measured.truncate(self.k);
        measured
    }

    /// The `k` nearest points, nearest first.
    pub fn finish(mut self, grid: &Grid, points: &Points) -> impl Iterator<Item = u32> {
        self.shorten(grid, points);
        self.measured(points).into_iter().map(|(_, point, _)| point)
    }
}
