//! A message of MQTT, Zenoh or standard input, as a listener gives it to the journal.

use flow::plan::{Fault, Site};
use flow::{Record, Schema, Time, Type, Value};
use stages::payload::Decoding;

use crate::arrivals::Feed;
use crate::unpacking::{self, QUOTED, Unpacking};

pub const LARGEST_MESSAGE: usize = 1 << 20;
pub const TOO_LARGE: &str = "the message is larger than the limit of 1 MB";
const HIDDEN: [(&str, Type); 1] = [("retained", Type::Flag)];

/// The record's key is its topic.
pub struct Message<'a> {
    pub topic: &'a str,
    pub payload: &'a [u8],
    /// Whether the broker kept it from earlier, and repeats it at each connection.
    pub retained: bool,
    pub is_too_large: bool,
}

impl<'a> Message<'a> {
    pub fn new(topic: &'a str, payload: &'a [u8], retained: bool) -> Self {
        let is_too_large = payload.len() > LARGEST_MESSAGE;
        Self { topic, payload: if is_too_large { &payload[..QUOTED] } else { payload }, retained, is_too_large }
    }

    pub fn schema() -> Schema {
        Schema::new([&unpacking::CELLS[..], &HIDDEN].concat())
    }

    pub fn record(self, time: Time) -> Record {
        let mut values = unpacking::cells(self.payload, self.is_too_large.then_some(TOO_LARGE));
        values.push(Value::Flag(self.retained));
        Record::new(self.topic.into(), time, values)
    }

    pub fn read(record: &'a Record) -> Option<Self> {
        let [Value::Bytes(payload), flaw, Value::Flag(retained), ..] = &record.values[..] else {
            return None;
        };
        Some(Self { topic: record.key.as_str(), payload, retained: *retained, is_too_large: !flaw.is_null() })
    }
}

/// Sets up a source whose `feed` gives [`Message`]s.
pub(crate) fn listen(site: &mut Site, decoding: &Decoding, feed: impl Feed + 'static) -> Result<Unpacking, Fault> {
    unpacking::source(site, decoding, &HIDDEN, &[], feed)
}

pub(crate) fn is_retained(record: &Record) -> bool {
    Message::read(record).is_some_and(|message| message.retained)
}
