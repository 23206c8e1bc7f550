//! One input of a node.

use std::collections::VecDeque;

use serde::{Deserialize, Serialize};

use super::BACKLOG;
use crate::batch::USUAL_BYTES;
use crate::{Record, Time};

/// The records that wait at one input of a node.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Inbox {
    pub(super) queue: VecDeque<Record>,
    /// Nothing earlier follows the queue.
    pub(super) watermark: Time,
    /// How many records the node has taken.
    pub(super) taken: u64,
    /// The time of the last of them.
    pub(super) last: Time,
    /// How many of those and of the queue came from an earlier plan.
    pub(super) inherited: u64,
    /// Its writer pauses while this many records wait, or a few that are large.
    pub(super) room: usize,
    weight: usize,
}

impl Inbox {
    pub(super) fn new(room: usize) -> Self {
        Self {
            queue: VecDeque::new(),
            watermark: Time::START,
            taken: 0,
            last: Time::START,
            inherited: 0,
            room,
            weight: 0,
        }
    }

    /// Whether a link should bring more. Only a service, which takes many records at once, has them gathered.
    pub fn is_hungry(&self) -> bool {
        self.queue.is_empty() || (self.room > BACKLOG && !self.is_full())
    }

    #[inline]
    pub(super) fn is_full(&self) -> bool {
        self.room < usize::MAX && (self.queue.len() >= self.room || self.weight >= 4 * USUAL_BYTES)
    }

    #[inline]
    pub(super) fn take(&mut self) -> Option<Record> {
        let record = self.queue.pop_front()?;
        (self.taken, self.last, self.weight) = (self.taken + 1, record.time, self.weight - record.weight());
        Some(record)
    }

    /// Takes all that waits, and returns whether there was anything.
    pub(super) fn discard(&mut self) -> bool {
        std::iter::from_fn(|| self.take()).count() > 0
    }

    #[inline]
    pub(super) fn push(&mut self, record: Record) {
        (self.weight, self.watermark) = (self.weight + record.weight(), self.watermark.max(record.time));
        self.queue.push_back(record);
    }

    pub fn extend(&mut self, records: impl IntoIterator<Item = Record>) {
        records.into_iter().for_each(|record| self.push(record));
    }

    pub fn promise(&mut self, watermark: Time) {
        self.watermark = self.watermark.max(watermark);
    }

    /// How many records have arrived so far.
    pub fn arrived(&self) -> u64 {
        self.taken + self.queue.len() as u64 - self.inherited
    }

    /// The earliest time that the next record can have.
    #[inline]
    pub(super) fn earliest(&self) -> Time {
        self.queue.front().map_or(self.watermark, |next| next.time)
    }
}
