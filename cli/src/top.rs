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

/// On a terminal, it is drawn again and again. Elsewhere, it is printed once.
pub fn main(arguments: &Arguments) -> Result<(), Failure> {
    let (run, is_terminal) = (RunFolder::open(&arguments.run)?, std::io::stdout().is_terminal());
    let idle =
        || Failure::run(format!("no run is going in {}; `mlflow-iot report` sums it up", arguments.run.display()));
    // Each other host must have spoken between two looks.
    let hears_others = run.plan.is_live() && run.plan.here.is_some() && run.plan.sees_all();
    let pause = Duration::from_secs(1) + if hears_others { runtime::LIVE_INTERVAL } else { Duration::ZERO };
    let mut before = run.status().ok_or_else(idle)?;
    loop {
        std::thread::sleep(pause);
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
