//! Subscribes to ROS 1 topics. Each publisher says how its messages are defined.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, BufReader};
use std::net::{IpAddr, TcpStream, ToSocketAddrs};
use std::sync::{Arc, Mutex};
use std::thread;

use flow::plan::{Blueprint, Fault, Site, Takes};
use flow::{Error, Key, Operator, Start, lock};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value as Json, json};
use url::Url;

use super::node::{Network, Node};
use super::{PATIENCE, RETRY, tcpros, xmlrpc};
use crate::arrivals::Arrivals;
use crate::ros::codec::Wire;
use crate::ros::definition::{Definition, Version};
use crate::ros::incoming::{self, Incoming};
use crate::ros::topics;

/// Reads ROS 1 topics of any message type. Each message becomes a record with its fields.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Ros1Source {
    #[serde(flatten)]
    network: Network,
    /// Their names, such as `/drone/imu`.
    topics: Vec<String>,
    #[serde(flatten)]
    incoming: Incoming,
}

impl Blueprint for Ros1Source {
    const NAME: &'static str = "ros1_source";
    const TAKES: Takes = Takes::Nothing;
    const ACCESS: &[&str] = &["master", "interface"];

    fn build(self, site: &mut Site) -> Result<Operator, Fault> {
        let ((master, host), topics) = (self.network.check()?, topics(&self.topics)?);
        self.incoming.source(site, move |start, arrivals| subscribe(&master, host, &topics, start, arrivals))
    }
}

#[derive(Default)]
struct Publishers {
    /// The URLs that the master last gave.
    listed: BTreeSet<String>,
    /// Those that have a thread. A connection outlasts its listing, since a restarted master has forgotten it.
    followed: BTreeSet<String>,
}

struct Subscriber {
    node: Arc<Node>,
    arrivals: Arrivals,
    topics: BTreeMap<Key, Mutex<Publishers>>,
}

fn subscribe(
    master: &Url,
    host: Option<IpAddr>,
    topics: &[String],
    start: Start,
    arrivals: &Arrivals,
) -> Result<(), Error> {
    let node = loop {
        match Node::new(master.clone(), host, start.clone()) {
            Err(Error::Unavailable(why)) => (start.tell)(format!("{why}; trying again")),
            node => break node?,
        }
        thread::park_timeout(RETRY);
        if arrivals.is_closed() {
            return Ok(());
        }
    };
    let topics = topics.iter().map(|topic| (topic.as_str().into(), Mutex::default())).collect();
    let own = Arc::new(Subscriber { node, arrivals: arrivals.clone(), topics });
    let called = own.clone();
    let url = own.node.offer(move |method, values| match (method, values) {
        ("publisherUpdate", [_, Json::String(topic), urls]) => called.update(topic, urls, true).then_some(0.into()),
        _ => None,
    })?;
    let register = |topic: &Key| {
        let urls = own.node.ask("registerSubscriber", &[topic.as_str(), "*", &url])?.map_err(io::Error::other)?;
        // An update may have overtaken this answer.
        own.update(topic.as_str(), &urls, false);
        Ok(())
    };
    let goes_on = |is_registered| {
        arrivals.set_connected(is_registered);
        !arrivals.is_closed()
    };
    own.node.stay_registered(&url, || own.topics.keys().try_for_each(register), goes_on);
    own.topics.keys().for_each(|topic| drop(own.node.ask("unregisterSubscriber", &[topic.as_str(), &url])));
    Ok(())
}

impl Subscriber {
    /// Follows the publishers that are new. Returns whether the topic is one of its own.
    fn update(self: &Arc<Self>, topic: &str, urls: &Json, is_whole: bool) -> bool {
        let Some((topic, publishers)) = self.topics.get_key_value(topic) else { return false };
        let Publishers { listed, followed } = &mut *lock(publishers);
        listed.retain(|_| !is_whole);
        listed.extend(urls.as_array().into_iter().flatten().filter_map(Json::as_str).map(String::from));
        for url in listed.iter().filter(|url| followed.insert(url.to_string())) {
            let (own, topic, url) = (self.clone(), topic.clone(), url.clone());
            thread::spawn(move || own.follow(&topic, &url));
        }
        true
    }

    /// Reads from a publisher for as long as it is there or listed.
    fn follow(&self, topic: &Key, url: &str) {
        let (mut failures, tell) = (0, &self.node.start.tell);
        loop {
            match self.connect(topic, url) {
                Ok((stream, greeting)) => {
                    self.read(topic, stream, &greeting);
                    failures = 0;
                }
                Err(cause) => {
                    failures += 1;
                    // The first may only mean that it is shutting down.
                    if failures == 2 {
                        tell(format!("cannot read {topic} from {}: {cause}; trying again", url.escape_debug()));
                    }
                }
            }
            thread::sleep(RETRY);
            let mut publishers = lock(&self.topics[topic]);
            if !publishers.listed.contains(url) {
                publishers.followed.remove(url);
                return;
            }
        }
    }

    fn connect(&self, topic: &Key, url: &str) -> io::Result<(TcpStream, tcpros::Greeting)> {
        let place = xmlrpc::call(url, "requestTopic", &[json!(self.node.name), json!(topic), json!([["TCPROS"]])])?;
        let (_, host, port): (String, String, u16) = serde_json::from_value(place.map_err(io::Error::other)?)?;
        let mut stream = Err(io::ErrorKind::NotFound.into());
        for address in (host, port).to_socket_addrs()? {
            stream = stream.or_else(|_| TcpStream::connect_timeout(&address, PATIENCE));
        }
        let (stream, name) = (stream?, &*self.node.name);
        tcpros::prepare(&stream)?;
        let any_type =
            [("callerid", name), ("topic", topic.as_str()), ("md5sum", "*"), ("type", "*"), ("tcp_nodelay", "1")];
        tcpros::greet(&stream, &any_type)?;
        let greeting = tcpros::hear(&stream)?;
        greeting.get("error").cloned().map_or(Ok((stream, greeting)), |why| Err(io::Error::other(why)))
    }

    /// Takes messages until the connection ends.
    fn read(&self, topic: &Key, stream: TcpStream, greeting: &tcpros::Greeting) {
        let said = |key| greeting.get(key).map_or("", String::as_str);
        let definition = Definition::whole(said("type"), said("message_definition"), Version::One);
        let definition = definition.map_err(|why| format!("its publisher's definition cannot be used: {why}"));
        let mut stream = BufReader::with_capacity(64 << 10, stream);
        while let Ok(bytes) = tcpros::read_frame(&mut stream) {
            let json = definition.as_ref().map_err(String::clone).and_then(|own| own.shape.decode(&bytes, Wire::ROS1));
            incoming::deliver(&self.arrivals, topic, json, &bytes);
        }
    }
}
