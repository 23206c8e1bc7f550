//! Fitted trees, laid out so that a step down takes no branch and several descents can overlap.

use std::array;

use serde::{Deserialize, Serialize};

use crate::{
    onnx::{Attribute, Graph, Tensor},
    points::{Points, is_known},
};

/// Descents made side by side, each hiding the others' waits for memory.
const ABREAST: usize = 8;

const MISSING: [f32; 2] = [f32::NEG_INFINITY, f32::INFINITY];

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
            fill(slots, row);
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
                let values = descend::<ABREAST>(|_| &tree.0, |lane| rows[lane]);
                sums.iter_mut().zip(values).for_each(|(sum, value)| *sum += value);
            }
        }
        for (sum, row) in rest.iter_mut().zip(groups.len() * ABREAST..) {
            *sum = sum_for_slots(trees, self.row(row));
        }
        sums
    }
}

/// Slot 0 is left alone.
fn fill(slots: &mut [f32], row: &[f32]) {
    let (known, absent) = slots[1..].as_chunks_mut().0.split_at_mut(row.len());
    for (pair, &value) in known.iter_mut().zip(row) {
        *pair = if is_known(value) { [value; 2] } else { MISSING };
    }
    absent.fill(MISSING);
}

/// As [`Slots::sums`] for one of a caller's rows, with no allocation unless the row is very wide.
pub(super) fn sum_for_row(trees: &[Tree], row: &[f32], features: usize) -> f32 {
    let (mut on_stack, mut on_heap) = ([f32::NEG_INFINITY; 256], Vec::new());
    let slots = on_stack.get_mut(..1 + 2 * features).unwrap_or_else(|| {
        on_heap.resize(1 + 2 * features, f32::NEG_INFINITY);
        &mut on_heap
    });
    fill(slots, &row[..row.len().min(features)]);
    sum_for_slots(trees, slots)
}

fn sum_for_slots(trees: &[Tree], slots: &[f32]) -> f32 {
    let (groups, rest) = trees.as_chunks::<ABREAST>();
    let mut sum = 0.0;
    for group in groups {
        descend::<ABREAST>(|lane| &group[lane].0, |_| slots).iter().for_each(|value| sum += value);
    }
    rest.iter().fold(sum, |sum, tree| sum + descend::<1>(|_| &tree.0, |_| slots)[0])
}

/// As [`Slots::sums`], in an ONNX graph.
pub(super) fn export_sums(trees: &[Tree], graph: &mut Graph, rows: &Tensor) -> Tensor {
    // The operator needs at least one tree.
    let nothing = [Tree(vec![Node::leaf(0, 0.0)])];
    let trees = if trees.is_empty() { &nothing } else { trees };
    let nodes =
        || (0..).zip(trees).flat_map(|(tree, nodes)| (0..).zip(&nodes.0).map(move |(at, node)| (tree, at, node)));
    let leaves = || nodes().filter(|(.., node)| node.slot == 0);
    let of_forks = |number: fn(&Node) -> u32| {
        Attribute::Ints(nodes().map(|(.., node)| if node.slot == 0 { 0 } else { number(node).into() }).collect())
    };
    let modes = nodes().map(|(.., node)| if node.slot == 0 { "LEAF" } else { "BRANCH_LEQ" });
    let attributes = vec![
        ("n_targets", Attribute::Int(1)),
        ("nodes_treeids", Attribute::Ints(nodes().map(|(tree, ..)| tree).collect())),
        ("nodes_nodeids", Attribute::Ints(nodes().map(|(_, at, _)| at).collect())),
        ("nodes_modes", Attribute::Strings(modes.collect())),
        ("nodes_values", Attribute::Floats(nodes().map(|(.., node)| node.number).collect())),
        ("nodes_featureids", of_forks(|fork| (fork.slot - 1) / 2)),
        ("nodes_missing_value_tracks_true", of_forks(|fork| fork.slot % 2)),
        ("nodes_truenodeids", of_forks(|fork| fork.next)),
        ("nodes_falsenodeids", of_forks(|fork| fork.next + 1)),
        ("target_treeids", Attribute::Ints(leaves().map(|(tree, ..)| tree).collect())),
        ("target_nodeids", Attribute::Ints(leaves().map(|(_, at, _)| at).collect())),
        ("target_ids", Attribute::Ints(leaves().map(|_| 0).collect())),
        ("target_weights", Attribute::Floats(leaves().map(|(.., leaf)| leaf.number).collect())),
    ];
    graph.tree_ensemble(rows, attributes)
}

#[inline(always)]
fn descend<'a, const N: usize>(tree: impl Fn(usize) -> &'a [Node], row: impl Fn(usize) -> &'a [f32]) -> [f32; N] {
    let mut positions = [0; N];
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
