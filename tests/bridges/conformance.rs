//! What every source and every sink must do. To join, implement [`Server`] and [`Origin`] or [`Destination`], and call
//! [`check_source`] or [`check_sink`] from a test. The bridge's other end is an SQLite file.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use rand::{RngExt, SeedableRng};
use serde_json::{Value as Json, json};

use super::databases::{Database, Flavour};
use crate::support::{Desk, Random, Started, effort, signal};

/// The password in the stages that a server must turn away.
pub const WRONG_PASSWORD: &str = "not-the-password";
pub const FIELDS: [&str; 4] = ["n", "device", "value", "text"];
const BATCH: i64 = 200;
const TEXTS: [&str; 5] = ["plain", "'); DROP TABLE readings; --", "a/+/#/**/$*", "\"é\"\t\\ 温度\nnext", "{n} %s ? $1"];

/// What a connector promises about a message, whatever is killed or restarted.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Promise {
    Once,
    AtLeastOnce,
    /// What is sent during a break may be lost.
    WhileConnected,
}

/// An outside system that the test has started.
pub trait Server {
    /// Takes it down, or out of reach.
    fn stop(&mut self);

    /// Brings it back at the same address, with what it had stored.
    fn resume(&mut self);
}

pub trait Origin: Server {
    fn promise(&self) -> Promise;

    /// The tables of a pipeline in which the stage `source` sends the messages' fields.
    fn source(&self) -> String;

    /// The same with [`WRONG_PASSWORD`], if the system has logins.
    fn source_with_wrong_password(&self) -> Option<String> {
        None
    }

    /// Hands over messages through a client that is not ours. Each has a whole number `n`, a number `value`, and
    /// the texts `device` and `text`.
    fn publish(&mut self, messages: &[Json]);

    /// Hands over a message that cannot be parsed. Returns false if the system has no such thing.
    fn publish_garbage(&mut self) -> bool {
        false
    }
}

pub trait Destination: Server {
    fn promise(&self) -> Promise;

    /// The tables of a pipeline in which the stage `sink` writes what the stage `feed` sends: JSON messages with the
    /// fields that [`Origin::publish`] names.
    fn sink(&self) -> String;

    /// The same with [`WRONG_PASSWORD`], if the system has logins.
    fn sink_with_wrong_password(&self) -> Option<String> {
        None
    }

    /// All that has arrived so far, repeats included, as a client that is not ours reads it.
    fn received(&mut self) -> Vec<Json>;

    /// A field and a value for which the sink must reject a message, if there are any.
    fn unwelcome(&self) -> Option<(&'static str, Json)> {
        None
    }
}

/// Those with a negative number only probe whether the way is open.
pub fn message(n: i64) -> Json {
    let text = TEXTS[n.rem_euclid(TEXTS.len() as i64) as usize];
    json!({ "n": n, "device": format!("d{}", n.rem_euclid(3)), "value": n as f64 / 8.0, "text": text })
}

pub fn messages(numbers: std::ops::Range<i64>) -> Vec<Json> {
    numbers.map(message).collect()
}

/// A number may lose a fraction of zero on its way, or gain one.
pub fn is_same(one: &Json, other: &Json) -> bool {
    one == other || one.as_f64().is_some_and(|number| *other == number)
}

/// The topics and payloads that a subscriber has printed to the file `heard`, a line each.
pub fn heard(desk: &Desk) -> Vec<(String, String)> {
    let text = String::from_utf8_lossy(&std::fs::read(desk.path("heard")).unwrap()).into_owned();
    let lines = text.split_inclusive('\n').filter_map(|line| line.strip_suffix('\n')?.split_once(' '));
    lines.map(|(topic, payload)| (topic.into(), payload.into())).collect()
}

/// What was [`heard`]. Each message must have come on `out/{device}`.
pub fn on_their_topics(desk: &Desk) -> Vec<Json> {
    let read = |(topic, payload): (String, String)| {
        let message: Json = serde_json::from_str(&payload).unwrap();
        assert_eq!(topic.strip_prefix("out/"), message["device"].as_str());
        message
    };
    heard(desk).into_iter().map(read).collect()
}

/// A run of a pipeline, in a scratch folder of its own.
pub struct Bridge {
    pub run: Started,
    pub desk: Desk,
}

impl Bridge {
    pub fn start(pipeline: &str) -> Self {
        let desk = Desk::with(pipeline);
        Self { run: desk.start("out", ""), desk }
    }

    pub fn log(&self) -> String {
        self.desk.read("out.log")
    }

    /// Fails with the run's log if that ends first.
    pub fn wait_until(&mut self, what: &str, mut has_happened: impl FnMut(&Self) -> bool) {
        let began = Instant::now();
        while !has_happened(self) {
            let goes_on = self.run.0.try_wait().unwrap().is_none() && began.elapsed() < Duration::from_secs(90);
            assert!(goes_on, "waited in vain until {what}:\n{}\n{:?}", self.log(), self.rejects().first());
            std::thread::sleep(Duration::from_millis(20) + began.elapsed() / 20);
        }
    }

    /// Kills all its processes at once, and starts it again.
    pub fn crash(&mut self) {
        let children = self.run.children();
        self.run.0.kill().unwrap();
        children.iter().for_each(|(id, _)| signal(id, "KILL"));
        self.run.end();
        self.run = self.desk.start("out", "");
    }

    pub fn stop(&mut self) -> Option<i32> {
        signal(self.run.0.id(), "TERM");
        self.run.end()
    }

    pub fn restart_with(&mut self, pipeline: &str) {
        self.stop();
        self.desk.write("pipeline.toml", pipeline);
        self.run = self.desk.start("out", "");
    }

    pub fn rejects(&self) -> Vec<Json> {
        let texts = self.desk.files("out/state/rejects").into_iter().flat_map(std::fs::read_to_string);
        texts.flat_map(|text| text.lines().flat_map(serde_json::from_str).collect::<Vec<_>>()).collect()
    }
}

/// A bridge's two outside systems, of which one is on trial.
trait Ends {
    fn send(&mut self, messages: &[Json]);
    fn arrived(&mut self) -> Vec<Json>;
    fn server(&mut self) -> &mut dyn Server;
}

impl<T: Origin> Ends for (&mut T, Database) {
    fn send(&mut self, messages: &[Json]) {
        self.0.publish(messages);
    }

    fn arrived(&mut self) -> Vec<Json> {
        self.1.received()
    }

    fn server(&mut self) -> &mut dyn Server {
        self.0
    }
}

impl<T: Destination> Ends for (Database, &mut T) {
    fn send(&mut self, messages: &[Json]) {
        self.0.publish(messages);
    }

    fn arrived(&mut self) -> Vec<Json> {
        self.1.received()
    }

    fn server(&mut self) -> &mut dyn Server {
        self.1
    }
}

struct Trial<E> {
    bridge: Bridge,
    ends: E,
    promise: Promise,
    sent: i64,
    probes: i64,
    /// Messages before this one may have been lost.
    owed: i64,
}

impl<E: Ends> Trial<E> {
    fn begin(pipeline: &str, ends: E, promise: Promise) -> Self {
        let mut trial = Self { bridge: Bridge::start(pipeline), ends, promise, sent: 0, probes: 0, owed: 0 };
        trial.probe();
        trial.send();
        trial.settle("nothing has gone wrong", true);
        trial
    }

    fn send(&mut self) {
        self.sent += BATCH;
        self.ends.send(&messages(self.sent - BATCH..self.sent));
    }

    /// How often each message has arrived. None may have been changed or made up.
    fn counts(ends: &mut E) -> BTreeMap<i64, usize> {
        let mut counts = BTreeMap::new();
        for arrived in ends.arrived() {
            let n = arrived["n"].as_f64().unwrap_or_else(|| panic!("{arrived} has no number")) as i64;
            let sent = message(n);
            assert!(FIELDS.iter().all(|field| is_same(&arrived[field], &sent[field])), "{sent} arrived as {arrived}");
            *counts.entry(n).or_default() += 1;
        }
        counts
    }

    /// Waits until a new message comes through.
    fn probe(&mut self) {
        let (earlier, Self { bridge, ends, probes, .. }) = (self.probes, self);
        bridge.wait_until("a message comes through", |_| {
            *probes -= 1;
            ends.send(&[message(*probes)]);
            Self::counts(ends).range(..earlier).next().is_some()
        });
    }

    /// Waits for all that is owed, and for a further batch.
    fn settle(&mut self, when: &str, is_calm: bool) {
        if self.promise == Promise::WhileConnected && !is_calm {
            self.probe();
            self.owed = self.sent;
        }
        self.send();
        let (owed, Self { bridge, ends, .. }) = (self.owed..self.sent, &mut *self);
        let mut counts = BTreeMap::new();
        bridge.wait_until(&format!("{owed:?} have arrived when {when}"), |_| {
            counts = Self::counts(ends);
            owed.clone().all(|n| counts.contains_key(&n))
        });
        assert_eq!(counts.range(self.sent..).next(), None, "made up when {when}");
        let repeated =
            counts.iter().find(|(_, count)| **count > 1).filter(|_| is_calm || self.promise == Promise::Once);
        assert_eq!(repeated, None, "repeated when {when}");
    }

    /// Exactly one message is rejected, and those around it arrive.
    fn expect_a_reject(&mut self) {
        self.settle("a message was rejected", true);
        self.bridge.wait_until("the reject is written", |bridge| !bridge.rejects().is_empty());
        let rejects = self.bridge.rejects();
        assert!(rejects.len() == 1 && rejects[0]["reason"].as_str().is_some_and(|own| own.len() > 8), "{rejects:?}");
    }

    fn endure(mut self, is_sink: bool) {
        let (mut random, rejected) = (Random::seed_from_u64(8), self.bridge.rejects().len());
        for round in 0..4 * effort() as usize {
            let mut children = Vec::new();
            self.bridge.wait_until("its processes are back", |bridge| {
                children = bridge.run.children();
                children.len() >= 2
            });
            children.sort_by(|one, other| one.1.cmp(&other.1));
            let (victim, delay) = (children[round % children.len()].0, random.random_range(0..60));
            std::thread::scope(|scope| {
                scope.spawn(|| {
                    std::thread::sleep(Duration::from_millis(delay));
                    signal(victim, "KILL");
                });
                (0..3).for_each(|_| self.send());
            });
            self.settle("a process was killed", false);
        }
        self.send();
        self.bridge.crash();
        self.send();
        self.settle("all processes were killed", false);

        self.send();
        self.ends.server().stop();
        if is_sink {
            self.send();
        }
        std::thread::sleep(Duration::from_millis(300));
        self.ends.server().resume();
        self.settle("the server was restarted", false);

        // A server that is away at the start is waited for.
        self.ends.server().stop();
        self.bridge.crash();
        std::thread::sleep(Duration::from_millis(500));
        self.ends.server().resume();
        self.settle("the bridge started before its server", false);

        assert_eq!(self.bridge.stop(), Some(0), "{}", self.bridge.log());
        // A source that may miss messages during a break can say so.
        let is_gap = |reject: &Json| reject["reason"].as_str().is_some_and(|own| own.ends_with("lost on the way"));
        let mut rejects = self.bridge.rejects();
        rejects.retain(|reject| self.promise != Promise::WhileConnected || !is_gap(reject));
        // Where messages may come again, so may the one that was rejected.
        rejects.dedup_by(|one, other| self.promise != Promise::Once && one["text"] == other["text"]);
        assert_eq!(rejects.len(), rejected, "{rejects:?}");
    }
}

/// The run ends by itself, names the stage and the login, and leaves the password nowhere.
fn expect_refusal(pipeline: &str, stage: &str) {
    let mut bridge = Bridge::start(pipeline);
    let (status, log) = (bridge.run.end(), bridge.log());
    assert!(status == Some(1) && log.contains(&format!("`{stage}")), "{status:?}: {log}");
    assert!(["password", "credentials", "key"].iter().any(|word| log.contains(word)), "{log}");
    for path in bridge.desk.files("out").into_iter().chain([bridge.desk.path("out.log")]) {
        let content = std::fs::read(&path).unwrap_or_default();
        assert!(!String::from_utf8_lossy(&content).contains(WRONG_PASSWORD), "{} holds the password", path.display());
    }
}

pub fn check_source(origin: &mut impl Origin) {
    let store = Database::with_readings(Flavour::Sqlite);
    let sink = store.stage("store", "sql_sink", "readings") + "inputs = ['source']\nnew_fields = 'ignore'\n";
    let (pipeline, promise) = (format!("{}\n{sink}", origin.source()), origin.promise());
    if let Some(source) = origin.source_with_wrong_password() {
        expect_refusal(&format!("{source}\n{sink}"), "source");
    }
    let mut trial = Trial::begin(&pipeline, (origin, store), promise);
    if trial.ends.0.publish_garbage() {
        trial.expect_a_reject();
    }
    trial.endure(false);
}

pub fn check_sink(destination: &mut impl Destination) {
    let feed = Database::with_readings(Flavour::Sqlite);
    let source = feed.follower("feed");
    let (pipeline, promise) = (format!("{source}\n{}", destination.sink()), destination.promise());
    if let Some(sink) = destination.sink_with_wrong_password() {
        expect_refusal(&format!("{source}\n{sink}"), "sink");
    }
    let mut trial = Trial::begin(&pipeline, (feed, destination), promise);
    if let Some((field, value)) = trial.ends.1.unwelcome() {
        let mut batch = messages(trial.sent..trial.sent + BATCH);
        batch.insert(batch.len() / 3, message(i64::from(i32::MAX)));
        batch[BATCH as usize / 3][field] = value;
        trial.sent += BATCH;
        trial.ends.send(&batch);
        trial.expect_a_reject();
    }
    trial.endure(true);
}
