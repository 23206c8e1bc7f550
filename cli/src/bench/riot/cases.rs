//! RIoTBench's tasks and applications, each as the pipeline that is measured.

use toml::{Table, Value};

macro_rules! files {
    ($($name:literal),*) => { [$(($name, include_str!(concat!("../../../../pipelines/riot/", $name)))),*] };
}

pub const FILES: [(&str, &str); 12] = files![
    "tasks.toml",
    "etl.toml",
    "stats.toml",
    "train.toml",
    "pred.toml",
    "clean.toml",
    "summarise.toml",
    "chart.toml",
    "streams/city.toml",
    "streams/taxi.toml",
    "streams/fit.toml",
    "streams/grid.toml"
];
/// The table of known sensors, which the pipelines look for beside them.
pub const SENSORS: &str = "simulated-sensors.txt";

/// What must be there before a case can run.
#[derive(Clone, Copy, PartialEq)]
pub enum Need {
    Table,
    Blobs,
    Models,
}

pub struct Case {
    pub name: &'static str,
    pub does: &'static str,
    /// How many inputs its first run has, from which the later ones are sized.
    pub first: u64,
}

const fn case(name: &'static str, does: &'static str, first: u64) -> Case {
    Case { name, does, first }
}

pub const CASES: [Case; 31] = [
    case("ANN", "annotate", 20_000),
    case("C2S", "CSV to SenML", 20_000),
    case("SML", "parse SenML", 20_000),
    case("XML", "parse XML", 20_000),
    case("BLF", "Bloom filter", 20_000),
    case("RGF", "range filter", 20_000),
    case("ACC", "accumulate", 20_000),
    case("AVG", "average", 20_000),
    case("DAC", "distinct count", 20_000),
    case("KAL", "Kalman filter", 20_000),
    case("SOM", "second-order moment", 20_000),
    case("DTC", "classify by a tree", 20_000),
    case("DTT", "train a tree", 10_000),
    case("INP", "interpolate", 20_000),
    case("MLR", "predict by regression", 20_000),
    case("MLT", "train a regression", 10_000),
    case("SLR", "sliding regression", 20_000),
    case("ABD", "download a blob", 1000),
    case("ABU", "upload a blob", 100),
    case("ATL", "look up a row", 2000),
    case("ATR", "scan 100 rows", 100),
    case("ATI", "insert a row", 10_000),
    case("MQP", "publish", 5000),
    case("MQS", "publish and subscribe", 2000),
    case("LZP", "zip to a folder", 2000),
    case("RZP", "zip to the store", 2000),
    case("PLT", "plot", 10_000),
    case("ETL", "clean, insert, publish", 5000),
    case("STATS", "sum up, plot, upload", 5000),
    case("TRAIN", "fit to 1,000 rows", 5),
    case("PRED", "predict, publish", 2000),
];

/// A pipeline that can be changed.
#[derive(Clone)]
pub struct Graph(pub Table);

fn table(text: &str) -> Table {
    text.parse().expect("the built-in pipelines are sound")
}

impl Case {
    fn file(&self) -> Option<&'static str> {
        FILES.iter().find(|(file, _)| *file == format!("{}.toml", self.name.to_lowercase())).map(|(_, text)| *text)
    }

    pub fn is_app(&self) -> bool {
        self.file().is_some()
    }

    /// Whether it needs a stream with several readings.
    pub fn learns(&self) -> bool {
        ["DTC", "DTT", "MLR", "MLT", "TRAIN", "PRED"].contains(&self.name)
    }

    pub fn needs(&self) -> &'static [Need] {
        match self.name {
            "ATL" | "ATR" | "TRAIN" => &[Need::Table],
            "ABD" => &[Need::Blobs],
            "PRED" => &[Need::Table, Need::Models],
            _ => &[],
        }
    }

    pub fn graph(&self) -> Graph {
        let mut graph = self.file().map_or_else(|| Graph::task(self.name), |text| Graph(table(text)));
        match self.name {
            "MQS" => {
                graph.stages().extend(std::mem::take(Graph::task("MQP").stages()));
                graph.set("source", "live = true");
            }
            "TRAIN" => graph.scan_history(),
            _ => {}
        }
        graph
    }
}

impl Need {
    /// What provides it, and with how many inputs at one a second.
    pub fn graph(self) -> (Graph, u64) {
        match self {
            Self::Blobs => (Graph::task("ABU"), 100),
            Self::Table => {
                let mut graph = Graph::task("ATI");
                graph.set("ATI", "table = '${stream}_history'\nkey = ['time']");
                (graph, 6000)
            }
            Self::Models => {
                let mut graph = Graph(table(FILES[3].1));
                graph.scan_history();
                (graph, 1)
            }
        }
    }
}

impl Graph {
    /// A task with the stages that lead to it, and a sink if it is none.
    fn task(name: &str) -> Self {
        let mut graph = Self(table(FILES[0].1));
        let (mut all, mut open) = (std::mem::take(graph.stages()), vec![name.to_owned()]);
        while let Some(name) = open.pop() {
            let Some(stage) = all.remove(&name) else { continue };
            let inputs = stage.get("inputs").and_then(Value::as_array).into_iter().flatten();
            open.extend(inputs.filter_map(Value::as_str).map(String::from));
            graph.stages().insert(name, stage);
        }
        if !graph.stages()[name]["kind"].as_str().is_some_and(|kind| kind.ends_with("_sink")) {
            graph.stages().extend(table(&format!("discard.inputs = ['{name}']")));
        }
        graph
    }

    pub fn stages(&mut self) -> &mut Table {
        self.0.get_mut("stages").and_then(Value::as_table_mut).expect("a pipeline has stages")
    }

    /// Sets keys of a stage, which are given in TOML.
    pub fn set(&mut self, stage: &str, keys: &str) {
        self.stages().get_mut(stage).and_then(Value::as_table_mut).into_iter().for_each(|own| own.extend(table(keys)));
    }

    /// Has TRAIN replay its ticks, each with a range of its own.
    fn scan_history(&mut self) {
        self.set("timer", "start = '2015-02-01T00:00:00Z'");
        self.set("range", "set = { from = '1422748800 + n * 7 % 4999', to = 'from + 1000' }");
        self.set("scan", "table = '${stream}_history'");
    }

    /// Puts the stage whose inputs are counted into the process `first`, and all others into one.
    pub fn place(&mut self, first: &str) {
        for name in Vec::from_iter(self.stages().keys().cloned()) {
            let is_first = ["source", "csv", "markup", "timer"].contains(&name.as_str());
            self.set(&name, &format!("process = '{}'", if is_first { first } else { "all" }));
        }
    }

    /// Has it take `count` inputs at a `rate`. `keys` are further ones of its stream.
    pub fn drive(&mut self, count: u64, rate: f64, keys: &str) {
        for stream in ["source", "csv", "markup"] {
            self.set(stream, &format!("messages = {count}\nrate = {rate:?}\n{keys}"));
        }
        self.set("timer", &format!("count = {count}\nevery = '{}us'", (1e6 / rate).round().max(1.0)));
    }

    pub fn is_live(&mut self) -> bool {
        self.stages().get("source").is_some_and(|source| source.get("live").is_some())
    }

    /// Whether it has the variable or the stage that a `--set` names.
    pub fn knows(&mut self, key: &str) -> bool {
        match key.split_once('.') {
            Some((stage, _)) => self.stages().contains_key(stage),
            None => [":-", "}"].iter().any(|end| self.0.to_string().contains(&format!("${{{key}{end}"))),
        }
    }
}
