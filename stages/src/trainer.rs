//! Fits one kind of model on each batch that it is sent, and in a contest validates it too.

use std::collections::BTreeMap;

use flow::plan::{Draft, Kind, Member, Opening, Port, Spot};
use flow::{Error, Key, Operator, Output, Record, Replica, Seed, Spread, Stage};
use models::{Examples, Folds, Model, Settings, Target};
use ndarray::{Array2, Axis};
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};
use toml::Spanned;
use toml::de::DeValue;

use crate::Stream;
use crate::outputs::{loss, output};
use crate::round::{Answer, Entry, Job, message};

pub const KIND: Kind = Kind::new::<Described>("trainer", plan, open).reads(&["batches"]);

const MAX_SEARCH: usize = 32;

/// Trains each of its models in a process of its own. A table named after a model holds its settings, in which lists of
/// values are searched in each contest, up to 32 combinations.
#[derive(JsonSchema)]
#[expect(dead_code, reason = "it only describes the keys, whose lists are expanded before they are read")]
struct Described {
    /// The models that compete. By default, all that the program knows.
    models: Option<Vec<String>>,
    /// Logistic regression, or ridge regression for a number.
    lr: Option<Searched<models::LrSettings>>,
    /// Support vector machine with a radial basis kernel.
    svm: Option<Searched<models::SvmSettings>>,
    /// Nearest neighbours.
    knn: Option<Searched<models::KnnSettings>>,
    /// Decision tree.
    tree: Option<Searched<models::TreeSettings>>,
    /// Random forest.
    forest: Option<Searched<models::ForestSettings>>,
    /// Neural network with one hidden layer.
    mlp: Option<Searched<models::MlpSettings>>,
    /// Gradient-boosted trees.
    boost: Option<Searched<models::BoostSettings>>,
}

/// Describes settings of which each may also be a list.
struct Searched<T>(std::marker::PhantomData<T>);

impl<T: JsonSchema> JsonSchema for Searched<T> {
    fn schema_name() -> std::borrow::Cow<'static, str> {
        T::schema_name()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        let mut schema = T::json_schema(generator);
        for setting in schema
            .get_mut("properties")
            .and_then(|all| all.as_object_mut())
            .into_iter()
            .flat_map(|all| all.values_mut())
        {
            let Some(keys) = setting.as_object_mut() else { continue };
            let one = json_schema!({ "type": keys.shift_remove("type") });
            keys.insert("anyOf".into(), serde_json::json!([one, { "type": "array", "items": one }]));
        }
        schema
    }
}

#[derive(Deserialize)]
struct Table {
    models: Option<Vec<String>>,
    #[serde(flatten)]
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
    let known: Vec<_> = models::Kind::known().map(models::Kind::name).collect();
    let names = models.unwrap_or(known.iter().copied().map(String::from).collect());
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
    let searches: Vec<_> = models::Kind::known().map(|kind| (kind.name(), read_search(draft, kind))).collect();
    let (schema, stream): (_, Stream) = draft.only("batches")?;
    let member = |name: &String| {
        let (_, search) = searches.iter().find(|(kind, _)| kind == name)?;
        Some(Member {
            name: Some(name.clone()),
            dispensable: true,
            spread: Spread::Asked,
            ..Member::new(search, [Port::new("answers", schema.clone())]).based_on((search, stream.basis()))
        })
    };
    names.iter().map(member).collect()
}

fn open(opening: &Opening) -> Result<Operator, Error> {
    let Search { candidates } = opening.settings()?;
    let target = opening.about::<Stream>("batches")?.target.learnt();
    Ok(Operator::stage(Trainer { candidates, target, seed: opening.seed() }))
}

struct Trainer {
    candidates: Vec<Settings>,
    target: Target,
    seed: Seed,
}

#[derive(Default, Serialize, Deserialize)]
struct State {
    /// The candidate that won each key's last search.
    chosen: BTreeMap<Key, usize>,
    retired: bool,
}

/// A batch, as any trainer learns from it.
pub struct Lesson {
    examples: Examples,
    /// In a contest.
    folds: Option<Folds>,
    pub seed: u64,
}

impl Lesson {
    /// Reads a record of a batcher's `batches`. `seed` is the trainer's own.
    pub fn read(batch: &Record, target: Target, seed: Seed) -> Result<Self, Error> {
        let Job { turn, features, labels, weights, folds } = batch.values[0].unpack()?;
        let (rows, cells) = (labels.len(), features.as_chunks().0);
        let shape = (rows, cells.len() / rows.max(1));
        let x = Array2::from_shape_vec(shape, cells.iter().copied().map(f32::from_le_bytes).collect());
        Ok(Self {
            examples: Examples::of(target, x.map_err(Error::damaged)?, labels).weighted(weights),
            folds: folds.map(|folds| Folds::contiguous(rows, folds)),
            seed: seed.named(batch.key.as_str()).numbered(turn.into()).0,
        })
    }

    /// The answer to the `batch` of a trainer that can only `fit`, or else say why not. In a contest, it is also given
    /// the rows without each fold, and those models predict their folds here.
    pub fn answer(
        &self,
        batch: &Record,
        mut fit: impl FnMut(&Examples) -> Result<Result<Model, String>, Error>,
    ) -> Result<Record, Error> {
        let mut out_of_sample = Vec::new();
        for fold in self.folds.iter().flat_map(Folds::ranges) {
            let (others, rows) =
                (self.examples.without(&fold), self.examples.x().slice_axis_move(Axis(0), fold.into()));
            match others.constant_model().map_or_else(|| fit(&others), |constant| Ok(Ok(constant)))? {
                Ok(model) => out_of_sample.extend(model.predict_rows(rows)),
                Err(reason) => return message(&batch.key, batch.time, &Answer::Err(reason)),
            }
        }
        let answer: Answer = fit(&self.examples)?.map(|model| Entry { model, out_of_sample, chosen: None });
        message(&batch.key, batch.time, &answer)
    }

    /// The weight of the pairs of a present and an absent row that these probabilities put in the right order.
    fn concordance(&self, probabilities: &[f32]) -> f64 {
        let (labels, weights) = (self.examples.labels(), self.examples.weights());
        let mut order: Vec<_> = (0..probabilities.len()).collect();
        order.sort_by(|a, b| probabilities[*a].total_cmp(&probabilities[*b]));
        let (mut absent_below, mut right) = (0.0, 0.0);
        for tied in order.chunk_by(|a, b| probabilities[*a] == probabilities[*b]) {
            let mass = |label| {
                tied.iter().filter(|row| labels[**row] == label).map(|row| f64::from(weights[*row])).sum::<f64>()
            };
            right += mass(1.0) * (absent_below + mass(0.0) / 2.0);
            absent_below += mass(0.0);
        }
        right
    }

    /// What a search tries to raise.
    fn merit(&self, predictions: &[f32]) -> f64 {
        let target = self.examples.target();
        if target == Target::Binary {
            return self.concordance(predictions);
        }
        let outputs: Vec<_> = predictions.iter().map(|predicted| output(target, *predicted)).collect();
        let rows = outputs.chunks(target.width()).zip(self.examples.labels()).zip(self.examples.weights());
        -rows.map(|((outputs, label), weight)| f64::from(weight * loss(target, outputs, *label))).sum::<f64>()
    }
}

impl Trainer {
    fn train(&self, chosen: &mut usize, lesson: &Lesson) -> Result<Entry, Box<dyn std::error::Error>> {
        let (examples, seed) = (&lesson.examples, lesson.seed);
        let (model, out_of_sample) = match (&lesson.folds, &self.candidates[..]) {
            (None, _) => (models::fit(&self.candidates[*chosen], examples, seed)?, Vec::new()),
            (Some(folds), [only]) => models::validate_and_fit(only, examples, folds, seed)?,
            (Some(folds), candidates) => {
                let mut best = (f64::MIN, Vec::new());
                for (at, settings) in candidates.iter().enumerate() {
                    let predictions = models::cross_validate(settings, examples, folds, seed)?;
                    let score = lesson.merit(&predictions);
                    if score > best.0 {
                        (best, *chosen) = ((score, predictions), at);
                    }
                }
                (models::fit(&candidates[*chosen], examples, seed)?, best.1)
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
            let lesson = Lesson::read(&batch, self.target, self.seed)?;
            self.train(state.chosen.entry(batch.key.clone()).or_default(), &lesson).map_err(|error| error.to_string())
        };
        out.send(0, message(&batch.key, batch.time, &answer)?);
        Ok(())
    }

    fn adopt(&self, state: &mut State, other: State, replica: &Replica) -> Result<(), Error> {
        state.chosen.extend(other.chosen.into_iter().filter(|(key, _)| replica.owns(key)));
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
        let labels = values().map(|value| f32::from((30.0..60.0).contains(&value))).collect();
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
        Trainer { candidates: vec![tree(1), tree(2)], target: Target::Binary, seed: Seed(1) }
    }

    #[test]
    fn the_winner_of_a_search_is_kept_for_the_refits_after_it() {
        for target in [Target::Binary, Target::Classes(2), Target::Number] {
            let answers =
                conform(&Trainer { target, ..trainer() }, vec![(0, batch(Some(4))), (0, batch(None))]).remove(0);
            let entries: Vec<Entry> =
                answers.iter().map(|answer| answer.values[0].unpack::<Answer>().unwrap().unwrap()).collect();
            assert_eq!((entries[0].out_of_sample.len(), entries[1].out_of_sample.len()), (200 * target.width(), 0));
            let predicted =
                [10.0, 45.0, 80.0].map(|value| target.label(&entries[1].model.predict_row(&[value])).round());
            assert_eq!(predicted, [0.0, 1.0, 0.0]);
        }
    }

    #[test]
    fn a_retired_trainer_still_answers() {
        let (mut state, mut out) = (State::default(), Output::default());
        trainer().retire(&mut state);
        trainer().record(&mut state, 0, batch(None), &mut out).unwrap();
        assert!(out.records[0].1.values[0].unpack::<Answer>().unwrap().is_err());
    }
}
