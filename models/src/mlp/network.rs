//! The forward and backward passes. A vector's lanes are sixteen hidden units.

use fearless_simd::prelude::*;
use rand::RngExt;
use serde::{Deserialize, Serialize};

use crate::{
    Random,
    loss::Loss,
    onnx::{Graph, Tensor},
    points::Points,
    vector::{LANES, Lanes, TILE, Vector, dots, vectorised},
};

/// Rows whose activations are held between the two passes: whole tiles and whole vectors that fit the first cache.
const GROUP: usize = 48;

/// Inputs per row: the features, a 1 for the bias, and zeros to fill the last tile.
fn input_width(features: usize) -> usize {
    (features + 1).next_multiple_of(TILE)
}

pub(super) fn inputs(points: &Points) -> Points {
    let width = input_width(points.width);
    let mut values = vec![0.0; points.len() * width];
    for (inputs, row) in values.chunks_exact_mut(width).zip(points.rows()) {
        inputs[..row.len()].copy_from_slice(row);
        inputs[row.len()] = 1.0;
    }
    Points { width, values }
}

#[derive(Clone, Copy)]
pub(super) struct Example<'a> {
    pub inputs: &'a [f32],
    pub goal: f32,
    pub weight: f32,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Network {
    /// The output's bias in the first lane. Then for each sixteen units their output weights and their input weights.
    pub parameters: Vec<Lanes>,
}

impl Network {
    /// Glorot's uniform start. The units that fill up the last vector start at 0, and so stay there.
    pub fn new(features: usize, hidden: usize, random: &mut Random) -> Self {
        let stride = 1 + input_width(features);
        let mut parameters = vec![Lanes::default(); 1 + hidden.div_ceil(LANES) * stride];
        for unit in 0..hidden {
            let weights = &mut parameters[1 + unit / LANES * stride..][..features + 2];
            for (position, weights) in weights.iter_mut().enumerate() {
                let fans = hidden + if position == 0 { 1 } else { features };
                weights.0[unit % LANES] = random.random_range(-1.0..1.0) * (6.0 / fans as f32).sqrt();
            }
        }
        Self { parameters }
    }

    pub fn flat(&self) -> Vec<f32> {
        self.parameters.iter().flat_map(|lanes| lanes.0).collect()
    }

    pub fn is_sound(&self, features: usize) -> bool {
        self.parameters.len() > 1
            && self.parameters.len() % (1 + input_width(features)) == 1
            && Lanes::all_finite(&self.parameters)
    }

    pub fn outputs(&self, inputs: &Points, features: usize) -> Vec<f32> {
        let mut activations = vec![Lanes::default(); self.parameters.len() / (1 + inputs.width)];
        let mut results = Vec::with_capacity(inputs.len());
        vectorised!(simd => {
            for row in inputs.rows() {
                results.extend(self.forward(simd, features, [row], &mut activations, 1));
            }
        });
        results
    }

    /// As [`outputs`](Self::outputs), in an ONNX graph.
    pub fn export(&self, graph: &mut Graph, scores: &Tensor, features: usize) -> Tensor {
        let weights = |positions| Lanes::columns(&self.parameters[1..], 1 + input_width(features), positions);
        let sums = graph.dense(scores, &weights(1..features + 1), &weights(features + 1..features + 2));
        let activations = graph.node("Relu", &[&sums]);
        graph.dense(&activations, &weights(0..1), &self.parameters[0].0[..1])
    }

    /// The outputs for `rows`. Their activations go to `activations`, `stride` apart for each sixteen units.
    #[inline(always)]
    fn forward<S: Simd, const N: usize>(
        &self,
        simd: S,
        features: usize,
        rows: [&[f32]; N],
        activations: &mut [Lanes],
        stride: usize,
    ) -> [f32; N] {
        let mut outputs = [Vector::splat(simd, 0.0); N];
        for (block, units) in self.parameters[1..].chunks_exact(1 + input_width(features)).enumerate() {
            let sums = dots(simd, &units[1..features + 2], rows);
            let activations = &mut activations[block * stride..][..N];
            for row in 0..N {
                let activation = sums[row].max(0.0);
                activations[row].store(activation);
                outputs[row] = activation.mul_add(units[0].load(simd), outputs[row]);
            }
        }
        let mut results = [self.parameters[0].0[0]; N];
        for row in 0..N {
            results[row] += outputs[row].reduce_sum();
        }
        results
    }
}

/// The slopes of a batch's summed loss, laid out as the parameters are.
pub(super) struct Gradient {
    pub slopes: Vec<Lanes>,
    activations: Vec<Lanes>,
    loss: Loss,
}

impl Gradient {
    pub fn new(network: &Network, loss: Loss) -> Self {
        Self { slopes: vec![Lanes::default(); network.parameters.len()], activations: Vec::new(), loss }
    }

    /// Finds the slopes for `batch`, and returns its summed loss.
    #[inline(always)]
    pub fn measure<S: Simd>(&mut self, simd: S, network: &Network, features: usize, batch: &[Example]) -> f32 {
        let stride = 1 + input_width(features);
        self.slopes.fill(Lanes::default());
        self.activations.resize(network.parameters.len() / stride * GROUP, Lanes::default());
        let mut loss = Vector::splat(simd, 0.0);
        for group in batch.chunks(GROUP) {
            let (mut rows, mut goals, mut weights) = ([group[0].inputs; GROUP], [0.0; GROUP], [0.0; GROUP]);
            for (row, example) in group.iter().enumerate() {
                (rows[row], goals[row], weights[row]) = (example.inputs, example.goal, example.weight);
            }
            let mut results = [0.0; GROUP];
            for (tile, &rows) in rows.as_chunks::<TILE>().0.iter().enumerate().take(group.len().div_ceil(TILE)) {
                let outputs = network.forward(simd, features, rows, &mut self.activations[tile * TILE..], GROUP);
                results[tile * TILE..][..TILE].copy_from_slice(&outputs);
            }

            let mut errors = [0.0; GROUP];
            for first in (0..GROUP).step_by(LANES) {
                let lanes = first..first + LANES;
                let weights = Vector::from_slice(simd, &weights[lanes.clone()]);
                let goals = Vector::from_slice(simd, &goals[lanes.clone()]);
                let terms = self.loss.at(Vector::from_slice(simd, &results[lanes.clone()]), goals);
                loss = terms.loss.mul_add(weights, loss);
                (terms.slope * weights).store_slice(&mut errors[lanes]);
                self.slopes[0].0[0] += (terms.slope * weights).reduce_sum();
            }

            let blocks = self.slopes[1..].chunks_exact_mut(stride).zip(network.parameters[1..].chunks_exact(stride));
            for ((slopes, units), activations) in blocks.zip(self.activations.as_chunks_mut::<GROUP>().0) {
                backward(units[0].load(simd), &rows, &errors, &mut activations[..group.len()], slopes);
            }
        }
        loss.reduce_sum()
    }
}

/// Adds to the slopes of sixteen units. Each row's activations are overwritten by the errors that reach the units.
#[inline(always)]
fn backward<S: Simd>(
    outgoing: Vector<S>,
    rows: &[&[f32]],
    errors: &[f32],
    activations: &mut [Lanes],
    slopes: &mut [Lanes],
) {
    let simd = outgoing.simd;
    let zero = Vector::splat(simd, 0.0);
    let mut outgoing_slope = slopes[0].load(simd);
    for (lanes, &error) in activations.iter_mut().zip(errors) {
        let activation = lanes.load(simd);
        outgoing_slope += activation * error;
        lanes.store(activation.simd_gt(zero).select(outgoing * error, zero));
    }
    slopes[0].store(outgoing_slope);

    for (tile, slopes) in slopes[1..].as_chunks_mut::<TILE>().0.iter_mut().enumerate() {
        let mut sums = [zero; TILE];
        for (errors, row) in activations.iter().zip(rows) {
            let (errors, inputs) = (errors.load(simd), &row[tile * TILE..(tile + 1) * TILE]);
            for input in 0..TILE {
                sums[input] = errors.mul_add(inputs[input], sums[input]);
            }
        }
        for input in 0..TILE {
            slopes[input].store(slopes[input].load(simd) + sums[input]);
        }
    }
}

#[cfg(test)]
mod tests {
    use rand::SeedableRng;

    use super::*;

    #[test]
    fn slopes_match_finite_differences() {
        const FEATURES: usize = 7;
        const NUDGE: f32 = 1e-3;
        let mut random = Random::seed_from_u64(1);
        let values = (0..FEATURES * (GROUP + 5)).map(|_| random.random_range(-1.0..1.0)).collect();
        let inputs = inputs(&Points { width: FEATURES, values });
        let batch: Vec<_> =
            inputs.rows().map(|inputs| Example { inputs, goal: inputs[0].signum(), weight: 1.0 + inputs[1] }).collect();
        let network = Network::new(FEATURES, 2 * LANES, &mut random);
        let mut gradient = Gradient::new(&network, Loss::Log);
        vectorised!(simd => gradient.measure(simd, &network, FEATURES, &batch));

        let (mut error, mut size) = (0.0, 0.0);
        for (vector, lane) in (0..network.parameters.len() * LANES).map(|at| (at / LANES, at % LANES)) {
            let [lower, higher] = [-NUDGE, NUDGE].map(|nudge| {
                let mut nudged = network.clone();
                nudged.parameters[vector].0[lane] += nudge;
                let rows = nudged.outputs(&inputs, FEATURES).into_iter().zip(&batch);
                rows.map(|(results, row)| f64::from(row.weight) * f64::from(-row.goal * results).exp().ln_1p()).sum()
            });
            let slope = f64::from(gradient.slopes[vector].0[lane]);
            let (lower, higher): (f64, f64) = (lower, higher);
            error += (slope - (higher - lower) / f64::from(2.0 * NUDGE)).abs();
            size += slope.abs();
        }
        // A nudge across a unit's kink makes a few differences inexact.
        assert!(error < 0.005 * size, "{error} of {size}");
    }
}
