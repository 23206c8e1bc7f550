//! Moving frames between processes. Each end of a link has a TCP connection of its own, so that the
//! kernel's counters give that link's wire bytes.

mod broker;
pub mod certificates;
mod door;
mod keys;
mod mqtt;
pub mod remote;
mod sockets;
mod zenoh;

use std::path::Path;
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use connectors::mqtt::Broker;
use flow::link::CHUNK;
use flow::plan::Host;
use serde::{Deserialize, Serialize};

use self::keys::Keys;
pub(crate) use self::keys::random_name;
use self::remote::Remote;
pub(crate) use self::sockets::Meter;
use crate::Error;
use crate::links::Wire;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Protocol {
    Zenoh,
    Mqtt,
}

/// The user's choice of transport. Each protocol ignores the other's settings.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Transport {
    pub protocol: Protocol,
    /// To use instead of the embedded one.
    pub broker: Option<Broker>,
    /// MQTT's quality of service.
    pub qos: u8,
    /// Whether Zenoh goes through a router.
    pub router: bool,
    /// Whether the run's own listeners speak TLS.
    pub tls: bool,
    /// Without it, each record is a message.
    pub batching: bool,
    /// Added to each frame, once for each connection that it crosses.
    pub delay: Duration,
    /// The way to other hosts, if this one runs only its share.
    pub remote: Option<Remote>,
}

/// How the processes of one start of a run reach each other.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Network {
    pub transport: Transport,
    pub links: usize,
    /// That of the embedded broker, or one per link between Zenoh peers, or one per end at a router.
    pub ports: Vec<u16>,
    keys: Keys,
    /// Keeps this run's clients apart from any other's at a broker.
    run: String,
    /// What its MQTT topics start with.
    pub prefix: String,
    /// Whether it carries whole messages with no link protocol, and so must not drop any.
    pub bare: bool,
}

/// A network, and the ports that are held for it.
pub(crate) struct Reservation {
    pub network: Network,
    _held: Vec<socket2::Socket>,
}

/// One process's side of a link.
#[derive(Clone, Copy, Debug)]
pub(crate) struct End {
    pub link: usize,
    pub consumes: bool,
}

impl End {
    /// The topics that it reads and writes.
    pub fn topics(self, prefix: &str) -> (String, String) {
        let (data, acks) = (format!("{prefix}/d"), format!("{prefix}/a"));
        if self.consumes { (data, acks) } else { (acks, data) }
    }
}

/// Takes a frame that arrived on the link with this index.
pub(crate) type Deliver = Arc<dyn Fn(usize, &[u8]) + Send + Sync>;

/// The manifests require exactly these.
const MQTT_VERSIONS: [&str; 2] = ["rumqttc-v4-next 0.34.0", "rumqttd 0.20.0"];

/// Those of the libraries behind the transports.
pub fn versions() -> String {
    format!("zenoh {}, {}", ::zenoh::GIT_VERSION, MQTT_VERSIONS.join(", "))
}

impl Transport {
    pub fn name(&self) -> &'static str {
        if self.protocol == Protocol::Zenoh { "zenoh" } else { "mqtt" }
    }

    /// Makes sure that an outside broker takes this run's connections and passes its messages on.
    pub fn check(&self) -> Result<(), Error> {
        self.broker.as_ref().filter(|_| self.protocol == Protocol::Mqtt).map_or(Ok(()), mqtt::check)
    }

    /// The connections that a frame crosses within a host.
    fn hops(&self) -> u32 {
        if self.protocol == Protocol::Zenoh && !self.router { 1 } else { 2 }
    }

    /// Whether other hosts dial this one, if it `is_hub` or not.
    pub(crate) fn is_dialled(&self, is_hub: bool) -> bool {
        let is_way = |remote: &Remote| self.protocol == Protocol::Zenoh || (is_hub && remote.broker.is_none());
        self.remote.as_ref().is_some_and(|remote| remote.own.address.is_some() && is_way(remote))
    }

    /// Whether the run's processes need a broker or router of their own to reach each other.
    pub(crate) fn has_hub(&self) -> bool {
        if self.protocol == Protocol::Zenoh { self.router } else { self.broker.is_none() }
    }

    /// Picks ports for the links that are `near`, and writes new keys into `folder`.
    pub(crate) fn reserve(&self, near: &[bool], folder: &Path) -> Result<Reservation, Error> {
        let wanted = match self.protocol {
            Protocol::Zenoh => near.iter().flat_map(|near| vec![*near; 1 + usize::from(self.router)]).collect(),
            Protocol::Mqtt => vec![true],
        };
        let (mut _held, mut ports, links) = (Vec::new(), Vec::new(), near.len());
        for is_wanted in wanted {
            let (socket, port) = is_wanted.then(sockets::reserve_port).transpose()?.unzip();
            _held.extend(socket);
            ports.push(port.unwrap_or(0));
        }
        let (keys, run) = (Keys::write(folder, self.tls)?, random_name()?[..8].to_owned());
        let prefix = format!("mlflow-iot/{run}");
        Ok(Reservation {
            network: Network { transport: self.clone(), links, ports, keys, run, prefix, bare: false },
            _held,
        })
    }
}

/// Holds each frame back in a thread, and keeps their order.
fn delayed(wire: Wire, delay: Duration) -> Wire {
    let (line, waiting) = mpsc::channel::<(Instant, usize, Vec<u8>)>();
    std::thread::spawn(move || {
        for (sent, link, frame) in waiting {
            std::thread::sleep(delay.saturating_sub(sent.elapsed()));
            wire(link, frame);
        }
    });
    Box::new(move |link, frame| drop(line.send((Instant::now(), link, frame))))
}

impl Network {
    fn largest_packet(&self) -> usize {
        if self.bare || self.transport.remote.is_some() { 2 << 20 } else { 2 * CHUNK }
    }

    /// The address of its embedded broker, with the user and the password.
    pub fn broker_url(&self) -> Result<String, Error> {
        let (user, password) = self.keys.user_and_password()?;
        Ok(format!("mqtt://{user}:{password}@127.0.0.1:{}", self.ports[0]))
    }

    /// Opens these ends. They connect, and connect again, in the background.
    pub fn join(&self, ends: &[End], deliver: Deliver) -> Result<(Wire, Meter), Error> {
        let Transport { protocol, delay, .. } = self.transport;
        let (wire, meter) = match protocol {
            Protocol::Zenoh => zenoh::join(self, ends, deliver)?,
            Protocol::Mqtt => mqtt::join(self, ends, deliver)?,
        };
        Ok((if delay.is_zero() { wire } else { delayed(wire, self.transport.hops() * delay) }, meter))
    }

    /// Why a Zenoh router cannot be dialled. An MQTT connection tells that itself.
    pub fn obstacle(&self, via: &Host) -> Option<String> {
        zenoh::obstacle(self.transport.remote.as_ref().filter(|_| self.transport.protocol == Protocol::Zenoh)?, via)
    }

    /// Serves as the run's broker or router, and as that of any `guests`, until that fails.
    pub fn serve(&self, meter: &Meter, guests: Vec<Host>) -> Result<(), Error> {
        let address = self.transport.remote.as_ref().filter(|_| !guests.is_empty()).and_then(Remote::listens_at);
        if self.transport.protocol == Protocol::Mqtt {
            let connections = 4 * (self.links + guests.len()) + 16;
            address.map(|address| door::open(self, address, guests)).transpose()?;
            return broker::serve(self, connections);
        }
        let _near = self.transport.router.then(|| zenoh::route(self, meter)).transpose()?;
        let _far = address.map(|address| zenoh::route_hosts(self.remote()?, address, &guests)).transpose()?;
        loop {
            std::thread::park();
        }
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_stated_versions_are_those_in_use() {
        let lock = std::fs::read_to_string(concat!(env!("CARGO_MANIFEST_DIR"), "/../Cargo.lock")).unwrap();
        for stated in super::MQTT_VERSIONS {
            assert!(lock.contains(&format!("name = \"{}\"", stated.replace(' ', "\"\nversion = \""))), "{stated}");
        }
    }
}
