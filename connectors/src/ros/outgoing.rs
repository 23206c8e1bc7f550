//! Records as the messages of a sink.

use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};
use flow::plan::Fault;
use flow::{Call, Error, Output, Record, Schema};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value as Json;

use super::catalogue::MessageType;
use super::codec::Wire;
use super::definition::Shape;

/// The keys that the sinks of both versions have.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Publication {
    /// Its name, such as `/drone/cmd_vel`.
    pub topic: String,
    #[serde(flatten)]
    pub message_type: MessageType,
    /// Records wait until the topic has this many subscribers. With 0, what nobody hears is gone, as suits commands.
    #[serde(default = "one")]
    pub subscribers: usize,
    /// Whether the last message is kept for subscribers that join later. In ROS 2, they must ask for it.
    #[serde(default)]
    pub latched: bool,
}

fn one() -> usize {
    1
}

pub struct Outgoing {
    schema: Schema,
    shape: Arc<Shape>,
    wire: Wire,
}

impl Outgoing {
    pub fn new(schema: Schema, shape: Arc<Shape>, wire: Wire) -> Result<Self, Fault> {
        let mut names = schema.known().iter().map(|column| column.name.split('.').next().unwrap_or_default());
        if let Some(name) = names.find(|name| shape.position(name).is_none()) {
            let fields: Vec<_> = shape.fields.iter().map(|field| &*field.name).collect();
            let fault = Fault::at(&["type"], format!("the input has a field `{name}`, and `{}` has none", shape.name));
            return Err(fault.hint(format!("use `map` or `select` to send only these: {}", fields.join(", "))));
        }
        Ok(Self { schema, shape, wire })
    }

    fn message(&self, record: &Record) -> Result<Vec<u8>, String> {
        let mut fields = self.schema.fields(record)?;
        // The key and the time are no fields that a stage could take away.
        for name in self.schema.keyed.iter().flat_map(|key| [key, "time"]) {
            if self.shape.position(name).is_none() {
                fields.shift_remove(name);
            }
        }
        self.shape.encode(fields, self.wire)
    }

    /// A message for each record that is one of this type. The others are rejected.
    pub fn messages(&self, call: &Call, out: &mut Output) -> impl Iterator<Item = Vec<u8>> {
        let message = |record| self.message(record).map_err(|why| out.reject(self.schema.reject(record, why))).ok();
        call.records.iter().filter_map(message)
    }
}

/// Makes the sink wait until its topic has the subscribers that it needs.
pub fn require(topic: &str, subscribers: usize, needed: usize) -> Result<(), Error> {
    if subscribers >= needed {
        return Ok(());
    }
    Err(Error::unavailable(format!("{topic} has {subscribers} subscribers, and needs {needed}")))
}

/// The latched message as a sink's position, so that it outlasts a restart.
pub fn position(latched: Option<&[u8]>) -> Json {
    latched.map(|message| BASE64_STANDARD.encode(message)).into()
}

pub fn latched(position: &Json) -> Option<Vec<u8>> {
    BASE64_STANDARD.decode(position.as_str()?).ok()
}
