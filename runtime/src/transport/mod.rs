//! Moving frames between processes. Each end of a link has a TCP connection of its own, so that the
//! kernel's counters give that link's wire bytes.

mod broker;
mod mqtt;
mod sockets;
mod zenoh;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

pub(crate) use broker::serve as serve_broker;
use connectors::mqtt::Broker;
pub(crate) use sockets::Meter;

use crate::Error;
use crate::links::Wire;

/// The user's choice of transport.
#[derive(Clone, Debug)]
pub enum Transport {
    Zenoh,
    /// Through this broker, or else an embedded one.
    Mqtt(Option<Broker>),
}

/// How the processes of one start of a run reach each other.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) enum Network {
    /// Each link's consumer listens on that link's port.
    Zenoh { ports: Vec<u16>, secret: PathBuf },
    /// `run` keeps this run's topics and client names apart from any other's.
    Mqtt { broker: Broker, secret: Option<PathBuf>, run: String },
}

/// A network, and the ports that are held for it.
pub(crate) struct Reservation {
    pub network: Network,
    /// The embedded broker's port and secret.
    pub broker: Option<(u16, PathBuf)>,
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
    fn topics(self) -> (String, String) {
        let (data, acks) = (format!("{}/d", self.link), format!("{}/a", self.link));
        if self.consumes { (data, acks) } else { (acks, data) }
    }
}

/// Takes a frame that arrived on the link with this index.
pub(crate) type Deliver = Arc<dyn Fn(usize, &[u8]) + Send + Sync>;

/// 128 random bits in hexadecimal.
pub(crate) fn random_name() -> Result<String, Error> {
    let mut bytes = [0; 16];
    getrandom::fill(&mut bytes).map_err(Error::failed)?;
    Ok(format!("{:032x}", u128::from_le_bytes(bytes)))
}

/// The user and the password in the run's secret file.
fn credentials(secret: &Path) -> Result<(String, String), Error> {
    let text = std::fs::read_to_string(secret).map_err(|cause| Error::file(secret, cause))?;
    let (user, password) = text.split_once(':').ok_or_else(|| Error::failed("the run's secret is damaged"))?;
    Ok((user.into(), password.into()))
}

impl Transport {
    pub fn name(&self) -> &'static str {
        if matches!(self, Self::Zenoh) { "zenoh" } else { "mqtt" }
    }

    /// Makes sure that an outside broker takes this run's connections and passes its messages on.
    pub fn check(&self) -> Result<(), Error> {
        if let Self::Mqtt(Some(broker)) = self { mqtt::check(broker) } else { Ok(()) }
    }

    pub(crate) fn reserve(&self, links: usize, secret: PathBuf) -> Result<Reservation, Error> {
        let count = match self {
            Self::Zenoh => links,
            Self::Mqtt(broker) => usize::from(broker.is_none()),
        };
        let (_held, ports): (Vec<_>, Vec<_>) = (0..count).map(|_| sockets::reserve_port()).collect::<Result<_, _>>()?;
        let run = random_name()?[..8].to_owned();
        let (network, broker) = match self {
            Self::Zenoh => (Network::Zenoh { ports, secret }, None),
            Self::Mqtt(Some(broker)) => (Network::Mqtt { broker: broker.clone(), secret: None, run }, None),
            Self::Mqtt(None) => {
                let broker = Broker::on_loopback(ports[0]);
                (Network::Mqtt { broker, secret: Some(secret.clone()), run }, Some((ports[0], secret)))
            }
        };
        Ok(Reservation { network, broker, _held })
    }
}

impl Network {
    /// Opens these ends. They connect, and connect again, in the background.
    pub fn join(&self, ends: &[End], deliver: Deliver) -> Result<(Wire, Meter), Error> {
        match self {
            Self::Zenoh { ports, secret } => zenoh::join(ports, secret, ends, deliver),
            Self::Mqtt { broker, secret, run } => mqtt::join(broker, secret.as_deref(), run, ends, deliver),
        }
    }
}
