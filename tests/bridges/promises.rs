//! What the engine promises for any bridge.

use std::time::Duration;

use super::conformance::{Bridge, Destination, Origin, Server, messages};
use super::databases::{Database, Flavour};
use crate::support::{Desk, signal};

/// The two ends of a bridge, whose stages' names start with a letter.
struct Span {
    letter: char,
    from: Database,
    to: Database,
    sent: usize,
}

impl Span {
    fn new(letter: char, to: Flavour) -> Self {
        Self { letter, from: Database::with_readings(Flavour::Sqlite), to: Database::with_readings(to), sent: 0 }
    }

    fn stages(&self) -> String {
        let named =
            |stages: String, name: &str| stages.replace(&format!(".{name}]"), &format!(".{}-{name}]", self.letter));
        let sink = self.to.sink().replace("'feed'", &format!("'{}-feed'", self.letter));
        named(self.from.follower("feed"), "feed") + named(sink, "sink").as_str()
    }

    fn send(&mut self, count: usize) {
        self.from.publish(&messages(self.sent as i64..(self.sent + count) as i64));
        self.sent += count;
    }

    fn carries(&mut self, bridge: &mut Bridge) {
        self.send(10);
        bridge.wait_until(&format!("{} has carried all", self.letter), |_| self.to.count("readings") >= self.sent);
        assert_eq!(self.to.count("readings"), self.sent);
    }
}

#[test]
fn a_bridge_that_is_paused_or_fails_stops_no_other_and_catches_up() {
    let [mut a, mut b] = ['a', 'b'].map(|letter| Span::new(letter, Flavour::Sqlite));
    let mut bridge = Bridge::start(&(a.stages() + b.stages().as_str()));
    a.carries(&mut bridge);

    let paused = ["a-feed", "a-sink"].map(|name| bridge.run.child(name).unwrap());
    paused.iter().for_each(|id| signal(id, "STOP"));
    a.send(10);
    (0..3).for_each(|_| b.carries(&mut bridge));
    assert_eq!(a.to.count("readings"), 10);
    paused.iter().for_each(|id| signal(id, "CONT"));
    a.carries(&mut bridge);

    a.to.run("CREATE TRIGGER broken BEFORE INSERT ON readings BEGIN DELETE FROM missing; END");
    a.send(10);
    bridge.wait_until("it is given up", |bridge| bridge.log().contains("The other bridges go on"));
    assert!(bridge.log().contains("no such table: main.missing"), "{}", bridge.log());
    b.carries(&mut bridge);
    a.to.run("DROP TRIGGER broken");
    a.carries(&mut bridge);
    assert_eq!(bridge.stop(), Some(0));
}

#[test]
fn a_run_with_an_end_finishes_its_sound_bridges_and_then_fails() {
    let [mut a, mut b] = ['a', 'b'].map(|letter| Span::new(letter, Flavour::Sqlite));
    a.send(10);
    b.send(5000);
    let ending = |span: &Span| span.stages().replace("every =", "follow = false\nevery =");
    let desk = Desk::with(&(ending(&a).replace("by = 'id'", "by = 'absent'") + ending(&b).as_str()));
    assert!(desk.fail("run pipeline.toml --out out", 1).contains("no column `absent`"));
    assert_eq!(b.to.count("readings"), 5000);
}

#[test]
fn while_a_sink_is_down_data_waits_on_disk_up_to_the_limit_and_then_in_the_source() {
    const ROWS: usize = 12_000;
    let mut span = Span::new('a', Flavour::Sqlite);
    let together = span.stages().replace("kind =", "process = 'bridge'\nkind =");
    let mut bridge = Bridge::start(&format!("backlog_mb = 2\n{together}"));
    span.carries(&mut bridge);
    span.to.stop();
    // 60 MB that cannot be compressed.
    span.from.run(&format!(
        "INSERT INTO readings (n, text) SELECT value, hex(randomblob(2500)) FROM generate_series(1, {ROWS})"
    ));
    bridge.wait_until("the user is told", |bridge| bridge.log().contains("`a-sink` is waiting"));
    let journalled = |bridge: &Bridge| {
        let segments = bridge.desk.files("out/state/0/bridge/a-feed.messages.journal");
        let first = |path: &std::path::PathBuf| path.file_stem()?.to_str()?.parse::<usize>().ok();
        segments.iter().filter_map(first).max().unwrap()
    };
    let mut before = 0;
    bridge.wait_until("it takes no more", |bridge| {
        std::thread::sleep(Duration::from_secs(1));
        std::mem::replace(&mut before, journalled(bridge)) == before && before > 0
    });
    assert!(before < ROWS * 2 / 3, "{before}");
    bridge.crash();
    span.to.resume();
    span.sent += ROWS;
    span.carries(&mut bridge);
    assert!(bridge.rejects().is_empty());
}

#[test]
fn a_kind_that_the_build_lacks_says_how_to_install_it() {
    let registry = flow::plan::Registry::default().with_optional(connectors::OPTIONAL);
    for (kind, feature) in [("kafka_source", "kafka"), ("ros2_sink", "ros2")] {
        let plan = flow::plan::compile(&format!("[stages.{kind}]\ntopic = 'a'"), &Default::default(), &registry);
        let said = plan.err().unwrap().to_string();
        assert!(said.contains(&format!("cargo install --path . --features {feature}")), "{said}");
    }
}
