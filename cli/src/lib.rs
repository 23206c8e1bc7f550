//! The `mlflow-iot` command. A program that calls [`main`] with a larger registry gets stage kinds of its own.

mod bench;
mod check;
mod compare;
mod datasets;
mod deploy;
mod export;
mod failure;
mod forget;
mod graph;
mod help;
mod init;
mod node;
mod pipeline;
mod predict;
mod report;
mod run;
mod stages;
mod tap;
mod top;
mod train;
mod transport;

use std::io::{self, Write};
use std::process::ExitCode;

use clap::{FromArgMatches, Parser};
pub use flow;
use flow::plan::Registry;
pub use models;
pub use runtime::Allocator;

use crate::failure::Failure;

/// Turns IoT sensor streams into continuously retrained models and live predictions.
///
/// Start with `mlflow-iot init && mlflow-iot run pipeline.toml`.
#[derive(Parser)]
#[command(name = "mlflow-iot", version)]
enum Command {
    /// Write ./pipeline.toml: an example, or one for your own data
    Init(init::Arguments),
    /// Report everything that is wrong with a pipeline
    Check(pipeline::Pipeline),
    /// Draw a pipeline's stages and links
    Graph(graph::Arguments),
    /// List the stage kinds and composites, or show the keys of one
    Stages(stages::Arguments),
    /// Run a pipeline, or continue a run that stopped
    Run(run::Arguments),
    /// Run one host's share of a pipeline
    Node(node::Arguments),
    /// Run a pipeline over both transports in turns, and compare them
    Compare(compare::Arguments),
    /// Write what runs a pipeline under Compose, Kubernetes, systemd or Home Assistant
    Deploy(deploy::Arguments),
    /// Sum up a run, and write out its predictions so far
    Report(report::Arguments),
    /// Show each stage of a running run: rate, lag, memory and restarts
    Top(top::Arguments),
    /// Print a stage's output as JSON lines
    Tap(tap::Arguments),
    /// Remove a pipeline's entities from Home Assistant
    Forget(pipeline::Pipeline),
    /// Validate models on any table
    Train(train::Arguments),
    /// Apply a saved model to data
    Predict(predict::Arguments),
    /// Write a saved model as ONNX
    Export(export::Arguments),
    /// Measure the transports, or run RIoTBench
    #[command(subcommand)]
    Bench(bench::Command),
    /// List or fetch the public data sets, or export a pipeline's rows
    #[command(subcommand)]
    Datasets(datasets::Command),
    /// Print the script that lets a shell complete commands and options
    Completions {
        /// The shell that is to run the script
        shell: clap_complete::Shell,
    },
    /// One process of a run. Its name is only there for process lists.
    #[command(name = runtime::child::COMMAND, hide = true)]
    Child { name: String },
}

const COMPOSITES: [(&str, &str); 3] = [
    ("presence", include_str!("../../pipelines/composites/presence.toml")),
    ("forecast", include_str!("../../pipelines/composites/forecast.toml")),
    ("federated", include_str!("../../pipelines/composites/federated.toml")),
];

/// The built-in stage kinds and composites.
pub fn registry() -> Registry {
    Registry::default()
        .with([runtime::REPLAY])
        .with(connectors::KINDS)
        .with(::stages::KINDS)
        .with(::stages::general::KINDS)
        .with(::datasets::KINDS)
        .with(connectors::store::KINDS)
        .with(connectors::sql::KINDS)
        .with(::stages::sensors::KINDS)
        .with(::stages::learning::KINDS)
        .with([::report::PLOT])
        .with(connectors::BRIDGES.iter().copied())
        .with_optional(connectors::OPTIONAL)
        .with_composites(COMPOSITES)
}

/// Writes a result to standard output. A reader such as `head` may have had enough.
fn print(text: impl std::fmt::Display) -> Result<(), Failure> {
    match write!(io::stdout(), "{text}") {
        Err(cause) if cause.kind() != io::ErrorKind::BrokenPipe => {
            Err(Failure::run(format!("cannot write the result: {cause}")))
        }
        _ => Ok(()),
    }
}

/// Writes a line to standard error, if anyone is there.
fn tell(text: impl std::fmt::Display) {
    let _ = writeln!(io::stderr(), "{text}");
}

pub fn main(registry: &Registry) -> ExitCode {
    let command = Command::from_arg_matches(&help::command().get_matches()).unwrap_or_else(|error| error.exit());
    let done = match command {
        Command::Init(arguments) => init::main(&arguments),
        Command::Check(pipeline) => check::main(&pipeline, registry),
        Command::Graph(arguments) => graph::main(&arguments, registry),
        Command::Stages(arguments) => stages::main(&arguments, registry),
        Command::Forget(pipeline) => forget::main(&pipeline, registry),
        Command::Run(arguments) => run::main(&arguments, registry),
        Command::Node(arguments) => node::main(arguments, registry),
        Command::Report(arguments) => report::main(&arguments),
        Command::Compare(arguments) => compare::main(arguments, registry),
        Command::Deploy(arguments) => deploy::main(&arguments, registry),
        Command::Top(arguments) => top::main(&arguments),
        Command::Tap(arguments) => tap::main(&arguments),
        Command::Export(arguments) => export::main(&arguments),
        Command::Bench(command) => bench::main(&command, registry),
        Command::Train(arguments) => train::main(&arguments),
        Command::Predict(arguments) => predict::main(&arguments, registry),
        Command::Datasets(command) => datasets::main(&command, registry),
        Command::Completions { shell } => help::completions(shell),
        Command::Child { .. } => runtime::child::main(registry),
    };
    done.map_or_else(Failure::show, |()| ExitCode::SUCCESS)
}
