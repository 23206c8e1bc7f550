//! The kind `kafka_source`.

use flow::plan::{Blueprint, Fault, Site, Takes};
use flow::{Operator, Spread, Type};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use stages::Ordered;
use stages::payload::Decoding;

use super::check_topic;
use super::cluster::Cluster;
use super::member::{Detail, Member, PLACE};
use crate::unpacking;

#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum Beginning {
    #[default]
    Earliest,
    Latest,
}

/// Reads Kafka topics in a consumer group, and commits a message's offset once it is on disk.
///
/// A message's own key, if it has one, takes the place of the topic as the record's key.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct KafkaSource {
    #[serde(flatten)]
    cluster: Cluster,
    /// Names, or regular expressions that start with `^`.
    topics: Vec<String>,
    /// The consumer group, whose members share the partitions. By default, the stage has one of its own in each run.
    group: Option<String>,
    /// Where a partition is read from while the group has no offset for it.
    #[serde(default)]
    start: Beginning,
    /// Further fields, each from `topic`, `partition`, `offset`, `timestamp`, `key` or `headers.NAME`.
    #[serde(default)]
    metadata: Ordered<String>,
    #[serde(flatten)]
    decoding: Decoding,
}

impl Blueprint for KafkaSource {
    const NAME: &'static str = "kafka_source";
    const TAKES: Takes = Takes::Nothing;
    const ACCESS: &[&str] = &Cluster::KEYS;

    fn spread(&self) -> Spread {
        if self.group.is_some() {
            Spread::Outside { lasting: false }
        } else {
            Spread::Never("without a `group` each would get every message")
        }
    }

    fn build(self, site: &mut Site) -> Result<Operator, Fault> {
        let is_text = |text: &String| !text.is_empty() && !text.contains('\0');
        Fault::unless(!self.topics.is_empty() && self.topics.iter().all(is_text), "topics", "a list of topics")?;
        Fault::unless(self.group.iter().all(is_text), "group", "a name")?;
        let mut names = self.topics.iter().filter(|topic| !topic.starts_with('^'));
        names.try_for_each(|name| check_topic(name)).map_err(|why| Fault::at(&["topics"], why))?;
        let (payload, mut details, mut added) = (self.decoding.decoder()?.schema, Vec::new(), Vec::new());
        for (name, written) in &self.metadata.0 {
            let fault = |why: String| Fault::at(&["metadata", name], why);
            if payload.position(name).is_some() {
                return Err(fault(format!("there is a field `{name}` already")));
            }
            let known = "there are `topic`, `partition`, `offset`, `timestamp`, `key` and `headers.NAME`";
            let detail =
                Detail::named(written).ok_or_else(|| fault(format!("a message has no `{written}`")).hint(known))?;
            added.push((
                name.as_str(),
                if matches!(detail, Detail::Partition | Detail::Offset) { Type::Integer } else { Type::Text },
            ));
            details.push(detail);
        }
        let own = [
            ("auto.commit.interval.ms", "100"),
            ("auto.offset.reset", "earliest"),
            ("enable.auto.offset.store", "false"),
            ("fetch.queue.backoff.ms", "10"),
            ("heartbeat.interval.ms", "1000"),
            ("queued.max.messages.kbytes", "4096"),
            ("queued.min.messages", "20000"),
            ("session.timeout.ms", "10000"),
            // So that a topic which is made later is found soon.
            ("topic.metadata.refresh.interval.ms", "3000"),
        ];
        let mut config = self.cluster.config(&own, site)?;
        config.extend(self.group.map(|group| ("group.id".into(), group)));
        let member = Member::new(config, self.topics, details, self.start == Beginning::Latest);
        unpacking::source(site, &self.decoding, &PLACE, &added, member).map(Operator::stage)
    }
}
