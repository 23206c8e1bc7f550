//! The state of a group of nodes: saved for a restart, or handed on to an edited plan.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{Dataflow, Inbox, Node};
use crate::plan::Plan;
use crate::stage::Running;
use crate::{Error, Time};

/// All that a node needs to go on after a restart.
#[derive(Serialize, Deserialize)]
pub struct Snapshot {
    #[serde(with = "serde_bytes")]
    state: Vec<u8>,
    inboxes: Vec<Inbox>,
    sent: Vec<u64>,
    watermark: Time,
}

/// What a node of an edited plan inherits.
pub struct Heritage<'a> {
    /// Its counterpart in the old plan, and that node's snapshot.
    pub forebear: (usize, &'a Snapshot),
    /// If its basis has changed, a snapshot from an earlier plan in which it had the new one.
    pub shelved: Option<Snapshot>,
}

impl Dataflow {
    /// The state of every node. The exits and effects must have been emptied.
    pub fn save(&self) -> Result<Vec<Snapshot>, Error> {
        let snapshot = |node: &Node| {
            let state = match &node.running {
                Running::Source(source) => source.position()?,
                Running::Stage(machine) => machine.save()?,
                Running::Journal(_) => Vec::new(),
            };
            Ok(Snapshot { state, inboxes: node.inboxes.clone(), sent: node.sent.clone(), watermark: node.watermark })
        };
        self.nodes.iter().map(snapshot).collect()
    }

    pub fn restore(&mut self, snapshots: Vec<Snapshot>) -> Result<(), Error> {
        let fits = |(node, saved): (&Node, &Snapshot)| {
            node.inboxes.len() == saved.inboxes.len() && node.sent.len() == saved.sent.len()
        };
        if snapshots.len() != self.nodes.len() || !self.nodes.iter().zip(&snapshots).all(fits) {
            return Err(Error::damaged("it belongs to another plan"));
        }
        for (node, Snapshot { state, inboxes, sent, watermark }) in self.nodes.iter_mut().zip(snapshots) {
            match &mut node.running {
                Running::Source(source) => source.seek(&state)?,
                Running::Stage(machine) => machine.restore(&state)?,
                Running::Journal(_) => {}
            }
            (node.inboxes, node.sent, node.watermark) = (inboxes, sent, watermark);
        }
        Ok(())
    }

    /// Takes over what still applies from the nodes of the `old` plan, which has no record left on any link.
    /// Every link of the `new` plan counts from zero.
    pub fn inherit(&mut self, new: &Plan, old: &Plan, heritages: &BTreeMap<usize, Heritage>) -> Result<(), Error> {
        for node in &mut self.nodes {
            let Some(Heritage { forebear: (forebear, snapshot), shelved }) = heritages.get(&node.id) else { continue };
            let (planned, before) = (&new.nodes[node.id], &old.nodes[*forebear]);
            let Running::Stage(machine) = &mut node.running else {
                node.watermark = snapshot.watermark;
                continue;
            };
            let is_kept = before.basis == planned.basis;
            is_kept
                .then_some(*snapshot)
                .or(shelved.as_ref())
                .map(|applying| machine.restore(&applying.state))
                .transpose()?;
            machine.carry(&snapshot.state)?;
            // Only a verdict or advice can still be waiting, for a later row, and each comes from one port.
            for (inbox, input) in node.inboxes.iter_mut().zip(&planned.inputs).filter(|_| is_kept) {
                let port = &new.outlet(input.from).port;
                if let Some(at) = before.inputs.iter().position(|other| old.outlet(other.from).port == *port) {
                    inbox.extend(snapshot.inboxes[at].queue.clone());
                    inbox.inherited = inbox.queue.len() as u64;
                }
            }
        }
        Ok(())
    }
}
