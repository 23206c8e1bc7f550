//! Scores the ways to divide a node by one column.
//!
//! A side is worth `target² / (weight + l2)`. With weighted labels as targets, the best division is the one with the
//! lowest Gini impurity or squared error. With slopes as targets and curvatures as weights, it is boosting's Newton step.

use fearless_simd::{f32x4, prelude::*};

use crate::vector::{LANES, Largest, Vector};

/// What is added up over rows, indexed by the four constants below. One instruction adds all four.
pub(super) type Sums = [f32; 4];
pub(super) const TARGET: usize = 0;
pub(super) const WEIGHT: usize = 1;
pub(super) const ROWS: usize = 2;
pub(super) const POSITIVE_ROWS: usize = 3;

#[inline(always)]
pub(super) fn load<S: Simd>(simd: S, sums: &Sums) -> f32x4<S> {
    f32x4::load_array_ref(simd, sums)
}

/// What either side of a division must have.
#[derive(Clone, Copy)]
pub(super) struct Rules {
    pub rows: f32,
    pub weight: f32,
    pub l2: f32,
}

/// Bins up to `below` go to the first child, and bins from `above` to the second.
#[derive(Clone, Copy)]
pub(super) struct Split {
    pub feature: usize,
    pub below: u16,
    pub above: u16,
    /// Where missing values go, if the node had any.
    pub missing_above: Option<bool>,
    pub merit: f32,
}

/// The best of a column's cuts, which comes after the bin at `position`.
#[derive(Clone, Copy)]
pub(super) struct Cut {
    pub position: usize,
    pub missing_above: Option<bool>,
    pub merit: f32,
}

impl Rules {
    /// Ranks divisions of one node, given the target, weight and rows of each first side. Forbidden ones get -1.
    ///
    /// This is the sides' worth less a constant and times another, in a form that does not subtract large squares.
    #[inline(always)]
    pub fn merits<S: Simd>(&self, [target, weight, rows]: [Vector<S>; 3], total: &Sums) -> Vector<S> {
        let simd = target.simd;
        let other_target = Vector::splat(simd, total[TARGET]) - target;
        let other_weight = Vector::splat(simd, total[WEIGHT]) - weight;
        let allowed = rows.simd_ge(self.rows)
            & rows.simd_le(total[ROWS] - self.rows)
            & weight.min(other_weight).simd_gt(self.weight);
        let (weight, other_weight) = (weight + self.l2, other_weight + self.l2);
        let contrast = target * other_weight - other_target * weight;
        allowed.select(contrast * contrast / (weight * other_weight), Vector::splat(simd, -1.0))
    }

    /// How much more the two sides are worth than the whole.
    pub fn gain(&self, merit: f32, total: &Sums) -> f32 {
        let (square, weight) = (total[TARGET] * total[TARGET], total[WEIGHT] + self.l2);
        (merit - square * self.l2 / weight) / (weight + self.l2)
    }

    /// The best cut with at least the merit `to_beat`, which is not negative.
    ///
    /// `running` holds the sums up to each bin, and repeats the total to fill whole vectors. `missing` is the part of
    /// them that has no value; it is tried on both sides.
    #[inline(always)]
    pub fn best<S: Simd>(&self, simd: S, running: &[Sums], missing: &Sums, to_beat: f32) -> Option<Cut> {
        let has_missing = missing[ROWS] > 0.0;
        let mut best = None;
        let below = self.scan(simd, running, &[0.0; 4]);
        if below.value() >= to_beat {
            best = Some(Cut {
                position: below.position(),
                missing_above: has_missing.then_some(false),
                merit: below.value(),
            });
        }
        if has_missing {
            let above = self.scan(simd, running, missing);
            // At the last bin this parts the missing values from the rest, which the first scan has already tried.
            let is_new = running[above.position()][ROWS] < running[running.len() - 1][ROWS];
            if is_new && above.value() >= to_beat && above.value() > below.value() {
                best = Some(Cut { position: above.position(), missing_above: Some(true), merit: above.value() });
            }
        }
        best
    }

    #[inline(always)]
    fn scan<S: Simd>(&self, simd: S, running: &[Sums], moved: &Sums) -> Largest<S> {
        let total = &running[running.len() - 1];
        let mut merits = Largest::new(simd);
        for sums in running.as_chunks::<LANES>().0 {
            let parts = sums.as_flattened().as_chunks::<LANES>().0;
            let (even, odd) = Vector::load_array_ref(simd, &parts[0]).deinterleave(parts[1]);
            let (later_even, later_odd) = Vector::load_array_ref(simd, &parts[2]).deinterleave(parts[3]);
            let ((target, rows), weight) = (even.deinterleave(later_even), odd.unzip_low(later_odd));
            merits.see(self.merits([target - moved[TARGET], weight - moved[WEIGHT], rows - moved[ROWS]], total));
        }
        merits
    }
}
