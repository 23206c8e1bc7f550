//! Fitted trees, laid out so that a step down takes no branch and several descents can overlap.

use std::array;

use serde::{Deserialize, Serialize};

use crate::points::Points;

/// Descents made side by side, each hiding the others' waits for memory.
const ABREAST: usize = 8;

/// A row goes on to node `next`, or to the one after that if its value in `slot` exceeds `number`.
///
/// A leaf is its own `next` and reads slot 0, which exceeds nothing. Its `number` is what it predicts.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(super) struct Node {
    slot: u32,
    number: f32,
    next: u32,
}

impl Node {
    pub fn leaf(position: usize, value: f32) -> Self {
        Self { slot: 0, number: value, next: position as u32 }
    }

    pub fn fork(feature: usize, threshold: f32, missing_above: bool, first_child: usize) -> Self {
        Self {
            slot: (1 + 2 * feature + usize::from(missing_above)) as u32,
            number: threshold,
            next: first_child as u32,
        }
    }
}

/// The root is first, and children come after their parent.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Tree(pub Vec<Node>);

impl Tree {
    pub fn is_sound(&self, features: usize) -> bool {
        let is_sound = |(position, node): (usize, &Node)| {
            let (slot, next) = (node.slot as usize, node.next as usize);
            let leads_on = if slot == 0 { next == position } else { position < next && next < self.0.len() - 1 };
            leads_on && slot <= 2 * features && node.number.is_finite()
        };
        !self.0.is_empty() && self.0.iter().enumerate().all(is_sound)
    }
}

/// Rows with each value twice: lowest of all if it is missing, and then highest of all if it is missing.
pub(super) struct Slots {
    width: usize,
    values: Vec<f32>,
}

impl Slots {
    pub fn new(rows: &Points) -> Self {
        let width = 1 + 2 * rows.width;
        let mut values = vec![f32::NEG_INFINITY; rows.len() * width];
        for (slots, row) in values.chunks_exact_mut(width).zip(rows.rows()) {
            for (pair, &value) in slots[1..].as_chunks_mut().0.iter_mut().zip(row) {
                *pair = if value.is_nan() { [f32::NEG_INFINITY, f32::INFINITY] } else { [value; 2] };
            }
        }
        Self { width, values }
    }

    fn row(&self, row: usize) -> &[f32] {
        &self.values[row * self.width..][..self.width]
    }

    /// For each row, the sum of what the trees predict, added in the order of the trees.
    pub fn sums(&self, trees: &[Tree]) -> Vec<f32> {
        let rows = self.values.len() / self.width;
        let mut sums = vec![0.0; rows];
        let (groups, rest) = sums.as_chunks_mut::<ABREAST>();
        // With many rows, one tree at a time stays in the cache.
        for tree in trees {
            for (group, sums) in groups.iter_mut().enumerate() {
                let rows: [_; ABREAST] = array::from_fn(|lane| self.row(group * ABREAST + lane));
                let values = descend(|_| &tree.0, |lane| rows[lane]);
                sums.iter_mut().zip(values).for_each(|(sum, value)| *sum += value);
            }
        }
        for (sum, row) in rest.iter_mut().zip(groups.len() * ABREAST..) {
            for group in trees.chunks(ABREAST) {
                let row = self.row(row);
                let trees: [&[Node]; ABREAST] = array::from_fn(|lane| &group[lane.min(group.len() - 1)].0[..]);
                let values = descend(|lane| trees[lane], |_| row);
                values[..group.len()].iter().for_each(|value| *sum += value);
            }
        }
        sums
    }
}

#[inline(always)]
fn descend<'a>(tree: impl Fn(usize) -> &'a [Node], row: impl Fn(usize) -> &'a [f32]) -> [f32; ABREAST] {
    let mut positions = [0; ABREAST];
    loop {
        let mut slots = 0;
        for (lane, position) in positions.iter_mut().enumerate() {
            let node = &tree(lane)[*position];
            *position = node.next as usize + usize::from(row(lane)[node.slot as usize] > node.number);
            slots |= node.slot;
        }
        if slots == 0 {
            return array::from_fn(|lane| tree(lane)[positions[lane]].number);
        }
    }
}
