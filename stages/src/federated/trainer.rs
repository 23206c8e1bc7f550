//! Trains one kind of model in a home, on from the latest average, and tells the averager its weights.

use flow::plan::{Draft, Kind, Member, Opening, Port, Spot};
use flow::{Error, Operator, Output, Record, Reject, Seed, Stage, Time};
use models::federated::{Federation, Weights};
use models::{LrSettings, MlpSettings, Target};
use serde::{Deserialize, Serialize};

use super::{Bulletin, Party, Update, messages};
use crate::round::{SHARED, message};
use crate::{Lesson, Stream};

pub const KIND: Kind =
    Kind::new::<Settings>("federated_trainer", plan, open).reads(&["batches"]).feedback(&["averages"]);

pub(super) const ANSWERS: usize = 0;
pub(super) const UPDATES: usize = 1;

/// A trainer that runs in each home, with an `averager` as its `feedback`. It trains on from the average of all homes'
/// weights, and keeps its home's readings, labels and predictions there.
#[derive(Deserialize, schemars::JsonSchema)]
#[serde(default, deny_unknown_fields)]
struct Settings {
    /// The models that compete: `lr`, `mlp` or both.
    models: Vec<String>,
    /// Logistic regression, or ridge regression for a number.
    lr: LrSettings,
    /// Neural network with one hidden layer.
    mlp: MlpSettings,
    /// No weight, mean or deviation leaves the home that comes from fewer rows than this.
    min_rows: u32,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            models: vec!["lr".into(), "mlp".into()],
            lr: LrSettings::default(),
            mlp: MlpSettings::default(),
            min_rows: 30,
        }
    }
}

fn plan(draft: &mut Draft) -> Option<Vec<Member>> {
    let Settings { models: names, lr, mlp, min_rows } = draft.settings()?;
    let known = [models::Settings::Lr(lr), models::Settings::Mlp(mlp)];
    for model in &known {
        if let Err(error @ models::Error::Setting { name, .. }) = &model.check() {
            draft.problem(Spot::Value(&[model.kind().name(), name]), error.to_string(), "");
        }
    }
    let chosen: Vec<_> =
        known.into_iter().filter(|model| names.iter().any(|name| name == model.kind().name())).collect();
    let rule = "a list of `lr`, `mlp` or both, since only they have weights to average";
    draft.require(!chosen.is_empty() && chosen.len() == names.len(), "models", rule);
    draft.require((2..=crate::round::MOST_ROWS as u32).contains(&min_rows), "min_rows", "from 2 to 10,000");
    let feedback = draft.table().get_ref().get("feedback").and_then(|own| own.get_ref().as_array());
    draft.require(
        feedback.is_some_and(|own| own.len() == 1),
        "feedback",
        "a list of the one `averager` that reads this stage",
    );
    let Some(home) = draft.home else {
        let hint = "list the homes under [hosts], and give this stage and those before it `per_home = true`";
        draft.problem(
            Spot::Value(&["per_home"]),
            "a federated trainer runs in each home, so that no batch leaves it",
            hint,
        );
        return None;
    };
    let (schema, stream): (_, Stream) = draft.only("batches")?;
    let member = |model| {
        let party = Party { home: home.name.clone(), model, stream: stream.clone() };
        let ports = [Port::new("answers", schema.clone()), Port::new("updates", messages().about(&party))];
        Member {
            name: Some(party.name().into()),
            unawaited: stream.live.then_some("averages"),
            private: true,
            ..Member::new(&min_rows, ports).based_on(party.basis())
        }
    };
    Some(chosen.into_iter().map(member).collect())
}

fn open(opening: &Opening) -> Result<Operator, Error> {
    let (party, seed) = (opening.node.outlets[UPDATES].schema.about.read::<Party>()?, opening.seed());
    Ok(Operator::stage(Trainer {
        federation: party.federation(seed.0)?,
        target: party.stream.target.learnt(),
        seed,
        min_rows: opening.settings()?,
        per_house: opening.inputs("batches").any(|(_, batcher)| batcher.settings["per_house"] == true),
        averages: opening.input("averages")?,
        live: party.stream.live,
    }))
}

pub(super) struct Trainer {
    pub federation: Federation,
    pub target: Target,
    /// The same in every home.
    pub seed: Seed,
    pub min_rows: u32,
    /// Whether each house has batches of its own, whose rows the batch that they share only repeats.
    pub per_house: bool,
    /// The input that brings bulletins.
    pub averages: usize,
    pub live: bool,
}

#[derive(Default, Serialize, Deserialize)]
pub(super) struct State {
    average: Option<Weights>,
    /// That of the last bulletin.
    until: Option<Time>,
    /// A batch that waits for a later one.
    held: Option<Record>,
    taken: u64,
}

impl Trainer {
    fn train(&self, state: &State, batch: &Record, out: &mut Output) -> Result<(), Error> {
        let (lesson, mut last) = (Lesson::read(batch, self.target, self.seed)?, None);
        let answer = lesson.answer(batch, |examples| {
            let trained = self.federation.train(state.average.as_ref(), examples, lesson.seed);
            last = trained.as_ref().ok().map(|(_, weights)| weights.clone());
            Ok(trained.map(|(model, _)| model).map_err(|error| error.to_string()))
        })?;
        out.send(ANSWERS, answer);
        // The whole batch is fitted last, after its folds.
        let is_repeat = self.per_house && batch.key.as_str() == SHARED;
        if let Some(weights) = last.filter(|own| own.examples >= self.min_rows && !is_repeat) {
            out.send(UPDATES, message(&batch.key, batch.time, &Update::Trained(weights.hiding(self.min_rows)))?);
        }
        Ok(())
    }

    fn hear(&self, state: &mut State, record: &Record) -> Result<(), Error> {
        let Bulletin { average, until } = record.values[0].unpack()?;
        state.until = Some(until);
        if let Some(average) = average {
            self.federation.check(&average).map_err(Error::failed)?;
            (state.average, state.taken) = (Some(average), state.taken + 1);
        }
        Ok(())
    }
}

impl Stage for Trainer {
    type State = State;

    fn record(&self, state: &mut State, input: usize, record: Record, out: &mut Output) -> Result<(), Error> {
        let is_ready = |state: &State, batch: &Record| self.live || state.until.is_some_and(|until| batch.time < until);
        if input == self.averages {
            if let Err(error) = self.hear(state, &record) {
                out.reject(Reject {
                    origin: "the averager".into(),
                    reason: error.to_string(),
                    text: record.time.to_string(),
                });
            }
        } else {
            if !is_ready(state, &record) {
                out.send(UPDATES, message(&SHARED.into(), record.time, &Update::Waiting)?);
            }
            state.held = Some(record);
        }
        if state.held.as_ref().is_some_and(|batch| is_ready(state, batch))
            && let Some(batch) = state.held.take()
        {
            self.train(state, &batch, out)?;
        }
        Ok(())
    }

    fn wants(&self, state: &State) -> Option<usize> {
        state.held.as_ref().map(|_| self.averages)
    }

    fn figures(&self, state: &State) -> serde_json::Value {
        serde_json::json!({ "averages": state.taken })
    }
}
