//! What the supervisor and a child tell each other: orders on one pipe and reports on another, a JSON line each.

use std::io::{BufRead, Write};
use std::path::PathBuf;
use std::process::Child;
use std::time::SystemTime;

use flow::dataflow::Standing;
use flow::link::Traffic;
use flow::plan::{Host, Lane, Local};
use flow::{Span, Time, lock};
use serde::{Deserialize, Serialize};

use crate::hosts::Meeting;
use crate::latency::Sighting;
use crate::transport::Network;
use crate::{Delivery, Error, streams};

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum Duty {
    Normal,
    /// Checkpoints after every record, so that a failure is pinned to its input.
    Careful,
    Retired,
}

/// Ties event time to the wall clock, for a replay at a set speed.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct Pace {
    pub origin: Time,
    pub since: SystemTime,
    pub speed: f64,
}

impl Pace {
    /// The event time that it has come to.
    pub fn reached(&self) -> Time {
        self.origin + Span((self.since.elapsed().unwrap_or_default().as_micros() as f64 * self.speed) as i64)
    }

    /// When by the clock a record of this time is due.
    pub fn due(&self, time: Time) -> Time {
        let since = self.since.duration_since(std::time::UNIX_EPOCH).unwrap_or_default();
        Time(since.as_micros() as i64) + Span(((time - self.origin).0 as f64 / self.speed) as i64)
    }
}

/// What a process of the plan is to do.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Work {
    pub folder: PathBuf,
    pub process: String,
    /// For one of a home's processes, which then need not read the plans of all the others.
    pub lane: Option<Lane>,
    pub local: Local,
    pub network: Network,
    pub paced: bool,
    pub duty: Duty,
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum Order {
    Work(Box<Work>),
    /// Be the run's broker or router, also for these hosts.
    Hub(Network, Vec<Host>),
    /// Open the links to a host that has been admitted to the hub's run.
    Meet(Meeting),
    /// Let the stored plan of this run's folder finish what it has taken in, before it is edited.
    Drain(PathBuf, Box<Local>),
    Echo(crate::bench::Setup),
    Pace(Pace),
    /// From now on, report each record that reaches a sink.
    Deliveries,
    /// Report what has been used, and then that this is done.
    Account,
}

/// How far a process has come.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Progress {
    pub standings: Vec<Standing>,
    pub rejected: u64,
    /// The time of its sources' next record.
    pub next_time: Time,
    /// How many records it had taken and sent at its last checkpoint.
    pub checkpointed: u64,
    /// Whether it has done all its work, and checkpointed that.
    pub done: bool,
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum Report {
    Progress(Progress),
    Sightings(Vec<Sighting>),
    Deliveries(Vec<Delivery>),
    Accounted,
    /// What was used since the last such report.
    Usage {
        traffic: Vec<(usize, Traffic)>,
        wire_bytes: Vec<(usize, u64)>,
        cpu_seconds: f64,
        memory_bytes: u64,
        peak_memory_bytes: u64,
    },
    Failed {
        message: String,
        lasting: bool,
    },
}

pub(crate) fn give(child: &mut Child, order: &Order) -> Result<(), Error> {
    let line = serde_json::to_string(order).map_err(Error::failed)?;
    // A child that cannot be written to has died, which its closed output is about to tell.
    let _ = child.stdin.as_mut().map(|input| writeln!(input, "{line}"));
    Ok(())
}

/// If the supervisor is gone, so is the reader, and the closed input ends this process.
pub(super) fn report(report: &Report) {
    if let Ok(line) = serde_json::to_string(report) {
        let _ = lock(&streams::CONTROL.reports).write_all((line + "\n").as_bytes());
    }
}

pub(super) fn orders() -> impl Iterator<Item = Order> {
    std::iter::from_fn(|| {
        let mut line = String::new();
        lock(&streams::CONTROL.orders).read_line(&mut line).ok()?;
        serde_json::from_str(&line).ok()
    })
}
