use std::io::IsTerminal;
use std::path::PathBuf;
use std::time::Duration;

use runtime::RunFolder;

use crate::{Failure, print};

#[derive(clap::Args)]
pub struct Arguments {
    /// The folder of a run that is going
    run: PathBuf,
}

/// On a terminal, it is drawn again each second. Elsewhere, it is printed once.
pub fn main(arguments: &Arguments) -> Result<(), Failure> {
    let (run, is_terminal) = (RunFolder::open(&arguments.run)?, std::io::stdout().is_terminal());
    let idle =
        || Failure::run(format!("no run is going in {}; `mlflow-iot report` sums it up", arguments.run.display()));
    let mut before = run.status().ok_or_else(idle)?;
    loop {
        std::thread::sleep(Duration::from_secs(1));
        let Some(now) = run.status() else { return print("The run has ended.\n") };
        print(format_args!(
            "{}{}",
            if is_terminal { "\x1b[H\x1b[J" } else { "" },
            report::top(&run.plan, &before, &now)
        ))?;
        if !is_terminal {
            return Ok(());
        }
        before = now;
    }
}
