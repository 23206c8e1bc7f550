//! How a house stands after each row, as its owner would be shown it.

use flow::{Key, Record, Schema, Span, Time, Type, Value};
use models::Confusion;
use serde::{Deserialize, Serialize};

use crate::{Served, Stream};

/// A score is that of about this much labelled time.
const RECENT: Span = Span::days(14);
/// It is given once there are this many rows of each class.
const ENOUGH: u64 = 10;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Status {
    pub label: Option<bool>,
    pub probability: Option<f64>,
    pub predicted: Option<bool>,
    /// The model that serves, or else what learning waits for.
    pub model: String,
    /// Of the model's own recent answers.
    pub mcc: Option<f64>,
    /// How far the first model is, from 0 to 1.
    pub progress: f64,
}

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Health {
    /// Whether absence and presence have been seen.
    seen: [bool; 2],
    /// The older half of the recent answers, and the newer.
    halves: [Confusion; 2],
}

impl Health {
    pub fn has_seen_both(&self) -> bool {
        self.seen == [true; 2]
    }

    /// Takes a row that comes `since_cut` after the last round.
    pub fn status(
        &mut self,
        served: Option<&Served>,
        label: Option<bool>,
        since_cut: Span,
        (step, every): (Span, Span),
    ) -> Status {
        label.inspect(|label| self.seen[usize::from(*label)] = true);
        served.zip(label).inspect(|(served, label)| self.halves[1].add(served.predicted != 0.0, *label));
        if 2.0 * self.halves[1].total() as f64 > RECENT.per(step) {
            self.halves = [self.halves[1], Confusion::default()];
        }
        let mut recent = self.halves[0];
        recent += self.halves[1];
        let mcc = ((recent.tp + recent.fn_).min(recent.tn + recent.fp) >= ENOUGH).then(|| recent.mcc());
        let Status { model, progress, .. } = Status::of_model(served, since_cut, every);
        let (model, progress) = match (served, self.seen) {
            (Some(_), _) | (None, [true, true]) => (model, progress),
            (None, [false, false]) => ("waiting for a motion sensor".into(), 0.0),
            (None, [true, false]) => ("learning; nobody seen yet".into(), progress),
            (None, [false, true]) => ("learning; no absence seen yet".into(), progress),
        };
        let (probability, predicted) =
            served.map(|served| (f64::from(served.probability), served.predicted != 0.0)).unzip();
        Status { label, probability, predicted, model, mcc, progress }
    }
}

impl Status {
    /// Only what serves, or how far learning is. For other targets than presence, that is all.
    pub(crate) fn of_model(served: Option<&Served>, since_cut: Span, every: Span) -> Self {
        let waited = if every > Span::ZERO { since_cut.per(every).min(0.99) } else { 0.0 };
        let (model, progress) = served.map_or(("learning".into(), waited), |served| (served.model.to_string(), 1.0));
        Self { model, progress, ..Self::default() }
    }

    pub(crate) fn schema(stream: &Stream) -> Schema {
        let answer = [("label", Type::Flag), ("probability", Type::Number), ("predicted", Type::Flag)];
        let health = [("model", Type::Text), ("mcc", Type::Number), ("progress", Type::Number)];
        Schema::new([answer, health].concat()).keyed("house").about(stream)
    }

    pub(crate) fn record(self, key: Key, time: Time) -> Record {
        let [probability, mcc] = [self.probability, self.mcc].map(|number| number.map_or(Value::Null, Value::Number));
        let (model, progress) = (Value::Text(self.model.into()), Value::Number(self.progress));
        Record::new(key, time, vec![self.label.into(), probability, self.predicted.into(), model, mcc, progress])
    }

    pub fn read(record: &Record) -> Option<Self> {
        let [label, probability, predicted, model, mcc, progress] = &record.values[..] else { return None };
        let (label, probability, predicted, mcc) = (label.flag(), probability.number(), predicted.flag(), mcc.number());
        Some(Self { label, probability, predicted, model: model.text()?.into(), mcc, progress: progress.number()? })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn learning_says_what_it_waits_for_and_the_score_forgets_old_mistakes() {
        let (mut health, pace) = (Health::default(), (Span::hours(1), Span::days(1)));
        let early = [None, Some(false), Some(true)].map(|label| health.status(None, label, Span::hours(6), pace));
        let told = early.each_ref().map(|status| (status.model.as_str(), status.progress));
        assert_eq!(
            told,
            [("waiting for a motion sensor", 0.0), ("learning; nobody seen yet", 0.25), ("learning", 0.25)]
        );
        let mut score = |is_right: bool| {
            let answer = |hour: u32| {
                let served = Served {
                    probability: 0.5,
                    predicted: (hour.is_multiple_of(2) == is_right).into(),
                    model: "lr".into(),
                    round: 1,
                };
                health.status(Some(&served), Some(hour.is_multiple_of(2)), Span::ZERO, pace).mcc
            };
            (0..24 * 15).map(answer).collect::<Vec<_>>()
        };
        let (wrong, right) = (score(false), score(true));
        assert_eq!([wrong[5], wrong[359], right[359]], [None, Some(-1.0), Some(1.0)]);
    }
}
