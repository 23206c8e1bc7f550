//! Real processes that are killed, stalled and stopped, and disks that are damaged.

use std::time::Duration;

use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};

use crate::support::{Desk, Random, Started, TINY, free_port, is_alive, mosquitto, signal, simulated, wait_until};

/// At this speed, [`TINY`] has its first round after a second, and ends after six.
const SLOW: &str = "--speed 43200";

fn start_slowly(desk: &Desk, options: &str) -> Started {
    let run = desk.start("out", &format!("{SLOW} {options}"));
    wait_until("a model serves", || {
        desk.rounds("out").iter().any(|round| round["house"].is_string() && round["file"].is_string())
    });
    run
}

fn assert_as_if_undisturbed(desk: &Desk) {
    let (summary, calm) = (desk.summary("out"), desk.run("calm", ""));
    for key in ["digest", "rows", "labelled_rows", "rounds", "mcc", "lost"] {
        assert_eq!(summary[key], calm[key], "{key}");
    }
    assert_eq!(desk.rounds("out"), desk.rounds("calm"));
}

fn survive_a_hundred_kills(transport: &str) {
    let (desk, mut random) = (Desk::with(&simulated(2, 14)), Random::seed_from_u64(1));
    let options = format!("--transport {transport} --speed 30000");
    let (mut run, mut kills) = (desk.start("out", &options), 0);
    while kills < 100 {
        std::thread::sleep(Duration::from_millis(random.random_range(0..400)));
        assert!(run.0.try_wait().unwrap().is_none(), "it ended after {kills} kills: {}", desk.read("out.log"));
        let children = run.children();
        let Some((child, _)) = children.choose(&mut random) else { continue };
        kills += 1;
        if kills % 15 == 0 {
            drop(run);
            wait_until("no stage outlives its supervisor", || !children.iter().any(|(id, _)| is_alive(*id)));
            run = desk.start("out", &options);
        } else {
            signal(run.child("(broker)").filter(|_| kills % 10 == 0).unwrap_or(*child), "KILL");
        }
    }
    drop(run);
    assert!(desk.rounds("out").len() > 2, "the kills met no work");
    assert!(desk.run("out", &format!("--transport {transport}"))["restarts"].as_u64().unwrap() > 50);
    assert_as_if_undisturbed(&desk);
}

#[test]
fn a_hundred_kills_change_nothing_over_zenoh() {
    survive_a_hundred_kills("zenoh");
}

#[test]
fn a_hundred_kills_change_nothing_over_mqtt() {
    survive_a_hundred_kills("mqtt");
}

#[test]
fn an_outside_broker_may_restart_and_a_stage_may_stall() {
    let (desk, port) = (Desk::with(TINY), free_port());
    let broker = mosquitto(&desk, port, "allow_anonymous true");
    let mut run = start_slowly(&desk, &format!("--broker 127.0.0.1:{port}"));
    let filler = run.child("filler").unwrap();
    signal(filler, "STOP");
    drop(broker);
    std::thread::sleep(Duration::from_secs(2));
    let _broker = mosquitto(&desk, port, "allow_anonymous true");
    signal(filler, "CONT");
    assert_eq!((run.end(), desk.summary("out")["restarts"].as_u64()), (Some(0), Some(0)));
    assert_as_if_undisturbed(&desk);
}

#[test]
fn a_stopped_run_can_be_read_and_is_continued_only_by_its_own_plan() {
    for name in ["INT", "TERM"] {
        let desk = Desk::with(TINY);
        let mut run = start_slowly(&desk, "");
        assert!(desk.fail("run pipeline.toml --out out", 2).contains("in use"));
        wait_until("predictions can be read", || {
            desk.succeed("report out").contains("So far") && !desk.predictions("out").is_empty()
        });
        let (early, children) = (desk.predictions("out"), run.children());
        signal(run.0.id(), name);
        assert!(run.end() == Some(130) && !children.iter().any(|(id, _)| is_alive(*id)));

        desk.write("other.toml", TINY.replace("folds = 2", "folds = 3"));
        assert!(desk.fail("run other.toml --out out", 2).contains("`folds` of `batcher` was 2"));
        desk.run("out", "--transport mqtt");
        assert_as_if_undisturbed(&desk);
        assert_eq!(desk.predictions("out")[..early.len()], early);
    }
}

/// Makes a process abort, as a fault of its own would, until the run's log shows `outcome`.
fn keep_failing(desk: &Desk, run: &Started, name: &str, outcome: &str) {
    let mut last = None;
    wait_until(outcome, || {
        let victim = run.child(name).filter(|id| last != Some(*id));
        let is_over = desk.read("out.log").contains(outcome);
        if let Some(id) = victim.filter(|_| !is_over) {
            signal(*last.insert(id), "ABRT");
        }
        is_over
    });
}

#[test]
fn a_stage_that_keeps_failing_fails_the_run_which_can_then_be_continued() {
    let desk = Desk::with(TINY);
    let mut run = start_slowly(&desk, "");
    keep_failing(&desk, &run, "filler", "`filler` failed 3 times at the same input: signal: 6");
    assert_eq!(run.end(), Some(1));
    desk.run("out", "");
    assert_as_if_undisturbed(&desk);
}

#[test]
fn a_trainer_that_keeps_failing_only_leaves_the_contest() {
    let desk = Desk::with(TINY);
    let mut run = start_slowly(&desk, "");
    keep_failing(&desk, &run, "trainer.lr", "the run goes on without it");
    assert_eq!((run.end(), desk.summary("out")["lost"].as_u64()), (Some(0), Some(0)));
    let rounds = desk.rounds("out");
    assert!(rounds.iter().any(|round| round["absent"]["lr"].is_string()));
    assert!(rounds.last().unwrap()["weights"]["lr"].is_null());
}

#[test]
fn a_torn_tail_is_repaired_and_other_damage_is_named() {
    let desk = Desk::with(TINY);
    let mut run = start_slowly(&desk, "");
    wait_until("predictions are logged", || !desk.files("out/results").is_empty());
    signal(run.0.id(), "TERM");
    run.end();
    for file in [desk.path("out/state/0/batcher/checkpoint"), desk.files("out/results").remove(0)] {
        let whole = std::fs::read(&file).unwrap();
        let mut damaged = whole.clone();
        damaged[whole.len() / 2] ^= 1;
        std::fs::write(&file, damaged).unwrap();
        let error = desk.fail(&format!("run pipeline.toml --out out {SLOW}"), 1);
        assert!(
            error.contains(file.strip_prefix(desk.path("")).unwrap().to_str().unwrap()) && error.contains("damaged"),
            "{error}"
        );
        std::fs::write(&file, [&whole[..], if file.extension().is_some() { &whole[..25] } else { &[] }].concat())
            .unwrap();
    }
    desk.run("out", "");
    assert_as_if_undisturbed(&desk);
}
