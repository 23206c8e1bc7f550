//! Turns a stage's members into nodes, with the helpers on their inputs, and closes loops.

use std::collections::BTreeSet;

use serde_json::{Value as Json, json};

use super::compile::{Compiler, Progress};
use super::placement::Place;
use super::wires::{Feedback, Loop, Wire};
use super::{Feed, Input, Member, Node, Outlet, OutletId, Port, Spot, writer};
use crate::dataflow::Delay;
use crate::wiring::{DEADLINE, DELAY, Deadline, MERGE};
use crate::{Schema, Type};

/// The field that a deadline adds.
const MISSED: &str = "missed";

fn outlet(port: &Port, recorded: bool) -> Outlet {
    Outlet { port: port.name.clone(), schema: port.schema.clone(), kept: port.kept, recorded: recorded && !port.kept }
}

impl Compiler<'_> {
    /// An input's schema as its stage sees it.
    pub(super) fn marked(&self, stage: usize, mut schema: Schema) -> Schema {
        let wiring = &self.stages[stage].wiring;
        if wiring.deadline.or(wiring.path_deadline).is_some() {
            schema.add(MISSED, Type::Flag);
        }
        schema
    }

    /// The stage's loops, each with the fields that come back.
    pub(super) fn loops(&self, stage: usize, inputs: &[Wire]) -> Vec<(Loop, Schema)> {
        let first = inputs.first().map(|wire| self.marked(stage, wire.port.schema.clone())).unwrap_or_default();
        let described = |feedback: &Feedback| {
            let Feedback::Delayed(own) = feedback else { return None };
            Some((own.clone(), own.fields.clone().map_or(first.clone(), Schema::new)))
        };
        self.stages[stage].wiring.feedback.iter().filter_map(described).collect()
    }

    /// Adds a node in the member's own process that sends one port to it. `shape` makes it what it is.
    fn add_helper(&mut self, member: &Node, name: &str, port: &Port, shape: impl FnOnce(&mut Node)) -> Input {
        let (name, outlets) =
            (format!("{}.{name}", member.name), vec![outlet(&Port::new(&port.name, port.schema.clone()), false)]);
        let mut helper = Node { name, outlets, ..member.helper() };
        shape(&mut helper);
        self.nodes.push(helper);
        Input { from: OutletId { node: self.nodes.len() - 1, outlet: 0 }, feedback: false }
    }

    pub(super) fn add(
        &mut self,
        stage: usize,
        kind: &str,
        place: Place,
        (name, process): (String, String),
        member: Member,
        wires: &[Wire],
    ) -> (usize, Vec<Port>) {
        let (declared, loops) = (&self.stages[stage], self.loops(stage, wires));
        let (link, path, wiring) = (declared.wiring.deadline, declared.wiring.path_deadline, &declared.wiring);
        let mut node = Node {
            name,
            process,
            replica: None,
            host: place.host.map(|host| host.name.clone()),
            home: place.home.map(|home| home.name.clone()),
            stage: declared.name.into(),
            member: member.name,
            kind: kind.into(),
            dispensable: member.dispensable,
            live: member.live,
            finite: false,
            helper: false,
            basis: member.basis.into(),
            settings: member.settings,
            inputs: Vec::new(),
            labels: Vec::new(),
            outlets: member.ports.iter().filter(|port| !port.split).map(|port| outlet(port, wiring.record)).collect(),
        };
        let asks =
            |port: &&str| !wiring.feedback.is_empty() && declared.kind.is_some_and(|own| own.feedback.contains(port));
        let (fed_back, mut inputs, mut labels) = (member.unawaited.filter(asks), Vec::new(), Vec::new());
        for Feed { settings, port, live, finite } in member.feeds {
            let basis = if live { Json::Null } else { settings.clone() }.into();
            let shape =
                |own: &mut Node| (own.settings, own.basis, own.live, own.finite) = (settings, basis, live, finite);
            inputs.push(self.add_helper(&node, &port.name, &port, shape));
        }
        for (at, wire) in wires.iter().enumerate() {
            let from = self.connect(wire);
            let mut input = Input { from: self.cross(&node, from), feedback: false };
            if member.unawaited == Some(&wire.port.name) {
                let shape = |own: &mut Node| (own.inputs, own.live) = (vec![input], true);
                let is_first = wires[..at].iter().all(|other| other.port.name != wire.port.name);
                let name = if is_first { wire.port.name.clone() } else { format!("{}-{at}", wire.port.name) };
                input = self.add_helper(&node, &name, &wire.port, shape);
            }
            if link.or(path).is_some() {
                let port = Port::new(&wire.port.name, self.marked(stage, wire.port.schema.clone()));
                let settings = json!(Deadline { link, path, column: wire.port.schema.known().len(), missed: 0 });
                let shape =
                    |own: &mut Node| (own.kind, own.inputs, own.settings) = (DEADLINE.into(), vec![input], settings);
                input = self.add_helper(&node, &format!("deadline-{at}"), &port, shape);
            }
            inputs.push(input);
            labels.push(wire.label.clone());
        }
        // These get their inputs once the loop is closed.
        if let Some(port) = fed_back {
            inputs.push(self.add_helper(&node, port, &Port::new(port, Schema::default()), |own| own.live = true));
        }
        for (at, (own, schema)) in loops.into_iter().enumerate() {
            let port = Port::new("loop", schema);
            inputs.push(self.add_helper(&node, &format!("loop-{at}"), &port, |own| own.kind = DELAY.into()));
            labels.push(Compiler::label(&own.from));
        }
        if member.merged && inputs.len() > 1 {
            let schema = |input: &Input| &self.nodes[input.from.node].outlets[input.from.outlet].schema;
            let port = Port::new("merged", inputs.iter().map(schema).fold(schema(&inputs[0]).clone(), Schema::merged));
            inputs =
                vec![self.add_helper(&node, "merged", &port, |own| (own.kind, own.inputs) = (MERGE.into(), inputs))];
        }
        (node.inputs, node.labels) = (inputs, labels);
        self.private.extend(member.private.then_some(self.nodes.len()));
        self.nodes.push(node);
        (self.nodes.len() - 1, member.ports)
    }

    pub(super) fn label(from: &str) -> String {
        super::wires::Inputs::List(vec![from.into()]).named().remove(0).0
    }

    /// The outlet through which a new reader gets a port's records.
    pub(super) fn connect(&mut self, Wire { node, port, .. }: &Wire) -> OutletId {
        let outlets = &mut self.nodes[*node].outlets;
        let shared = outlets.iter().position(|outlet| !port.split && outlet.port == port.name);
        let outlet = shared.unwrap_or_else(|| {
            outlets.push(outlet(port, false));
            outlets.len() - 1
        });
        OutletId { node: *node, outlet }
    }

    fn helper_of(&self, node: usize, name: &str) -> Option<usize> {
        self.nodes.iter().position(|other| other.helper && other.name == format!("{}.{name}", self.nodes[node].name))
    }

    pub(super) fn close_loops(&mut self, stage: usize) {
        let declared = &self.stages[stage];
        let (table, accepted, mut delayed) = (declared.table, declared.kind.map(|kind| kind.feedback), 0);
        let Progress::Planned(members) = &declared.progress else { return };
        let members: Vec<_> = members.iter().map(|(node, _)| *node).collect();
        for feedback in declared.wiring.feedback.clone() {
            let (from, is_asked) = (feedback.from(), matches!(feedback, Feedback::Asked(_)));
            let span = Spot::Item(&["feedback"], from).locate(table);
            if is_asked && accepted.is_some_and(<[_]>::is_empty) {
                let hint = format!("write {{ from = \"{from}\", delay = \"1s\" }}");
                self.problems.add(span, "a loop needs a delay", hint);
                continue;
            }
            let accepted = if is_asked { accepted } else { Some(&[super::ANY][..]) };
            let wires = self.resolve(stage, "feedback", &[(String::new(), from.clone())], accepted).unwrap_or_default();
            for (node, wire) in members.iter().flat_map(|node| wires.iter().map(move |wire| (*node, wire))) {
                if !self.is_for(self.nodes[node].home.as_ref(), wire) {
                    continue;
                }
                let closed = match (&feedback, self.helper_of(node, &format!("loop-{delayed}"))) {
                    (Feedback::Delayed(own), Some(helper)) => self.close_delayed(helper, own, wire),
                    _ => self.close_asked(node, wire),
                };
                closed.unwrap_or_else(|message| self.problems.add(span.clone(), message, ""));
            }
            delayed += usize::from(!is_asked);
        }
    }

    fn close_asked(&mut self, node: usize, wire: &Wire) -> Result<(), String> {
        let (from, helper) = (self.connect(wire), self.helper_of(node, &wire.port.name));
        let from = self.cross(&self.nodes[node].clone(), from);
        helper.inspect(|helper| self.nodes[*helper].outlets[0].schema = wire.port.schema.clone());
        self.nodes[helper.unwrap_or(node)].inputs.push(Input { from, feedback: true });
        // Where it does not wait for this stage, it reads through a journal.
        let journals = self.nodes[wire.node].inputs.iter().map(|input| &self.nodes[input.from.node]);
        let readers = journals.filter(|own| own.helper && own.live).chain([&self.nodes[wire.node]]);
        let is_reader = readers.flat_map(|own| &own.inputs).any(|input| writer(&self.nodes, input.from) == node);
        if is_reader { Ok(()) } else { Err(format!("`{}` does not read from this stage", self.nodes[wire.node].name)) }
    }

    fn close_delayed(&mut self, helper: usize, own: &Loop, wire: &Wire) -> Result<(), String> {
        let (wanted, sent) = (&self.nodes[helper].outlets[0].schema, &wire.port.schema);
        let columns = wanted.columns.iter().map(|column| sent.columns.iter().position(|other| other == column));
        let columns = columns.collect::<Option<_>>();
        let columns = columns.ok_or_else(|| format!("the loop needs ({wanted}), but `{}` sends ({sent})", own.from))?;
        if own.delay.0 <= 0 || !self.nodes[helper].inputs.is_empty() {
            return Err("a loop needs a delay above zero, and one stage to come from".into());
        }
        let input = Input { from: self.connect(wire), feedback: true };
        self.nodes[helper].inputs.push(input);
        self.nodes[helper].settings = json!(Delay { span: own.delay, columns, members: Vec::new() });
        Ok(())
    }

    /// The nodes that records can reach this one from.
    pub(super) fn origins(&self, node: usize) -> BTreeSet<usize> {
        let (mut found, mut open) = (BTreeSet::new(), vec![node]);
        while let Some(node) = open.pop() {
            open.extend(self.nodes[node].inputs.iter().map(|input| input.from.node).filter(|from| found.insert(*from)));
        }
        found
    }

    /// Tells each delay which nodes its loop has, and puts their stages into one process.
    pub(super) fn gather_loops(&mut self) {
        for delay in 0..self.nodes.len() {
            let Node { kind, stage, process, host, home, .. } = self.nodes[delay].clone();
            let Some(declared) = self.stages.iter().find(|own| kind == DELAY && own.name == stage) else { continue };
            let ring: Vec<_> =
                self.origins(delay).into_iter().filter(|node| self.origins(*node).contains(&delay)).collect();
            let stages: BTreeSet<_> = ring.iter().map(|node| self.nodes[*node].stage.clone()).collect();
            let chosen = self.stages.iter().filter(|own| stages.contains(own.name));
            let chosen: BTreeSet<_> = chosen.filter_map(|own| own.wiring.process.clone()).collect();
            let is_foreign = |node: &usize| self.nodes[*node].kind == DELAY && self.nodes[*node].stage != stage;
            let trouble = match () {
                () if ring.is_empty() => {
                    "nothing that this stage sends comes back here, so name that stage in `inputs`"
                }
                () if ring.iter().any(is_foreign) => "loops that share a stage must be fed back to the same one",
                () if ring.iter().any(|node| (&self.nodes[*node].host, &self.nodes[*node].home) != (&host, &home)) => {
                    "the stages of a loop must share a host, and all or none of them run per home"
                }
                () if ring.iter().any(|node| self.nodes[*node].replica.is_some()) => {
                    "the stages of a loop share a process, so none of them can have `replicas`"
                }
                () if chosen.len() > 1 => "the stages of a loop must share a process",
                () => "",
            };
            if !trouble.is_empty() {
                self.problems.add(Spot::Value(&["feedback"]).locate(declared.table), trouble, "");
            }
            let entrances = |node: &usize| {
                let inputs = self.nodes[*node].inputs.iter().enumerate();
                (
                    *node,
                    inputs.filter(|(_, input)| !ring.contains(&input.from.node)).map(|(at, _)| at).collect::<Vec<_>>(),
                )
            };
            self.nodes[delay].settings["members"] = json!(ring.iter().map(entrances).collect::<Vec<_>>());
            let place = Place { host: self.host(&host), home: self.host(&home) };
            let process = chosen.first().map_or(process, |chosen| place.process(chosen));
            let is_here = |node: &&mut Node| stages.contains(&node.stage) && (&node.host, &node.home) == (&host, &home);
            for node in self.nodes.iter_mut().filter(is_here) {
                node.process = process.clone();
            }
        }
    }
}
