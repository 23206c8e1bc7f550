//! Fits one kind of model on each batch that it is sent, and in a contest validates it too.

use std::collections::BTreeMap;

use flow::plan::{Draft, Kind, Member, Opening, Port, Spot};
use flow::{Error, Key, Operator, Output, Record, Seed, Stage};
use models::{Examples, Folds, Settings};
use ndarray::Array2;
use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};
use toml::Spanned;
use toml::de::DeValue;

use crate::Stream;
use crate::round::{Answer, Entry, Job, message};

pub const KIND: Kind = Kind::new::<Table>("trainer", plan, open).reads(&["batches"]);

const MAX_SEARCH: usize = 32;

/// Trains each of its models in a process of its own. A table named after a model holds its settings, in which lists of
/// values are searched in each contest, up to 32 combinations.
#[derive(Deserialize, schemars::JsonSchema)]
struct Table {
    /// All seven by default.
    models: Option<Vec<String>>,
    /// A table of settings per model.
    #[serde(flatten)]
    #[schemars(with = "BTreeMap<String, BTreeMap<String, serde_json::Value>>")]
    tuned: BTreeMap<String, IgnoredAny>,
}

#[derive(Serialize, Deserialize)]
struct Search {
    candidates: Vec<Settings>,
}

/// One table for each way of choosing a value from each list in `table`, unless they are too many or none.
fn combinations<'i>(table: &Spanned<DeValue<'i>>) -> Option<Vec<Spanned<DeValue<'i>>>> {
    let mut tables = vec![table.clone()];
    for (key, value) in table.get_ref().as_table().into_iter().flatten() {
        let Some(choices) = value.get_ref().as_array() else { continue };
        (1..=MAX_SEARCH).contains(&(tables.len() * choices.len())).then_some(())?;
        let choose = |mut table: Spanned<DeValue<'i>>, choice: &Spanned<DeValue<'i>>| {
            if let DeValue::Table(keys) = table.get_mut() {
                keys.insert(key.clone(), choice.clone());
            }
            table
        };
        tables = tables.iter().flat_map(|table| choices.iter().map(|choice| choose(table.clone(), choice))).collect();
    }
    Some(tables)
}

fn read_search<'i>(draft: &mut Draft<'_, 'i>, kind: models::Kind) -> Search {
    let Some(table) = draft.table().get_ref().get(kind.name()).cloned() else {
        return Search { candidates: vec![Settings::new(kind)] };
    };
    let tables = combinations(&table).filter(|_| table.get_ref().is_table());
    draft.require(tables.is_some(), kind.name(), "a table of settings, whose lists give 1 to 32 combinations");
    let read = |table: &Spanned<DeValue<'i>>| {
        let settings = draft.read(table, |table| Settings::read(kind, table))?;
        if let Err(error @ models::Error::Setting { name, .. }) = &settings.check() {
            draft.problem(Spot::Value(&[kind.name(), name]), error.to_string(), "");
        }
        Some(settings)
    };
    Search { candidates: tables.iter().flatten().filter_map(read).collect() }
}

fn plan(draft: &mut Draft) -> Option<Vec<Member>> {
    let Table { models, tuned } = draft.settings()?;
    let known = models::Kind::ALL.map(models::Kind::name);
    let names = models.unwrap_or(known.map(String::from).into());
    let is_repeated = |(at, name)| names[..at].contains(name);
    draft.require(
        !names.is_empty() && !names.iter().enumerate().any(is_repeated),
        "models",
        "a list that names each model once",
    );
    for name in &names {
        draft.among(Spot::Item(&["models"], name), "model", name, &known);
    }
    for key in tuned.keys() {
        draft.among(Spot::Key(&[key]), "key", key, &[&["models"][..], &known].concat());
    }
    let searches = models::Kind::ALL.map(|kind| (kind.name(), read_search(draft, kind)));
    let (schema, stream): (_, Stream) = draft.only("batches")?;
    let member = |name: &String| {
        let (_, search) = searches.iter().find(|(kind, _)| kind == name)?;
        Some(Member {
            name: Some(name.clone()),
            dispensable: true,
            ..Member::new(search, [Port::new("answers", schema.clone())]).based_on((search, stream.basis()))
        })
    };
    names.iter().map(member).collect()
}

fn open(opening: &Opening) -> Result<Operator, Error> {
    let Search { candidates } = opening.settings()?;
    Ok(Operator::stage(Trainer { candidates, seed: opening.seed() }))
}

struct Trainer {
    candidates: Vec<Settings>,
    seed: Seed,
}

#[derive(Default, Serialize, Deserialize)]
struct State {
    /// The candidate that won each key's last search.
    chosen: BTreeMap<Key, usize>,
    retired: bool,
}

/// The weight of the pairs of a present and an absent row that these probabilities put in the right order.
fn concordance(probabilities: &[f32], job: &Job) -> f64 {
    let mut order: Vec<_> = (0..probabilities.len()).collect();
    order.sort_by(|a, b| probabilities[*a].total_cmp(&probabilities[*b]));
    let (mut absent_below, mut right) = (0.0, 0.0);
    for tied in order.chunk_by(|a, b| probabilities[*a] == probabilities[*b]) {
        let mass = |label| {
            tied.iter().filter(|row| job.labels[**row] == label).map(|row| f64::from(job.weights[*row])).sum::<f64>()
        };
        right += mass(true) * (absent_below + mass(false) / 2.0);
        absent_below += mass(false);
    }
    right
}

impl Trainer {
    fn train(&self, chosen: &mut usize, job: &Job, seed: u64) -> Result<Entry, Box<dyn std::error::Error>> {
        let (rows, cells) = (job.labels.len(), job.features.as_chunks().0);
        let x = Array2::from_shape_vec(
            (rows, cells.len() / rows.max(1)),
            cells.iter().copied().map(f32::from_le_bytes).collect(),
        )?;
        let examples = Examples::new(x, job.labels.clone()).weighted(job.weights.clone());
        let folds = job.folds.map(|folds| Folds::contiguous(rows, folds));
        let (model, out_of_sample) = match (&folds, &self.candidates[..]) {
            (None, _) => (models::fit(&self.candidates[*chosen], &examples, seed)?, Vec::new()),
            (Some(folds), [only]) => models::validate_and_fit(only, &examples, folds, seed)?,
            (Some(folds), candidates) => {
                let mut best = (f64::MIN, Vec::new());
                for (at, settings) in candidates.iter().enumerate() {
                    let probabilities = models::cross_validate(settings, &examples, folds, seed)?;
                    let score = concordance(&probabilities, job);
                    if score > best.0 {
                        (best, *chosen) = ((score, probabilities), at);
                    }
                }
                (models::fit(&candidates[*chosen], &examples, seed)?, best.1)
            }
        };
        let chosen =
            (self.candidates.len() > 1).then(|| serde_json::to_string(&self.candidates[*chosen])).transpose()?;
        Ok(Entry { model, out_of_sample, chosen })
    }
}

impl Stage for Trainer {
    type State = State;

    fn record(&self, state: &mut State, _: usize, batch: Record, out: &mut Output) -> Result<(), Error> {
        let answer: Answer = if state.retired {
            Err("its trainer kept failing, and has left the contest".into())
        } else {
            let job: Job = batch.values[0].unpack()?;
            let seed = self.seed.named(batch.key.as_str()).numbered(job.turn.into());
            self.train(state.chosen.entry(batch.key.clone()).or_default(), &job, seed.0)
                .map_err(|error| error.to_string())
        };
        out.send(0, message(&batch.key, batch.time, &answer)?);
        Ok(())
    }

    fn retire(&self, state: &mut State) {
        state.retired = true;
    }
}

#[cfg(test)]
mod tests {
    use models::TreeSettings;

    use super::*;
    use crate::testing::{conform, minute};

    /// Present in a band of the only feature, which one split cannot describe.
    fn batch(folds: Option<usize>) -> Record {
        let values = || (0..200).map(|row| (row * 37 % 100) as f32);
        let labels = values().map(|value| (30.0..60.0).contains(&value)).collect();
        let job = Job {
            turn: 1,
            features: values().flat_map(f32::to_le_bytes).collect(),
            labels,
            weights: vec![1.0; 200],
            folds,
        };
        message(&"a".into(), minute(0), &job).unwrap()
    }

    fn trainer() -> Trainer {
        let tree = |depth| Settings::Tree(TreeSettings { depth: Some(depth), ..TreeSettings::default() });
        Trainer { candidates: vec![tree(1), tree(2)], seed: Seed(1) }
    }

    #[test]
    fn the_winner_of_a_search_is_kept_for_the_refits_after_it() {
        let answers = conform(&trainer(), vec![(0, batch(Some(4))), (0, batch(None))]).remove(0);
        let entries: Vec<Entry> =
            answers.iter().map(|answer| answer.values[0].unpack::<Answer>().unwrap().unwrap()).collect();
        assert_eq!((entries[0].out_of_sample.len(), entries[1].out_of_sample.len()), (200, 0));
        assert_eq!([10.0, 45.0, 80.0].map(|value| entries[1].model.probability(&[value])), [0.0, 1.0, 0.0]);
    }

    #[test]
    fn a_retired_trainer_still_answers() {
        let (mut state, mut out) = (State::default(), Output::default());
        trainer().retire(&mut state);
        trainer().record(&mut state, 0, batch(None), &mut out).unwrap();
        assert!(out.records[0].1.values[0].unpack::<Answer>().unwrap().is_err());
    }
}
