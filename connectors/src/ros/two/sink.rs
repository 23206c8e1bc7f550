//! Publishes records on a ROS 2 topic.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use bytes::Bytes;
use flow::plan::{Blueprint, Fault, Site, Surroundings};
use flow::{Call, Error, Operator, Output, Service, Start, lock};
use futures_util::StreamExt;
use rustdds::dds::WriteError;
use rustdds::no_key::DataWriter;
use rustdds::policy::History;
use rustdds::{
    DomainParticipant, DomainParticipantStatusEvent as Event, DomainParticipantStatusListener, GUID, RTPSEntity,
    StatusEvented,
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value as Json;

use super::domain::{self, Bare, Domain, failed};
use crate::ros::codec::Wire;
use crate::ros::definition::{Shape, Version};
use crate::ros::outgoing::{self, Outgoing, Publication};
use crate::ros::topic;

/// How long it waits for subscribers to answer before it looks whether they are still there.
const PATIENCE: Duration = Duration::from_millis(200);

/// Publishes each record as a message on a ROS 2 topic, reliably.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Ros2Sink {
    #[serde(flatten)]
    domain: Domain,
    #[serde(flatten)]
    publication: Publication,
}

impl Blueprint for Ros2Sink {
    const NAME: &'static str = "ros2_sink";
    const ACCESS: &[&str] = &["domain", "interface"];

    fn settle(&mut self, surroundings: &Surroundings) -> Result<(), Fault> {
        self.publication.message_type.complete(Version::Two, surroundings)
    }

    fn build(self, site: &mut Site) -> Result<Operator, Fault> {
        let shape = self.publication.message_type.definition(Version::Two)?.shape;
        Ok(Operator::service(Publisher {
            domain: self.domain.check()?,
            topic: topic(&self.publication.topic, "topic")?,
            outgoing: Outgoing::new(site.input(), shape.clone(), Wire::CDR)?,
            shape,
            needed: self.publication.subscribers,
            is_latched: self.publication.latched,
            last: None,
            matched: Arc::default(),
            session: None,
        }))
    }
}

struct Publisher {
    domain: Domain,
    topic: String,
    shape: Arc<Shape>,
    outgoing: Outgoing,
    needed: usize,
    is_latched: bool,
    last: Option<Bytes>,
    /// The subscribers that the writer sends to.
    matched: Arc<Mutex<BTreeSet<GUID>>>,
    session: Option<(DomainParticipant, DataWriter<Bytes, Bare>)>,
}

async fn watch(listener: DomainParticipantStatusListener, writer: GUID, matched: &Mutex<BTreeSet<GUID>>) {
    let mut events = listener.as_async_status_stream();
    while let Some(event) = events.next().await {
        match event {
            Event::RemoteReaderMatched { local_writer, remote_reader } if local_writer == writer => {
                lock(matched).insert(remote_reader);
            }
            Event::ReaderLost { guid, .. } => drop(lock(matched).remove(&guid)),
            Event::ParticipantLost { id, .. } => lock(matched).retain(|guid| guid.prefix != id),
            _ => {}
        }
    }
}

impl Publisher {
    /// The subscribers that can hear it. The library matches them whatever their type, and discovery is the first
    /// to know that one has gone.
    fn audience(&self, participant: &DomainParticipant) -> BTreeSet<GUID> {
        let (type_name, readers) = (domain::type_name(&self.shape), participant.discovered_readers());
        let alike = readers.iter().filter(|reader| *reader.subscription_topic_data.type_name() == type_name);
        &alike.map(|reader| reader.reader_proxy.remote_reader_guid).collect() & &*lock(&self.matched)
    }
}

impl Service for Publisher {
    fn start(&mut self, start: Start, position: &Json) -> Result<(), Error> {
        let participant = self.domain.join()?;
        let qos = domain::qos(&self.shape, self.is_latched).reliable(rustdds::Duration::from_std(PATIENCE));
        let qos = qos.history(History::KeepLast { depth: 1 }).build();
        let topic = domain::topic(&participant, &self.topic, &self.shape, &qos)?;
        let publisher = participant.create_publisher(&qos).map_err(failed)?;
        let writer: DataWriter<Bytes, Bare> = publisher.create_datawriter_no_key(&topic, Some(qos)).map_err(failed)?;
        self.last = outgoing::latched(position).filter(|_| self.is_latched).map(Bytes::from);
        self.last.iter().try_for_each(|message| writer.write(message.clone(), None)).map_err(failed)?;
        let (runtime, matched) = (crate::runtime()?, self.matched.clone());
        let (listener, own) = (participant.status_listener(), writer.guid());
        std::thread::spawn(move || runtime.block_on(watch(listener, own, &matched)));
        self.session = Some((participant, writer));
        (start.tell)(format!("Publishing {} in {}", self.topic, self.domain));
        Ok(())
    }

    fn call(&mut self, call: &Call, out: &mut Output) -> Result<(), Error> {
        let Some((participant, writer)) = self.session.as_ref().filter(|_| !call.is_last) else { return Ok(()) };
        // One that joins later misses the first messages.
        let (audience, mut last) = (self.audience(participant), None);
        let check = || outgoing::require(&self.topic, (&self.audience(participant) & &audience).len(), self.needed);
        check()?;
        for message in self.outgoing.messages(call, out) {
            let message = last.insert(Bytes::from(message));
            loop {
                match writer.write(message.clone(), None) {
                    Err(WriteError::WouldBlock { .. }) => check()?,
                    written => break written.map_err(failed)?,
                }
            }
        }
        while self.needed > 0 && !writer.wait_for_acknowledgments(PATIENCE).map_err(failed)? {
            check()?;
        }
        check()?;
        self.last = last.filter(|_| self.is_latched).or(self.last.take());
        Ok(())
    }

    fn position(&self) -> Json {
        outgoing::position(self.last.as_deref())
    }
}
