//! The kind `mqtt_sink`.

use flow::plan::{Blueprint, Fault, Site};
use flow::{Call, Error, Operator, Output, Record, Service, Start};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use stages::Template;
use stages::payload::{Writer, Writing};

use super::{Access, Broker, Outgoing, Publisher, Session, Version, at_least_once};

const LONGEST_TOPIC: usize = u16::MAX as usize;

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
        Ok(Operator::service(Publishing { broker, session, topic, writer, qos, retain, publisher: None }))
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
}

impl Publishing {
    fn message(&self, record: &Record) -> Result<Outgoing, String> {
        let topic = Some(self.topic.fill(record)?).filter(|topic| (1..=LONGEST_TOPIC).contains(&topic.len()));
        let topic = topic.ok_or("its topic is empty, or longer than 65,535 bytes")?;
        Ok(Outgoing { topic, payload: self.writer.write(record)?, qos: self.qos, retain: self.retain })
    }
}

impl Service for Publishing {
    fn start(&mut self, start: Start, _: &serde_json::Value) -> Result<(), Error> {
        self.session.name = format!("mo{}", start.name);
        self.publisher = Some(Publisher::connect(&self.broker, self.session.clone())?);
        Ok(())
    }

    fn call(&mut self, call: &Call, out: &mut Output) -> Result<(), Error> {
        let again = || Publisher::connect(&self.broker, self.session.clone()).map_err(Error::unavailable);
        let publisher = self.publisher.take().map_or_else(again, Ok)?;
        let (mut sent, mut messages) = (Vec::new(), Vec::new());
        for record in &call.records {
            match self.message(record) {
                Ok(message) => {
                    sent.push(record);
                    messages.push(message);
                }
                Err(reason) => out.reject(self.writer.schema.reject(record, reason)),
            }
        }
        for (at, reason) in publisher.publish(messages)? {
            out.reject(self.writer.schema.reject(sent[at], reason));
        }
        self.publisher = Some(publisher);
        Ok(())
    }
}
