//! Takes many queries through the tree together.
//!
//! With few columns the tree rules out most leaves. With many it rules out little, and the queries that reach a leaf
//! together turn its scan into a matrix product.

use fearless_simd::{i32x16, prelude::*};

use super::{
    grid::{Pair, Rounding, closeness},
    index::{Index, Node},
};
use crate::{
    points::Points,
    vector::{LANES, Lanes, Vector, vectorised},
};

/// Queries that are screened side by side.
const TILE: usize = 4;
/// Boxes are no longer tried once this many have been, if under one in [`WORTHWHILE`] was ruled out.
const TRIAL: usize = 1024;
const WORTHWHILE: usize = 64;

/// Ordered by distance and then by point, so that the order in which points are met does not matter.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub(super) struct Neighbour {
    distance: f32,
    pub point: u32,
}

/// The `k` nearest of the index's `points` to each of `queries`, nearest first.
pub(super) fn nearest(points: &Points, index: &Index, queries: &Points, k: usize) -> Vec<Neighbour> {
    let mut rounded = Vec::with_capacity(queries.len() * index.grid.pairs);
    let mut search = Search {
        points,
        index,
        queries,
        packed: queries.rows().flat_map(|row| Lanes::pack(row.iter().copied())).collect(),
        roundings: queries.rows().map(|row| index.grid.round_query(row, &mut rounded)).collect(),
        rounded,
        bars: vec![i32::MIN; queries.len()],
        k,
        found: vec![Neighbour { distance: f32::INFINITY, point: u32::MAX }; queries.len() * k],
        caution: 1.0 - 4.0 * (points.width + 4) as f32 * f32::EPSILON,
        tried: 0,
        ruled_out: 0,
    };
    search.start(0, &mut (0..queries.len()).collect::<Vec<_>>());
    search.found
}

struct Search<'a> {
    points: &'a Points,
    index: &'a Index,
    queries: &'a Points,
    packed: Vec<Lanes>,
    /// Each query on the grid, how it was put there, and how close a point must be to be worth measuring.
    rounded: Vec<Pair>,
    roundings: Vec<Rounding>,
    bars: Vec<i32>,
    k: usize,
    found: Vec<Neighbour>,
    /// Lowers a bound by more than rounding can have raised it, so that no true neighbour is ruled out.
    caution: f32,
    tried: usize,
    ruled_out: usize,
}

impl Search<'_> {
    /// Searches below a node for queries that lie in it, each on its own side first.
    fn start(&mut self, position: usize, queries: &mut [usize]) {
        if queries.is_empty() {
            return;
        }
        let node = &self.index.nodes[position];
        let Some(fork) = node.fork else { return self.scan(node, queries) };
        let lower = move_to_front(queries, |query| self.queries.row(query)[fork.column] < fork.threshold);
        let (lower, upper) = queries.split_at_mut(lower);
        for (side, queries) in [lower, upper].into_iter().enumerate() {
            self.start(fork.children[side], queries);
            self.sweep(fork.children[1 - side], queries);
        }
    }

    /// Searches below a node for those queries that it might serve better.
    fn sweep(&mut self, position: usize, queries: &mut [usize]) {
        let node = &self.index.nodes[position];
        let mut hopeful = queries.len();
        if self.tried < TRIAL.max(self.ruled_out * WORTHWHILE) {
            hopeful = vectorised!(simd => move_to_front(
                queries,
                #[inline(always)]
                |query| self.distance_to_box(simd, node, query) * self.caution <= self.reach(query)
            ));
            (self.tried, self.ruled_out) = (self.tried + queries.len(), self.ruled_out + queries.len() - hopeful);
        }
        match (node.fork, &mut queries[..hopeful]) {
            (_, []) => {}
            (Some(fork), queries) => fork.children.into_iter().for_each(|child| self.sweep(child, queries)),
            (None, queries) => self.scan(node, queries),
        }
    }

    fn scan(&mut self, leaf: &Node, queries: &[usize]) {
        let (tiles, rest) = queries.as_chunks::<TILE>();
        vectorised!(simd => {
            for tile in tiles {
                self.screen(simd, leaf, tile);
            }
            for &query in rest {
                self.screen(simd, leaf, &[query]);
            }
        });
    }

    #[inline(always)]
    fn screen<S: Simd, const N: usize>(&mut self, simd: S, leaf: &Node, tile: &[usize; N]) {
        let (Index { grid, blocks, .. }, size) = (self.index, 1 + self.index.grid.pairs);
        for block in leaf.blocks.clone() {
            let (mut rows, mut shifts): ([&[Pair]; N], _) = ([&[]; N], [0; N]);
            for slot in 0..N {
                (rows[slot], shifts[slot]) =
                    (&self.rounded[tile[slot] * grid.pairs..], self.roundings[tile[slot]].shift);
            }
            let sums = closeness(simd, &blocks[block * size..][..size], rows, shifts);
            for slot in 0..N {
                if sums[slot].simd_gt(self.bars[tile[slot]]).any_true() {
                    self.measure(sums[slot], block, tile[slot]);
                }
            }
        }
    }

    /// `left` is the closeness of a block's points. The closest is taken first, which soon puts the others out of reach.
    #[inline(always)]
    fn measure<S: Simd>(&mut self, mut left: i32x16<S>, block: usize, query: usize) {
        let lanes = i32x16::load_array(left.simd, std::array::from_fn(|lane| lane as i32));
        while left.simd_gt(self.bars[query]).any_true() {
            let lane = left.simd_eq(left.reduce_max()).to_bitmask().trailing_zeros();
            left = lanes.simd_eq(lane as i32).select(i32x16::splat(left.simd, i32::MIN), left);
            // The last block may be partly empty.
            let Some(&point) = self.index.order.get(block * LANES + lane as usize) else { continue };
            // Added column by column, as an exported graph does.
            let columns = self.points.row(point as usize).iter().zip(self.queries.row(query));
            let distance = columns.fold(0.0, |sum, (a, b)| (a - b) * (a - b) + sum);
            if distance <= self.reach(query) {
                insert(&mut self.found[query * self.k..][..self.k], Neighbour { distance, point });
                self.bars[query] = self.index.grid.bar(self.roundings[query], self.reach(query));
            }
        }
    }

    #[inline(always)]
    fn distance_to_box<S: Simd>(&self, simd: S, node: &Node, query: usize) -> f32 {
        let mut sum = Vector::splat(simd, 0.0);
        for ((low, high), values) in node.low.iter().zip(&node.high).zip(&self.packed[query * node.low.len()..]) {
            let outside = (low.load(simd) - values.load(simd)).max(values.load(simd) - high.load(simd)).max(0.0);
            sum = outside.mul_add(outside, sum);
        }
        sum.reduce_sum()
    }

    /// The squared distance to the farthest neighbour found so far.
    #[inline(always)]
    fn reach(&self, query: usize) -> f32 {
        self.found[(query + 1) * self.k - 1].distance
    }
}

#[inline(always)]
fn insert(found: &mut [Neighbour], mut candidate: Neighbour) {
    for neighbour in found {
        if candidate < *neighbour {
            std::mem::swap(neighbour, &mut candidate);
        }
    }
}

/// Returns how many queries were chosen.
#[inline(always)]
fn move_to_front(queries: &mut [usize], is_chosen: impl Fn(usize) -> bool) -> usize {
    let mut chosen = 0;
    for position in 0..queries.len() {
        let choose = is_chosen(queries[position]);
        queries.swap(chosen, position);
        chosen += usize::from(choose);
    }
    chosen
}

#[cfg(test)]
mod tests {
    use rand::{RngExt, SeedableRng};

    use super::*;
    use crate::Random;

    #[test]
    fn the_grid_hides_no_neighbour_of_near_far_or_repeated_rows() {
        let mut random = Random::seed_from_u64(5);
        for case in 0..120 {
            let (width, k) = (1 + case % 5 * case % 61, 1 + case % 7);
            let mut draw = |rows: usize, wildness: f32| {
                let value = |_| match random.random_range(0..12) {
                    0 => random.random_range(-1.0..1.0) * wildness.powf(random.random()),
                    1..5 => random.random_range(0..3) as f32 * 1e-4,
                    _ => random.random_range(-1.0..1.0),
                };
                Points { width, values: (0..rows * width).map(value).collect() }
            };
            let (points, queries) = (draw(7 + 3 * case, [1.0, 50.0, 1e6][case % 3]), draw(9, [1.0, 1e6][case % 2]));
            let found = nearest(&points, &Index::new(&points), &queries, k);
            for (query, found) in queries.rows().zip(found.chunks(k)) {
                let distance = |row: &[f32]| row.iter().zip(query).map(|(a, b)| (a - b) * (a - b)).sum::<f32>();
                let mut all: Vec<_> = points.rows().map(|row| distance(row).to_bits()).zip(0..).collect();
                all.sort_unstable();
                assert!(
                    found.iter().map(|own| (own.distance.to_bits(), own.point)).eq(all.into_iter().take(k)),
                    "{case}"
                );
            }
        }
    }
}
