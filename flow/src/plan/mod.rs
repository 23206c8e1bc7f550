//! The plan: a pipeline file, checked and expanded into the graph that runs.

mod blueprint;
mod compile;
mod composite;
mod draft;
mod draw;
mod hosts;
mod lane;
mod nodes;
mod placement;
mod privacy;
mod problem;
pub mod reference;
mod registry;
mod replicas;
mod secrets;
mod variables;
mod wires;

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

pub use blueprint::{Blueprint, Fault, Site, Takes};
pub use compile::{Surroundings, Top, compile};
pub use composite::{Composite, short};
pub use draft::{Draft, Feed, Member, Port};
pub use hosts::Host;
pub use lane::Lane;
pub use problem::{Problems, Spot, is_slip, suggest};
pub use registry::{ANY, Kind, Opening, REPLAY, Registry};
pub use secrets::disguise;
pub use wires::Wiring;

use crate::wiring::{DEAL, GATHER, SHARE};
use crate::{JsonText, Replica, Schema};

/// Every node comes after those that it reads from, feedback aside.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Plan {
    pub seed: u64,
    /// For a live plan, the bytes that are kept of each result that would grow for ever.
    pub retention: Option<u64>,
    /// How often the run's pipeline has been edited.
    pub edition: u32,
    pub mlflow: Tracking,
    /// In the order of the file. A pipeline for one machine has none.
    #[serde(default)]
    pub hosts: Vec<Host>,
    /// The host whose share alone runs in this folder, if not all do.
    pub here: Option<String>,
    pub nodes: Vec<Node>,
    /// By live node, the settings that edits have replaced, since an outside system may still act on them.
    pub former: BTreeMap<String, Vec<serde_json::Value>>,
    #[serde(skip)]
    pub local: Local,
}

/// What holds for one start of a run, and is never stored.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Local {
    /// Where the pipeline's relative paths start.
    pub folder: std::path::PathBuf,
    pub secrets: secrets::Secrets,
    /// What the user should know, though it is no error.
    pub notes: Vec<String>,
    /// The bytes that may wait in a live source's journal, if not the usual amount.
    pub backlog: Option<u64>,
}

/// Where a run is recorded besides its folder. It has no influence on the run.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Tracking {
    /// The address of an MLflow server.
    pub tracking_uri: Option<String>,
    /// The experiment that the run belongs to.
    pub experiment: Option<String>,
}

/// One running copy of a stage.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Node {
    /// `trainer.svm`, or just `filler` for a stage with one member.
    pub name: String,
    /// The table that it came from.
    pub stage: String,
    /// Its house or model, for a stage with several members.
    pub member: Option<String>,
    pub kind: String,
    pub process: String,
    /// Where it runs, in a plan that has hosts.
    pub host: Option<String>,
    /// The home whose copy of the stage it is, wherever that runs.
    pub home: Option<String>,
    /// Which of its member's replicas it is, if there are several.
    pub replica: Option<Replica>,
    pub dispensable: bool,
    /// Whether its records and their times depend on the clock, and so go through a journal.
    pub live: bool,
    /// Whether it is live, and its input can end all the same.
    pub finite: bool,
    /// Whether it only serves another node of its stage, which is the one that users know.
    pub helper: bool,
    /// See [`Member::basis`].
    pub basis: JsonText,
    pub settings: serde_json::Value,
    pub inputs: Vec<Input>,
    /// What the stage calls its inputs.
    pub labels: Vec<String>,
    pub outlets: Vec<Outlet>,
}

impl Node {
    /// The start of a node that serves this one, in its process.
    fn helper(&self) -> Self {
        let (replica, basis, settings, inputs, labels, outlets) = Default::default();
        Self {
            helper: true,
            live: false,
            finite: false,
            replica,
            basis,
            settings,
            inputs,
            labels,
            outlets,
            ..self.clone()
        }
    }
}

/// The node whose records an outlet carries, also if they have crossed the bounds of a home since. Of replicas
/// whose records are gathered, it is the first.
fn writer(nodes: &[Node], outlet: OutletId) -> usize {
    match &nodes[outlet.node] {
        node if [SHARE, DEAL, GATHER].contains(&node.kind.as_str()) => writer(nodes, node.inputs[0].from),
        _ => outlet.node,
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Input {
    pub from: OutletId,
    /// Feedback runs against the flow, and is read only when the stage asks for it.
    pub feedback: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct OutletId {
    pub node: usize,
    pub outlet: usize,
}

/// One stream out of a node: a port, or one reader's copy of a split port.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Outlet {
    pub port: String,
    pub schema: Schema,
    /// Whether it is a result of the run, and so logged whole even if nothing reads it.
    pub kept: bool,
    /// Whether it is logged to be replayed by another run.
    pub recorded: bool,
}

impl Outlet {
    /// Whether its log outlasts the run.
    pub fn is_stored(&self) -> bool {
        self.kept || self.recorded
    }
}

/// An outlet's way into a node of another process.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Link {
    pub from: OutletId,
    pub to: usize,
    pub input: usize,
}

impl Plan {
    /// Whether it goes on until it is stopped.
    pub fn is_live(&self) -> bool {
        self.nodes.iter().any(|node| node.live && !node.finite)
    }

    /// The host that the others report to: the first that is no home.
    pub fn hub(&self) -> Option<&Host> {
        hosts::hub(&self.hosts)
    }

    pub fn host(&self, name: &str) -> Option<&Host> {
        self.hosts.iter().find(|host| host.name == name)
    }

    /// Whether a node runs in this folder.
    pub fn is_here(&self, node: usize) -> bool {
        self.here.is_none() || self.nodes[node].host == self.here
    }

    /// Whether this folder hears how every node is doing, as the hub's does.
    pub fn sees_all(&self) -> bool {
        self.here.as_ref().is_none_or(|here| self.hub().is_some_and(|hub| hub.name == *here))
    }

    /// The hosts at the two ends of a link, if they differ and each runs its own share.
    pub fn crossing(&self, link: Link) -> Option<[&Host; 2]> {
        let [from, to] = [link.from.node, link.to].map(|node| self.nodes[node].host.as_deref());
        self.here.as_ref().filter(|_| from != to).and_then(|_| Some([self.host(from?)?, self.host(to?)?]))
    }

    /// The node whose records an outlet carries.
    pub fn writer(&self, outlet: OutletId) -> &Node {
        &self.nodes[writer(&self.nodes, outlet)]
    }

    /// What users call the nodes at the ends of a link, whatever checks its records on the way.
    pub fn names(&self, link: Link) -> [&str; 2] {
        [self.writer(link.from), &self.nodes[self.beyond(link.to)]].map(|node| node.name.as_str())
    }

    /// The node itself, or if it only checks records for another, that one.
    fn beyond(&self, node: usize) -> usize {
        let reader = || self.readers(OutletId { node, outlet: 0 }).next().map(|(reader, _)| reader);
        (self.nodes[node].kind == crate::wiring::SHARE).then(reader).flatten().unwrap_or(node)
    }

    /// The nodes of the first stage of this kind, in all its copies.
    pub fn first_of_kind<'a>(&'a self, kind: &'a str) -> impl Iterator<Item = usize> {
        let all = move || self.of_kind(kind).filter(|node| !self.nodes[*node].helper);
        let stage = all().next().map(|first| &self.nodes[first].stage);
        all().filter(move |node| Some(&self.nodes[*node].stage) == stage)
    }

    /// Whether a node cannot log in, since an edit has replaced the setting that held its secret.
    pub fn lacks_secret(&self, node: usize) -> bool {
        !secrets::reveal(&self.nodes[node].name, &mut self.nodes[node].settings.clone(), &self.local.secrets)
    }

    /// Makes this plan the next edition of `old`.
    pub fn succeed(&mut self, old: &Plan) {
        const REMEMBERED: usize = 8;
        self.edition = old.edition + 1;
        for node in &old.nodes {
            if let Some(heir) = self.nodes.iter().find(|heir| heir.live && heir.name == node.name) {
                let all = [&node.settings].into_iter().chain(old.former.get(&node.name).into_iter().flatten());
                let former = all.filter(|settings| **settings != heir.settings).take(REMEMBERED).cloned().collect();
                self.former.insert(node.name.clone(), former);
            }
        }
    }

    /// The node that stands in this plan for a node of `other`: the one of its name and role, or one that was renamed.
    /// For any of several replicas, it is the first of their counterparts.
    pub fn counterpart(&self, other: &Plan, node: usize) -> Option<usize> {
        let node = other.replicas(node)[0];
        let role = |node: &Node| {
            let port = node.outlets.first().map(|outlet| outlet.port.clone());
            (node.kind.clone(), node.member.clone(), node.home.clone(), node.live, port)
        };
        let firsts = || (0..self.nodes.len()).filter(|id| self.nodes[*id].replica().is_first());
        let alike = || firsts().filter(|id| role(&self.nodes[*id]) == role(&other.nodes[node]));
        let is_gone = |id: &usize| other.nodes.iter().all(|node| node.name != self.nodes[*id].name);
        alike().find(|id| self.nodes[*id].name == other.nodes[node].name).or_else(|| alike().find(is_gone))
    }

    /// The nodes that send under this name, or whose stage does. The names of composites around it may be left out.
    pub fn named(&self, name: &str) -> Vec<usize> {
        let by = |form: fn(&str) -> &str| -> Vec<_> {
            let is_named = |id: &usize| {
                let node = &self.nodes[*id];
                !node.helper && [form(&node.name), form(node.whole_name()), form(&node.stage)].contains(&name)
            };
            let all = || (0..self.nodes.len()).filter(is_named);
            let first = all().next().map(|id| &self.nodes[id].stage);
            let own = all().filter(|id| Some(&self.nodes[*id].stage) == first);
            let mut senders: Vec<_> = own.map(|id| self.gatherer(id).unwrap_or(id)).collect();
            senders.dedup();
            senders
        };
        Some(by(|whole| whole)).filter(|exact| !exact.is_empty()).unwrap_or_else(|| by(short))
    }

    pub fn outlet(&self, id: OutletId) -> &Outlet {
        &self.nodes[id.node].outlets[id.outlet]
    }

    pub fn outlets(&self) -> impl Iterator<Item = OutletId> {
        let of_node =
            |(node, planned): (usize, &Node)| (0..planned.outlets.len()).map(move |outlet| OutletId { node, outlet });
        self.nodes.iter().enumerate().flat_map(of_node)
    }

    /// Every (node, input, edge) of the graph.
    pub fn edges(&self) -> impl Iterator<Item = (usize, usize, Input)> {
        let nodes = self.nodes.iter().enumerate();
        nodes.flat_map(|(id, node)| node.inputs.iter().enumerate().map(move |(at, input)| (id, at, *input)))
    }

    /// The (node, input) pairs that read an outlet.
    pub fn readers(&self, outlet: OutletId) -> impl Iterator<Item = (usize, usize)> {
        self.edges().filter(move |(_, _, input)| input.from == outlet).map(|(node, at, _)| (node, at))
    }

    /// The edges that cross between processes. A link's index here is its name on the transport.
    pub fn links(&self) -> Vec<Link> {
        let crossing =
            self.edges().filter(|(to, _, input)| self.nodes[*to].process != self.nodes[input.from.node].process);
        crossing.map(|(to, input, edge)| Link { from: edge.from, to, input }).collect()
    }

    /// Those that run in this folder.
    pub fn processes(&self) -> Vec<&str> {
        let (mut seen, here) = (BTreeSet::new(), (0..self.nodes.len()).filter(|node| self.is_here(*node)));
        here.map(|node| self.nodes[node].process.as_str()).filter(|process| seen.insert(*process)).collect()
    }

    /// The processes, in groups between which no record passes.
    pub fn bridges(&self) -> Vec<Vec<&str>> {
        let mut bridges: Vec<_> = self.processes().into_iter().map(|process| vec![process]).collect();
        for link in self.links().into_iter().filter(|link| self.is_here(link.from.node) && self.is_here(link.to)) {
            let ends = [link.from.node, link.to].map(|node| self.nodes[node].process.as_str());
            let joined = bridges.extract_if(.., |own| ends.iter().any(|end| own.contains(end))).flatten().collect();
            bridges.push(joined);
        }
        bridges
    }

    /// The nodes of one process.
    pub fn group(&self, process: &str) -> Vec<usize> {
        (0..self.nodes.len()).filter(|&node| self.nodes[node].process == process).collect()
    }

    /// The nodes of one kind.
    pub fn of_kind(&self, kind: &str) -> impl Iterator<Item = usize> {
        (0..self.nodes.len()).filter(move |&node| self.nodes[node].kind == kind)
    }

    /// The nodes without which these outlets would not send what they do.
    pub fn leading_to(&self, outlets: &[OutletId]) -> Vec<usize> {
        let mut needed = BTreeSet::new();
        let mut open: Vec<usize> = outlets.iter().map(|outlet| outlet.node).collect();
        while let Some(node) = open.pop() {
            if needed.insert(node) {
                open.extend(self.nodes[node].inputs.iter().map(|input| input.from.node));
            }
        }
        needed.into_iter().collect()
    }
}
