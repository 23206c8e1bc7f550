//! One host's measures, as it sends them to the hub.

use std::collections::BTreeMap;

use flow::dataflow::Standing;
use flow::plan::{Host, Link, Plan};
use serde::{Deserialize, Serialize};

use crate::{LinkMeasures, Measures, ProcessMeasures};

/// Nodes and links are in the order of the plan, among those of that host.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct Share {
    standings: Vec<Standing>,
    processes: BTreeMap<String, ProcessMeasures>,
    links: Vec<LinkMeasures>,
}

/// Where a host's nodes and links are in a plan.
pub(super) struct Places {
    pub host: Host,
    /// Those that lead to or from other hosts, each with its index.
    crossings: Vec<(usize, Link)>,
    nodes: Vec<usize>,
    /// Each with whether the host is its producer.
    links: Vec<(usize, bool)>,
}

impl Places {
    pub fn of(plan: &Plan, host: &Host) -> Self {
        let is_own = |node: usize| plan.nodes[node].host.as_ref() == Some(&host.name);
        let links = plan.links().into_iter().enumerate().filter(|(_, link)| is_own(link.from.node) || is_own(link.to));
        Self {
            host: host.clone(),
            crossings: links.clone().filter(|(_, link)| is_own(link.from.node) != is_own(link.to)).collect(),
            nodes: (0..plan.nodes.len()).filter(|node| is_own(*node)).collect(),
            links: links.map(|(at, link)| (at, is_own(link.from.node))).collect(),
        }
    }

    pub fn take(&self, measures: &Measures, with_links: bool) -> Share {
        let standing = |node: &usize| self.shown(&measures.standings[*node]);
        let link = |(at, _): &(usize, bool)| match &measures.links[*at] {
            own if !self.host.private || self.crossings.iter().any(|(crossing, _)| crossing == at) => own.clone(),
            own => LinkMeasures { round_trips: own.round_trips.clone(), ..LinkMeasures::default() },
        };
        Share {
            standings: self.nodes.iter().map(standing).collect(),
            processes: measures.processes.clone(),
            links: self.links.iter().filter(|_| with_links).map(link).collect(),
        }
    }

    /// Counts would tell when someone is at home, so a private home gives only those that the hub could make itself.
    fn shown(&self, own: &Standing) -> Standing {
        if !self.host.private {
            return own.clone();
        }
        let (taken, sent) = (vec![0; own.taken.len()], vec![0; own.sent.len()]);
        let mut shown =
            Standing { node: own.node, taken, sent, read: own.read, ended: own.ended, ..Standing::default() };
        for (_, Link { from, to, input }) in &self.crossings {
            if from.node == own.node {
                shown.sent[from.outlet] = own.sent[from.outlet];
            } else if *to == own.node {
                shown.taken[*input] = own.taken[*input];
            }
        }
        shown
    }

    /// Puts the host's latest share in the place of its last. What is not the host's own is left as it is.
    pub fn merge(&self, share: Share, measures: &mut Measures) {
        for (&node, new) in self.nodes.iter().zip(share.standings) {
            let old = &mut measures.standings[node];
            if (old.taken.len(), old.sent.len()) == (new.taken.len(), new.sent.len()) {
                *old = Standing { node, ..new };
            }
        }
        let (name, suffix) = (&self.host.name, format!("@{}", self.host.name));
        let own = share.processes.into_iter().filter(|(process, _)| process.ends_with(&suffix));
        measures.processes.retain(|_, process| process.host.as_ref() != Some(name));
        measures
            .processes
            .extend(own.map(|(process, own)| (process, ProcessMeasures { host: Some(name.clone()), ..own })));
        let counted = &mut measures.hosts.entry(name.clone()).or_default().wire_bytes;
        counted.resize(self.links.len(), 0);
        for ((&(link, produces), new), counted) in self.links.iter().zip(share.links).zip(counted) {
            let old = &mut measures.links[link];
            let others = old.wire_bytes.saturating_sub(std::mem::replace(counted, new.wire_bytes));
            let wire_bytes = others.saturating_add(new.wire_bytes);
            *old = LinkMeasures { wire_bytes, ..if produces { new } else { std::mem::take(old) } };
        }
    }
}
