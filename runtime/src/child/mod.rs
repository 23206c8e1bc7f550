//! A process that the supervisor started. It stops when its orders end, as they do if the supervisor dies.

mod accountant;
mod draining;
mod drive;
mod orders;

use std::os::unix::process::CommandExt;
use std::process::{self, Child, Command, Stdio};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, OnceLock, mpsc};
use std::thread;
use std::time::{Duration, Instant};

use flow::Time;
use flow::link::{GREETING_INTERVAL, PROBE_INTERVAL};
use flow::plan::Registry;

use self::accountant::{Accountant, account};
pub(crate) use self::draining::drain_apart;
use self::drive::drive;
pub(crate) use self::orders::{Duty, Order, Pace, Progress, Report, Work, give};
use self::orders::{orders, report};
use crate::allocator::{self, Heap};
use crate::hosts::{self, Meeting};
use crate::links::Links;
use crate::transport::Meter;
use crate::worker::{Room, Worker};
use crate::{Error, RunFolder, deliveries, memory, streams};

/// The argument with which the supervisor starts its own program again.
pub const COMMAND: &str = "child";

/// How often a process reports what it has used.
const ACCOUNTING: Duration = Duration::from_millis(800);
/// A live run is mostly idle, and waking up is most of its cost. So its timers come this many times less often.
const LEISURE: u32 = 5;
/// A process that is told to stop and is still busy after this long ends without a checkpoint.
const GRACE: Duration = Duration::from_millis(1200);

/// Starts this program again as a child, which waits for its orders.
pub(crate) fn spawn(name: &str, heap: Heap) -> Result<Child, Error> {
    // This path still leads to the running program after an upgrade has replaced its file.
    let mut command = Command::new("/proc/self/exe");
    command.arg0(std::env::args_os().next().unwrap_or_default()).args([COMMAND, "--", name]);
    heap.impose(&mut command);
    // In a group of its own, a child does not get the terminal's Ctrl-C, and stops in good order.
    let _lent = streams::lend(&mut command);
    let spawned = command.stdin(Stdio::piped()).stdout(Stdio::piped()).process_group(0).spawn();
    spawned.map_err(|cause| Error::failed(format!("cannot start `{name}`: {cause}")))
}

pub(crate) fn fail(message: String, lasting: bool) -> ! {
    report(&Report::Failed { message, lasting });
    process::exit(1)
}

/// The whole life of a child process.
pub fn main(registry: &Registry) -> ! {
    std::panic::set_hook(Box::new(|panic| fail(panic.to_string(), false)));
    allocator::prepare();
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
        Some(Order::Drain(folder, local)) => draining::drain(registry, &folder, *local),
        Some(Order::Echo(setup)) => setup.echo().map(|()| orders().for_each(drop)),
        _ => Err(Error::failed("this command is only for the processes that `run` starts")),
    };
    match done {
        Ok(()) => process::exit(0),
        Err(error) => fail(error.to_string(), error.is_lasting()),
    }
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
