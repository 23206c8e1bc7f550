//! The options by which commands set up a transport.

use std::path::PathBuf;
use std::time::Duration;

use connectors::mqtt::Broker;
use flow::Span;
use runtime::transport::{Protocol, Transport};

use crate::Failure;
use crate::node::Seat;

#[derive(clap::Args)]
#[command(next_help_heading = "Broker")]
pub struct BrokerOptions {
    /// An MQTT broker to use instead of the embedded one: mqtt://HOST[:PORT], or mqtts:// for TLS
    #[arg(long, value_name = "URL")]
    pub broker: Option<String>,
    /// The broker's user. The password comes from MLFLOW_IOT_BROKER_PASSWORD or a file
    #[arg(long, value_name = "NAME", requires = "broker")]
    broker_user: Option<String>,
    /// A file that holds the user's password
    #[arg(long, value_name = "FILE", requires = "broker_user")]
    broker_password_file: Option<PathBuf>,
    /// The certificate authority to trust instead of the system's (PEM)
    #[arg(long, value_name = "FILE", requires = "broker")]
    broker_ca: Option<PathBuf>,
    /// A client certificate (PEM)
    #[arg(long, value_name = "FILE", requires_all = ["broker_key", "broker_ca"])]
    broker_cert: Option<PathBuf>,
    /// The client certificate's key (PEM)
    #[arg(long, value_name = "FILE", requires = "broker_cert")]
    broker_key: Option<PathBuf>,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Links")]
pub struct LinkOptions {
    /// Replay at this multiple of real time [default: full speed]
    #[arg(long, value_name = "N", value_parser = positive)]
    pub speed: Option<f64>,
    /// MQTT's quality of service. Links lose nothing at either
    #[arg(long, default_value_t = 0, value_parser = clap::value_parser!(u8).range(..=1))]
    qos: u8,
    /// Encrypt Zenoh and the embedded broker, with a certificate made for the run
    #[arg(long)]
    tls: bool,
    /// Send Zenoh through a router instead of peer to peer
    #[arg(long)]
    router: bool,
    /// Send each record as a message of its own
    #[arg(long)]
    no_batching: bool,
    /// Delay each frame by this much for each connection that it crosses, such as 5ms
    #[arg(long, value_name = "TIME", default_value = "0s")]
    delay: Span,
    #[command(flatten)]
    pub broker: BrokerOptions,
}

pub fn positive(text: &str) -> Result<f64, &'static str> {
    text.parse().ok().filter(|number: &f64| number.is_finite() && *number > 0.0).ok_or("it must be a number above 0")
}

impl BrokerOptions {
    fn broker(&self) -> Result<Option<Broker>, Failure> {
        // Parsed here, since clap would repeat a password that was typed into it.
        let address = self.broker.as_deref().map(str::parse).transpose().map_err(Failure::call)?;
        Ok(address.map(|address| Broker {
            address,
            user: self.broker_user.clone(),
            password: None,
            password_file: self.broker_password_file.clone(),
            authority: self.broker_ca.clone(),
            identity: self.broker_cert.clone().zip(self.broker_key.clone()),
        }))
    }

    /// The transport with its usual settings, once its broker has answered.
    pub fn transport(&self, protocol: Protocol) -> Result<Transport, Failure> {
        let transport = usual(protocol, self.broker()?);
        transport.check()?;
        Ok(transport)
    }
}

fn usual(protocol: Protocol, broker: Option<Broker>) -> Transport {
    let (delay, remote) = (Duration::ZERO, None);
    Transport { protocol, broker, qos: 0, router: false, tls: false, batching: true, delay, remote }
}

impl LinkOptions {
    /// With a `seat`, it is for that host's share. A broker then serves only between hosts, and may be started later.
    pub fn transport(&self, protocol: Protocol, seat: Option<&Seat>) -> Result<Transport, Failure> {
        if self.delay > Span::seconds(1) {
            return Err(Failure::call("--delay must be at most 1s"));
        }
        let usual = match seat {
            Some(seat) => {
                let broker = self.broker.broker()?.filter(|_| protocol == Protocol::Mqtt);
                Transport { remote: Some(seat.remote(broker)?), ..usual(protocol, None) }
            }
            None => self.broker.transport(protocol)?,
        };
        let delay = Duration::from_micros(self.delay.0 as u64);
        if self.tls && usual.broker.as_ref().is_some_and(|broker| !broker.address.tls) {
            return Err(Failure::call("with --tls, the broker's address must start with mqtts://"));
        }
        Ok(Transport { qos: self.qos, router: self.router, tls: self.tls, batching: !self.no_batching, delay, ..usual })
    }
}
