//! The state of a group of nodes, saved for a restart.

use serde::{Deserialize, Serialize};

use super::{Dataflow, Digest, Inbox, Node};
use crate::stage::Running;
use crate::{Error, Stamp, Time};

/// All that a node needs to go on after a restart.
#[derive(Serialize, Deserialize)]
pub struct Snapshot {
    #[serde(with = "serde_bytes")]
    pub(super) state: Vec<u8>,
    pub(super) inboxes: Vec<Inbox>,
    sent: Vec<u64>,
    pub(super) watermark: Time,
    pub(super) stamp: Stamp,
    pub(super) digest: Digest,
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
        for (node, Snapshot { state, mut inboxes, sent, watermark, stamp, digest }) in
            self.nodes.iter_mut().zip(snapshots)
        {
            match &mut node.running {
                Running::Source(source) => source.seek(&state)?,
                Running::Stage(machine) => machine.restore(&state)?,
                Running::Service(desk) => desk.ledger = postcard::from_bytes(&state)?,
                Running::Journal(_) | Running::Delay(_) => {}
            }
            self.stamps.witness(stamp);
            // An edit makes room, and may then be refused.
            inboxes.iter_mut().zip(&node.inboxes).for_each(|(saved, usual)| saved.room = usual.room);
            (node.inboxes, node.sent, node.watermark, node.stamp, node.digest) =
                (inboxes, sent, watermark, stamp, digest);
        }
        Ok(())
    }
}
