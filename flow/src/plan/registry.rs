//! The stage kinds that a build knows.

use serde::de::DeserializeOwned;

use super::{Draft, Member, Node, OutletId, Plan};
use crate::stage::Running;
use crate::{Error, Operator, Seed};

/// How to plan and to start one kind of stage.
#[derive(Clone, Copy)]
pub struct Kind {
    pub name: &'static str,
    /// The ports that it reads. It needs at least one input of each.
    pub reads: &'static [&'static str],
    /// The ports that it can take as `feedback`.
    pub feedback: &'static [&'static str],
    /// Checks a table and expands it into members, or gives `None` after reporting problems.
    pub plan: fn(&mut Draft) -> Option<Vec<Member>>,
    pub open: fn(&Opening) -> Result<Operator, Error>,
}

#[derive(Clone, Default)]
pub struct Registry {
    pub(super) kinds: Vec<Kind>,
}

impl Registry {
    pub fn with(mut self, kinds: impl IntoIterator<Item = Kind>) -> Self {
        self.kinds.extend(kinds);
        self
    }

    pub(super) fn find(&self, name: &str) -> Option<&Kind> {
        self.kinds.iter().find(|kind| kind.name == name)
    }

    pub fn open(&self, plan: &Plan, id: usize) -> Result<Operator, Error> {
        let node = &plan.nodes[id];
        if node.live && !node.inputs.is_empty() {
            return Ok(Operator(Running::Journal(None)));
        }
        let kind = self.find(&node.kind).ok_or_else(|| Error::failed(format!("unknown kind `{}`", node.kind)))?;
        (kind.open)(&Opening { plan, id, node })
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
        Ok(T::deserialize(&self.node.settings)?)
    }

    pub fn seed(&self) -> Seed {
        Seed(self.plan.seed).named(&self.node.name)
    }

    /// The inputs that come from ports of this name, each with the node behind it.
    pub fn inputs(&self, port: &str) -> impl Iterator<Item = (usize, &Node)> {
        let named =
            self.node.inputs.iter().enumerate().filter(move |(_, input)| self.plan.outlet(input.from).port == port);
        named.map(|(at, input)| (at, &self.plan.nodes[input.from.node]))
    }

    /// The first input from a port of this name.
    pub fn input(&self, port: &str) -> Result<usize, Error> {
        self.inputs(port).next().map(|(at, _)| at).ok_or_else(|| Error::failed(format!("no input sends {port}")))
    }

    /// What the stream at the first input from this port says about itself.
    pub fn about<T: DeserializeOwned>(&self, port: &str) -> Result<T, Error> {
        Ok(T::deserialize(&self.plan.outlet(self.node.inputs[self.input(port)?].from).schema.about)?)
    }

    /// The outlets of a port, each with a node that reads it. A split port has one outlet per reader.
    pub fn readers(&self, port: &str) -> impl Iterator<Item = (usize, &Node)> {
        let outlets = (0..self.node.outlets.len()).filter(move |&outlet| self.node.outlets[outlet].port == port);
        outlets.flat_map(move |outlet| {
            self.plan.readers(OutletId { node: self.id, outlet }).map(move |(node, _)| (outlet, &self.plan.nodes[node]))
        })
    }
}
