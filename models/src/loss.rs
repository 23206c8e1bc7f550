//! What the models that follow a gradient try to lower.

use std::f32::consts::LOG2_E;

use fearless_simd::prelude::*;

use crate::vector::{FAST, Vector, decay};

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Loss {
    /// An output is log-odds, and a goal is 1 for a positive label and -1 for a negative one.
    Log,
    /// Half the square of the distance from an output to its goal.
    Squared,
}

/// What a model gets wrong on sixteen rows.
pub(crate) struct Terms<S: Simd> {
    pub loss: Vector<S>,
    /// The derivative of the loss by the output.
    pub slope: Vector<S>,
    /// Its second derivative.
    pub curvature: Vector<S>,
}

impl Loss {
    #[inline(always)]
    pub fn at<S: Simd>(self, outputs: Vector<S>, goals: Vector<S>) -> Terms<S> {
        if self == Self::Log {
            return logistic(outputs, goals);
        }
        let slope = outputs - goals;
        Terms { loss: slope * slope * 0.5, slope, curvature: Vector::splat(slope.simd, 1.0) }
    }
}

#[inline(always)]
fn logistic<S: Simd>(log_odds: Vector<S>, signs: Vector<S>) -> Terms<S> {
    let margin = log_odds * signs;
    let odds = decay::<FAST, S>(margin.abs() * LOG2_E);
    let likelier = Vector::splat(odds.simd, 1.0) / (odds + 1.0);
    let rarer = odds * likelier;

    // ln(1 + odds) = 2 atanh(ratio), whose series converges fast because the ratio is at most a third.
    let ratio = odds / (odds + 2.0);
    let mut series = Vector::splat(odds.simd, 2.0 / 13.0);
    for coefficient in [2.0 / 11.0, 2.0 / 9.0, 2.0 / 7.0, 2.0 / 5.0, 2.0 / 3.0, 2.0] {
        series = series.mul_add(ratio * ratio, coefficient);
    }
    Terms {
        loss: series * ratio - margin.min(0.0),
        slope: -signs * margin.simd_lt(0.0).select(likelier, rarer),
        curvature: likelier * rarer,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::vector::vectorised;

    #[test]
    fn the_logistic_terms_match_the_standard_library() {
        for log_odds in (-250..250).map(|tenths| tenths as f32 / 10.0) {
            let found = vectorised!(simd => {
                let logistic = logistic(Vector::splat(simd, log_odds), Vector::splat(simd, -1.0));
                [logistic.loss[0], logistic.slope[0], logistic.curvature[0]]
            });
            let odds = f64::from(log_odds).exp();
            let expected = [odds.ln_1p(), odds / (1.0 + odds), odds / (1.0 + odds).powi(2)];
            for (found, expected) in found.into_iter().zip(expected) {
                assert!((f64::from(found) / expected - 1.0).abs() < 1e-5, "{found} is not {expected}");
            }
        }
    }
}
