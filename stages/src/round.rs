//! What the batcher, the trainers and the comparator tell each other in a round.

use std::sync::Arc;

use flow::plan::Node;
use flow::{Error, Key, Record, Time, Value};
use models::Model;
use serde::{Deserialize, Serialize};

use crate::routine::Routine;

/// The key of the model that houses share.
pub(crate) const SHARED: &str = "";
/// In one batch.
pub(crate) const MOST_ROWS: usize = 10_000;

pub(crate) fn message(key: &Key, time: Time, message: &impl Serialize) -> Result<Record, Error> {
    Ok(Record::new(key.clone(), time, vec![Value::pack(message)?]))
}

/// The first replica of each trainer, with the inputs or outlets that lead to all of them.
pub(crate) fn trainers<'a>(replicas: impl Iterator<Item = (usize, &'a Node)>) -> Vec<(&'a Node, Vec<usize>)> {
    let mut trainers: Vec<(_, Vec<_>)> = Vec::new();
    for (way, node) in replicas {
        match trainers.last_mut().filter(|_| !node.replica().is_first()) {
            Some((_, ways)) => ways.push(way),
            None => trainers.push((node, vec![way])),
        }
    }
    trainers
}

/// A labelled row that stands for `weight` others.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Case {
    pub time: Time,
    pub features: Arc<[f32]>,
    pub minute_of_week: u16,
    /// In the forecast of a number, the change since the features' time.
    pub label: f32,
    pub weight: f32,
}

/// From the batcher to a trainer.
#[derive(Serialize, Deserialize)]
pub(crate) struct Job {
    /// The key's own count of rounds, from which random numbers follow.
    pub turn: u32,
    /// Row after row in time order, as little-endian `f32`.
    #[serde(with = "serde_bytes")]
    pub features: Vec<u8>,
    pub labels: Vec<f32>,
    pub weights: Vec<f32>,
    /// In a contest, the number of folds to validate on.
    pub folds: Option<usize>,
}

/// From a trainer to the comparator.
pub(crate) type Answer = Result<Entry, String>;

#[derive(Serialize, Deserialize)]
pub(crate) struct Entry {
    pub model: Model,
    /// In a contest, each row's prediction from a model that did not see it.
    pub out_of_sample: Vec<f32>,
    /// The settings that won a search, as JSON.
    pub chosen: Option<String>,
}

/// Why a round was cut as it was.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Occasion {
    /// The batch's labels are all the same, so nothing is trained.
    OneClass,
    /// Only the champion is trained again.
    Refit,
    /// This and all below are contests.
    NoChampion,
    EveryRound,
    HistoryDoubled,
    Drift,
    LiveScoreFell,
    Monthly,
}

impl Occasion {
    pub fn is_contest(self) -> bool {
        !matches!(self, Self::OneClass | Self::Refit)
    }
}

/// From the batcher to the comparator, at every cut.
#[derive(Serialize, Deserialize)]
pub(crate) struct Brief {
    /// Whether the evaluator waits for a verdict.
    pub marked: bool,
    /// Whether other houses have over half as many usable labels as this one, and so something to teach it.
    pub has_neighbours: bool,
    /// A sample of the labelled rows since the last cut, which no model has learnt from yet.
    pub fresh: Vec<Case>,
    /// Unless no label has come since the last cut.
    pub round: Option<Round>,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Round {
    pub number: u32,
    pub occasion: Occasion,
    /// The trainers that were sent the job.
    pub asked: Vec<String>,
    pub folds: usize,
    pub labels: Vec<f32>,
    /// How many rows each stands for, unlike the job's weights, which balance the classes.
    pub weights: Vec<f32>,
    /// What this balancing took from each output. From numbers that are not changes, it takes their mean.
    pub prior: Vec<f32>,
    /// The hours of labelled data behind the batch.
    pub hours: f32,
    /// Only presence has one.
    pub routine: Option<Routine>,
    /// In a contest, what the routine of the other folds says about each row.
    pub routine_out_of_sample: Vec<f32>,
    /// In a contest, a few rows on which to see what a model depends on.
    pub probes: Vec<Case>,
}

/// From the comparator back to the batcher, in answer to every brief.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Advice {
    /// The trainers behind the key's champion, if it has one.
    pub champion: Option<Vec<String>>,
    pub live_score_fell: bool,
    /// Whether the house no longer needs the shared model.
    pub independent: bool,
}
