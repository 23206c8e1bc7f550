//! Gets a batch of messages into the cluster, and finds out which of them it refuses.

use std::sync::mpsc::{self, Receiver, Sender};
use std::time::Duration;

use flow::Error;
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};
use rdkafka::message::{Header, OwnedHeaders};
use rdkafka::producer::{BaseRecord, DeliveryResult, Producer as _, ProducerContext, ThreadedProducer};
use rdkafka::{ClientConfig, ClientContext};

use super::cluster::{Health, unusable};

/// How long the cluster may be silent before the sink says that it is waiting.
const PATIENCE: Duration = Duration::from_secs(1);
const SLOW: &str = "it has not yet taken the messages, perhaps because their topic is missing";

#[derive(Default)]
pub struct Letter {
    pub topic: String,
    pub key: Option<String>,
    pub headers: Vec<(String, String)>,
    pub payload: Vec<u8>,
}

type Report = (usize, Result<(), KafkaError>);

struct Context {
    health: Health,
    reports: Sender<Report>,
}

impl ClientContext for Context {
    fn error(&self, error: KafkaError, reason: &str) {
        self.health.note(&error, reason);
    }
}

impl ProducerContext for Context {
    type DeliveryOpaque = usize;

    fn delivery(&self, result: &DeliveryResult<'_>, letter: usize) {
        let _ = self.reports.send((letter, result.as_ref().map(drop).map_err(|(cause, _)| cause.clone())));
    }
}

/// The letters of one call, each known by its index, and how far they have come.
#[derive(Default)]
pub struct Batch {
    letters: Vec<Letter>,
    /// Groups that are still to be sent, the next one last.
    groups: Vec<Vec<usize>>,
    /// Of the group that is under way: its size, how many reports are to come, and the failures among the others.
    size: usize,
    awaited: usize,
    failed: Vec<(usize, KafkaError)>,
    /// Each with the reason.
    pub refused: Vec<(usize, String)>,
}

impl Batch {
    /// From a letter for each record, or else the reason why it has none.
    pub fn new(letters: impl Iterator<Item = Result<Letter, String>>) -> Self {
        let (mut batch, mut sound) = (Self::default(), Vec::new());
        for (at, letter) in letters.enumerate() {
            sound.extend(letter.is_ok().then_some(at));
            batch.letters.push(letter.map_err(|why| batch.refused.push((at, why))).unwrap_or_default());
        }
        Self { groups: vec![sound], ..batch }
    }
}

pub struct Producer {
    client: ThreadedProducer<Context>,
    reports: Receiver<Report>,
    /// Whether records choose their topics, so that a wrong topic is the fault of one record.
    has_many_topics: bool,
}

impl Producer {
    pub fn new(config: &ClientConfig, has_many_topics: bool) -> Result<Self, Error> {
        let (sender, reports) = mpsc::channel();
        let client = config.create_with_context(Context { health: Health::new(config), reports: sender });
        Ok(Self { client: client.map_err(unusable)?, reports, has_many_topics })
    }

    fn health(&self) -> &Health {
        &self.client.context().health
    }

    /// Makes sure that the cluster is there and lets it in.
    pub fn greet(&self) -> Result<(), Error> {
        let answer = self.client.client().fetch_metadata(None, 3 * PATIENCE);
        answer.map(|_| self.health().clear()).map_err(|_| self.health().complaint(false))
    }

    /// Whether it has lost track of its sequence numbers, and must be replaced.
    pub fn is_broken(&self) -> bool {
        self.client.client().fatal_error().is_some()
    }

    fn send(&self, at: usize, letter: &Letter) -> Result<(), KafkaError> {
        let mut record = BaseRecord::with_opaque_to(&letter.topic, at).payload(&letter.payload);
        let add =
            |headers: OwnedHeaders, (key, value): &(String, String)| headers.insert(Header { key, value: Some(value) });
        record.key = letter.key.as_ref();
        record.headers = (!letter.headers.is_empty()).then(|| letter.headers.iter().fold(OwnedHeaders::new(), add));
        self.client.send(record).map_err(|(cause, _)| cause)
    }

    fn is_own_fault(&self, error: &KafkaError) -> bool {
        match error.rdkafka_error_code() {
            Some(
                Code::MessageSizeTooLarge | Code::MessageBatchTooLarge | Code::InvalidRecord | Code::InvalidMessage,
            ) => true,
            Some(
                Code::UnknownTopic
                | Code::UnknownTopicOrPartition
                | Code::InvalidTopic
                | Code::TopicAuthorizationFailed,
            ) => self.has_many_topics,
            _ => false,
        }
    }

    /// Decides what becomes of the failures of a group. A broker refuses a whole request for one message, so they
    /// are sent again in halves until each refusal is of a single one.
    fn settle(&self, batch: &mut Batch) -> Result<(), Error> {
        let mut failed = std::mem::take(&mut batch.failed);
        failed.sort_by_key(|(at, _)| *at);
        let again: Vec<_> = failed.iter().map(|(at, _)| *at).collect();
        if let Some((at, cause)) = failed.iter().find(|(_, cause)| !self.is_own_fault(cause)) {
            batch.groups.push(again);
            let (brokers, topic) = (&self.health().brokers, &batch.letters[*at].topic);
            return Err(Error::unavailable(format!(
                "Kafka at {brokers} takes nothing for `{topic}`: {}",
                reason(cause)
            )));
        }
        match &failed[..] {
            [] => {}
            [(at, cause)] if batch.size == 1 => {
                batch.refused.push((*at, format!("Kafka refuses it: {}", reason(cause))))
            }
            _ => batch.groups.extend(again.chunks(again.len().div_ceil(2)).rev().map(Vec::from)),
        }
        Ok(())
    }

    /// Returns once the cluster has stored or refused every letter. After an error it goes on where it was, so
    /// an outage has nothing sent twice.
    pub fn deliver(&self, batch: &mut Batch) -> Result<(), Error> {
        loop {
            while batch.awaited > 0 {
                let (at, outcome) =
                    self.reports.recv_timeout(PATIENCE).map_err(|_| self.health().complaint_or(SLOW, true))?;
                batch.awaited -= 1;
                batch.failed.extend(outcome.err().map(|cause| (at, cause)));
            }
            self.health().clear();
            self.settle(batch)?;
            let Some(group) = batch.groups.pop() else { return Ok(()) };
            batch.size = group.len();
            for at in group {
                match self.send(at, &batch.letters[at]) {
                    Ok(()) => batch.awaited += 1,
                    Err(cause) if self.is_own_fault(&cause) => {
                        batch.refused.push((at, format!("Kafka refuses it: {}", reason(&cause))));
                    }
                    Err(cause) => batch.failed.push((at, cause)),
                }
            }
        }
    }
}

fn reason(error: &KafkaError) -> String {
    error.rdkafka_error_code().map_or_else(|| error.to_string(), |code| code.to_string())
}
