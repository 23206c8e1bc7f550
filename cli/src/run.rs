use std::path::{Path, PathBuf};

use connectors::mqtt::Broker;
use flow::plan::Registry;
use report::{Progress, Summary};
use runtime::RunFolder;
use runtime::supervisor::{Ending, supervise};
use runtime::transport::Transport;

use crate::pipeline::Pipeline;
use crate::{Failure, print, tell};

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    pipeline: Pipeline,
    /// What links the processes [default: zenoh, or mqtt with --broker]
    #[arg(long)]
    transport: Option<Choice>,
    /// The run's folder: a new one, or one in which the same pipeline stopped early [default: runs/DATE-TIME, or
    /// runs/NAME for a live NAME.toml]
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
    /// Replay at this multiple of real time [default: full speed]
    #[arg(long, value_name = "N", value_parser = speed)]
    speed: Option<f64>,
    /// An MQTT broker to use instead of the embedded one: mqtt://HOST[:PORT], or mqtts:// for TLS
    #[arg(long, value_name = "URL")]
    broker: Option<String>,
    /// The broker's user. The password comes from MLFLOW_IOT_BROKER_PASSWORD or a file
    #[arg(long, value_name = "NAME", requires = "broker")]
    broker_user: Option<String>,
    /// A file that holds the user's password
    #[arg(long, value_name = "FILE", requires = "broker_user")]
    broker_password_file: Option<PathBuf>,
    /// The certificate authority to trust instead of the system's (PEM)
    #[arg(long, value_name = "FILE", requires = "broker")]
    broker_ca: Option<PathBuf>,
    /// A client certificate (PEM)
    #[arg(long, value_name = "FILE", requires_all = ["broker_key", "broker_ca"])]
    broker_cert: Option<PathBuf>,
    /// The client certificate's key (PEM)
    #[arg(long, value_name = "FILE", requires = "broker_cert")]
    broker_key: Option<PathBuf>,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Choice {
    Zenoh,
    Mqtt,
}

fn speed(text: &str) -> Result<f64, &'static str> {
    text.parse().ok().filter(|speed: &f64| speed.is_finite() && *speed > 0.0).ok_or("it must be a number above 0")
}

impl Arguments {
    fn transport(&self) -> Result<Transport, Failure> {
        match (self.transport, &self.broker) {
            (None | Some(Choice::Zenoh), None) => Ok(Transport::Zenoh),
            (Some(Choice::Zenoh), Some(_)) => {
                Err(Failure::call("Zenoh needs no broker; --broker goes with --transport mqtt"))
            }
            (Some(Choice::Mqtt), None) => Ok(Transport::Mqtt(None)),
            (_, Some(address)) => Ok(Transport::Mqtt(Some(Broker {
                // Parsed here, since clap would repeat a password that was typed into it.
                address: address.parse().map_err(Failure::call)?,
                user: self.broker_user.clone(),
                password_file: self.broker_password_file.clone(),
                authority: self.broker_ca.clone(),
                identity: self.broker_cert.clone().zip(self.broker_key.clone()),
            }))),
        }
    }
}

/// Makes a folder that no other run has, even one that started in the same second.
fn new_folder() -> Result<PathBuf, Failure> {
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
    let (transport, plan) = (arguments.transport()?, arguments.pipeline.plan(registry)?);
    transport.check()?;
    if plan.is_live() && arguments.speed.is_some() {
        return Err(Failure::call("this pipeline is live, so it has no --speed"));
    }
    // A live pipeline has one history, which each start goes on with.
    let lasting = || Some(Path::new("runs").join(arguments.pipeline.pipeline.file_stem()?)).filter(|_| plan.is_live());
    let out = arguments.out.or_else(lasting).map_or_else(new_folder, Ok)?;
    let run = RunFolder::claim(&out, plan, registry, tell)?;
    let (verb, out, processes) =
        (if run.has_begun() { "Continuing" } else { "Running" }, out.display(), run.plan.processes().len());
    tell(format_args!("{verb} {processes} processes over {} in {out}", transport.name()));
    let ending = supervise(&run, &transport, arguments.speed, &mut Progress::new(&run.plan))?;
    if ending == Ending::Interrupted {
        let ways = format!(
            "Run the same command with `--out {out}` to continue, or `mlflow-iot report {out}` for the results so far."
        );
        tell(format_args!("Stopped. {ways}"));
        return if run.plan.is_live() { Ok(()) } else { Err(Failure::interrupted()) };
    }
    let _turn = run.turn_to_publish()?;
    let summary = Summary::of(&run, true)?;
    run.finish()?;
    print(format_args!("{summary}Results: {out}\n"))
}
