//! A process that the supervisor started. It reads orders from standard input and writes reports to
//! standard output, one JSON line each, and stops when its input closes, as it does if the supervisor dies.

use std::fs;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, OnceLock};
use std::thread;
use std::time::{Duration, Instant, SystemTime};

use flow::dataflow::Standing;
use flow::link::{GREETING_INTERVAL, PROBE_INTERVAL, Traffic};
use flow::plan::Registry;
use flow::{Span, Time};
use serde::{Deserialize, Serialize};

use crate::disk::lock;
use crate::links::Links;
use crate::transport::{self, End, Meter, Network};
use crate::worker::{Room, Worker};
use crate::{Error, RunFolder};

/// The argument with which the supervisor starts its own program again.
pub const COMMAND: &str = "child";

/// Under load, records gather for this long before they are logged and sent.
const GATHERING: Duration = Duration::from_millis(10);
/// A checkpoint is due when this much work would have to be repeated, or ten times its own cost.
const WORK_AT_RISK: Duration = Duration::from_millis(250);
/// However little work there is, it is checkpointed after this long.
const LONGEST_WAIT: Duration = Duration::from_secs(3600);
/// A process that is told to stop and is still busy after this long ends without a checkpoint.
const GRACE: Duration = Duration::from_millis(1200);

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

#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum Order {
    Work { folder: PathBuf, process: String, network: Network, paced: bool, duty: Duty },
    Broker { port: u16, secret: PathBuf, clients: usize },
    Pace(Pace),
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
    /// What was used since the last such report.
    Usage {
        traffic: Vec<(usize, Traffic)>,
        wire_bytes: Vec<(usize, u64)>,
        cpu_seconds: f64,
        peak_memory_bytes: u64,
    },
    Failed {
        message: String,
        lasting: bool,
    },
}

/// If the supervisor is gone, so is the reader, and the closed input ends this process.
fn report(report: &Report) {
    if let Ok(line) = serde_json::to_string(report) {
        let _ = writeln!(io::stdout().lock(), "{line}");
    }
}

fn fail(message: String, lasting: bool) -> ! {
    report(&Report::Failed { message, lasting });
    process::exit(1)
}

fn orders() -> impl Iterator<Item = Order> {
    io::stdin().lines().map_while(|line| serde_json::from_str(&line.ok()?).ok())
}

/// The whole life of a child process.
pub fn main(registry: &Registry) -> ! {
    std::panic::set_hook(Box::new(|panic| fail(panic.to_string(), false)));
    let first = orders().next();
    let done = match first {
        Some(Order::Work { folder, process, network, paced, duty }) => {
            work(registry, &folder, &process, &network, paced, duty)
        }
        Some(Order::Broker { port, secret, clients }) => {
            thread::spawn(|| {
                orders().for_each(drop);
                process::exit(0)
            });
            transport::serve_broker(port, &secret, clients)
        }
        _ => Err(Error::failed("this command is only for the processes that `run` starts")),
    };
    match done {
        Ok(()) => process::exit(0),
        Err(error) => fail(error.to_string(), error.is_lasting()),
    }
}

/// Reports what the process has used, each time since the time before.
struct Accountant {
    links: Arc<Links>,
    meter: Meter,
    cpu_seconds: f64,
}

impl Accountant {
    fn report(&mut self) {
        let (cpu_seconds, peak_memory_bytes) = own_usage().unwrap_or_default();
        report(&Report::Usage {
            traffic: self.links.take_traffic(),
            wire_bytes: self.meter.read(),
            cpu_seconds: cpu_seconds - std::mem::replace(&mut self.cpu_seconds, cpu_seconds),
            peak_memory_bytes,
        });
    }
}

/// This process's CPU seconds and peak resident bytes.
fn own_usage() -> Option<(f64, u64)> {
    let cpu = rustix::time::clock_gettime(rustix::time::ClockId::ProcessCPUTime);
    let status = fs::read_to_string("/proc/self/status").ok()?;
    let peak: u64 = status.split("VmHWM:").nth(1)?.split_whitespace().next()?.parse().ok()?;
    Some((cpu.tv_sec as f64 + cpu.tv_nsec as f64 / 1e9, peak << 10))
}

#[derive(Default)]
struct Control {
    stop: AtomicBool,
    pace: OnceLock<Pace>,
    links: OnceLock<Arc<Links>>,
}

impl Control {
    fn obey(&self) -> ! {
        for order in orders() {
            if let Order::Pace(pace) = order {
                self.pace.get_or_init(|| pace);
            }
        }
        self.stop.store(true, Ordering::Relaxed);
        self.links.get().inspect(|links| links.wake());
        thread::sleep(GRACE);
        process::exit(0)
    }

    /// The event time that a paced replay has reached.
    fn until(&self) -> Time {
        let reached = |pace: &Pace| {
            pace.origin + Span((pace.since.elapsed().unwrap_or_default().as_micros() as f64 * pace.speed) as i64)
        };
        self.pace.get().map_or(Time::START, reached)
    }
}

fn work(
    registry: &Registry,
    folder: &Path,
    process: &str,
    network: &Network,
    paced: bool,
    duty: Duty,
) -> Result<(), Error> {
    let control = Arc::new(Control::default());
    let listener = control.clone();
    thread::spawn(move || listener.obey());
    let run = RunFolder::open(folder)?;
    let _claim = run.take_over(process)?;
    let mut worker = Worker::open(&run.plan, registry, process, run.files.clone(), Room::default())?;
    if duty == Duty::Retired {
        worker.dataflow.retire();
        worker.checkpoint()?;
    }

    let (epoch, links) = (Instant::now(), control.links.get_or_init(|| worker.links.clone()).clone());
    let is_here = |node: usize| run.plan.nodes[node].process == process;
    let ends = run.plan.links().into_iter().enumerate().filter(|(_, link)| is_here(link.from.node) || is_here(link.to));
    let ends: Vec<_> = ends.map(|(at, link)| End { link: at, consumes: is_here(link.to) }).collect();
    let receiver = links.clone();
    let (wire, meter) =
        network.join(&ends, Arc::new(move |link, frame| receiver.deliver(link, frame, epoch.elapsed())))?;
    links.connect(wire);
    worker.listen(&run.name()?)?;

    let accountant = Arc::new(Mutex::new(Accountant { links: links.clone(), meter, cpu_seconds: 0.0 }));
    let timer_accountant = accountant.clone();
    thread::spawn(move || {
        for tick in 0u64.. {
            let answered = links.tick(epoch.elapsed());
            if tick % 4 == 0 {
                lock(&timer_accountant).report();
            }
            thread::sleep(if answered { PROBE_INTERVAL / 2 } else { GREETING_INTERVAL });
        }
    });
    drive(&mut worker, &control, epoch, paced, duty)?;
    lock(&accountant).report();
    Ok(())
}

/// Runs the stages until the process is told to stop.
fn drive(worker: &mut Worker, control: &Control, epoch: Instant, paced: bool, duty: Duty) -> Result<(), Error> {
    let handled = |worker: &Worker| {
        let standings = worker.dataflow.standings();
        standings.iter().flat_map(|standing| standing.taken.iter().chain(&standing.sent)).sum()
    };
    let mut progress = Progress { checkpointed: handled(worker), ..Progress::default() };
    let (mut flushed, mut checkpointed, mut reported) = (epoch, epoch, None::<Instant>);
    let (mut at_risk, mut checkpoint_cost, mut unreported) = (Duration::ZERO, Duration::ZERO, true);
    loop {
        let (began, stop) = (Instant::now(), control.stop.load(Ordering::Relaxed));
        if paced {
            worker.dataflow.until = control.until();
        }
        let moved = !stop
            && worker.turn(epoch.elapsed(), crate::clock(), || duty != Duty::Careful && began.elapsed() < GATHERING)?;
        if !moved || worker.has_batch() || flushed.elapsed() >= GATHERING {
            worker.flush()?;
            flushed = Instant::now();
            worker.links.tick(epoch.elapsed());
        }
        if moved {
            (at_risk, unreported) = (at_risk + began.elapsed(), true);
        }

        let has_ended = !progress.done && worker.dataflow.has_ended();
        let is_due = at_risk >= WORK_AT_RISK.max(10 * checkpoint_cost) || checkpointed.elapsed() >= LONGEST_WAIT;
        let is_wanted = is_due || stop || duty == Duty::Careful;
        if has_ended || (is_wanted && handled(worker) != progress.checkpointed) {
            let began = Instant::now();
            worker.checkpoint()?;
            (at_risk, checkpoint_cost, checkpointed) = (Duration::ZERO, began.elapsed(), Instant::now());
            (progress.checkpointed, progress.done) = (handled(worker), worker.dataflow.has_ended());
            (unreported, reported) = (true, None);
        }
        if unreported && (stop || reported.is_none_or(|time| time.elapsed() >= PROBE_INTERVAL)) {
            progress.next_time = worker.dataflow.next_time()?;
            (progress.standings, progress.rejected) = (worker.dataflow.standings(), worker.rejected());
            report(&Report::Progress(progress.clone()));
            (unreported, reported) = (false, Some(Instant::now()));
        }
        if stop {
            return Ok(());
        }
        if !moved {
            let awaits_clock = paced && progress.next_time != Time::END;
            worker.links.wait(if awaits_clock { GATHERING } else { PROBE_INTERVAL });
        }
    }
}
