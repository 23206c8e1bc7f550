//! Sequential minimal optimisation of a working set, choosing each pair by its second-order gain.

use fearless_simd::prelude::*;

use super::{kernel::Cache, solver::Variable};
use crate::vector::{LANES, Lanes, Largest, Vector};

/// Stands in for the curvature between two equal rows, which is 0.
const LEAST_CURVATURE: f32 = 1e-6;
/// The other rows' residuals are out of date, so solving a working set exactly would be wasted.
const GAP_SHARE: f32 = 0.1;
const STEPS_PER_MEMBER: usize = 20;

/// Improves the values of `members`, and leaves their residuals to the caller.
#[inline(always)]
pub(super) fn optimise<S: Simd>(simd: S, members: &mut [Variable], cache: &mut Cache, tolerance: f32) {
    let mut set = WorkingSet::new(members);
    let vectors = set.residuals.len();
    let mut enough = None;
    for _ in 0..STEPS_PER_MEMBER * members.len() {
        let (rising, highest, lowest) = set.extremes(simd);
        let gap = highest - lowest;
        if gap <= *enough.get_or_insert(tolerance.max(GAP_SHARE * gap)) {
            break;
        }
        let rising_row = cache.fetch(simd, rising);
        let falling = set.partner(simd, highest, cache.row(rising_row, vectors));
        let falling_row = cache.fetch(simd, falling);
        let (rising_row, falling_row) = (cache.row(rising_row, vectors), cache.row(falling_row, vectors));

        let curvature = (2.0 - 2.0 * lane(rising_row, falling)).max(LEAST_CURVATURE);
        let step = ((highest - lane(&set.residuals, falling)) / curvature)
            .min(members[rising].high - members[rising].value)
            .min(members[falling].value - members[falling].low);
        for (member, change) in [(rising, step), (falling, -step)] {
            members[member].shift(change);
            set.note_room(member, &members[member]);
        }
        for ((residuals, up), down) in set.residuals.iter_mut().zip(rising_row).zip(falling_row) {
            residuals.store((down.load(simd) - up.load(simd)).mul_add(step, residuals.load(simd)));
        }
    }
}

#[inline(always)]
fn lane(vectors: &[Lanes], index: usize) -> f32 {
    vectors[index / LANES].0[index % LANES]
}

struct WorkingSet {
    residuals: Vec<Lanes>,
    /// 0 for a member that can rise and infinity for any other, to take it out of a search by one subtraction.
    rise_bars: Vec<Lanes>,
    fall_bars: Vec<Lanes>,
}

impl WorkingSet {
    fn new(members: &[Variable]) -> Self {
        let residuals = Lanes::pack(members.iter().map(|member| member.residual));
        let barred = vec![Lanes([f32::INFINITY; LANES]); residuals.len()];
        let mut set = Self { residuals, rise_bars: barred.clone(), fall_bars: barred };
        members.iter().enumerate().for_each(|(index, member)| set.note_room(index, member));
        set
    }

    #[inline(always)]
    fn note_room(&mut self, index: usize, member: &Variable) {
        let bar = |open| if open { 0.0 } else { f32::INFINITY };
        self.rise_bars[index / LANES].0[index % LANES] = bar(member.can_rise());
        self.fall_bars[index / LANES].0[index % LANES] = bar(member.can_fall());
    }

    /// The member that most wants to rise, its residual, and the lowest residual of a member that can fall.
    #[inline(always)]
    fn extremes<S: Simd>(&self, simd: S) -> (usize, f32, f32) {
        let (mut highest, mut lowest) = (Largest::new(simd), Vector::splat(simd, f32::INFINITY));
        for ((residuals, rise_bars), fall_bars) in self.residuals.iter().zip(&self.rise_bars).zip(&self.fall_bars) {
            highest.see(residuals.load(simd) - rise_bars.load(simd));
            lowest = lowest.min(residuals.load(simd) + fall_bars.load(simd));
        }
        (highest.position(), highest.value(), lowest.reduce_min())
    }

    /// The member whose fall, against the rise of the one with this residual and kernel row, gains most.
    #[inline(always)]
    fn partner<S: Simd>(&self, simd: S, residual: f32, kernels: &[Lanes]) -> usize {
        let mut gains = Largest::new(simd);
        for ((residuals, fall_bars), kernels) in self.residuals.iter().zip(&self.fall_bars).zip(kernels) {
            let gap = (Vector::splat(simd, residual) - residuals.load(simd) - fall_bars.load(simd)).max(0.0);
            gains.see(gap * gap / kernels.load(simd).mul_add(-2.0, 2.0).max(LEAST_CURVATURE));
        }
        gains.position()
    }
}
