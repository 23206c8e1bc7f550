//! The search for deep trees, whose nodes are mostly small and each try their own draw of columns.
//!
//! Its cost follows the rows in a node and not the number of bins.

use std::ops::Range;

use fearless_simd::{f32x4, prelude::*};
use rand::RngExt;

use super::{
    bins::{Column, MISSING},
    cut::{POSITIVE_ROWS, ROWS, Rules, Split, Sums, TARGET, WEIGHT, load},
    grow::Search,
    histogram::{self, ABREAST},
    scatter::{AHEAD, scatter},
};
use crate::{
    Random,
    settings::MAX_BINS,
    vector::{LANES, Vector, set_bits, vectorised},
};

const WORD: usize = u64::BITS as usize;

pub(super) struct Sampled<'a> {
    columns: &'a [Column],
    sums: &'a [Sums],
    /// The labels, if they are numbers.
    numbers: Option<&'a [f32]>,
    rules: Rules,
    tries: usize,
    random: Random,
    features: Vec<usize>,
    /// All zero between uses, as is `occupied`, which has a bit for each bin.
    histograms: Vec<Sums>,
    stride: usize,
    occupied: [u64; (MAX_BINS + 1) / WORD],
    /// The bins that hold rows, and the sums up to each.
    bins: Vec<u16>,
    running: Vec<Sums>,
}

impl<'a> Sampled<'a> {
    /// Each node tries `tries` columns, or more if none of them can split it.
    pub fn new(
        columns: &'a [Column],
        sums: &'a [Sums],
        numbers: Option<&'a [f32]>,
        min_leaf: usize,
        tries: usize,
        random: Random,
    ) -> Self {
        let size = columns.iter().map(Column::size).max().unwrap_or(0) + LANES;
        Self {
            columns,
            sums,
            numbers,
            rules: Rules { rows: min_leaf as f32, weight: 0.0, l2: 0.0 },
            tries,
            random,
            features: (0..columns.len()).collect(),
            histograms: vec![[0.0; 4]; ABREAST * size],
            stride: size,
            occupied: [0; _],
            bins: vec![0; size],
            running: vec![[0.0; 4]; size],
        }
    }

    #[inline(always)]
    fn best_of_draw<S: Simd>(&mut self, simd: S, rows: &[u32], total: &Sums) -> Option<Split> {
        let mut best: Option<Split> = None;
        let mut tried = 0;
        while tried < self.features.len() && (tried < self.tries || best.is_none()) {
            let group = tried..(tried + self.tries.saturating_sub(tried).clamp(1, ABREAST)).min(self.features.len());
            tried = group.end;
            for position in group.clone() {
                let drawn = self.random.random_range(position as u32..self.features.len() as u32);
                self.features.swap(position, drawn as usize);
            }
            if rows.len() > LANES {
                self.count(group.clone(), rows);
            }
            for (place, position) in group.enumerate() {
                let (feature, to_beat) = (self.features[position], best.map_or(0.0, |best| best.merit));
                let split = if let Some(bins) = self.few_bins(simd, feature, rows) {
                    self.by_comparing(feature, bins, rows, total, to_beat)
                } else {
                    let place = if rows.len() > LANES {
                        place
                    } else {
                        self.count(position..position + 1, rows);
                        0
                    };
                    self.by_histogram(simd, feature, place * self.stride, rows, to_beat)
                };
                // Small nodes often tie, and the cut through the widest gap is the likeliest to hold for new rows.
                if let Some(split) = split
                    && best.is_none_or(|best| split.merit > best.merit || self.gap(&split) > self.gap(&best))
                {
                    best = Some(split);
                }
            }
        }
        best
    }

    /// Fills the first histograms, for the columns at these positions in `features`.
    fn count(&mut self, positions: Range<usize>, rows: &[u32]) {
        histogram::count(self.columns, &self.features[positions], self.sums, rows, &mut self.histograms, self.stride);
    }

    fn gap(&self, split: &Split) -> f32 {
        self.columns[split.feature].gap(split.below, split.above)
    }

    /// The bins of `rows`, if they fit in one vector and no value is missing.
    #[inline(always)]
    fn few_bins<S: Simd>(&self, simd: S, feature: usize, rows: &[u32]) -> Option<Vector<S>> {
        if rows.len() > LANES {
            return None;
        }
        let mut bins = [f32::INFINITY; LANES];
        for (bin, &row) in bins.iter_mut().zip(rows) {
            *bin = self.columns[feature].bins[row as usize].into();
        }
        let bins = Vector::load_array(simd, bins);
        if bins.simd_eq(f32::from(MISSING)).any_true() { None } else { Some(bins) }
    }

    /// Tries a cut after every row at once, which needs no sorting.
    #[inline(always)]
    fn by_comparing<S: Simd>(
        &self,
        feature: usize,
        bins: Vector<S>,
        rows: &[u32],
        total: &Sums,
        to_beat: f32,
    ) -> Option<Split> {
        let mut sides = [Vector::splat(bins.simd, 0.0); 3];
        for (&bin, &row) in bins.to_array().iter().zip(rows) {
            let (includes_row, sums) = (bins.simd_ge(bin), &self.sums[row as usize]);
            for part in [TARGET, WEIGHT, ROWS] {
                sides[part] = includes_row.select(sides[part] + sums[part], sides[part]);
            }
        }
        let merits = self.rules.merits(sides, total);
        let merit = merits.reduce_max();
        if merit < to_beat {
            return None;
        }
        let beyond = Vector::splat(bins.simd, f32::INFINITY);
        let below = merits.simd_eq(merit).select(bins, beyond).reduce_min();
        let above = bins.simd_gt(below).select(bins, beyond).reduce_min();
        above.is_finite().then_some(Split {
            feature,
            below: below as u16,
            above: above as u16,
            missing_above: None,
            merit,
        })
    }

    /// Tries a cut after every bin of the histogram that begins at `start`, and empties it.
    #[inline(always)]
    fn by_histogram<S: Simd>(
        &mut self,
        simd: S,
        feature: usize,
        start: usize,
        rows: &[u32],
        to_beat: f32,
    ) -> Option<Split> {
        let column = &self.columns[feature];
        let is_crowded = 3 * rows.len() >= column.size();
        let found = if is_crowded { self.list_by_bin(column, start) } else { self.list_by_row(column, rows) };
        let (histogram, running) = (&mut self.histograms[start..], &mut self.running[..]);
        let (missing, mut sum) = (histogram[usize::from(MISSING)], f32x4::splat(simd, 0.0));
        for (running, &bin) in running.iter_mut().zip(&self.bins[..found]) {
            sum += load(simd, &std::mem::take(&mut histogram[usize::from(bin)]));
            *running = sum.to_array();
        }
        if found < 2 {
            return None;
        }
        running[found..found + LANES].fill(sum.to_array());
        let cut = self.rules.best(simd, &running[..found.next_multiple_of(LANES)], &missing, to_beat)?;
        let (below, above) = (self.bins[cut.position], self.bins[cut.position + 1]);
        Some(Split { feature, below, above, missing_above: cut.missing_above, merit: cut.merit })
    }

    /// Lists the bins that hold rows, by looking at every bin.
    #[inline(always)]
    fn list_by_bin(&mut self, column: &Column, start: usize) -> usize {
        let (histogram, bins) = (&self.histograms[start..], &mut self.bins[..]);
        let mut found = 0;
        for (group, sums) in
            histogram[..column.size().next_multiple_of(AHEAD)].as_chunks::<AHEAD>().0.iter().enumerate()
        {
            let holds_rows = sums.map(|sums| usize::from(sums[ROWS].to_bits() != 0));
            for (bin, holds_rows) in (group * AHEAD..).zip(holds_rows) {
                bins[found] = bin as u16;
                found += holds_rows;
            }
        }
        found
    }

    /// Lists the bins that hold rows, by marking each row's in a bitmap.
    #[inline(always)]
    fn list_by_row(&mut self, column: &Column, rows: &[u32]) -> usize {
        let (bins, mut words) = (&mut self.bins[..], 0_u64);
        scatter(
            rows,
            |row| usize::from(column.bins[row as usize]),
            |_, bin| {
                self.occupied[bin / WORD] |= 1 << (bin % WORD);
                words |= 1 << (bin / WORD);
            },
        );
        let mut found = 0;
        for word in set_bits(words) {
            for bit in set_bits(std::mem::take(&mut self.occupied[word])) {
                bins[found] = (word * WORD + bit) as u16;
                found += 1;
            }
        }
        found
    }
}

impl Search for Sampled<'_> {
    type Memo = ();

    fn may_split(&self, total: &Sums) -> bool {
        total[POSITIVE_ROWS] > 0.0 && total[POSITIVE_ROWS] < total[ROWS] && total[ROWS] >= 2.0 * self.rules.rows
    }

    fn root(&mut self, _: &[u32]) {}

    fn children(&mut self, (): (), _: [&[u32]; 2]) -> [(); 2] {
        [(); 2]
    }

    fn best(&mut self, (): &(), rows: &[u32], total: &Sums) -> Option<Split> {
        if self.numbers.is_some_and(|all| rows.iter().all(|&row| all[row as usize] == all[rows[0] as usize])) {
            return None;
        }
        let split = vectorised!(simd => self.best_of_draw(simd, rows, total))?;
        Some(Split { merit: self.rules.gain(split.merit, total), ..split })
    }
}
