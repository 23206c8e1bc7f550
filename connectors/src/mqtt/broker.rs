//! An MQTT broker, and the way in.

use std::fmt;
use std::path::PathBuf;
use std::str::FromStr;

use flow::Error;
use rumqttc::{AsyncClient, EventLoop, MqttOptions, NetworkOptions, TlsConfiguration};
use serde::{Deserialize, Serialize};

/// Holds the broker's password, unless a file does.
pub const PASSWORD_VARIABLE: &str = "MLFLOW_IOT_BROKER_PASSWORD";
/// More than the frames that a link has in flight.
const QUEUE: usize = 512;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct BrokerAddress {
    host: String,
    port: u16,
    pub tls: bool,
}

impl FromStr for BrokerAddress {
    type Err = String;

    /// The error never repeats the text, which may hold a password.
    fn from_str(text: &str) -> Result<Self, String> {
        let whole: String = if text.contains("://") { text.into() } else { format!("mqtt://{text}") };
        let malformed = || "write the broker as mqtt://HOST[:PORT], or mqtts://HOST[:PORT] for TLS".to_owned();
        if text.contains('@') {
            return Err(format!(
                "an address is shown and stored, so give the broker's user apart from it, \
                 and the password in a file or in {PASSWORD_VARIABLE}"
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
    /// With an `authority`, it speaks TLS.
    pub fn on_loopback(port: u16, authority: Option<PathBuf>) -> Self {
        let address = BrokerAddress { host: "127.0.0.1".into(), port, tls: authority.is_some() };
        Self { address, user: None, password_file: None, authority, identity: None }
    }

    /// How the client of this name connects, to exchange packets of up to `largest` bytes.
    pub fn options(&self, client: String, largest: usize) -> Result<MqttOptions, Error> {
        let read = |path: &PathBuf| {
            std::fs::read(path).map_err(|cause| Error::failed(format!("cannot read {}: {cause}", path.display())))
        };
        let mut options = MqttOptions::new(client, rumqttc::Broker::tcp(&self.address.host, self.address.port));
        options.set_keep_alive(10).set_max_packet_size(largest, largest);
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
            (false, Some(_)) => return Err(Error::failed("certificates need a broker address with mqtts://")),
        });
        Ok(options)
    }
}

pub fn client(options: MqttOptions) -> (AsyncClient, EventLoop) {
    let (client, mut events) = AsyncClient::builder(options).capacity(QUEUE).build();
    let mut network = NetworkOptions::new();
    network.set_tcp_nodelay(true);
    events.set_network_options(network);
    (client, events)
}

pub fn runtime() -> Result<tokio::runtime::Runtime, Error> {
    tokio::runtime::Builder::new_current_thread().enable_all().build().map_err(Error::failed)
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
