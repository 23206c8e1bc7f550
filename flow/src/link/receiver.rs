//! The consumer's end of a link.

use std::collections::VecDeque;

use super::frame::{Ack, Frame, Heading, Position};
use super::{WINDOW, cost};
use crate::Time;
use crate::batch::MAX_BYTES;

/// What a receiver hands to its stage.
#[derive(Debug, PartialEq)]
pub enum Delivery {
    /// An encoded batch, whose first `skip` records were delivered before.
    Batch { skip: usize, bytes: Vec<u8> },
    /// Nothing is waiting, and this promise holds.
    Watermark(Time),
}

pub struct Receiver {
    next: u64,
    partial: Option<(Heading, Vec<u8>)>,
    waiting: VecDeque<(usize, Vec<u8>)>,
    /// The cost of `waiting`.
    held: i64,
    watermark: Time,
    durable: u64,
    /// The credit that the sender has left, as far as we know.
    granted: i64,
    /// One gap draws one request, however many frames follow it. Probes draw the repeats.
    asked_at: Option<Position>,
    rewind: bool,
    echo: Option<u64>,
}

impl Receiver {
    /// A receiver whose checkpoint covers the first `durable` records.
    pub fn new(durable: u64) -> Self {
        Self {
            next: durable,
            partial: None,
            waiting: VecDeque::new(),
            held: 0,
            watermark: Time::START,
            durable,
            granted: WINDOW,
            asked_at: None,
            rewind: false,
            echo: None,
        }
    }

    fn position(&self) -> Position {
        Position { records: self.next, offset: self.partial.as_ref().map_or(0, |(_, bytes)| bytes.len() as u32) }
    }

    pub fn receive(&mut self, frame: Frame) {
        match frame {
            Frame::Data { heading, offset, watermark, bytes } => {
                self.granted -= cost(bytes.len());
                let end = heading.first.saturating_add(u64::from(heading.count));
                if end > self.next && !self.accept(heading, offset as usize, bytes) {
                    self.rewind |= self.asked_at.replace(self.position()) != Some(self.position());
                }
                self.promise(end, watermark);
            }
            Frame::Probe { sent, watermark, stamp } => {
                self.echo = Some(stamp);
                self.rewind |= sent > self.position();
                self.promise(sent.records, watermark);
            }
            Frame::Ack(_) => {}
        }
    }

    fn promise(&mut self, after: u64, watermark: Option<Time>) {
        if let Some(watermark) = watermark.filter(|_| after <= self.next) {
            self.watermark = self.watermark.max(watermark);
        }
    }

    /// Adds a chunk of an entry that holds new records. Returns false if something before it is missing.
    fn accept(&mut self, heading: Heading, offset: usize, chunk: &[u8]) -> bool {
        if heading.first > self.next || heading.length as usize > 2 * MAX_BYTES {
            return false;
        }
        let mut bytes = self.partial.take().filter(|(held, _)| *held == heading).map_or(Vec::new(), |held| held.1);
        let follows = offset <= bytes.len();
        if follows {
            bytes.extend_from_slice(chunk.get(bytes.len() - offset..).unwrap_or_default());
        }
        if bytes.len() < heading.length as usize {
            self.partial = Some((heading, bytes));
            return follows;
        }
        if crc32fast::hash(&bytes) != heading.checksum {
            return false;
        }
        self.held += cost(bytes.len());
        self.waiting.push_back(((self.next - heading.first) as usize, bytes));
        self.next = heading.first.saturating_add(u64::from(heading.count));
        true
    }

    pub fn take(&mut self) -> Delivery {
        let Some((skip, bytes)) = self.waiting.pop_front() else { return Delivery::Watermark(self.watermark) };
        self.held -= cost(bytes.len());
        Delivery::Batch { skip, bytes }
    }

    /// Notes that a checkpoint now covers the first `records` records.
    pub fn checkpointed(&mut self, records: u64) {
        self.durable = records;
    }

    /// Whether the sender has used over half of its credit.
    pub fn is_sender_short(&self) -> bool {
        self.granted < WINDOW / 2
    }

    /// The acknowledgement that is due, if any.
    pub fn poll(&mut self) -> Option<Vec<u8>> {
        let credit = WINDOW - self.held;
        if !self.rewind && self.echo.is_none() && credit - self.granted < WINDOW / 4 {
            return None;
        }
        self.granted = credit;
        let ack = Ack {
            at: self.position(),
            partial: self.partial.as_ref().map(|(heading, _)| *heading),
            durable: self.durable,
            watermark: self.watermark,
            credit,
            rewind: std::mem::take(&mut self.rewind),
            echo: self.echo.take(),
        };
        Some(Frame::Ack(ack).encode())
    }
}
