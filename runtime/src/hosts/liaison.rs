//! What the hub's supervisor and the others' say to each other, and the connection that carries it. Any message may be
//! lost, so each says all that holds, and is sent again.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, mpsc};
use std::time::Duration;

use flow::plan::Host;
use flow::{Seed, Time, lock};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::Meeting;
use super::hub::Hub;
use super::outline::Outline;
use super::share::Share;
use super::spoke::{Spoke, way};
use crate::latency::Sighting;
use crate::supervisor::Watcher;
use crate::transport::Network;
use crate::transport::remote::{Line, ROOT, Route};
use crate::{Error, Measures, RunFolder};

/// A host that has not been heard for this long is said to be away.
pub(super) const SILENCE: Duration = Duration::from_secs(8);
/// For how long the final measures are offered. A hub that has them may be gone before its answer arrives.
pub(super) const FAREWELL: Duration = Duration::from_secs(15);
const PEERS: &str = "peers.json";

/// From a host to the hub.
#[derive(Serialize, Deserialize)]
pub(super) struct Word {
    /// The name of its own run, and that of the hub's once it has been admitted.
    pub runs: (String, Option<String>),
    pub hash: u64,
    /// Until it has been admitted.
    pub outline: Option<Outline>,
    pub share: Share,
    pub sightings: Vec<Sighting>,
    pub next_time: Option<Time>,
    pub is_done: bool,
    /// Whether these are its final measures.
    pub is_last: bool,
}

/// The hub's answer to each word.
#[derive(Serialize, Deserialize)]
pub(super) enum Reply {
    Admitted {
        run: String,
        /// The event time that a paced replay has reached.
        reached: Option<Time>,
        is_complete: bool,
        /// Whether the hub has the host's final measures.
        is_dismissed: bool,
    },
    SendOutline,
    Refused(String),
}

/// What a host remembers of the others.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct Peers {
    /// The name of each one's run. A host whose name changes has lost its folder.
    pub runs: BTreeMap<String, String>,
    pub is_complete: bool,
}

impl Peers {
    pub fn load(run: &RunFolder) -> Result<Self, Error> {
        let mut peers: Self = run.read(PEERS)?.unwrap_or_default();
        peers.runs.retain(|host, _| run.plan.host(host).is_some());
        Ok(peers)
    }

    pub fn store(&self, run: &RunFolder) -> Result<(), Error> {
        run.write(PEERS, self).and_then(|()| run.files.sync())
    }
}

pub(super) struct Channel {
    /// Keeps this run's topics apart from those of other hubs and trials.
    label: String,
    is_hub: bool,
    /// What it dials, in the user's words.
    pub way: String,
    line: Line,
    /// Each with the host whose topic it came under.
    heard: mpsc::Receiver<(String, Vec<u8>)>,
    /// Why the connection last failed.
    pub trouble: Arc<Mutex<Option<String>>>,
}

fn topic(host: &str, label: &str, is_inward: bool) -> String {
    format!("{ROOT}/{host}/{label}/{}", if is_inward { "word" } else { "reply" })
}

impl Channel {
    pub fn open(network: &Network, hub: &Host) -> Result<Self, Error> {
        let (remote, (hear, heard)) = (network.remote()?, mpsc::sync_channel(4096));
        let label = format!("{:08x}", Seed(0).named(&hub.name).named(&remote.trial).0 as u32);
        let way = remote.broker.as_ref().map_or_else(|| way(hub), |broker| format!("the broker at {}", broker.address));
        let (is_hub, trouble) = (remote.own == *hub, Arc::new(Mutex::new(None)));
        let noted = trouble.clone();
        let route = Route {
            reads: topic(if is_hub { "+" } else { &remote.own.name }, &label, is_hub),
            hear: Arc::new(move |topic, bytes| {
                drop(hear.try_send((topic.split('/').nth(1).unwrap_or_default().into(), bytes.into())));
            }),
            writes: None,
            metered: None,
            trouble: Some(Arc::new(move |cause| *lock(&noted) = Some(cause))),
        };
        Ok(Self { label, way, is_hub, line: network.keep_dialling(hub, route), heard, trouble })
    }

    /// Sends to or as this host, whichever is not the hub.
    pub fn send(&self, host: &str, message: &impl Serialize) {
        if let Ok(bytes) = serde_json::to_vec(message) {
            (self.line)(&topic(host, &self.label, !self.is_hub), bytes);
        }
    }

    pub fn receive<T: DeserializeOwned>(&self) -> Option<(String, T)> {
        self.heard.try_iter().find_map(|(host, bytes)| Some((host, serde_json::from_slice(&bytes).ok()?)))
    }
}

/// How a host's own share is going, and what the liaison adds to that.
pub(crate) struct Situation<'a> {
    pub measures: &'a mut Measures,
    pub watcher: &'a mut dyn Watcher,
    pub is_done: bool,
    /// The time of the sources' next record, once all have told. The hub's liaison takes in the other hosts'.
    pub next_time: Option<Time>,
    /// The event time that a paced replay has reached, which the hub tells the others.
    pub reached: Option<Time>,
    /// Those that have yet to be paired, which happens on the hub.
    pub sightings: &'a mut Vec<Sighting>,
    /// The hosts whose links can now be opened.
    pub meetings: Vec<Meeting>,
}

pub(crate) enum Liaison<'a> {
    Hub(Hub<'a>),
    Spoke(Box<Spoke<'a>>),
}

impl<'a> Liaison<'a> {
    /// There is none if all hosts run in this folder.
    pub fn open(run: &'a RunFolder, network: &Network, speed: Option<f64>) -> Result<Option<Self>, Error> {
        let Some(hub) = run.plan.hub().filter(|_| run.plan.here.is_some()) else { return Ok(None) };
        Ok(Some(match Channel::open(network, hub)? {
            channel if channel.is_hub => Self::Hub(Hub::new(run, channel, speed)?),
            channel => Self::Spoke(Spoke::new(run, hub, network, channel, speed)?.into()),
        }))
    }

    /// Hears and answers. Returns whether the run needs nothing more from this host.
    pub fn turn(&mut self, situation: &mut Situation) -> Result<bool, Error> {
        match self {
            Self::Hub(hub) => hub.turn(situation),
            Self::Spoke(spoke) => spoke.turn(situation),
        }
    }

    /// Hands over the final measures of a complete run.
    pub fn part(&mut self, measures: &Measures) {
        match self {
            // Its last answers are still on their way.
            Self::Hub(_) => std::thread::sleep(Duration::from_millis(300)),
            Self::Spoke(spoke) => spoke.part(measures),
        }
    }
}
