//! The MQTT connectors against Mosquitto and its own clients.

use std::fs::File;
use std::io::Write;
use std::process::{Command, Stdio};
use std::time::Instant;

use serde_json::{Value as Json, json};

use super::conformance::{
    Bridge, Destination, Origin, Promise, Server, WRONG_PASSWORD, check_sink, check_source, heard, is_same, messages,
    on_their_topics,
};
use super::databases::{Database, Flavour};
use crate::support::{Desk, Started, data, free_port, mosquitto, mqtt_connect, mqtt_publish, signal, wait_until};

const PASSWORD: &str = "sesame-2";
const VERSIONS: [&str; 2] = ["3.1.1", "5"];

/// A broker that keeps its sessions on disk, and a subscriber to `out/#`.
pub struct Broker {
    port: u16,
    version: &'static str,
    qos: u8,
    /// The subscriber goes before the broker.
    subscriber: Option<Started>,
    process: Option<Started>,
    desk: Desk,
}

impl Broker {
    pub fn start(version: &'static str, qos: u8) -> Self {
        let mut broker = Self { port: free_port(), version, qos, subscriber: None, process: None, desk: Desk::empty() };
        let mut login = Command::new("mosquitto_passwd");
        assert!(
            login
                .args(["-b", "-c"])
                .arg(broker.desk.path("passwords"))
                .args(["iot", PASSWORD])
                .status()
                .unwrap()
                .success()
        );
        broker.resume();
        let subscriber = || broker.client("mosquitto_sub", "-c -i observer -q 1 -v -t out/#");
        assert!(subscriber().arg("-E").status().unwrap().success());
        let subscriber = subscriber().stdout(File::create(broker.desk.path("heard")).unwrap()).spawn();
        broker.subscriber = Some(Started(subscriber.unwrap()));
        broker
    }

    fn client(&self, program: &str, arguments: &str) -> Command {
        let (mut command, login) =
            (Command::new(program), format!("-h 127.0.0.1 -p {} -u iot -P {PASSWORD}", self.port));
        // The clients would also read the settings of whoever runs the tests.
        command.args(login.split(' ').chain(arguments.split(' '))).env("XDG_CONFIG_HOME", self.desk.path(""));
        command
    }

    /// Publishes each line. The arguments name the topic.
    fn send(&self, arguments: &str, lines: impl IntoIterator<Item = impl std::fmt::Display>) {
        let mut client = self.client("mosquitto_pub", &format!("-l -q {} {arguments}", self.qos));
        let mut client = Started(client.stdin(Stdio::piped()).spawn().unwrap());
        let text: String = lines.into_iter().map(|line| format!("{line}\n")).collect();
        client.0.stdin.take().unwrap().write_all(text.as_bytes()).unwrap();
        // This client can miss that its last line has gone out. What arrives is checked in any case.
        let (began, mut status) = (Instant::now(), None);
        wait_until("it has published", || {
            status = client.0.try_wait().unwrap();
            status.is_some() || began.elapsed().as_secs() >= 30
        });
        assert!(status.is_none_or(|status| status.success()));
    }

    fn url(&self) -> String {
        format!("mqtt://iot:{PASSWORD}@127.0.0.1:{}", self.port)
    }

    fn stage(&self, name: &str, kind: &str) -> String {
        let (url, Self { version, qos, .. }) = (self.url(), self);
        format!("[stages.{name}]\nkind = 'mqtt_{kind}'\nbroker = '{url}'\nversion = '{version}'\nqos = {qos}\n")
    }

    /// A bridge from the broker back to it, once it listens.
    fn relay(&self, source: &str, sink: &str) -> Bridge {
        let (from, to) = (self.stage("source", "source"), self.stage("sink", "sink"));
        listening(&format!("{from}{source}\n{to}inputs = ['source']\n{sink}"))
    }

    fn promised(&self) -> Promise {
        if self.qos == 0 { Promise::WhileConnected } else { Promise::AtLeastOnce }
    }
}

fn listening(pipeline: &str) -> Bridge {
    let mut bridge = Bridge::start(pipeline);
    bridge.wait_until("it listens", |bridge| bridge.log().contains("Listening to"));
    bridge
}

impl Server for Broker {
    fn stop(&mut self) {
        let mut process = self.process.take().unwrap();
        signal(process.0.id(), "TERM");
        process.end();
    }

    fn resume(&mut self) {
        let settings = "password_file passwords\npersistence true\nmax_queued_messages 100000\nmax_packet_size 3000000";
        self.process = Some(mosquitto(&self.desk, self.port, settings));
    }
}

impl Origin for Broker {
    fn promise(&self) -> Promise {
        self.promised()
    }

    fn source(&self) -> String {
        self.stage("source", "source") + "topics = ['in/+/reading', 'more/#']\n"
    }

    fn source_with_wrong_password(&self) -> Option<String> {
        Some(self.source().replace(PASSWORD, WRONG_PASSWORD))
    }

    fn publish(&mut self, messages: &[Json]) {
        let is_even = messages[0]["n"].as_i64().unwrap() % 400 == 0;
        self.send(if is_even { "-t in/hall/reading" } else { "-t more/a/b" }, messages);
    }

    fn publish_garbage(&mut self) -> bool {
        self.send("-t in/hall/other", ["not subscribed to"]);
        self.send("-t more", ["{ torn"]);
        true
    }
}

impl Destination for Broker {
    fn promise(&self) -> Promise {
        self.promised()
    }

    fn sink(&self) -> String {
        self.stage("sink", "sink") + "inputs = ['feed']\ntopic = 'out/{device}'\n"
    }

    fn sink_with_wrong_password(&self) -> Option<String> {
        Some(self.sink().replace(PASSWORD, WRONG_PASSWORD))
    }

    fn received(&mut self) -> Vec<Json> {
        on_their_topics(&self.desk)
    }

    fn unwelcome(&self) -> Option<(&'static str, Json)> {
        Some(("device", json!("x".repeat(70_000))))
    }
}

macro_rules! conforms {
    ($($module:ident: $version:literal, $qos:literal;)*) => {
        $(mod $module {
            #[test]
            fn the_source_conforms() {
                super::check_source(&mut super::Broker::start($version, $qos));
            }

            #[test]
            fn the_sink_conforms() {
                super::check_sink(&mut super::Broker::start($version, $qos));
            }
        })*
    };
}

conforms! {
    v3_qos0: "3.1.1", 0;
    v3_qos1: "3.1.1", 1;
    v3_qos2: "3.1.1", 2;
    v5_qos0: "5", 0;
    v5_qos1: "5", 1;
    v5_qos2: "5", 2;
}

#[test]
fn a_payload_passes_untouched_and_its_values_never_become_wildcards() {
    for version in VERSIONS {
        let broker = Broker::start(version, 1);
        let mut bridge = broker.relay("topics = ['in/#']", "topic = 'out/{key.2}/{to}'");
        let payload = r#"{ "to" : "+/#\u0000", "level": 1.50 }"#;
        broker.send("-t in/hall", [payload]);
        bridge.wait_until("it has come back", |_| !heard(&broker.desk).is_empty());
        assert_eq!(heard(&broker.desk), [("out/hall/%2B%2F%23%00".into(), payload.into())]);
    }
}

#[test]
fn a_payload_changes_its_format_on_the_way() {
    let broker = Broker::start("5", 1);
    let csv = "topics = ['in']\nformat = 'csv'\nfields = { room = 'text', level = 'number' }";
    let _first = broker.relay(csv, "topic = 'packed'\nformat = 'cbor'");
    let _second = broker.relay("topics = ['packed']\nformat = 'cbor'", "topic = 'plain'\nformat = 'json'");
    let mut third = broker.relay("topics = ['plain']\nformat = 'raw'", "topic = 'out/all'");
    broker.send("-t in", ["hall,2.5"]);
    third.wait_until("it has come back", |_| !heard(&broker.desk).is_empty());
    assert_eq!(heard(&broker.desk)[0].1, r#"{"room":"hall","level":2.5}"#);
}

#[test]
fn retained_messages_are_taken_unless_declined_and_can_be_left() {
    for version in VERSIONS {
        let broker = Broker::start(version, 1);
        broker.send("-t in/old -r", ["1"]);
        let _taker = broker.relay("topics = ['in/#']", "topic = 'out/taken/{key.2}'\nretain = true");
        let mut other = broker.relay("topics = ['in/#']\nretained = false", "topic = 'out/declined/{key.2}'");
        broker.send("-t in/new", ["2"]);
        let has = |topic: &str| heard(&broker.desk).iter().any(|(own, _)| own == topic);
        other.wait_until("all have come", |_| {
            ["out/taken/old", "out/taken/new", "out/declined/new"].into_iter().all(has)
        });
        assert!(!has("out/declined/old"));
        let late = broker.client("mosquitto_sub", "-t out/+/new -C 1 -W 60 -v").output().unwrap();
        assert_eq!(String::from_utf8_lossy(&late.stdout), "out/taken/new 2\n");
    }
}

#[test]
fn runs_that_share_a_subscription_divide_its_messages_and_fill_one_table() {
    for version in VERSIONS {
        let (broker, store) = (Broker::start(version, 1), Database::start(Flavour::Sqlite));
        let source = broker.stage("source", "source") + "topics = ['in/#']\nshare = 'group'\n";
        let pipeline = source + store.stage("sink", "sql_sink", "together").as_str() + "inputs = ['source']";
        let [mut one, _other] = [(); 2].map(|()| listening(&pipeline));
        broker.send("-t in/a", messages(0..500));
        one.wait_until("all have come", |_| store.count("together") >= 500);
        assert_eq!(store.run("SELECT count(*), count(DISTINCT n) FROM together"), ["500|500"]);
        assert_eq!(store.count("mlflow_iot_positions WHERE written > 100"), 2);
    }
}

#[test]
fn replicas_share_a_subscription_and_a_table_and_lose_nothing_as_their_numbers_change() {
    let (broker, store) = (Broker::start("3.1.1", 1), Database::start(Flavour::Sqlite));
    let pipeline = |sources: usize, sinks: usize| {
        let (source, sink) = (broker.stage("source", "source"), store.stage("sink", "sql_sink", "together"));
        format!(
            "{source}topics = ['in/#']\nshare = 'group'\nreplicas = {sources}\n{sink}inputs = ['source']\nreplicas = {sinks}"
        )
    };
    let start = |bridge: &mut Bridge, pipeline: String| {
        bridge.desk.write("pipeline.toml", pipeline);
        bridge.run = bridge.desk.start("out", "");
    };
    let mut bridge = listening(&pipeline(1, 3));
    for (round, (sources, sinks)) in (1..).zip([(2, 1), (3, 3)]) {
        bridge.stop();
        broker.send("-t in/meanwhile", messages(200 * round - 200..200 * round - 180));
        start(&mut bridge, pipeline(sources, sinks));
        bridge.wait_until("all listen", |bridge| bridge.log().matches("Listening to").count() == sources);
        for topic in 1..10 {
            let first = 200 * round - 200 + 20 * topic;
            broker.send(&format!("-t in/{topic}"), messages(first..first + 20));
        }
        bridge.wait_until("all have come", |_| store.count("together") >= 200 * round as usize);
    }
    assert_eq!(store.run("SELECT count(*), count(DISTINCT n) FROM together"), ["400|400"]);
    assert_eq!(store.count("mlflow_iot_positions WHERE written > 200"), 3);
    bridge.stop();
    let links = bridge.desk.summary("out")["links"].take();
    let merged = links.as_array().unwrap().iter().filter(|link| link["to"] == "source.merged");
    assert_eq!(merged.filter(|link| link["records"].as_u64() > Some(30)).count(), 3);

    start(&mut bridge, pipeline(2, 3));
    assert!(bridge.run.end() != Some(0) && bridge.log().contains("fewer than its 3 replicas"), "{}", bridge.log());
}

#[test]
fn the_example_writes_each_message_once_through_crashes() {
    let Some(path) = data("telemetry/raw_data_large.json") else { return };
    let sent: Vec<Json> = serde_json::from_slice(&std::fs::read(path).unwrap()).unwrap();
    let (broker, mut database) = (Broker::start("3.1.1", 1), Database::start(Flavour::Postgres));
    let example = include_str!("../../pipelines/mqtt-to-postgres.toml");
    let mut bridge =
        listening(&example.replace("${MQTT_URL}", &broker.url()).replace("${DATABASE_URL}", &database.url()));
    for (round, part) in sent.chunks(2500).enumerate() {
        broker.send("-t telemetry/a/b", part);
        if round == 1 {
            database.stop();
        } else {
            bridge.crash();
        }
    }
    database.resume();
    broker.send("-t telemetry", &sent[..100]);
    broker.send("-t telemetry", ["{ torn"]);
    bridge.wait_until("all have come", |bridge| {
        !bridge.rejects().is_empty() && database.count("telemetry") >= sent.len()
    });
    let flat = |message: &Json| {
        let (data, names) = (message["data"].as_object().unwrap(), ["device_id", "ts", "device"]);
        let inner = data.iter().map(|(name, value)| (format!("data_{name}"), value.clone()));
        inner.chain(names.map(|name| (name.into(), message[name].clone()))).collect::<Vec<_>>()
    };
    let names: Vec<_> = flat(&sent[0]).into_iter().map(|(name, _)| name).collect();
    let rows = database.objects(&names.iter().map(String::as_str).collect::<Vec<_>>(), "telemetry ORDER BY ts");
    assert_eq!((rows.len(), bridge.rejects().len()), (9995, 1));
    for (row, message) in rows.iter().zip(&sent) {
        assert!(flat(message).iter().all(|(name, value)| is_same(&row[name], value)), "{message} became {row}");
    }
}

#[test]
fn a_message_past_the_brokers_limit_is_rejected_and_no_other_is_repeated() {
    for version in VERSIONS {
        let broker = Broker::start(version, 1);
        let longer = "[stages.map]\ninputs = ['a']\nset = { t = 't + t + t + t' }\n[stages.a]\nkind = 'file_source'\npath = 'a.csv'\n";
        let desk = Desk::with(&format!("{longer}{}inputs = ['map']\ntopic = 'out/a'", broker.stage("sink", "sink")));
        desk.write("a.csv", format!("t\nb\ncc\n{}\nd\n", "x".repeat(800_000)));
        assert_eq!(desk.run("out", "")["rejected"], 1);
        crate::support::wait_until("the last has come", || heard(&broker.desk).len() >= 3);
        let payloads: Vec<_> = heard(&broker.desk).into_iter().map(|(_, payload)| payload).collect();
        assert_eq!(payloads, [r#"{"t":"bbbb"}"#, r#"{"t":"cccccccc"}"#, r#"{"t":"dddd"}"#]);
        assert!(desk.read("out/rejects.jsonl").contains("past its limit"));
    }
}

#[test]
fn a_filter_that_an_edit_removes_brings_nothing_more() {
    let broker = Broker::start("3.1.1", 1);
    let mut bridge = broker.relay("topics = ['private/#']", "topic = 'out/{key}'");
    bridge.restart_with(&bridge.desk.read("pipeline.toml").replace("private/#", "public/#"));
    bridge.wait_until("it listens", |bridge| bridge.log().contains("Listening to"));
    ["private", "public"].into_iter().for_each(|level| broker.send(&format!("-t {level}/a"), ["1"]));
    bridge.wait_until("one has come back", |_| !heard(&broker.desk).is_empty());
    assert_eq!(heard(&broker.desk)[0].0, "out/public/a");
}

#[test]
fn a_source_that_resumes_its_session_takes_the_topics_of_an_edit() {
    for version in VERSIONS {
        let (desk, port) = (Desk::empty(), free_port());
        let _broker = mosquitto(&desk, port, "allow_anonymous true");
        for topic in ["before", "after"] {
            let source = format!("broker = '127.0.0.1:{port}'\nversion = '{version}'\ntopics = ['{topic}']");
            let sink = "inputs = ['mqtt_source']\npath = 'heard.jsonl'";
            desk.write("pipeline.toml", format!("[stages.mqtt_source]\n{source}\n[stages.file_sink]\n{sink}"));
            let mut run = desk.start("out", "");
            wait_until("it listens", || desk.read("out.log").contains("Listening to"));
            let mut client = mqtt_connect(port, None).unwrap();
            mqtt_publish(&mut client, topic, &format!(r#"{{"said": "{topic}"}}"#));
            let heard = || std::fs::read_to_string(desk.path("heard.jsonl")).unwrap_or_default();
            wait_until("the message is written", || heard().contains(topic));
            signal(run.0.id(), "TERM");
            assert_eq!(run.end(), Some(0));
        }
    }
}
