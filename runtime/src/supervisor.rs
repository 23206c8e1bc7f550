//! Starts a plan's processes, restarts those that die, and stops them all.

use std::collections::BTreeSet;
use std::io::{BufRead, BufReader};
use std::ops::RangeInclusive;
use std::os::unix::process::ExitStatusExt;
use std::process::{Child, ExitStatus};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, Receiver, Sender};
use std::sync::{Arc, LazyLock};
use std::thread;
use std::time::{Duration, Instant, SystemTime};

use flow::Time;
use signal_hook::consts::{SIGHUP, SIGINT, SIGKILL, SIGTERM};

use crate::child::{Duty, Order, Pace, Progress, Report, Work, give, spawn};
use crate::hosts::{self, Liaison, Meeting, Situation};
use crate::latency::{Matcher, Sighting};
use crate::status::Status;
use crate::transport::{Reservation, Transport};
use crate::{Delivery, Error, Measures, RunFolder, layout, memory};

/// A process that fails by itself this often at the same input is not tried again.
const ATTEMPTS: u32 = 3;
const FIRST_PAUSE: Duration = Duration::from_millis(25);
const LONGEST_PAUSE: Duration = Duration::from_millis(800);
/// A process that has lived this long counts as healthy, and its next restart is prompt again.
const SETTLED: Duration = Duration::from_secs(2);
/// In a live run with several bridges, a process that was given up is started again after this long. Once it has then
/// lived as long, it counts as mended.
const SECOND_CHANCE: Duration = Duration::from_secs(15);
const ACCOUNT_LIMIT: Duration = Duration::from_millis(400);
const STOP_LIMIT: Duration = Duration::from_millis(1300);
const HEARTBEAT: Duration = Duration::from_millis(50);
/// Measures are saved less often as a run gets older, which spares the disk.
const SAVE_INTERVAL: RangeInclusive<Duration> = Duration::from_secs(1)..=Duration::from_secs(900);
/// The embedded broker, or the Zenoh router. No stage can have this name.
const BROKER: &str = "(broker)";

/// Whoever shows the run to its user.
pub trait Watcher {
    fn progress(&mut self, measures: &Measures);
    fn event(&mut self, message: &str);

    /// Where to put the time that each record took, if it wants to know.
    fn deliveries(&mut self) -> Option<&mut Vec<Delivery>> {
        None
    }

    /// Ends the run as if it were complete, which a live one never is.
    fn has_seen_enough(&self) -> bool {
        false
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Ending {
    Complete,
    /// By Ctrl-C or a signal to terminate.
    Interrupted,
}

/// One process of the run, across its restarts.
struct Post {
    name: String,
    /// The other hosts that it has links with.
    peers: BTreeSet<String>,
    /// If it knows only its home's lane, where the nodes and the links of that are in the whole plan.
    lane: Option<(Vec<usize>, Vec<usize>)>,
    dispensable: bool,
    duty: Duty,
    child: Option<Child>,
    /// When it started, or is to start.
    start: Instant,
    pause: Duration,
    progress: Option<Progress>,
    last_error: Option<String>,
    /// Where it last failed, and how often there.
    failures: (u64, u32),
    /// Whether its latest start has ended in a way that a prompt restart would not mend.
    is_given_up: bool,
}

impl Post {
    fn is_broker(&self) -> bool {
        self.name.starts_with(BROKER)
    }

    fn is_done(&self) -> bool {
        self.progress.as_ref().is_some_and(|progress| progress.done)
    }
}

/// A report from a post, or `None` when its output closes.
type Letter = (usize, Option<Report>);

struct Supervisor<'a> {
    run: &'a RunFolder,
    reservation: Reservation,
    speed: Option<f64>,
    pace: Option<Pace>,
    posts: Vec<Post>,
    measures: Measures,
    unsaved: bool,
    matcher: Matcher,
    /// Those that have yet to be paired.
    sightings: Vec<Sighting>,
    liaison: Option<Liaison<'a>>,
    meetings: Vec<Meeting>,
    mail: (Sender<Letter>, Receiver<Letter>),
    watcher: &'a mut dyn Watcher,
}

/// The flag that Ctrl-C or a signal to terminate sets from now on. The whole program has one, so that a signal between
/// two runs stops the second.
pub fn interruption() -> Result<&'static AtomicBool, Error> {
    static INTERRUPTED: LazyLock<Arc<AtomicBool>> = LazyLock::new(Arc::default);
    for signal in [SIGINT, SIGTERM] {
        signal_hook::flag::register(signal, INTERRUPTED.clone()).map_err(Error::failed)?;
    }
    Ok(&INTERRUPTED)
}

/// Runs the folder's plan, at `speed` times real time or else at full speed. No process outlives the call.
pub fn supervise(
    run: &RunFolder,
    transport: &Transport,
    speed: Option<f64>,
    watcher: &mut dyn Watcher,
) -> Result<Ending, Error> {
    let interrupted = interruption()?;
    memory::tidy(false);
    // Made here, before several processes ask for it at once.
    run.name()?;
    let state = run.files.path(layout::STATE);
    std::fs::create_dir_all(&state).map_err(|cause| Error::file(&state, cause))?;
    let is_near = |link: flow::plan::Link| run.plan.is_here(link.from.node) && run.plan.is_here(link.to);
    let near: Vec<_> = run.plan.links().into_iter().map(is_near).collect();
    let reservation = transport.reserve(&near, &state)?;
    let post = |name: &str| Post {
        name: name.into(),
        peers: hosts::peers(&run.plan, name),
        dispensable: !name.starts_with(BROKER)
            && run.plan.group(name).iter().all(|node| run.plan.nodes[*node].dispensable),
        lane: None,
        duty: Duty::Normal,
        child: None,
        start: Instant::now(),
        pause: FIRST_PAUSE,
        progress: None,
        last_error: None,
        failures: (0, 0),
        is_given_up: false,
    };
    let is_needed = transport.has_hub() && (run.plan.here.is_none() || near.contains(&true));
    let broker = run.plan.here.as_ref().map_or(BROKER.into(), |host| format!("{BROKER}@{host}"));
    let broker = (is_needed || transport.is_dialled(run.plan.sees_all())).then_some(broker.as_str());
    let posts = broker.into_iter().chain(run.plan.processes()).map(post).collect();
    let mut measures = Measures { transport: transport.name().into(), ..run.measures()? };
    measures.processes.values_mut().for_each(|process| process.failure = None);
    let mail = mpsc::channel();
    let mut supervisor = Supervisor {
        run,
        liaison: Liaison::open(run, &reservation.network, speed)?,
        meetings: Vec::new(),
        sightings: Vec::new(),
        reservation,
        speed,
        pace: None,
        posts,
        measures,
        unsaved: false,
        matcher: Matcher::default(),
        mail,
        watcher,
    };
    let ending = supervisor.oversee(interrupted);
    supervisor.measures.complete = matches!(ending, Ok(Ending::Complete));
    supervisor.stop();
    let saved = run.save(&supervisor.measures);
    ending.and_then(|ending| saved.map(|()| ending))
}

impl Supervisor<'_> {
    fn workers(&self) -> impl Iterator<Item = &Post> {
        self.posts.iter().filter(|post| !post.is_broker())
    }

    fn oversee(&mut self, interrupted: &AtomicBool) -> Result<Ending, Error> {
        let (began, earlier, mut saved) = (Instant::now(), self.measures.seconds, Instant::now());
        // Some file systems hold no sockets. `top` is then blind, and `report` reads the saved measures.
        let status = Status::open(&self.run.files).ok();
        loop {
            self.measures.seconds = earlier + began.elapsed().as_secs_f64();
            if self.confer()? {
                return Ok(Ending::Complete);
            }
            if interrupted.load(Ordering::Relaxed) {
                return Ok(Ending::Interrupted);
            }
            for at in 0..self.posts.len() {
                let post = &self.posts[at];
                let may_start = post.start <= Instant::now() && (self.run.plan.is_live() || !post.is_given_up);
                if post.child.is_none() && may_start {
                    self.start(at)?;
                } else if !post.is_given_up && post.start.elapsed() >= SECOND_CHANCE {
                    self.measures.processes.get_mut(&post.name).and_then(|process| process.failure.take());
                }
            }
            if let Some(failure) = self.measures.failure().filter(|_| !self.has_sound_bridge()) {
                return Err(Error::failed(failure));
            }
            match self.mail.1.recv_timeout(if self.run.plan.is_live() { 3 * HEARTBEAT } else { HEARTBEAT }) {
                Ok((at, Some(report))) => self.note(at, report)?,
                Ok((at, None)) => self.bury(at)?,
                Err(_) => {}
            }
            status.iter().for_each(|status| status.answer(&self.measures));
            self.watcher.progress(&self.measures);
            if self.watcher.has_seen_enough() {
                return Ok(Ending::Complete);
            }
            if self.unsaved
                && saved.elapsed() >= (began.elapsed() / 20).clamp(*SAVE_INTERVAL.start(), *SAVE_INTERVAL.end())
            {
                self.run.save(&self.measures)?;
                (self.unsaved, saved) = (false, Instant::now());
            }
        }
    }

    /// Whether any bridge has work left and no process that has failed.
    fn has_sound_bridge(&self) -> bool {
        let has_failed = |name: &str| self.measures.processes.get(name).is_some_and(|own| own.failure.is_some());
        let is_sound = |bridge: &Vec<&str>| {
            let has_work = self.workers().any(|post| bridge.contains(&post.name.as_str()) && !post.is_done());
            has_work && !bridge.iter().any(|name| has_failed(name))
        };
        !self.posts.iter().any(|post| post.is_broker() && has_failed(&post.name))
            && self.run.plan.bridges().iter().any(is_sound)
    }

    /// Fails the run, unless another bridge can go on.
    fn give_up(&mut self, at: usize, failure: String) -> Result<(), Error> {
        let post = &mut self.posts[at];
        (post.is_given_up, post.start, post.failures) = (true, Instant::now() + SECOND_CHANCE, (0, 0));
        let earlier = self.measures.processes.entry(post.name.clone()).or_default().failure.replace(failure.clone());
        if !self.has_sound_bridge() {
            return Err(Error::Failed(failure));
        }
        if earlier.as_ref() != Some(&failure) {
            let again = if self.run.plan.is_live() { ", and this one is tried again" } else { "" };
            self.watcher.event(&format!("error: {failure}\nThe other bridges go on{again}."));
        }
        self.unsaved = true;
        Ok(())
    }

    fn start(&mut self, at: usize) -> Result<(), Error> {
        let post = &mut self.posts[at];
        let (network, plan) = (&self.reservation.network, &self.run.plan);
        let home = plan.nodes.iter().find(|node| node.process == post.name).and_then(|node| node.home.as_ref());
        let lane = home.map(|home| plan.lane(home));
        post.lane = lane.as_ref().map(|lane| (lane.nodes.clone(), lane.links.clone()));
        let order = match post.is_broker() {
            true if network.transport.is_dialled(plan.sees_all()) => Order::Hub(network.clone(), plan.hosts.clone()),
            true => Order::Hub(network.clone(), Vec::new()),
            false => Order::Work(Box::new(Work {
                lane,
                folder: self.run.files.path(""),
                process: post.name.clone(),
                local: self.run.plan.local.clone(),
                network: self.reservation.network.clone(),
                paced: self.speed.is_some(),
                duty: post.duty,
            })),
        };
        let timed = self.watcher.deliveries().map(|_| Order::Deliveries).filter(|_| !post.is_broker());
        let child = post.child.insert(spawn(&post.name, memory::heap(&self.run.plan, post.is_broker()))?);
        (post.start, post.is_given_up) = (Instant::now(), false);
        let (output, mail) = (child.stdout.take(), self.mail.0.clone());
        thread::spawn(move || {
            let lines = output.into_iter().flat_map(|output| BufReader::new(output).lines().map_while(Result::ok));
            let reports = lines.filter_map(|line| serde_json::from_str(&line).ok());
            reports.map(Some).chain([None]).try_for_each(|report| mail.send((at, report)).ok())
        });
        let met = self.meetings.iter().filter(|meeting| post.peers.contains(&meeting.host)).cloned().map(Order::Meet);
        let mut orders = [order].into_iter().chain(timed).chain(self.pace.map(Order::Pace)).chain(met);
        orders.try_for_each(|order| give(child, &order))
    }

    fn note(&mut self, at: usize, report: Report) -> Result<(), Error> {
        let post = &mut self.posts[at];
        let process = self.measures.processes.entry(post.name.clone()).or_default();
        let node = |own: usize| post.lane.as_ref().map_or(own, |(nodes, _)| nodes[own]);
        let link = |own: usize| post.lane.as_ref().map_or(own, |(_, links)| links[own]);
        match report {
            Report::Progress(mut progress) => {
                progress.standings.iter_mut().for_each(|standing| standing.node = node(standing.node));
                process.rejected = progress.rejected;
                for standing in &progress.standings {
                    let old = std::mem::replace(&mut self.measures.standings[standing.node], standing.clone());
                    self.unsaved |= (old.taken, old.figures) != (standing.taken.clone(), standing.figures.clone());
                }
                post.progress = Some(progress);
            }
            Report::Accounted => {}
            Report::Deliveries(new) => {
                let new = new.iter().map(|own| Delivery { node: node(own.node), ..*own });
                self.watcher.deliveries().into_iter().for_each(|all| all.extend(new.clone()));
            }
            Report::Sightings(mut seen) => self.sightings.append(&mut seen),
            Report::Usage { traffic, wire_bytes, cpu_seconds, memory_bytes, peak_memory_bytes } => {
                process.memory_bytes = memory_bytes;
                process.cpu_seconds += cpu_seconds;
                process.peak_memory_bytes = process.peak_memory_bytes.max(peak_memory_bytes);
                traffic.into_iter().for_each(|(own, traffic)| self.measures.links[link(own)].add(traffic));
                wire_bytes.into_iter().for_each(|(link, bytes)| self.measures.links[link].wire_bytes += bytes);
            }
            Report::Failed { message, lasting: true } => return self.give_up(at, message),
            Report::Failed { message, .. } => post.last_error = Some(message),
        }
        Ok(())
    }

    /// Decides what follows the death of a process.
    fn bury(&mut self, at: usize) -> Result<(), Error> {
        let post = &mut self.posts[at];
        let Some(mut child) = post.child.take() else { return Ok(()) };
        let status: ExitStatus = child.wait().map_err(Error::failed)?;
        let process = self.measures.processes.entry(post.name.clone()).or_default();
        process.memory_bytes = 0;
        if post.is_given_up {
            return Ok(());
        }
        let error = post.last_error.take().unwrap_or_else(|| status.to_string());
        let mut next = "restarting it";
        if !status.signal().is_some_and(|signal| [SIGKILL, SIGTERM, SIGINT, SIGHUP].contains(&signal)) {
            let place = post.progress.as_ref().map_or(0, |progress| progress.checkpointed);
            post.failures = (place, if post.failures.0 == place { post.failures.1 + 1 } else { 1 });
            let may_retire = post.dispensable && post.duty != Duty::Retired;
            match (post.failures.1 >= ATTEMPTS, may_retire) {
                (true, false) => {
                    let failure = format!("`{}` failed {ATTEMPTS} times at the same input: {error}", post.name);
                    return self.give_up(at, failure);
                }
                (true, true) => {
                    (post.duty, post.failures, next) = (Duty::Retired, (0, 0), "the run goes on without it");
                    process.retired = Some(error.clone());
                }
                (false, true) => post.duty = Duty::Careful,
                (false, false) => {}
            }
        }
        self.watcher.event(&format!("`{}` stopped ({error}); {next}", post.name));
        process.restarts += 1;
        post.pause = if post.start.elapsed() >= SETTLED { FIRST_PAUSE } else { (2 * post.pause).min(LONGEST_PAUSE) };
        (post.start, self.unsaved) = (Instant::now() + post.pause, true);
        Ok(())
    }

    /// Takes stock, together with any other hosts. Returns whether the run is complete.
    fn confer(&mut self) -> Result<bool, Error> {
        let running = self.workers().filter(|post| !post.is_given_up);
        let next_time = running.map(|post| post.progress.as_ref().map(|progress| progress.next_time)).min();
        let is_done = self.workers().all(Post::is_done);
        let mut situation = Situation {
            is_done,
            next_time: next_time.unwrap_or(Some(Time::END)),
            reached: self.pace.as_ref().map(Pace::reached),
            meetings: Vec::new(),
            measures: &mut self.measures,
            watcher: self.watcher,
            sightings: &mut self.sightings,
        };
        let is_complete = match &mut self.liaison {
            Some(liaison) => liaison.turn(&mut situation)?,
            // A very short run waits for one round trip on every link, so that each has a figure.
            None => situation.is_done && situation.measures.has_round_trips(),
        };
        let Situation { next_time, reached, mut meetings, .. } = situation;
        meetings.retain(|meeting| !self.meetings.contains(meeting));
        // The clock of a paced replay starts once every source has said where it stands.
        let pace = self.speed.zip(reached.or(next_time)).filter(|_| self.pace.is_none());
        let pace = pace.map(|(speed, origin)| *self.pace.insert(Pace { origin, since: SystemTime::now(), speed }));
        for Post { child, peers, .. } in &mut self.posts {
            let met = meetings.iter().filter(|meeting| peers.contains(&meeting.host)).cloned().map(Order::Meet);
            for order in met.chain(pace.map(Order::Pace)) {
                child.iter_mut().try_for_each(|child| give(child, &order))?;
            }
        }
        self.meetings.append(&mut meetings);
        self.unsaved |= self.liaison.is_some();
        self.pair_sightings();
        Ok(is_complete)
    }

    fn pair_sightings(&mut self) {
        if self.run.plan.sees_all() {
            self.sightings.drain(..).for_each(|one| self.matcher.add(one, &mut self.measures.latencies));
        }
    }

    /// Takes reports until each child has given one that `is_last`, or has ended.
    fn hear_out(&mut self, patience: Duration, is_last: fn(&Report) -> bool) {
        let (deadline, mut awaited): (_, Vec<_>) =
            (Instant::now() + patience, self.posts.iter().map(|post| post.child.is_some()).collect());
        while awaited.contains(&true) {
            let Ok((at, report)) = self.mail.1.recv_timeout(deadline.saturating_duration_since(Instant::now())) else {
                return;
            };
            awaited[at] &= report.as_ref().is_some_and(|report| !is_last(report));
            match report {
                // A failure now changes nothing: the last checkpoint still holds.
                Some(report) => drop(self.note(at, report)),
                None => drop(self.posts[at].child.take().map(|mut child| child.wait())),
            }
        }
    }

    /// Closes each child's input, takes its last reports, and kills what remains.
    fn stop(&mut self) {
        // A connection's counters end with either of its processes, so all are read before any stops.
        self.posts
            .iter_mut()
            .filter_map(|post| post.child.as_mut())
            .for_each(|child| drop(give(child, &Order::Account)));
        self.hear_out(ACCOUNT_LIMIT, |report| matches!(report, Report::Accounted));
        if let Some(liaison) = self.liaison.as_mut().filter(|_| self.measures.complete) {
            liaison.part(&self.measures);
        }
        self.posts.iter_mut().filter_map(|post| post.child.as_mut()).for_each(|child| child.stdin = None);
        self.hear_out(STOP_LIMIT, |_| false);
        for mut child in self.posts.iter_mut().filter_map(|post| post.child.take()) {
            let _ = child.kill().and_then(|()| child.wait());
        }
        self.pair_sightings();
        self.measures.processes.values_mut().for_each(|process| process.memory_bytes = 0);
    }
}
