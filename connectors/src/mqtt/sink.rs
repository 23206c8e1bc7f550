//! The kind `mqtt_sink`.

use flow::plan::{Blueprint, Fault, Site};
use flow::{Call, Error, Operator, Output, Record, Service, Spread, Start};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use stages::Template;
use stages::payload::{Writer, Writing};

use super::{Access, Broker, Outgoing, Publisher, Session, Version, at_least_once};

const LONGEST_TOPIC: usize = u16::MAX as usize;
/// A message is rejected once this many connections in a row have been made and then ended at it.
const ATTEMPTS: usize = 4;

/// Publishes each record as an MQTT message.
#[derive(Serialize, Deserialize, JsonSchema)]
pub(crate) struct Sink {
    #[serde(flatten)]
    access: Access,
    /// In it, `{field}` stands for a field, `{key}` for the record's key, and `{key.2}` for the key's second level.
    topic: String,
    /// The quality of service, from 0 to 2.
    #[serde(default = "at_least_once")]
    qos: u8,
    /// The version of MQTT.
    #[serde(default)]
    version: Version,
    /// Whether the broker keeps the last message of each topic for later subscribers.
    #[serde(default)]
    retain: bool,
    #[serde(flatten)]
    writing: Writing,
}

impl Blueprint for Sink {
    const NAME: &'static str = "mqtt_sink";
    const ACCESS: &[&str] = &Access::KEYS;

    fn spread(&self) -> Spread {
        Spread::Keys
    }

    fn build(self, site: &mut Site) -> Result<Operator, Fault> {
        let topic = Template::new("topic", &self.topic, &site.input())?;
        let is_sound = !self.topic.is_empty() && rumqttc::valid_topic(&topic.example("x"));
        Fault::unless(is_sound, "topic", "a topic without wildcards, such as \"rooms/{key}\"")?;
        Fault::unless(self.qos <= 2, "qos", "0, 1 or 2")?;
        // Mosquitto drops what a client sends at QoS 2 beyond its 20 in flight, and in 3.1.1 cannot say so.
        let in_flight = if self.qos == 2 { 10 } else { 1000 };
        let session = Session { version: self.version, in_flight, ..Session::default() };
        let (broker, writer) = (self.access.broker(&site.path(""))?, self.writing.writer(site.input())?);
        let (qos, retain) = (self.qos, self.retain);
        Ok(Operator::service(Publishing { broker, session, topic, writer, qos, retain, publisher: None, largest: 0 }))
    }
}

struct Publishing {
    broker: Broker,
    session: Session,
    topic: Template,
    writer: Writer,
    qos: u8,
    retain: bool,
    publisher: Option<Publisher>,
    /// The size of the largest message that the broker has taken.
    largest: usize,
}

impl Publishing {
    fn message(&self, record: &Record) -> Result<Outgoing, String> {
        let topic = Some(self.topic.fill(record)?).filter(|topic| (1..=LONGEST_TOPIC).contains(&topic.len()));
        let topic = topic.ok_or("its topic is empty, or longer than 65,535 bytes")?;
        Ok(Outgoing { topic, payload: self.writer.write(record)?, qos: self.qos, retain: self.retain })
    }

    fn connection(&mut self) -> Result<Publisher, Error> {
        let again = || Publisher::connect(&self.broker, self.session.clone()).map_err(Error::unavailable);
        self.publisher.take().map_or_else(again, Ok)
    }

    fn send(&mut self, batch: Vec<(&Record, Outgoing)>, out: &mut Output) -> Result<(), Error> {
        let ((records, messages), publisher): ((Vec<_>, _), _) = (batch.into_iter().unzip(), self.connection()?);
        // A broker that comes back may have another limit.
        for (at, reason) in publisher.publish(messages).inspect_err(|_| self.largest = 0)? {
            out.reject(self.writer.schema.reject(records[at], reason));
        }
        self.publisher = Some(publisher);
        Ok(())
    }

    /// Sends a message that is larger than any so far. A broker refuses one that is too large by hanging up.
    fn try_size(&mut self, record: &Record, message: Outgoing, out: &mut Output) -> Result<(), Error> {
        let largest = self.largest;
        for _ in 0..ATTEMPTS {
            self.publisher = Some(self.connection()?);
            if self.send(vec![(record, message.clone())], out).is_ok() {
                self.largest = message.size();
                return Ok(());
            }
        }
        (self.publisher, self.largest) = (Some(self.connection()?), largest);
        let reason = format!("the broker hangs up at it, as it does if {} bytes are past its limit", message.size());
        out.reject(self.writer.schema.reject(record, reason));
        Ok(())
    }
}

impl Service for Publishing {
    fn start(&mut self, start: Start, _: &serde_json::Value) -> Result<(), Error> {
        self.session.name = format!("mo{}", start.name);
        self.publisher = Some(Publisher::connect(&self.broker, self.session.clone())?);
        Ok(())
    }

    fn call(&mut self, call: &Call, out: &mut Output) -> Result<(), Error> {
        let mut batch = Vec::new();
        for record in &call.records {
            match self.message(record) {
                Ok(message) if message.size() <= self.largest => batch.push((record, message)),
                Ok(message) => {
                    self.send(std::mem::take(&mut batch), out)?;
                    self.try_size(record, message, out)?;
                }
                Err(reason) => out.reject(self.writer.schema.reject(record, reason)),
            }
        }
        self.send(batch, out)
    }
}
