//! The stage kinds that a build knows.

use schemars::{JsonSchema, SchemaGenerator};
use serde::de::DeserializeOwned;

use super::{Draft, Member, Node, OutletId, Plan, secrets, short, writer};
use crate::stage::Running;
use crate::{Error, Operator, Seed, replica, wiring};

/// Stands for whichever port an input names, or else its first.
pub const ANY: &str = "records";
/// The kind of a node that sends a recording in place of its stage. The runtime supplies it.
pub const REPLAY: &str = "(replay)";

/// How to plan and to start one kind of stage.
#[derive(Clone, Copy)]
pub struct Kind {
    pub name: &'static str,
    /// The ports that it reads. It needs at least one input of each.
    pub reads: &'static [&'static str],
    /// Further ports that it reads if they are there.
    pub may_read: &'static [&'static str],
    /// The ports that it can take as `feedback` with no delay.
    pub feedback: &'static [&'static str],
    /// Describes its settings.
    pub settings: fn(&mut SchemaGenerator) -> schemars::Schema,
    /// Checks a table and expands it into members, or gives `None` after reporting problems.
    pub plan: fn(&mut Draft) -> Option<Vec<Member>>,
    pub open: fn(&Opening) -> Result<Operator, Error>,
}

impl Kind {
    /// A kind that reads nothing, and whose settings `S` describes. [`Kind::of`] is the shorter way.
    pub const fn new<S: JsonSchema>(
        name: &'static str,
        plan: fn(&mut Draft) -> Option<Vec<Member>>,
        open: fn(&Opening) -> Result<Operator, Error>,
    ) -> Self {
        Self { name, reads: &[], may_read: &[], feedback: &[], settings: S::json_schema, plan, open }
    }

    pub const fn reads(self, reads: &'static [&'static str]) -> Self {
        Self { reads, ..self }
    }

    pub const fn may_read(self, may_read: &'static [&'static str]) -> Self {
        Self { may_read, ..self }
    }

    pub const fn feedback(self, feedback: &'static [&'static str]) -> Self {
        Self { feedback, ..self }
    }
}

#[derive(Clone, Default)]
pub struct Registry {
    kinds: Vec<Kind>,
    /// Each with its text.
    pub composites: Vec<(&'static str, &'static str)>,
    /// The kinds that only some builds have, each with its cargo feature.
    pub(super) optional: Vec<(&'static str, &'static str)>,
}

impl Registry {
    pub fn with(mut self, kinds: impl IntoIterator<Item = Kind>) -> Self {
        self.kinds.extend(kinds);
        self
    }

    pub fn with_composites(mut self, composites: impl IntoIterator<Item = (&'static str, &'static str)>) -> Self {
        self.composites.extend(composites);
        self
    }

    pub fn with_optional(mut self, optional: impl IntoIterator<Item = (&'static str, &'static str)>) -> Self {
        self.optional.extend(optional);
        self
    }

    /// Those that a table can name.
    pub fn kinds(&self) -> impl Iterator<Item = &Kind> {
        self.kinds.iter().filter(|kind| kind.name != REPLAY)
    }

    /// A later kind displaces an earlier one of its name.
    pub(super) fn find(&self, name: &str) -> Option<&Kind> {
        self.kinds().filter(|kind| kind.name == name).last()
    }

    pub fn open(&self, plan: &Plan, id: usize) -> Result<Operator, Error> {
        let node = &plan.nodes[id];
        if node.live && !node.inputs.is_empty() {
            return Ok(Operator(Running::Journal(None)));
        }
        let opening = Opening { plan, id, node };
        match (node.kind.as_str(), self.kinds.iter().rfind(|kind| kind.name == node.kind)) {
            (wiring::MERGE, _) => Ok(Operator::stage(wiring::Merge)),
            (wiring::DEADLINE, _) => Ok(Operator::service(opening.settings::<wiring::Deadline>()?)),
            (wiring::SHARE, _) => Ok(Operator::stage(opening.settings::<wiring::Share>()?)),
            (wiring::DEAL, _) => Ok(Operator::stage(opening.settings::<replica::Deal>()?)),
            (wiring::GATHER, _) => Ok(Operator::stage(opening.settings::<replica::Gather>()?)),
            (wiring::FILE, _) => Ok(Operator::stage(opening.settings::<wiring::File>()?)),
            (wiring::DELAY, _) => Ok(Operator(Running::Delay(opening.settings()?))),
            (_, Some(kind)) => (kind.open)(&opening),
            (unknown, None) => Err(Error::failed(format!("unknown kind `{unknown}`"))),
        }
    }
}

/// A node that is about to start, in its plan.
pub struct Opening<'a> {
    pub plan: &'a Plan,
    pub id: usize,
    pub node: &'a Node,
}

impl Opening<'_> {
    pub fn settings<T: DeserializeOwned>(&self) -> Result<T, Error> {
        let mut settings = self.node.settings.clone();
        secrets::reveal(&self.node.name, &mut settings, &self.plan.local.secrets);
        Ok(T::deserialize(settings)?)
    }

    pub fn seed(&self) -> Seed {
        let lane = self.node.home.as_ref().map_or(String::new(), |home| format!("@{home}"));
        Seed(self.plan.seed).named(short(self.node.whole_name().strip_suffix(&lane).unwrap_or(self.node.whole_name())))
    }

    /// The inputs that come from ports of this name, each with the node behind it.
    pub fn inputs(&self, port: &str) -> impl Iterator<Item = (usize, &Node)> {
        let named =
            self.node.inputs.iter().enumerate().filter(move |(_, input)| self.plan.outlet(input.from).port == port);
        named.map(|(at, input)| (at, &self.plan.nodes[writer(&self.plan.nodes, input.from)]))
    }

    /// The first input from a port of this name.
    pub fn input(&self, port: &str) -> Result<usize, Error> {
        self.inputs(port).next().map(|(at, _)| at).ok_or_else(|| Error::failed(format!("no input sends {port}")))
    }

    /// What the stream at the first input from this port says about itself.
    pub fn about<T: DeserializeOwned>(&self, port: &str) -> Result<T, Error> {
        Ok(self.plan.outlet(self.node.inputs[self.input(port)?].from).schema.about.read()?)
    }

    /// Whether anything takes what is sent on the outlet with this index.
    pub fn is_wanted(&self, outlet: usize) -> bool {
        let outlet = OutletId { node: self.plan.gatherer(self.id).unwrap_or(self.id), outlet };
        self.plan.outlet(outlet).is_stored() || self.plan.readers(outlet).next().is_some()
    }

    /// The outlets of a port, each with a node that reads it. A split port has one outlet per reader.
    pub fn readers(&self, port: &str) -> impl Iterator<Item = (usize, &Node)> {
        let outlets = (0..self.node.outlets.len()).filter(move |&outlet| self.node.outlets[outlet].port == port);
        outlets.flat_map(move |outlet| {
            let readers = self.plan.readers(OutletId { node: self.id, outlet });
            readers.map(move |(node, _)| (outlet, &self.plan.nodes[self.plan.beyond(node)]))
        })
    }
}
