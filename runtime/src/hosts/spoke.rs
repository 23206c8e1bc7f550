//! The side of a host that is not the hub.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, Weak};
use std::thread;
use std::time::{Duration, Instant};

use flow::lock;
use flow::plan::Host;

use super::Meeting;
use super::liaison::{Channel, FAREWELL, Peers, Reply, SILENCE, Situation, Word};
use super::outline::Outline;
use super::share::Places;
use crate::transport::Network;
use crate::{Error, Measures, RunFolder};

const INTERVAL: Duration = Duration::from_millis(250);
/// A live run goes on for years, and a home's line may be paid for by the byte.
pub const LIVE_INTERVAL: Duration = Duration::from_secs(3);
/// Hosts that are started together get this long before anything is said of one that is missing.
const GRACE: Duration = Duration::from_secs(2);
/// The figures of links are most of a word, and are sent less often as a live run gets older.
const LONGEST_LINK_INTERVAL: Duration = Duration::from_secs(900);
const MOST_SIGHTINGS: usize = 500;

/// Why each Zenoh router that this host dials cannot be reached.
#[derive(Default)]
struct Obstacles {
    found: BTreeMap<String, String>,
    is_hub_silent: bool,
}

pub(crate) struct Spoke<'a> {
    run: &'a RunFolder,
    hub: &'a Host,
    channel: Channel,
    peers: Peers,
    /// Its own name, and that of its run.
    names: (String, String),
    outline: Outline,
    places: Places,
    is_admitted: bool,
    began: Instant,
    spoke: Option<Instant>,
    /// When it last sent the figures of its links.
    detailed: Instant,
    /// When the hub last answered, or at first so long ago that it gets only the grace.
    answered: Instant,
    obstacles: Arc<Mutex<Obstacles>>,
    /// What the user has been told about each way, until it is open again.
    told: BTreeMap<String, String>,
}

/// Tries each router until it has answered once, and the hub's whenever that is silent.
fn watch(network: Network, mut routers: Vec<Host>, hub: Host, obstacles: Weak<Mutex<Obstacles>>) {
    loop {
        thread::sleep(GRACE);
        let Some(obstacles) = obstacles.upgrade() else { return };
        let silent = lock(&obstacles).is_hub_silent.then_some(&hub);
        let probe = |via: &Host| Some((way(via), network.obstacle(via)?));
        let found: BTreeMap<_, _> = routers.iter().chain(silent).filter_map(probe).collect();
        routers.retain(|via| found.contains_key(&way(via)));
        lock(&obstacles).found = found;
    }
}

pub(super) fn way(via: &Host) -> String {
    format!("`{}` at {}", via.name, via.address.as_deref().unwrap_or_default())
}

impl<'a> Spoke<'a> {
    pub(super) fn new(
        run: &'a RunFolder,
        hub: &'a Host,
        network: &Network,
        channel: Channel,
        speed: Option<f64>,
    ) -> Result<Self, Error> {
        let (plan, own, obstacles) = (&run.plan, &network.remote()?.own, Arc::default());
        let crossings =
            plan.links().into_iter().filter_map(|link| plan.crossing(link)).filter(|ends| ends.contains(&own));
        let routers: BTreeMap<_, _> =
            crossings.map(|ends| network.transport.via(plan, ends)).map(|via| (&via.name, via)).collect();
        let routers = routers.into_values().filter(|via| ![own, hub].contains(via)).cloned().collect();
        let (network, first, weak) = (network.clone(), hub.clone(), Arc::downgrade(&obstacles));
        thread::spawn(move || watch(network, routers, first, weak));
        Ok(Self {
            run,
            hub,
            channel,
            peers: Peers::load(run)?,
            names: (own.name.clone(), run.name()?),
            outline: Outline::of(plan, &own.name, speed),
            places: Places::of(plan, own),
            is_admitted: false,
            began: Instant::now(),
            spoke: None,
            detailed: Instant::now(),
            answered: Instant::now().checked_sub(SILENCE - 3 * GRACE / 2).unwrap_or(Instant::now()),
            obstacles,
            told: BTreeMap::new(),
        })
    }

    fn word(&self, measures: &Measures, with_links: bool) -> Word {
        Word {
            runs: (self.names.1.clone(), self.peers.runs.get(&self.hub.name).cloned()),
            hash: self.outline.hash(),
            outline: (!self.is_admitted).then(|| self.outline.clone()),
            share: self.places.take(measures, with_links),
            sightings: Vec::new(),
            next_time: None,
            is_done: self.peers.is_complete,
            is_last: self.peers.is_complete,
        }
    }

    /// Tells the user of a way that is closed, unless they know.
    fn complain(&mut self, way: &str, complaint: String, situation: &mut Situation) {
        if self.told.insert(way.into(), complaint.clone()).as_ref() != Some(&complaint) {
            situation.watcher.event(&complaint);
        }
    }

    fn hear(&mut self, reply: Reply, situation: &mut Situation) -> Result<(), Error> {
        let (plan, way) = (&self.run.plan, self.channel.way.clone());
        (self.answered, *lock(&self.channel.trouble)) = (Instant::now(), None);
        let was_admitted = std::mem::replace(&mut self.is_admitted, matches!(reply, Reply::Admitted { .. }));
        match reply {
            Reply::SendOutline => {}
            // A home that has been part of the run goes on, so that it keeps its readings for when this is mended.
            Reply::Refused(reason) if plan.is_live() && !self.peers.runs.is_empty() => {
                self.complain(&way, format!("error: refused, since {reason}\nThis host goes on alone."), situation);
            }
            Reply::Refused(reason) => return Err(Error::Unwelcome { reason, was_member: !self.peers.runs.is_empty() }),
            Reply::Admitted { run, reached, is_complete, .. } => {
                let is_new = self.peers.runs.insert(self.hub.name.clone(), run.clone()).is_none();
                if is_new || is_complete {
                    self.peers.is_complete |= is_complete;
                    self.peers.store(self.run)?;
                }
                if self.told.remove(&way).is_some() || !was_admitted {
                    situation.watcher.event(&format!("Joined the run of `{}`", self.hub.name));
                    let meeting = |host: &Host| Meeting { host: host.name.clone(), run: run.clone() };
                    situation.meetings.extend(plan.hosts.iter().map(meeting));
                }
                situation.reached = reached;
            }
        }
        Ok(())
    }

    pub(super) fn turn(&mut self, situation: &mut Situation) -> Result<bool, Error> {
        while let Some((_, reply)) = self.channel.receive() {
            self.hear(reply, situation)?;
        }
        let is_silent = self.answered.elapsed() > SILENCE;
        let mut found = {
            let mut obstacles = lock(&self.obstacles);
            obstacles.is_hub_silent = is_silent;
            std::mem::take(&mut obstacles.found)
        };
        let way = self.channel.way.clone();
        let unanswered = (self.answered.elapsed() > 2 * SILENCE && !self.told.contains_key(&way))
            .then(|| "the hub does not answer".into());
        let cause = found.remove(&way).or(lock(&self.channel.trouble).take()).or(unanswered).filter(|_| is_silent);
        let cause = cause.map(|cause| match self.is_admitted {
            true => cause,
            false => {
                format!("{cause}; it must be running with the same --transport, and have a host `{}`", self.names.0)
            }
        });
        for (way, cause) in found.into_iter().chain(cause.map(|cause| (way, cause))) {
            self.complain(&way, format!("Cannot reach {way}: {cause}; still trying"), situation);
        }
        let interval = if self.run.plan.is_live() && self.is_admitted { LIVE_INTERVAL } else { INTERVAL };
        if !self.peers.is_complete && self.spoke.is_none_or(|spoke| spoke.elapsed() >= interval) {
            let mut sightings = std::mem::take(situation.sightings);
            // They would tell when a private home's sensors report.
            sightings.truncate(if self.places.host.private { 0 } else { MOST_SIGHTINGS });
            let (next_time, is_done) = (situation.next_time, situation.is_done);
            let is_due = self.detailed.elapsed() >= (self.began.elapsed() / 10).min(LONGEST_LINK_INTERVAL);
            let word = self.word(situation.measures, is_due || !self.run.plan.is_live());
            self.channel.send(&self.names.0, &Word { sightings, next_time, is_done, ..word });
            self.detailed = if is_due { Instant::now() } else { self.detailed };
            self.spoke = Some(Instant::now());
        }
        // The hub sets the pace.
        situation.next_time = None;
        Ok(self.peers.is_complete && situation.is_done)
    }

    pub(super) fn part(&mut self, measures: &Measures) {
        let (began, word) = (Instant::now(), self.word(measures, true));
        while began.elapsed() < FAREWELL {
            self.channel.send(&self.names.0, &word);
            thread::sleep(INTERVAL / 2);
            let mut replies = std::iter::from_fn(|| self.channel.receive());
            if replies.any(|(_, reply)| matches!(reply, Reply::Admitted { is_dismissed: true, .. })) {
                break;
            }
        }
        // The counters of others' connections to this host end with it, so they get time to read them.
        if self.run.plan.host(&self.names.0).is_some_and(|own| own.address.is_some()) {
            thread::sleep(4 * INTERVAL);
        }
    }
}
