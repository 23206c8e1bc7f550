//! Takes many queries through the tree together.
//!
//! With few columns the tree rules out most leaves. With many it rules out little, and the queries that reach a leaf
//! together turn its scan into a matrix product.

use fearless_simd::prelude::*;

use super::{
    grid::{Pair, closeness},
    index::{Index, Node},
    shortlist::Shortlist,
};
use crate::{
    points::Points,
    vector::{LANES, Lanes, Vector, set_bits, vectorised},
};

/// Queries that are screened side by side.
const TILE: usize = 4;
/// Boxes are no longer tried once this many have been, if under one in [`WORTHWHILE`] was ruled out.
const TRIAL: usize = 1024;
const WORTHWHILE: usize = 64;

/// The `k` nearest of the index's `points` to each of `queries`, nearest first.
pub(super) fn nearest(points: &Points, index: &Index, queries: &Points, k: usize) -> Vec<u32> {
    let mut rounded = Vec::with_capacity(queries.len() * index.grid.pairs);
    let mut search = Search {
        points,
        index,
        queries,
        packed: queries.rows().flat_map(|row| Lanes::pack(row.iter().copied())).collect(),
        lists: queries.rows().map(|row| Shortlist::new(row, index.grid.round_query(row, &mut rounded), k)).collect(),
        rounded,
        caution: 1.0 - 4.0 * (points.width + 4) as f32 * f32::EPSILON,
        tried: 0,
        ruled_out: 0,
    };
    search.start(0, &mut (0..queries.len()).collect::<Vec<_>>());
    search.lists.into_iter().flat_map(|list| list.finish(&index.grid, points)).collect()
}

struct Search<'a> {
    points: &'a Points,
    index: &'a Index,
    queries: &'a Points,
    packed: Vec<Lanes>,
    /// The queries on the grid.
    rounded: Vec<Pair>,
    lists: Vec<Shortlist<'a>>,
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
        let Some(fork) = node.fork else {
            self.scan(node, queries);
            return queries.iter().for_each(|&query| self.lists[query].shorten(&self.index.grid, self.points));
        };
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
                |query| self.distance_to_box(simd, node, query) * self.caution <= self.lists[query].reach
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
        let (mut rows, mut shifts): ([&[Pair]; N], _) = ([&[]; N], [0; N]);
        for slot in 0..N {
            rows[slot] = &self.rounded[tile[slot] * grid.pairs..][..grid.pairs];
            shifts[slot] = self.lists[tile[slot]].rounding.shift;
        }
        for block in leaf.blocks.clone() {
            let sums = closeness(simd, &blocks[block * size..][..size], rows, shifts);
            for slot in 0..N {
                let list = &mut self.lists[tile[slot]];
                let hopeful = sums[slot].simd_gt(list.bar);
                if hopeful.any_true() {
                    let sums = sums[slot].to_array();
                    // The last block may be partly empty.
                    let members = &self.index.order[block * LANES..];
                    let lanes = set_bits(hopeful.to_bitmask()).take_while(|lane| *lane < members.len());
                    lanes.for_each(|lane| list.push(sums[lane], members[lane]));
                    if list.is_full() {
                        list.shorten(grid, self.points);
                    }
                }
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
                assert_eq!(found, Vec::from_iter(all[..k].iter().map(|(_, point)| *point)), "{case}");
            }
        }
    }
}
