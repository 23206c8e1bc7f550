//! The part of a plan that concerns one home, whose size does not depend on how many others there are.

use serde::{Deserialize, Serialize};
use serde_json::json;

use super::{Input, Node, OutletId, Plan};
use crate::dataflow::Delay;
use crate::wiring::{DELAY, SHARE};

#[derive(Debug, Serialize, Deserialize)]
pub struct Lane {
    /// The home's nodes and those that serve all homes.
    pub plan: Plan,
    /// The index of each of its nodes in the whole plan.
    pub nodes: Vec<usize>,
    /// The same for its links.
    pub links: Vec<usize>,
}

impl Plan {
    pub fn lane(&self, home: &str) -> Lane {
        let is_foreign = |node: &Node| node.home.as_ref().is_some_and(|other| other != home);
        let mut stays: Vec<_> = self.nodes.iter().map(|node| !is_foreign(node)).collect();
        // So go the helpers that only write to other homes, and then those that only read from them.
        for input in self.nodes.iter().filter(|node| is_foreign(node)).flat_map(|node| &node.inputs) {
            stays[input.from.node] &= self.nodes[input.from.node].kind != SHARE;
        }
        for (id, node) in self.nodes.iter().enumerate().filter(|(_, node)| node.helper && !node.inputs.is_empty()) {
            stays[id] &= node.inputs.iter().any(|input| stays[input.from.node]);
        }
        let nodes: Vec<_> = (0..self.nodes.len()).filter(|node| stays[*node]).collect();
        let index = |node: usize| nodes.binary_search(&node).ok();
        let narrow = |id: &usize| {
            let mut node = self.nodes[*id].clone();
            let moved =
                |own: &Input| Some(Input { from: OutletId { node: index(own.from.node)?, ..own.from }, ..*own });
            node.inputs = node.inputs.iter().filter_map(moved).collect();
            node.labels.truncate(node.inputs.len());
            if let Some(mut delay) = (node.kind == DELAY).then(|| Delay::deserialize(&node.settings).ok()).flatten() {
                delay.members.iter_mut().for_each(|(member, _)| *member = index(*member).unwrap_or(*member));
                node.settings = json!(delay);
            }
            node
        };
        let plan = Plan {
            hosts: self.hosts.iter().filter(|host| !host.is_home() || host.name == home).cloned().collect(),
            nodes: nodes.iter().map(narrow).collect(),
            mlflow: self.mlflow.clone(),
            here: self.here.clone(),
            former: self.former.clone(),
            local: self.local.clone(),
            ..*self
        };
        let links = self.links().into_iter().enumerate().filter(|(_, link)| stays[link.from.node] && stays[link.to]);
        Lane { plan, links: links.map(|(at, _)| at).collect(), nodes }
    }
}
