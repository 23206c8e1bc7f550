//! ROS 2 against Cyclone DDS. DDS multicasts, so each test runs in a network namespace of its own.

use std::process::Command;

use super::conformance::{Bridge, Origin, Server, check_sink, check_source, message};
use super::peer::{keep, printed, script, written};
use super::ros::{Network, READING, Robot, check_latch, check_waiting};
use crate::support::Desk;

const EVERYTHING: &str = "
std_msgs/Header header
bool flag
float64 double
int8 tiny
int16 short
float64[] none
uint64 huge
string<=5 name
float32[3] singles
string[<=4] words
Reading[] readings
byte[] image
uint16 last";

/// Runs the calling test again, where loopback is the only interface.
fn isolated(test: impl FnOnce()) {
    const MARK: &str = "MLFLOW_IOT_ISOLATED";
    if std::env::var_os(MARK).is_some() {
        assert_eq!(std::fs::read_to_string("/proc/net/dev").unwrap().matches(':').count(), 1);
        return test();
    }
    let mut command = Command::new("unshare");
    command.args(["--map-root-user", "--net", "sh", "-c", r#"ip link set lo up multicast on && exec "$@""#, "sh"]);
    command.arg(std::env::current_exe().unwrap()).args(["--exact", std::thread::current().name().unwrap()]);
    let output = command.env(MARK, "1").output().unwrap();
    let said = String::from_utf8_lossy(&output.stdout) + String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success() && said.contains("1 passed"), "{said}");
}

struct Dds;

impl Server for Dds {
    fn stop(&mut self) {}

    fn resume(&mut self) {}
}

impl Network for Dds {
    fn node(&self, desk: &Desk, arguments: &str) -> Command {
        script("python3", desk, &format!("ros2_node.py {arguments}"))
    }

    fn stage(&self, kind: &str) -> String {
        format!("[stages.{kind}]\nkind = 'ros2_{kind}'\ndomain = '${{UNSET_DOMAIN:-0}}'\n{READING}")
    }
}

#[test]
fn the_source_conforms() {
    isolated(|| check_source(&mut Robot::start(Dds, "talk /readings")));
}

#[test]
fn the_sink_conforms() {
    isolated(|| check_sink(&mut Robot::start(Dds, "listen /readings")));
}

#[test]
fn records_wait_for_a_subscriber() {
    isolated(|| check_waiting(Dds));
}

#[test]
fn a_latched_message_outlasts_a_crash() {
    isolated(|| check_latch(Dds, "listen /readings latched"));
}

#[test]
fn every_kind_of_field_is_read_as_cyclone_means_it_and_written_back_byte_for_byte() {
    isolated(|| {
        let shared = "type = 'lab/msg/Everything'\npackages = ['src']\nlatched = true";
        let desk = Desk::with(&format!(
            "[stages.ros2_source]\ntopics = ['/in']\n{shared}
            [stages.ros2_sink]\ninputs = ['ros2_source']\ntopic = '/out'\n{shared}\n{}",
            keep("ros2_source")
        ));
        desk.write("src/lab/msg/Everything.msg", EVERYTHING);
        desk.write("src/lab/msg/Reading.msg", "int64 n\nstring device\nfloat64 value\nstring text");
        let mut bridge = Bridge { run: desk.start("out", ""), desk };
        let sent = printed(&mut Dds.node(&bridge.desk, "echo"));
        bridge.wait_until("it is written", |bridge| !written(&bridge.desk, "ros2_source.jsonl").is_empty());
        assert!(written(&bridge.desk, "ros2_source.jsonl") == sent);
    });
}

#[test]
fn a_publisher_that_cannot_be_heard_is_named_with_the_cure() {
    isolated(|| {
        let mut robot = Robot::start(Dds, "talk /readings best-effort");
        let pipeline = |source: String| source + keep("source").as_str();
        let mut bridge = Bridge::start(&pipeline(robot.source().replace("lab/Reading", "lab/Other")));
        bridge.wait_until("it names the type", |bridge| {
            bridge.log().contains("sends `lab/msg/Reading`, not `lab/Other`")
        });
        bridge = Bridge::start(&pipeline(robot.source()));
        bridge.wait_until("it names the setting", |bridge| bridge.log().contains("set `best_effort = true`"));
        bridge = Bridge::start(&pipeline(robot.source() + "best_effort = true\n"));
        bridge.wait_until("a message comes", |bridge| {
            robot.publish(&[message(1)]);
            written(&bridge.desk, "source.jsonl").contains(&message(1))
        });
    });
}

#[test]
fn a_source_listens_only_on_loopback_and_takes_its_leave_when_it_is_stopped() {
    isolated(|| {
        let mut robot = Robot::start(Dds, "talk /readings");
        let mut bridge = Bridge::start(&(robot.source() + keep("source").as_str()));
        bridge.wait_until("it has subscribed", |_| robot.subscribers() == 1);
        let sockets = String::from_utf8(Command::new("ss").arg("-Hulnp").output().unwrap().stdout).unwrap();
        let ours: Vec<_> = sockets.lines().filter(|line| line.contains("\"exe\"")).collect();
        assert!(ours.len() >= 4 && ours.iter().all(|line| line.contains("%lo:")), "{sockets}");
        assert_eq!(bridge.stop(), Some(0));
        // Otherwise the publisher would learn of it when its lease of 50 s has run out.
        let began = std::time::Instant::now();
        crate::support::wait_until("it has left", || robot.subscribers() == 0);
        assert!(began.elapsed().as_secs() < 30);
    });
}
