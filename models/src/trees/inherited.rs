//! The search for boosted trees, whose nodes are large and all try the same columns.
//!
//! Only the smaller child of a split counts its rows. The larger inherits its parent's sums, less its sibling's.

use std::ops::Range;

use fearless_simd::{f32x4, prelude::*};

use super::{
    bins::{Column, MISSING},
    cut::{ROWS, Rules, Split, Sums, WEIGHT, load},
    grow::Search,
    histogram,
};
use crate::vector::{LANES, vectorised};

/// For every column in use, the sums up to each of its bins.
type Histograms = Vec<Sums>;

pub(super) struct Inherited<'a> {
    columns: &'a [Column],
    sums: &'a [Sums],
    rules: Rules,
    features: &'a [usize],
    /// The length of every column's histogram: whole vectors.
    stride: usize,
    spare: &'a mut Vec<Histograms>,
}

impl<'a> Inherited<'a> {
    /// `spare` passes memory on from tree to tree.
    pub fn new(
        columns: &'a [Column],
        sums: &'a [Sums],
        rules: Rules,
        features: &'a [usize],
        spare: &'a mut Vec<Histograms>,
    ) -> Self {
        let stride = features.iter().map(|&feature| columns[feature].size()).max().unwrap_or(1).next_multiple_of(LANES);
        Self { columns, sums, rules, features, stride, spare }
    }

    /// Where the histogram of the column at `position` in `features` is.
    #[inline(always)]
    fn place(&self, position: usize) -> Range<usize> {
        let size = self.columns[self.features[position]].size();
        position * self.stride..position * self.stride + size.next_multiple_of(LANES)
    }

    fn count(&mut self, rows: &[u32]) -> Histograms {
        let mut histograms = self.spare.pop().unwrap_or_default();
        histograms.clear();
        histograms.resize(self.features.len() * self.stride, [0.0; 4]);
        histogram::count(self.columns, self.features, self.sums, rows, &mut histograms, self.stride);
        vectorised!(simd => {
            for bins in histograms.chunks_exact_mut(self.stride) {
                let mut running = f32x4::splat(simd, 0.0);
                for sums in bins {
                    running += load(simd, sums);
                    *sums = running.to_array();
                }
            }
        });
        histograms
    }

    #[inline(always)]
    fn best_of_all<S: Simd>(&self, simd: S, histograms: &Histograms) -> Option<Split> {
        let mut best: Option<Split> = None;
        for (position, &feature) in self.features.iter().enumerate() {
            let running = &histograms[self.place(position)];
            let to_beat = best.map_or(0.0, |best| best.merit.next_up());
            if let Some(cut) = self.rules.best(simd, running, &running[usize::from(MISSING)], to_beat) {
                // The bins between two rows tie, but for rounding. Taking the first keeps missing values on their side.
                let rows = running[cut.position][ROWS];
                let below = running.partition_point(|sums| sums[ROWS] < rows) as u16;
                best = Some(Split {
                    feature,
                    below,
                    above: below + 1,
                    missing_above: cut.missing_above,
                    merit: cut.merit,
                });
            }
        }
        best
    }
}

impl Search for Inherited<'_> {
    type Memo = Histograms;

    fn may_split(&self, total: &Sums) -> bool {
        total[ROWS] >= 2.0 * self.rules.rows && total[WEIGHT] > 2.0 * self.rules.weight
    }

    fn root(&mut self, rows: &[u32]) -> Histograms {
        self.count(rows)
    }

    fn children(&mut self, mut parent: Histograms, [lower, upper]: [&[u32]; 2]) -> [Histograms; 2] {
        let lower_is_smaller = lower.len() <= upper.len();
        let smaller = self.count(if lower_is_smaller { lower } else { upper });
        vectorised!(_ => {
            for (sum, part) in parent.as_flattened_mut().iter_mut().zip(smaller.as_flattened()) {
                *sum -= part;
            }
        });
        if lower_is_smaller { [smaller, parent] } else { [parent, smaller] }
    }

    fn best(&mut self, histograms: &Histograms, _: &[u32], total: &Sums) -> Option<Split> {
        let split = vectorised!(simd => self.best_of_all(simd, histograms))?;
        let gain = self.rules.gain(split.merit, total);
        (gain > 0.0).then_some(Split { merit: gain, ..split })
    }

    fn release(&mut self, histograms: Histograms) {
        self.spare.push(histograms);
    }
}
