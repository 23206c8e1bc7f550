//! Moving frames between processes. Each end of a link has a TCP connection of its own, so that the
//! kernel's counters give that link's wire bytes.

mod broker;
pub mod certificates;
mod keys;
mod mqtt;
mod sockets;
mod zenoh;

use std::path::Path;
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use connectors::mqtt::Broker;
use flow::link::CHUNK;
use serde::{Deserialize, Serialize};

use self::keys::Keys;
pub(crate) use self::keys::random_name;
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
    /// The last parts of the topics that it reads and writes.
    pub fn topics(self) -> (String, String) {
        let (data, acks) = (format!("{}/d", self.link), format!("{}/a", self.link));
        if self.consumes { (data, acks) } else { (acks, data) }
    }
}

/// Takes a frame that arrived on the link with this index.
pub(crate) type Deliver = Arc<dyn Fn(usize, &[u8]) + Send + Sync>;

/// Those of the libraries behind the transports.
pub fn versions() -> String {
    format!("zenoh {}, {}", ::zenoh::GIT_VERSION, env!("MQTT_VERSIONS"))
}

impl Transport {
    pub fn name(&self) -> &'static str {
        if self.protocol == Protocol::Zenoh { "zenoh" } else { "mqtt" }
    }

    /// Makes sure that an outside broker takes this run's connections and passes its messages on.
    pub fn check(&self) -> Result<(), Error> {
        self.broker.as_ref().filter(|_| self.protocol == Protocol::Mqtt).map_or(Ok(()), mqtt::check)
    }

    /// The connections that a frame crosses.
    pub fn hops(&self) -> u32 {
        if self.protocol == Protocol::Zenoh && !self.router { 1 } else { 2 }
    }

    /// Whether the run has a broker or router of its own.
    pub(crate) fn has_hub(&self) -> bool {
        if self.protocol == Protocol::Zenoh { self.router } else { self.broker.is_none() }
    }

    /// Picks ports, and writes new keys into `folder`.
    pub(crate) fn reserve(&self, links: usize, folder: &Path) -> Result<Reservation, Error> {
        let count = match self.protocol {
            Protocol::Zenoh => links * if self.router { 2 } else { 1 },
            Protocol::Mqtt => 1,
        };
        let (_held, ports) = (0..count).map(|_| sockets::reserve_port()).collect::<Result<(Vec<_>, _), _>>()?;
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
        if self.bare { 2 << 20 } else { 2 * CHUNK }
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

    /// Serves as the run's broker or router, until that fails.
    pub fn serve(&self, meter: &Meter) -> Result<(), Error> {
        match self.transport.protocol {
            Protocol::Zenoh => zenoh::route(self, meter),
            Protocol::Mqtt => broker::serve(self),
        }
    }
}
