//! The results of `bench riot`: as a table, a page and JSON.

use std::collections::BTreeMap;
use std::fmt;

use runtime::Timings;
use runtime::stopwatch::Timed;
use serde::Serialize;
use serde_json::{Value as Json, json};

use crate::chart::{Axis, Series, chart};
use crate::html::page;
use crate::text::figure;
use crate::{environment, grouped, table};

const HEADINGS: [&str; 10] =
    ["name", "does", ">peak/s", ">at rate/s", ">p50 ms", ">p99 ms", ">out/in", ">jitter", ">CPU %", ">MB"];
const METHOD: &str = "The peak is for a backlog of inputs. The other figures are at the rate beside it, and the memory is the \
    highest of both. Latency is from when an input was due until the slowest sink had the result. CPU is of one core.";

/// In milliseconds.
#[derive(Serialize)]
struct Latency {
    p50_ms: Option<f64>,
    p95_ms: Option<f64>,
    p99_ms: Option<f64>,
    max_ms: Option<f64>,
}

impl Latency {
    fn of(timings: &Timings) -> Self {
        let [p50_ms, p95_ms, p99_ms, max_ms] =
            [0.5, 0.95, 0.99, 1.0].map(|share| Some(timings.quantile(share)? as f64 / 1e3));
        Self { p50_ms, p95_ms, p99_ms, max_ms }
    }
}

/// The figures of one task or application.
#[derive(Serialize)]
pub struct Row {
    #[serde(skip)]
    name: &'static str,
    does: &'static str,
    #[serde(skip)]
    is_app: bool,
    per_second: f64,
    /// The inputs with which that was measured.
    inputs: u64,
    rate: f64,
    #[serde(flatten)]
    latency: Latency,
    /// Those of the slowest sink.
    #[serde(skip)]
    timings: Timings,
    sinks: BTreeMap<String, Latency>,
    selectivity: f64,
    jitter: Option<f64>,
    cpu_percent: f64,
    memory_mb: f64,
    rejected: u64,
}

impl Row {
    /// From a run with all its `inputs` due at once, and one at a `rate`.
    pub fn new(
        names: [&'static str; 2],
        is_app: bool,
        (inputs, peak): (u64, &Timed),
        (rate, paced): (f64, &Timed),
    ) -> Self {
        let memory = |run: &Timed| run.measures.processes.values().map(|own| own.peak_memory_bytes).sum::<u64>();
        let cpu_seconds: f64 = paced.measures.processes.values().map(|own| own.cpu_seconds).sum();
        let sinks = paced.latencies();
        let timings = sinks.values().max_by_key(|timings| timings.quantile(0.99)).cloned().unwrap_or_default();
        Self {
            name: names[0],
            does: names[1],
            is_app,
            per_second: inputs as f64 / peak.seconds(),
            inputs,
            rate,
            latency: Latency::of(&timings),
            timings,
            sinks: sinks.iter().map(|(name, timings)| (name.clone(), Latency::of(timings))).collect(),
            selectivity: peak.records() as f64 / inputs as f64,
            jitter: paced.jitter(),
            cpu_percent: 100.0 * cpu_seconds / paced.measures.seconds,
            memory_mb: memory(peak).max(memory(paced)) as f64 / 1e6,
            rejected: peak.measures.processes.values().map(|own| own.rejected).sum(),
        }
    }

    fn cells(&self) -> Vec<String> {
        vec![
            self.name.into(),
            self.does.into(),
            grouped(self.per_second as u64),
            grouped(self.rate as u64),
            figure(self.latency.p50_ms, 2),
            figure(self.latency.p99_ms, 2),
            figure(Some(self.selectivity), 3),
            figure(self.jitter, 3),
            figure(Some(self.cpu_percent), 0),
            figure(Some(self.memory_mb), 0),
        ]
    }
}

/// What was measured.
#[derive(Serialize)]
pub struct Setting {
    pub stream: String,
    /// The name of the stream's file, unless it is simulated.
    pub file: Option<String>,
    pub sensors: usize,
    pub shape: String,
    pub transport: String,
}

pub struct Results {
    pub setting: Setting,
    pub rows: Vec<Row>,
}

impl Results {
    fn of(&self, apps: bool) -> impl Iterator<Item = &Row> {
        self.rows.iter().filter(move |row| row.is_app == apps)
    }

    fn lead(&self) -> String {
        let Setting { stream, file, sensors, shape, transport } = &self.setting;
        let origin = file.as_ref().map_or("simulated".into(), |file| format!("from {file}"));
        format!(
            "{} ({origin}), sensors: {}, rate: {shape}, transport: {transport}",
            stream.to_uppercase(),
            grouped(*sensors as u64)
        )
    }

    fn notes(&self) -> Vec<String> {
        let rejects = self.rows.iter().filter(|row| row.rejected > 0);
        let rejects = rejects.map(|row| format!("{} rejected {} of {} inputs.", row.name, row.rejected, row.inputs));
        rejects.chain(["RIoTBench is by Shukla, Chaturvedi and Simmhan.".into()]).collect()
    }

    pub fn json(&self) -> Json {
        let [tasks, apps] =
            [false, true].map(|apps| self.of(apps).map(|row| (row.name.into(), json!(row))).collect::<flow::Fields>());
        let mut all = json!(self.setting);
        (all["simulated"], all["environment"]) = (self.setting.file.is_none().into(), environment());
        (all["tasks"], all["apps"]) = (tasks.into(), apps.into());
        all
    }

    pub fn html(&self) -> String {
        let section = |(title, apps)| {
            let bars: Vec<_> =
                self.of(apps).map(|row| (row.name, row.per_second, grouped(row.per_second as u64))).collect();
            let lines: Vec<_> = self.of(apps).map(|row| Series::distribution(row.name, &row.timings)).collect();
            let latency = apps.then(|| ("Latency", chart(Axis::Duration, ["", "share of results"], &lines)));
            let figures = page::figures([("Peak inputs a second", page::bars(&bars))].into_iter().chain(latency));
            let body = [page::table(&HEADINGS, self.of(apps).map(Row::cells)), figures].concat();
            (!bars.is_empty()).then(|| page::section(title, &body))
        };
        let machine = environment();
        let machine = format!("{} cores of {}.", machine["cores"], machine["cpu"].as_str().unwrap_or("an unknown CPU"));
        let notes = [METHOD.into(), machine].into_iter().chain(self.notes()).map(|note| page::note(&note));
        let body: String =
            [("Applications", true), ("Tasks", false)].into_iter().filter_map(section).chain(notes).collect();
        page::page("RIoTBench on mlflow-iot", &self.lead(), &body)
    }
}

impl fmt::Display for Results {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(
            f,
            "{}\n\n{}\n{}",
            self.lead(),
            table(&HEADINGS, self.rows.iter().map(Row::cells)),
            self.notes().join("\n")
        )
    }
}
