//! Publishes records on a ROS 1 topic.

use std::io::{self, Write};
use std::net::{IpAddr, Shutdown, TcpStream};
use std::sync::{Arc, Mutex};

use flow::plan::{Blueprint, Fault, Site, Surroundings};
use flow::{Call, Error, Operator, Output, Service, Start, lock};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value as Json, json};
use url::Url;

use super::node::{Network, Node};
use super::tcpros;
use crate::ros::codec::Wire;
use crate::ros::definition::{Definition, Version};
use crate::ros::outgoing::{self, Outgoing, Publication};
use crate::ros::topic;

/// How many bytes of messages gather for one write.
const GATHERED: usize = 64 << 10;

/// Publishes each record as a message on a ROS 1 topic.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Ros1Sink {
    #[serde(flatten)]
    network: Network,
    #[serde(flatten)]
    publication: Publication,
}

impl Blueprint for Ros1Sink {
    const NAME: &'static str = "ros1_sink";
    const ACCESS: &[&str] = &["master", "interface"];

    fn settle(&mut self, surroundings: &Surroundings) -> Result<(), Fault> {
        self.publication.message_type.complete(Version::One, surroundings)
    }

    fn build(self, site: &mut Site) -> Result<Operator, Fault> {
        let definition = self.publication.message_type.definition(Version::One)?;
        let outgoing = Outgoing::new(site.input(), definition.shape.clone(), Wire::ROS1)?;
        let (name, is_latched) = (topic(&self.publication.topic, "topic")?, self.publication.latched);
        let topic = Arc::new(Topic { name, definition, is_latched, audience: Mutex::default() });
        let ((master, host), needed) = (self.network.check()?, self.publication.subscribers);
        Ok(Operator::service(Publisher { master, host, needed, topic, outgoing, registration: None }))
    }
}

#[derive(Default)]
struct Audience {
    streams: Vec<Arc<TcpStream>>,
    latched: Option<Vec<u8>>,
}

struct Topic {
    name: String,
    definition: Definition,
    is_latched: bool,
    audience: Mutex<Audience>,
}

impl Topic {
    /// Greets a subscriber, and keeps it in the audience until it hangs up.
    fn admit(&self, node: &Node, stream: TcpStream) -> io::Result<()> {
        let (greeting, shape) = (tcpros::hear(&stream)?, &self.definition.shape);
        let said = |key| greeting.get(key).map_or("", String::as_str);
        if said("topic") != self.name {
            return tcpros::greet(&stream, &[("error", &format!("this node publishes only {}", self.name))]);
        }
        if !["*", &shape.md5].contains(&said("md5sum")) {
            let (who, what) = (said("callerid").escape_debug(), said("type").escape_debug());
            let why = format!("{who} reads {} as a `{what}` that differs from this `{}`", self.name, shape.name);
            (node.start.tell)(why.clone());
            return tcpros::greet(&stream, &[("error", &why)]);
        }
        let entries = [
            ("callerid", &*node.name),
            ("topic", &self.name),
            ("type", &shape.name),
            ("md5sum", &shape.md5),
            ("message_definition", &self.definition.text),
            ("latching", if self.is_latched { "1" } else { "0" }),
        ];
        tcpros::greet(&stream, &entries)?;
        let (stream, mut audience, mut first) = (Arc::new(stream), lock(&self.audience), Vec::new());
        audience.latched.iter().for_each(|message| tcpros::frame(message, &mut first));
        (&*stream).write_all(&first)?;
        audience.streams.push(stream.clone());
        drop(audience);
        let ended = io::copy(&mut &*stream, &mut io::sink());
        lock(&self.audience).streams.retain(|other| !Arc::ptr_eq(other, &stream));
        ended.map(drop)
    }
}

struct Publisher {
    master: Url,
    host: Option<IpAddr>,
    needed: usize,
    topic: Arc<Topic>,
    outgoing: Outgoing,
    /// The node and its URL.
    registration: Option<(Arc<Node>, String)>,
}

impl Publisher {
    /// Writes to every subscriber, and hangs up on one that has stopped reading.
    fn write(&self, audience: &mut Audience, frames: &mut Vec<u8>) -> Result<(), Error> {
        audience.streams.retain(|stream| {
            (&**stream).write_all(frames).inspect_err(|_| drop(stream.shutdown(Shutdown::Both))).is_ok()
        });
        frames.clear();
        outgoing::require(&self.topic.name, audience.streams.len(), self.needed)
    }
}

impl Service for Publisher {
    fn start(&mut self, start: Start, position: &Json) -> Result<(), Error> {
        let node = Node::new(self.master.clone(), self.host, start)?;
        lock(&self.topic.audience).latched = outgoing::latched(position).filter(|_| self.topic.is_latched);
        let (own, topic) = (node.clone(), self.topic.clone());
        let place = json!(["TCPROS", node.host, node.listen(move |stream| topic.admit(&own, stream))?]);
        let url = node.offer(move |method, _| (method == "requestTopic").then(|| place.clone()))?;
        self.registration = Some((node.clone(), url.clone()));
        let topic = self.topic.clone();
        std::thread::spawn(move || {
            let values = [&topic.name, &topic.definition.shape.name, &*url];
            let register = || node.ask("registerPublisher", &values)?.map(drop).map_err(io::Error::other);
            node.stay_registered(&url, register, |_| true);
        });
        Ok(())
    }

    fn call(&mut self, call: &Call, out: &mut Output) -> Result<(), Error> {
        if call.is_last {
            let leave =
                |(node, url): &(Arc<Node>, String)| drop(node.ask("unregisterPublisher", &[&self.topic.name, url]));
            self.registration.iter().for_each(leave);
            return Ok(());
        }
        // Held throughout, so that whoever is there at the end has had every message.
        let (mut audience, mut frames, mut last) = (lock(&self.topic.audience), Vec::new(), None);
        outgoing::require(&self.topic.name, audience.streams.len(), self.needed)?;
        for message in self.outgoing.messages(call, out) {
            if frames.len() >= GATHERED {
                self.write(&mut audience, &mut frames)?;
            }
            tcpros::frame(last.insert(message), &mut frames);
        }
        self.write(&mut audience, &mut frames)?;
        audience.latched = last.filter(|_| self.topic.is_latched).or(audience.latched.take());
        Ok(())
    }

    fn position(&self) -> Json {
        outgoing::position(lock(&self.topic.audience).latched.as_deref())
    }
}
