use std::net::{Ipv4Addr, SocketAddr};
use std::path::{Path, PathBuf};

use flow::plan::{Plan, Registry};
use report::{Progress, Server, Summary, Tracker};
use runtime::supervisor::{Ending, supervise};
use runtime::transport::Protocol;
use runtime::{Error, RunFolder};

use crate::node::Seat;
use crate::pipeline::Pipeline;
use crate::transport::LinkOptions;
use crate::{Failure, tell};

/// A stop must be prompt, so it sums up only results of fewer bytes than this.
const QUICKLY_READ: u64 = 4 << 20;

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    pub pipeline: Pipeline,
    /// What links the processes [default: zenoh, or mqtt with --broker]
    #[arg(long)]
    transport: Option<Choice>,
    /// The run's folder: a new one, or one in which the same pipeline stopped early [default: runs/DATE-TIME, or
    /// runs/NAME beside a live NAME.toml, or runs/NAME-HOST for one host]
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
    /// Serve the live report, /metrics and /health on this port of loopback, or at this address
    #[arg(long, value_name = "[IP:]PORT", num_args = ..=1, default_missing_value = "9464", value_parser = address)]
    pub listen: Option<SocketAddr>,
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

    /// A live pipeline or a host has one history, which each start goes on with, from whichever folder it is made.
    fn lasting_folder(&self, plan: &Plan) -> Option<PathBuf> {
        let (file, host) = (&self.pipeline.pipeline, plan.here.as_ref().map(|host| format!("-{host}")));
        let mut name = file.file_stem().filter(|_| plan.is_live() || host.is_some())?.to_owned();
        name.push(host.unwrap_or_default());
        Some(file.with_file_name("runs").join(name))
    }

    pub fn folder(&self, plan: &Plan) -> Option<PathBuf> {
        self.out.clone().or_else(|| self.lasting_folder(plan))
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
            Err(cause) => return Err(Error::file(&path, cause).into()),
        }
    }
    Ok(path)
}

pub fn main(arguments: &Arguments, registry: &Registry) -> Result<(), Failure> {
    run(arguments, arguments.pipeline.plan_to_run(registry)?, None, registry)
}

/// Runs all of a plan, or the share of the host that has the `seat`.
pub fn run(arguments: &Arguments, plan: Plan, seat: Option<&Seat>, registry: &Registry) -> Result<(), Failure> {
    let protocol = arguments.protocol()?;
    let (transport, server) =
        (arguments.links.transport(protocol, seat)?, arguments.listen.map(Server::bind).transpose()?);
    if (protocol == Protocol::Zenoh && transport.qos > 0) || (protocol == Protocol::Mqtt && transport.router) {
        return Err(Failure::call("--qos goes with --transport mqtt, and --router with --transport zenoh"));
    }
    if plan.is_live() && arguments.links.speed.is_some() {
        return Err(Failure::call("this pipeline is live, so it has no --speed"));
    }
    let out = arguments.folder(&plan).map_or_else(new_folder, Ok)?;
    let run = RunFolder::claim(&out, plan, registry, tell)?;
    let (verb, processes) = (if run.has_begun() { "Continuing" } else { "Running" }, run.plan.processes().len());
    tell(format_args!("{verb} {} over {} in {}", flow::counted(processes, "process"), transport.name(), out.display()));
    if let Some(server) = server {
        tell(format_args!("Serving http://{}", server.1));
        server.serve(&out)?;
    }
    let tracker = run.plan.sees_all().then(|| Tracker::start(&out, &run.plan.mlflow, tell)).transpose()?.flatten();
    let (folder, out) = (&out, out.display());
    let ending = supervise(&run, &transport, arguments.links.speed, &mut Progress::new(&run.plan));
    if matches!(ending, Err(Error::Unwelcome { was_member: false, .. })) && !run.plan.is_live() {
        return Ok(run.abandon().and(ending.map(drop))?);
    }
    let ending = ending?;
    if ending == Ending::Interrupted {
        if run
            .plan
            .outlets()
            .filter(|outlet| run.plan.outlet(*outlet).kept)
            .all(|outlet| run.stored(outlet).1 < QUICKLY_READ)
        {
            run.turn_to_publish().and_then(|_turn| Summary::of(&run, true))?;
        }
        let option = if arguments.folder(&run.plan).is_some() { String::new() } else { format!(" with `--out {out}`") };
        tell(format_args!(
            "Stopped. Run the same command{option} to continue, or `mlflow-iot report {out}` for the results so far."
        ));
        // Its last copy is left to the next start, or to `report`, since it might outlast the time to stop.
        std::mem::forget(tracker);
        return if run.plan.is_live() { Ok(()) } else { Err(Failure::interrupted()) };
    }
    let turn = run.turn_to_publish()?;
    let summary = Summary::of(&run, true)?;
    let prints = run.plan.of_kind(datasets::STDOUT.name).next().is_some();
    let hub = run.plan.hub().filter(|_| !run.plan.sees_all() && !summary.predicts).map(|hub| hub.name.clone());
    run.finish()?;
    drop(turn);
    if let Some(hub) = hub {
        tell(format_args!("The run is complete, and `{hub}` has its results."));
        return Ok(());
    }
    crate::report::show(&summary, folder, tracker, prints)
}
