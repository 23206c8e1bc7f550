//! A neural network with one hidden layer of rectified units, trained by Adam.

mod network;

use fearless_simd::prelude::*;
use rand::{SeedableRng, seq::SliceRandom};
use serde::{Deserialize, Serialize};

use self::network::{Example, Gradient, Network};
use crate::{
    MlpSettings, Random,
    loss::Loss,
    model::Head,
    onnx::{Graph, Tensor},
    points::Points,
    sample::Sample,
    scaler::Scaler,
    vector::{Lanes, Vector, sigmoid, vectorised},
};

/// The last passes, as a share of all, in which the step size falls to nothing. Large steps learn fast but end noisy.
const COOLING_SHARE: f32 = 0.25;
/// Until cooling begins, one example in this many is not learnt from, so that its loss can reveal overfitting.
const WATCH_ONE_IN: usize = 10;
/// After overfitting, enough passes to learn from the watched examples too.
const LEAST_COOLING_EPOCHS: usize = 6;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Mlp {
    scaler: Scaler,
    network: Network,
}

impl Mlp {
    pub fn fit(settings: &MlpSettings, sample: &Sample, seed: u64) -> Self {
        let mut random = Random::seed_from_u64(seed);
        let network = Network::new(sample.features(), settings.hidden, &mut random);
        Self::train(network, settings, sample, Scaler::fit(sample), random)
    }

    /// The parameters of a network that has learnt nothing.
    pub fn start(settings: &MlpSettings, features: usize, seed: u64) -> Vec<f32> {
        Network::new(features, settings.hidden, &mut Random::seed_from_u64(seed)).flat()
    }

    /// Trains on from these [`parameters`](Self::parameters), with a scaler and the sample's points as it gives them.
    pub fn fit_from(
        start: &[f32],
        settings: &MlpSettings,
        sample: &Sample,
        scaled: (Scaler, Points),
        seed: u64,
    ) -> Self {
        let network = Network { parameters: Lanes::pack(start.iter().copied()) };
        Self::train(network, settings, sample, scaled, Random::seed_from_u64(seed))
    }

    pub fn parameters(&self) -> Vec<f32> {
        self.network.flat()
    }

    fn train(
        mut network: Network,
        settings: &MlpSettings,
        sample: &Sample,
        (scaler, points): (Scaler, Points),
        mut random: Random,
    ) -> Self {
        let inputs = network::inputs(&points);
        let class_weights = if sample.loss() == Loss::Log { class_weights(sample, settings.balance) } else { [1.0; 2] };
        // Merged rows would make for fewer and noisier steps.
        let mut examples: Vec<Example> = (sample.unmerged().into_iter().map(|row| row as usize))
            .map(|row| Example {
                inputs: inputs.row(row),
                goal: sample.goal(row),
                weight: sample.example_weight(row) * class_weights[usize::from(sample.labels[row] > 0.0)],
            })
            .collect();
        let (mut gradient, mut adam) = (Gradient::new(&network, sample.loss()), Adam::new(&network));

        examples.shuffle(&mut random);
        let (mut schedule, mut epoch) = (Schedule::new(settings), 0);
        let mut best = Checkpoint { network: network.clone(), epoch, loss: f32::INFINITY, worse_epochs: 0 };
        while epoch < schedule.end {
            let watched = if epoch < schedule.cooling_from { examples.len() / WATCH_ONE_IN } else { 0 };
            let (watched, examples) = examples.split_at_mut(watched);
            let batches = examples.len().div_ceil(settings.batch);
            examples.shuffle(&mut random);
            let mut loss = 0.0;
            for batch in 0..batches {
                let rate = schedule.rate(epoch as f32 + batch as f32 / batches as f32);
                let batch = &examples[batch * examples.len() / batches..(batch + 1) * examples.len() / batches];
                vectorised!(simd => {
                    loss += gradient.measure(simd, &network, points.width, batch);
                    adam.step(simd, &mut network, &gradient, batch.len(), settings.l2, rate);
                });
            }
            epoch += 1;
            schedule.review(epoch, loss / examples.len() as f32);
            if !watched.is_empty() {
                best.review(
                    &network,
                    epoch,
                    vectorised!(simd => gradient.measure(simd, &network, points.width, watched)),
                );
                if best.worse_epochs >= settings.patience {
                    network.clone_from(&best.network);
                    schedule.cool(epoch, (best.epoch / 2).max(LEAST_COOLING_EPOCHS));
                }
            }
        }
        Self { scaler, network }
    }
}

impl Head for Mlp {
    fn predict(&self, rows: Points) -> Vec<f32> {
        let features = rows.width;
        let inputs = network::inputs(&self.scaler.apply(rows));
        self.network.outputs(&inputs, features)
    }

    fn export(&self, graph: &mut Graph, rows: &Tensor, features: usize) -> Tensor {
        let scores = self.scaler.export(graph, rows);
        self.network.export(graph, &scores, features)
    }

    fn is_sound(&self, features: usize) -> bool {
        self.scaler.is_sound(features) && self.network.is_sound(features)
    }
}

/// For a negative and a positive example, the share of its class to the power `-balance`, scaled to average 1.
///
/// A rare class has its best MCC at a threshold below one half, and this moves the network's own one part of the way.
fn class_weights(sample: &Sample, balance: f32) -> [f32; 2] {
    let log_odds = sample.log_odds() as f32;
    let shares = [-log_odds, log_odds].map(sigmoid);
    let average: f32 = shares.iter().map(|share| share.powf(1.0 - balance)).sum();
    shares.map(|share| share.powf(-balance) / average)
}

/// Decides the step size, and when to stop.
struct Schedule<'a> {
    settings: &'a MlpSettings,
    cooling_from: usize,
    end: usize,
    best_loss: f32,
    idle_epochs: usize,
}

impl<'a> Schedule<'a> {
    fn new(settings: &'a MlpSettings) -> Self {
        let cooling_from = ((1.0 - COOLING_SHARE) * settings.epochs as f32) as usize;
        Self { settings, cooling_from, end: settings.epochs, best_loss: f32::INFINITY, idle_epochs: 0 }
    }

    fn rate(&self, epochs: f32) -> f32 {
        self.settings.learning_rate * ((self.end as f32 - epochs) / (self.end - self.cooling_from) as f32).min(1.0)
    }

    /// Starts cooling early when the loss has stopped falling.
    fn review(&mut self, epochs: usize, loss: f32) {
        self.idle_epochs = if loss < self.best_loss - self.settings.tolerance { 0 } else { self.idle_epochs + 1 };
        self.best_loss = self.best_loss.min(loss);
        if self.idle_epochs >= self.settings.patience && epochs < self.cooling_from {
            self.cool(epochs, (COOLING_SHARE * epochs as f32).ceil() as usize);
        }
    }

    fn cool(&mut self, from: usize, epochs: usize) {
        (self.cooling_from, self.end) = (from, self.settings.epochs.min(from + epochs));
    }
}

/// The network that did best on the watched examples.
struct Checkpoint {
    network: Network,
    epoch: usize,
    /// Summed over those examples.
    loss: f32,
    /// Passes in a row that did clearly worse.
    worse_epochs: usize,
}

impl Checkpoint {
    fn review(&mut self, network: &Network, epoch: usize, loss: f32) {
        if loss < self.loss {
            (self.network, self.epoch, self.loss) = (network.clone(), epoch, loss);
        }
        // The constant is about one confident mistake, which in a small table would otherwise end training.
        self.worse_epochs = if loss > 1.03 * self.loss + 3.0 { self.worse_epochs + 1 } else { 0 };
    }
}

struct Adam {
    /// Running means of each parameter's slope and of its square.
    moments: Vec<[Lanes; 2]>,
    /// How much of each running mean is still its initial 0.
    unfilled: [f32; 2],
}

impl Adam {
    const MEMORIES: [f32; 2] = [0.9, 0.999];
    /// The parameters of a dead unit decay for ever, and must not reach the slow subnormal numbers.
    const NEGLIGIBLE: f32 = 1e-12;

    fn new(network: &Network) -> Self {
        Self { moments: vec![Default::default(); network.parameters.len()], unfilled: [1.0; 2] }
    }

    #[inline(always)]
    fn step<S: Simd>(&mut self, simd: S, network: &mut Network, gradient: &Gradient, rows: usize, l2: f32, rate: f32) {
        let [first, second] = Self::MEMORIES;
        self.unfilled =
            [(self.unfilled[0] * first).max(Self::NEGLIGIBLE), (self.unfilled[1] * second).max(Self::NEGLIGIBLE)];
        let rate = rate * (1.0 - self.unfilled[1]).sqrt() / (1.0 - self.unfilled[0]);
        for ((values, slopes), [means, squares]) in
            network.parameters.iter_mut().zip(&gradient.slopes).zip(&mut self.moments)
        {
            let slope = values.load(simd).mul_add(l2, slopes.load(simd)) * (1.0 / rows as f32);
            let slope = Self::flush(slope);
            means.store(Self::flush(means.load(simd).mul_add(first, slope * (1.0 - first))));
            squares.store(squares.load(simd).mul_add(second, slope * slope * (1.0 - second)).max(1e-16));
            values.store(values.load(simd) - means.load(simd) * rate / squares.load(simd).sqrt());
        }
    }

    #[inline(always)]
    fn flush<S: Simd>(values: Vector<S>) -> Vector<S> {
        values.abs().simd_lt(Self::NEGLIGIBLE).select(Vector::splat(values.simd, 0.0), values)
    }
}
