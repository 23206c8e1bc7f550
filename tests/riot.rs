//! RIoTBench's tasks and applications, against pandas, NumPy and scikit-learn.

use std::path::Path;
use std::process::{Command, Stdio};

use serde_json::Value as Json;
use toml::Table;

use crate::support::{Desk, Started, data, free_port, mosquitto, signal, wait_until};

/// Keeps the source's messages for the oracle.
const RAW: &str = "as-sent = { kind = 'decode', inputs = ['source'] }
    raw = { kind = 'file_sink', inputs = ['as-sent'], path = 'raw.jsonl' }";

/// The pipelines, a broker, and the options for one stream.
struct Suite {
    desk: Desk,
    stream: &'static str,
    /// The suite's own file.
    file: Option<String>,
    port: u16,
    _broker: Started,
}

impl Suite {
    fn simulated(stream: &'static str) -> Self {
        let (desk, port, folder) =
            (Desk::empty(), free_port(), Path::new(env!("CARGO_MANIFEST_DIR")).join("pipelines/riot"));
        for file in desk.files(&folder) {
            desk.write(file.strip_prefix(&folder).unwrap().to_str().unwrap(), std::fs::read(&file).unwrap());
        }
        let _broker = mosquitto(&desk, port, "allow_anonymous true\nmax_queued_messages 0");
        Self { desk, stream, file: None, port, _broker }
    }

    fn recorded(stream: &'static str, name: &str) -> Option<Self> {
        Some(Self { file: Some(data(&format!("riotbench/{name}_sample_data_senml.csv"))?), ..Self::simulated(stream) })
    }

    /// Writes `pipeline.toml`: the stages of an example that are `kept`, and `more`, all in one process. Gives its options.
    fn prepare(&self, example: &str, kept: impl Fn(&str) -> bool, more: &str) -> String {
        let mut pipeline: Table = self.desk.read(&format!("{example}.toml")).parse().unwrap();
        let stages = pipeline["stages"].as_table_mut().unwrap();
        stages.retain(|name, _| kept(name));
        stages.extend(more.parse::<Table>().unwrap());
        stages
            .iter_mut()
            .for_each(|(_, stage)| _ = stage.as_table_mut().unwrap().insert("process".into(), "all".into()));
        let text = pipeline.to_string();
        self.desk.write("pipeline.toml", &text);
        let broker = text.contains("BROKER").then(|| format!("--set BROKER=mqtt://127.0.0.1:{}", self.port));
        let data = self.file.as_ref().map(|file| format!("--data {file}"));
        format!("--set STREAM={} {} {}", self.stream, broker.unwrap_or_default(), data.unwrap_or_default())
    }

    fn run(&self, example: &str, kept: impl Fn(&str) -> bool, more: &str, options: &str) {
        let out = format!("out-{}", self.desk.files("").len());
        let summary = self.desk.run(&out, &format!("{} {options}", self.prepare(example, kept, more)));
        assert_eq!(summary["rejected"], 0, "{}", self.desk.read(&format!("{out}/rejects.jsonl")));
    }

    /// From now on, the file `heard` gets the messages of a topic.
    fn overhear(&self, topic: &str) -> Started {
        let command = |more: &[&str]| {
            let mut command = Command::new("mosquitto_sub");
            command.args(format!("-h 127.0.0.1 -p {} -q 1 -c -i test -t {topic}", self.port).split(' ')).args(more);
            command
        };
        assert!(command(&["-E"]).status().unwrap().success());
        Started(
            command(&[]).stdout(Stdio::from(std::fs::File::create(self.desk.path("heard")).unwrap())).spawn().unwrap(),
        )
    }

    fn await_heard(&self, file: &str) {
        let written = self.desk.read(file);
        wait_until("all messages have come", || self.desk.read("heard").len() >= written.len());
        assert!(self.desk.read("heard") == written);
    }

    fn check(&self, what: &str) {
        self.desk.python(&format!(
            "riot_agrees.py {what} {} {}",
            self.stream,
            self.file.as_deref().unwrap_or_default()
        ));
    }

    /// Half of the stream's first twenty sensors are known.
    fn know_sensors(&self) {
        let stream = serde_json::from_value::<datasets::riot::Stream>(self.stream.into()).unwrap();
        let names = stream.sensors(self.file.as_deref().map(Path::new), Some(20)).unwrap();
        let line = |(at, name)| format!("{name}:site{at},model{}\n", at % 3);
        self.desk.write("simulated-sensors.txt", names.iter().enumerate().step_by(2).map(line).collect::<String>());
    }
}

fn sinks<'a>(stages: impl IntoIterator<Item = &'a str>) -> String {
    let sink = |name| format!("write-{name} = {{ kind = 'file_sink', inputs = ['{name}'], path = '{name}.jsonl' }}\n");
    stages.into_iter().map(sink).collect()
}

fn few(stage: &str, rate: u32) -> String {
    format!(" --set {stage}.messages=2000 --set {stage}.sensors=20 --set {stage}.rate={rate}")
}

fn check_tasks(suite: &Suite) {
    const LOOKUPS: [&str; 6] = ["timer", "row", "second", "ATL", "ATR", "ABD"];
    const LEARNING: [&str; 8] = ["DTC", "MLR", "DTT", "MLT", "tree", "regression", "sample", "examples"];
    let (learns, _listener) = (suite.stream != "grid", suite.overhear("riot/raw"));
    suite.know_sensors();
    let mut more = sinks("SML XML C2S ANN BLF RGF ACC AVG DAC KAL SOM INP SLR".split(' '));
    more += "plots = { kind = 'blob_sink', inputs = ['PLT'], url = 'plots' }\n";
    if learns {
        more += "by-DTT = { kind = 'classify', inputs = ['SML', 'DTT'] }\nby-MLT = { kind = 'regress', inputs = ['SML', 'MLT'] }\n";
        more += sinks(["DTC", "MLR", "by-DTT", "by-MLT"]).as_str();
    }
    let is_kept = |name: &str| !LOOKUPS.contains(&name) && name != "MQS" && (learns || !LEARNING.contains(&name));
    let mut options = ["source", "csv", "markup"].map(|stage| few(stage, 1)).concat();
    options += " --set ATI.table=${stream}_history";
    suite.run("tasks", is_kept, &(more + RAW), &options);
    suite.await_heard("raw.jsonl");
    let more = sinks(["ATL", "ATR"]) + "fetched = { kind = 'blob_sink', inputs = ['ABD'], url = 'fetched' }";
    suite.run("tasks", |name| LOOKUPS.contains(&name), &more, "--set timer.count=50");
    suite.check("tasks");
}

#[test]
fn each_task_gives_on_city_what_is_worked_out_apart() {
    Suite::recorded("city", "SYS").iter().for_each(check_tasks);
}

#[test]
fn each_task_does_so_on_simulated_taxis_and_meters() {
    ["taxi", "grid"].into_iter().for_each(|stream| check_tasks(&Suite::simulated(stream)));
}

fn check_applications(suite: &Suite) {
    let listener = suite.overhear(&format!("riot/{}/clean/#", suite.stream));
    suite.know_sensors();
    suite.run("etl", |_| true, &(sinks(["to_senml"]) + RAW), &few("source", 100));
    suite.await_heard("to_senml.jsonl");
    drop(listener);
    suite.run("stats", |_| true, "", &few("source", 100));
    suite.check("applications");
}

/// PRED starts without a model, is given two in turn, and is killed in between.
fn check_learning(suite: &Suite) {
    let (desk, _listener) = (&suite.desk, suite.overhear(&format!("riot/{}/errors/#", suite.stream)));
    let options = suite.prepare("pred", |_| true, &(sinks(["classify", "error"]) + RAW));
    std::fs::remove_file(desk.path("raw.jsonl")).unwrap();
    let mut pred = desk.start("pred", &format!("{options} --set source.rate=300 --set source.sensors=20"));
    let await_served = |model: &str| {
        let has_enough =
            |file| std::fs::read_to_string(desk.path(file)).is_ok_and(|text| text.matches(model).count() > 150);
        wait_until("PRED has used a model", || ["classify.jsonl", "error.jsonl"].into_iter().all(has_enough));
    };
    await_served("_model\":null");
    for second in [0, 10] {
        let timer = format!("--set timer.count=1 --set timer.start=2015-02-01T00:00:{second:02}Z");
        suite.run("train", |_| true, "", &format!("{timer} --set range.set.from=time"));
        await_served(&format!("T0000{second:02}Z"));
        pred.children().iter().filter(|_| second == 0).for_each(|(id, _)| signal(id, "KILL"));
    }
    wait_until("that is published", || desk.read("heard").contains("T000010Z"));
    signal(pred.0.id(), "TERM");
    assert_eq!(pred.end(), Some(0));
    suite.check("learning");
}

fn check_all(suite: &Suite) {
    check_applications(suite);
    check_learning(suite);
}

#[test]
fn all_applications_run_on_the_suites_city() {
    Suite::recorded("city", "SYS").iter().for_each(check_all);
}

#[test]
fn all_applications_run_on_the_suites_taxi() {
    Suite::recorded("taxi", "TAXI").iter().for_each(check_all);
}

#[test]
fn all_applications_run_on_the_suites_fit() {
    Suite::recorded("fit", "FIT").iter().for_each(check_all);
}

#[test]
fn etl_and_stats_run_on_simulated_meters() {
    check_applications(&Suite::simulated("grid"));
}

#[test]
fn a_simulated_stream_follows_from_its_seed_and_a_malformed_message_is_counted() {
    let suite = Suite::simulated("city");
    let [first, again, other] = [1, 1, 2].map(|seed| {
        suite.run("etl", |name| name == "source", RAW, &format!("--set source.messages=50 --set seed={seed}"));
        suite.desk.read("raw.jsonl")
    });
    assert!(first == again && first != other && first.contains("simulated-50"));
    let lines: String = first.lines().map(|line| format!("5,{line}\n")).collect();
    suite.desk.write("city.txt", lines + "6,{\"e\":[{\"n\":\"dust\"\n");
    for (example, file) in [("etl-files", "etl.jsonl"), ("stats-files", "forecasts.jsonl")] {
        suite.desk.succeed(&format!("run {example}.toml --out {example}"));
        assert_eq!(
            (suite.desk.read(file).lines().count(), suite.desk.summary(example)["rejected"].as_u64()),
            (50, Some(1))
        );
    }
}

#[test]
fn the_benchmark_reports_on_everything() {
    let desk = Desk::empty();
    let all: Json = desk.succeed("bench riot --seconds 0.02 --json --out all").parse().unwrap();
    let [tasks, apps] = ["tasks", "apps"].map(|part| all[part].as_object().unwrap());
    assert_eq!(
        (tasks.len(), Vec::from_iter(apps.keys())),
        (27, Vec::from_iter(&["ETL", "STATS", "TRAIN", "PRED"].map(String::from)))
    );
    for (name, own) in tasks.iter().chain(apps) {
        assert!(
            own["per_second"].as_f64() > Some(0.0) && own["memory_mb"].as_f64() > Some(1.0) && own["rejected"] == 0,
            "{name}"
        );
        assert!(desk.read("all/report.html").contains(&format!("<td>{name}</td>")));
    }
    assert!(all["simulated"] == true && apps["ETL"]["p99_ms"].as_f64() > Some(0.0));
    for (name, expected) in [("SML", 1.0), ("BLF", 0.99), ("AVG", 0.2), ("DTT", 0.01), ("ATR", 100.0), ("MQS", 1.0)] {
        assert!((tasks[name]["selectivity"].as_f64().unwrap() / expected - 1.0).abs() < 0.02, "{name}");
    }
    assert_eq!(desk.files("all").len(), 2);
    assert!(desk.fail("bench riot --out all", 2).contains("exists already"));
    assert!(desk.fail("bench riot pred --stream grid", 2).contains("GRID has one"));
    assert!(desk.fail("bench riot KAL --set BROKER=hub", 2).contains("has `BROKER`"));
}

#[test]
fn the_benchmark_takes_other_streams_shapes_and_transports() {
    for options in
        ["--stream fit --transport zenoh --shape daily PRED", "--stream grid --transport mqtt --shape bursty ETL"]
    {
        let table = Desk::empty().succeed(&format!("bench riot --seconds 0.05 --sensors 300 {options}"));
        assert!(table.contains("(simulated), sensors: 300") && table.contains("publish"), "{table}");
    }
}
