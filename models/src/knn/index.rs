use std::ops::Range;

use super::grid::{Cells, Grid};
use crate::{
    points::Points,
    vector::{LANES, Lanes},
};

/// Blocks in a leaf. Scanning this many costs about as much as deciding not to.
const LEAF_BLOCKS: usize = 8;

/// A k-d tree whose leaves hold blocks of sixteen points.
#[derive(Clone, Debug)]
pub(super) struct Index {
    pub grid: Grid,
    /// The root is first.
    pub nodes: Vec<Node>,
    /// The points in the order of the leaves.
    pub order: Vec<u32>,
    pub blocks: Vec<Cells>,
}

#[derive(Clone, Debug)]
pub(super) struct Node {
    pub blocks: Range<usize>,
    /// The corners of the smallest box around the node's points.
    pub low: Vec<Lanes>,
    pub high: Vec<Lanes>,
    pub fork: Option<Fork>,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Fork {
    pub column: usize,
    pub threshold: f32,
    pub children: [usize; 2],
}

impl Index {
    pub fn new(points: &Points) -> Self {
        let (mut order, mut nodes): (Vec<u32>, _) = ((0..points.len() as u32).collect(), Vec::new());
        divide(points, &mut order, 0, &mut nodes);
        let grid = Grid::new(points);
        let blocks = grid.blocks(order.iter().map(|&point| points.row(point as usize)));
        Self { grid, nodes, order, blocks }
    }
}

/// Adds the node that holds `members`, and those below it, and returns its position.
fn divide(points: &Points, members: &mut [u32], first_block: usize, nodes: &mut Vec<Node>) -> usize {
    let (position, blocks) = (nodes.len(), members.len().div_ceil(LANES));
    nodes.push(Node { blocks: first_block..first_block + blocks, low: Vec::new(), high: Vec::new(), fork: None });
    let (mut low, mut high) = (vec![f32::MAX; points.width], vec![f32::MIN; points.width]);
    let mut enclose = |values: &mut dyn Iterator<Item = &[f32]>| {
        for row in values {
            for ((low, high), &value) in low.iter_mut().zip(&mut high).zip(row) {
                *low = if value < *low { value } else { *low };
                *high = if value > *high { value } else { *high };
            }
        }
    };
    if blocks <= LEAF_BLOCKS {
        enclose(&mut members.iter().map(|&point| points.row(point as usize)));
    } else {
        let (column, lower_blocks) = (widest_column(points, members), blocks / 2);
        let value = |point: &u32| points.row(*point as usize)[column];
        let (_, median, _) = members.select_nth_unstable_by(lower_blocks * LANES, |a, b| value(a).total_cmp(&value(b)));
        let threshold = value(median);
        let (lower, upper) = members.split_at_mut(lower_blocks * LANES);
        let children =
            [divide(points, lower, first_block, nodes), divide(points, upper, first_block + lower_blocks, nodes)];
        for corner in children.iter().flat_map(|&child| [&nodes[child].low, &nodes[child].high]) {
            enclose(&mut std::iter::once(&corner.iter().flat_map(|lanes| lanes.0).collect::<Vec<_>>()[..]));
        }
        nodes[position].fork = Some(Fork { column, threshold, children });
    }
    (nodes[position].low, nodes[position].high) = (Lanes::pack(low), Lanes::pack(high));
    position
}

/// The column in which a sample of `members` differs most. A range would be led astray by one outlier.
fn widest_column(points: &Points, members: &[u32]) -> usize {
    let mut spreads = vec![0.0; points.width];
    let (near, far) = members.split_at(members.len() / 2);
    for (&a, &b) in near.iter().zip(far).step_by(near.len().div_ceil(32)) {
        for ((spread, a), b) in spreads.iter_mut().zip(points.row(a as usize)).zip(points.row(b as usize)) {
            *spread += (a - b).abs();
        }
    }
    (0..points.width).max_by(|&a, &b| f32::total_cmp(&spreads[a], &spreads[b])).unwrap_or(0)
}
