//! A message as a listener gives it to the journal, and the stage that reads its payload.

use flow::plan::{Fault, Site};
use flow::{Error, Listener, Output, Record, Reject, Schema, Stage, Time, Type, Value};
use stages::payload::{Decoder, Decoding};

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

/// Turns a journal's messages into records.
pub(crate) struct Reading {
    decoder: Decoder,
    takes_retained: bool,
}

/// Sets up a source whose `listener` gives [`Message`]s.
pub(crate) fn listen(
    site: &mut Site,
    decoding: &Decoding,
    listener: impl Listener + 'static,
) -> Result<Reading, Fault> {
    let decoder = decoding.decoder()?;
    site.listen(Message::schema(), listener);
    site.output(decoder.schema.clone());
    Ok(Reading { decoder, takes_retained: true })
}

impl Reading {
    pub fn with_retained(self, takes_retained: bool) -> Self {
        Self { takes_retained, ..self }
    }
}

impl Stage for Reading {
    type State = ();

    fn record(&self, (): &mut (), _: usize, record: Record, out: &mut Output) -> Result<(), Error> {
        let (Some(message), Some(Value::Bytes(payload))) = (Message::read(&record), record.values.first()) else {
            return Err(Error::damaged("a message was expected"));
        };
        let mut take = |read: Result<Record, String>| match read {
            Ok(read) => out.send(0, read),
            Err(reason) => out.reject(Reject::new(format!("{} at {}", record.key, record.time), reason, payload)),
        };
        if message.is_too_large {
            take(Err(TOO_LARGE.into()));
        } else if self.takes_retained || !message.retained {
            self.decoder.decode(&record.key, record.time, payload, take);
        }
        Ok(())
    }
}
