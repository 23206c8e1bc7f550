//! Runs the cases in a scratch folder, with a table, a store and a broker of their own.

use std::fs;
use std::path::Path;

use flow::Span;
use flow::plan::Registry;
use report::riot::Row;
use runtime::stopwatch::Timed;
use runtime::transport::Transport;
use runtime::{Error, OwnBroker, RunFolder};
use tempfile::TempDir;

use super::cases::{Case, FILES, Graph, Need, SENSORS};
use super::{Arguments, Carrier, lowercase};
use crate::pipeline::Pipeline;
use crate::{Failure, tell};

/// As a speed or a rate, it makes all inputs due at once.
const AT_ONCE: f64 = 1e9;
/// A live stream waits for this long, so that its subscribers are there first.
const HEAD_START: &str = "delay = '100ms'";
/// A run that gives no result before its input ends is made this much longer, up to twice.
const STRETCH: f64 = 3.0;

pub struct Rig<'a> {
    arguments: &'a Arguments,
    registry: &'a Registry,
    transport: Transport,
    provided: Vec<Need>,
    /// A later one overrides an earlier one.
    settings: Vec<(String, String)>,
    _broker: OwnBroker,
    scratch: TempDir,
}

fn write(path: &Path, text: &str) -> Result<(), Error> {
    let written = fs::create_dir_all(path.parent().unwrap_or(path)).and_then(|()| fs::write(path, text));
    written.map_err(|cause| Error::file(path, cause))
}

impl<'a> Rig<'a> {
    pub fn new(
        arguments: &'a Arguments,
        registry: &'a Registry,
        transport: Transport,
        out: &Path,
        sensors: &[String],
    ) -> Result<Self, Failure> {
        let scratch = fs::create_dir_all(out).and_then(|()| TempDir::with_prefix_in("riot-", out));
        let scratch = scratch.map_err(|cause| Error::file(out, cause))?;
        let known = (1..).zip(sensors).filter(|(number, _)| number % 100 != 0);
        let known: String =
            known.map(|(number, name)| format!("{name}:site{},model{}\n", number % 7, number % 3)).collect();
        for (name, text) in FILES.into_iter().chain([(SENSORS, known.as_str())]) {
            write(&scratch.path().join(name), text)?;
        }
        let broker = OwnBroker::start(&transport, scratch.path())?;
        let topic = scratch.path().file_name().unwrap_or_default().to_string_lossy().into();
        let own = [
            ("STREAM", lowercase(arguments.stream)),
            ("BROKER", broker.url.clone()),
            ("TOPIC", topic),
            ("DATABASE", "sqlite:riot.db".into()),
            ("STORE", "store".into()),
        ];
        let settings =
            own.map(|(key, value)| (key.into(), value)).into_iter().chain(arguments.settings.clone()).collect();
        Ok(Self { arguments, registry, transport, provided: Vec::new(), settings, _broker: broker, scratch })
    }

    /// `keys` are further ones of the stream.
    fn run(&self, mut graph: Graph, count: u64, [rate, speed]: [f64; 2], keys: &str) -> Result<Timed, Failure> {
        let sensors = self.arguments.sensors.map_or(String::new(), |count| format!("sensors = {count}"));
        let (rate, start) = if graph.is_live() { ((rate * speed).min(AT_ONCE), HEAD_START) } else { (rate, "") };
        graph.drive(count, rate, &[keys, &sensors, start].join("\n"));
        graph.place(if self.arguments.carrier()? == Carrier::Memory { "all" } else { "source" });
        let [file, folder] = ["case.toml", "run"].map(|name| self.scratch.path().join(name));
        write(&file, &graph.0.to_string())?;
        let settings = self.settings.iter().filter(|(key, _)| graph.knows(key)).cloned().collect();
        let plan = Pipeline::new(file, self.arguments.data.clone(), settings).plan_to_run(self.registry)?;
        let run = RunFolder::claim(&folder, plan, self.registry, tell)?;
        let mut timed = Timed::run(&run, &self.transport, speed, count)?.ok_or_else(Failure::interrupted)?;
        if timed.records() == 0 {
            let rejects =
                run.rejects()?.into_iter().filter_map(|path| fs::read_to_string(path).ok()).collect::<String>();
            return Err(Failure::run(format!("no record reached a sink. {}", flow::excerpt(&rejects, 300))));
        }
        if timed.measures.standings.iter().any(|standing| standing.figures["models"] == 0) {
            return Err(Failure::run("no model arrived"));
        }
        if graph.knows("MQS.kind") {
            timed.chain("MQP", "discard");
        }
        fs::remove_dir_all(&folder).map_err(|cause| Error::file(&folder, cause))?;
        Ok(timed)
    }

    fn provide(&mut self, need: Need) -> Result<(), Failure> {
        if !self.provided.contains(&need) {
            let (graph, count) = need.graph();
            self.run(graph, count, [1.0, AT_ONCE], "")?;
            self.provided.push(need);
        }
        Ok(())
    }

    /// A backlog that takes about `seconds` to clear, and its size.
    fn peak(&self, case: &Case, seconds: f64) -> Result<(u64, Timed), Failure> {
        let mut count = case.first;
        loop {
            let timed = self.run(case.graph(), count, [1000.0, AT_ONCE], "")?;
            if timed.seconds() >= seconds / 2.0 {
                return Ok((count, timed));
            }
            count = (count as f64 * (seconds / timed.seconds()).min(100.0)) as u64;
        }
    }

    fn paced(&self, case: &Case, rate: f64, seconds: f64) -> Result<Timed, Failure> {
        let shape = self.arguments.shape;
        let period = Span((seconds * if shape == datasets::riot::Shape::Daily { 1e6 } else { 5e5 }) as i64);
        let keys = format!("shape = '{}'\nperiod = '{period}'", lowercase(shape));
        self.run(case.graph(), ((rate * seconds) as u64).max(10), [rate, 1.0], &keys)
    }

    /// `lengths` are those for the peak and for the latency.
    pub fn measure(&mut self, case: &Case, lengths: [Span; 2]) -> Result<Row, Failure> {
        case.needs().iter().try_for_each(|need| self.provide(*need))?;
        let [short, long] = lengths.map(|length| length.per(Span::seconds(1)));
        let (count, peak) = self.peak(case, short)?;
        let rate = f64::from(self.arguments.rate).min((count as f64 / peak.seconds() / 2.0).ceil());
        let mut paced = self.paced(case, rate, long)?;
        for stretch in [STRETCH, STRETCH * STRETCH] {
            if paced.latencies().values().all(|timings| timings.count() == 0) {
                paced = self.paced(case, rate, long * stretch)?;
            }
        }
        Ok(Row::new([case.name, case.does], case.is_app(), (count, &peak), (rate, &paced)))
    }
}
