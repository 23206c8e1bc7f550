//! The Zenoh connectors against the `eclipse-zenoh` Python package.

use std::fs::File;
use std::io::Write;
use std::net::TcpStream;
use std::process::{Command, Stdio};

use serde_json::{Value as Json, json};

use super::conformance::{
    Bridge, Destination, Origin, Promise, Server, check_sink, check_source, heard, on_their_topics,
};
use crate::support::{Desk, Started, free_port, wait_until};

struct Peer {
    port: u16,
    process: Option<Started>,
    desk: Desk,
}

impl Peer {
    fn start() -> Self {
        let mut peer = Self { port: free_port(), process: None, desk: Desk::empty() };
        peer.resume();
        peer
    }

    fn put(&mut self, key: &str, payload: impl std::fmt::Display) {
        let input = self.process.as_mut().unwrap().0.stdin.as_mut().unwrap();
        input.write_all(format!("{key} {payload}\n").as_bytes()).unwrap();
    }

    fn stage(&self, name: &str, kind: &str) -> String {
        format!("[stages.{name}]\nkind = 'zenoh_{kind}'\nzenoh = 'tcp/127.0.0.1:{}'\n", self.port)
    }
}

impl Server for Peer {
    fn stop(&mut self) {
        self.process = None;
    }

    fn resume(&mut self) {
        let heard = File::options().append(true).create(true).open(self.desk.path("heard")).unwrap();
        let mut python = Command::new("python3");
        python.args([concat!(env!("CARGO_MANIFEST_DIR"), "/tests/python/zenoh_peer.py"), &self.port.to_string()]);
        self.process =
            Some(Started(python.env("PYTHONUTF8", "1").stdin(Stdio::piped()).stdout(heard).spawn().unwrap()));
        wait_until("the peer listens", || TcpStream::connect(("127.0.0.1", self.port)).is_ok());
    }
}

impl Origin for Peer {
    fn promise(&self) -> Promise {
        Promise::WhileConnected
    }

    /// The expressions overlap, and a sample must come once all the same.
    fn source(&self) -> String {
        self.stage("source", "source") + "topics = ['in/*/reading', 'in/d1/**']\n"
    }

    fn publish(&mut self, messages: &[Json]) {
        for message in messages {
            self.put(&format!("in/{}/reading", message["device"].as_str().unwrap()), message);
        }
        self.put("in/d0/other", "not subscribed to");
    }

    fn publish_garbage(&mut self) -> bool {
        self.put("in/d0/reading", "{ torn");
        true
    }
}

impl Destination for Peer {
    fn promise(&self) -> Promise {
        Promise::WhileConnected
    }

    fn sink(&self) -> String {
        self.stage("sink", "sink") + "inputs = ['feed']\ntopic = 'out/{device}'\n"
    }

    fn received(&mut self) -> Vec<Json> {
        on_their_topics(&self.desk)
    }

    fn unwelcome(&self) -> Option<(&'static str, Json)> {
        Some(("device", json!("")))
    }
}

#[test]
fn the_source_conforms() {
    check_source(&mut Peer::start());
}

#[test]
fn the_sink_conforms() {
    check_sink(&mut Peer::start());
}

#[test]
fn a_payload_passes_untouched_and_its_values_never_become_wildcards() {
    let mut peer = Peer::start();
    let source = peer.stage("source", "source") + "topics = ['in/**']\n";
    let mut bridge = Bridge::start(
        &(source + peer.stage("sink", "sink").as_str() + "inputs = ['source']\ntopic = 'out/{key.2}/{to}'"),
    );
    let payload = r#"{ "to" : "**/$*", "level": 1.50 }"#;
    bridge.wait_until("it has come back", |_| {
        peer.put("in/hall", payload);
        !heard(&peer.desk).is_empty()
    });
    assert_eq!(heard(&peer.desk)[0], ("out/hall/%2A%2A%2F%24%2A".into(), payload.into()));
}

#[test]
fn a_source_says_that_it_listens_only_while_it_is_connected() {
    let mut peer = Peer::start();
    peer.stop();
    let pipeline = peer.source() + "[stages.discard]\ninputs = ['source']\n";
    let desk = Desk::with(&pipeline);
    let _run = desk.start("out", "");
    let wait_for = |words: &str| wait_until(words, || desk.read("out.log").contains(words));
    wait_for("Connecting to");
    assert!(!desk.read("out.log").contains("Listening to"));
    peer.resume();
    wait_for("Listening to");
    peer.stop();
    wait_for("is lost; trying again");
    let portless = Desk::with(&pipeline.replace(&format!(":{}", peer.port), ""));
    assert!(portless.fail("check pipeline.toml", 2).contains("tcp/hub:7447"));
}
