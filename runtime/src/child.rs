//! A process that the supervisor started. It reads orders from one pipe and writes reports to another, a JSON line
//! each, and stops when the first closes, as it does if the supervisor dies.

use std::fs;
use std::io::{BufRead, Write};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{self, Child, Command, Stdio};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, OnceLock, mpsc};
use std::thread;
use std::time::{Duration, Instant, SystemTime};

use flow::dataflow::Standing;
use flow::link::{GREETING_INTERVAL, PROBE_INTERVAL, Traffic};
use flow::plan::{Host, Lane, Local, Plan, Registry};
use flow::{Span, Time, lock};
use serde::{Deserialize, Serialize};

use crate::hosts::{self, Meeting};
use crate::latency::{Sighting, sightings};
use crate::links::Links;
use crate::transport::{Meter, Network};
use crate::worker::{Room, Worker};
use crate::{Delivery, Error, RunFolder, deliveries, memory, streams};

/// The argument with which the supervisor starts its own program again.
pub const COMMAND: &str = "child";

/// Under load, records gather for this long before they are logged and sent.
const GATHERING: Duration = Duration::from_millis(10);
/// Each new time moves the watermarks, so a process would never come to rest if it took one more often.
const FRESH: Duration = Duration::from_micros(500);
/// Of records that each take less than this, up to so many pass between two readings of the clock.
const QUICK: Duration = Duration::from_micros(5);
const LONGEST_STRIDE: u32 = 16;
/// A checkpoint is due when this much work would have to be repeated, or ten times its own cost.
const WORK_AT_RISK: Duration = Duration::from_millis(250);
/// However little work there is, it is checkpointed after this long.
const LONGEST_WAIT: Duration = Duration::from_secs(3600);
/// A live process that has had no work for this long gives back its free memory.
const REST: Duration = Duration::from_millis(300);
/// It does so no more often than this, since the code that it needs must then be brought back.
const TIDYING: Duration = Duration::from_secs(20);
/// How often a process reports what it has used.
const ACCOUNTING: Duration = Duration::from_millis(800);
/// A live run is mostly idle, and waking up is most of its cost. So its timers come this many times less often.
const LEISURE: u32 = 5;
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

impl Pace {
    /// The event time that it has come to.
    pub fn reached(&self) -> Time {
        self.origin + Span((self.since.elapsed().unwrap_or_default().as_micros() as f64 * self.speed) as i64)
    }

    /// When by the clock a record of this time is due.
    fn due(&self, time: Time) -> Time {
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

/// Starts this program again as a child, which waits for its orders.
pub(crate) fn spawn(name: &str) -> Result<Child, Error> {
    // This path still leads to the running program after an upgrade has replaced its file.
    let mut command = Command::new("/proc/self/exe");
    command.arg0(std::env::args_os().next().unwrap_or_default()).args([COMMAND, "--", name]);
    // In a group of its own, a child does not get the terminal's Ctrl-C, and stops in good order.
    let _lent = streams::lend(&mut command);
    let spawned = command.stdin(Stdio::piped()).stdout(Stdio::piped()).process_group(0).spawn();
    spawned.map_err(|cause| Error::failed(format!("cannot start `{name}`: {cause}")))
}

pub(crate) fn give(child: &mut Child, order: &Order) -> Result<(), Error> {
    let line = serde_json::to_string(order).map_err(Error::failed)?;
    // A child that cannot be written to has died, which its closed output is about to tell.
    let _ = child.stdin.as_mut().map(|input| writeln!(input, "{line}"));
    Ok(())
}

/// If the supervisor is gone, so is the reader, and the closed input ends this process.
fn report(report: &Report) {
    if let Ok(line) = serde_json::to_string(report) {
        let _ = lock(&streams::CONTROL.reports).write_all((line + "\n").as_bytes());
    }
}

pub(crate) fn fail(message: String, lasting: bool) -> ! {
    report(&Report::Failed { message, lasting });
    process::exit(1)
}

fn orders() -> impl Iterator<Item = Order> {
    std::iter::from_fn(|| {
        let mut line = String::new();
        lock(&streams::CONTROL.orders).read_line(&mut line).ok()?;
        serde_json::from_str(&line).ok()
    })
}

/// The whole life of a child process.
pub fn main(registry: &Registry) -> ! {
    std::panic::set_hook(Box::new(|panic| fail(panic.to_string(), false)));
    let first = orders().next();
    let done = match first {
        Some(Order::Work(order)) => work(registry, *order),
        Some(Order::Hub(network, guests)) => {
            let meter = Meter::default();
            let accountant = Accountant::start(None, meter.clone(), ACCOUNTING);
            thread::spawn(move || {
                orders().for_each(|_| account(Some(&accountant)));
                process::exit(0)
            });
            network.serve(&meter, guests)
        }
        Some(Order::Echo(setup)) => setup.echo().map(|()| orders().for_each(drop)),
        _ => Err(Error::failed("this command is only for the processes that `run` starts")),
    };
    match done {
        Ok(()) => process::exit(0),
        Err(error) => fail(error.to_string(), error.is_lasting()),
    }
}

/// Reports what the process has used, each time since the time before.
struct Accountant {
    links: Option<Arc<Links>>,
    meter: Meter,
    cpu_seconds: f64,
}

impl Accountant {
    fn start(links: Option<Arc<Links>>, meter: Meter, interval: Duration) -> Arc<Mutex<Self>> {
        let accountant = Arc::new(Mutex::new(Self { links, meter, cpu_seconds: 0.0 }));
        let own = accountant.clone();
        let spawned = thread::Builder::new().name("accountant".into()).spawn(move || {
            // Soon at first, so that a short run need not wait for its figures.
            for pause in (1..20).map(|reports| GREETING_INTERVAL * reports * 4).chain(std::iter::repeat(interval)) {
                lock(&own).report();
                thread::sleep(pause);
            }
        });
        spawned.expect("a thread can be started");
        accountant
    }

    fn report(&mut self) {
        let cpu = rustix::time::clock_gettime(rustix::time::ClockId::ProcessCPUTime);
        let (cpu_seconds, status) =
            (cpu.tv_sec as f64 + cpu.tv_nsec as f64 / 1e9, fs::read_to_string("/proc/self/status"));
        let kilobytes =
            |field| status.as_ref().ok()?.split(field).nth(1)?.split_whitespace().next()?.parse::<u64>().ok();
        report(&Report::Usage {
            traffic: self.links.as_ref().map(|links| links.take_traffic()).unwrap_or_default(),
            wire_bytes: self.meter.read(),
            cpu_seconds: cpu_seconds - std::mem::replace(&mut self.cpu_seconds, cpu_seconds),
            memory_bytes: kilobytes("VmRSS:").unwrap_or(0) << 10,
            peak_memory_bytes: kilobytes("VmHWM:").unwrap_or(0) << 10,
        });
    }
}

fn account(accountant: Option<&Arc<Mutex<Accountant>>>) {
    accountant.inspect(|accountant| lock(accountant).report());
    report(&Report::Accounted);
}

#[derive(Default)]
struct Control {
    accountant: OnceLock<Arc<Mutex<Accountant>>>,
    stop: AtomicBool,
    pace: OnceLock<Pace>,
    links: OnceLock<Arc<Links>>,
}

impl Control {
    fn obey(&self, meetings: &mpsc::Sender<Meeting>) -> ! {
        for order in orders() {
            match order {
                Order::Pace(pace) => {
                    self.pace.get_or_init(|| pace);
                    self.links.get().inspect(|links| links.wake());
                }
                Order::Deliveries => deliveries::begin(),
                Order::Meet(meeting) => drop(meetings.send(meeting)),
                _ => account(self.accountant.get()),
            }
        }
        self.stop.store(true, Ordering::Relaxed);
        self.links.get().inspect(|links| links.wake());
        thread::sleep(GRACE);
        process::exit(0)
    }

    /// The event time that a paced replay has reached.
    fn until(&self) -> Time {
        self.pace.get().map_or(Time::START, Pace::reached)
    }
}

fn work(registry: &Registry, Work { folder, process, lane, local, network, paced, duty }: Work) -> Result<(), Error> {
    let (process, network) = (process.as_str(), &network);
    let control = Arc::new(Control::default());
    let (listener, (meet, meetings)) = (control.clone(), mpsc::channel());
    thread::spawn(move || listener.obey(&meet));
    memory::set_thrifty(true);
    let (plan, names) = lane.map(|lane| (lane.plan, lane.links)).unzip();
    let mut run = plan.map_or_else(|| RunFolder::open(&folder), |plan| Ok(RunFolder::with_plan(&folder, plan)))?;
    let names = names.unwrap_or_else(|| (0..run.plan.links().len()).collect());
    run.plan.local = local;
    // Training must never delay a live prediction.
    let group = || run.plan.group(process).into_iter().map(|node| &run.plan.nodes[node]);
    if run.plan.is_live() && group().any(|node| node.dispensable) && !group().any(|node| node.live) {
        let _ = rustix::process::nice(10);
    }
    memory::set_thrifty(memory::needs_thrift(&run.plan));
    let _claim = run.take_over(process)?;
    let room = if network.transport.batching { Room::default() } else { Room { batch: 1, ..Room::default() } };
    let mut worker = Worker::open(&run.plan, registry, process, run.files.clone(), room)?;
    if duty == Duty::Retired {
        worker.dataflow.retire();
        worker.checkpoint()?;
    }

    let (epoch, links) = (Instant::now(), control.links.get_or_init(|| worker.links.clone()).clone());
    let receiver = links.clone();
    let deliver = Arc::new(move |link, frame: &[u8]| receiver.deliver(link, frame, epoch.elapsed()));
    let (wire, meter) = hosts::join(&run.plan, process, names, network, deliver, meetings)?;
    links.connect(wire);
    worker.start_listeners(&run.name()?)?;
    worker.start_services(&run.name()?);

    let leisure = if run.plan.is_live() { LEISURE } else { 1 };
    control.accountant.get_or_init(|| Accountant::start(Some(links.clone()), meter, ACCOUNTING * leisure));
    // The stages' thread also sends the probes that are due, so this one only stands in while that computes.
    thread::spawn(move || {
        loop {
            let greeting = (epoch.elapsed() / 64).clamp(GREETING_INTERVAL, PROBE_INTERVAL);
            thread::sleep(if links.tick(epoch.elapsed()) { PROBE_INTERVAL * leisure } else { greeting });
        }
    });
    memory::release_code();
    drive(&run.plan, &mut worker, &control, epoch, paced, duty)
}

/// Runs the stages until the process is told to stop.
fn drive(
    plan: &Plan,
    worker: &mut Worker,
    control: &Control,
    epoch: Instant,
    paced: bool,
    duty: Duty,
) -> Result<(), Error> {
    let handled = |worker: &Worker| {
        let standings = worker.dataflow.standings();
        standings.iter().flat_map(|standing| standing.taken.iter().chain(&standing.sent)).sum()
    };
    let mut progress = Progress { checkpointed: handled(worker), ..Progress::default() };
    let (mut flushed, mut checkpointed, mut reported) = (epoch, epoch, None::<Instant>);
    let (mut at_risk, mut checkpoint_cost, mut unreported) = (Duration::ZERO, Duration::ZERO, true);
    let (mut seen, mut clock) = (Vec::new(), (Time::START, None));
    let (mut untidy, mut busy, mut may_tidy) = (GATHERING, epoch, epoch);
    let frees_at_once = memory::needs_thrift(plan) && !plan.is_live();
    // Trainers work in a pool of threads.
    let has_pool = worker.dataflow.standings().iter().any(|own| plan.nodes[own.node].dispensable);
    loop {
        let (began, stop) = (Instant::now(), control.stop.load(Ordering::Relaxed));
        if clock.1.is_none_or(|read: Instant| began - read >= FRESH) {
            clock = (crate::clock(), Some(began));
            worker.dataflow.until = if paced { control.until() } else { Time::END };
        }
        // Reading the clock costs as much as a light stage does, so it is read less often while records are quick.
        let (mut stride, mut left, mut read) = (1u32, 1, began);
        let more = || {
            left -= 1;
            if left == 0 {
                let since = std::mem::replace(&mut read, Instant::now());
                stride = if read - since < QUICK * stride { (2 * stride).min(LONGEST_STRIDE) } else { 1 };
                left = stride;
            }
            duty != Duty::Careful && read - began < GATHERING
        };
        worker.dataflow.sunk = deliveries::have_begun().then(Vec::new);
        let moved = !stop && worker.turn(epoch.elapsed(), clock.0, more)?;
        deliveries::note(worker.dataflow.sunk.take().into_iter().flatten());
        if !moved || worker.has_batch() || worker.dataflow.has_ended() || flushed.elapsed() >= GATHERING {
            let exits = worker.dataflow.exits.iter();
            seen.extend(exits.flat_map(|exit| sightings(plan, exit.outlet, &exit.records, crate::clock())));
            worker.flush()?;
            flushed = Instant::now();
            worker.links.tick(epoch.elapsed());
        }
        if moved {
            (at_risk, unreported) = (at_risk + began.elapsed(), true);
            (untidy, busy) = (untidy + began.elapsed(), began);
        } else if untidy >= GATHERING && began - busy >= REST && began >= may_tidy && plan.is_live() {
            memory::tidy(has_pool);
            (untidy, may_tidy) = (Duration::ZERO, began + TIDYING);
        } else if untidy >= GATHERING && frees_at_once {
            memory::release_free(has_pool);
            untidy = Duration::ZERO;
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
            if !seen.is_empty() {
                report(&Report::Sightings(std::mem::take(&mut seen)));
            }
            let delivered = deliveries::take(|time| control.pace.get().map_or(time, |pace| pace.due(time)));
            if !delivered.is_empty() {
                report(&Report::Deliveries(delivered));
            }
            report(&Report::Progress(progress.clone()));
            (unreported, reported) = (false, Some(Instant::now()));
        }
        if stop {
            return Ok(());
        }
        if !moved {
            clock.1 = None;
            let awaits_clock = paced && progress.next_time != Time::END;
            let due = match control.pace.get().zip(awaits_clock.then(|| worker.dataflow.next_time()).transpose()?) {
                Some((pace, next)) if next > worker.dataflow.until => pace.due(next).min(worker.due()),
                _ => worker.due(),
            };
            let until_due = Duration::from_micros((due - crate::clock()).0.max(200) as u64);
            worker.links.wait(until_due.min(if awaits_clock { GATHERING } else { PROBE_INTERVAL }));
        }
    }
}
