//! Kafka against librdkafka's mock cluster, with `kcat` at the other end.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::fs::File;
use std::os::unix::ffi::OsStrExt;
use std::process::Command;

use serde_json::{Value as Json, json};

use super::conformance::{
    Bridge, Destination, Origin, Promise, Server, WRONG_PASSWORD, check_sink, check_source, message, messages,
};
use super::peer::{Peer, keep, printed, script, written};
use crate::support::Desk;

const PASSWORD: &str = "sesame-1";
/// The mock takes nearly a session to rebalance, static members or not.
const HASTE: &str = "options = { 'session.timeout.ms' = 2000, 'heartbeat.interval.ms' = 200 }\n";

struct Kafka {
    cluster: Peer,
    /// If it asks for TLS and a login.
    mechanism: Option<&'static str>,
    desk: Desk,
}

impl Kafka {
    fn start(mechanism: Option<&'static str>) -> Self {
        let desk = Desk::empty();
        let request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout key.pem -out certificate.pem \
            -subj /CN=kafka -addext subjectAltName=IP:127.0.0.1";
        printed(Command::new("openssl").args(request.split_whitespace()).current_dir(desk.path("")));
        let mut command = script("python3", &desk, "kafka_cluster.py");
        command.args(mechanism.map(|_| PASSWORD));
        let mut cluster = Peer::start(command);
        cluster.tell("topic readings 4");
        Self { cluster, mechanism, desk }
    }

    fn stage(&self, name: &str, kind: &str, settings: &str) -> String {
        let [certificate, key] = ["certificate.pem", "key.pem"].map(|file| self.desk.path(file));
        let login = self.mechanism.map_or(String::new(), |mechanism| {
            format!(
                "sasl = {{ mechanism = '{mechanism}', user = 'iot', password = '{PASSWORD}' }}
                tls = {{ ca_file = {certificate:?}, certificate_file = {certificate:?}, key_file = {key:?} }}\n"
            )
        });
        let haste = if kind == "source" { HASTE } else { "" };
        format!(
            "[stages.{name}]\nkind = 'kafka_{kind}'\nbrokers = '{}'\n{login}{haste}{settings}\n",
            self.cluster.greeting
        )
    }

    fn kcat(&self, arguments: &str) -> Command {
        let login = self.mechanism.map_or(String::new(), |mechanism| {
            format!(
                "-X security.protocol=sasl_ssl -X sasl.mechanism={} -X sasl.username=iot -X sasl.password={PASSWORD}
                -X ssl.ca.location=certificate.pem -X ssl.certificate.location=certificate.pem -X ssl.key.location=key.pem",
                mechanism.to_uppercase()
            )
        });
        let mut kcat = Command::new("kcat");
        kcat.args(["-F", "/dev/null", "-b", &self.cluster.greeting]).args(login.split_whitespace());
        kcat.args(arguments.split_whitespace()).current_dir(self.desk.path(""));
        kcat
    }

    fn produce(&self, arguments: &str, lines: impl AsRef<[u8]>) {
        self.desk.write("lines", lines);
        let mut kcat = self.kcat(&format!("-P {arguments}"));
        printed(
            kcat.arg("-H")
                .arg(OsStr::from_bytes(b"no text \xff=1"))
                .stdin(File::open(self.desk.path("lines")).unwrap()),
        );
    }

    /// Each message of a topic, with all that `kcat` knows of it.
    fn consume(&self, topic: &str) -> Vec<Json> {
        printed(&mut self.kcat(&format!("-C -e -J -X fetch.wait.max.ms=5 -t {topic}")))
    }
}

fn lines(messages: &[Json]) -> String {
    messages.iter().map(|message| format!("{message}\n")).collect()
}

/// A run of the file `in.jsonl` into a sink.
fn upload(kafka: &Kafka, settings: &str, rows: &[Json]) -> Desk {
    let feed = "[stages.feed]\nkind = 'file_source'\npath = 'in.jsonl'\n";
    let desk = Desk::with(&(kafka.stage("sink", "sink", &format!("inputs = ['feed']\n{settings}")) + feed));
    desk.write("in.jsonl", lines(rows));
    desk
}

impl Server for Kafka {
    fn stop(&mut self) {
        self.cluster.tell("down");
    }

    fn resume(&mut self) {
        self.cluster.tell("up");
    }
}

impl Origin for Kafka {
    fn promise(&self) -> Promise {
        Promise::AtLeastOnce
    }

    fn source(&self) -> String {
        self.stage("source", "source", "topics = ['readings']")
    }

    fn source_with_wrong_password(&self) -> Option<String> {
        Some(self.source().replace(PASSWORD, WRONG_PASSWORD))
    }

    fn publish(&mut self, messages: &[Json]) {
        self.produce("-t readings", lines(messages));
    }

    fn publish_garbage(&mut self) -> bool {
        self.produce("-t readings", b"{ \xff");
        true
    }
}

impl Destination for Kafka {
    fn promise(&self) -> Promise {
        Promise::AtLeastOnce
    }

    fn sink(&self) -> String {
        self.stage("sink", "sink", "inputs = ['feed']\ntopic = 'readings'\nkey = 'device'")
    }

    fn sink_with_wrong_password(&self) -> Option<String> {
        Some(self.sink().replace(PASSWORD, WRONG_PASSWORD))
    }

    fn received(&mut self) -> Vec<Json> {
        self.consume("readings").iter().map(|own| own["payload"].as_str().unwrap().parse().unwrap()).collect()
    }

    fn unwelcome(&self) -> Option<(&'static str, Json)> {
        Some(("text", "x".repeat(1_000_001).into()))
    }
}

#[test]
fn the_source_conforms() {
    check_source(&mut Kafka::start(Some("scram-sha-256")));
}

#[test]
fn the_sink_conforms() {
    check_sink(&mut Kafka::start(Some("plain")));
}

#[test]
fn keys_headers_and_every_compression_are_written_as_other_clients_do() {
    let kafka = Kafka::start(None);
    kafka.produce("-t theirs -K: -X partitioner=murmur2_random", "d0:x\nd1:x\nd2:x\n");
    let partition =
        |key: &Json| kafka.consume("theirs").iter().find(|own| own["key"] == *key).unwrap()["partition"].clone();
    for (n, compression) in (0..).zip(["none", "gzip", "snappy", "lz4", "zstd"]) {
        let settings =
            format!("topic = 'by.{{n}}'\nkey = 'device'\nheaders = {{ h = 'value' }}\ncompression = '{compression}'");
        upload(&kafka, &settings, &vec![message(n); 50]).run("out", "");
        let (sent, read) = (message(n), kafka.consume(&format!("by.{n}")));
        assert_eq!((read.len(), read[49]["payload"].as_str().unwrap().parse::<Json>().unwrap()), (50, sent.clone()));
        assert_eq!(read[0]["headers"], json!(["h", sent["value"].to_string()]));
        assert_eq!((&read[0]["key"], &read[0]["partition"]), (&sent["device"], &partition(&sent["device"])));
    }
}

#[test]
fn keys_headers_and_every_compression_are_read() {
    let kafka = Kafka::start(None);
    for codec in ["none", "gzip", "snappy", "lz4", "zstd"] {
        let line = [b"\xff\x01:", codec.repeat(99).as_bytes(), b",7"].concat();
        kafka.produce(&format!("-t in.{codec} -p 2 -z {codec} -K: -H trace=old -H trace={codec}"), line);
    }
    let settings = r"topics = ['^in\..*']
        format = 'csv'
        fields = { text = 'text', n = 'integer' }
        metadata = { t = 'topic', p = 'partition', o = 'offset', k = 'key', h = 'headers.trace', no = 'headers.x', at = 'timestamp' }";
    let mut bridge = Bridge::start(&(kafka.stage("source", "source", settings) + keep("source").as_str()));
    bridge.wait_until("all have come", |bridge| written(&bridge.desk, "source.jsonl").len() == 5);
    for mut row in written(&bridge.desk, "source.jsonl") {
        let codec = row["h"].as_str().unwrap().to_owned();
        let at: jiff::Timestamp = row["at"].take().as_str().unwrap().parse().unwrap();
        assert_eq!(kafka.consume(&format!("in.{codec}"))[0]["ts"], at.as_millisecond());
        let (text, topic) = (codec.repeat(99), format!("in.{codec}"));
        let expected = json!({ "text": text, "n": 7, "t": topic, "p": 2, "o": 0, "k": "0xff01", "h": codec, "no": null, "at": null });
        assert_eq!(row, expected);
    }
}

#[test]
fn a_group_shares_the_partitions_and_starts_at_the_latest_only_once() {
    let mut kafka = Kafka::start(None);
    kafka.publish(&messages(-9..0));
    let pipeline = kafka.stage("source", "source", "topics = ['readings']\ngroup = 'g'\nstart = 'latest'")
        + keep("source").as_str();
    let mut first = Bridge::start(&pipeline);
    first.wait_until("it has joined", |bridge| bridge.log().contains("Listening to 4 partitions"));
    let mut second = Bridge::start(&pipeline);
    for bridge in [&mut first, &mut second] {
        bridge.wait_until("it has its share", |bridge| bridge.log().contains("Listening to 2 partitions"));
    }
    let numbers = |bridge: &Bridge| -> BTreeSet<_> {
        written(&bridge.desk, "source.jsonl").iter().map(|row| row["n"].as_i64().unwrap()).collect()
    };
    // Partition 3 has no message until nobody listens.
    (0..3).for_each(|n| kafka.produce(&format!("-t readings -p {n}"), lines(&[message(n)])));
    first.wait_until("all have come", |first| numbers(first).len() + numbers(&second).len() == 3);
    assert!(numbers(&first).len() < 3 && numbers(&second).len() < 3);
    assert_eq!(&numbers(&first) | &numbers(&second), (0..3).collect());
    assert_eq!([first.stop(), second.stop()], [Some(0); 2]);

    kafka.produce("-t readings -p 3", lines(&[message(3)]));
    let mut third = Bridge::start(&pipeline);
    third.wait_until("it has come", |bridge| numbers(bridge).contains(&3));
    assert!(numbers(&third).iter().all(|n| *n >= 0));
}

#[test]
fn replicas_share_a_groups_partitions_and_one_can_go() {
    let mut kafka = Kafka::start(None);
    let source = kafka.stage("source", "source", "topics = ['readings']\ngroup = 'g'\nreplicas = 2");
    let produce = |kafka: &mut Kafka, first: i64| {
        (0..4).for_each(|n| kafka.produce(&format!("-t readings -p {n}"), lines(&[message(first + n)])))
    };
    kafka.publish(&messages(0..4));
    let mut bridge = Bridge::start(&(source.clone() + keep("source").as_str()));
    bridge.wait_until("each has its share", |bridge| bridge.log().matches("Listening to 2 partitions").count() >= 2);
    let has = |count| {
        move |bridge: &Bridge| {
            let rows = written(&bridge.desk, "source.jsonl");
            BTreeSet::from_iter(rows.iter().map(|row| row["n"].as_i64().unwrap())) == (0..count).collect()
        }
    };
    produce(&mut kafka, 4);
    bridge.wait_until("all have come", has(8));
    bridge.restart_with(&(source.replace("replicas = 2", "") + keep("source").as_str()));
    produce(&mut kafka, 8);
    bridge.wait_until("all have come to the one that is left", has(12));
}

#[test]
fn offsets_are_committed_as_it_runs_and_at_a_stop() {
    for (pace, expected) in [("", "50"), (", 'auto.commit.interval.ms' = 600000", "0")] {
        let mut kafka = Kafka::start(None);
        kafka.publish(&messages(0..50));
        let source = kafka.stage("source", "source", "topics = ['readings']\ngroup = 'g'");
        let mut bridge =
            Bridge::start(&(source.replace("= 200 }", &format!("= 200{pace} }}")) + keep("source").as_str()));
        bridge.wait_until("all have come", |bridge| written(&bridge.desk, "source.jsonl").len() == 50);
        bridge.wait_until("they are committed", |_| kafka.cluster.tell("committed g") == expected);
        assert_eq!((bridge.stop(), kafka.cluster.tell("committed g")), (Some(0), "50".into()));
    }
}

#[test]
fn a_refusal_costs_only_the_record_that_caused_it() {
    let mut kafka = Kafka::start(None);
    // The codes for a topic that is not allowed, and for a request that is too large.
    kafka.cluster.tell("forbid secret 29");
    kafka.cluster.tell("refuse 10");
    let row = |n, to| json!({ "n": n, "to": to });
    let rows =
        [row(40, "secret"), row(41, "a b"), row(42, "^.*")].into_iter().chain((0..40).map(|n| row(n, "readings")));
    let desk = upload(&kafka, "topic = '{to}'\noptions = { 'linger.ms' = 50 }", &rows.collect::<Vec<_>>());
    assert_eq!(desk.run("out", "")["rejected"], 3);
    let mut numbers: Vec<_> = kafka.received().iter().map(|row| row["n"].as_i64().unwrap()).collect();
    numbers.sort_unstable();
    assert_eq!(numbers, Vec::from_iter(0..40));
}

#[test]
fn a_broker_that_cannot_be_trusted_is_refused_at_the_start() {
    let kafka = Kafka::start(Some("scram-sha-512"));
    let desk = upload(&kafka, "topic = 'readings'", &messages(0..3));
    desk.run("out", "");
    assert_eq!(kafka.consume("readings").len(), 3);
    let authority = format!("ca_file = {:?}, ", kafka.desk.path("certificate.pem"));
    desk.write("pipeline.toml", desk.read("pipeline.toml").replace(&authority, ""));
    let log = desk.fail("run pipeline.toml --out other", 1);
    assert!(log.contains("certificate verify failed") && log.contains("check `tls`"), "{log}");
}

#[test]
fn wrong_settings_are_explained() {
    for (settings, expected) in [
        ("topics = ['a/b']", "`a/b` is not the name of a Kafka topic"),
        ("topics = ['a']\nmetadata = { a = 'header.a' }", "a message has no `header.a`"),
        ("topics = ['a']\noptions = { 'fetch.min.byte' = 1 }", "No such configuration property"),
        ("topics = ['a']\noptions = { 'enable.auto.offset.store' = true }", "cannot be set here"),
        ("topics = ['a']\noptions = { fetch.min.bytes = 1 }", "in quotes"),
        ("topics = ['a']\ntls = { key_file = 'a' }", "together"),
        ("topics = ['a']\ngrop = 'a'", "`group`"),
    ] {
        let source = format!("[stages.kafka_source]\nbrokers = '127.0.0.1:9092'\n{settings}\n");
        let log = Desk::with(&(source + keep("kafka_source").as_str())).fail("check pipeline.toml", 2);
        assert!(log.contains(expected), "{log}");
    }
}
