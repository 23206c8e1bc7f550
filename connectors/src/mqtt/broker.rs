//! An MQTT broker, and the way in.

use std::fmt;
use std::path::{Path, PathBuf};
use std::str::FromStr;

use flow::Error;
use flow::plan::Fault;
use percent_encoding::percent_decode_str;
use rumqttc::{AsyncClient, EventLoop, MqttOptions, NetworkOptions, TlsConfiguration};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// Holds the broker's password, unless a file does.
const PASSWORD_VARIABLE: &str = "MLFLOW_IOT_BROKER_PASSWORD";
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

/// The keys by which a stage reaches a broker.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct Access {
    /// `mqtt://[USER:PASSWORD@]HOST[:PORT]`, or `mqtts://` for TLS. A password in it is never stored.
    pub broker: String,
    /// The user, if the address has none. Its password comes from a file or from `MLFLOW_IOT_BROKER_PASSWORD`.
    pub broker_user: Option<String>,
    /// A file that holds the password.
    pub broker_password_file: Option<PathBuf>,
    /// The certificate authority to trust instead of the system's (PEM).
    pub broker_ca: Option<PathBuf>,
    /// A client certificate (PEM).
    pub broker_cert: Option<PathBuf>,
    /// Its key (PEM).
    pub broker_key: Option<PathBuf>,
}

impl Access {
    pub const KEYS: [&str; 6] =
        ["broker", "broker_user", "broker_password_file", "broker_ca", "broker_cert", "broker_key"];

    /// Its files are looked for from `folder` on.
    pub fn broker(&self, folder: &Path) -> Result<Broker, Fault> {
        let has_identity = self.broker_cert.is_some();
        let is_whole = has_identity == self.broker_key.is_some() && (self.broker_ca.is_some() || !has_identity);
        Fault::unless(is_whole, "broker_cert", "given together with `broker_key` and `broker_ca`")?;
        let (scheme, rest) = self.broker.trim().split_once("://").unwrap_or(("", self.broker.trim()));
        let (login, host) = rest.rsplit_once('@').map_or((None, rest), |(login, host)| (Some(login), host));
        Fault::unless(!scheme.is_empty() || login.is_none(), "broker", "written with mqtt:// before a user")?;
        let address = if scheme.is_empty() { host.parse() } else { format!("{scheme}://{host}").parse() };
        let mut login = login.into_iter().flat_map(|login| login.splitn(2, ':'));
        let mut next = || login.next().map(|part| percent_decode_str(part).decode_utf8_lossy().into_owned());
        let place = |path: &Option<PathBuf>| path.as_ref().map(|path| folder.join(path));
        let (user, password) = (next(), next());
        // The variable holds the password of `broker_user`, and must not go to whoever an address names.
        let is_bare = user.is_some() && self.broker_password_file.is_none();
        let broker = Broker {
            address: address.map_err(|reason: String| Fault::at(&["broker"], reason))?,
            user: user.or(self.broker_user.clone()),
            password: password.or(is_bare.then(String::new)),
            password_file: place(&self.broker_password_file),
            authority: place(&self.broker_ca),
            identity: place(&self.broker_cert).zip(place(&self.broker_key)),
        };
        broker.options("check".into(), 0).map_err(|error| Fault::at(&["broker"], error))?;
        Ok(broker)
    }
}

/// A broker and the way in.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Broker {
    pub address: BrokerAddress,
    pub user: Option<String>,
    #[serde(skip)]
    pub password: Option<String>,
    pub password_file: Option<PathBuf>,
    /// The authority to trust instead of the system's.
    pub authority: Option<PathBuf>,
    /// A client certificate and its key.
    pub identity: Option<(PathBuf, PathBuf)>,
}

fn read(path: &Path) -> Result<Vec<u8>, Error> {
    std::fs::read(path).map_err(|cause| Error::failed(format!("cannot read {}: {cause}", path.display())))
}

/// The options that both versions' libraries have.
macro_rules! options {
    ($mqtt:ident, $broker:ident, $client:ident) => {{
        let place = $mqtt::Broker::tcp(&$broker.address.host, $broker.address.port);
        let mut options = $mqtt::MqttOptions::new($client, place);
        options.set_keep_alive(10).set_transport($broker.tls()?.map_or($mqtt::Transport::Tcp, $mqtt::Transport::Tls));
        match (&$broker.user, $broker.password()?) {
            (Some(user), Some(password)) => _ = options.set_credentials(user, password),
            (Some(user), None) => _ = options.set_username(user),
            (None, _) => {}
        }
        options
    }};
}

impl Broker {
    /// With an `authority`, it speaks TLS.
    pub fn on_loopback(port: u16, authority: Option<PathBuf>) -> Self {
        Self::at("127.0.0.1", port, authority)
    }

    pub fn at(host: &str, port: u16, authority: Option<PathBuf>) -> Self {
        let address = BrokerAddress { host: host.into(), port, tls: authority.is_some() };
        Self { address, user: None, password: None, password_file: None, authority, identity: None }
    }

    fn password(&self) -> Result<Option<Vec<u8>>, Error> {
        let from_file =
            self.password_file.as_ref().filter(|_| self.user.is_some()).map(|path| read(path)).transpose()?;
        let given = self.password.clone().map(String::into_bytes).or(from_file.map(|own| own.trim_ascii_end().into()));
        Ok(given
            .or_else(|| std::env::var(PASSWORD_VARIABLE).ok().map(String::into_bytes))
            .filter(|own| !own.is_empty()))
    }

    fn tls(&self) -> Result<Option<TlsConfiguration>, Error> {
        let identity =
            self.identity.as_ref().map(|(certificate, key)| Ok::<_, Error>((read(certificate)?, read(key)?)));
        match (self.address.tls, &self.authority) {
            (true, Some(authority)) => Ok(Some(TlsConfiguration::Simple {
                ca: read(authority)?,
                alpn: None,
                client_auth: identity.transpose()?,
            })),
            (true, None) => TlsConfiguration::try_default_rustls().map(Some).map_err(Error::failed),
            (false, None) => Ok(None),
            (false, Some(_)) => Err(Error::failed("certificates need a broker address with mqtts://")),
        }
    }

    /// How the client of this name connects, to exchange packets of up to `largest` bytes.
    pub fn options(&self, client: String, largest: usize) -> Result<MqttOptions, Error> {
        let mut options = options!(rumqttc, self, client);
        options.set_max_packet_size(largest, largest);
        Ok(options)
    }

    pub(super) fn options5(&self, client: String) -> Result<rumqttc5::MqttOptions, Error> {
        Ok(options!(rumqttc5, self, client))
    }
}

pub fn client(options: MqttOptions) -> (AsyncClient, EventLoop) {
    let (client, mut events) = AsyncClient::builder(options).capacity(QUEUE).build();
    let mut network = NetworkOptions::new();
    network.set_tcp_nodelay(true);
    events.set_network_options(network);
    (client, events)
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
