//! A vote among the exact nearest rows, by Euclidean distance.

mod grid;
mod index;
mod search;
mod shortlist;

use std::sync::OnceLock;

use serde::{Deserialize, Serialize};

use self::index::Index;
use crate::{
    KnnSettings,
    model::Head,
    onnx::{Graph, Tensor},
    points::{Points, all_finite},
    sample::Sample,
    scaler::{FARTHEST, Scaler},
    settings::NEIGHBOURS,
};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Knn {
    scaler: Scaler,
    k: usize,
    /// Multiplies the odds of the positive class among rows that compete for the last seats.
    tie_odds: f32,
    points: Points,
    votes: Vec<Vote>,
    /// Rebuilt after loading, which is quicker than checking a saved one.
    #[serde(skip)]
    index: OnceLock<Index>,
}

/// The examples that lie at one point. Each splits its weight in two, in the ratio of its label to one less its label.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
struct Vote {
    rows: u32,
    positive: f32,
    negative: f32,
}

impl Vote {
    /// The same total weight, with its odds multiplied by `odds`.
    fn tilted(self, odds: f32) -> Self {
        let scale = (self.positive + self.negative) / (odds * self.positive + self.negative);
        Self { positive: scale * odds * self.positive, negative: scale * self.negative, ..self }
    }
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
            vote.positive += sample.weights[row] * sample.labels[row];
            vote.negative += sample.weights[row] * (1.0 - sample.labels[row]);
        }
        let tie_odds = ((-0.5 * sample.prior()).exp() as f32).clamp(settings.tie_favour.recip(), settings.tie_favour);
        Self { scaler, k: settings.k, tie_odds, points: points.select(&distinct), votes, index: OnceLock::new() }
    }

    /// A point with more rows than there are seats left fills those seats with its average vote, tilted towards the
    /// rarer class. A plain average would almost never let that class win among the many equal rows of a sensor.
    fn tally(&self, neighbours: &[u32]) -> f32 {
        let (mut seats, mut positive, mut negative) = (self.k as u32, 0.0, 0.0);
        for vote in neighbours.iter().filter_map(|neighbour| self.votes.get(*neighbour as usize)) {
            let seated = vote.rows.min(seats);
            let vote = if seated < vote.rows { vote.tilted(self.tie_odds) } else { *vote };
            let share = seated as f32 / vote.rows as f32;
            positive += share * vote.positive;
            negative += share * vote.negative;
            seats -= seated;
        }
        positive / (positive + negative)
    }

    /// As [`tally`](Self::tally), in an ONNX graph.
    fn export_tally(&self, graph: &mut Graph, neighbours: &Tensor) -> Tensor {
        let mut gather = |number: &dyn Fn(&Vote) -> f32| {
            graph.gather(&self.votes.iter().map(number).collect::<Vec<_>>(), neighbours)
        };
        let rows = gather(&|vote| vote.rows as f32);
        let weights = gather(&|vote| vote.positive + vote.negative);
        let plain = gather(&|vote| vote.positive);
        let tilted = gather(&|vote| vote.tilted(self.tie_odds).positive);

        let claimed = graph.running_sums(&rows);
        let excess = graph.apply("Sub", &claimed, self.k as f32);
        let standing = graph.apply("Max", &excess, 0.0);
        let seated = graph.node("Sub", &[&rows, &standing]);
        let seated = graph.apply("Max", &seated, 0.0);
        let shares = graph.node("Div", &[&seated, &rows]);
        let is_tied = graph.node("Less", &[&seated, &rows]);
        let positives = graph.node("Where", &[&is_tied, &tilted, &plain]);
        let [positive, total] = [positives, weights].map(|weights| {
            let cast = graph.node("Mul", &[&shares, &weights]);
            graph.node("ReduceSum", &[&cast])
        });
        graph.node("Div", &[&positive, &total])
    }
}

impl Head for Knn {
    fn predict(&self, rows: Points) -> Vec<f32> {
        let index = self.index.get_or_init(|| Index::new(&self.points));
        let k = self.k.min(self.votes.len());
        let nearest = search::nearest(&self.points, index, &self.scaler.apply(rows), k);
        nearest.chunks_exact(k).map(|found| self.tally(found)).collect()
    }

    fn export(&self, graph: &mut Graph, rows: &Tensor, features: usize) -> Tensor {
        let scores = self.scaler.export(graph, rows);
        let columns = (0..features).flat_map(|column| self.points.rows().map(move |point| point[column]));
        graph.by_distances(&scores, features, &columns.collect::<Vec<_>>(), |graph, distances| {
            let neighbours = graph.smallest(distances, self.k.min(self.votes.len()));
            self.export_tally(graph, &neighbours)
        })
    }

    fn is_sound(&self, features: usize) -> bool {
        self.scaler.is_sound(features)
            && NEIGHBOURS.contains(&self.k)
            && (0.0..=f32::MAX).contains(&self.tie_odds)
            && self.points.width == features
            && self.votes.len().checked_mul(features) == Some(self.points.values.len())
            && self.points.values.iter().all(|value| value.abs() <= FARTHEST)
            && !self.votes.is_empty()
            && self.votes.iter().all(|vote| vote.rows > 0 && all_finite(&[vote.positive, vote.negative]))
    }
}
