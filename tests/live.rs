//! A live pipeline on Mosquitto, with a step of one second.

use std::collections::BTreeMap;
use std::process::Stdio;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::{self, JoinHandle};
use std::time::{Duration, UNIX_EPOCH};

use crate::support::{
    Desk, Row, Started, free_port, get, mosquitto, mqtt_connect, mqtt_publish as publish, signal, wait_until,
};

pub fn now() -> i64 {
    UNIX_EPOCH.elapsed().unwrap().as_secs() as i64
}

/// What the sensors say at a second. It follows no period, so a reading in the wrong place shows.
pub fn is_present(second: i64) -> bool {
    flow::Seed(0).numbered((second / 2) as u64).0.is_multiple_of(2) == (second % 2 == 0)
}

struct Home {
    desk: Desk,
    port: u16,
    _broker: Started,
}

/// Sensors in houses `a` and `b` that report once a second, until they are dropped.
struct Sensors(Arc<AtomicBool>, Option<JoinHandle<()>>);

impl Drop for Sensors {
    fn drop(&mut self) {
        self.0.store(true, Ordering::Relaxed);
        self.1.take().map(JoinHandle::join);
    }
}

impl Home {
    fn new() -> Self {
        let port = free_port();
        let desk = Desk::with(&include_str!("live.toml").replace("PORT", &port.to_string()));
        Self { _broker: mosquitto(&desk, port, "allow_anonymous true"), desk, port }
    }

    fn edit(&self, old: &str, new: &str) {
        assert!(self.desk.read("pipeline.toml").contains(old));
        self.desk.write("pipeline.toml", self.desk.read("pipeline.toml").replace(old, new));
    }

    fn start(&self) -> Started {
        let mut run = self.desk.start("out", "");
        wait_until("it listens", || {
            assert!(run.0.try_wait().unwrap().is_none(), "{}", self.desk.read("out.log"));
            self.desk.read("out.log").contains("Listening to")
        });
        run
    }

    fn sensors(&self) -> Sensors {
        let (stop, mut stream, mut second) =
            (Arc::new(AtomicBool::new(false)), mqtt_connect(self.port, None).unwrap(), now());
        let is_stopped = stop.clone();
        let report = move || {
            while !is_stopped.load(Ordering::Relaxed) {
                second += 1;
                wait_until("the next second", || now() >= second);
                let (present, warmth) = (is_present(second), 20 + u8::from(is_present(second)));
                for topic in ["a/sensor", "b/sensor"] {
                    publish(
                        &mut stream,
                        topic,
                        &format!(r#"{{"at": {second}, "temperature": {warmth}, "occupancy": {present}}}"#),
                    );
                }
            }
        };
        Sensors(stop, Some(thread::spawn(report)))
    }

    /// Waits until a house has a prediction for a second from now, and gives all of its predictions by the second.
    fn served(&self, house: &str) -> BTreeMap<i64, Row> {
        let (wanted, mut rows) = (now() + 1, BTreeMap::new());
        wait_until("a prediction comes", || {
            thread::sleep(Duration::from_millis(200));
            self.desk.succeed("report out");
            rows = self
                .desk
                .predictions("out")
                .into_iter()
                .filter(|row| row.house == house)
                .map(|row| (row.second, row))
                .collect();
            rows.range(wanted..).next().is_some()
        });
        rows
    }
}

fn stop(mut run: Started) {
    signal(run.0.id(), "TERM");
    assert_eq!(run.end(), Some(0));
}

fn assert_whole(rows: &BTreeMap<i64, Row>, earlier: &BTreeMap<i64, Row>) {
    assert!(
        rows.keys().copied().eq(*earlier.keys().next().unwrap()..=*rows.keys().last().unwrap()),
        "{:?}",
        rows.keys()
    );
    assert!(rows.iter().all(|(second, row)| row.label == Some(is_present(*second))), "{rows:?}");
    assert!(earlier.iter().all(|(second, row)| rows[second] == *row), "{earlier:?} became {rows:?}");
}

#[test]
fn no_reading_is_lost_and_no_prediction_changes_through_kills_and_downtime() {
    let home = Home::new();
    let (run, _sensors) = (home.start(), home.sensors());
    let early = home.served("a");
    for name in ["gateway", "evaluator", "batcher", "comparator", "gateway"] {
        wait_until("it runs", || run.child(name).inspect(|id| signal(*id, "KILL")).is_some());
        thread::sleep(Duration::from_millis(700));
    }
    let middle = home.served("a");
    drop(run);
    thread::sleep(Duration::from_secs(4));
    let run = home.start();
    let late = home.served("a");
    assert_whole(&middle, &early);
    assert_whole(&late, &middle);

    let trainers = ["trainer.lr", "trainer.tree"].map(|name| run.child(name).unwrap());
    trainers.iter().for_each(|id| signal(*id, "STOP"));
    thread::sleep(Duration::from_secs(9));
    assert_whole(&home.served("a"), &late);
    trainers.iter().for_each(|id| signal(*id, "CONT"));
}

#[test]
fn an_edit_keeps_what_still_applies_and_says_what_starts_afresh() {
    let home = Home::new();
    let (run, _sensors) = (home.start(), home.sensors());
    let before = home.served("a");
    stop(run);
    let rounds = home.desk.rounds("out");
    home.edit(r#"a = ["a/+"]"#, r#"a = ["a/+"], b = ["b/+"]"#);
    home.edit(r#"models = ["lr", "tree"]"#, "models = [\"knn\", \"lr\"]\nlr = { c = 5.0 }\nprocess = \"all\"");
    let run = home.start();
    let told = home.desk.read("out.log");
    let lines = [
        "learnt: gateway, preprocessor, batcher, comparator, evaluator\n",
        "afresh: trainer.lr\n",
        "New: trainer.knn\n",
        "Gone: trainer.tree\n",
    ];
    assert!(lines.iter().all(|line| told.contains(line)), "{told}");
    home.served("b");
    assert_whole(&home.served("a"), &before);
    let of_a =
        |rounds: &[serde_json::Value]| rounds.iter().rfind(|round| round["house"] == "a").unwrap()["rows"].as_u64();
    let later = home.desk.rounds("out");
    assert!(later[..rounds.len()] == rounds && of_a(&later) > of_a(&rounds));
    stop(run);

    home.edit(r#"kind = "reading" }"#, r#"kind = "reading" }, { make = "clock" }"#);
    let run = home.start();
    assert!(home.desk.read("out.log").contains("learnt: gateway\n  Starts afresh: preprocessor, batcher,"));
    let rows = home.served("a");
    assert!(rows.values().is_sorted_by_key(|row| row.round) && before.iter().all(|(second, row)| rows[second] == *row));
    assert_eq!(home.desk.files("out/state").iter().filter(|file| file.ends_with("batcher/checkpoint")).count(), 1);
    stop(run);

    // Undone, the edit has cost no history, and new names change nothing.
    home.edit(r#", { make = "clock" }"#, "");
    home.edit("\"batcher\"", "\"rounds\"");
    home.edit("[stages.batcher]", "[stages.rounds]\nkind = \"batcher\"");
    let (_run, known) = (home.start(), home.desk.rounds("out").len());
    assert!(
        home.desk.read("out.log").contains("had learnt before: preprocessor, rounds,"),
        "{}",
        home.desk.read("out.log")
    );
    wait_until("it trains again", || {
        home.desk.rounds("out")[known..]
            .iter()
            .any(|round| round["house"] == "a" && round["rows"].as_u64() > of_a(&later))
    });
    assert!(home.desk.rounds("out").iter().filter_map(|round| round["round"].as_u64()).is_sorted_by(|a, b| a < b));
}

#[test]
fn each_house_keeps_its_model_when_the_number_of_replicas_changes() {
    let home = Home::new();
    home.edit(r#"a = ["a/+"]"#, r#"a = ["a/+"], b = ["b/+"]"#);
    for stage in ["preprocessor", "trainer", "evaluator"].map(|stage| format!("[stages.{stage}]")) {
        home.edit(&stage, &format!("{stage}\nreplicas = 2"));
    }
    let (mut run, _sensors) = (home.start(), home.sensors());
    let mut before = ["a", "b"].map(|house| home.served(house));
    for (old, new) in [(2, 3), (3, 1)] {
        stop(run);
        home.edit(&format!("replicas = {old}"), &format!("replicas = {new}"));
        run = home.start();
        let told = home.desk.read("out.log");
        let kept = "learnt: gateway, preprocessor, batcher, trainer.lr, trainer.tree, comparator, evaluator\n";
        assert!(told.contains(kept) && !told.contains("Gone") && !told.contains("New"), "{told}");
        let after = ["a", "b"].map(|house| home.served(house));
        after.iter().zip(&before).for_each(|(after, before)| assert_whole(after, before));
        assert_eq!(run.child("evaluator.3").is_some(), new == 3);
        before = after;
    }
}

#[test]
fn health_follows_the_broker_and_the_run_lives_beside_its_pipeline() {
    let (desk, port, http) = (Desk::empty(), free_port(), free_port());
    desk.write("flat/home.toml", include_str!("live.toml").replace("PORT", &port.to_string()));
    let run =
        Started(desk.command(&format!("run flat/home.toml --listen {http}")).stderr(Stdio::null()).spawn().unwrap());
    wait_until("it starts", || desk.path("flat/runs/home/state").exists());
    wait_until("it misses its broker", || {
        get(http, "localhost", "/health") == (503, "gateway is not connected\n".into())
    });
    let _broker = mosquitto(&desk, port, "allow_anonymous true");
    wait_until("it is well", || get(http, "localhost", "/health").0 == 200);
    stop(run);
    assert!(desk.path("flat/runs/home/report.html").exists());
}

#[test]
fn the_links_of_an_idle_dataflow_are_nearly_silent() {
    let home = Home::new();
    let source = format!("[stages.mqtt_source]\nbroker = 'mqtt://127.0.0.1:{}'\ntopics = ['#']\n", home.port);
    // Its watermarks come back to the process that makes them.
    let rest = "process = 'ends'\n[stages.filter]\ninputs = ['mqtt_source']\nkeep = 'true'\n\
        [stages.discard]\ninputs = ['filter']\nprocess = 'ends'";
    home.desk.write("pipeline.toml", source + rest);
    let run = home.start();
    thread::sleep(Duration::from_secs(2));
    stop(run);
    home.desk.succeed("report out");
    let summary = home.desk.summary("out");
    let messages = summary["links"][0]["control_messages"].as_f64().unwrap();
    assert!(messages < 50.0 * summary["seconds"].as_f64().unwrap(), "{messages}");
}

#[test]
fn rejects_stay_within_the_retention_and_an_idle_pipeline_writes_nothing() {
    let home = Home::new();
    home.edit("[stages.gateway]", "retention_mb = 1\n[stages.gateway]");
    home.edit("step = \"1s\"", "step = \"1h\"");
    let (run, mut stream) = (home.start(), mqtt_connect(home.port, None).unwrap());
    (0..900).for_each(|_| publish(&mut stream, "a/sensor", &"x".repeat(4000)));
    publish(&mut stream, "a/sensor", &"[".repeat(3 << 20));
    wait_until("all are rejected", || home.desk.succeed("report out").contains("rejected: 901 "));
    stop(run);
    home.desk.succeed("report out");
    let rejects = home.desk.read("out/rejects.jsonl");
    assert!((500_000..1_010_000).contains(&rejects.len()) && rejects.lines().last().unwrap().contains("limit of 1 MB"));

    let _run = home.start();
    let changes = || {
        home.desk
            .files("out")
            .into_iter()
            .map(|file| file.metadata().and_then(|file| file.modified()).ok())
            .collect::<Vec<_>>()
    };
    wait_until("nothing is written for three seconds", || {
        let before = changes();
        thread::sleep(Duration::from_secs(3));
        changes() == before
    });
}

#[test]
fn a_live_pipeline_is_checked_without_its_broker_and_never_shows_a_password() {
    let text = include_str!("live.toml").replace("PORT", "1");
    let desk = Desk::with(&text);
    assert!(desk.succeed("graph pipeline.toml").contains("advice fed back from comparator"));
    assert!(desk.fail("datasets export pipeline.toml --to rows.csv", 1).contains("is live"));
    assert!(
        !Desk::with(&text.replace("127.0.0.1", "me:hunter2@hub")).fail("check pipeline.toml", 2).contains("hunter2")
    );
    for (line, expected) in [
        ("broker_password = 'hunter2'", "pipeline.toml:4 "),
        ("latenes = '1s'", "`lateness`?"),
        ("broker_ca = 'gone'", "mqtts://"),
    ] {
        let errors = Desk::with(&text.replace("time = \"at\"", line)).fail("check pipeline.toml", 2);
        assert!(errors.contains(expected) && !errors.contains("hunter2"), "{errors}");
    }
    assert!(Desk::with(&text.replace("a/+", "a/#/b")).fail("check pipeline.toml", 2).contains("`houses` must be"));
}

#[test]
fn federated_homes_go_on_learning_while_another_home_or_the_hub_is_silent() {
    let home = Home::new();
    let hosts = "[hosts]\ncloud.address = 'cloud:7447'\nalder.houses = ['a']\nbirch.houses = ['b']\n";
    let gateway =
        home.desk.read("pipeline.toml").split("\n\n").next().unwrap().replace("stages.gateway", "stages.federated");
    let others = "every = '2s'\nbatcher.folds = 2\ntrainer.min_rows = 2\naverager.min_homes = 1";
    home.desk.write("pipeline.toml", format!("{hosts}{gateway}\n{others}"));
    home.edit(r#"a = ["a/+"]"#, r#"a = ["a/+"], b = ["b/+"]"#);
    let (run, _sensors) = (home.start(), home.sensors());
    let count = |stage: &str, what: &str| {
        thread::sleep(Duration::from_millis(200));
        home.desk.succeed("report out");
        home.desk.summary("out")["stages"][format!("federated/{stage}")][what].as_u64().unwrap_or(0)
    };
    let tell = |names: &[&str], word| names.iter().for_each(|name| signal(run.child(name).unwrap(), word));
    let (early, birch) = (home.served("b"), ["federated-serve@birch", "federated-learn@birch"]);

    tell(&birch, "STOP");
    let taken = count("trainer", "averages");
    wait_until("the other home takes new averages", || count("trainer", "averages") >= taken + 6);
    tell(&birch, "CONT");

    tell(&["averager@cloud"], "STOP");
    let round = |rows: BTreeMap<i64, Row>| rows.last_key_value().unwrap().1.round;
    let (before, heard) = (round(home.served("a")), count("averager", "updates"));
    wait_until("newer models serve", || round(home.served("a")) >= before + 2);
    tell(&["averager@cloud"], "CONT");
    wait_until("the hub hears what it missed", || count("averager", "updates") >= heard + 4);
    assert_whole(&home.served("b"), &early);
}

#[test]
fn an_edit_can_move_a_sink_that_has_a_login() {
    let (home, port) = (Home::new(), free_port());
    let mut login = std::process::Command::new("mosquitto_passwd");
    assert!(login.args(["-b", "-c"]).arg(home.desk.path("logins")).args(["me", "pw"]).status().unwrap().success());
    let _guarded = mosquitto(&home.desk, port, "password_file logins");
    let sink =
        format!("kind = 'mqtt_sink'\ninputs = ['gateway']\ntopic = 'rows'\nbroker = 'mqtt://me:pw@127.0.0.1:{port}'");
    home.edit("[stages.evaluator]", &format!("[stages.sink]\n{sink}\n[stages.evaluator]"));
    let _sensors = home.sensors();
    for host in ["127.0.0.1", "localhost"] {
        home.edit("pw@127.0.0.1", &format!("pw@{host}"));
        let (run, mut reader) = (home.start(), std::process::Command::new("mosquitto_sub"));
        reader.args(format!("-h 127.0.0.1 -p {port} -u me -P pw -t rows -C 1 -W 100").split(' '));
        assert!(String::from_utf8_lossy(&reader.output().unwrap().stdout).contains("temperature"));
        stop(run);
    }
}
