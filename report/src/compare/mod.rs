//! Runs of one pipeline over both transports, side by side.

mod difference;

use std::collections::BTreeMap;
use std::fmt;
use std::path::Path;

use runtime::{Error, Measures, Timings};
use serde::Serialize;
use serde_json::Value as Json;

use self::difference::Difference;
use crate::chart::{Axis, Series, Style, chart};
use crate::html::page::{self, figures, note, section};
use crate::progress::Moment;
use crate::{Summary, table};

const NAMES: [&str; 2] = ["zenoh", "mqtt"];

/// One run.
pub struct Trial {
    pub summary: Summary,
    pub measures: Measures,
    pub moments: Vec<Moment>,
    /// By link, the connections that each message crossed.
    pub hops: Vec<u32>,
}

#[derive(Serialize)]
pub struct Comparison<'a> {
    pub same_digest: bool,
    repeats: usize,
    settings: Json,
    environment: Json,
    differences: Vec<Difference>,
    links: Vec<Difference>,
    /// The summaries of the last repeat.
    transports: BTreeMap<&'static str, &'a Summary>,
    /// Zenoh's and MQTT's.
    #[serde(skip)]
    trials: &'a [Vec<Trial>; 2],
}

/// A file of raw samples: its name, its headings after `transport` and `repeat`, and one run's rows.
type Samples = (&'static str, &'static [&'static str], fn(&Trial) -> Vec<Vec<String>>);
type Figure = (String, Option<f64>);

fn milliseconds(name: &str, timings: &Timings) -> [Figure; 2] {
    [("p50", 0.5), ("p99", 0.99)]
        .map(|(rank, share)| (format!("{name} {rank}, ms"), timings.quantile(share).map(|time| time as f64 / 1e3)))
}

impl Trial {
    fn round_trips(&self) -> Timings {
        Timings::pooled(self.measures.links.iter().map(|link| &link.round_trips))
    }

    fn figures(&self) -> Vec<Figure> {
        let links = |of: fn(&runtime::LinkMeasures) -> u64| self.measures.links.iter().map(of).sum::<u64>() as f64;
        let processes =
            |of: fn(&runtime::ProcessMeasures) -> f64| self.measures.processes.values().map(of).sum::<f64>();
        let (payload, wire, messages) =
            (links(|link| link.payload_bytes), links(|link| link.wire_bytes), links(|link| link.messages));
        let each_hop =
            self.measures.links.iter().zip(&self.hops).map(|(own, hops)| own.wire_bytes as f64 / f64::from(*hops));
        let totals = [
            ("run time, s", self.summary.seconds),
            ("CPU time, s", processes(|process| process.cpu_seconds)),
            ("peak memory, MB", processes(|process| process.peak_memory_bytes as f64 / 1e6)),
            ("payload, MB", payload / 1e6),
            ("wire, MB", wire / 1e6),
            ("messages", messages),
            ("overhead per message and hop, B", (each_hop.sum::<f64>() - payload) / messages),
        ];
        let totals = totals.map(|(name, value)| (name.to_owned(), value.is_finite().then_some(value)));
        [
            &totals[..],
            &milliseconds("RTT", &self.round_trips()),
            &milliseconds("row to prediction", &self.measures.latencies),
        ]
        .concat()
    }

    fn link_figures(&self) -> Vec<Figure> {
        let links = self.summary.links.iter().zip(&self.measures.links);
        links.flat_map(|(link, own)| milliseconds(&format!("{} → {}", link.from, link.to), &own.round_trips)).collect()
    }
}

/// Those figures that every run has.
fn differences(trials: &[Vec<Trial>; 2], figures: fn(&Trial) -> Vec<Figure>) -> Vec<Difference> {
    let [zenoh, mqtt] = trials.each_ref().map(|trials| trials.iter().map(figures).collect::<Vec<_>>());
    let samples = |runs: &[Vec<Figure>], at: usize| runs.iter().map(|run| run[at].1).collect::<Option<Vec<_>>>();
    let difference = |(at, (name, _)): (usize, &Figure)| {
        Some(Difference::of(name.clone(), &samples(&zenoh, at)?, &samples(&mqtt, at)?))
    };
    zenoh[0].iter().enumerate().filter_map(difference).collect()
}

/// The versions and the hardware behind a measurement.
pub fn environment() -> Json {
    let field = |file: &str, name: &str| {
        let text = std::fs::read_to_string(file).ok()?;
        Some(text.lines().find_map(|line| line.strip_prefix(name))?.trim_start_matches([' ', '\t', ':']).to_owned())
    };
    serde_json::json!({
        "mlflow-iot": env!("CARGO_PKG_VERSION"),
        "libraries": runtime::transport::versions(),
        "linux": field("/proc/sys/kernel/osrelease", ""),
        "architecture": std::env::consts::ARCH,
        "cpu": field("/proc/cpuinfo", "model name"),
        "cores": std::thread::available_parallelism().ok(),
        "memory": field("/proc/meminfo", "MemTotal"),
        "date": jiff::Timestamp::now().strftime("%F").to_string(),
    })
}

impl<'a> Comparison<'a> {
    /// Each transport needs as many trials as the other, and at least one.
    pub fn new(trials: &'a [Vec<Trial>; 2], settings: Json) -> Self {
        Self {
            same_digest: trials.iter().flatten().all(|trial| trial.summary.digest == trials[0][0].summary.digest),
            repeats: trials[0].len(),
            settings,
            environment: environment(),
            differences: differences(trials, Trial::figures),
            links: differences(trials, Trial::link_figures),
            transports: NAMES
                .into_iter()
                .zip(trials)
                .map(|(name, trials)| (name, &trials[trials.len() - 1].summary))
                .collect(),
            trials,
        }
    }

    fn lead(&self) -> String {
        let Difference { zenoh, mqtt, lower, .. } = &self.differences[0];
        let speed = match *lower {
            "tie" => "Their run times are a tie",
            "zenoh" => "Zenoh was faster",
            "mqtt" => "MQTT was faster",
            _ => "One repeat cannot tell which is faster",
        };
        let results = if self.same_digest { "the same predictions" } else { "DIFFERENT predictions" };
        let data = if self.trials[0][0].summary.simulated { " on simulated data" } else { "" };
        format!(
            "Zenoh and MQTT gave {results}{data}. {speed}: {:.1} s over Zenoh and {:.1} s over MQTT.",
            zenoh.mean, mqtt.mean
        )
    }

    fn method(&self) -> String {
        format!(
            "Means ± standard deviations over {} of each transport, in turns. A difference comes with its 95% interval, and is a tie if that holds zero.",
            if self.repeats == 1 { "one run".into() } else { format!("{} runs", self.repeats) }
        )
    }

    /// Each as (file name, caption, SVG).
    fn charts(&self) -> [(&'static str, &'static str, String); 4] {
        let both = |series: &dyn Fn(&str, &[Trial]) -> Series| {
            [series("Zenoh", &self.trials[0]), series("MQTT", &self.trials[1])]
        };
        let times = |of: fn(&Trial) -> Timings| {
            let pooled = |name: &str, trials: &[Trial]| {
                Series::distribution(name, &Timings::pooled(&trials.iter().map(of).collect::<Vec<_>>()))
            };
            chart(Axis::Duration, ["", "share within"], &both(&pooled))
        };
        let seconds = both(&|name, trials| {
            Series::new(
                name,
                Style::Dotted,
                (1u32..).zip(trials).map(|(repeat, trial)| (repeat.into(), trial.summary.seconds)),
            )
        });
        let progress = both(&|name, trials| {
            Series::new(
                name,
                Style::Line,
                trials[0].moments.iter().filter_map(|moment| Some((moment.seconds, moment.mcc?))),
            )
        });
        [
            ("rtt", "Round trips on all links", times(Trial::round_trips)),
            ("latency", "From a row to its prediction", times(|trial| trial.measures.latencies.clone())),
            ("seconds", "Run time of each repeat", chart(Axis::Number, ["repeat", "seconds"], &seconds)),
            ("mcc", "MCC so far, in the first repeat", chart(Axis::Number, ["seconds", "MCC"], &progress)),
        ]
    }

    fn samples() -> [Samples; 4] {
        fn counted(timings: &Timings, before: &[&String]) -> Vec<Vec<String>> {
            let row = |(time, count): (&u64, &u64)| {
                before.iter().copied().cloned().chain([time, count].map(u64::to_string)).collect()
            };
            timings.0.iter().map(row).collect()
        }
        fn number(value: Option<f64>) -> String {
            value.map(|value| value.to_string()).unwrap_or_default()
        }
        [
            ("figures", &["figure", "value"], |trial| {
                trial.figures().into_iter().map(|(name, value)| vec![name, number(value)]).collect()
            }),
            ("rtt", &["from", "to", "microseconds", "count"], |trial| {
                trial
                    .summary
                    .links
                    .iter()
                    .zip(&trial.measures.links)
                    .flat_map(|(link, own)| counted(&own.round_trips, &[&link.from, &link.to]))
                    .collect()
            }),
            ("latency", &["microseconds", "count"], |trial| counted(&trial.measures.latencies, &[])),
            ("progress", &["seconds", "rows", "mcc"], |trial| {
                trial
                    .moments
                    .iter()
                    .map(|moment| [Some(moment.seconds), Some(moment.rows as f64), moment.mcc].map(number).into())
                    .collect()
            }),
        ]
    }

    pub fn write(&self, folder: &Path) -> Result<(), Error> {
        let write = |name: &str, content: &[u8]| {
            std::fs::write(folder.join(name), content).map_err(|cause| Error::file(&folder.join(name), cause))
        };
        for (name, headings, rows) in Self::samples() {
            let of_transport = |(transport, trials): (&'static str, &'a Vec<Trial>)| {
                let of_repeat = move |(repeat, trial): (u32, _)| {
                    rows(trial).into_iter().map(move |row| [vec![transport.into(), repeat.to_string()], row].concat())
                };
                (1..).zip(trials).flat_map(of_repeat)
            };
            let top = ["transport", "repeat"].iter().chain(headings).map(|heading| heading.to_string()).collect();
            write(
                &format!("{name}.csv"),
                &datasets::csv_of([top].into_iter().chain(NAMES.into_iter().zip(self.trials).flat_map(of_transport)))?,
            )?;
        }
        let charts = self.charts();
        charts.iter().try_for_each(|(name, _, svg)| write(&format!("{name}.svg"), svg.as_bytes()))?;
        let compared =
            |differences: &[Difference]| page::table(&Difference::HEADINGS, differences.iter().map(Difference::cells));
        let listed = |title, values: &Json| {
            let row = |(key, value): (&String, &Json)| {
                vec![key.clone(), value.as_str().map_or(value.to_string(), String::from)]
            };
            (title, page::table(&["", ""], values.as_object().into_iter().flatten().map(row)))
        };
        let body = [
            compared(&self.differences) + note(&self.method()).as_str(),
            figures(charts.map(|(_, caption, svg)| (caption, svg))),
            section("Round trips by link", &compared(&self.links)),
            section(
                "Method",
                &figures([listed("Settings", &self.settings), listed("Versions and hardware", &self.environment)]),
            ),
            self.trials[0][0].summary.credits.iter().map(|credit| note(&format!("Data: {credit}"))).collect(),
        ];
        write("report.html", page::page("Zenoh against MQTT", &self.lead(), &body.concat()).as_bytes())?;
        write("compare.json", &serde_json::to_vec_pretty(self).map_err(Error::failed)?)
    }
}

impl fmt::Display for Comparison<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for differences in [&self.links, &self.differences] {
            writeln!(f, "{}", table(&Difference::HEADINGS, differences.iter().map(Difference::cells)))?;
        }
        writeln!(f, "{}\n{}", self.method(), self.lead())
    }
}
