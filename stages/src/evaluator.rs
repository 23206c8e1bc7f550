//! Predicts every row with the model that serves its house. In a replay, it waits at each mark for the
//! comparator's verdict. Live, a verdict holds from the time at which it arrived.

use std::collections::BTreeMap;

use flow::plan::{Draft, Kind, Member, Opening, Port};
use flow::{Error, Key, Operator, Output, Record, Replica, Schema, Span, Spread, Stage, Time, state_of};
use models::Scorecard;
use serde::{Deserialize, Serialize};

use crate::roster::Roster;
use crate::round::SHARED;
use crate::status::{Health, Status};
use crate::{Example, Prediction, Stream, Target, prediction_columns, prediction_values};

const PREDICTIONS: usize = 0;
const STATUS: usize = 1;
const RESULTS: usize = 2;

pub const KIND: Kind = Kind::new::<Settings>("evaluator", plan, open).reads(&["marked", "verdicts"]);

/// Predicts every row with the model that serves its house. The first evaluator's predictions are the run's result.
#[derive(Serialize, Deserialize, schemars::JsonSchema)]
#[serde(deny_unknown_fields)]
struct Settings {}

fn plan(draft: &mut Draft) -> Option<Vec<Member>> {
    let settings: Settings = draft.settings()?;
    let (_, stream): (_, Stream) = draft.only("marked")?;
    let results = Port::new("results", Prediction::schema(&stream));
    let ports = [
        Port::new(
            "predictions",
            Schema { columns: prediction_columns(&stream.target), ..Schema::default() }.keyed("house").about(&stream),
        ),
        Port::new("status", Status::schema(&stream)),
        if draft.twin.is_none() { results.kept() } else { results },
    ];
    let member = Member::new(&settings, ports).spread(Spread::Informed("verdicts"));
    Some(vec![Member { unawaited: stream.live.then_some("verdicts"), ..member.based_on(stream.basis()) }])
}

fn open(opening: &Opening) -> Result<Operator, Error> {
    let Stream { horizon, live, step, every, target, .. } = opening.about("marked")?;
    Ok(Operator::stage(Evaluator {
        marked: opening.input("marked")?,
        verdicts: opening.input("verdicts")?,
        target,
        horizon,
        live,
        pace: (step, every),
        wanted: [PREDICTIONS, STATUS, RESULTS].map(|outlet| opening.is_wanted(outlet)),
    }))
}

struct Evaluator {
    marked: usize,
    verdicts: usize,
    target: Target,
    horizon: Span,
    live: bool,
    /// The step, and the time between two rounds.
    pace: (Span, Span),
    /// By outlet.
    wanted: [bool; 3],
}

#[derive(Default, Serialize, Deserialize)]
struct State {
    predictors: Roster,
    /// Each house's last answer from the model that serves it.
    answers: BTreeMap<Key, Option<bool>>,
    is_at_mark: bool,
    score: Scorecard,
    health: BTreeMap<Key, Health>,
    /// When the last round was cut for each key.
    cuts: BTreeMap<Key, Time>,
}

impl Stage for Evaluator {
    type State = State;

    fn record(&self, state: &mut State, input: usize, record: Record, out: &mut Output) -> Result<(), Error> {
        if input == self.verdicts {
            state.is_at_mark = false;
            if state.predictors.appoint(&record.key, &record.values[0])? {
                state.answers.remove(&record.key);
                // A verdict for all houses also displaces their own models, which an edit may have left behind.
                if record.key.as_str() == SHARED {
                    state.answers.clear();
                    state.predictors.retain(|key| *key == record.key);
                }
            }
            return Ok(());
        }
        let Some(example) = Example::read(&record) else {
            state.is_at_mark = true;
            state.cuts.insert(record.key, record.time);
            return Ok(());
        };
        let predictor = state.predictors.get(record.key.as_str()).or_else(|| state.predictors.get(SHARED));
        let served =
            predictor.and_then(|predictor| predictor.serve(&example, state_of(&mut state.answers, &record.key)));
        // A forecast's label comes later, so only the report scores it.
        if let Some((served, label)) = served.as_ref().zip(example.label).filter(|_| self.horizon == Span::ZERO) {
            state.score.add(self.target.learnt(), served.predicted, label);
        }
        let (key, time, label) = (record.key, record.time, example.label.filter(|_| self.horizon == Span::ZERO));
        if let Some(served) = served.clone().filter(|_| self.wanted[PREDICTIONS]) {
            out.send(PREDICTIONS, Record::new(key.clone(), time, prediction_values(&self.target, served, label)));
        }
        if self.wanted[STATUS] {
            let cut = state.cuts.get(&key).or(state.cuts.get(SHARED)).map_or(Span::ZERO, |cut| time - *cut);
            let status = match self.target {
                Target::Presence => {
                    let label = label.map(|label| label != 0.0);
                    let health = state_of(&mut state.health, &key);
                    // Live, rows go on while the first model is being trained.
                    let waited = if state.is_at_mark && health.has_seen_both() { self.pace.1 } else { cut };
                    health.status(served.as_ref(), label, waited, self.pace)
                }
                _ => Status::of_model(served.as_ref(), cut, self.pace.1),
            };
            out.send(STATUS, status.record(key.clone(), time));
        }
        if self.wanted[RESULTS] {
            let (label, minute_of_week, horizon) = (example.label, example.minute_of_week, self.horizon);
            out.send(RESULTS, Prediction { served, label, minute_of_week, horizon }.record(key, time));
        }
        Ok(())
    }

    fn wants(&self, state: &State) -> Option<usize> {
        (!self.live).then_some(if state.is_at_mark { self.verdicts } else { self.marked })
    }

    fn adopt(&self, state: &mut State, other: State, replica: &Replica) -> Result<(), Error> {
        let owns = |key: &Key| key.as_str() == SHARED || replica.owns(key);
        state.predictors.adopt(&other.predictors, owns);
        state.answers.extend(other.answers.into_iter().filter(|(key, _)| owns(key)));
        state.health.extend(other.health.into_iter().filter(|(key, _)| owns(key)));
        state.cuts.extend(other.cuts.into_iter().filter(|(key, _)| owns(key)));
        if replica.is_first() {
            state.score += &other.score;
        }
        Ok(())
    }

    fn figures(&self, state: &State) -> serde_json::Value {
        let serving: BTreeMap<_, _> =
            state.predictors.iter().map(|(key, model)| (key, (&model.name, model.round))).collect();
        serde_json::json!({ "mcc": state.score.mcc(), "rmse": state.score.rmse(), "serving": serving })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::predictor::{Part, Predictor};
    use crate::round::message;
    use crate::testing::{conform, example, minute};

    /// Its log-odds rise with the only feature, and are zero at zero.
    fn predictor(round: u32) -> Predictor {
        let examples = models::Examples::new(ndarray::array![[-1.0], [1.0]], vec![false, true]);
        let model = models::fit(&models::Settings::new(models::Kind::Lr), &examples, 0).unwrap();
        let parts = vec![Part { trainer: "lr".into(), weight: 1.0, model }];
        Predictor {
            name: "lr".into(),
            round,
            target: models::Target::Binary,
            parts,
            routine: None,
            offsets: vec![0.0],
            anchor: None,
            threshold: 0.0,
            hysteresis: 0.3,
        }
    }

    fn served(before: Vec<Record>, after: Vec<Record>) -> Vec<Option<bool>> {
        let cut = [
            (0, Example::mark("a".into(), minute(1))),
            (1, message(&"a".into(), minute(1), &Some(predictor(1))).unwrap()),
        ];
        let inputs = before.into_iter().map(|row| (0, row)).chain(cut).chain(after.into_iter().map(|row| (0, row)));
        let predictions = conform(
            &Evaluator {
                marked: 0,
                verdicts: 1,
                target: Target::Presence,
                horizon: Span::ZERO,
                live: false,
                pace: (Span(1), Span(1)),
                wanted: [true; 3],
            },
            inputs.collect(),
        )
        .remove(RESULTS);
        predictions.iter().map(|record| Some(Prediction::read(record).unwrap().served?.predicted != 0.0)).collect()
    }

    #[test]
    fn a_model_serves_its_own_house_from_the_mark_on() {
        let after = vec![example("a", 1, 3.0, None), example("b", 1, 3.0, None)];
        assert_eq!(served(vec![example("a", 0, 3.0, None)], after), [None, Some(true), None]);
    }

    #[test]
    fn learning_does_not_fall_back_while_the_first_model_is_trained() {
        let (target, pace) = (Target::Presence, (Span::minutes(1), Span::minutes(4)));
        let live =
            Evaluator { marked: 0, verdicts: 1, target, horizon: Span::ZERO, live: true, pace, wanted: [true; 3] };
        let mark = |at| (0, Example::mark("a".into(), minute(at)));
        let row = |at| (0, example("a", at, 0.0, Some(at == 2)));
        let none = (1, message(&"a".into(), minute(1), &None::<Predictor>).unwrap());
        let sent = conform(&live, vec![mark(0), row(0), none, row(1), row(2), row(3), mark(4), row(4)]).remove(STATUS);
        let progress: Vec<_> = sent.iter().map(|record| Status::read(record).unwrap().progress).collect();
        assert_eq!(progress, [0.0, 0.25, 0.5, 0.75, 0.99]);
    }

    #[test]
    fn the_answer_does_not_flicker_near_the_threshold() {
        let rows = (1..).zip([0.1, -0.1, 0.1, -3.0, 0.1, 3.0]).map(|(at, x)| example("a", at, x, None));
        assert_eq!(served(Vec::new(), rows.collect()), [true, true, true, false, false, true].map(Some));
    }

    #[test]
    fn a_row_without_a_measurement_leaves_the_hysteresis_alone() {
        let only_label = Example { measured: false, ..Example::read(&example("a", 2, -3.0, Some(true))).unwrap() };
        let rows =
            vec![example("a", 1, 3.0, None), only_label.record("a".into(), minute(2)), example("a", 3, -0.1, None)];
        assert_eq!(served(Vec::new(), rows), [true, false, true].map(Some));
    }
}
