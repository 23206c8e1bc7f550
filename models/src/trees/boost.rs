use fearless_simd::prelude::*;
use rand::{Rng, SeedableRng, seq::SliceRandom};
use serde::{Deserialize, Serialize};

use super::{
    bins::Column,
    cut::{Rules, Sums, TARGET, WEIGHT},
    grow::Growth,
    inherited::Inherited,
    tree::{Slots, Tree, export_sums, sum_for_row},
};
use crate::{
    BoostSettings, Random,
    loss::Loss,
    model::Head,
    onnx::{Graph, Tensor},
    points::Points,
    sample::Sample,
    vector::{LANES, Lanes, vectorised},
};

/// A leaf with less curvature than this holds only rows of which the model is already sure.
const LEAST_CURVATURE: f32 = 1e-3;
/// Newton's step overshoots wildly for a few rows that the model was sure of and got wrong.
const LONGEST_STEP: f32 = 10.0;

/// Trees that each correct the output of those before them.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Boost {
    pub(super) prior: f32,
    pub(super) trees: Vec<Tree>,
}

impl Boost {
    pub fn constant(prior: f32) -> Self {
        Self { prior, trees: Vec::new() }
    }

    pub fn fit(settings: &BoostSettings, sample: &Sample, seed: u64) -> Self {
        let columns = Column::all(sample, settings.bins);
        let rules = Rules { rows: settings.min_leaf as f32, weight: LEAST_CURVATURE, l2: settings.l2 };
        let mut random = Random::seed_from_u64(seed);
        let mut model = Self::constant(sample.prior() as f32);
        let longest = if sample.loss() == Loss::Log { LONGEST_STEP } else { f32::MAX };
        let mut errors = Errors::new(sample, model.prior);
        let varying: Vec<usize> = (0..columns.len()).filter(|&feature| columns[feature].varies()).collect();
        if varying.is_empty() {
            return model;
        }
        let mut spare = Vec::new();
        for _ in 0..settings.trees {
            vectorised!(simd => errors.update(simd));
            let features = draw_features(varying.clone(), settings.feature_share, &mut random);
            let (mut rows, drawn) = draw_rows(sample.rows.len(), settings.row_share, &mut random);
            let mut search = Inherited::new(&columns, &errors.sums, rules, &features, &mut spare);
            let growth =
                Growth { columns: &columns, sums: &errors.sums, depth: settings.depth, leaves: Some(settings.leaves) };
            model.trees.push(growth.grow(&mut rows, drawn, &mut search, |rows, total| {
                let step = total[TARGET] / (total[WEIGHT] + settings.l2).max(LEAST_CURVATURE);
                let value = settings.learning_rate * step.clamp(-longest, longest);
                for &row in rows.into_iter().flatten() {
                    errors.outputs[row as usize / LANES].0[row as usize % LANES] += value;
                }
                value
            }));
        }
        model
    }
}

impl Head for Boost {
    fn predict(&self, rows: Points) -> Vec<f32> {
        Slots::new(&rows).sums(&self.trees).into_iter().map(|sum| self.prior + sum).collect()
    }

    fn predict_one(&self, row: &[f32], features: usize) -> f32 {
        self.prior + sum_for_row(&self.trees, row, features)
    }

    fn export(&self, graph: &mut Graph, rows: &Tensor, _: usize) -> Tensor {
        let sums = export_sums(&self.trees, graph, rows);
        graph.apply("Add", &sums, self.prior)
    }

    fn is_sound(&self, features: usize) -> bool {
        self.prior.is_finite() && self.trees.iter().all(|tree| tree.is_sound(features))
    }
}

/// What the trees so far get wrong on each row.
struct Errors {
    loss: Loss,
    outputs: Vec<Lanes>,
    goals: Vec<Lanes>,
    weights: Vec<Lanes>,
    sums: Vec<Sums>,
}

impl Errors {
    fn new(sample: &Sample, prior: f32) -> Self {
        Self {
            outputs: Lanes::pack(sample.rows.iter().map(|_| prior)),
            loss: sample.loss(),
            goals: Lanes::pack(sample.goals()),
            weights: Lanes::pack(sample.weights.iter().copied()),
            sums: sample.counts.iter().map(|&count| [0.0, 0.0, count as f32, 0.0]).collect(),
        }
    }

    #[inline(always)]
    fn update<S: Simd>(&mut self, simd: S) {
        for (block, sums) in self.sums.chunks_mut(LANES).enumerate() {
            let terms = self.loss.at(self.outputs[block].load(simd), self.goals[block].load(simd));
            let weights = self.weights[block].load(simd);
            let (targets, curvatures) = ((-terms.slope * weights).to_array(), (terms.curvature * weights).to_array());
            for ((sums, target), curvature) in sums.iter_mut().zip(targets).zip(curvatures) {
                (sums[TARGET], sums[WEIGHT]) = (target, curvature);
            }
        }
    }
}

fn draw_features(mut features: Vec<usize>, share: f32, random: &mut Random) -> Vec<usize> {
    features.shuffle(random);
    features.truncate(((share * features.len() as f32).round() as usize).max(1));
    features.sort_unstable();
    features
}

/// All rows, with those that were drawn first, and how many those are.
fn draw_rows(count: usize, share: f32, random: &mut Random) -> (Vec<u32>, usize) {
    let mut rows: Vec<u32> = (0..count as u32).collect();
    if share == 1.0 {
        return (rows, count);
    }
    let (limit, mut drawn) = ((share * u32::MAX as f32) as u32, 0);
    for row in 0..count {
        (rows[drawn], rows[count - 1 - (row - drawn)]) = (row as u32, row as u32);
        drawn += usize::from(random.next_u32() < limit);
    }
    (rows, drawn)
}
