//! Logistic or ridge regression, with an L2 penalty on every coefficient but the intercept.

use fearless_simd::prelude::*;
use serde::{Deserialize, Serialize};

use crate::{
    LrSettings, lbfgs,
    loss::Loss,
    model::Head,
    onnx::{Graph, Tensor},
    points::{Points, all_finite},
    sample::Sample,
    scaler::Scaler,
    vector::{Lanes, Vector, vectorised},
};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Lr {
    scaler: Scaler,
    intercept: f32,
    coefficients: Vec<f32>,
}

impl Lr {
    pub fn fit(settings: &LrSettings, sample: &Sample) -> Self {
        let mut start = vec![0.0; 1 + sample.features()];
        start[0] = sample.prior();
        Self::fit_from(start, settings, sample, Scaler::fit(sample))
    }

    /// Trains on from these [`parameters`](Self::parameters). `points` are the sample's, as `scaler` gives them.
    pub fn fit_from(
        start: Vec<f64>,
        settings: &LrSettings,
        sample: &Sample,
        (scaler, points): (Scaler, Points),
    ) -> Self {
        let objective = Objective {
            loss: sample.loss(),
            blocks: Lanes::blocks(points.rows(), points.width),
            goals: Lanes::pack(sample.goals()),
            shares: Lanes::pack(sample.weights.iter().map(|weight| weight / sample.size as f32)),
            penalty: 1.0 / (f64::from(settings.c) * sample.size as f64),
        };
        let best = lbfgs::minimise(
            start,
            settings.iterations,
            settings.tolerance.into(),
            |parameters| vectorised!(simd => objective.with_gradient(simd, parameters)),
        );
        Self { scaler, intercept: best[0] as f32, coefficients: best[1..].iter().map(|&value| value as f32).collect() }
    }

    /// The intercept, and then the coefficients.
    pub fn parameters(&self) -> Vec<f32> {
        [&[self.intercept][..], &self.coefficients].concat()
    }
}

impl Head for Lr {
    fn predict(&self, rows: Points) -> Vec<f32> {
        rows.rows().map(|row| self.predict_one(row, rows.width)).collect()
    }

    fn predict_one(&self, row: &[f32], _: usize) -> f32 {
        let terms = self.scaler.scores(row).zip(&self.coefficients).map(|(score, coefficient)| score * coefficient);
        self.intercept + terms.sum::<f32>()
    }

    fn export(&self, graph: &mut Graph, rows: &Tensor, _: usize) -> Tensor {
        let scores = self.scaler.export(graph, rows);
        graph.dense(&scores, &self.coefficients, &[self.intercept])
    }

    fn is_sound(&self, features: usize) -> bool {
        self.scaler.is_sound(features)
            && self.intercept.is_finite()
            && self.coefficients.len() == features
            && all_finite(&self.coefficients)
    }
}

/// The mean loss plus the penalty.
struct Objective {
    loss: Loss,
    blocks: Vec<Lanes>,
    goals: Vec<Lanes>,
    /// Each row's share of the total weight.
    shares: Vec<Lanes>,
    penalty: f64,
}

impl Objective {
    /// `parameters` are the intercept and then the coefficients.
    #[inline(always)]
    fn with_gradient<S: Simd>(&self, simd: S, parameters: &[f64]) -> (f64, Vec<f64>) {
        let coefficients: Vec<f32> = parameters[1..].iter().map(|&value| value as f32).collect();
        let zero = Vector::splat(simd, 0.0);
        let (mut loss, mut intercept_slope, mut slopes) = (0.0, zero, vec![zero; coefficients.len()]);
        for ((block, goals), shares) in self.blocks.chunks_exact(coefficients.len()).zip(&self.goals).zip(&self.shares)
        {
            let outputs = combine(simd, block, &coefficients) + parameters[0] as f32;
            let (terms, shares) = (self.loss.at(outputs, goals.load(simd)), shares.load(simd));
            // The last steps gain less than a long sum in f32 would lose.
            loss += f64::from((terms.loss * shares).reduce_sum());
            let errors = terms.slope * shares;
            intercept_slope += errors;
            for (slope, column) in slopes.iter_mut().zip(block) {
                *slope = column.load(simd).mul_add(errors, *slope);
            }
        }

        let mut gradient = vec![f64::from(intercept_slope.reduce_sum())];
        for (slope, coefficient) in slopes.into_iter().zip(&parameters[1..]) {
            loss += 0.5 * self.penalty * coefficient * coefficient;
            gradient.push(f64::from(slope.reduce_sum()) + self.penalty * coefficient);
        }
        (loss, gradient)
    }
}

/// The weighted sum of a block's columns, in four parts so that no addition waits for the one before.
#[inline(always)]
fn combine<S: Simd>(simd: S, block: &[Lanes], coefficients: &[f32]) -> Vector<S> {
    let mut sums = [Vector::splat(simd, 0.0); 4];
    let (columns, last_columns) = block.as_chunks::<4>();
    let (factors, last_factors) = coefficients.as_chunks::<4>();
    for (columns, factors) in columns.iter().zip(factors) {
        for part in 0..4 {
            sums[part] = columns[part].load(simd).mul_add(factors[part], sums[part]);
        }
    }
    for (column, &factor) in last_columns.iter().zip(last_factors) {
        sums[0] = column.load(simd).mul_add(factor, sums[0]);
    }
    (sums[0] + sums[1]) + (sums[2] + sums[3])
}
