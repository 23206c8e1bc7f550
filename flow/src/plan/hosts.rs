//! The machines that a pipeline names.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use wildmatch::WildMatch;

use super::composite::check_name;
use super::variables::Item;
use super::{Problems, Spot};

const MAX_HOSTS: usize = 1000;

/// A machine, or a pod, that runs a share of the pipeline.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Host {
    #[schemars(skip)]
    pub name: String,
    /// `NAME:PORT` or `IP:PORT`, at which others dial it. A host without one only dials out.
    pub address: Option<String>,
    /// Makes it a home, which may send and read only as these houses. In them, `*` stands for anything.
    pub houses: Vec<String>,
    /// Whether a home keeps its readings and predictions to itself. Its stages must then all run there.
    pub private: bool,
}

impl Host {
    pub fn is_home(&self) -> bool {
        !self.houses.is_empty()
    }

    pub fn has(&self, house: &str) -> bool {
        self.houses.iter().any(|pattern| WildMatch::new(pattern).matches(house))
    }

    /// What a home calls the house of sensors that name none.
    pub fn main_house(&self) -> &str {
        self.houses.iter().find(|house| !house.contains(['*', '?'])).unwrap_or(&self.name)
    }

    /// The name or IP of its address, and the port.
    pub fn place(&self) -> Option<(&str, u16)> {
        let (name, port) = self.address.as_ref()?.rsplit_once(':')?;
        let is_name = |name: &str| name.chars().all(|c| c.is_ascii_alphanumeric() || "-.".contains(c));
        let name = match name.strip_prefix('[').and_then(|name| name.strip_suffix(']')) {
            Some(ip) => ip.parse::<std::net::Ipv6Addr>().is_ok().then_some(ip)?,
            None => (is_name(name) && !name.is_empty() && name != "0.0.0.0").then_some(name)?,
        };
        Some((name, port.parse().ok().filter(|port| *port > 0)?))
    }
}

/// The host that the others report to, and on which stages run unless they name another.
pub(super) fn hub(hosts: &[Host]) -> Option<&Host> {
    hosts.iter().find(|host| !host.is_home())
}

/// A house, or a pattern, that one home lists and another has too.
fn disputed(hosts: &[Host]) -> Option<(&str, [&str; 2])> {
    let listed = || hosts.iter().flat_map(|host| host.houses.iter().map(|house| (house.as_str(), host.name.as_str())));
    listed().find_map(|(pattern, second)| {
        let pattern = WildMatch::new(pattern);
        listed()
            .find(|(house, first)| *first != second && pattern.matches(house))
            .map(|(house, first)| (house, [first, second]))
    })
}

/// The hosts in the order of the file.
pub(super) fn read(mut named: BTreeMap<String, Host>, document: &Item, problems: &mut Problems) -> Vec<Host> {
    let keys = document.get_ref().get("hosts").and_then(|hosts| hosts.get_ref().as_table());
    let mut hosts = Vec::new();
    for key in keys.into_iter().flat_map(|table| table.keys()) {
        let name = key.get_ref().as_ref();
        let Some(host) = named.remove(name) else { continue };
        let mut complain = |key, message: &str, hint: &str| {
            problems.add(Spot::Value(&["hosts", name, key]).locate(document), message, hint)
        };
        if host.address.is_some() && host.place().is_none() {
            complain("address", "this is no address that others can dial", "write it like \"cloud.example.org:7447\"");
        } else if host.address.is_some() && host.is_home() {
            complain("address", "a home only dials out, so it has no `address`", "");
        }
        if host.private && !host.is_home() {
            complain("private", "only a home, which has `houses`, can be private", "");
        }
        // The name goes into certificates, topics, and the names of services.
        let is_plain = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '-';
        if name.len() > 40 || !name.chars().all(is_plain) || name.starts_with('-') || name.ends_with('-') {
            let hint = "use up to 40 of the letters a to z and digits, with `-` between them";
            problems.add(key.span(), format!("`{name}` cannot be the name of a host"), hint);
        } else {
            check_name(name, key.span(), problems);
        }
        hosts.push(Host { name: name.into(), ..host });
    }
    let whole = Spot::Key(&["hosts"]).locate(document);
    if hosts.len() > MAX_HOSTS {
        problems.add(whole, format!("a pipeline has up to {MAX_HOSTS} hosts"), "");
    } else if let Some((house, [first, second])) = disputed(&hosts) {
        let span = Spot::Value(&["hosts", second, "houses"]).locate(document);
        problems.add(span, format!("the house `{house}` belongs to both `{first}` and `{second}`"), "");
    } else if !hosts.is_empty() && hub(&hosts).is_none() {
        problems.add(whole, "homes need a host to report to", "add one that has an `address` and no `houses`");
    }
    hosts
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_has_a_name_and_a_port() {
        let place = |address: &str| {
            let host = Host { address: Some(address.into()), ..Host::default() };
            host.place().map(|(name, port)| format!("{name} {port}"))
        };
        assert_eq!(place("cloud.example.org:7447").as_deref(), Some("cloud.example.org 7447"));
        assert_eq!(place("[fd00::1]:1").as_deref(), Some("fd00::1 1"));
        for wrong in ["cloud", ":1", "a:0", "a:70000", "tcp/a:1", "a#b=c:1", "fd00::1:1", "0.0.0.0:1", "[a]:1"] {
            assert_eq!(place(wrong), None, "{wrong}");
        }
    }
}
