//! Object stores: a folder, SeaweedFS for S3, and Azurite. Each is on loopback, and is also used through Arrow.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::process::{ChildStdout, Command, Stdio};
use std::time::Duration;

use serde_json::{Value as Json, json};

use super::conformance::{Destination, Origin, Promise, Server, WRONG_PASSWORD, check_sink, check_source};
use crate::support::{Desk, Started, free_port, mosquitto, signal, wait_until};

/// Azure wants it in Base64.
const KEY: &str = "c2VzYW1lLTEtc2VzYW1l";
const PARTS: [&str; 4] = ["s3", "master", "volume", "filer"];

#[derive(Clone, Copy, PartialEq)]
enum Flavour {
    Folder,
    S3,
    Azure,
}

struct Store {
    flavour: Flavour,
    /// The first is the one for clients.
    ports: [u16; 8],
    client: Option<(Started, BufReader<ChildStdout>)>,
    server: Option<Started>,
    format: &'static str,
    files: usize,
    desk: Desk,
}

impl Store {
    fn start(flavour: Flavour, format: &'static str) -> Self {
        let ports = [(); 8].map(|()| free_port());
        let mut store = Self { flavour, ports, client: None, server: None, format, files: 0, desk: Desk::empty() };
        let user =
            json!({ "name": "iot", "credentials": [{ "accessKey": "iot", "secretKey": KEY }], "actions": ["Admin"] });
        store.desk.write("users.json", json!({ "identities": [user] }).to_string());
        store.desk.write("iot/readings/.keep", "");
        store.resume();
        let mut command = Command::new("python3");
        command.arg(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/python/store_client.py"));
        command.args([["folder", "s3", "azure"][flavour as usize], &ports[0].to_string(), KEY]);
        command.env("AWS_EC2_METADATA_DISABLED", "true").env("no_proxy", "*").current_dir(store.desk.path(""));
        let mut client = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let answers = BufReader::new(client.stdout.take().unwrap());
        store.client = Some((Started(client), answers));
        store.ask(json!(["read"]));
        store
    }

    fn ask(&mut self, request: Json) -> Json {
        let ((client, answers), mut line) = (self.client.as_mut().unwrap(), String::new());
        writeln!(client.0.stdin.as_mut().unwrap(), "{request}").and_then(|()| answers.read_line(&mut line)).unwrap();
        serde_json::from_str(&line).expect("the client has failed")
    }

    fn stage(&self, name: &str, key: &str) -> String {
        let address = format!("http://127.0.0.1:{}", self.ports[0]);
        let place = match self.flavour {
            Flavour::Folder => format!("url = '{}'", self.desk.path("iot/readings").display()),
            Flavour::S3 => format!(
                "url = 's3://iot/readings'\ns3 = {{ endpoint = '{address}', access_key_id = 'iot', secret_access_key = '{key}' }}"
            ),
            Flavour::Azure => format!(
                "url = 'az://iot/readings'\nazure = {{ endpoint = '{address}/iot', account = 'iot', access_key = '{key}' }}"
            ),
        };
        format!("[stages.{name}]\nkind = 'store_{name}'\n{place}\n")
    }

    /// The stage with a key that the server does not know.
    fn refused(&self, stage: String) -> Option<String> {
        let wrong = if self.flavour == Flavour::S3 { WRONG_PASSWORD } else { "d3Jvbmcta2V5" };
        (self.flavour != Flavour::Folder).then(|| stage.replace(KEY, wrong))
    }
}

/// Debian has none, so outside CI its tests may be skipped.
fn has_seaweedfs() -> bool {
    let is_there = Command::new("weed").arg("version").output().is_ok();
    if !is_there {
        assert!(std::env::var_os("CI").is_none(), "SeaweedFS is missing");
        writeln!(std::io::stderr(), "skipped a test of S3: install micromamba, or SeaweedFS itself").unwrap();
    }
    is_there
}

fn answer(port: u16, path: &str) -> String {
    let mut text = String::new();
    let _ = TcpStream::connect(("127.0.0.1", port)).and_then(|mut stream| {
        stream.set_read_timeout(Some(Duration::from_millis(300)))?;
        stream.write_all(format!("GET {path} HTTP/1.0\r\n\r\n").as_bytes())?;
        stream.read_to_string(&mut text)
    });
    text
}

/// SeaweedFS leaves a socket for each of its parts.
impl Drop for Store {
    fn drop(&mut self) {
        for (part, port) in PARTS.iter().zip(&self.ports[4..]).filter(|_| self.flavour == Flavour::S3) {
            let _ = std::fs::remove_file(format!("/tmp/seaweedfs-{part}-grpc-{port}.sock"));
        }
    }
}

impl Server for Store {
    fn stop(&mut self) {
        // Azurite stores what it knows only when it is asked to stop.
        if let Some(mut server) = self.server.take().filter(|_| self.flavour == Flavour::Azure) {
            signal(server.0.id(), "TERM");
            server.end();
        }
    }

    fn resume(&mut self) {
        let line = match self.flavour {
            Flavour::Folder => return,
            Flavour::S3 => {
                let parts = PARTS.iter().zip(self.ports.iter().zip(&self.ports[4..]));
                let ports = parts.map(|(part, (http, grpc))| format!("-{part}.port={http} -{part}.port.grpc={grpc} "));
                "weed server -ip=127.0.0.1 -dir=. -master.telemetry=false -master.peers=none -master.volumeSizeLimitMB=8 \
                 -master.electionTimeout=100ms -master.heartbeatInterval=20ms -volume.max=40 -volume.minFreeSpace=0 \
                 -s3 -s3.config=users.json -s3.port.iceberg=0 -s3.localSocket=s3.sock -filer.localSocket=filer.sock "
                    .to_owned()
                    + ports.collect::<String>().as_str()
            }
            Flavour::Azure => {
                let options = "--silent --skipApiVersionCheck --disableTelemetry";
                format!("azurite-blob --blobHost 127.0.0.1 --blobPort {} {options}", self.ports[0])
            }
        };
        let mut words = line.split_whitespace();
        let (mut command, log) =
            (Command::new(words.next().unwrap()), std::fs::File::create(self.desk.path("server.log")).unwrap());
        command.args(words).env("AZURITE_ACCOUNTS", format!("iot:{KEY}")).current_dir(self.desk.path(""));
        let server = command.stdout(Stdio::null()).stderr(log).spawn().expect("a store is missing; ./test installs it");
        let server = self.server.insert(Started(server));
        wait_until("the store answers", || {
            assert!(server.0.try_wait().unwrap().is_none(), "{}", self.desk.read("server.log"));
            let has_room = || answer(self.ports[1], "/dir/status").contains("DataNodes\":[");
            answer(self.ports[0], "/").starts_with("HTTP") && (self.flavour != Flavour::S3 || has_room())
        });
    }
}

impl Origin for Store {
    fn promise(&self) -> Promise {
        Promise::Once
    }

    fn source(&self) -> String {
        self.stage("source", KEY) + "follow = true\nevery = '100ms'\n"
    }

    fn source_with_wrong_password(&self) -> Option<String> {
        self.refused(self.source())
    }

    fn publish(&mut self, messages: &[Json]) {
        self.files += 1;
        // Later files have earlier names.
        self.ask(json!(["put", format!("{}.{}", 9999 - self.files, ["jsonl", "parquet"][self.files % 2]), messages]));
    }

    fn publish_garbage(&mut self) -> bool {
        self.ask(json!(["put", "cut.jsonl", ["{\"n\": "]])).is_null()
    }
}

impl Destination for Store {
    fn promise(&self) -> Promise {
        Promise::Once
    }

    fn sink(&self) -> String {
        self.stage("sink", KEY) + format!("inputs = ['feed']\nevery = '100ms'\nformat = '{}'\n", self.format).as_str()
    }

    fn sink_with_wrong_password(&self) -> Option<String> {
        self.refused(self.sink())
    }

    fn received(&mut self) -> Vec<Json> {
        self.ask(json!(["read"]))
            .as_object()
            .unwrap()
            .values()
            .flat_map(|rows| rows.as_array().unwrap().clone())
            .collect()
    }
}

/// Three days go into their hours, and a range of them comes back.
fn check_partitions(store: &mut Store) {
    let row = |n: i64| json!({ "at": 1_706_659_200 + n * 1200, "n": n, "data": { "x": n as f64 + 0.5 } });
    let feed = "[stages.feed]\nkind = 'file_source'\npath = 'in.jsonl'\ntime = 'at'\n";
    let desk = Desk::with(&format!("{feed}{}partition = 'hour'", store.sink().replace("every = '100ms'", "")));
    desk.write("in.jsonl", (0..216).rev().map(|n| format!("{}\n", row(n))).collect::<String>());
    desk.run("in", "");
    let files = store.ask(json!(["read"]));
    let files: Vec<_> = files.as_object().unwrap().iter().filter(|(name, _)| name.starts_with("date=2024-")).collect();
    assert!(files.len() == 72 && files[25].0.starts_with("date=2024-02-01/hour=01/"), "{files:?}");
    assert!(files[25].1.as_array().unwrap().iter().map(|row| row["n"].as_i64().unwrap()).eq(75..78), "{:?}", files[25]);

    let range = "from = '2024-01-31 23:30'\nuntil = '2024-02-02T01:00+01:00'\n";
    desk.write(
        "pipeline.toml",
        store.stage("source", KEY) + range + "[stages.file_sink]\ninputs = ['source']\npath = 'out.jsonl'",
    );
    desk.run("out", "");
    let timed = |n| {
        let mut row = row(n);
        row["time"] = json!(jiff::Timestamp::from_second(row["at"].as_i64().unwrap()).unwrap());
        row
    };
    let back: Vec<Json> = desk.read("out.jsonl").lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    assert_eq!(back, (71..144).map(timed).collect::<Vec<_>>());
}

fn check(flavour: Flavour, format: &'static str) -> Store {
    let mut store = Store::start(flavour, format);
    check_sink(&mut store);
    check_partitions(&mut store);
    store
}

#[test]
fn a_folder_conforms_as_a_sink() {
    check(Flavour::Folder, "parquet");
    check(Flavour::Folder, "jsonl");
}

#[test]
fn a_folder_conforms_as_a_source() {
    check_source(&mut Store::start(Flavour::Folder, ""));
}

#[test]
#[cfg_attr(not(feature = "cloud"), ignore = "needs the feature `cloud`")]
fn s3_conforms_as_a_sink() {
    if !has_seaweedfs() {
        return;
    }
    let mut store = check(Flavour::S3, "parquet");

    let (desk, port) = (Desk::with(include_str!("../../pipelines/mqtt-to-s3.toml")), free_port());
    let _broker = mosquitto(&desk, port, "allow_anonymous true");
    let s3 = format!("--set S3_URL=http://127.0.0.1:{} --set S3_KEY_ID=iot --set S3_SECRET={KEY}", store.ports[0]);
    let _run = desk.start("out", &format!("--set MQTT_URL=mqtt://127.0.0.1:{port} --set archive.every=1s {s3}"));
    wait_until("it listens", || desk.read("out.log").contains("Listening to"));
    let mut publish = Command::new("mosquitto_pub");
    publish.args(["-h", "127.0.0.1", "-p", &port.to_string(), "-t", "telemetry/a", "-m", r#"{"example": 1}"#]);
    assert!(publish.status().unwrap().success());
    wait_until("the example has stored it", || store.received().iter().any(|row| row["example"] == 1));
}

#[test]
#[cfg_attr(not(feature = "cloud"), ignore = "needs the feature `cloud`")]
fn s3_conforms_as_a_source() {
    if !has_seaweedfs() {
        return;
    }
    check_source(&mut Store::start(Flavour::S3, ""));
}

#[test]
#[cfg_attr(not(feature = "cloud"), ignore = "needs the feature `cloud`")]
fn azure_conforms_as_a_sink() {
    check(Flavour::Azure, "jsonl");
}

#[test]
#[cfg_attr(not(feature = "cloud"), ignore = "needs the feature `cloud`")]
fn azure_conforms_as_a_source() {
    check_source(&mut Store::start(Flavour::Azure, ""));
}

/// `check` makes no connection, so these addresses are only text.
#[test]
fn a_store_without_keys_is_a_plan_error() {
    for (keys, expected) in [
        ("url = 's3://iot'", "needs `s3.access_key_id`"),
        ("url = 'az://iot'", "needs `azure.account`"),
        ("url = 's3://iot'\ns3 = { access_key_id = 'iot' }", "`secret_access_key` is missing"),
        ("url = 's3://iot'\ns3 = { access_key_id = '', secret_access_key = '' }", "not empty"),
        ("url = 'gs://iot'", "`url` must be a folder"),
    ] {
        let said = Desk::with(&format!("[stages.store_source]\n{keys}")).fail("check pipeline.toml", 2);
        assert!(said.contains(expected), "{said}");
    }
}

fn check_blobs(flavour: Flavour) {
    let mut store = Store::start(flavour, "jsonl");
    let stage = |name: &str, keys: &str| store.stage(name, KEY).replace("store_", "blob_") + keys;
    let desk = Desk::with(&[
        "[stages.file_source]\npath = 'a.jsonl'\n[stages.absent]\nkind = 'map'\ninputs = ['sink']\nset.name = 'name + \"x\"'\n",
        &stage("sink", "inputs = ['file_source']\nname = 'rooms/{room}.jsonl'\nreceipts = true\n"),
        &stage("lookup", "inputs = ['sink', 'absent']\n"),
        "[stages.copy]\nkind = 'blob_sink'\ninputs = ['lookup']\nurl = 'copy'",
    ].concat());
    let rows = [json!({ "room": "küche 1", "n": 1 }), json!({ "room": "../a", "n": 2 })];
    desk.write("a.jsonl", format!("{}\n{}\n", rows[0], rows[1]));
    assert_eq!(desk.run("out", "")["rejected"], 2);
    let names = ["rooms/küche 1.jsonl", "rooms/..%2Fa.jsonl"];
    assert_eq!(store.ask(json!(["read"])), json!({ names[0]: [rows[0]], names[1]: [rows[1]] }));
    assert_eq!(names.map(|name| desk.read(&format!("copy/{name}")).parse::<Json>().unwrap()), rows);
}

#[test]
fn blobs_go_into_each_store_and_come_back_and_a_missing_one_is_rejected() {
    [Flavour::Folder, Flavour::Azure].into_iter().chain(has_seaweedfs().then_some(Flavour::S3)).for_each(check_blobs);
}
