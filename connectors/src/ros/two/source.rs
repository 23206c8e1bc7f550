//! Subscribes to ROS 2 topics.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::task::{Wake, Waker};
use std::thread::{self, Thread};
use std::time::Duration;

use flow::plan::{Blueprint, Fault, Site, Surroundings, Takes};
use flow::{Error, Key, Operator, Start};
use rustdds::no_key::SimpleDataReader;
use rustdds::policy::Reliability;
use rustdds::{DomainParticipantStatusEvent as Event, EndpointDescription, GUID, StatusEvented};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::domain::{self, Bare, Domain, Sample, failed};
use crate::arrivals::Arrivals;
use crate::ros::catalogue::MessageType;
use crate::ros::definition::{Shape, Version};
use crate::ros::incoming::{self, Incoming};
use crate::ros::topics;

/// How often it looks for news of publishers while no message comes.
const IDLE: Duration = Duration::from_millis(200);
/// How many messages one topic gives before the next has its turn.
const TURN: usize = 256;

/// Reads ROS 2 topics of one message type. Each message becomes a record with its fields.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Ros2Source {
    #[serde(flatten)]
    domain: Domain,
    /// Their names, such as `/drone/imu`.
    topics: Vec<String>,
    #[serde(flatten)]
    message_type: MessageType,
    /// Whether lost packets may stay lost. Publishers with the sensor data profile are heard only with this.
    #[serde(default)]
    best_effort: bool,
    /// Whether to ask for what a publisher keeps for late subscribers. Only such publishers are heard then.
    #[serde(default)]
    latched: bool,
    #[serde(flatten)]
    incoming: Incoming,
}

impl Blueprint for Ros2Source {
    const NAME: &'static str = "ros2_source";
    const TAKES: Takes = Takes::Nothing;
    const ACCESS: &[&str] = &["domain", "interface"];

    fn settle(&mut self, surroundings: &Surroundings) -> Result<(), Fault> {
        self.message_type.complete(Version::Two, surroundings)
    }

    fn build(self, site: &mut Site) -> Result<Operator, Fault> {
        let subscriber = Subscriber {
            domain: self.domain.check()?,
            topics: topics(&self.topics)?,
            shape: self.message_type.definition(Version::Two)?.shape,
            is_best_effort: self.best_effort,
            is_latched: self.latched,
            writers: BTreeMap::new(),
        };
        self.incoming.source(site, move |start, arrivals| subscriber.read(&start, arrivals))
    }
}

struct Unpark(Thread);

impl Wake for Unpark {
    fn wake(self: Arc<Self>) {
        self.0.unpark();
    }
}

#[derive(Default)]
struct Writer {
    /// The sequence number of its last message.
    last: Option<i64>,
    /// Why its messages cannot be read.
    objection: Option<String>,
}

struct Subscriber {
    domain: Domain,
    topics: Vec<String>,
    shape: Arc<Shape>,
    is_best_effort: bool,
    is_latched: bool,
    writers: BTreeMap<GUID, Writer>,
}

impl Subscriber {
    fn read(mut self, start: &Start, arrivals: &Arrivals) -> Result<(), Error> {
        let (participant, qos) = (self.domain.join()?, domain::qos(&self.shape, self.is_latched));
        let qos = if self.is_best_effort { qos.best_effort() } else { qos.reliable(rustdds::Duration::ZERO) }.build();
        let (events, subscriber) =
            (participant.status_listener(), participant.create_subscriber(&qos).map_err(failed)?);
        let subscribe = |name: &String| {
            let topic = domain::topic(&participant, name, &self.shape, &qos)?;
            let reader = subscriber.create_simple_datareader_no_key(&topic, Some(qos.clone())).map_err(failed)?;
            Ok((Key::from(name.as_str()), reader))
        };
        let readers: Vec<_> = self.topics.iter().map(subscribe).collect::<Result<_, Error>>()?;
        (start.tell)(format!("Listening in {}", self.domain));
        arrivals.set_connected(true);
        let waker = Waker::from(Arc::new(Unpark(thread::current())));
        while !arrivals.is_closed() {
            while let Some(event) = events.try_recv_status() {
                match event {
                    Event::WriterDetected { writer } => self.meet(&writer).into_iter().for_each(&*start.tell),
                    Event::WriterLost { guid, .. } => drop(self.writers.remove(&guid)),
                    Event::ParticipantLost { id, .. } => self.writers.retain(|guid, _| guid.prefix != id),
                    _ => {}
                }
            }
            let mut taken = 0;
            for (topic, reader) in &readers {
                reader.set_waker(Some(waker.clone()));
                reader.drain_read_notifications();
                taken += (0..TURN).take_while(|_| self.take(topic, reader, arrivals)).count();
            }
            if taken == 0 {
                thread::park_timeout(IDLE);
            }
        }
        Ok(())
    }

    /// Notes a publisher, and says what keeps it from being heard.
    fn meet(&mut self, writer: &EndpointDescription) -> Option<String> {
        let topic = self.topics.iter().find(|topic| domain::topic_name(topic) == writer.topic_name)?;
        let why = if writer.type_name != domain::type_name(&self.shape) {
            let other = writer.type_name.replace("::dds_", "").replace("::", "/");
            let why = format!(
                "sends `{}`, not `{}`; check `type`",
                other.trim_end_matches('_').escape_debug(),
                self.shape.name
            );
            self.writers.entry(writer.guid).or_default().objection = Some(format!("its publisher {why}"));
            why
        } else if !self.is_best_effort && writer.qos.reliability() == Some(Reliability::BestEffort) {
            "is not reliable; set `best_effort = true` to hear it".into()
        } else if self.is_latched && (writer.qos.is_volatile() || writer.qos.durability().is_none()) {
            "keeps nothing for late subscribers; set `latched = false` to hear it".into()
        } else {
            return None;
        };
        Some(format!("a publisher of {topic} {why}"))
    }

    /// Delivers a topic's next message, and returns whether there was one.
    fn take(&mut self, topic: &Key, reader: &SimpleDataReader<Sample, Bare>, arrivals: &Arrivals) -> bool {
        let change = match reader.try_take_one() {
            Ok(None) => return false,
            Ok(Some(change)) => change,
            Err(cause) => {
                incoming::deliver(arrivals, topic, Err(format!("the message cannot be read: {cause}")), &[]);
                return true;
            }
        };
        let (writer, number) = (self.writers.entry(change.writer_guid).or_default(), change.sequence_number.into());
        if let Some(lost @ 1..) = writer.last.replace(number).map(|last| number - last - 1) {
            incoming::deliver(arrivals, topic, Err(format!("{lost} messages were lost on the way")), &[]);
        }
        let (bytes, wire) = &change.sample;
        let json = writer.objection.clone().map_or_else(|| self.shape.decode(bytes, *wire), Err);
        incoming::deliver(arrivals, topic, json, bytes);
        true
    }
}
