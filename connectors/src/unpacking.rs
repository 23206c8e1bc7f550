//! The stage behind a listener that may find fault with a message itself, and may give further fields beside it.

use flow::plan::{Fault, Site};
use flow::{Error, Output, Record, Reject, Schema, Stage, Type, Value};
use stages::payload::{Decoder, Decoding};

use crate::arrivals::{Feed, Queued};

/// The most bytes of a message.
pub const LARGEST: usize = 16 << 20;
pub const TOO_LARGE: &str = "the message is larger than the limit of 16 MB";
/// How much is kept of one that cannot be used.
pub const QUOTED: usize = 4096;
pub const CELLS: [(&str, Type); 2] = [("payload", Type::Bytes), ("flaw", Type::Text)];

/// The first two cells of a listener's record.
pub fn cells(payload: &[u8], flaw: Option<&str>) -> Vec<Value> {
    let flaw = flaw.or((payload.len() > LARGEST).then_some(TOO_LARGE));
    // With room for what the listener adds.
    let mut cells = Vec::with_capacity(3);
    cells.extend(match flaw {
        Some(flaw) => [Value::Bytes(payload[..payload.len().min(QUOTED)].into()), Value::Text(flaw.into())],
        None => [Value::Bytes(payload.into()), Value::Null],
    });
    cells
}

/// Sets up a source. The feed's records have [`cells`], then the `hidden` ones, then those that are `added` to
/// the payload's fields.
pub fn source(
    site: &mut Site,
    decoding: &Decoding,
    hidden: &[(&str, Type)],
    added: &[(&str, Type)],
    feed: impl Feed + 'static,
) -> Result<Unpacking, Fault> {
    let decoder = decoding.decoder()?;
    let mut schema = decoder.schema.clone();
    added.iter().for_each(|(name, holds)| _ = schema.add(name, *holds));
    site.output(schema);
    site.listen(Schema::new([&CELLS[..], hidden, added].concat()), Queued::new(feed));
    Ok(Unpacking { decoder, hidden: hidden.len(), is_unwanted: |_| false })
}

pub struct Unpacking {
    decoder: Decoder,
    hidden: usize,
    pub is_unwanted: fn(&Record) -> bool,
}

impl Stage for Unpacking {
    type State = ();

    fn record(&self, (): &mut (), _: usize, record: Record, out: &mut Output) -> Result<(), Error> {
        let [Value::Bytes(payload), flaw, rest @ ..] = &record.values[..] else {
            return Err(Error::damaged("a message was expected"));
        };
        let at = self.decoder.schema.known().len();
        let mut take = |read: Result<Record, String>| match read {
            Ok(mut read) => {
                read.values.splice(at..at, rest.iter().skip(self.hidden).cloned());
                out.send(0, read);
            }
            Err(reason) => out.reject(Reject::new(format!("{} at {}", record.key, record.time), reason, payload)),
        };
        match flaw.text() {
            Some(flaw) => take(Err(flaw.into())),
            None if (self.is_unwanted)(&record) => {}
            None => self.decoder.decode(&record.key, record.time, payload, take),
        }
        Ok(())
    }
}
