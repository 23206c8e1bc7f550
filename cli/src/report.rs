use std::path::PathBuf;

use report::Summary;
use runtime::RunFolder;

use crate::{Failure, print};

#[derive(clap::Args)]
pub struct Arguments {
    /// The folder of a run that is going, has stopped or has finished
    run: PathBuf,
}

pub fn main(arguments: &Arguments) -> Result<(), Failure> {
    let run = RunFolder::open(&arguments.run)?;
    let summary = run.turn_to_publish().and_then(|_turn| Summary::of(&run, !run.has_finished()))?;
    print(format_args!("{summary}Results: {}\n", arguments.run.display()))
}
