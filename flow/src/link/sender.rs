//! The producer's end of a link.

use std::collections::VecDeque;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::frame::{Ack, Frame, Heading, Position};
use super::{CHUNK, Entry, cost};
use crate::Time;

pub const PROBE_INTERVAL: Duration = Duration::from_millis(100);
/// While the receiver has everything, probes only measure, and the time between them grows to this.
const IDLE_INTERVAL: Duration = Duration::from_secs(1);
/// Until the receiver first answers, probes come faster, so that a run starts promptly. They slow
/// down while it stays away.
pub const GREETING_INTERVAL: Duration = Duration::from_millis(10);

/// What a sender reads from.
pub trait Log {
    type Error;

    /// How many records there are, and the watermark that holds after them.
    fn head(&self) -> (u64, Time);

    /// The entry that holds this record.
    fn entry(&mut self, record: u64) -> Result<Entry, Self::Error>;
}

/// What one link has carried, as counted by its sender.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Traffic {
    /// Frames that carried records.
    pub messages: u64,
    /// Probes and acknowledgements.
    pub control_messages: u64,
    /// The encoded records in those frames.
    pub payload_bytes: u64,
    pub round_trips_us: Vec<u64>,
}

#[derive(Default)]
pub struct Sender {
    /// Where the next frame starts. Unknown until the receiver has spoken.
    cursor: Option<Position>,
    /// The entry that the cursor's offset counts into.
    partial: Option<Heading>,
    entry: Option<(Heading, Vec<u8>)>,
    /// Where each unacknowledged frame ends, and its cost.
    in_flight: VecDeque<(Position, i64)>,
    credit: i64,
    received: u64,
    durable: u64,
    watermark_sent: Option<Time>,
    watermark_known: Option<Time>,
    last_probe: Option<Duration>,
    is_sparing: bool,
    /// Until then, a new watermark alone is no reason for a probe.
    quiet_until: Duration,
    traffic: Traffic,
}

impl Sender {
    /// A sender on a log whose records before `start` are gone, since the receiver checkpointed them.
    pub fn new(start: u64) -> Self {
        Self { durable: start, received: start, ..Self::default() }
    }

    /// For a line that may be paid for by the byte. Between records, a watermark that follows the clock is then sent
    /// only as often as an idle link's probes.
    pub fn sparing(self, is_sparing: bool) -> Self {
        Self { is_sparing, ..self }
    }

    /// Whether the receiver has answered yet.
    pub fn is_answered(&self) -> bool {
        self.cursor.is_some()
    }

    /// How many records the receiver has.
    pub fn received(&self) -> u64 {
        self.received
    }

    /// How many records the receiver will never ask for again.
    pub fn durable(&self) -> u64 {
        self.durable
    }

    /// The traffic since the last call.
    pub fn take_traffic(&mut self) -> Traffic {
        std::mem::take(&mut self.traffic)
    }

    pub fn receive(&mut self, frame: Frame, now: Duration) {
        let Frame::Ack(Ack { at, partial, durable, watermark, credit, rewind, echo }) = frame else { return };
        self.traffic.control_messages += 1;
        self.traffic.round_trips_us.extend(echo.and_then(|stamp| (now.as_micros() as u64).checked_sub(stamp)));
        if at.records < self.durable {
            return;
        }
        self.durable = self.durable.max(durable);
        (self.received, self.credit, self.watermark_known) = (at.records, credit, Some(watermark));
        if rewind || self.cursor.is_none_or(|cursor| at.records > cursor.records) {
            (self.cursor, self.partial, self.watermark_sent) = (Some(at), partial, None);
            self.in_flight.clear();
        }
        while self.in_flight.pop_front_if(|(end, _)| *end <= at).is_some() {}
    }

    /// The next frame to send. Call it until it gives none.
    pub fn poll<L: Log>(&mut self, log: &mut L, now: Duration) -> Result<Option<Vec<u8>>, L::Error> {
        if let Some(frame) = self.next_chunk(log)? {
            return Ok(Some(frame));
        }
        let (head, watermark) = log.head();
        let watermark = self.cursor.is_some_and(|cursor| cursor.records >= head).then_some(watermark);
        Ok(self.probe(watermark, self.received >= head && self.watermark_known >= self.watermark_sent, now))
    }

    /// The same, of the frames that carry records.
    pub fn next_chunk<L: Log>(&mut self, log: &mut L) -> Result<Option<Vec<u8>>, L::Error> {
        let has_credit = self.in_flight.iter().map(|(_, cost)| cost).sum::<i64>() < self.credit;
        let cursor = self.cursor.filter(|cursor| cursor.records < log.head().0 && has_credit);
        cursor.map(|cursor| self.chunk(log, cursor)).transpose()
    }

    fn chunk<L: Log>(&mut self, log: &mut L, cursor: Position) -> Result<Vec<u8>, L::Error> {
        let covers =
            |(held, _): &(Heading, _)| (held.first..held.first + u64::from(held.count)).contains(&cursor.records);
        let (heading, entry) = match self.entry.take().filter(covers) {
            Some(held) => held,
            None => {
                let Entry { first, count, bytes } = log.entry(cursor.records)?;
                (Heading { first, count, length: bytes.len() as u32, checksum: crc32fast::hash(&bytes) }, bytes)
            }
        };
        let resumes = self.partial == Some(heading) && cursor.offset < heading.length;
        let offset = if resumes { cursor.offset as usize } else { 0 };
        let bytes = &entry[offset..entry.len().min(offset + CHUNK)];
        let is_last = offset + bytes.len() == entry.len();
        let next = match is_last {
            true => Position { records: heading.first + u64::from(heading.count), offset: 0 },
            false => Position { offset: (offset + bytes.len()) as u32, ..cursor },
        };
        let (head, watermark) = log.head();
        let watermark = (next.records == head).then_some(watermark);
        let frame = Frame::Data { heading, offset: offset as u32, watermark, bytes }.encode();

        self.in_flight.push_back((next, cost(bytes.len())));
        self.traffic.messages += 1;
        self.traffic.payload_bytes += bytes.len() as u64;
        (self.cursor, self.partial) = (Some(next), Some(heading));
        self.watermark_sent = watermark.or(self.watermark_sent);
        self.quiet_until = Duration::ZERO;
        self.entry = (!is_last).then_some((heading, entry));
        Ok(frame)
    }

    fn probe(&mut self, watermark: Option<Time>, is_idle: bool, now: Duration) -> Option<Vec<u8>> {
        // A new watermark goes out at once, but only one at a time unless it is the last.
        let is_free = self.watermark_known >= self.watermark_sent && now >= self.quiet_until;
        let is_news = watermark > self.watermark_sent && (is_free || watermark == Some(Time::END));
        let interval = match self.cursor {
            None => (now / 64).clamp(GREETING_INTERVAL, IDLE_INTERVAL),
            Some(_) if is_idle => (now / 8).clamp(PROBE_INTERVAL, IDLE_INTERVAL),
            Some(_) => PROBE_INTERVAL,
        };
        if !is_news && self.last_probe.is_some_and(|last| now < last + interval) {
            return None;
        }
        self.last_probe = Some(now);
        if self.is_sparing && watermark > self.watermark_sent {
            self.quiet_until = now + IDLE_INTERVAL;
        }
        self.watermark_sent = watermark.or(self.watermark_sent);
        // Greetings are mostly sent before there is a connection to carry them.
        self.traffic.control_messages += u64::from(self.cursor.is_some());
        let sent = self.cursor.unwrap_or_default();
        Some(Frame::Probe { sent, watermark, stamp: now.as_micros() as u64 }.encode())
    }
}
