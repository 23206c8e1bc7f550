//! The tree learner.

use std::ops::Range;

use fearless_simd::{f32x4, prelude::*, u32x8};

use super::{
    bins::{Column, MISSING},
    cut::{Split, Sums, load},
    tree::{Node, Tree},
};
use crate::vector::vectorised;

/// The rows in a `u32x8`.
const GROUP: usize = 8;

/// A way to find the best split of a node.
pub(super) trait Search {
    /// What a node keeps to speed up the search in its children.
    type Memo;

    /// Whether a node with these sums is worth searching.
    fn may_split(&self, total: &Sums) -> bool;

    fn root(&mut self, rows: &[u32]) -> Self::Memo;

    fn children(&mut self, parent: Self::Memo, rows: [&[u32]; 2]) -> [Self::Memo; 2];

    /// The best split, with a merit that is comparable between nodes.
    fn best(&mut self, memo: &Self::Memo, rows: &[u32], total: &Sums) -> Option<Split>;

    fn release(&mut self, _: Self::Memo) {}
}

pub(super) struct Growth<'a> {
    pub columns: &'a [Column],
    /// What each row adds to a node.
    pub sums: &'a [Sums],
    pub depth: Option<usize>,
    /// With a limit, the most promising node is split first.
    pub leaves: Option<usize>,
}

/// A node whose fate is not yet known.
struct Bud {
    position: usize,
    depth: usize,
    rows: Range<usize>,
    riders: Range<usize>,
    total: Sums,
}

impl Growth<'_> {
    /// Grows a tree on the first `taught` of `rows`. The others ride along to their leaves and have no say.
    ///
    /// `leaf` is given each leaf's rows of both sorts and its sums, and returns its value.
    pub fn grow<S: Search>(
        &self,
        rows: &mut [u32],
        taught: usize,
        search: &mut S,
        mut leaf: impl FnMut([&[u32]; 2], &Sums) -> f32,
    ) -> Tree {
        let mut nodes = vec![Node::leaf(0, 0.0)];
        let mut spare = vec![0; rows.len()];
        let mut fresh =
            vec![(self.bud(0, 0, [0..taught, taught..rows.len()], rows), Some(search.root(&rows[..taught])))];
        let mut open: Vec<(Bud, S::Memo, Split)> = Vec::new();
        let mut leaves = 1;
        loop {
            while let Some((bud, memo)) = fresh.pop() {
                let members = &rows[bud.rows.clone()];
                if let Some(memo) = memo {
                    if search.may_split(&bud.total)
                        && let Some(split) = search.best(&memo, members, &bud.total)
                    {
                        open.push((bud, memo, split));
                        continue;
                    }
                    search.release(memo);
                }
                nodes[bud.position] = Node::leaf(bud.position, leaf([members, &rows[bud.riders]], &bud.total));
            }

            let next = match self.leaves {
                Some(_) => (0..open.len()).max_by(|&a, &b| open[a].2.merit.total_cmp(&open[b].2.merit)),
                None => open.len().checked_sub(1),
            };
            let Some((bud, memo, split)) = next.map(|next| open.swap_remove(next)) else { return Tree(nodes) };
            if Some(leaves) == self.leaves {
                search.release(memo);
                fresh.push((bud, None));
                continue;
            }

            let column = &self.columns[split.feature];
            let mut divide = |range: Range<usize>, missing_above| {
                let middle =
                    range.start + partition(&mut rows[range.clone()], &mut spare, column, split.below, missing_above);
                (range.start..middle, middle..range.end)
            };
            let (lower, upper) = divide(bud.rows, split.missing_above == Some(true));
            let missing_above = split.missing_above.unwrap_or(upper.len() > lower.len());
            let (lower_riders, upper_riders) = divide(bud.riders, missing_above);
            let (first, depth) = (nodes.len(), bud.depth + 1);
            let lower = self.bud(first, depth, [lower, lower_riders], rows);
            let upper = self.bud(first + 1, depth, [upper, upper_riders], rows);
            nodes[bud.position] =
                Node::fork(split.feature, column.threshold(split.below, split.above), missing_above, first);
            nodes.extend([Node::leaf(first, 0.0), Node::leaf(first + 1, 0.0)]);
            leaves += 1;

            let has_room = Some(leaves) != self.leaves && Some(depth) != self.depth;
            if has_room && (search.may_split(&lower.total) || search.may_split(&upper.total)) {
                let [below, above] = search.children(memo, [&rows[lower.rows.clone()], &rows[upper.rows.clone()]]);
                fresh.extend([(lower, Some(below)), (upper, Some(above))]);
            } else {
                search.release(memo);
                fresh.extend([(lower, None), (upper, None)]);
            }
        }
    }

    /// Sums are taken afresh, because differences of a parent's sums would drown a small leaf in rounding errors.
    fn bud(&self, position: usize, depth: usize, [range, riders]: [Range<usize>; 2], rows: &[u32]) -> Bud {
        let total = vectorised!(simd => total(simd, self.sums, &rows[range.clone()]));
        Bud { position, depth, rows: range, riders, total }
    }
}

#[inline(always)]
fn total<S: Simd>(simd: S, sums: &[Sums], rows: &[u32]) -> Sums {
    let mut parts = [f32x4::splat(simd, 0.0); 4];
    let (fours, rest) = rows.as_chunks::<4>();
    for rows in fours {
        for part in 0..4 {
            parts[part] += load(simd, &sums[rows[part] as usize]);
        }
    }
    for &row in rest {
        parts[0] += load(simd, &sums[row as usize]);
    }
    ((parts[0] + parts[1]) + (parts[2] + parts[3])).to_array()
}

/// Moves the first child's rows to the front and counts them. Both sides keep their order, which suits the cache.
fn partition(rows: &mut [u32], spare: &mut [u32], column: &Column, below: u16, missing_above: bool) -> usize {
    // Subtracting 1 wraps the bin for missing values round to the top.
    const _: () = assert!(MISSING == 0);
    let shift = u16::from(missing_above);
    let (last, bins) = (below - shift, &column.bins[..]);
    let is_lower = |row: u32| bins[row as usize].wrapping_sub(shift) <= last;
    let (mut lower, mut upper, whole) = (0, 0, rows.len() / GROUP * GROUP);
    // Writing to both sides is cheaper than a branch that cannot be predicted.
    vectorised!(simd => {
        for start in (0..whole).step_by(GROUP) {
            let group = u32x8::from_slice(simd, &rows[start..][..GROUP]);
            let mut found = [0; GROUP];
            for (bin, row) in found.iter_mut().zip(&rows[start..][..GROUP]) {
                *bin = u32::from(bins[*row as usize].wrapping_sub(shift));
            }
            let are_lower = u32x8::load_array(simd, found).simd_le(u32::from(last));
            group.compress(are_lower).store_slice(&mut rows[lower..][..GROUP]);
            group.compress(!are_lower).store_slice(&mut spare[upper..][..GROUP]);
            let count = are_lower.to_bitmask().count_ones() as usize;
            (lower, upper) = (lower + count, upper + GROUP - count);
        }
    });
    for at in whole..rows.len() {
        let (row, count) = (rows[at], usize::from(is_lower(rows[at])));
        (rows[lower], spare[upper]) = (row, row);
        (lower, upper) = (lower + count, upper + 1 - count);
    }
    rows[lower..].copy_from_slice(&spare[..upper]);
    lower
}
