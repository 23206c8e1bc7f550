use rand::{Rng, SeedableRng};
use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use super::{
    bins::Column,
    cut::{Sums, TARGET, WEIGHT},
    grow::Growth,
    sampled::Sampled,
    scatter::scatter,
    tree::{Slots, Tree, export_sums, sum_for_row},
};
use crate::{
    ForestSettings, Random, Target, TreeSettings,
    model::Head,
    onnx::{Graph, Tensor},
    points::Points,
    sample::Sample,
};

/// Trees whose leaves hold the weighted mean of their rows' labels. A decision tree is a forest of one.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Forest {
    trees: Vec<Tree>,
}

impl Forest {
    /// One tree, on every row and trying every column.
    pub fn fit_one(settings: &TreeSettings, sample: &Sample, seed: u64) -> Self {
        let nursery = Nursery::new(sample, settings, sample.features());
        Self { trees: vec![nursery.grow(&sample.counts, Random::seed_from_u64(seed))] }
    }

    pub fn fit(settings: &ForestSettings, sample: &Sample, seed: u64) -> Self {
        let &ForestSettings { trees, depth, min_leaf, feature_share, bins } = settings;
        let features = sample.features();
        let usual = if sample.target == Target::Number { features.div_ceil(3) } else { features.isqrt() };
        let tries = feature_share.map_or(usual, |share| (share * features as f32).round() as usize);
        let nursery = Nursery::new(sample, &TreeSettings { depth, min_leaf, bins }, tries);
        let examples = sample.unmerged();
        let mut random = Random::seed_from_u64(seed);
        let seeds: Vec<u64> = (0..trees).map(|_| random.next_u64()).collect();
        let grow = |seed| {
            let mut random = Random::seed_from_u64(seed);
            let mut counts = vec![0; sample.rows.len()];
            let mut draw = || ((u64::from(random.next_u32()) * examples.len() as u64) >> 32) as u32;
            let draws: Vec<u32> = examples.iter().map(|_| draw()).collect();
            scatter(&draws, |drawn| examples[drawn as usize], |_, row| counts[row as usize] += 1);
            nursery.grow(&counts, random)
        };
        Self { trees: seeds.into_par_iter().map(grow).collect() }
    }
}

impl Head for Forest {
    fn predict(&self, rows: Points) -> Vec<f32> {
        Slots::new(&rows).sums(&self.trees).into_iter().map(|sum| sum / self.trees.len() as f32).collect()
    }

    fn predict_one(&self, row: &[f32], features: usize) -> f32 {
        sum_for_row(&self.trees, row, features) / self.trees.len() as f32
    }

    fn export(&self, graph: &mut Graph, rows: &Tensor, _: usize) -> Tensor {
        let sums = export_sums(&self.trees, graph, rows);
        graph.apply("Div", &sums, self.trees.len() as f32)
    }

    fn is_sound(&self, features: usize) -> bool {
        !self.trees.is_empty() && self.trees.iter().all(|tree| tree.is_sound(features))
    }
}

/// What the trees of a forest share.
struct Nursery<'a> {
    /// The labels, if they are numbers.
    numbers: Option<&'a [f32]>,
    columns: Vec<Column>,
    /// What one example of each row adds to a node.
    examples: Vec<Sums>,
    settings: TreeSettings,
    tries: usize,
}

impl<'a> Nursery<'a> {
    fn new(sample: &'a Sample, settings: &TreeSettings, tries: usize) -> Self {
        let numbers = (sample.target == Target::Number).then_some(&sample.labels[..]);
        let example = |(row, &label): (usize, &f32)| {
            let weight = sample.example_weight(row);
            // No sum tells whether a node's numbers are equal, so each counts as half positive and none looks pure.
            [weight * label, weight, 1.0, if numbers.is_some() { 0.5 } else { label }]
        };
        let examples = sample.labels.iter().enumerate().map(example).collect();
        Self { numbers, columns: Column::all(sample, settings.bins), examples, settings: settings.clone(), tries }
    }

    /// A tree on `counts` examples of each row.
    fn grow(&self, counts: &[u32], random: Random) -> Tree {
        let sums: Vec<Sums> =
            (self.examples.iter().zip(counts)).map(|(sums, &count)| sums.map(|sum| sum * count as f32)).collect();
        let (mut rows, mut drawn) = (vec![0; counts.len()], 0);
        for (row, &count) in (0..).zip(counts) {
            rows[drawn] = row;
            drawn += usize::from(count > 0);
        }
        let mut search = Sampled::new(&self.columns, &sums, self.numbers, self.settings.min_leaf, self.tries, random);
        let growth = Growth { columns: &self.columns, sums: &sums, depth: self.settings.depth, leaves: None };
        growth.grow(&mut rows[..drawn], drawn, &mut search, |_, total| total[TARGET] / total[WEIGHT])
    }
}
