//! A stage sends the same whatever its number of replicas, also if that changes on the way.

use std::collections::BTreeMap;

use flow::dataflow::{Dataflow, Heritage};
use flow::plan::{OutletId, Plan};
use flow::{Effect, Record, Span, Time};
use rayon::prelude::*;

use crate::kinds::{GENERAL, Results, general, plan, run};
use crate::support::{Desk, TINY, effort};

/// The stages of `kinds.toml` that can have replicas.
const KEYED: &str = "map filter route flatten explode rename select dedupe changes brief throttle tumbling sliding \
    counted expiring activity join first any all range bloom interpolate kalman trend annotate to_senml senml markup xml \
    line decode discard";

fn general_with(replicas: usize, only_keyed: bool) -> String {
    let line = |line: &str| match line.split_once(" = { ") {
        Some((name, rest)) if KEYED.split(' ').any(|keyed| keyed == name) => {
            format!("{name} = {{ replicas = {replicas}, {rest}\n")
        }
        Some((name, _)) if only_keyed && !["a", "b", "periodic"].contains(&name) => String::new(),
        _ => format!("{line}\n"),
    };
    GENERAL.lines().map(line).collect()
}

/// Houses with outages, which the filler has rows to make up for.
fn presence_with(replicas: Option<usize>) -> String {
    let text = TINY.replace("houses = 2", "houses = 7").replace("[stages.filler]", "[stages.filler]\ngap = '2h'");
    let with = |text: String, stage: &str| match replicas {
        Some(count) => text.replace(&format!("[stages.{stage}]"), &format!("[stages.{stage}]\nreplicas = {count}")),
        None => text,
    };
    ["filler", "preprocessor", "trainer", "evaluator"].into_iter().fold(text, with)
}

/// By stage and port.
type Sent = BTreeMap<(String, String), Vec<Record>>;

/// Adds what other stages get of these records. Trainers show in what the comparator makes of their answers.
fn add(sent: &mut Sent, plan: &Plan, outlet: OutletId, records: &[Record]) {
    let (node, port) = (&plan.nodes[outlet.node], &plan.outlet(outlet).port);
    if plan.named(&node.stage).contains(&outlet.node) && !["batches", "answers"].contains(&port.as_str()) {
        sent.entry((node.stage.clone(), port.clone())).or_default().extend_from_slice(records);
    }
}

fn sent(plan: &Plan, results: &Results) -> Sent {
    let mut sent = Sent::new();
    plan.outlets().zip(&results.0).for_each(|(outlet, records)| add(&mut sent, plan, outlet, records));
    sent
}

fn assert_same(ours: &Sent, theirs: &Sent, case: &str) {
    assert!(ours.keys().eq(theirs.keys()));
    // As bytes, NaN equals itself.
    let data = |own: &Record| postcard::to_vec(&(&own.key, own.time, &own.values)).unwrap();
    for (port, records) in ours {
        assert!(records.iter().map(data).eq(theirs[port].iter().map(data)), "{port:?} differs with {case}");
    }
}

fn effects(Results(_, effects): &Results) -> Vec<String> {
    let mut all: Vec<_> = effects.values().flatten().map(|effect: &Effect| format!("{effect:?}")).collect();
    all.sort();
    all
}

#[test]
fn the_general_kinds_send_the_same_records_in_the_same_order() {
    (0..4 * effort()).into_par_iter().for_each(|seed| {
        let ((desk, alone), replicas) = (general(seed), [2, 5][seed as usize % 2]);
        let shared = plan(&general_with(replicas, false), desk.path(""));
        let (expected, results) = (run(&alone, None, 0.0), run(&shared, Some(seed), 0.01));
        assert_same(&sent(&shared, &results), &sent(&alone, &expected), &format!("seed {seed}"));
        assert_eq!(effects(&results), effects(&expected));
    });
}

#[test]
fn so_do_the_presence_stages() {
    let [alone, shared] = [None, Some(3)].map(|replicas| plan(&presence_with(replicas), ""));
    let (expected, results) = (run(&alone, None, 0.0), run(&shared, Some(1), 0.02));
    assert_eq!(effects(&results), effects(&expected));
    let expected = sent(&alone, &expected);
    let rows = |stage: &str| expected[&(stage.into(), "rows".into())].len();
    assert!(rows("filler") > rows("aggregator"));
    assert_same(&sent(&shared, &results), &expected, "3 replicas");
}

/// Runs each plan until its time, and hands over to the next as an edit does. Records of one time are put in the order
/// of their keys, since an edit lets go of those that a gatherer holds.
fn relay(plans: &[(Plan, Time)]) -> Sent {
    let (registry, mut sent, mut former) = (mlflow_iot::registry(), Sent::new(), None::<(&Plan, Vec<_>)>);
    for (plan, until) in plans {
        let (group, outlets) = (Vec::from_iter(0..plan.nodes.len()), Vec::from_iter(plan.outlets()));
        let mut dataflow = Dataflow::open(plan, &registry, &group, &outlets).unwrap();
        if let Some((old, snapshots)) = &former {
            let heritage = |node: &usize| {
                let forebear = old.counterpart(plan, *node)?;
                let snapshots = old.replicas(forebear).iter().map(|own| &snapshots[*own]).collect();
                Some((*node, Heritage { forebear, snapshots, shelved: None }))
            };
            dataflow.inherit(plan, old, &group.iter().filter_map(heritage).collect()).unwrap();
        }
        dataflow.until = *until;
        while dataflow.step(&mut || true).unwrap() {}
        dataflow.release();
        while dataflow.step(&mut || true).unwrap() {}
        dataflow.exits.iter().for_each(|exit| add(&mut sent, plan, exit.outlet, &exit.records));
        former = Some((plan, dataflow.save().unwrap()));
    }
    sent.values_mut().for_each(|records| records.sort_by_key(|record| (record.time, record.key.clone())));
    sent
}

/// Changes the number of replicas four times, at times of the `source`'s records.
fn assert_edits_change_nothing(with: impl Fn(usize) -> Plan, source: (&str, &str), later: Span, case: &str) {
    let expected = relay(&[(with(1), Time::END)]);
    let records = &expected[&(source.0.into(), source.1.into())];
    let until = |fifth: usize| records.get(fifth * records.len() / 5).map_or(Time::END, |own| own.time + later);
    let plans: Vec<_> = [1, 3, 3, 2, 1].into_iter().zip(1..).map(|(count, at)| (with(count), until(at))).collect();
    assert_same(&relay(&plans), &expected, case);
}

#[test]
fn each_key_keeps_its_state_when_the_number_changes() {
    (0..4 * effort()).into_par_iter().for_each(|seed| {
        let (desk, _) = general(seed);
        let with = |replicas| plan(&general_with(replicas, true), desk.path(""));
        assert_edits_change_nothing(with, ("a", "out"), Span::ZERO, &format!("seed {seed}"));
    });
    // Only a replay waits for advice, which an edit does not allow for.
    let with = |replicas| plan(&presence_with(Some(replicas)).replace("feedback = [\"comparator\"]", ""), "");
    assert_edits_change_nothing(with, ("aggregator", "rows"), Span::seconds(1), "the presence stages");
}

#[test]
fn a_run_has_the_same_digest_and_counts_on_both_transports() {
    let desk = Desk::with(&presence_with(None));
    let alone = desk.run("alone", "");
    for (replicas, transport) in [(1, "mqtt"), (2, "zenoh"), (2, "mqtt"), (5, "zenoh"), (5, "mqtt")] {
        desk.write("pipeline.toml", presence_with(Some(replicas)));
        let out = format!("{transport}-{replicas}");
        let shared = desk.run(&out, &format!("--transport {transport}"));
        for key in ["digest", "stages", "houses", "lost"] {
            assert_eq!(shared[key], alone[key], "{key} of {out}");
        }
        assert_eq!(desk.rounds(&out), desk.rounds("alone"));
        assert_eq!(shared["processes"].get(format!("trainer.lr.{replicas}")).is_some(), replicas > 1);
    }
    assert!(desk.succeed("graph pipeline.toml").contains("← examples from preprocessor, advice fed"));
    assert!(desk.succeed("tap mqtt-5 --count 1").contains("minute_of_week"));
}

#[test]
fn the_replicas_of_a_sink_have_one_digest() {
    let (desk, _) = general(0);
    let digest = |replicas: usize| {
        let sink = format!("discard = {{ inputs = ['a'], replicas = {replicas} }}");
        desk.write(
            "pipeline.toml",
            format!("[stages]\na = {{ kind = 'file_source', path = 'a.jsonl', key = 'room' }}\n{sink}"),
        );
        desk.run(&format!("out-{replicas}"), "")["stages"]["discard"].clone()
    };
    assert_eq!(digest(3), digest(1));
}

#[test]
fn a_stage_that_cannot_have_replicas_says_why() {
    let refusal = |text: String| {
        let (desk, _) = general(0);
        desk.write("pipeline.toml", text);
        desk.fail("check pipeline.toml", 2)
    };
    for (stage, count, reason) in [
        ("aggregator", 2, "one stream of all houses"),
        ("batcher", 2, "learns from the rows of all houses"),
        ("comparator", 2, "lends the shared model"),
        ("gateway", 2, "giving them to homes"),
        ("filler", 0, "from 1 to 64"),
        ("filler", 65, "from 1 to 64"),
    ] {
        let table = format!("[stages.{stage}]");
        let said = refusal(TINY.replace(&table, &format!("{table}\nreplicas = {count}")));
        assert!(said.contains(reason) && said.contains(&format!("replicas = {count}")), "{said}");
    }
    for (stage, reason) in [("distinct", "each key apart"), ("older", "the stages of a loop")] {
        let said = refusal(GENERAL.replace(&format!("{stage} = {{"), &format!("{stage} = {{ replicas = 2,")));
        assert!(said.contains(reason), "{said}");
    }
    let said = refusal("[stages.mqtt_source]\nbroker = '127.0.0.1:1'\ntopics = ['a']\nreplicas = 2".into());
    assert!(said.contains("without a `share`"), "{said}");
}
