//! The records between the preprocessor and the evaluator, and those that the evaluator sends.

use std::sync::Arc;

use flow::{Column, Key, Record, Schema, Span, Time, Type, Value};

use crate::{Stream, Target};

fn number(label: Option<f64>) -> Value {
    label.map_or(Value::Null, Value::Number)
}

/// A row as the models see it.
#[derive(Clone, Debug)]
pub struct Example {
    pub features: Arc<[f32]>,
    /// At the row's own time, whatever the horizon, and as [`Target::label`] gives it.
    pub label: Option<f64>,
    /// The local time that is predicted, from Monday at midnight.
    pub minute_of_week: u16,
    /// Whether the row holds a measurement. One that does not must leave no trace in any later prediction.
    pub measured: bool,
}

impl Example {
    pub(crate) fn schema(stream: &Stream) -> Schema {
        let features = ("features", Type::Vector(stream.features.len()));
        Schema::new([features, ("label", Type::Number), ("minute_of_week", Type::Integer), ("measured", Type::Flag)])
            .about(stream)
    }

    pub(crate) fn record(self, key: Key, time: Time) -> Record {
        let minute = Value::Integer(self.minute_of_week.into());
        Record::new(
            key,
            time,
            vec![Value::Vector(self.features), number(self.label), minute, Value::Flag(self.measured)],
        )
    }

    /// Stands among the examples where a round was cut for this house, or for all if the key is empty.
    pub(crate) fn mark(key: Key, time: Time) -> Record {
        Record::new(key, time, vec![Value::Null; 4])
    }

    /// The example in a record, unless that is a mark.
    pub fn read(record: &Record) -> Option<Self> {
        let [Value::Vector(features), label, minute, measured] = &record.values[..] else { return None };
        let minute_of_week = minute.integer()?.try_into().ok()?;
        Some(Self { features: features.clone(), label: label.number(), minute_of_week, measured: measured.flag()? })
    }
}

/// What the evaluator says about one row.
#[derive(Clone, Debug, PartialEq)]
pub struct Prediction {
    /// Unless no model serves the house yet.
    pub served: Option<Served>,
    /// As in the [`Example`].
    pub label: Option<f64>,
    pub minute_of_week: u16,
    /// How far ahead it looks, which an edit of a live pipeline can change.
    pub horizon: Span,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Served {
    /// Of presence, or of the predicted class. For a number it is 1.
    pub probability: f32,
    /// As a label.
    pub predicted: f64,
    pub model: Arc<str>,
    pub round: u32,
}

impl Prediction {
    pub(crate) fn schema(stream: &Stream) -> Schema {
        let served = [
            ("probability", Type::Number),
            ("predicted", Type::Number),
            ("model", Type::Text),
            ("round", Type::Integer),
        ];
        Schema::new(
            [("label", Type::Number), ("minute_of_week", Type::Integer), ("horizon", Type::Integer)]
                .into_iter()
                .chain(served),
        )
        .about(stream)
    }

    pub(crate) fn record(self, key: Key, time: Time) -> Record {
        let mut values = Vec::with_capacity(7);
        values.extend([number(self.label), Value::Integer(self.minute_of_week.into()), Value::Integer(self.horizon.0)]);
        if let Some(Served { probability, predicted, model, round }) = self.served {
            values.extend([
                Value::Number(probability.into()),
                Value::Number(predicted),
                Value::Text(model),
                Value::Integer(round.into()),
            ]);
        }
        values.resize(7, Value::Null);
        Record::new(key, time, values)
    }

    pub fn read(record: &Record) -> Option<Self> {
        let [label, minute, horizon, served @ ..] = &record.values[..] else { return None };
        let served = match served {
            [Value::Number(probability), Value::Number(predicted), Value::Text(model), Value::Integer(round)] => {
                Some(Served {
                    probability: *probability as f32,
                    predicted: *predicted,
                    model: model.clone(),
                    round: *round as u32,
                })
            }
            _ => None,
        };
        Some(Self {
            served,
            label: label.number(),
            minute_of_week: minute.integer()?.try_into().ok()?,
            horizon: Span(horizon.integer()?),
        })
    }
}

/// The columns of `predictions.parquet` after `house` and `time`.
pub fn prediction_columns(target: &Target) -> Vec<Column> {
    let probability = (*target != Target::Number).then_some(("probability", Type::Number));
    let others =
        [("predicted", target.holds()), ("label", target.holds()), ("model", Type::Text), ("round", Type::Integer)];
    Schema::new(probability.into_iter().chain(others)).columns
}

pub fn prediction_values(target: &Target, served: Served, label: Option<f64>) -> Vec<Value> {
    let Served { probability, predicted, model, round } = served;
    let probability = (*target != Target::Number).then_some(Value::Number(probability.into()));
    let others = [target.cell(Some(predicted)), target.cell(label), Value::Text(model), Value::Integer(round.into())];
    probability.into_iter().chain(others).collect()
}
