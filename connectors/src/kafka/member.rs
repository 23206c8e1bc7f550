//! A member of a consumer group. It lets an offset be committed only once the journal holds its message.

use std::collections::BTreeMap;
use std::ffi::{CStr, CString};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use flow::{Error, Key, Record, Start, Time, Type, Value};
use rdkafka::bindings::{rd_kafka_header_get_last, rd_kafka_message_headers};
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::consumer::{BaseConsumer, CommitMode, Consumer, ConsumerContext, Rebalance};
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode as Code};
use rdkafka::message::BorrowedMessage;
use rdkafka::{ClientConfig, ClientContext, Message, Offset, TopicPartitionList};

use super::cluster::{Health, unusable};
use crate::arrivals::{Arrivals, Feed};
use crate::unpacking;

const IDLE: Duration = Duration::from_millis(200);
const PATIENCE: Duration = Duration::from_secs(5);
/// The cells that say where a message came from.
pub const PLACE: [(&str, Type); 3] = [("topic", Type::Text), ("partition", Type::Integer), ("offset", Type::Integer)];

/// Something that a message has besides its payload.
pub enum Detail {
    Topic,
    Partition,
    Offset,
    Timestamp,
    Key,
    Header(CString),
}

/// Bytes that are no text are given in hexadecimal, so that different ones stay different.
fn text(bytes: &[u8]) -> Arc<str> {
    let hexadecimal = || bytes.iter().fold("0x".to_owned(), |text, byte| text + format!("{byte:02x}").as_str()).into();
    str::from_utf8(bytes).map_or_else(|_| hexadecimal(), Arc::from)
}

/// The value of a message's last header of this name.
#[allow(unsafe_code, reason = "the safe interface panics at any header whose name is not UTF-8")]
fn header<'a>(message: &'a BorrowedMessage, name: &CStr) -> Option<&'a [u8]> {
    let (mut headers, mut value, mut size) = (std::ptr::null_mut(), std::ptr::null(), 0);
    // SAFETY: the message owns its headers and their values, and each pointer is used only after it has been set.
    unsafe {
        let is_found = rd_kafka_message_headers(message.ptr(), &mut headers) as i32 == 0
            && rd_kafka_header_get_last(headers, name.as_ptr(), &mut value, &mut size) as i32 == 0;
        (is_found && !value.is_null()).then(|| std::slice::from_raw_parts(value.cast(), size))
    }
}

impl Detail {
    pub fn named(name: &str) -> Option<Self> {
        Some(match name {
            "topic" => Self::Topic,
            "partition" => Self::Partition,
            "offset" => Self::Offset,
            "timestamp" => Self::Timestamp,
            "key" => Self::Key,
            _ => Self::Header(CString::new(name.strip_prefix("headers.")?).ok()?),
        })
    }

    fn of(&self, message: &BorrowedMessage) -> Option<Value> {
        Some(match self {
            Self::Topic => Value::Text(message.topic().into()),
            Self::Partition => Value::Integer(message.partition().into()),
            Self::Offset => Value::Integer(message.offset()),
            Self::Timestamp => Value::Text(
                jiff::Timestamp::from_millisecond(message.timestamp().to_millis()?).ok()?.to_string().into(),
            ),
            Self::Key => Value::Text(text(message.key()?)),
            Self::Header(name) => Value::Text(text(header(message, name)?)),
        })
    }
}

struct Context {
    health: Health,
    start: Start,
    skips_history: bool,
    has_joined: AtomicBool,
    is_reachable: AtomicBool,
}

impl ClientContext for Context {
    fn log(&self, _: RDKafkaLogLevel, facility: &str, message: &str) {
        // Such as messages that were deleted before they were read.
        if facility == "OFFSET" {
            (self.start.tell)(format!("Kafka warns: {message}"));
        }
    }

    fn error(&self, error: KafkaError, reason: &str) {
        use Code::{AllBrokersDown, Authentication, BrokerTransportFailure, Resolve, SSL};
        if let Some(AllBrokersDown | Authentication | BrokerTransportFailure | Resolve | SSL) =
            error.rdkafka_error_code()
        {
            self.health.note(&error, reason);
            self.is_reachable.store(false, Relaxed);
        } else {
            (self.start.tell)(format!("Kafka at {} reports: {reason}", self.health.brokers));
        }
    }
}

/// Commits the end of each partition for which the group has no offset. Starting there without a commit would skip,
/// after a restart, what had come meanwhile.
fn skip_history(consumer: &BaseConsumer<Context>, assigned: &TopicPartitionList) -> KafkaResult<()> {
    let mut ends = TopicPartitionList::new();
    for own in consumer.committed_offsets(assigned.clone(), PATIENCE)?.elements() {
        if own.offset() == Offset::Invalid {
            let (_, end) = consumer.fetch_watermarks(own.topic(), own.partition(), PATIENCE)?;
            ends.add_partition_offset(own.topic(), own.partition(), Offset::Offset(end))?;
        }
    }
    if ends.count() == 0 { Ok(()) } else { consumer.commit(&ends, CommitMode::Sync) }
}

impl ConsumerContext for Context {
    fn pre_rebalance(&self, consumer: &BaseConsumer<Self>, rebalance: &Rebalance) {
        let Rebalance::Assign(assigned) = rebalance else { return };
        if let Some(Err(cause)) = self.skips_history.then(|| skip_history(consumer, assigned)) {
            (self.start.tell)(format!("cannot skip Kafka's earlier messages, so they are read too: {cause}"));
        }
        self.has_joined.store(true, Relaxed);
        (self.start.tell)(format!(
            "Listening to {} at {}",
            flow::counted(assigned.count(), "partition"),
            self.health.brokers
        ));
    }
}

fn read(consumer: &BaseConsumer<Context>, details: &[Detail], arrivals: &Arrivals) -> Result<(), Error> {
    let Context { health, start, has_joined, is_reachable, .. } = &**consumer.context();
    let mut topic = Arc::<str>::from("");
    while !arrivals.is_closed() {
        match consumer.poll(IDLE) {
            Some(Ok(message)) => {
                if *topic != *message.topic() {
                    topic = message.topic().into();
                }
                let mut cells = unpacking::cells(message.payload().unwrap_or_default(), None);
                let place = [message.partition().into(), message.offset()].map(Value::Integer);
                cells.extend([Value::Text(topic.clone())].into_iter().chain(place));
                cells.extend(details.iter().map(|detail| detail.of(&message).unwrap_or_default()));
                let key = Key::from(message.key().map_or_else(|| topic.clone(), text));
                arrivals.send([Record::new(key, Time::START, cells)])?;
                if is_reachable.swap(true, Relaxed) {
                    continue;
                }
            }
            Some(Err(cause)) => {
                let is_forbidden = matches!(
                    cause.rdkafka_error_code(),
                    Some(Code::TopicAuthorizationFailed | Code::GroupAuthorizationFailed)
                );
                let fatal = consumer.client().fatal_error().map(|(_, why)| why);
                if let Some(why) = fatal.or((is_forbidden && !has_joined.load(Relaxed)).then(|| cause.to_string())) {
                    return Err(Error::failed(format!("cannot read from Kafka at {}: {why}", health.brokers)));
                }
            }
            None => {}
        }
        // Also after an error, since refusals can follow each other so closely that no poll comes back empty.
        if !is_reachable.load(Relaxed) {
            match consumer.fetch_metadata(None, PATIENCE / 2).map_err(|_| health.complaint(has_joined.load(Relaxed))) {
                Ok(_) => {
                    is_reachable.store(true, Relaxed);
                    health.clear();
                }
                Err(Error::Unavailable(why)) => (start.tell)(format!("{why}; trying again")),
                Err(refusal) => return Err(refusal),
            }
        }
        arrivals.set_connected(is_reachable.load(Relaxed) && has_joined.load(Relaxed));
    }
    Ok(())
}

pub struct Member {
    config: ClientConfig,
    topics: Vec<String>,
    details: Vec<Detail>,
    skips_history: bool,
    consumer: Option<Arc<BaseConsumer<Context>>>,
    /// By topic and partition, the last offset that is on its way to the journal.
    taken: BTreeMap<(Arc<str>, i64), i64>,
}

impl Member {
    pub fn new(config: ClientConfig, topics: Vec<String>, details: Vec<Detail>, skips_history: bool) -> Self {
        Self { config, topics, details, skips_history, consumer: None, taken: BTreeMap::new() }
    }
}

/// After a clean stop, nothing is read twice.
impl Drop for Member {
    fn drop(&mut self) {
        if let Some(consumer) = self.consumer.take() {
            let _ = consumer.commit_consumer_state(CommitMode::Sync);
            // Closing it would wait for the cluster, and a static member does not leave its group anyway.
            std::mem::forget(consumer);
        }
    }
}

impl Feed for Member {
    fn start(&mut self, start: Start, _: Option<&Record>, arrivals: Arrivals) -> Result<(), Error> {
        // As a static member, it has its partitions back at once after a restart.
        for key in ["group.id", "group.instance.id"] {
            if self.config.get(key).is_none() {
                self.config.set(key, format!("mlflow-iot-{}", start.name));
            }
        }
        let (health, skips_history) = (Health::new(&self.config), self.skips_history);
        let context = Context { health, start, skips_history, has_joined: false.into(), is_reachable: false.into() };
        let consumer = self.config.set_log_level(RDKafkaLogLevel::Warning).create_with_context(context);
        let consumer: Arc<BaseConsumer<_>> = self.consumer.insert(Arc::new(consumer.map_err(unusable)?)).clone();
        let topics: Vec<_> = self.topics.iter().map(String::as_str).collect();
        consumer.subscribe(&topics).map_err(|_| Error::failed("a pattern in `topics` is no regular expression"))?;
        let details = std::mem::take(&mut self.details);
        arrivals.spawn(move |arrivals| read(&consumer, &details, arrivals));
        Ok(())
    }

    fn taken(&mut self, records: &[Record]) {
        for record in records {
            if let [_, _, Value::Text(topic), Value::Integer(partition), Value::Integer(offset), ..] =
                &record.values[..]
            {
                self.taken.insert((topic.clone(), *partition), *offset);
            }
        }
    }

    fn acknowledge(&mut self) {
        let Some(consumer) = &self.consumer else { return };
        for ((topic, partition), offset) in std::mem::take(&mut self.taken) {
            // It fails if the partition has gone to another member, which then reads these messages again.
            let _ = consumer.store_offset(&topic, partition as i32, offset);
        }
    }
}
