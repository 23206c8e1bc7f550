use serde::{Deserialize, Serialize};

use crate::{
    onnx::{Graph, Tensor},
    points::{Points, all_finite, is_known},
    sample::Sample,
};

/// The most standard deviations that a value can lie from the mean, so that sums of squares stay finite.
pub(crate) const FARTHEST: f32 = 1e6;

/// Standardises each column and fills its missing values with its mean.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Scaler {
    means: Vec<f32>,
    /// One over the standard deviation, or 0 for a column that never varied and so can teach nothing.
    scales: Vec<f32>,
}

impl Scaler {
    pub fn new(means: Vec<f32>, scales: Vec<f32>) -> Self {
        Self { means, scales }
    }

    /// The scaler of `sample`, and the sample's standardised rows.
    pub fn fit(sample: &Sample) -> (Self, Points) {
        let points = sample.points();
        let known = weighted_sums(&points, &sample.weights, &vec![0.0; points.width], |_, _| 1.0);
        let average =
            |sums: Vec<f64>| sums.into_iter().zip(&known).map(|(sum, known)| sum / known.max(f64::MIN_POSITIVE));
        // Rounding to f32 gives a constant column its exact value as its mean, and so a variance of exactly 0.
        let means = weighted_sums(&points, &sample.weights, &vec![0.0; points.width], |value, _| value);
        let means: Vec<f32> = average(means).map(|mean| mean as f32).collect();
        let squares = weighted_sums(&points, &sample.weights, &means, |value, mean| (value - mean).powi(2));
        let scales = average(squares).map(|variance| variance.sqrt().recip() as f32);
        let scaler = Self { means, scales: scales.map(|scale| if scale.is_finite() { scale } else { 0.0 }).collect() };
        let standardised = scaler.apply(points);
        (scaler, standardised)
    }

    pub fn apply(&self, mut points: Points) -> Points {
        for row in points.values.chunks_exact_mut(points.width) {
            for ((value, &mean), &scale) in row.iter_mut().zip(&self.means).zip(&self.scales) {
                *value = score(*value, mean, scale);
            }
        }
        points
    }

    /// As [`apply`](Self::apply) for one of a caller's rows. The columns that it lacks would be 0, and are left out.
    pub fn scores(&self, row: &[f32]) -> impl Iterator<Item = f32> {
        row.iter().zip(&self.means).zip(&self.scales).map(|((&value, &mean), &scale)| score(value, mean, scale))
    }

    /// As [`apply`](Self::apply), in an ONNX graph.
    pub fn export(&self, graph: &mut Graph, rows: &Tensor) -> Tensor {
        let [means, scales] = [&self.means, &self.scales].map(|values| graph.constant(values, &[values.len()]));
        let centred = graph.node("Sub", &[rows, &means]);
        let scores = graph.node("Mul", &[&centred, &scales]);
        graph.clip_or(&scores, -FARTHEST, FARTHEST, 0.0)
    }

    pub fn varying_columns(&self) -> usize {
        self.scales.iter().filter(|&&scale| scale > 0.0).count()
    }

    pub fn is_sound(&self, features: usize) -> bool {
        [&self.means, &self.scales].iter().all(|values| values.len() == features && all_finite(values))
    }
}

fn score(value: f32, mean: f32, scale: f32) -> f32 {
    let score = (value - mean) * scale;
    if is_known(value) & !score.is_nan() { score.clamp(-FARTHEST, FARTHEST) } else { 0.0 }
}

/// For each column, the weighted sum of `term(value, centre)` over the values that are not missing.
fn weighted_sums(points: &Points, weights: &[f32], centres: &[f32], term: impl Fn(f64, f64) -> f64) -> Vec<f64> {
    let mut sums = vec![0.0; points.width];
    crate::vector::vectorised!(_ => {
        for (row, &weight) in points.rows().zip(weights) {
            for ((sum, &value), &centre) in sums.iter_mut().zip(row).zip(centres) {
                let term = f64::from(weight) * term(value.into(), centre.into());
                *sum += if value.is_nan() { 0.0 } else { term };
            }
        }
    });
    sums
}
