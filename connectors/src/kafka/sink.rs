//! The kind `kafka_sink`.

use std::collections::BTreeMap;

use flow::plan::{Blueprint, Fault, Site};
use flow::{Call, Error, Operator, Output, Record, Service, Spread, Start};
use rdkafka::ClientConfig;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value as Json;
use stages::Template;
use stages::field::{Field, Further};
use stages::payload::{Writer, Writing};

use super::check_topic;
use super::cluster::Cluster;
use super::delivery::{Batch, Letter, Producer};

#[derive(Clone, Copy, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum Compression {
    None,
    Gzip,
    Snappy,
    #[default]
    Lz4,
    Zstd,
}

/// Writes each record as a Kafka message, and goes on once all replicas have it.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct KafkaSink {
    #[serde(flatten)]
    cluster: Cluster,
    /// In it, `{field}` stands for a field, `{key}` for the record's key with dots for its slashes, and `{key.2}` for
    /// the key's second level.
    topic: String,
    /// The field that is the message's key, and so chooses its partition. By default, it is the record's key.
    key: Option<String>,
    /// Headers, each with the field that it holds, such as `{ trace = "trace_id" }`.
    #[serde(default)]
    headers: BTreeMap<String, String>,
    /// How batches of messages are compressed.
    #[serde(default)]
    compression: Compression,
    #[serde(flatten)]
    writing: Writing,
}

impl Blueprint for KafkaSink {
    const NAME: &'static str = "kafka_sink";
    const ACCESS: &[&str] = &Cluster::KEYS;

    fn spread(&self) -> Spread {
        Spread::Keys
    }

    fn build(self, site: &mut Site) -> Result<Operator, Fault> {
        let schema = site.input();
        let topic = Template::new("topic", &self.topic, &schema)?;
        check_topic(&topic.example("x")).map_err(|why| Fault::at(&["topic"], why))?;
        let key = self.key.map(|name| Ok::<_, Fault>((Field::named(&["key"], &name, &schema)?, name))).transpose()?;
        let header = |(header, name): (&String, &String)| {
            Ok((header.clone(), Field::named(&["headers", header], name, &schema)?))
        };
        let headers = self.headers.iter().map(header).collect::<Result<_, Fault>>()?;
        let own = [
            ("compression.type", ["none", "gzip", "snappy", "lz4", "zstd"][self.compression as usize]),
            ("enable.idempotence", "true"),
            ("linger.ms", "1"),
            ("message.timeout.ms", "0"),
            // As Kafka's own client chooses partitions.
            ("partitioner", "murmur2_random"),
            ("topic.metadata.propagation.max.ms", "5000"),
        ];
        let (config, writer) = (self.cluster.config(&own, site)?, self.writing.writer(schema)?);
        let has_many_topics = self.topic.contains('{');
        let letters = Letters { topic, key, headers, writer };
        Ok(Operator::service(Writes { config, has_many_topics, letters, producer: None, open: None }))
    }
}

/// How a record becomes a message.
struct Letters {
    topic: Template,
    key: Option<(Field, String)>,
    headers: Vec<(String, Field)>,
    writer: Writer,
}

impl Letters {
    fn of(&self, record: &Record) -> Result<Letter, String> {
        let (topic, mut further) =
            (self.topic.fill(record)?.trim_start_matches('/').replace('/', "."), Further::default());
        check_topic(&topic)?;
        let key = match &self.key {
            Some((field, name)) => Some(field.text(name, record, &mut further)?),
            None => Some(record.key.to_string()).filter(|key| !key.is_empty()),
        };
        let mut headers = Vec::new();
        for (header, field) in &self.headers {
            match field.json(record, &mut further)? {
                Json::Null => {}
                Json::String(text) => headers.push((header.clone(), text)),
                other => headers.push((header.clone(), other.to_string())),
            }
        }
        Ok(Letter { topic, key, headers, payload: self.writer.write(record)? })
    }
}

struct Writes {
    config: ClientConfig,
    has_many_topics: bool,
    letters: Letters,
    producer: Option<Producer>,
    /// The call that is being made again, as far as it has come.
    open: Option<Batch>,
}

impl Service for Writes {
    fn start(&mut self, _: Start, _: &Json) -> Result<(), Error> {
        let producer = self.producer.take().map_or_else(|| Producer::new(&self.config, self.has_many_topics), Ok)?;
        self.producer.insert(producer).greet()
    }

    fn call(&mut self, call: &Call, out: &mut Output) -> Result<(), Error> {
        if self.producer.take_if(|producer| producer.is_broken()).is_some() {
            self.open = None;
        }
        let producer = self.producer.take().map_or_else(|| Producer::new(&self.config, self.has_many_topics), Ok)?;
        let batch =
            self.open.get_or_insert_with(|| Batch::new(call.records.iter().map(|record| self.letters.of(record))));
        self.producer.insert(producer).deliver(batch)?;
        for (at, reason) in self.open.take().into_iter().flat_map(|batch| batch.refused) {
            out.reject(self.letters.writer.schema.reject(&call.records[at], reason));
        }
        Ok(())
    }
}
