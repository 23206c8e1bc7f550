//! Decides when steps close, and writes that into the journal as a tick among the messages.

use datasets::AHEAD;
use flow::{Error, Key, Listener, Record, Span, Start, Time, Value};

use super::houses::Houses;
use super::topics::{Topic, content};
use super::{Clock, Live};
use crate::message::Message;

/// After connecting, steps stay open until no message from before then has come for this long.
const PAUSE: Span = Span(500_000);
const LONGEST_CATCH_UP: Span = Span::seconds(30);

pub(super) struct Ticker {
    houses: Houses,
    pub listener: Box<dyn Listener>,
    closed: Time,
    /// When the present connection was first seen.
    connected: Option<Time>,
    /// While the broker may still hold older messages: when the last of them came.
    behind: Option<Time>,
    /// When a message last came, or the connection was made.
    heard: Time,
    polled: Time,
    due: Time,
}

impl Ticker {
    pub fn new(houses: Houses, listener: Box<dyn Listener>) -> Self {
        Self {
            houses,
            listener,
            closed: Time::START,
            connected: None,
            behind: None,
            heard: Time::START,
            polled: Time::START,
            due: Time::END,
        }
    }

    /// A process that has stood still may not have read its socket yet, so it catches up as after connecting.
    pub fn wake(&mut self, now: Time) {
        let has_stalled = std::mem::replace(&mut self.polled, now) < now - PAUSE;
        if has_stalled && self.connected.is_some() && self.behind.is_none() && self.houses.live.time.is_some() {
            (self.connected, self.behind) = (Some(now), Some(now));
        }
    }

    /// The tick that follows these `arrivals`, if one is due. While no reading stands none is, which spares the disk.
    pub fn tick(&mut self, now: Time, is_connected: bool, arrivals: &[Record]) -> Option<Record> {
        let Live { shaping, lateness, silence, time, clock, .. } = &self.houses.live;
        if !is_connected || *clock == Clock::Messages {
            (self.connected, self.due) = (None, Time::END);
            return None;
        }
        if self.connected.is_none() {
            (self.connected, self.behind, self.heard) = (Some(now), time.as_ref().map(|_| now), now);
        }
        self.heard = if arrivals.is_empty() { self.heard } else { now };
        let since = self.connected?;
        let own_time = |record| self.houses.time_of(&content(Message::read(record)?.payload).ok()?, "").ok()?;
        let is_old = |record| own_time(record).is_some_and(|own| own < since - *lateness);
        let behind = self.behind.map(|last| if arrivals.iter().any(is_old) { now } else { last });
        self.behind = behind.filter(|last| now - *last < PAUSE && now - since < LONGEST_CATCH_UP);
        let (end, has_rows) = ((now - *lateness).floor(shaping.step), self.closed <= self.heard + AHEAD + *silence);
        self.due = end + shaping.step + *lateness;
        (self.behind.is_none() && has_rows && end > self.closed).then(|| {
            self.closed = end;
            Record::new(Key::default(), now, vec![Value::Null; 3])
        })
    }
}

impl Listener for Ticker {
    fn start(&mut self, start: Start, last: Option<&Record>) -> Result<(), Error> {
        self.listener.start(start, last)
    }

    fn poll(&mut self, now: Time) -> Result<Vec<Record>, Error> {
        let mut records = self.listener.poll(now)?;
        let is_own = |topic: &str| self.houses.own_topics.iter().any(|own| rumqttc::matches(topic, own));
        records.retain(|record| Topic::of(record.key.as_str()) != Topic::Other && !is_own(record.key.as_str()));
        self.wake(now);
        records.extend(self.tick(now, self.is_connected(), &records));
        Ok(records)
    }

    fn acknowledge(&mut self) {
        self.listener.acknowledge();
    }

    fn due(&self) -> Time {
        self.due
    }

    fn is_connected(&self) -> bool {
        self.listener.is_connected()
    }
}
