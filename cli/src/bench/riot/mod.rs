//! `bench riot`.

mod cases;
mod rig;

use std::path::PathBuf;

use datasets::riot::{Shape, Stream};
use flow::Span;
use flow::plan::Registry;
use report::riot::{Results, Setting};
use runtime::transport::Protocol;

use self::cases::{CASES, Case};
use self::rig::Rig;
use crate::init::word;
use crate::pipeline::{require_new, setting};
use crate::run::new_folder;
use crate::transport::{BrokerOptions, positive};
use crate::{Failure, print, tell};

#[derive(clap::Args)]
pub struct Arguments {
    /// Tasks and applications, such as KAL or ETL [default: all that suit the stream]
    #[arg(value_name = "NAME", value_delimiter = ',', ignore_case = true, hide_possible_values = true,
          value_parser = CASES.map(|case| case.name))]
    names: Vec<String>,
    /// city, taxi, fit or grid
    #[arg(long, default_value = "city", value_parser = |text: &str| word::<Stream>(&text.to_lowercase()))]
    stream: Stream,
    /// The suite's file of that stream, or its folder [default: a simulated stream]
    #[arg(long, value_name = "PATH")]
    data: Option<PathBuf>,
    /// How many sensors the stream is scaled to [default: its own]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=10_000))]
    sensors: Option<u32>,
    /// Inputs a second at which latency is measured, or half the peak if that is less
    #[arg(long, default_value_t = 10_000, value_parser = clap::value_parser!(u32).range(1..=10_000_000))]
    rate: u32,
    /// even, bursty, daily or recorded. A burst comes twice in a measurement, and a day once
    #[arg(long, default_value = "even", value_parser = word::<Shape>)]
    shape: Shape,
    /// What carries the inputs from their source to the other stages [default: memory, or mqtt with --broker]
    #[arg(long)]
    transport: Option<Carrier>,
    /// For about how long each peak and each latency is measured
    #[arg(long, default_value_t = 3.0, value_parser = positive)]
    seconds: f64,
    /// Measure briefly, so that everything takes less than 45 s
    #[arg(long, conflicts_with = "seconds")]
    quick: bool,
    /// Set DATABASE, STORE or BROKER in place of the embedded one, or a stage's key, in each pipeline that has it
    #[arg(long = "set", value_name = "KEY=VALUE", value_parser = setting)]
    settings: Vec<(String, String)>,
    /// A folder for report.html and riot.json, on the disk that is to be measured [default: runs/DATE-TIME]
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
    /// Print JSON instead of a table
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    broker: BrokerOptions,
}

#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum)]
enum Carrier {
    Memory,
    Zenoh,
    Mqtt,
}

fn lowercase(choice: impl std::fmt::Debug) -> String {
    format!("{choice:?}").to_lowercase()
}

impl Arguments {
    fn cases(&self) -> Result<Vec<&'static Case>, Failure> {
        let is_named = |case: &&Case| self.names.iter().any(|name| name.eq_ignore_ascii_case(case.name));
        let suits = |case: &&Case| !case.learns() || self.stream != Stream::Grid;
        if let Some(case) = CASES.iter().filter(is_named).find(|case| !suits(case)) {
            return Err(Failure::call(format!("{} needs several readings, and GRID has one", case.name)));
        }
        let cases: Vec<_> = CASES.iter().filter(suits).filter(|case| self.names.is_empty() || is_named(case)).collect();
        match self.settings.iter().find(|(key, _)| !cases.iter().any(|case| case.graph().knows(key))) {
            Some((key, _)) => Err(Failure::call(format!("none of these pipelines has `{key}`"))),
            None => Ok(cases),
        }
    }

    fn carrier(&self) -> Result<Carrier, Failure> {
        match (self.transport, self.broker.broker.is_some()) {
            (None | Some(Carrier::Mqtt), true) => Ok(Carrier::Mqtt),
            (_, true) => Err(Failure::call("--broker goes with --transport mqtt; stages take --set BROKER=URL")),
            (chosen, false) => Ok(chosen.unwrap_or(Carrier::Memory)),
        }
    }

    /// For the peak, and for the latency.
    fn lengths(&self, case: &Case) -> [Span; 2] {
        match (self.quick, case.is_app()) {
            (true, true) => [0.4, 1.5],
            (true, false) => [0.2, 0.25],
            (false, _) => [self.seconds.clamp(0.01, 3600.0); 2],
        }
        .map(|seconds| Span((seconds * 1e6) as i64))
    }
}

pub fn main(arguments: &Arguments, registry: &Registry) -> Result<(), Failure> {
    let (cases, carrier, stream) = (arguments.cases()?, arguments.carrier()?, arguments.stream);
    let transport =
        arguments.broker.transport(if carrier == Carrier::Mqtt { Protocol::Mqtt } else { Protocol::Zenoh })?;
    let file = arguments.data.as_deref().map(|path| stream.file(path)).transpose().map_err(Failure::call)?.flatten();
    let sensors = stream.sensors(file.as_deref(), arguments.sensors).map_err(Failure::call)?;
    let out = arguments.out.clone().map_or_else(new_folder, Ok)?;
    let [page, figures] = ["report.html", "riot.json"].map(|name| out.join(name));
    require_new(&page).and_then(|()| require_new(&figures))?;
    let setting = Setting {
        stream: lowercase(stream),
        file: file.as_ref().and_then(|file| Some(file.file_name()?.to_string_lossy().into())),
        sensors: sensors.len(),
        shape: lowercase(arguments.shape),
        transport: lowercase(carrier),
    };
    let mut rig = Rig::new(arguments, registry, transport, &out, &sensors)?;
    let mut measure = |case: &Case| {
        tell(format_args!("Measuring {}", case.name));
        rig.measure(case, arguments.lengths(case))
    };
    let results = Results { setting, rows: cases.into_iter().map(&mut measure).collect::<Result<_, _>>()? };
    for (path, text) in [(&page, results.html()), (&figures, format!("{:#}\n", results.json()))] {
        std::fs::write(path, text).map_err(|cause| runtime::Error::file(path, cause))?;
    }
    tell(format_args!("Report: {}", page.display()));
    if arguments.json { print(format_args!("{}\n", results.json())) } else { print(results) }
}
