//! How one host reaches the others. It always dials out: to the broker, or to a host that is a Zenoh router.
//!
//! A topic is `mlflow-iot/HOST/…`, and a home is confined to those under its own name.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Duration;

use connectors::mqtt::Broker;
use flow::plan::{Host, Link, Plan};
use flow::{Seed, lock};
use serde::{Deserialize, Serialize};

use super::certificates::Credentials;
use super::{Deliver, End, Meter, Network, Protocol, Transport, mqtt, zenoh};
use crate::Error;

pub const ROOT: &str = "mlflow-iot";
/// A connection on which nothing is heard for this long is made again. The time doubles while that does not help.
const SILENCE: std::ops::RangeInclusive<Duration> = Duration::from_secs(10)..=Duration::from_secs(160);

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Remote {
    pub own: Host,
    pub credentials: Credentials,
    /// To use between hosts instead of the hub's.
    pub broker: Option<Broker>,
    /// Tells apart the runs that the same hosts make one after the other.
    pub trial: String,
}

/// Takes a message and its topic.
pub(crate) type Hear = Arc<dyn Fn(&str, &[u8]) + Send + Sync>;
/// An open connection, which sends a message under a topic. It never waits, and may lose the message.
pub(crate) type Line = Box<dyn Fn(&str, Vec<u8>) + Send + Sync>;
/// Takes the reason for which a connection has failed.
pub(crate) type Trouble = Arc<dyn Fn(String) + Send + Sync>;

/// What one connection is for.
#[derive(Clone)]
pub(crate) struct Route {
    /// A topic, in which a `+` stands for any one level.
    pub reads: String,
    pub hear: Hear,
    /// If it sends under one topic only.
    pub writes: Option<String>,
    /// The link whose wire bytes it counts towards.
    pub metered: Option<(Meter, usize)>,
    pub trouble: Option<Trouble>,
}

impl Route {
    /// That of a link's end, whose topics start with `prefix`.
    pub fn of(end: End, prefix: &str, deliver: &Deliver, meter: Option<&Meter>) -> Self {
        let ((reads, writes), deliver) = (end.topics(prefix), deliver.clone());
        let metered = meter.map(|meter| (meter.clone(), end.link));
        Self {
            reads,
            hear: Arc::new(move |_, frame| deliver(end.link, frame)),
            writes: Some(writes),
            metered,
            trouble: None,
        }
    }
}

/// The topics that a host may use, without the wildcard that follows.
pub(super) fn scope(host: &Host) -> String {
    if host.is_home() { format!("{ROOT}/{}/", host.name) } else { format!("{ROOT}/") }
}

impl Remote {
    /// Where this host listens: on every interface, unless its address is on loopback.
    pub(super) fn listens_at(&self) -> Option<SocketAddr> {
        let (name, port) = self.own.place()?;
        let ip = match name.parse::<IpAddr>() {
            Ok(ip) if ip.is_loopback() => ip,
            Ok(IpAddr::V6(_)) => Ipv6Addr::UNSPECIFIED.into(),
            _ if name == "localhost" => Ipv4Addr::LOCALHOST.into(),
            _ => Ipv4Addr::UNSPECIFIED.into(),
        };
        Some((ip, port).into())
    }

    /// What to dial for a host. Its own address may not be reachable from inside it.
    pub(super) fn place(&self, host: &Host) -> Result<(String, u16), Error> {
        let missing = || Error::Refused(format!("the host `{}` needs an `address` that others can dial", host.name));
        let (name, port) = host.place().ok_or_else(missing)?;
        let is_inside = *host == self.own && self.listens_at().is_some_and(|at| at.ip().is_unspecified());
        Ok((if is_inside { "127.0.0.1" } else { name }.into(), port))
    }
}

impl Transport {
    /// The host through which a link between these goes. Zenoh takes the direct way if there is one.
    pub(crate) fn via<'a>(&self, plan: &'a Plan, [from, to]: [&'a Host; 2]) -> &'a Host {
        let direct = [to, from].into_iter().find(|host| host.address.is_some());
        direct.filter(|_| self.protocol == Protocol::Zenoh).or(plan.hub()).unwrap_or(to)
    }

    /// Whether a host's connection to `via` leaves it. Only those count towards a link between hosts.
    fn leaves(&self, host: &Host, via: &Host) -> bool {
        host != via || self.remote.as_ref().is_some_and(|remote| remote.broker.is_some())
    }

    /// The connections on which a link's wire bytes are counted.
    pub fn hops_of(&self, plan: &Plan, link: Link) -> u32 {
        let far = |ends: [&Host; 2]| ends.iter().filter(|end| self.leaves(end, self.via(plan, ends))).count() as u32;
        plan.crossing(link).map_or(self.hops(), far)
    }
}

impl Network {
    pub(crate) fn remote(&self) -> Result<&Remote, Error> {
        self.transport.remote.as_ref().ok_or_else(|| Error::failed("this run has one host"))
    }

    /// Keeps a connection through a host, or through the outside broker, until the line is dropped. The libraries
    /// connect again by themselves, but do not notice every way in which a session can go deaf.
    pub(crate) fn keep_dialling(&self, via: &Host, route: Route) -> Line {
        let (line, has_heard) = (Arc::new(Mutex::new(None::<Line>)), Arc::new(AtomicBool::new(false)));
        let (network, via, place, noted) = (self.clone(), via.clone(), Arc::downgrade(&line), has_heard.clone());
        let Route { hear, .. } = route.clone();
        let hear: Hear = Arc::new(move |topic, message| {
            noted.store(true, Ordering::Relaxed);
            hear(topic, message);
        });
        let (route, mut patience) = (Route { hear, ..route }, *SILENCE.start());
        thread::spawn(move || -> Option<()> {
            loop {
                let dialled = network.dial(&via, route.clone());
                let tell = |error: Error| route.trouble.iter().for_each(|trouble| trouble(error.to_string()));
                *lock(&*place.upgrade()?) = dialled.map_err(tell).ok();
                thread::sleep(patience);
                while has_heard.swap(false, Ordering::Relaxed) {
                    patience = *SILENCE.start();
                    thread::sleep(patience);
                }
                patience = (2 * patience).min(*SILENCE.end());
                // Closing takes a while, for which no sender must wait.
                let deaf = lock(&*place.upgrade()?).take();
                drop(deaf);
            }
        });
        Box::new(move |topic, message| lock(&line).as_ref().map_or((), |send| send(topic, message)))
    }

    /// It may wait until the other side answers.
    fn dial(&self, via: &Host, route: Route) -> Result<Line, Error> {
        let remote = self.remote()?;
        match (self.transport.protocol, &remote.broker) {
            (Protocol::Zenoh, _) => zenoh::dial(remote, via, self.transport.batching, route),
            (Protocol::Mqtt, Some(broker)) => mqtt::dial(self, broker, route),
            (Protocol::Mqtt, None) => {
                let ((name, port), own) = (remote.place(via)?, &remote.credentials);
                let identity = Some((own.certificate(), own.key()));
                mqtt::dial(self, &Broker { identity, ..Broker::at(&name, port, Some(own.authority())) }, route)
            }
        }
    }

    /// Opens one end of a link between hosts. `run` is the name of the hub's run, so that no other's frames reach it.
    pub(crate) fn join_far(
        &self,
        plan: &Plan,
        (end, link): (End, Link),
        run: &str,
        deliver: &Deliver,
        meter: &Meter,
    ) -> Result<impl Fn(Vec<u8>) + Send + Sync + use<>, Error> {
        let hosts = plan.crossing(link).ok_or_else(|| Error::failed("this link stays on its host"))?;
        let (via, remote) = (self.transport.via(plan, hosts), self.remote()?);
        // By its names, since its index changes as homes come and go.
        let names = [run, &plan.nodes[link.from.node].name, &plan.nodes[link.to].name];
        let repeats = plan.nodes[link.to].inputs[..link.input].iter().filter(|own| own.from == link.from).count();
        let id =
            names.iter().fold(Seed(link.from.outlet as u64).numbered(repeats as u64), |seed, name| seed.named(name)).0
                >> 16;
        let owner = hosts.into_iter().find(|host| host.is_home()).unwrap_or(hosts[0]);
        let is_outside = self.transport.leaves(&remote.own, via);
        let route = Route::of(end, &format!("{ROOT}/{}/{id:012x}", owner.name), deliver, is_outside.then_some(meter));
        let topic = route.writes.clone().unwrap_or_default();
        let line = self.keep_dialling(via, route);
        Ok(move |frame| line(&topic, frame))
    }
}
