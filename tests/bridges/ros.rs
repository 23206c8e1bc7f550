//! ROS 1 against Debian's rosmaster and rospy, and what the tests of both versions share.

use std::net::TcpStream;
use std::process::{Command, Stdio};

use serde_json::{Value as Json, json};

use super::conformance::{Bridge, Destination, Origin, Promise, Server, check_sink, check_source};
use super::peer::{Peer, keep, printed, script, written};
use crate::support::{Desk, Started, free_port, wait_until};

pub const READING: &str =
    "type = 'lab/Reading'\ndefinition = \"int64 n\\nstring device\\nfloat64 value\\nstring text\"\n";

/// One version of ROS.
pub trait Network: Server {
    /// A node of that version, with these arguments.
    fn node(&self, desk: &Desk, arguments: &str) -> Command;

    /// The start of the table of a `source` or a `sink` that sends readings.
    fn stage(&self, kind: &str) -> String;
}

/// A node on the topic `/readings`, which goes down and comes back together with its network.
pub struct Robot<N> {
    network: N,
    role: &'static str,
    node: Option<Peer>,
    desk: Desk,
}

impl<N: Network> Robot<N> {
    pub fn start(network: N, role: &'static str) -> Self {
        let desk = Desk::empty();
        Self { node: Some(Peer::start(network.node(&desk, role))), network, role, desk }
    }

    /// How many subscribers a talker has.
    #[cfg(feature = "ros2")]
    pub fn subscribers(&mut self) -> usize {
        self.node.as_mut().unwrap().tell("[]").parse().unwrap()
    }
}

impl<N: Network> Server for Robot<N> {
    fn stop(&mut self) {
        self.node = None;
        self.network.stop();
    }

    fn resume(&mut self) {
        self.network.resume();
        self.node = Some(Peer::start(self.network.node(&self.desk, self.role)));
    }
}

impl<N: Network> Origin for Robot<N> {
    fn promise(&self) -> Promise {
        Promise::WhileConnected
    }

    fn source(&self) -> String {
        self.network.stage("source") + "topics = ['/readings']\n"
    }

    fn publish(&mut self, messages: &[Json]) {
        self.node.as_mut().unwrap().tell(json!(messages));
    }

    fn publish_garbage(&mut self) -> bool {
        self.publish(&[Json::Null]);
        true
    }
}

impl<N: Network> Destination for Robot<N> {
    fn promise(&self) -> Promise {
        Promise::WhileConnected
    }

    fn sink(&self) -> String {
        self.network.stage("sink") + "inputs = ['feed']\ntopic = '/readings'\n"
    }

    fn received(&mut self) -> Vec<Json> {
        written(&self.desk, "heard.jsonl")
    }

    fn unwelcome(&self) -> Option<(&'static str, Json)> {
        Some(("value", "warm".into()))
    }
}

struct Master {
    port: u16,
    process: Option<Started>,
    desk: Desk,
}

impl Master {
    fn start() -> Self {
        let mut master = Self { port: free_port(), process: None, desk: Desk::empty() };
        master.resume();
        master
    }

    fn url(&self) -> String {
        format!("http://127.0.0.1:{}", self.port)
    }

    /// With `ROS_IP` on loopback, that is all that a node listens on.
    fn confine(&self, mut command: Command) -> Command {
        command
            .env_clear()
            .env("ROS_IP", "127.0.0.1")
            .env("ROS_MASTER_URI", self.url())
            .env("ROS_HOME", self.desk.path(""));
        command
    }
}

impl Server for Master {
    fn stop(&mut self) {
        self.process = None;
    }

    fn resume(&mut self) {
        let mut command = self.confine(Command::new("/usr/bin/rosmaster"));
        command.args(["--core", "-p", &self.port.to_string()]).stdout(Stdio::null());
        self.process = Some(Started(command.spawn().expect("rosmaster is missing; ./test installs it")));
        wait_until("the master listens", || TcpStream::connect(("127.0.0.1", self.port)).is_ok());
    }
}

impl Network for Master {
    fn node(&self, desk: &Desk, arguments: &str) -> Command {
        self.confine(script("/usr/bin/python3", desk, &format!("ros1_node.py {arguments}")))
    }

    fn stage(&self, kind: &str) -> String {
        let definition = if kind == "sink" { READING } else { "" };
        format!("[stages.{kind}]\nkind = 'ros1_{kind}'\nmaster = '{}'\n{definition}", self.url())
    }
}

#[test]
fn the_source_conforms() {
    check_source(&mut Robot::start(Master::start(), "talk /readings"));
}

#[test]
fn the_sink_conforms() {
    check_sink(&mut Robot::start(Master::start(), "listen /readings"));
}

/// A file's records wait for a subscriber that comes late, and all reach it in order before the run ends.
pub fn check_waiting(network: impl Network) {
    let rows: Vec<_> = (0..3000).map(|n| json!({ "n": n, "device": "d", "value": 0.5, "text": "x" })).collect();
    let feed = "inputs = ['feed']\ntopic = 'readings'\n[stages.feed]\nkind = 'file_source'\npath = 'in.jsonl'";
    let desk = Desk::with(&(network.stage("sink") + feed));
    desk.write("in.jsonl", rows.iter().map(|row| format!("{row}\n")).collect::<String>());
    let mut run = desk.start("out", "");
    wait_until("it waits", || desk.read("out.log").contains("/readings has 0 subscribers, and needs 1"));
    let mut robot = Robot::start(network, "listen /readings");
    assert_eq!(run.end(), Some(0));
    wait_until("the last has come", || robot.received().last() == rows.last());
    assert!(robot.received() == rows, "{} came", robot.received().len());
}

#[test]
fn records_wait_for_a_subscriber() {
    check_waiting(Master::start());
}

#[test]
fn standard_messages_are_read_as_rospy_means_them_and_written_back_byte_for_byte() {
    let types = "sensor_msgs/Imu sensor_msgs/PointCloud2 sensor_msgs/NavSatFix sensor_msgs/BatteryState \
        sensor_msgs/JointState sensor_msgs/CameraInfo sensor_msgs/TimeReference geometry_msgs/PoseArray \
        std_msgs/Duration std_msgs/Empty std_msgs/ByteMultiArray std_msgs/UInt64 std_msgs/Char";
    let master = Master::start();
    let both = |(n, name)| {
        let place = format!("master = '{}'\nprocess = 'all'", master.url());
        format!(
            "[stages.in{n}]\nkind = 'ros1_source'\n{place}\ntopics = ['/in/{name}']
            [stages.out{n}]\nkind = 'ros1_sink'\n{place}\ninputs = ['in{n}']\ntopic = '/out/{name}'\ntype = '{name}'
            {}process = 'all'\n",
            keep(&format!("in{n}"))
        )
    };
    let mut bridge = Bridge::start(&types.split(' ').enumerate().map(both).collect::<String>());
    let sent = printed(&mut master.node(&bridge.desk, &format!("echo {types}")));
    assert_eq!(sent.len(), 13);
    for (n, expected) in sent.into_iter().enumerate() {
        let file = format!("in{n}.jsonl");
        bridge.wait_until("it is written", |bridge| !written(&bridge.desk, &file).is_empty());
        assert_eq!(written(&bridge.desk, &file), [expected]);
    }
}

/// The last message reaches a late subscriber, even after a restart.
pub fn check_latch(network: impl Network, role: &'static str) {
    let feed = "inputs = ['feed']\ntopic = 'readings'\nlatched = true\nsubscribers = 0\n";
    let mut store = super::databases::Database::with_readings(super::databases::Flavour::Sqlite);
    let mut bridge = Bridge::start(&(network.stage("sink") + feed + store.follower("feed").as_str()));
    let mut rows = super::conformance::messages(0..3);
    rows[2]["value"] = "warm".into();
    store.publish(&rows);
    bridge.wait_until("all have been handled", |bridge| bridge.rejects().len() == 1);
    bridge.crash();
    let mut robot = Robot::start(network, role);
    bridge.wait_until("it has come", |_| !robot.received().is_empty());
    assert_eq!(robot.received(), rows[1..2]);
}

#[test]
fn a_latched_message_outlasts_a_crash() {
    check_latch(Master::start(), "listen /readings");
}

#[test]
fn a_subscriber_with_another_definition_is_turned_away() {
    let master = Master::start();
    let sink = master.stage("sink").replace("int64", "int32") + "inputs = ['source']\ntopic = '/readings'\n";
    let mut bridge = Bridge::start(&(master.stage("source") + "topics = ['/other']\n" + sink.as_str()));
    let _robot = Robot::start(master, "listen /readings");
    bridge.wait_until("it says so", |bridge| bridge.log().contains("that differs from this `lab/Reading`"));
}

#[test]
fn wrong_settings_are_explained() {
    for (settings, expected) in [
        ("topic = '/a/#'\ntype = 'lab/Own'", "`a/#` is not the name of a ROS topic"),
        ("topic = 'a'\ntype = 'Own'", "is not the name of a message type"),
        ("topic = 'a'\ntype = 'lab/Other'", "name its folder in `packages`"),
        ("topic = 'a'\ntype = 'lab/Own'\nmaster = 'robot:11311'", "`master` must be a URL"),
        ("topic = 'a'\ntype = 'std_msgs/String'", "the input has a field `n`, and `std_msgs/String` has none"),
    ] {
        let feed = "[stages.ros1_source]\ntopics = ['b']\nfields = { n = 'integer' }\n";
        let desk =
            Desk::with(&format!("{feed}[stages.ros1_sink]\ninputs = ['ros1_source']\npackages = ['src']\n{settings}"));
        desk.write("src/lab/msg/Own.msg", "int8 n");
        let log = desk.fail("check pipeline.toml", 2);
        assert!(log.contains(expected), "{log}");
    }
}
