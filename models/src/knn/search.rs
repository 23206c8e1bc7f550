//! Takes many queries through the tree together.
//!
//! With few columns the tree rules out most leaves. With many it rules out little, and the queries that reach a leaf
//! together turn its scan into a matrix product.

use fearless_simd::prelude::*;

use super::index::{Index, Node, norm};
use crate::{
    points::Points,
    vector::{LANES, Lanes, PORTABLE, TILE, Vector, distances, dots, vectorised},
};

/// Ordered by distance and then by point, so that the order in which points are met does not matter.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub(super) struct Neighbour {
    distance: f32,
    pub point: u32,
}

/// The `k` nearest points to each of `queries`, nearest first.
pub(super) fn nearest(index: &Index, queries: &Points, k: usize) -> Vec<Neighbour> {
    let mut search = Search {
        index,
        queries,
        packed: queries.rows().flat_map(|row| Lanes::pack(row.iter().copied())).collect(),
        norms: queries.rows().map(norm).collect(),
        k,
        found: vec![Neighbour { distance: f32::INFINITY, point: u32::MAX }; queries.len() * k],
        caution: 1.0 - 4.0 * (index.width + 4) as f32 * f32::EPSILON,
    };
    search.start(0, &mut (0..queries.len()).collect::<Vec<_>>());
    search.found
}

struct Search<'a> {
    index: &'a Index,
    queries: &'a Points,
    packed: Vec<Lanes>,
    norms: Vec<f32>,
    k: usize,
    found: Vec<Neighbour>,
    /// Lowers a bound by more than rounding can have raised it, so that no true neighbour is ruled out.
    caution: f32,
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
        let hopeful = vectorised!(simd => move_to_front(
            queries,
            #[inline(always)]
            |query| self.distance_to_box(simd, node, query) * self.caution <= self.reach(query)
        ));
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
                for block in leaf.blocks.clone() {
                    self.measure(simd, block, query);
                }
            }
        });
    }

    /// Dot products cost half as much as distances but round worse, so they only pick the blocks worth measuring.
    #[inline(always)]
    fn screen<S: Simd>(&mut self, simd: S, leaf: &Node, tile: &[usize; TILE]) {
        let (index, queries) = (self.index, self.queries);
        let rows = tile.map(|query| queries.row(query));
        for block in leaf.blocks.clone() {
            let dots = dots(simd, &index.blocks[block * index.width..][..index.width], rows);
            let norms = index.norms[block].load(simd);
            let mut hopeful = [false; TILE];
            for (slot, &query) in tile.iter().enumerate() {
                let bounds = dots[slot].mul_add(-2.0, (norms + self.norms[query]) * self.caution);
                hopeful[slot] = bounds.simd_le(self.reach(query)).any_true();
            }
            for (slot, &query) in tile.iter().enumerate() {
                if hopeful[slot] {
                    self.measure(simd, block, query);
                }
            }
        }
    }

    #[inline(always)]
    fn measure<S: Simd>(&mut self, simd: S, block: usize, query: usize) {
        let Index { width, blocks, order, .. } = self.index;
        let [distances] =
            distances::<PORTABLE, S, 1>(simd, &blocks[block * width..][..*width], [self.queries.row(query)]);
        let mut lanes = distances.simd_le(self.reach(query)).to_bitmask();
        let found = &mut self.found[query * self.k..][..self.k];
        while lanes != 0 {
            let lane = lanes.trailing_zeros() as usize;
            // The last block may be partly empty.
            let Some(&point) = order.get(block * LANES + lane) else { break };
            insert(found, Neighbour { distance: distances[lane], point });
            lanes &= (lanes - 1) & distances.simd_le(found[found.len() - 1].distance).to_bitmask();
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
