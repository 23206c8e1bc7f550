use std::path::{Path, PathBuf};

use report::{Summary, Tracker};
use runtime::RunFolder;

use crate::{Failure, print, tell};

#[derive(clap::Args)]
pub struct Arguments {
    /// The folder of a run that is going, has stopped or has finished
    run: PathBuf,
}

pub fn main(arguments: &Arguments) -> Result<(), Failure> {
    let run = RunFolder::open(&arguments.run)?;
    let summary = run.turn_to_publish().and_then(|_turn| Summary::of(&run, !run.has_finished()))?;
    // A run that is going does its own copying.
    let tracker = run.status().is_none().then(|| Tracker::start(&arguments.run, &run.plan.mlflow, tell)).transpose()?;
    show(&summary, &arguments.run, tracker.flatten(), false)
}

/// Prints a summary, and then lets MLflow catch up. Where standard output `is_taken` by records, it goes to standard error.
pub fn show(summary: &Summary, folder: &Path, tracker: Option<Tracker>, is_taken: bool) -> Result<(), Failure> {
    let text = format!("{summary}Results: {}", folder.display());
    if is_taken {
        tell(text)
    } else {
        print(text + "\n")?
    }
    let behind = |trouble| format!("{trouble}\n`mlflow-iot report {}` sends it the rest.", folder.display());
    tracker.into_iter().for_each(|tracker| tell(tracker.finish().unwrap_or_else(behind)));
    Ok(())
}
