//! A support vector machine with a radial basis kernel.

mod kernel;
mod smo;
mod solver;

use std::f32::consts::LOG2_E;

use fearless_simd::prelude::*;
use serde::{Deserialize, Serialize};

use self::{kernel::Expansion, solver::Dual};
use crate::{
    SvmSettings,
    loss::Loss,
    model::Head,
    onnx::{Graph, Tensor},
    points::Points,
    sample::Sample,
    scaler::Scaler,
    vector::{Lanes, PORTABLE, Vector, sigmoid, vectorised},
};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Svm {
    scaler: Scaler,
    /// Rows are multiplied by this, so that the kernel is `2^-distance²`.
    stretch: f32,
    support: Expansion,
    bias: f32,
    /// Log-odds per unit of the decision function, or 1 for a number.
    steepness: f32,
}

impl Svm {
    pub fn fit(settings: &SvmSettings, sample: &Sample) -> Self {
        let (scaler, points) = Scaler::fit(sample);
        let gamma = settings.gamma.unwrap_or(1.0 / scaler.varying_columns().max(1) as f32);
        let stretch = (gamma * LOG2_E).sqrt();
        let points = stretched(points, stretch);
        let rows = || sample.goals().zip(&sample.weights).map(|(goal, weight)| (settings.c * weight, goal));
        if sample.loss() == Loss::Squared {
            // Each row comes twice: one copy pulls up towards the foot of its tube, and one down towards the top.
            let twice = points.select(&(0..2 * points.len() as u32).map(|copy| copy / 2).collect::<Vec<_>>());
            let copies =
                |(limit, goal): (f32, f32)| [(limit, goal - settings.epsilon), (-limit, goal + settings.epsilon)];
            let dual = Dual::solve(&twice, rows().flat_map(copies), settings.tolerance);
            return Self { scaler, stretch, support: dual.support(), bias: dual.bias(), steepness: 1.0 };
        }
        let dual = Dual::solve(&points, rows().map(|(limit, goal)| (goal * limit, goal)), settings.tolerance);
        let bias = dual.bias();
        Self { scaler, stretch, support: dual.support(), bias, steepness: steepness(sample, &dual, bias) }
    }
}

impl Head for Svm {
    fn predict(&self, rows: Points) -> Vec<f32> {
        let rows = stretched(self.scaler.apply(rows), self.stretch);
        let sums = self.support.at::<PORTABLE>(&rows.rows().collect::<Vec<_>>());
        sums.into_iter().map(|sum| self.steepness * (sum + self.bias)).collect()
    }

    fn export(&self, graph: &mut Graph, rows: &Tensor, features: usize) -> Tensor {
        let scores = self.scaler.export(graph, rows);
        let rows = graph.apply("Mul", &scores, self.stretch);
        let sums = self.support.export(graph, &rows, features);
        let margins = graph.apply("Add", &sums, self.bias);
        graph.apply("Mul", &margins, self.steepness)
    }

    fn is_sound(&self, features: usize) -> bool {
        self.scaler.is_sound(features)
            && self.support.is_sound(features)
            && [self.stretch, self.bias, self.steepness].iter().all(|value| value.is_finite())
    }
}

fn stretched(mut points: Points, stretch: f32) -> Points {
    points.values.iter_mut().for_each(|value| *value *= stretch);
    points
}

/// Platt scaling with no offset, so that a probability above one half agrees with the machine's own class.
///
/// Each example's own pull is taken out of its margin, which estimates its margin had it been left out of training.
fn steepness(sample: &Sample, dual: &Dual, bias: f32) -> f32 {
    let margins = Lanes::pack(dual.variables.iter().enumerate().map(|(row, variable)| {
        let label = sample.goal(row);
        label * (label - variable.residual + bias - variable.value / sample.counts[row] as f32)
    }));
    let weights = Lanes::pack(sample.weights.iter().copied());
    let (mut low, mut high) = (0.25_f32, 16.0);
    for _ in 0..10 {
        let middle = (low * high).sqrt();
        if vectorised!(simd => loss_slope(simd, &margins, &weights, middle)) < 0.0 {
            low = middle;
        } else {
            high = middle;
        }
    }
    low
}

/// The derivative of the log loss by the steepness. One imagined error keeps separable rows from claiming certainty.
#[inline(always)]
fn loss_slope<S: Simd>(simd: S, margins: &[Lanes], weights: &[Lanes], steepness: f32) -> f32 {
    let mut slope = Vector::splat(simd, 0.0);
    for (margins, weights) in margins.iter().zip(weights) {
        let margins = margins.load(simd);
        slope += Loss::Log.at(margins * steepness, Vector::splat(simd, 1.0)).slope * margins * weights.load(simd);
    }
    slope.reduce_sum() + sigmoid(steepness)
}
