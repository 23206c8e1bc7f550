//! The live nodes of a group. What they take in cannot be had again, so the runtime writes it to a journal, and
//! they send only what it reads back from there.

use super::Dataflow;
use crate::stage::Running;
use crate::{Error, Listener, Record, Time};

impl Dataflow {
    pub fn listener(&mut self, node: usize) -> Option<&mut (dyn Listener + 'static)> {
        let at = self.position(node);
        if let Running::Journal(listener) = &mut self.nodes[at].running { listener.as_deref_mut() } else { None }
    }

    /// What has reached a live node and is not among the records that are `journalled` already, with the time `now`.
    pub fn arrivals(&mut self, node: usize, journalled: u64, now: Time) -> Result<Vec<Record>, Error> {
        if let Some(listener) = self.listener(node) {
            let mut records = listener.poll(now)?;
            records.iter_mut().for_each(|record| record.stamp = self.stamps.stamp(now, node));
            return Ok(records);
        }
        let inbox = self.inbox(node, 0);
        let known = journalled.saturating_sub(inbox.taken) as usize;
        Ok(std::iter::from_fn(|| inbox.take()).skip(known).map(|record| Record { time: now, ..record }).collect())
    }

    /// Whether nothing more will reach a live node.
    pub fn is_exhausted(&self, node: usize) -> bool {
        let node = &self.nodes[self.position(node)];
        match &node.running {
            Running::Journal(Some(listener)) => listener.has_ended(),
            _ => node.inboxes.iter().all(|inbox| inbox.earliest() == Time::END),
        }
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
        for record in records {
            self.stamps.witness(record.stamp);
            self.scratch.send(0, record);
        }
        let at = self.position(node);
        self.route(at);
        self.promise(at, watermark);
    }
}
