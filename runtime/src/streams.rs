//! Gives a child the run's own standard input and output, for stages that use them, and keeps its pipes apart.
#![allow(unsafe_code, reason = "no safe interface takes up an inherited descriptor")]

use std::fs::File;
use std::io::{self, BufReader};
use std::os::fd::{AsFd, AsRawFd, FromRawFd, OwnedFd};
use std::process::Command;
use std::sync::{LazyLock, Mutex};

/// Holds the numbers of the two descriptors that a child inherits.
const VARIABLE: &str = "MLFLOW_IOT_STREAMS";

/// A child's pipes from and to its supervisor.
pub(crate) struct Control {
    pub orders: Mutex<BufReader<File>>,
    pub reports: Mutex<File>,
}

/// The pipes come as standard input and output, whose places the run's own then take.
pub(crate) static CONTROL: LazyLock<Control> = LazyLock::new(|| {
    let [orders, reports] = [io::stdin().as_fd(), io::stdout().as_fd()]
        .map(|pipe| File::from(pipe.try_clone_to_owned().expect("a process starts with descriptors to spare")));
    let numbers = std::env::var(VARIABLE).unwrap_or_default();
    if let Some((Ok(input), Ok(output))) = numbers.split_once(' ').map(|(a, b)| (a.parse(), b.parse())) {
        // SAFETY: `lend` left both open for this process alone, and they are taken up once.
        let (input, output) = unsafe { (OwnedFd::from_raw_fd(input), OwnedFd::from_raw_fd(output)) };
        let _ = rustix::stdio::dup2_stdin(input).and(rustix::stdio::dup2_stdout(output));
    }
    Control { orders: BufReader::new(orders).into(), reports: reports.into() }
});

/// Has the child inherit copies of standard input and output, for as long as the result is kept.
pub(crate) fn lend(command: &mut Command) -> Option<[OwnedFd; 2]> {
    let lent = [rustix::io::dup(io::stdin()).ok()?, rustix::io::dup(io::stdout()).ok()?];
    command.env(VARIABLE, format!("{} {}", lent[0].as_raw_fd(), lent[1].as_raw_fd()));
    Some(lent)
}
