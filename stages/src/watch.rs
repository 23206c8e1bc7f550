//! Notices when a figure that comes once a round leaves its usual range.

use serde::{Deserialize, Serialize};

/// The range follows about this many rounds.
const MEMORY: u32 = 14;
/// Nothing is unusual before this many rounds.
const WARM_UP: u32 = 5;

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub(crate) struct Watch {
    count: u32,
    mean: f64,
    variance: f64,
}

impl Watch {
    /// Takes a figure in, and says by how many standard deviations it exceeded the earlier ones.
    pub fn surprise(&mut self, figure: f64) -> f64 {
        if !figure.is_finite() {
            return 0.0;
        }
        let (excess, deviation) = (figure - self.mean, self.variance.sqrt());
        let surprise = if self.count >= WARM_UP && excess != 0.0 { excess / deviation } else { 0.0 };
        self.count = MEMORY.min(self.count + 1);
        let share = 1.0 / f64::from(self.count);
        self.mean += share * excess;
        self.variance = (1.0 - share) * (self.variance + share * excess * excess);
        surprise
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_figure_is_measured_against_those_before_it() {
        let mut watch = Watch::default();
        let surprises = [1.0, 3.0, 1.0, f64::NAN, 3.0, 2.0].map(|figure| watch.surprise(figure));
        assert_eq!(surprises, [0.0; 6]);
        assert!((watch.surprise(6.0) - 4.0 / 0.8f64.sqrt()).abs() < 1e-9);
    }
}
