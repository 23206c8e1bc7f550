//! One line of `rounds.jsonl`.

use std::collections::BTreeMap;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::Occasion;

/// A candidate's result in a contest, out of sample.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Score {
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub mcc: Option<f64>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub log_loss: Option<f64>,
    /// A number has this in place of the two above.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rmse: Option<f64>,
    /// The winner of its search.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub settings: Option<serde_json::Value>,
}

/// What happened at one cut, and why.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Decision {
    /// None if there was no new label to train on.
    pub round: Option<u32>,
    /// None for the model that houses share.
    pub house: Option<String>,
    pub time: String,
    pub occasion: Option<Occasion>,
    pub rows: usize,
    /// The log loss of the model that served, on the rows since the cut before.
    pub live_log_loss: Option<f64>,
    /// The same for a number.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub live_rmse: Option<f64>,
    pub scores: BTreeMap<String, Score>,
    /// The models that gave no answer, and why.
    pub absent: BTreeMap<String, String>,
    pub champion: Option<String>,
    /// Whether the contest gave the title to a new champion.
    pub promoted: bool,
    pub reason: String,
    /// Whether the house is served by the shared model.
    pub shared: bool,
    /// The weight of each member of the model that serves from this cut on.
    pub weights: BTreeMap<String, f32>,
    pub threshold: Option<f32>,
    /// In a contest, each feature's share in the movements of the new champion's outputs.
    pub importance: BTreeMap<String, f32>,
    pub file: Option<PathBuf>,
}
