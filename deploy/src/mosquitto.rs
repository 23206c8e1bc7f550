//! The settings of an outside broker, by which it admits the hosts and keeps each home to its own topics.

use flow::plan::Host;

use crate::{BANNER, Error, File, Folder, refuse};

const FILES: &str = "/etc/mosquitto/mlflow-iot";

/// The broker as the bearer of a certificate. No host can have its name.
pub fn bearer(url: &str) -> Result<Host, Error> {
    let address = url.strip_prefix("mqtts://").map(String::from);
    let host = Host { name: "mosquitto.broker".into(), address, ..Host::default() };
    match host.place() {
        Some(_) => Ok(host),
        None => refuse("a broker knows hosts by their certificates, so write its address as mqtts://HOST[:PORT]"),
    }
}

pub fn folder(broker: &Host, certificates: &[(&str, String)], hosts: &[Host]) -> Folder {
    let (_, port) = broker.place().unwrap_or_default();
    let settings = format!(
        "{BANNER}
listener {port}
cafile {FILES}/authority.pem
certfile {FILES}/certificate.pem
keyfile {FILES}/key.pem
tls_version tlsv1.3
require_certificate true
use_identity_as_username true
allow_anonymous false
acl_file {FILES}/acl
set_tcp_nodelay true
"
    );
    let rule = |host: &Host| {
        let own = if host.is_home() { format!("{}/", host.name) } else { String::new() };
        format!("\nuser {}\ntopic readwrite mlflow-iot/{own}#\n", host.name)
    };
    let rules = format!("{BANNER}\n{}", hosts.iter().map(rule).collect::<String>());
    let mut files = vec![File::plain("mosquitto.conf", settings), File::private("acl", rules)];
    files.extend(certificates.iter().map(|(name, text)| File::private(*name, text)));
    let start = format!("copy it to {FILES}, give it to Mosquitto's user, and start Mosquitto with its mosquitto.conf");
    Folder { name: "mosquitto", files, start, notes: Vec::new() }
}
