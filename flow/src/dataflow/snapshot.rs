//! The state of a group of nodes: saved for a restart, or handed on to an edited plan.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::desk::Ledger;
use super::{Dataflow, Digest, Inbox, Node};
use crate::plan::{Outlet, Plan};
use crate::stage::Running;
use crate::{Error, Stamp, Time};

/// All that a node needs to go on after a restart.
#[derive(Serialize, Deserialize)]
pub struct Snapshot {
    #[serde(with = "serde_bytes")]
    state: Vec<u8>,
    inboxes: Vec<Inbox>,
    sent: Vec<u64>,
    watermark: Time,
    stamp: Stamp,
    digest: Digest,
}

impl Snapshot {
    /// Puts back what [`Dataflow::save_in_pieces`] gave away.
    pub fn complete(&mut self, mut pieces: Vec<u8>) {
        pieces.append(&mut self.state);
        self.state = pieces;
    }
}

/// Takes a state as it is serialised, and gives it away in pieces, so that a large one is never in memory twice.
pub(crate) struct Pieces<'a> {
    rest: Vec<u8>,
    size: usize,
    give: &'a mut dyn FnMut(&[u8]),
}

impl Extend<u8> for Pieces<'_> {
    #[inline]
    fn extend<I: IntoIterator<Item = u8>>(&mut self, bytes: I) {
        self.rest.extend(bytes);
        if self.rest.len() >= self.size {
            (self.give)(&self.rest);
            self.rest.clear();
        }
    }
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
        self.save_in_pieces(usize::MAX, |_, _| ())
    }

    /// Of a stage's state, pieces of about `size` bytes go to `give`, each after its node's position in the group.
    /// Only the rest stays in its snapshot.
    pub fn save_in_pieces(&self, size: usize, mut give: impl FnMut(usize, &[u8])) -> Result<Vec<Snapshot>, Error> {
        let snapshot = |(at, node): (usize, &Node)| {
            let state = match &node.running {
                Running::Source(source) => source.position()?,
                Running::Stage(machine) => {
                    let mut pieces = Pieces { rest: Vec::new(), size, give: &mut |piece| give(at, piece) };
                    machine.save(&mut pieces)?;
                    pieces.rest
                }
                Running::Service(desk) => postcard::to_vec(&desk.ledger)?,
                Running::Journal(_) | Running::Delay(_) => Vec::new(),
            };
            let (inboxes, sent, digest) = (node.inboxes.clone(), node.sent.clone(), node.digest.clone());
            Ok(Snapshot { state, inboxes, sent, watermark: node.watermark, stamp: node.stamp, digest })
        };
        self.nodes.iter().enumerate().map(snapshot).collect()
    }

    pub fn restore(&mut self, snapshots: Vec<Snapshot>) -> Result<(), Error> {
        let fits = |(node, saved): (&Node, &Snapshot)| {
            node.inboxes.len() == saved.inboxes.len() && node.sent.len() == saved.sent.len()
        };
        if snapshots.len() != self.nodes.len() || !self.nodes.iter().zip(&snapshots).all(fits) {
            return Err(Error::damaged("it belongs to another plan"));
        }
        for (node, Snapshot { state, inboxes, sent, watermark, stamp, digest }) in self.nodes.iter_mut().zip(snapshots)
        {
            match &mut node.running {
                Running::Source(source) => source.seek(&state)?,
                Running::Stage(machine) => machine.restore(&state)?,
                Running::Service(desk) => desk.ledger = postcard::from_bytes(&state)?,
                Running::Journal(_) | Running::Delay(_) => {}
            }
            self.stamps.witness(stamp);
            (node.inboxes, node.sent, node.watermark, node.stamp, node.digest) =
                (inboxes, sent, watermark, stamp, digest);
        }
        Ok(())
    }

    /// Takes over what still applies from the nodes of the `old` plan, which has no record left on any link.
    /// Every link of the `new` plan counts from zero.
    pub fn inherit(&mut self, new: &Plan, old: &Plan, heritages: &BTreeMap<usize, Heritage>) -> Result<(), Error> {
        for node in &mut self.nodes {
            let Some(Heritage { forebear: (forebear, snapshot), shelved }) = heritages.get(&node.id) else { continue };
            let (planned, before) = (&new.nodes[node.id], &old.nodes[*forebear]);
            let is_kept = before.basis == planned.basis;
            (node.stamp, node.digest) = (snapshot.stamp, snapshot.digest.clone());
            match &mut node.running {
                Running::Stage(machine) => {
                    let applying = is_kept.then_some(*snapshot).or(shelved.as_ref());
                    applying.map(|applying| machine.restore(&applying.state)).transpose()?;
                    machine.carry(&snapshot.state)?;
                }
                Running::Source(source) if is_kept => source.seek(&snapshot.state)?,
                Running::Service(desk) => {
                    let Ledger { handled, position, .. } = postcard::from_bytes(&snapshot.state)?;
                    (desk.ledger.handled, desk.ledger.position) = (handled, if is_kept { position } else { "".into() });
                }
                Running::Journal(_) => node.watermark = snapshot.watermark,
                Running::Source(_) | Running::Delay(_) => {}
            }
            // What still waits is a verdict for a later row, a record in a loop, or one for a sink that is down.
            let is_owed = matches!(node.running, Running::Service(_));
            let mut free: Vec<_> = node.inboxes.iter_mut().zip(&planned.inputs).collect();
            for (waiting, input) in snapshot.inboxes.iter().zip(&before.inputs) {
                let was = old.outlet(input.from);
                let is_alike = |outlet: &Outlet| outlet.port == was.port && outlet.schema.columns == was.schema.columns;
                match free.iter().position(|(_, input)| is_alike(new.outlet(input.from))).map(|at| free.remove(at)) {
                    Some((inbox, _)) if is_kept || is_owed => {
                        inbox.extend(waiting.queue.iter().cloned());
                        inbox.inherited = inbox.queue.len() as u64;
                    }
                    None if is_owed && !waiting.queue.is_empty() => {
                        return Err(Error::failed(format!(
                            "{} records still wait for `{}`, and the edit changes their fields; \
                             let the pipeline deliver them with its old fields first",
                            waiting.queue.len(),
                            planned.stage
                        )));
                    }
                    _ => {}
                }
            }
        }
        Ok(())
    }
}
