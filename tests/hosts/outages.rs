//! Four hosts in network namespaces, with 20 ms of delay each way and 1% of packets lost.

use std::collections::BTreeMap;
use std::io::Write;
use std::process::{Command, Stdio};
use std::thread;
use std::time::{Duration, Instant};

use super::network::Network;
use super::{Site, placed};
use crate::live::{is_present, now};
use crate::support::{Desk, Row, Started, TINY, signal, wait_until};

const PARTITION: Duration = Duration::from_secs(60);

fn network() -> Option<Network> {
    Some(Network::new(&["cloud", "trainers", "alder!", "birch!"], 20, 0.01))
}

/// As if its power had failed.
fn kill(mut node: Started) {
    let children = node.children();
    node.0.kill().unwrap();
    children.iter().for_each(|(id, _)| signal(id, "KILL"));
}

fn replay_through_faults(transport: &str) {
    let site = Site::new(&placed("10.99.0.1:7447", "10.99.0.2:7447"), network());
    let (network, options) = (site.network.as_ref().unwrap(), format!("--transport {transport} --speed 12000"));
    let start = |host| site.start("node", host, &options);
    let [alder, trainers] = ["alder", "trainers"].map(start);
    site.wait_for("alder", "Cannot reach `cloud` at 10.99.0.1:7447");
    let [cloud, birch] = ["cloud", "birch"].map(start);
    wait_until("a round is held", || !site.desk.rounds("cloud").is_empty());

    network.cut("alder");
    let cut = Instant::now();
    kill(trainers);
    let trainers = start("trainers");
    site.wait_for("cloud", "`alder` has fallen silent");
    let top = site.desk.succeed("top cloud");
    assert!(top.contains("silent for") && top.contains("trainer.tree") && top.contains("simulated-01"), "{top}");
    kill(cloud);
    let cloud = start("cloud");
    thread::sleep(PARTITION.saturating_sub(cut.elapsed()));
    let (held, plain) = (site.desk.rounds("cloud").len(), Desk::with(TINY).run("out", ""));
    network.mend("alder");

    site.finish([("cloud", cloud), ("alder", alder), ("birch", birch), ("trainers", trainers)]);
    let summary = site.desk.summary("cloud");
    assert!(held < site.desk.rounds("cloud").len(), "the replay ended before the partition");
    for key in ["digest", "rows", "rounds", "lost"] {
        assert_eq!(summary[key], plain[key], "{key}");
    }
    let from_home = summary["links"].as_array().unwrap().iter().find(|link| link["port"] == "rows").unwrap();
    assert!(from_home["rtt_us"]["p50"].as_u64() >= Some(40_000), "{from_home}");
}

#[test]
fn a_replay_over_zenoh_ends_as_a_local_one_after_a_partition_and_killed_hosts() {
    replay_through_faults("zenoh");
}

#[test]
fn a_replay_over_mqtt_ends_as_a_local_one_after_a_partition_and_killed_hosts() {
    replay_through_faults("mqtt");
}

/// A home's own broker, and a sensor that reports to it once a second for as long as that lives.
fn sensor(site: &Site, home: &str) -> [Started; 2] {
    let mut broker = Command::new("mosquitto");
    broker.args(["-c", "home.conf"]).current_dir(site.desk.path(""));
    let mut client = Command::new("sh");
    client.args(["-c", "until mosquitto_pub -t up -n; do sleep 0.1; done; exec mosquitto_pub -q 1 -l -t house/sensor"]);
    let start = |command| Started(site.on(home, command).stdin(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap());
    let [broker, mut client] = [broker, client].map(start);
    let mut input = client.0.stdin.take().unwrap();
    thread::spawn(move || {
        (now() + 1..).try_for_each(|second| {
            wait_until("the next second", || now() >= second);
            let (present, warmth) = (is_present(second), 20 + u8::from(is_present(second)));
            writeln!(input, r#"{{"at": {second}, "temperature": {warmth}, "occupancy": {present}}}"#)
        })
    });
    [broker, client]
}

fn served(site: &Site, folder: &str, house: &str) -> BTreeMap<i64, Row> {
    thread::sleep(Duration::from_millis(300));
    site.desk.succeed(&format!("report {folder}"));
    site.desk.predictions(folder).into_iter().filter(|row| row.house == house).map(|row| (row.second, row)).collect()
}

fn wait_until_served(site: &Site, house: &str) -> BTreeMap<i64, Row> {
    let wanted = now();
    wait_until(&format!("{house} has a prediction"), || served(site, "cloud", house).range(wanted..).next().is_some());
    served(site, "cloud", house)
}

/// With `is_edge`, a home runs all but the trainers and the comparator. Otherwise it runs only its gateway.
fn live_through_an_outage(transport: &str, is_edge: bool) {
    let mut stages = include_str!("../live.toml").replace("PORT", "1883");
    stages = stages.replace("houses = { a = [\"a/+\"] }", "topics = ['house/+']\nper_home = true");
    for stage in ["preprocessor", "batcher", "evaluator"].into_iter().filter(|_| is_edge) {
        stages = stages.replace(&format!("[stages.{stage}]"), &format!("[stages.{stage}]\nper_home = true"));
    }
    let hosts = "[hosts]\ncloud.address = '10.99.0.1:7447'\nalder.houses = ['a']\n";
    let site = Site::new(&format!("{hosts}{stages}"), network());
    site.desk.write("home.conf", "user root\nlistener 1883 127.0.0.1\nallow_anonymous true\n");
    let (network, _sensors) = (site.network.as_ref().unwrap(), ["alder", "birch"].map(|home| sensor(&site, home)));
    let start = |host| site.start("node", host, &format!("--transport {transport}"));
    let [mut cloud, _alder] = ["cloud", "alder"].map(start);
    site.wait_for("cloud", "`alder` has joined");
    let first = wait_until_served(&site, "a");

    // A home is added, of which the first knows nothing.
    network.cut("alder");
    let cut = Instant::now();
    signal(cloud.0.id(), "TERM");
    assert_eq!(cloud.end(), Some(0));
    site.desk.write("pipeline.toml", format!("{hosts}birch.houses = ['b']\n{stages}"));
    site.certify();
    let _later = ["cloud", "birch"].map(start);
    site.wait_for("cloud", "`birch` has joined");
    while cut.elapsed() < PARTITION {
        wait_until_served(&site, "b");
        thread::sleep(Duration::from_secs(5));
    }
    let (before, at_home) = (served(&site, "cloud", "a"), site.desk.succeed("top alder"));
    let last = before.keys().last().unwrap();
    assert!(*last < now() - 55);
    if is_edge {
        let line = at_home.lines().find(|line| line.starts_with("evaluator")).unwrap();
        let taken: usize = line.split_whitespace().nth(1).unwrap().parse().unwrap();
        assert!(taken > before.len() + 55, "{at_home}");
    }
    network.mend("alder");

    let rows = wait_until_served(&site, "a");
    assert!(rows.keys().copied().eq(*first.keys().next().unwrap()..=*rows.keys().last().unwrap()), "{:?}", rows.keys());
    let wrong = rows.values().filter(|row| row.label != Some(is_present(row.second))).count();
    assert_eq!((wrong, &site.desk.summary("cloud")["rejected"]), (0, &0.into()));
}

#[test]
fn a_live_home_that_is_cut_off_delays_no_other_and_loses_nothing() {
    live_through_an_outage("mqtt", false);
}

#[test]
fn a_live_home_with_its_own_evaluator_keeps_predicting_while_it_is_cut_off() {
    live_through_an_outage("zenoh", true);
}
