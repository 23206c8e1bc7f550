//! One conformance suite for the stage kinds: each gives the same however its input is split and wherever it is
//! restored. The general ones are also compared with SQLite's answers to the same questions.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use flow::dataflow::{Answer, Dataflow};
use flow::plan::{Plan, Surroundings, compile};
use flow::{Effect, Record, Span, Start, Time};
use rand::{RngExt, SeedableRng};
use rayon::prelude::*;
use serde_json::{Value as Json, json};

use crate::federated;
use crate::support::{Desk, Random, TINY, effort};

/// Each stage reads the file sources `a` and `b`. `tests/python/kinds_agree.py` has a query for each general
/// one, and `riot` checks the values of the others.
pub const GENERAL: &str = include_str!("kinds.toml");

/// The records of each outlet, and the effects of each node.
#[derive(Debug, Default, PartialEq)]
pub struct Results(pub Vec<Vec<Record>>, pub BTreeMap<usize, Vec<Effect>>);

/// With a `seed`, the sources are held back, turns are cut short, and all is restored from a checkpoint, at random.
pub fn run(plan: &Plan, seed: Option<u64>, restores: f64) -> Results {
    let (registry, group) = (mlflow_iot::registry(), Vec::from_iter(0..plan.nodes.len()));
    let (outlets, mut random) = (Vec::from_iter(plan.outlets()), seed.map(Random::seed_from_u64));
    let (mut results, mut saved) = (Results(vec![Vec::new(); outlets.len()], BTreeMap::new()), None::<Vec<u8>>);
    loop {
        let mut dataflow = Dataflow::open(plan, &registry, &group, &outlets).unwrap();
        saved.inspect(|saved| dataflow.restore(postcard::from_bytes(saved).unwrap()).unwrap());
        let start = |node: &usize| {
            let (mut service, position) = dataflow.take_service(*node)?;
            service
                .start(Start { name: "test".into(), wake: Arc::new(|| ()), tell: Arc::new(drop) }, &position)
                .unwrap();
            Some((*node, service))
        };
        let mut services: Vec<_> = group.iter().filter_map(start).collect();
        loop {
            if let Some(random) = &mut random {
                let ahead = [Span::ZERO, Span(1), Span::seconds(7), Span::hours(9)][random.random_range(0..4)];
                dataflow.until = dataflow.next_time().unwrap() + ahead;
            }
            let promised: Vec<_> = outlets.iter().map(|outlet| dataflow.watermark(outlet.node)).collect();
            dataflow.step(&mut || random.as_mut().is_none_or(|random| random.random_bool(0.7))).unwrap();
            for (node, service) in &mut services {
                if let Some(call) = dataflow.next_call(*node) {
                    assert!(dataflow.settle(*node, Answer::ask(service.as_mut(), &call).unwrap()).is_none());
                }
            }
            for ((sent, exit), promised) in results.0.iter_mut().zip(&mut dataflow.exits).zip(promised) {
                let floor = sent.last().map_or(Time::START, |last| last.time).max(promised);
                let times = [floor].into_iter().chain(exit.records.iter().map(|record| record.time));
                assert!(times.is_sorted(), "`{}` goes back in time", plan.nodes[exit.outlet.node].name);
                sent.append(&mut exit.records);
            }
            dataflow.effects.drain(..).for_each(|(node, effect)| results.1.entry(node).or_default().push(effect));
            if dataflow.has_ended() {
                return results;
            }
            if random.as_mut().is_some_and(|random| random.random_bool(restores)) {
                break;
            }
        }
        saved = Some(postcard::to_vec(&dataflow.save().unwrap()).unwrap());
    }
}

pub fn plan(text: &str, folder: impl Into<std::path::PathBuf>) -> Plan {
    let surroundings = Surroundings { folder: folder.into(), ..Surroundings::default() };
    compile(text, &surroundings, &mlflow_iot::registry()).unwrap_or_else(|problems| panic!("{problems}"))
}

fn conform(plan: &Plan, seed: u64, restores: f64) -> Results {
    let (straight, disturbed) = (run(plan, None, 0.0), run(plan, Some(seed), restores));
    for ((outlet, straight), disturbed) in plan.outlets().zip(&straight.0).zip(&disturbed.0) {
        // As bytes, NaN equals itself.
        let data = |records: &[Record]| {
            postcard::to_vec(&Vec::from_iter(records.iter().map(|own| (&own.key, own.time, &own.values)))).unwrap()
        };
        assert!(data(straight) == data(disturbed), "`{}` differs with seed {seed}", plan.nodes[outlet.node].name);
    }
    assert_eq!(straight.1, disturbed.1);
    straight
}

/// Readings with equal times, bursts, silences, repeats and missing values.
fn readings(random: &mut Random) -> String {
    let mut second = 1_700_000_000;
    let line = |id| {
        second += [0, 0, 1, 1, 2, 5, 10, 60][random.random_range(0..8)];
        let (room, value) =
            (["hall", "attic", "küche"][random.random_range(0..3)], f64::from(random.random_range(-3..6)) / 2.0);
        let (value, own) = (random.random_bool(0.9).then_some(value), second - random.random_range(0..9));
        format!(
            "{}\n",
            json!({ "time": second, "room": room, "id": id, "v": value, "own": own, "deep": { "list": [id, 2] } })
        )
    };
    (0..200).map(line).collect()
}

pub fn general(seed: u64) -> (Desk, Plan) {
    let (desk, mut random) = (Desk::empty(), Random::seed_from_u64(seed));
    ["a.jsonl", "b.jsonl"].into_iter().for_each(|name| desk.write(name, readings(&mut random)));
    let plan = plan(GENERAL, desk.path(""));
    (desk, plan)
}

#[test]
fn the_general_kinds_conform_and_agree_with_sqlite() {
    (0..4 * effort()).into_par_iter().for_each(|seed| {
        let (desk, plan) = general(seed);
        let results = conform(&plan, seed, if seed == 0 { 1.0 } else { 0.1 });
        let rows = |(id, records): (flow::plan::OutletId, &Vec<Record>)| {
            let outlet = plan.outlet(id);
            let row = |record: &Record| json!([record.key, record.time, outlet.schema.fields(record).unwrap()]);
            (format!("{}.{}", plan.nodes[id.node].name, outlet.port), records.iter().map(row).collect::<Json>())
        };
        desk.write("sent.json", Json::from_iter(plan.outlets().zip(&results.0).map(rows)).to_string());
        desk.python("kinds_agree.py");
    });
}

fn outside_trainer() -> Plan {
    let text = include_str!("../pipelines/scikit-learn.toml").replace("days = 5", "days = 3");
    plan(&text, concat!(env!("CARGO_MANIFEST_DIR"), "/pipelines"))
}

#[test]
fn the_learning_kinds_conform() {
    conform(&plan(TINY, ""), 1, 0.2);
    conform(&plan(federated::SMALL, ""), 1, 0.1);
    conform(&outside_trainer(), 1, 0.02);
}

#[test]
fn every_kind_is_in_a_suite() {
    let plans = [general(0).1, plan(TINY, ""), plan(federated::SMALL, ""), outside_trainer()];
    let tested: BTreeSet<_> = plans.iter().flat_map(|plan| &plan.nodes).map(|node| node.kind.as_str()).collect();
    // These reach other systems, and are killed and restarted against them in `bridges`, `records` and `home`.
    let is_outside = |name: &str| {
        ["_source", "_sink", "_lookup", "stdin", "stdout", "home_assistant"].iter().any(|end| name.ends_with(end))
    };
    let registry = mlflow_iot::registry();
    let left: Vec<_> =
        registry.kinds().map(|kind| kind.name).filter(|name| !tested.contains(name) && !is_outside(name)).collect();
    assert_eq!(left, [""; 0]);
}

#[test]
fn no_kind_has_a_key_that_every_stage_has() {
    let keys = |schema: schemars::Schema| -> BTreeSet<String> {
        schema.get("properties").and_then(Json::as_object).into_iter().flatten().map(|(key, _)| key.clone()).collect()
    };
    let common = keys(schemars::schema_for!(flow::plan::Wiring));
    assert!(common.contains("host"));
    for kind in mlflow_iot::registry().kinds() {
        assert!(keys((kind.settings)(&mut Default::default())).is_disjoint(&common), "{}", kind.name);
    }
}
