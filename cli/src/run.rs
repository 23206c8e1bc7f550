use std::net::{Ipv4Addr, SocketAddr};
use std::path::{Path, PathBuf};

use flow::plan::Registry;
use report::{Progress, Server, Summary, Tracker};
use runtime::RunFolder;
use runtime::supervisor::{Ending, supervise};
use runtime::transport::Protocol;

use crate::pipeline::Pipeline;
use crate::transport::LinkOptions;
use crate::{Failure, tell};

/// A stop must be prompt, so it sums up only results of fewer bytes than this.
const QUICKLY_READ: u64 = 4 << 20;

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    pipeline: Pipeline,
    /// What links the processes [default: zenoh, or mqtt with --broker]
    #[arg(long)]
    transport: Option<Choice>,
    /// The run's folder: a new one, or one in which the same pipeline stopped early [default: runs/DATE-TIME, or
    /// runs/NAME beside a live NAME.toml]
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
    /// Serve the live report, /metrics and /health on this port of loopback, or at this address
    #[arg(long, value_name = "[IP:]PORT", num_args = ..=1, default_missing_value = "9464", value_parser = address)]
    listen: Option<SocketAddr>,
    #[command(flatten)]
    links: LinkOptions,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Choice {
    Zenoh,
    Mqtt,
}

fn address(text: &str) -> Result<SocketAddr, std::net::AddrParseError> {
    text.parse::<u16>().map_or_else(|_| text.parse(), |port| Ok((Ipv4Addr::LOCALHOST, port).into()))
}

impl Arguments {
    fn protocol(&self) -> Result<Protocol, Failure> {
        match (self.transport, &self.links.broker.broker) {
            (None | Some(Choice::Zenoh), None) => Ok(Protocol::Zenoh),
            (Some(Choice::Zenoh), Some(_)) => {
                Err(Failure::call("Zenoh needs no broker; --broker goes with --transport mqtt"))
            }
            _ => Ok(Protocol::Mqtt),
        }
    }
}

/// Makes a folder that no other run has, even one that started in the same second.
pub fn new_folder() -> Result<PathBuf, Failure> {
    let (runs, now) = (Path::new("runs"), jiff::Timestamp::now().strftime("%Y%m%d-%H%M%S").to_string());
    let mut path = runs.join(&now);
    for attempt in 2.. {
        match std::fs::create_dir_all(runs).and_then(|()| std::fs::create_dir(&path)) {
            Ok(()) => break,
            Err(_) if path.exists() => path = runs.join(format!("{now}-{attempt}")),
            Err(cause) => return Err(runtime::Error::file(&path, cause).into()),
        }
    }
    Ok(path)
}

pub fn main(arguments: Arguments, registry: &Registry) -> Result<(), Failure> {
    let (protocol, plan) = (arguments.protocol()?, arguments.pipeline.plan_to_run(registry)?);
    let (transport, server) = (arguments.links.transport(protocol)?, arguments.listen.map(Server::bind).transpose()?);
    if (protocol == Protocol::Zenoh && transport.qos > 0) || (protocol == Protocol::Mqtt && transport.router) {
        return Err(Failure::call("--qos goes with --transport mqtt, and --router with --transport zenoh"));
    }
    if plan.is_live() && arguments.links.speed.is_some() {
        return Err(Failure::call("this pipeline is live, so it has no --speed"));
    }
    // A live pipeline has one history, which each start goes on with, from whichever folder it is made.
    let file = &arguments.pipeline.pipeline;
    let lasting = || plan.is_live().then_some(file.with_file_name("runs").join(file.file_stem()?));
    let out = arguments.out.or_else(lasting).map_or_else(new_folder, Ok)?;
    let run = RunFolder::claim(&out, plan, registry, tell)?;
    let (verb, processes) = (if run.has_begun() { "Continuing" } else { "Running" }, run.plan.processes().len());
    let noun = if processes == 1 { "process" } else { "processes" };
    tell(format_args!("{verb} {processes} {noun} over {} in {}", transport.name(), out.display()));
    if let Some(server) = server {
        tell(format_args!("Serving http://{}", server.1));
        server.serve(&out)?;
    }
    let tracker = Tracker::start(&out, &run.plan.mlflow, tell)?;
    let (folder, out) = (&out, out.display());
    let ending = supervise(&run, &transport, arguments.links.speed, &mut Progress::new(&run.plan))?;
    if ending == Ending::Interrupted {
        if run
            .plan
            .outlets()
            .filter(|outlet| run.plan.outlet(*outlet).kept)
            .all(|outlet| run.stored(outlet).1 < QUICKLY_READ)
        {
            run.turn_to_publish().and_then(|_turn| Summary::of(&run, true))?;
        }
        let ways = format!(
            "Run the same command with `--out {out}` to continue, or `mlflow-iot report {out}` for the results so far."
        );
        tell(format_args!("Stopped. {ways}"));
        // Its last copy is left to the next start, or to `report`, since it might outlast the time to stop.
        std::mem::forget(tracker);
        return if run.plan.is_live() { Ok(()) } else { Err(Failure::interrupted()) };
    }
    let turn = run.turn_to_publish()?;
    let summary = Summary::of(&run, true)?;
    let prints = run.plan.of_kind(datasets::STDOUT.name).next().is_some();
    run.finish()?;
    drop(turn);
    crate::report::show(&summary, folder, tracker, prints)
}
