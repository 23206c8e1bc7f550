//! The keys that every stage has, and the ports that they name.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::Deserialize;

use super::compile::{Compiler, Progress};
use super::problem::suggest;
use super::{ANY, Port, Spot, short};
use crate::{Span, Type};

/// The keys that every stage has.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Wiring {
    /// What the stage does: a kind, a composite, or a composite's `.toml` file. By default, the table's name.
    pub(super) kind: Option<String>,
    /// The stages that it reads, each as `stage` or `stage.port`. A table also gives each input a name.
    pub(super) inputs: Inputs,
    /// Inputs that close a loop.
    pub(super) feedback: Vec<Feedback>,
    /// Stages that name the same process share it, and hand records over in memory.
    pub(super) process: Option<String>,
    /// The host that runs it. By default the hub, or with `per_home` each home itself.
    pub(super) host: Option<String>,
    /// Runs a copy for each home, on that home's houses. A stage that reads from live homes does so by default.
    pub(super) per_home: Option<bool>,
    /// Runs the stage as this many processes, each with a share of the keys. Its results stay the same.
    pub(super) replicas: Option<usize>,
    /// Keeps all that the stage sends, for `run --replay`.
    pub(super) record: bool,
    /// A record that takes longer from the stage before is counted, and has its field `missed` set.
    pub(super) deadline: Option<Span>,
    /// The same for the time since the record left its source.
    pub(super) path_deadline: Option<Span>,
}

pub(super) const WIRING_KEYS: [&str; 10] =
    ["kind", "inputs", "feedback", "process", "host", "per_home", "replicas", "record", "deadline", "path_deadline"];

#[derive(Clone, Deserialize, JsonSchema)]
#[serde(untagged, expecting = "`inputs` must be a list of stages, such as [\"source\"]")]
pub(super) enum Inputs {
    List(Vec<String>),
    Named(#[schemars(with = "BTreeMap<String, String>")] toml::Table),
}

impl Default for Inputs {
    fn default() -> Self {
        Self::List(Vec::new())
    }
}

impl Inputs {
    /// Each input's name, and what it reads.
    pub fn named(&self) -> Vec<(String, String)> {
        let label = |from: &String| short(from).rsplit('.').next().unwrap_or_default().to_owned();
        let text = |from: &toml::Value| from.as_str().map_or_else(|| from.to_string(), String::from);
        match self {
            Self::List(list) => list.iter().map(|from| (label(from), from.clone())).collect(),
            Self::Named(table) => table.iter().map(|(name, from)| (name.clone(), text(from))).collect(),
        }
    }
}

#[derive(Clone, Deserialize, JsonSchema)]
#[serde(untagged, expecting = "`feedback` must be a list such as [{ from = \"stage\", delay = \"1s\" }]")]
pub(super) enum Feedback {
    /// A stage whose answers this kind asks for, as the batcher does the comparator's.
    Asked(String),
    Delayed(Loop),
}

#[derive(Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Loop {
    /// A later stage, or its port.
    pub from: String,
    /// What is added to a record's time each time round.
    pub delay: Span,
    /// The fields that come back, with their types. By default, those of the stage's first input.
    pub fields: Option<BTreeMap<String, Type>>,
}

impl Feedback {
    pub fn from(&self) -> &String {
        let (Self::Asked(from) | Self::Delayed(Loop { from, .. })) = self;
        from
    }
}

/// A port that a stage reads.
#[derive(Clone)]
pub(super) struct Wire {
    pub label: String,
    pub node: usize,
    pub port: Port,
}

/// A message and a hint, or nothing if the cause has been reported elsewhere.
type Complaint = Option<(String, String)>;

impl Compiler<'_> {
    /// The stages that a name stands for, each with the port that it names. A composite stands for its outputs.
    pub(super) fn targets(&self, name: &str) -> Vec<(usize, Option<String>)> {
        let (stage, port) = name.split_once('.').map_or((name, None), |(stage, port)| (stage, Some(port)));
        let Some(outputs) = self.outputs.get(stage) else {
            let own = self.stages.iter().position(|other| other.name == stage);
            return own.map(|own| (own, port.map(String::from))).into_iter().collect();
        };
        match port.and_then(|port| outputs.iter().find(|output| short(output) == port)) {
            Some(output) => self.targets(output),
            None => {
                let inner = outputs.iter().flat_map(|output| self.targets(output));
                inner.map(|(stage, own)| (stage, port.map(String::from).or(own))).collect()
            }
        }
    }

    /// The ports that the `named` inputs of a stage's `key` stand for, if all of them are sound.
    pub(super) fn resolve(
        &mut self,
        stage: usize,
        key: &str,
        named: &[(String, String)],
        accepted: Option<&[&str]>,
    ) -> Option<Vec<Wire>> {
        let (reader, table, mut wires) = (self.stages[stage].name, self.stages[stage].table, Some(Vec::new()));
        for (at, (label, name)) in named.iter().enumerate() {
            let found = match named[..at].contains(&named[at]) {
                true => Err(Some((format!("stage `{reader}` names `{name}` twice"), String::new()))),
                false => self.ports_of(name, reader, accepted),
            };
            match found {
                Ok(found) => {
                    let wire = |(node, port)| Wire { label: label.clone(), node, port };
                    wires.iter_mut().for_each(|wires| wires.extend(found.iter().cloned().map(wire)));
                }
                Err(complaint) => {
                    let is_named = table.get_ref().get(key).is_some_and(|inputs| inputs.get_ref().is_table());
                    let span = if is_named {
                        Spot::Value(&[key, label]).locate(table)
                    } else {
                        Spot::Item(&[key], name).locate(table)
                    };
                    complaint.into_iter().for_each(|(message, hint)| self.problems.add(span.clone(), message, hint));
                    wires = None;
                }
            }
        }
        wires
    }

    /// The members of a stage, each with its node and ports.
    fn members(&mut self, writer: usize) -> Result<Vec<(usize, Vec<Port>)>, Complaint> {
        self.plan(writer);
        let name = self.stages[writer].name;
        match &self.stages[writer].progress {
            Progress::Planned(members) => Ok(members.clone()),
            Progress::Planning => {
                let cycle = self.trail.iter().copied().skip_while(|stage| *stage != name).chain([name]);
                let message = format!("these stages read from each other: {}", cycle.collect::<Vec<_>>().join(" ← "));
                Err(Some((message, "this closes the cycle; only `feedback` with a delay may".into())))
            }
            Progress::Waiting | Progress::Failed => Err(None),
        }
    }

    /// Each `accepted` port from the first stage behind `name` that has it, for each member of that stage.
    fn ports_of(
        &mut self,
        name: &str,
        reader: &str,
        accepted: Option<&[&str]>,
    ) -> Result<Vec<(usize, Port)>, Complaint> {
        let (targets, stage) = (self.targets(name), name.split('.').next().unwrap_or(name));
        if targets.is_empty() {
            let known = self.stages.iter().map(|stage| stage.name).chain(self.outputs.keys().map(String::as_str));
            let is_sibling = |other: &&str| *other != reader && other.contains('/') == stage.contains('/');
            let message = format!("stage `{reader}` reads from `{stage}`, which does not exist");
            return Err(Some((message, suggest(stage, &known.filter(is_sibling).collect::<Vec<_>>()))));
        }
        let (mut found, mut sent, mut taken) = (Vec::new(), Vec::new(), Vec::new());
        for (writer, named) in &targets {
            let members = self.members(*writer)?;
            let ports = members.first().into_iter().flat_map(|(_, ports)| ports);
            for port in ports.inspect(|port| sent.push(port.name.clone())) {
                let role = accepted.ok_or(None)?.iter().find(|role| [ANY, &port.name].contains(role));
                if named.as_ref().is_none_or(|named| *named == port.name) && role.is_some() && !taken.contains(&role) {
                    let own = |(node, ports): &(usize, Vec<Port>)| {
                        ports.iter().find(|own| own.name == port.name).map(|own| (*node, own.clone()))
                    };
                    found.extend(members.iter().filter_map(own));
                    taken.push(role);
                }
            }
        }
        let takes = accepted.ok_or(None)?.join(" and ");
        let message = match targets[0].1.as_ref().filter(|port| !sent.contains(port)) {
            _ if !found.is_empty() => return Ok(found),
            _ if takes.is_empty() => format!("stage `{reader}` takes no input here"),
            _ if sent.is_empty() => format!("`{stage}` is a sink, and sends nothing"),
            Some(port) => return Err(Some((format!("`{stage}` has no port `{port}`"), suggest(port, &sent)))),
            None => format!("stage `{reader}` takes {takes} here, but `{name}` sends {}", sent.join(" and ")),
        };
        Err(Some((message, String::new())))
    }
}
