//! What serves a house: one model or a blend, with its calibration and threshold, and its file.

use std::collections::BTreeMap;
use std::sync::Arc;

use flow::format::Format;
use flow::{Error, Key, Time};
use models::Model;
use models::onnx::Graph;
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::routine::{CERTAINTY, Routine, logit};
use crate::{Example, Served, Stream};

pub const FORMAT: Format = Format { name: "model", magic: *b"MIMD", version: 1 };

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Part {
    pub trainer: String,
    pub weight: f32,
    pub model: Model,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Predictor {
    pub name: Arc<str>,
    pub round: u32,
    /// The log-odds of presence are the weighted sum of the parts' and the routine's, plus `offset`.
    pub parts: Vec<Part>,
    pub routine: Option<(f32, Box<Routine>)>,
    pub offset: f32,
    /// In log-odds.
    pub threshold: f32,
    /// How far past the threshold the log-odds must go to change the answer.
    pub hysteresis: f32,
}

pub(crate) fn sigmoid(log_odds: f32) -> f32 {
    1.0 / (1.0 + (-log_odds).exp())
}

impl Predictor {
    pub fn log_odds(&self, features: &[f32], minute_of_week: u16) -> f32 {
        let routine = self.routine.as_ref().map_or(0.0, |(weight, routine)| weight * routine.at(minute_of_week));
        self.parts
            .iter()
            .fold(self.offset + routine, |sum, part| sum + part.weight * logit(part.model.probability(features)))
    }

    /// Predicts a house's next row. `last` is this predictor's answer for the row before, if it has given one.
    pub fn serve(&self, example: &Example, last: &mut Option<bool>) -> Served {
        let log_odds = self.log_odds(&example.features, example.minute_of_week);
        let reluctance = last.map_or(0.0, |present| if present { -self.hysteresis } else { self.hysteresis });
        let predicted = log_odds > self.threshold + reluctance;
        if example.measured {
            *last = Some(predicted);
        }
        Served { probability: sigmoid(log_odds), predicted, model: self.name.clone(), round: self.round }
    }
}

/// A promoted model, with all that is needed to apply it to new data.
pub struct SavedModel {
    /// How its features are made. It lists only the house that the model served, if there was one.
    pub stream: Stream,
    /// When it began to serve.
    since: Time,
    predictor: Predictor,
}

/// Where a house stands with a [`SavedModel`].
#[derive(Default)]
pub struct Serving {
    has_begun: bool,
    last: Option<bool>,
}

impl SavedModel {
    pub(crate) fn seal(stream: &Stream, since: Time, predictor: &Predictor) -> Result<Vec<u8>, Error> {
        FORMAT.seal(&(serde_json::to_string(stream)?, since, predictor))
    }

    pub fn open(bytes: &[u8]) -> Result<Self, Error> {
        let (stream, since, predictor): (&str, _, Predictor) = FORMAT.open(bytes)?;
        let routine = predictor.routine.iter().flat_map(|(weight, routine)| routine.cells().iter().chain([weight]));
        let weights = predictor.parts.iter().map(|part| &part.weight);
        if !weights.chain(routine).chain([&predictor.offset]).all(|term| term.abs() < 1e6) {
            return Err(Error::damaged("its weights are out of range"));
        }
        Ok(Self { stream: serde_json::from_str(stream)?, since, predictor })
    }

    /// A pipeline that makes the model's features. Its data is left open, and its last stage sends the examples.
    /// Houses are in the time `zone`, or else the model's own, unless `zones` names them.
    pub fn pipeline(&self, zone: Option<&str>, zones: &BTreeMap<Key, String>) -> Result<String, Error> {
        let Some((first, rest)) = self.stream.recipe.split_first() else {
            return Err(Error::damaged("it has no recipe"));
        };
        let (merge, mut stages) = ((crate::aggregator::KIND.name.into(), json!({})), serde_json::Map::new());
        for (kind, settings) in [first, &merge].into_iter().chain(rest) {
            let mut table = settings.as_object().cloned().unwrap_or_default();
            match stages.keys().next_back() {
                Some(previous) => drop(table.insert("inputs".into(), json!([previous]))),
                None => {
                    let zone = zone.or(self.stream.houses.values().next().map(String::as_str));
                    table.extend([("timezone".into(), json!(zone)), ("timezones".into(), json!(zones))]);
                }
            }
            stages.insert(kind.clone(), table.into());
        }
        toml::to_string(&json!({ "stages": stages })).map_err(Error::damaged)
    }

    /// An ONNX graph from `features` and `minute_of_week` to `probability`. Its metadata names the features, and
    /// holds the threshold and the hysteresis, which need the answer before and so are left to the caller.
    pub fn to_onnx(&self) -> Vec<u8> {
        let (Predictor { parts, routine, offset, threshold, hysteresis, .. }, mut graph) =
            (&self.predictor, Graph::new());
        let (features, minute) =
            (graph.input("features", self.stream.features.len()), graph.input("minute_of_week", 1));
        let start = |minute| offset + routine.as_ref().map_or(0.0, |(weight, routine)| weight * routine.at(minute));
        let mut sum = graph.lookup(&(0..7 * 24 * 60).map(start).collect::<Vec<_>>(), &minute);
        let one = graph.scalar(1.0);
        for part in parts {
            let (probability, weight) = (graph.model(&part.model, &features), graph.scalar(part.weight));
            let bounded = graph.clip(&probability, CERTAINTY.0, CERTAINTY.1);
            let against = graph.node("Sub", &[&one, &bounded]);
            let odds = graph.node("Div", &[&bounded, &against]);
            let log_odds = graph.node("Log", &[&odds]);
            let term = graph.node("Mul", &[&log_odds, &weight]);
            sum = graph.node("Add", &[&sum, &term]);
        }
        let probability = graph.node("Sigmoid", &[&sum]);
        graph.output("probability", &probability);
        graph.metadata("features", &json!(self.stream.features).to_string());
        graph.metadata("threshold", &sigmoid(*threshold).to_string());
        graph.metadata("hysteresis_log_odds", &hysteresis.to_string());
        graph.metadata("data", &self.stream.credits.join("; "));
        graph.finish()
    }

    /// Predicts a house's next row as the pipeline would, whose hysteresis starts afresh with each model.
    pub fn serve(&self, serving: &mut Serving, time: Time, example: &Example) -> Served {
        if time >= self.since && !std::mem::replace(&mut serving.has_begun, true) {
            serving.last = None;
        }
        self.predictor.serve(example, &mut serving.last)
    }
}
