//! The kind `fit`.

use flow::plan::{Blueprint, Fault, Site};
use flow::{Error, Key, Operator, Output, Record, Reject, Schema, Seed, Stage, Time};
use models::{Examples, MAX_CLASSES, Settings, Target};
use ndarray::Array2;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{FORMAT, Fitted, number, numeric, row};
use crate::field::{Field, Further};
use crate::{MAX_FIELDS, blob};

const MOST_ROWS: usize = 1_000_000;

#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum Goal {
    /// The label itself.
    #[default]
    Number,
    /// The quarter of the batch's labels in which it lies, from `q1` to `q4`.
    Quartiles,
    /// Each different label is a class, of up to 64.
    Classes,
}

/// Fits a model to each batch of records, over all keys, and sends it as a `name` and a `content` for `classify` or
/// `regress`, with `model` as the key. Records without a label are counted and left out.
#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Fit {
    /// One of the [models](models.md), such as `"tree"`, or `"lr"` for linear regression.
    model: String,
    /// That model's settings, as in `{ depth = 6 }`.
    #[serde(default)]
    settings: serde_json::Map<String, serde_json::Value>,
    /// The fields to learn from. They may be null.
    features: Vec<String>,
    /// The field to predict.
    label: String,
    /// What is predicted of it.
    #[serde(default)]
    target: Goal,
    /// The records in a batch. By default, a batch is the records of one time, as a `sql_lookup` sends a range.
    count: Option<usize>,
}

struct Fitting {
    fit: Fit,
    settings: Settings,
    features: Vec<Field>,
    label: Field,
    input: Schema,
    seed: Seed,
}

#[derive(Default, Serialize, Deserialize)]
struct State {
    rows: Vec<f32>,
    /// For classes, each is its place in `classes`.
    labels: Vec<f64>,
    classes: Vec<String>,
    /// That of the last row.
    time: Time,
    batches: u64,
    unlabelled: u64,
}

impl Fit {
    pub(super) fn stage(self, input: Schema, seed: Seed) -> Result<impl Stage, Fault> {
        let kind = self.model.parse().map_err(|cause| Fault::at(&["model"], cause))?;
        let settings = match self.settings.is_empty() {
            true => Settings::new(kind),
            false => Settings::read(kind, &self.settings).map_err(|cause| Fault::at(&["settings"], cause))?,
        };
        settings.check().map_err(|cause| Fault::at(&["settings"], cause))?;
        Fault::unless((1..=MAX_FIELDS).contains(&self.features.len()), "features", "from 1 to 1,000 fields")?;
        Fault::unless(!self.features.contains(&self.label), "features", "without the `label`")?;
        Fault::unless(self.count.is_none_or(|count| (2..=MOST_ROWS).contains(&count)), "count", "from 2 to 1,000,000")?;
        let find = |key, name: &String| {
            Field::named(&[key], name, &input)?;
            numeric(name, &input).ok_or_else(|| Fault::at(&[key], format!("`{name}` holds no numbers")))
        };
        let features = self.features.iter().map(|name| find("features", name)).collect::<Result<_, _>>()?;
        let label = match self.target {
            Goal::Classes => Field::named(&["label"], &self.label, &input)?,
            _ => find("label", &self.label)?,
        };
        Ok(Fitting { fit: self, settings, features, label, input, seed })
    }
}

impl Blueprint for Fit {
    const NAME: &str = "fit";

    fn build(self, site: &mut Site) -> Result<Operator, Fault> {
        site.port(blob::PORT, blob::schema());
        self.stage(site.input(), site.seed).map(Operator::stage)
    }
}

/// The quarter of the `labels` in which each lies, counted from 0. One on a border belongs to the lower.
fn quarters(labels: &[f64]) -> Vec<f32> {
    let mut sorted = labels.to_vec();
    sorted.sort_by(f64::total_cmp);
    let borders = [1, 2, 3].map(|quarter| sorted[quarter * (sorted.len() - 1) / 4]);
    labels.iter().map(|label| borders.partition_point(|border| border < label) as f32).collect()
}

impl Fitting {
    fn label(&self, record: &Record, further: &mut Further, classes: &mut Vec<String>) -> Result<Option<f64>, String> {
        if self.fit.target != Goal::Classes {
            return number(&self.label, record, further);
        }
        if self.label.json(record, further)?.is_null() {
            return Ok(None);
        }
        let class = self.label.text(&self.fit.label, record, further)?;
        match classes.iter().position(|known| *known == class) {
            Some(at) => Ok(Some(at as f64)),
            None if classes.len() == MAX_CLASSES => Err("its batch has 64 other classes already".into()),
            None => {
                classes.push(class);
                Ok(Some((classes.len() - 1) as f64))
            }
        }
    }

    fn send(&self, state: &mut State, out: &mut Output) -> Result<(), Error> {
        let (Fit { model, features, label, target, .. }, number) = (&self.fit, state.batches);
        let (labels, rows) = (std::mem::take(&mut state.labels), std::mem::take(&mut state.rows));
        let (classes, labels) = match target {
            Goal::Quartiles => (["q1", "q2", "q3", "q4"].map(String::from).into(), quarters(&labels)),
            _ => (std::mem::take(&mut state.classes), labels.iter().map(|label| *label as f32).collect()),
        };
        let rows = Array2::from_shape_vec((labels.len(), features.len()), rows).map_err(Error::damaged)?;
        let examples = Examples::of(
            if classes.is_empty() { Target::Number } else { Target::Classes(classes.len()) },
            rows,
            labels,
        );
        let time = state.time.timestamp().strftime("%Y%m%dT%H%M%SZ");
        let name = format!("{}-{model}-{time}-{number:06}.model", Key::from(label.as_str()).file_name());
        state.batches += 1;
        let fitted = examples
            .constant_model()
            .map_or_else(|| models::fit(&self.settings, &examples, self.seed.numbered(number).0), Ok);
        match fitted {
            Ok(model) => {
                let content = FORMAT.seal(&Fitted { features: features.clone(), classes, model })?;
                out.send(0, blob::record(self.fit.model.as_str().into(), state.time, &name, content));
            }
            Err(cause) => out.reject(Reject::new(name, cause.to_string(), b"")),
        }
        Ok(())
    }
}

impl Stage for Fitting {
    type State = State;

    fn record(&self, state: &mut State, _: usize, record: Record, out: &mut Output) -> Result<(), Error> {
        self.watermark(state, record.time, out)?;
        let mut further = Further::default();
        let read = row(&self.features, &record, &mut further);
        match read.and_then(|row| Ok((row, self.label(&record, &mut further, &mut state.classes)?))) {
            Ok((row, Some(label))) => {
                state.rows.extend(row);
                state.labels.push(label);
                state.time = record.time;
            }
            Ok(_) => state.unlabelled += 1,
            Err(reason) => out.reject(self.input.reject(&record, reason)),
        }
        if state.labels.len() == self.fit.count.unwrap_or(MOST_ROWS) { self.send(state, out) } else { Ok(()) }
    }

    fn watermark(&self, state: &mut State, time: Time, out: &mut Output) -> Result<Time, Error> {
        if self.holds(state).is_some_and(|held| held < time) {
            self.send(state, out)?;
        }
        Ok(time)
    }

    fn holds(&self, state: &State) -> Option<Time> {
        Some(if self.fit.count.is_none() && !state.labels.is_empty() { state.time } else { Time::END })
    }

    fn figures(&self, state: &State) -> serde_json::Value {
        serde_json::json!({ "unlabelled": state.unlabelled, "waiting": state.labels.len() })
    }
}
