//! A vote among the exact nearest rows, by Euclidean distance.

mod index;
mod search;

use std::sync::OnceLock;

use serde::{Deserialize, Serialize};

use self::{index::Index, search::Neighbour};
use crate::{
    KnnSettings,
    model::Classifier,
    points::Points,
    sample::Sample,
    scaler::{FARTHEST, Scaler},
    settings::NEIGHBOURS,
};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Knn {
    scaler: Scaler,
    k: usize,
    points: Points,
    votes: Vec<Vote>,
    /// Rebuilt after loading, which is quicker than checking a saved one.
    #[serde(skip)]
    index: OnceLock<Index>,
}

/// The examples that lie at one point.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
struct Vote {
    rows: u32,
    positive: f32,
    negative: f32,
}

impl Knn {
    pub fn fit(settings: &KnnSettings, sample: &Sample) -> Self {
        let (scaler, points) = Scaler::fit(sample);
        let (mut distinct, mut votes) = (Vec::new(), Vec::<Vote>::new());
        for row in 0..points.len() {
            // Rows that differ only in label vote together, or their order would decide between the labels.
            if row == 0 || points.row(row) != points.row(row - 1) {
                distinct.push(row as u32);
                votes.push(Vote::default());
            }
            let vote = &mut votes[distinct.len() - 1];
            vote.rows += sample.counts[row];
            *(if sample.labels[row] { &mut vote.positive } else { &mut vote.negative }) += sample.weights[row];
        }
        Self { scaler, k: settings.k, points: points.select(&distinct), votes, index: OnceLock::new() }
    }

    /// A point with more rows than there are seats left fills those seats with its average vote.
    fn tally(&self, neighbours: &[Neighbour]) -> f32 {
        let (mut seats, mut positive, mut negative) = (self.k as u32, 0.0, 0.0);
        for vote in neighbours.iter().filter_map(|neighbour| self.votes.get(neighbour.point as usize)) {
            let seated = vote.rows.min(seats);
            let share = seated as f32 / vote.rows as f32;
            positive += share * vote.positive;
            negative += share * vote.negative;
            seats -= seated;
        }
        positive / (positive + negative)
    }
}

impl Classifier for Knn {
    fn predict(&self, rows: Points) -> Vec<f32> {
        let index = self.index.get_or_init(|| Index::new(&self.points));
        let k = self.k.min(self.votes.len());
        search::nearest(index, &self.scaler.apply(rows), k).chunks_exact(k).map(|found| self.tally(found)).collect()
    }

    fn is_sound(&self, features: usize) -> bool {
        let is_weight = |weight| (0.0..=f32::MAX).contains(&weight);
        self.scaler.is_sound(features)
            && NEIGHBOURS.contains(&self.k)
            && self.points.width == features
            && self.votes.len().checked_mul(features) == Some(self.points.values.len())
            && self.points.values.iter().all(|value| value.abs() <= FARTHEST)
            && !self.votes.is_empty()
            && self.votes.iter().all(|vote| vote.rows > 0 && is_weight(vote.positive) && is_weight(vote.negative))
    }
}
