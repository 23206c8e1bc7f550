//! Reads messages that a stage has passed on unread.

use flow::plan::{Blueprint, Fault, Site};
use flow::{Error, Operator, Output, Record, Spread, Stage, Value};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::payload::{Decoder, Decoding};
use crate::sensors::parsing::{message_in, reject};

/// Reads the JSON, CBOR or CSV in a field, as a source does its payloads.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Decode {
    /// The field that holds the message, if there are several.
    field: Option<String>,
    #[serde(flatten)]
    decoding: Decoding,
}

/// With the place of the message.
struct Reading(Decoder, usize);

impl Blueprint for Decode {
    const NAME: &str = "decode";

    fn spread(&self) -> Spread {
        Spread::Keys
    }

    fn build(self, site: &mut Site) -> Result<Operator, Fault> {
        let reading = Reading(self.decoding.decoder()?, message_in(&site.input(), self.field.as_deref())?);
        site.output(reading.0.schema.clone());
        Ok(Operator::stage(reading))
    }
}

impl Stage for Reading {
    type State = ();

    fn record(&self, (): &mut (), _: usize, record: Record, out: &mut Output) -> Result<(), Error> {
        let message = match &record.values[self.1] {
            Value::Bytes(bytes) => bytes.clone(),
            other => other.text().unwrap_or_default().as_bytes().into(),
        };
        self.0.decode(&record.key, record.time, &message, |read| match read {
            Ok(read) => out.send(0, read),
            Err(reason) => out.reject(reject(&record, reason, &message)),
        });
        Ok(())
    }
}
