//! The live nodes of a group. What they take in cannot be had again, so the runtime writes it to a journal, and
//! they send only what it reads back from there.

use super::Dataflow;
use crate::stage::Running;
use crate::{Listener, Record, Time};

impl Dataflow {
    pub fn listener(&mut self, node: usize) -> Option<&mut (dyn Listener + 'static)> {
        let at = self.position(node);
        if let Running::Journal(listener) = &mut self.nodes[at].running { listener.as_deref_mut() } else { None }
    }

    /// What has reached a live node and is not among the records that are `journalled` already, with the time `now`.
    pub fn arrivals(&mut self, node: usize, journalled: u64, now: Time) -> Vec<Record> {
        if let Some(listener) = self.listener(node) {
            return listener.poll(now);
        }
        let inbox = self.inbox(node, 0);
        let known = journalled.saturating_sub(inbox.taken) as usize;
        inbox.taken += inbox.queue.len() as u64;
        inbox.queue.drain(..).skip(known).map(|record| Record { time: now, ..record }).collect()
    }

    /// How many records of its journal a live node has sent.
    pub fn relayed(&self, node: usize) -> u64 {
        self.nodes[self.position(node)].sent[0]
    }

    pub fn can_relay(&self, node: usize) -> bool {
        !self.is_blocked(self.position(node))
    }

    /// Sends the next records of a live node's journal, and promises that none before `watermark` follows.
    pub fn relay(&mut self, node: usize, records: impl IntoIterator<Item = Record>, watermark: Time) {
        records.into_iter().for_each(|record| self.scratch.send(0, record));
        let at = self.position(node);
        self.route(at);
        self.promise(at, watermark);
    }
}
