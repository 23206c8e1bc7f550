//! Homes that train their own models, and share only weights.

use std::collections::BTreeMap;
use std::time::Duration;

use flow::dataflow::Dataflow;
use flow::plan::{Plan, Surroundings, compile};
use flow::{Record, Span, Time};
use mlflow_iot::models::federated::Weights;
use serde::Deserialize;

use crate::support::{Desk, is_evening, log, mcc_of, signal, wait_until};

/// Two homes, of which one has two houses, on a few hundred rows.
pub const SMALL: &str = include_str!("federated.toml");

#[derive(Deserialize)]
enum Update {
    Waiting,
    Trained(Weights),
}

fn plan(desk: &Desk) -> Plan {
    let surroundings = Surroundings { folder: desk.path(""), ..Surroundings::default() };
    compile(&desk.read("pipeline.toml"), &surroundings, &mlflow_iot::registry()).unwrap_or_else(|all| panic!("{all}"))
}

/// All that the nodes of this name send on a port.
fn sent(plan: &Plan, name: &str, port: &str) -> Vec<Record> {
    let is_wanted = |id: &_| plan.outlet(*id).port == port && plan.named(name).contains(&id.node);
    let (outlets, mut all) = (Vec::from_iter(plan.outlets().filter(is_wanted)), Vec::new());
    Dataflow::drain::<flow::Error>(plan, &mlflow_iot::registry(), &outlets, |records, _| {
        all.extend(records);
        Ok(())
    })
    .unwrap();
    all
}

#[test]
fn each_average_is_that_of_the_latest_weights_that_the_houses_sent_since_the_one_before() {
    let desk = uneven_homes("trainer.models = ['mlp']");
    let plan = plan(&desk);
    let trained = |record: &Record| match record.values[0].unpack().unwrap() {
        Update::Trained(weights) => Some((record.time, record.key.clone(), weights)),
        Update::Waiting => None,
    };
    let updates: Vec<_> = sent(&plan, "trainer", "updates").iter().filter_map(trained).collect();
    let (mut since, mut checked, mut are_uneven) = (Time::START, 0, false);
    let mut bulletins = sent(&plan, "averager", "averages");
    // Every home is sent the same.
    bulletins.sort_by_key(|bulletin| bulletin.time);
    bulletins.dedup();
    for bulletin in bulletins {
        let (average, until): (Option<Weights>, Time) = bulletin.values[0].unpack().unwrap();
        let Some(average) = average else { continue };
        assert_eq!(until, bulletin.time + Span::hours(12));
        let parts = updates.iter().filter(|(time, ..)| (since..bulletin.time).contains(time));
        let latest: BTreeMap<_, _> = parts.map(|(_, house, weights)| (house, weights)).collect();
        let parts: Vec<_> = latest.into_values().collect();
        assert_eq!(average.examples, parts.iter().map(|part| part.examples).sum::<u32>());
        for (at, found) in average.parameters.iter().enumerate() {
            let share = |part: &&Weights| part.parameters[at] * part.examples as f32 / average.examples as f32;
            assert!((found - parts.iter().map(share).sum::<f32>()).abs() < 1e-5);
        }
        are_uneven |= parts.iter().any(|part| part.examples != parts[0].examples);
        (since, checked) = (bulletin.time, checked + 1);
    }
    assert!(checked >= 5 && are_uneven, "{checked}");
}

#[test]
fn nothing_but_weights_leaves_a_home_however_many_rows_it_has() {
    for step in ["20m", "4m"] {
        let desk = Desk::with(&(SMALL.replace("20m", step) + "trainer.models = ['lr']"));
        let (plan, summary) = (plan(&desk), desk.run("out", ""));
        let (links, mut crossing) = (plan.links().into_iter().zip(summary["links"].as_array().unwrap()), Vec::new());
        for (link, measured) in links.filter(|(link, _)| plan.nodes[link.from.node].host != plan.nodes[link.to].host) {
            let (outlet, host) = (plan.outlet(link.from), plan.nodes[link.from.node].host.as_deref().unwrap());
            crossing.push(format!("{host} {}", outlet.port));
            // A weight, a count, a mean and a deviation for each feature, and room for the rest of a record.
            let stream =
                &plan.outlet(plan.outlets().find(|id| plan.outlet(*id).port == "batches").unwrap()).schema.about.json();
            let most = 14 * stream["features"].as_array().unwrap().len() as u64 + 100;
            let [records, bytes] = ["records", "payload_bytes"].map(|key| measured[key].as_u64().unwrap());
            // In each of eight rounds, a home asks once and tells of up to two houses.
            assert!((5..=8 * 3).contains(&records) && bytes <= records * most, "{measured}");
        }
        crossing.sort();
        assert_eq!(crossing, ["alder updates", "birch updates", "cloud averages", "cloud averages"]);
    }
}

#[test]
fn a_plan_that_would_take_readings_out_of_a_home_is_refused() {
    for (added, complaint) in [
        ("trainer.host = 'cloud'", "`federated/trainer` would have the readings of `alder` on `cloud`"),
        ("batcher.host = 'cloud'", "`federated/batcher` would have the readings of `alder` on `cloud`"),
        ("gateway.per_home = false", "`federated/gateway` would have the readings of `alder` on `cloud`"),
        ("comparator.host = 'cloud'", "`federated/comparator` would have the readings of `alder` on `cloud`"),
        ("[stages.discard]\ninputs = ['federated.filler']", "`discard` would have the readings of `alder` on `cloud`"),
        (
            "[stages.merge]\ninputs = ['federated.gateway']\nper_home = true\n[stages.discard]\ninputs = ['merge']",
            "`discard` would have the readings of `alder` on `cloud`",
        ),
        ("trainer.per_home = false", "a federated trainer runs in each home"),
        ("trainer.models = ['forest']", "only they have weights to average"),
        ("trainer.feedback = []", "the one `averager` that reads this stage"),
        ("trainer.mlp.hidden = 0", "`hidden` of model `mlp` is 0"),
        ("averager.per_home = true", "one averager serves all homes"),
        ("averager.min_homes = 3", "from 1 to the number of homes, which is 2"),
    ] {
        let told = Desk::with(&format!("{SMALL}{added}")).fail("check pipeline.toml", 2);
        assert!(told.contains(complaint), "{added}: {told}");
    }
}

#[test]
fn predictions_may_leave_a_home_whose_evaluator_has_replicas() {
    let desk =
        Desk::with(&format!("{SMALL}evaluator.replicas = 2\n[stages.discard]\ninputs = ['federated.evaluator']"));
    desk.succeed("check pipeline.toml --set hosts.cloud.address=elsewhere:7447");
}

/// Homes whose rounds differ in time and number. One has no labels, one has a single class, and one comes months later.
fn uneven_homes(added: &str) -> Desk {
    let homes = "[hosts]\ncloud.address = 'cloud:7447'\nalder.houses = ['a', 'b']\nbirch.houses = ['c']\n\
        cedar.houses = ['unlabelled']\ndamson.houses = ['empty', 'late']";
    let desk =
        Desk::with(&format!("{homes}\n[stages.federated]\ndata = 'houses'\nstep = '20m'\nevery = '12h'\n{added}"));
    let labelled = log(|minute| Some(is_evening(minute)));
    let from = |minute: usize, count: usize| {
        let lines = labelled.lines().take(1).chain(labelled.lines().skip(1 + minute).take(count));
        lines.map(|line| format!("{line}\n")).collect::<String>()
    };
    desk.write("houses/a.csv", &labelled);
    desk.write("houses/b.csv", from(430, 3000));
    desk.write("houses/c.csv", from(1700, 5000));
    desk.write("houses/unlabelled.csv", log(|_| None));
    desk.write("houses/empty.csv", log(|_| Some(false)));
    desk.write("houses/late.csv", labelled.replace("2024-03", "2024-07"));
    desk
}

#[test]
fn uneven_homes_get_the_same_predictions_over_both_transports_and_through_kills() {
    let desk = uneven_homes("");
    let calm = desk.run("calm", "");
    let predictions = desk.predictions("calm");
    for house in ["a", "c", "late"] {
        assert!(mcc_of(predictions.iter().filter(|row| row.house == house)) > 0.7, "{house}");
    }
    assert_eq!((calm["lost"].as_u64(), calm["rejected"].as_u64()), (Some(0), Some(0)));

    let mut run = desk.start("out", "--transport mqtt --speed 1000000");
    wait_until("a home has trained", || !desk.rounds("out/homes/alder").is_empty());
    for name in
        ["averager@cloud", "federated-learn@alder", "averager@cloud", "federated-serve@birch", "federated-learn@birch"]
    {
        wait_until("it runs", || run.child(name).inspect(|id| signal(*id, "KILL")).is_some());
        std::thread::sleep(Duration::from_millis(100));
    }
    assert_eq!(run.end(), Some(0), "{}", desk.read("out.log"));
    let summary = desk.summary("out");
    assert!(summary["restarts"].as_u64().unwrap() >= 3);
    assert_eq!(summary["digest"], calm["digest"]);
}
