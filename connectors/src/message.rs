//! A message as a listener gives it to the journal.

use flow::{Record, Schema, Time, Type, Value};

pub const LARGEST_MESSAGE: usize = 1 << 20;
pub const TOO_LARGE: &str = "the message is larger than the limit of 1 MB";
/// How much is kept of one that is too large.
const QUOTED: usize = 4096;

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
        Schema::new([("payload", Type::Bytes), ("retained", Type::Flag), ("too_large", Type::Flag)])
    }

    pub fn record(self, time: Time) -> Record {
        let values =
            vec![Value::Bytes(self.payload.into()), Value::Flag(self.retained), Value::Flag(self.is_too_large)];
        Record::new(self.topic.into(), time, values)
    }

    pub fn read(record: &'a Record) -> Option<Self> {
        let [Value::Bytes(payload), Value::Flag(retained), Value::Flag(is_too_large), ..] = &record.values[..] else {
            return None;
        };
        Some(Self { topic: record.key.as_str(), payload, retained: *retained, is_too_large: *is_too_large })
    }
}
