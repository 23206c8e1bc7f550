//! Puts stages on hosts. A stage can have a copy for each home, and the copies of one home form its lane.

use serde_json::{Value as Json, json};
use toml::de::DeValue;

use super::compile::{Compiler, Progress};
use super::problem::suggest;
use super::variables::Item;
use super::wires::Wire;
use super::{Host, Input, Node, Outlet, OutletId, Port, Spot, hosts};
use crate::wiring::{FILE, SHARE, Share};

/// In any text of a stage that runs per home, this stands for the home's name.
const HOME: &str = "{home}";
/// The hub's process that takes in the results of other hosts. No stage can have this name.
const RESULTS: &str = "(results)";

/// Where one copy of a stage runs.
#[derive(Clone, Copy, Default)]
pub(super) struct Place<'a> {
    pub host: Option<&'a Host>,
    pub home: Option<&'a Host>,
}

impl Place<'_> {
    /// What the copy of a node is called here.
    pub fn node(&self, name: &str) -> String {
        self.home.map_or(name.into(), |home| format!("{name}@{}", home.name))
    }

    /// Lanes share no process, so that one can come or go while the others keep their checkpoints.
    pub fn process(&self, name: &str) -> String {
        let elsewhere = self.host.filter(|host| Some(*host) != self.home);
        self.node(name) + elsewhere.map_or(String::new(), |host| format!("@{}", host.name)).as_str()
    }

    pub fn fill_in(&self, item: &mut Item) {
        match (item.get_mut(), self.home) {
            (DeValue::String(text), Some(home)) => *text = text.replace(HOME, &home.name).into(),
            (DeValue::Array(items), _) => items.iter_mut().for_each(|item| self.fill_in(item)),
            (DeValue::Table(table), _) => table.iter_mut().for_each(|(_, item)| self.fill_in(item)),
            _ => {}
        }
    }
}

impl<'a> Compiler<'a> {
    pub(super) fn host(&self, name: &Option<String>) -> Option<&'a Host> {
        self.hosts.iter().find(|host| Some(&host.name) == name.as_ref())
    }

    /// One for each copy of the stage. Gives none after a problem.
    pub(super) fn places(&mut self, stage: usize, wires: &[Wire]) -> Vec<Place<'a>> {
        let (table, wiring) = (self.stages[stage].table, &self.stages[stage].wiring);
        let (named, homes) = (self.host(&wiring.host), self.hosts.iter().filter(|host| host.is_home()));
        let usual = named.or(hosts::hub(self.hosts));
        let feeds = |home: &&Host| wires.iter().any(|wire| self.nodes[wire.node].home.as_ref() == Some(&home.name));
        let is_live = |wire: &Wire| self.nodes[wire.node].home.is_some() && self.is_live(wire.node);
        let (key, message, hint) = match (&wiring.host, wiring.per_home) {
            (Some(name), _) if named.is_none() => {
                let known: Vec<_> = self.hosts.iter().map(|host| &host.name).collect();
                let hint = if known.is_empty() { format!("add [hosts.{name}]") } else { suggest(name, &known) };
                ("host", format!("there is no host `{name}`"), hint)
            }
            _ if named.is_some_and(Host::is_home) => return vec![Place { host: named, home: named }],
            (_, Some(true)) if homes.clone().count() == 0 => {
                ("per_home", "the pipeline has no home".into(), "add a host that has `houses`".into())
            }
            (_, Some(true)) => {
                return homes.map(|home| Place { host: named.or(Some(home)), home: Some(home) }).collect();
            }
            // To merge live homes by time would be to wait for one that is cut off.
            (_, None) if wires.iter().any(is_live) => {
                let is_for_all = wires.iter().any(|wire| self.nodes[wire.node].home.is_none());
                let fed = homes.filter(|home| is_for_all || feeds(home));
                return fed.map(|home| Place { host: usual, home: Some(home) }).collect();
            }
            _ => return vec![Place { host: usual, home: None }],
        };
        self.problems.add(Spot::Value(&[key]).locate(table), message, hint);
        Vec::new()
    }

    /// Whether a node of this lane may read the wire. A home reads nothing of another.
    pub(super) fn is_for(&self, home: Option<&String>, wire: &Wire) -> bool {
        home.zip(self.nodes[wire.node].home.as_ref()).is_none_or(|(own, other)| own == other)
    }

    /// The wires that one copy of a stage reads, unless it is left with none of a kind that it needs.
    pub(super) fn wires_at(&mut self, stage: usize, place: Place, wires: &[Wire]) -> Option<Vec<Wire>> {
        let home = place.home.map(|home| &home.name);
        let own: Vec<_> = wires.iter().filter(|wire| self.is_for(home, wire)).cloned().collect();
        let is_central = |wire: &&Wire| wire.port.split && self.nodes[wire.node].home.is_none();
        let message = match (home, own.iter().find(is_central)) {
            (Some(home), _) if own.is_empty() && !wires.is_empty() => {
                format!("its inputs belong to other homes than `{home}`, which reads only its own")
            }
            (Some(_), Some(wire)) => format!("it can run per home only if `{}` does", self.nodes[wire.node].stage),
            _ => return Some(own),
        };
        self.problems.add(Spot::Value(&["inputs"]).locate(self.stages[stage].table), message, "");
        None
    }

    /// Adds a node of the engine's own that reads `from`, in the process of `beside`.
    fn add_beside(&mut self, beside: &Node, name: String, from: OutletId, kind: &str, settings: Json) -> usize {
        let outlet = Outlet { kept: false, recorded: false, ..self.nodes[from.node].outlets[from.outlet].clone() };
        self.nodes.push(Node {
            name,
            kind: kind.into(),
            settings,
            inputs: vec![Input { from, feedback: false }],
            outlets: Vec::from_iter((kind == SHARE).then_some(outlet)),
            ..beside.helper()
        });
        self.nodes.len() - 1
    }

    /// What a home may send on this outlet, if its keys are houses.
    fn guard(&self, from: OutletId) -> Share {
        let (writer, home) = (&self.nodes[from.node], self.host(&self.nodes[from.node].host));
        let schema = &writer.outlets[from.outlet].schema;
        let is_keyed = schema.keyed.as_deref() == Some("house");
        let home = home.filter(|home| home.is_home() && (is_keyed || schema.about.json().get("houses").is_some()));
        Share { home: home.cloned(), passes_unkeyed: !is_keyed, rejects: true }
    }

    /// The outlet from which `reader` gets the records of `from` that it may have. A lane is sent only its own houses,
    /// and what a home sends as another is rejected as it arrives.
    pub(super) fn cross(&mut self, reader: &Node, from: OutletId) -> OutletId {
        let (writer, guard) = (self.nodes[from.node].clone(), self.guard(from));
        let name = format!("{}.from-{}.{}", reader.name, writer.name, from.outlet);
        let (beside, share) = match self.host(&reader.home) {
            Some(home) if writer.home.is_none() => {
                (&writer, Share { home: Some(home.clone()), passes_unkeyed: true, rejects: false })
            }
            _ if guard.home.is_some() && writer.host != reader.host => (reader, guard),
            _ => return from,
        };
        OutletId { node: self.add_beside(beside, name, from, SHARE, json!(share)), outlet: 0 }
    }

    /// Brings the results of other hosts to the hub, but for those of private homes.
    pub(super) fn collect_results(&mut self) {
        let Some(hub) = hosts::hub(self.hosts) else { return };
        let planned = self.stages.iter().filter_map(|stage| match &stage.progress {
            Progress::Planned(members) => Some(members.clone()),
            _ => None,
        });
        for (node, ports) in planned.flatten().collect::<Vec<_>>() {
            let writer = self.nodes[node].clone();
            if self.host(&writer.host).is_none_or(|host| host == hub || self.is_private(host)) {
                continue;
            }
            let process = Place { host: Some(hub), home: self.host(&writer.home) }.process(RESULTS);
            let beside = Node { host: Some(hub.name.clone()), process, ..writer };
            for port in ports.into_iter().filter(|port| port.kept || port.file.is_some()) {
                let (name, file) = (format!("{}.{}", beside.name, port.name), port.file.clone());
                let from = self.connect(&Wire { label: String::new(), node, port: Port { kept: false, ..port } });
                if let Some(file) = file {
                    self.add_beside(&beside, name, from, FILE, json!(file));
                } else {
                    let collector = self.add_beside(&beside, name, from, SHARE, json!(self.guard(from)));
                    self.nodes[node].outlets[from.outlet].kept = false;
                    self.nodes[collector].outlets[0].kept = true;
                }
            }
        }
    }
}
