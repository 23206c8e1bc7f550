//! A home on Mosquitto, from zigbee2mqtt's messages to Home Assistant's entities.

use std::io::Write;
use std::net::TcpStream;
use std::process::{Command, Stdio};
use std::thread::sleep;
use std::time::Duration;

use serde_json::{Value as Json, json};

use crate::support::{
    Desk, HOUSE, Started, data, free_port, mosquitto, mqtt_connect, mqtt_packet, mqtt_publish, mqtt_text, signal,
    wait_until,
};

const HOME: &str = include_str!("../pipelines/home.toml");
const OCCUPANCY: &str = "mlflow-iot/home/occupancy";
const BROKER: &str = "allow_anonymous true\nmax_queued_messages 0";

struct Home {
    desk: Desk,
    port: u16,
    stream: TcpStream,
    broker: Option<Started>,
    _listener: Started,
}

impl Home {
    fn new(pipeline: &str) -> Self {
        let port = free_port();
        let desk = Desk::with(&pipeline.replace("${MQTT_URL}", &format!("mqtt://127.0.0.1:{port}")));
        let (broker, mut listener) = (Some(mosquitto(&desk, port, BROKER)), Command::new("mosquitto_sub"));
        listener.args(["-h", "127.0.0.1", "-p", &port.to_string(), "-q", "1", "-v", "-t", "#", "-T", "zigbee2mqtt/#"]);
        let listener = Started(listener.stdout(std::fs::File::create(desk.path("heard")).unwrap()).spawn().unwrap());
        let mut home = Self { desk, port, stream: mqtt_connect(port, None).unwrap(), broker, _listener: listener };
        wait_until("the listener is there", || {
            home.publish("hello", "1");
            !home.heard("hello").is_empty()
        });
        home
    }

    fn publish(&mut self, topic: &str, payload: &str) {
        mqtt_publish(&mut self.stream, topic, payload);
    }

    /// The payloads so far of the topics that start with this.
    fn heard(&self, start: &str) -> Vec<String> {
        let payload = |line: &str| Some(line.strip_prefix(start)?.split_once(' ')?.1.to_owned());
        self.desk.read("heard").split_inclusive('\n').filter_map(|line| payload(line.strip_suffix('\n')?)).collect()
    }

    fn wait_for(&self, topic: &str, payload: &str) {
        wait_until(&format!("{topic} is {payload}"), || self.heard(topic).last().is_some_and(|last| last == payload));
    }

    fn retained(&self) -> String {
        let mut listener = Command::new("mosquitto_sub");
        listener.args(["-h", "127.0.0.1", "-p", &self.port.to_string(), "-v", "-t", "#", "--retained-only", "-W", "1"]);
        String::from_utf8(listener.stderr(Stdio::null()).output().unwrap().stdout).unwrap()
    }

    fn start(&self, options: &str) -> Started {
        let mut run = self.desk.start("out", options);
        wait_until("it listens", || {
            assert!(run.0.try_wait().unwrap().is_none(), "{}", self.desk.read("out.log"));
            self.desk.read("out.log").contains("Listening to")
        });
        run
    }
}

#[test]
fn a_house_appears_follows_motion_and_can_be_removed() {
    let mut home = Home::new(HOME);
    let mut run = home.start("--set presence.step=1s");
    assert_eq!(run.children().len(), 2);
    home.wait_for("mlflow-iot/availability", "online");
    home.publish("zigbee2mqtt/hall/motion", r#"{"occupancy": false, "battery": 90, "linkquality": 80}"#);
    home.publish("zigbee2mqtt/hall/climate", r#"{"temperature": 20.5, "radon": 12}"#);
    home.wait_for(OCCUPANCY, "OFF");
    home.wait_for("mlflow-iot/home/model", "learning; nobody seen yet");
    home.wait_for("mlflow-iot/home/learning", "0");
    home.publish("zigbee2mqtt/hall/motion", r#"{"occupancy": true}"#);
    home.wait_for(OCCUPANCY, "ON");
    home.wait_for("mlflow-iot/home/model", "learning");

    // Home Assistant's statestream repeats the pipeline's own sensor, which must not keep the label on.
    home.publish("homeassistant/binary_sensor/mlflow_iot_home_occupancy/state", "on");
    home.publish("zigbee2mqtt/hall/motion", r#"{"occupancy": false}"#);
    home.wait_for(OCCUPANCY, "OFF");
    assert!(home.desk.succeed("report out").contains("Not used: hall/climate/radon\n"));

    let announcements = |home: &Home| home.heard("homeassistant/sensor/").len();
    assert_eq!(announcements(&home), 5);
    home.publish("homeassistant/status", "online");
    wait_until("it announces again", || announcements(&home) == 10);
    home.broker = None;
    home.broker = Some(mosquitto(&home.desk, home.port, BROKER));
    wait_until("a new broker has it all", || home.retained().lines().count() == 8);

    home.desk.write("retained", home.retained());
    match std::env::var_os("MLFLOW_IOT_HOME_ASSISTANT_PYTHON") {
        Some(python) => drop(home.desk.python_of(python, "discovery_fits.py retained")),
        None => crate::support::skip("./test installs Home Assistant where micromamba is at hand"),
    }
    assert!(home.desk.fail("forget pipeline.toml", 1).contains("stop it first"));
    signal(run.0.id(), "TERM");
    assert_eq!(run.end(), Some(0));
    assert!(home.retained().contains(" offline\n"));
    assert_eq!(home.desk.succeed("forget pipeline.toml"), "Removed 7 entities from Home Assistant\n");
    assert_eq!(home.retained(), "");
}

#[test]
fn after_an_edit_a_house_stays_available_and_has_only_its_new_forecast() {
    let home = Home::new(HOME);
    let mut run = home.start("");
    home.wait_for("mlflow-iot/availability", "online");
    signal(run.0.id(), "TERM");
    assert_eq!(run.end(), Some(0));
    home.wait_for("mlflow-iot/availability", "offline");

    let _run = home.start("--set presence.step=5m --set forecast.horizon=1h");
    std::thread::sleep(std::time::Duration::from_secs(3));
    home.wait_for("mlflow-iot/availability", "online");
    // The earlier plan may show itself once more, to finish its work.
    let said = home.heard("mlflow-iot/availability");
    assert!(said.len() <= 5, "{said:?}");
    wait_until("the old forecast has gone", || !home.retained().contains("_30m/config"));
    assert_eq!(home.retained().matches("/config ").count(), 7);
}

#[test]
fn motion_is_shown_before_its_step_ends_and_predictions_are_not_read_back() {
    let echo = "[stages.map]\ninputs = ['presence.motion']\nset.temperature = '99'\n\
        [stages.mqtt_sink]\ninputs = ['map']\nbroker = '${MQTT_URL}'\ntopic = 'own/{house}'";
    let mut home = Home::new(&format!("{HOME}\n{echo}").replace("# Days", "topics = ['#']\nstep = '30m'\n# Days"));
    let _run = home.start("");
    home.publish("zigbee2mqtt/motion", r#"{"occupancy": true}"#);
    home.wait_for(OCCUPANCY, "ON");
    wait_until("its own message has come round", || !home.heard("own/home").is_empty());
    home.publish("zigbee2mqtt/last", r#"{"radon": 1}"#);
    wait_until("the last message is read", || home.desk.succeed("report out").contains("last/radon"));
    assert_eq!(home.desk.summary("out")["stages"]["presence/gateway"]["messages"], 1);
}

#[test]
fn init_finds_the_sensors_of_a_broker_and_keeps_its_password_out() {
    let mut home = Home::new("");
    let exposes = |property| json!({ "exposes": [{ "property": property, "access": 1 }, { "property": "battery", "access": 1 }] });
    let device = |name, property| json!({ "friendly_name": name, "definition": exposes(property) });
    let devices = json!([device("hall/motion", "occupancy"), device("bath", "humidity")]).to_string();
    for (topic, payload) in [("z2m/bridge/devices", devices.as_str()), ("homeassistant/person/me/state", "home")] {
        home.stream.write_all(&mqtt_packet(0x31, &[&mqtt_text(topic), payload.as_bytes()].concat())).unwrap();
    }
    home.publish("hello", "2");
    let (plain, secret, url) = (Desk::empty(), Desk::empty(), format!("127.0.0.1:{}", home.port));
    let told = plain.succeed(&format!("init --from mqtt://{url} --timezone Europe/Lisbon"));
    assert!(told.contains("humidity: bath/humidity\n") && told.contains("is: hall/motion/occupancy\n"), "{told}");
    assert!(plain.read("pipeline.toml").contains("\"z2m/#\"") && plain.read("pipeline.toml").lines().count() < 30);
    plain.succeed("check pipeline.toml");
    let told = secret.succeed(&format!("init --from mqtt://me:hunter2@{url} --label person.me"));
    let written = secret.read("pipeline.toml");
    assert!(written.contains("label = [\"person.me\"]") && !(told + written.as_str()).contains("hunter2"));
    secret.succeed("check pipeline.toml --set MQTT_URL=hub");
    assert!(Desk::empty().fail(&format!("init --from mqtt://{url} --label person.mee"), 2).contains("`person.me`?"));
}

/// Each entry of a Smart Green Homes log, on the topic of a zigbee2mqtt device and with its `last_seen`.
fn messages(log: &str) -> Vec<(String, String)> {
    let message = |line: &str| {
        let (time, quoted) = line.split_once(',').unwrap();
        let mut entry: Json = serde_json::from_str(&quoted.trim_matches('"').replace("\"\"", "\"")).unwrap();
        let device =
            ["description", "occupancy", "contact", "temperature"].into_iter().find(|key| entry.get(key).is_some());
        entry["last_seen"] = time.replace(' ', "T").into();
        (format!("zigbee2mqtt/{}", device.unwrap_or("other").replace("description", "weather")), entry.to_string())
    };
    log.lines().skip(1).map(message).collect()
}

#[test]
fn a_real_house_loses_no_reading_through_a_restart() {
    let (Some(log), Some(oracle)) = (data(HOUSE), data("../reference/sgh_rows.py")) else { return };
    let own_time = "time = 'last_seen'\nclock = 'messages'\nexclude = ['weather']\npresence_hold = '10m'\n# Days";
    let sinks = "[stages.file_sink]\ninputs = ['presence.gateway']\npath = 'rows.csv'\n\
        [stages.mqtt_sink]\ninputs = ['presence']\nbroker = '${MQTT_URL}'\ntopic = 'predictions/{house}'";
    let mut home = Home::new(&format!("{}\n{sinks}", HOME.replace("# Days", own_time)));
    let (messages, run) = (messages(&std::fs::read_to_string(&log).unwrap()), home.start(""));
    let (first, rest) = messages.split_at(messages.len() / 2);
    first.iter().for_each(|(topic, payload)| home.publish(topic, payload));
    wait_until("a model has been trained", || home.desk.rounds("out").iter().any(|round| !round["champion"].is_null()));
    let processes = run.children();
    rest[..1000].iter().for_each(|(topic, payload)| home.publish(topic, payload));
    processes.iter().for_each(|(id, _)| signal(*id, "KILL"));
    drop(run);
    rest[1000..2000].iter().for_each(|(topic, payload)| home.publish(topic, payload));
    sleep(Duration::from_millis(500));
    let _run = home.start("");
    rest[2000..].iter().for_each(|(topic, payload)| home.publish(topic, payload));

    let last = messages.iter().rfind(|(topic, _)| !topic.ends_with("weather") && !topic.ends_with("other")).unwrap();
    let last: jiff::Timestamp =
        serde_json::from_str::<Json>(&last.1).unwrap()["last_seen"].as_str().unwrap().parse().unwrap();
    let closing = json!({ "temperature": 20, "last_seen": last + jiff::SignedDuration::from_mins(2) });
    home.publish("zigbee2mqtt/temperature", &closing.to_string());
    let minute = last.to_string()[..16].to_owned();
    wait_until("the last minute is predicted", || {
        sleep(Duration::from_millis(300));
        home.desk.read("heard").contains(&minute) && home.desk.read("rows.csv").contains(&minute)
    });
    assert!(
        Command::new("python3")
            .args([&oracle, &log])
            .arg(home.desk.path("theirs.csv"))
            .output()
            .unwrap()
            .status
            .success()
    );
    home.desk.python("home_agrees.py");
    assert!(home.heard("homeassistant/binary_sensor/").len() >= 2);
    assert!(home.heard("mlflow-iot/home/probability").last().unwrap().parse::<u8>().is_ok());
}
