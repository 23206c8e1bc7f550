//! A live gateway on Mosquitto that learns first from what Home Assistant has exported.

use std::process::Command;
use std::time::Duration;

use jiff::Timestamp;

use crate::support::{Desk, free_port, mosquitto, signal, wait_until};

/// Half an hour of yesterday, in which the desk lamp draws power whenever someone is there.
fn export() -> String {
    let start = Timestamp::now().as_second() - 86_400;
    let entity = |(name, states): (&str, [&str; 2])| {
        let line = |at: i64| {
            let time = Timestamp::from_second(start + at * 20 + at * at % 7).unwrap();
            format!("{name},{},{time}\n", states[at as usize % 2])
        };
        (0..90).map(line).collect::<String>()
    };
    let entities = [
        ("binary_sensor.study_motion_occupancy", ["off", "on"]),
        ("sensor.desk_lamp_power", ["0", "40"]),
        ("sensor.fridge_power", ["100", "0"]),
        ("sensor.study_motion_battery", ["90", "89"]),
    ];
    "entity_id,state,last_changed\n".to_owned() + entities.map(entity).concat().as_str()
}

fn pipeline(port: u16, keys: &str) -> String {
    let gateway =
        format!("[stages.presence]\nbroker = '127.0.0.1:{port}'\nstep = '1s'\nhistory = 'history.csv'\n{keys}\n");
    gateway + "preprocessor.features = [{ make = 'value', kind = 'reading' }]\ntrainer.models = ['lr', 'tree']\n"
}

#[test]
fn a_model_from_the_entities_history_serves_their_topics_and_outlives_the_file() {
    let port = free_port();
    let desk = Desk::with(&pipeline(port, "exclude = ['Fridge']"));
    desk.write("history.csv", export());
    let _broker = mosquitto(&desk, port, "allow_anonymous true");
    // No motion is ever reported, so only the history can have taught it.
    let predicts = |watts: u32| {
        let (since, mut last) = (Timestamp::now().as_second(), None);
        wait_until("a prediction follows the lamp", || {
            let mut publish = Command::new("mosquitto_pub");
            publish.args(["-h", "127.0.0.1", "-p", &port.to_string(), "-t", "zigbee2mqtt/Desk Lamp", "-m"]);
            assert!(publish.arg(format!("{{\"power\": {watts}}}")).status().unwrap().success());
            std::thread::sleep(Duration::from_millis(500));
            let has_reported = desk.command("report out").output().unwrap().status.success();
            let rows = (has_reported && desk.path("out/predictions.parquet").exists()).then(|| desk.predictions("out"));
            last = rows.and_then(|mut rows| rows.pop()).filter(|row| row.second > since + 1);
            last.as_ref().is_some_and(|row| row.predicted == (watts > 0))
        });
        assert!(last.is_some_and(|row| row.house == "home" && row.label.is_none()));
    };
    let mut run = desk.start("out", "");
    [40, 0].into_iter().for_each(predicts);
    let log = desk.read("out.log");
    assert!(
        log.contains("`power` from `sensor.desk_lamp_power`; `occupancy` from `binary_sensor.study_motion"),
        "{log}"
    );
    signal(run.0.id(), "TERM");
    assert_eq!(run.end(), Some(0));

    let learnt = desk.summary("out")["labelled_rows"].clone();
    std::fs::remove_file(desk.path("history.csv")).unwrap();
    // A mistaken edit can be undone.
    let said = desk.fail("run pipeline.toml --out out --set presence.history=typo.csv", 1);
    assert!(said.contains("typo.csv") && !said.contains("restarting"), "{said}");
    let _run = desk.start("out", "");
    predicts(40);
    assert!(learnt == 1785 && desk.summary("out")["labelled_rows"] == learnt, "{learnt}");
}

#[test]
fn a_history_that_cannot_help_is_a_plan_error() {
    for (keys, expected) in [
        ("label = 'person.me'", "nothing for the label, which is `person.me`"),
        ("houses = { a = ['a/#'], b = ['b/#'] }", "it is of `history`, and not of `a`, `b`"),
    ] {
        let desk = Desk::with(&pipeline(1, keys));
        desk.write("history.csv", export());
        let said = desk.fail("check pipeline.toml", 2);
        assert!(said.contains(expected), "{said}");
    }
}
