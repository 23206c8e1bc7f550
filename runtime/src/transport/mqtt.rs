//! MQTT 3.1.1 at QoS 0. The link protocol gives the guarantees, so the broker need keep nothing.

use std::collections::BTreeMap;
use std::fmt;
use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::time::Duration;

use flow::link::CHUNK;
use rumqttc::{
    AsyncClient, Event, EventLoop, MqttOptions, NetworkOptions, Packet, PublishOptions, QoS, TlsConfiguration,
};
use serde::{Deserialize, Serialize};

use super::{Deliver, End, Meter, credentials, random_name};
use crate::Error;
use crate::links::Wire;

/// Holds the broker's password, unless a file does.
pub const PASSWORD_VARIABLE: &str = "MLFLOW_IOT_BROKER_PASSWORD";
pub(super) const MAX_PACKET: usize = 2 * CHUNK;
/// More than the frames that a link has in flight.
const QUEUE: usize = 512;
const RETRY: Duration = Duration::from_millis(50);
const PATIENCE: Duration = Duration::from_secs(4);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct BrokerAddress {
    host: String,
    port: u16,
    tls: bool,
}

impl FromStr for BrokerAddress {
    type Err = String;

    /// The error never repeats the text, which may hold a password.
    fn from_str(text: &str) -> Result<Self, String> {
        let whole: String = if text.contains("://") { text.into() } else { format!("mqtt://{text}") };
        let malformed = || "write the broker as mqtt://HOST[:PORT], or mqtts://HOST[:PORT] for TLS".to_owned();
        if text.contains('@') {
            return Err(format!(
                "others can read a command line, so give the broker's user with --broker-user, \
                 and its password with --broker-password-file or {PASSWORD_VARIABLE}"
            ));
        }
        let url: http::Uri = whole.parse().map_err(|_| malformed())?;
        let (tls, usual_port) = match url.scheme_str() {
            Some("mqtt" | "tcp") => (false, 1883),
            Some("mqtts" | "ssl") => (true, 8883),
            _ => return Err(malformed()),
        };
        let place = url.authority().ok_or_else(malformed)?;
        let port = if place.as_str() == place.host() { usual_port } else { place.port_u16().ok_or_else(malformed)? };
        Ok(Self { host: place.host().into(), port, tls })
    }
}

impl fmt::Display for BrokerAddress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}://{}:{}", if self.tls { "mqtts" } else { "mqtt" }, self.host, self.port)
    }
}

/// A broker and the way in. It holds the places of secrets, never the secrets.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Broker {
    pub address: BrokerAddress,
    pub user: Option<String>,
    pub password_file: Option<PathBuf>,
    /// The authority to trust instead of the system's.
    pub authority: Option<PathBuf>,
    /// A client certificate and its key.
    pub identity: Option<(PathBuf, PathBuf)>,
}

impl Broker {
    pub(super) fn on_loopback(port: u16) -> Self {
        let address = BrokerAddress { host: "127.0.0.1".into(), port, tls: false };
        Self { address, user: None, password_file: None, authority: None, identity: None }
    }

    fn options(&self, client: String) -> Result<MqttOptions, Error> {
        let read = |path: &PathBuf| std::fs::read(path).map_err(|cause| Error::file(path, cause));
        let mut options = MqttOptions::new(client, rumqttc::Broker::tcp(&self.address.host, self.address.port));
        options.set_keep_alive(10).set_max_packet_size(MAX_PACKET, MAX_PACKET);
        if let Some(user) = &self.user {
            let from_file = self.password_file.as_ref().map(read).transpose()?;
            let from_file = from_file.map(|password| password.trim_ascii_end().to_vec());
            match from_file.or_else(|| std::env::var(PASSWORD_VARIABLE).ok().map(String::into_bytes)) {
                Some(password) => options.set_credentials(user, password),
                None => options.set_username(user),
            };
        }
        let identity =
            self.identity.as_ref().map(|(certificate, key)| Ok::<_, Error>((read(certificate)?, read(key)?)));
        options.set_transport(match (self.address.tls, &self.authority) {
            (true, Some(authority)) => rumqttc::Transport::tls_with_config(TlsConfiguration::Simple {
                ca: read(authority)?,
                alpn: None,
                client_auth: identity.transpose()?,
            }),
            (true, None) => rumqttc::Transport::try_tls_with_default_config().map_err(Error::failed)?,
            (false, None) => rumqttc::Transport::Tcp,
            (false, Some(_)) => return Err(Error::Refused("certificates need a broker address with mqtts://".into())),
        });
        Ok(options)
    }
}

fn client(options: MqttOptions) -> (AsyncClient, EventLoop) {
    let (client, mut events) = AsyncClient::builder(options).capacity(QUEUE).build();
    let mut network = NetworkOptions::new();
    network.set_tcp_nodelay(true);
    events.set_network_options(network);
    (client, events)
}

fn runtime() -> Result<tokio::runtime::Runtime, Error> {
    tokio::runtime::Builder::new_current_thread().enable_all().build().map_err(Error::failed)
}

/// A full queue loses the frame, as a wire may.
fn publish(client: &AsyncClient, topic: &str, frame: Vec<u8>) {
    let _ = client.try_publish(topic, frame, PublishOptions::new(QoS::AtMostOnce));
}

/// Sends a message of the largest size through the broker and back.
pub(super) fn check(broker: &Broker) -> Result<(), Error> {
    let run = random_name()?[..8].to_owned();
    let ((client, mut events), topic) =
        (client(broker.options(format!("mi{run}"))?), format!("mlflow-iot/{run}/check"));
    let mut trouble = "it does not answer".to_owned();
    let echo = async {
        loop {
            match events.poll().await {
                Ok(Event::Incoming(Packet::ConnAck(_))) => {
                    trouble = format!("it does not pass on messages of {} KB under mlflow-iot/#", (CHUNK >> 10) + 1);
                    let _ = client.try_subscribe(topic.as_str(), QoS::AtMostOnce);
                }
                Ok(Event::Incoming(Packet::SubAck(_))) => publish(&client, &topic, vec![0; CHUNK + 64]),
                Ok(Event::Incoming(Packet::Publish(_))) => return Ok(()),
                Ok(_) => {}
                Err(cause) => return Err(cause.to_string()),
            }
        }
    };
    let runtime = runtime()?;
    let outcome = runtime.block_on(async { tokio::time::timeout(PATIENCE, echo).await });
    // A name lookup that hangs must not hold up the message.
    runtime.shutdown_background();
    let named = |cause| Error::failed(format!("cannot use the MQTT broker at {}: {cause}", broker.address));
    outcome.unwrap_or(Err(trouble)).map_err(named)
}

pub(super) fn join(
    broker: &Broker,
    secret: Option<&Path>,
    run: &str,
    ends: &[End],
    deliver: Deliver,
) -> Result<(Wire, Meter), Error> {
    let (runtime, meter, mut clients) = (runtime()?, Meter::default(), BTreeMap::new());
    for &end in ends {
        let mut options = broker.options(format!("mi{run}{}{}", if end.consumes { 'c' } else { 'p' }, end.link))?;
        if let Some((user, password)) = secret.map(credentials).transpose()? {
            options.set_credentials(user, password);
        }
        let watch = meter.watcher();
        options.set_socket_connector(move |host, network| {
            let watch = watch.clone();
            async move {
                let stream = rumqttc::default_socket_connect(host, network).await?;
                watch(end.link, stream.local_addr()?.port());
                Ok(stream)
            }
        });
        let ((client, mut events), (reads, writes), deliver) = (client(options), end.topics(), deliver.clone());
        let (reads, subscriber) = (format!("mlflow-iot/{run}/{reads}"), client.clone());
        runtime.spawn(async move {
            let mut subscribed = true;
            loop {
                match events.poll().await {
                    Ok(Event::Incoming(Packet::ConnAck(_))) => subscribed = false,
                    Ok(Event::Incoming(Packet::Publish(message))) => deliver(end.link, &message.payload),
                    Ok(_) => {}
                    Err(_) => tokio::time::sleep(RETRY).await,
                }
                subscribed = subscribed || subscriber.try_subscribe(reads.as_str(), QoS::AtMostOnce).is_ok();
            }
        });
        clients.insert(end.link, (client, format!("mlflow-iot/{run}/{writes}")));
    }
    std::thread::spawn(move || runtime.block_on(std::future::pending::<()>()));
    Ok((Box::new(move |link, frame| publish(&clients[&link].0, &clients[&link].1, frame)), meter))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_gets_the_usual_port_and_never_holds_a_password() {
        for (text, read) in [
            ("hub", "mqtt://hub:1883"),
            ("hub:1884", "mqtt://hub:1884"),
            ("mqtts://hub/", "mqtts://hub:8883"),
            ("tcp://[::1]:5", "mqtt://[::1]:5"),
        ] {
            assert_eq!(text.parse::<BrokerAddress>().unwrap().to_string(), read);
        }
        for text in ["mqtt://me:hunter2@hub", "http://hub", "mqtt://", "hub:99999"] {
            assert!(!text.parse::<BrokerAddress>().unwrap_err().contains("hunter2"));
        }
    }
}
