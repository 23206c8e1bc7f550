//! What serves a house: one model or a blend, with its calibration and threshold, and its file.

use std::collections::BTreeMap;
use std::sync::Arc;

use flow::format::Format;
use flow::{Error, Key, Time};
use models::onnx::Graph;
use models::{Model, Target};
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::outputs::{CERTAINTY, output, sigmoid, to_prediction};
use crate::routine::Routine;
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
    pub target: Target,
    /// Its [outputs](crate::outputs) are the weighted sum of the parts' and the routine's, plus `offsets`.
    pub parts: Vec<Part>,
    pub routine: Option<(f32, Box<Routine>)>,
    pub offsets: Vec<f32>,
    /// The feature to which the output is added, in the forecast of a number.
    pub anchor: Option<usize>,
    /// For presence, in log-odds.
    pub threshold: f32,
    /// How far past the threshold the log-odds must go to change the answer.
    pub hysteresis: f32,
}

impl Predictor {
    /// For a target that has one.
    fn only_output(&self, features: &[f32], minute_of_week: u16) -> f32 {
        let routine = self.routine.as_ref().map_or(0.0, |(weight, routine)| weight * routine.at(minute_of_week));
        let add = |sum, part: &Part| sum + part.weight * output(self.target, part.model.probability(features));
        self.parts.iter().fold(self.offsets[0] + routine, add)
    }

    pub fn outputs(&self, features: &[f32], minute_of_week: u16) -> Vec<f32> {
        let Target::Classes(_) = self.target else { return vec![self.only_output(features, minute_of_week)] };
        let mut sums = self.offsets.clone();
        for Part { weight, model, .. } in &self.parts {
            let shares = model.predict_row(features);
            sums.iter_mut().zip(shares).for_each(|(sum, share)| *sum += weight * output(self.target, share));
        }
        sums
    }

    /// Predicts a house's next row, unless that is to forecast a number which has never been known.
    /// `last` is this predictor's answer about presence for the row before, if it has given one.
    pub fn serve(&self, example: &Example, last: &mut Option<bool>) -> Option<Served> {
        let Example { ref features, minute_of_week, measured, .. } = *example;
        let (probability, predicted) = match self.target {
            Target::Binary => {
                let log_odds = self.only_output(features, minute_of_week);
                let reluctance = last.map_or(0.0, |present| if present { -self.hysteresis } else { self.hysteresis });
                let predicted = log_odds > self.threshold + reluctance;
                if measured {
                    *last = Some(predicted);
                }
                (sigmoid(log_odds), predicted.into())
            }
            Target::Classes(_) => {
                let mut shares = self.outputs(features, minute_of_week);
                to_prediction(self.target, &mut shares);
                let class = self.target.label(&shares);
                (shares[class as usize], class.into())
            }
            Target::Number => {
                let start = self.anchor.map_or(Some(&0.0), |at| features.get(at))?;
                let number = start + self.only_output(features, minute_of_week);
                (1.0, number.is_finite().then_some(number.into())?)
            }
        };
        Some(Served { probability, predicted, model: self.name.clone(), round: self.round })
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
        let (stream, target): (Stream, _) = (serde_json::from_str(stream)?, predictor.target);
        let offsets = predictor.offsets.iter().filter(|_| target != Target::Number);
        if !weights.chain(routine).chain(offsets).all(|term| term.abs() < 1e6) {
            return Err(Error::damaged("its weights are out of range"));
        }
        let own = (target, predictor.offsets.len(), predictor.anchor);
        if own != (stream.target.learnt(), target.width(), stream.anchor())
            || predictor.parts.iter().any(|part| part.model.target() != target)
        {
            return Err(Error::damaged("its parts do not predict the same thing"));
        }
        Ok(Self { stream, since, predictor })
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

    /// An ONNX graph from `features` and `minute_of_week` to `probability`, or for a number to `value`. Its metadata
    /// names the features and any classes. For presence it holds the threshold and the hysteresis, which need the answer
    /// before and so are left to the caller.
    pub fn to_onnx(&self) -> Result<Vec<u8>, Error> {
        let (Predictor { target, parts, routine, offsets, anchor, threshold, hysteresis, .. }, mut graph) =
            (&self.predictor, Graph::new());
        let (features, minute) =
            (graph.input("features", self.stream.features.len()), graph.input("minute_of_week", 1));
        let usual = |(weight, routine): &(f32, Box<Routine>)| -> Vec<_> {
            (0..7 * 24 * 60).map(|minute| weight * routine.at(minute)).collect()
        };
        let usual = graph.lookup(&routine.as_ref().map_or(vec![0.0], usual), &minute);
        let (offsets, one) = (graph.constant(offsets, &[offsets.len()]), graph.scalar(1.0));
        let mut sum = graph.node("Add", &[&usual, &offsets]);
        for part in parts {
            let predicted = graph.model(&part.model, &features).map_err(Error::failed)?;
            let outputs = match target {
                Target::Binary => {
                    let bounded = graph.clip(&predicted, CERTAINTY.0, CERTAINTY.1);
                    let against = graph.node("Sub", &[&one, &bounded]);
                    let odds = graph.node("Div", &[&bounded, &against]);
                    graph.node("Log", &[&odds])
                }
                Target::Classes(_) => {
                    let bounded = graph.clip(&predicted, CERTAINTY.0, 1.0);
                    graph.node("Log", &[&bounded])
                }
                Target::Number => predicted,
            };
            let weight = graph.scalar(part.weight);
            let term = graph.node("Mul", &[&outputs, &weight]);
            sum = graph.node("Add", &[&sum, &term]);
        }
        if let Some(anchor) = anchor {
            let start = graph.column(&features, *anchor);
            sum = graph.node("Add", &[&sum, &start]);
        }
        let (name, operator) = match &self.stream.target {
            crate::Target::Presence => {
                graph.metadata("threshold", &sigmoid(*threshold).to_string());
                graph.metadata("hysteresis_log_odds", &hysteresis.to_string());
                ("probability", "Sigmoid")
            }
            crate::Target::Classes(classes) => {
                graph.metadata("classes", &json!(classes).to_string());
                ("probability", "Softmax")
            }
            crate::Target::Number => ("value", "Identity"),
        };
        let prediction = graph.node(operator, &[&sum]);
        graph.output(name, &prediction, target.width());
        graph.metadata("features", &json!(self.stream.features).to_string());
        graph.metadata("data", &self.stream.credits.join("; "));
        Ok(graph.finish())
    }

    /// Predicts a house's next row as the pipeline would, whose hysteresis starts afresh with each model.
    pub fn serve(&self, serving: &mut Serving, time: Time, example: &Example) -> Option<Served> {
        if time >= self.since && !std::mem::replace(&mut serving.has_begun, true) {
            serving.last = None;
        }
        self.predictor.serve(example, &mut serving.last)
    }
}
