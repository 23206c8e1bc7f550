//! Listens to a broker for a moment, to see what a pipeline could learn from.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use datasets::Name;
use flow::{Error, Listener, Start, Time, lock};
use serde_json::Value as Json;

use super::topics::{Topic, content, properties};
use super::usual;
use crate::arrivals::Queued;
use crate::message::Message;
use crate::mqtt::{Broker, Subscription};

const PATIENCE: Duration = Duration::from_secs(5);
/// A gateway follows no more than this.
const MOST_NAMES: usize = 20_000;

/// What the usual gateway would make of a broker. Each name is written as a pipeline would write it.
#[derive(Default)]
pub struct Discovered {
    /// The filters that cover what it can use, if the usual ones do not.
    pub topics: BTreeSet<String>,
    /// By field.
    pub fields: BTreeMap<String, BTreeSet<String>>,
    pub motion: BTreeSet<String>,
    /// People and their trackers.
    pub people: BTreeSet<String>,
    pub unused: BTreeSet<String>,
    /// Every name, for looking up a label.
    pub names: Vec<Name>,
}

/// The properties that zigbee2mqtt lists for a device, which need not have spoken yet.
fn exposed<'a>(exposes: &'a Json, to: &mut Vec<&'a str>) {
    for own in exposes.as_array().into_iter().flatten() {
        let is_published = own["access"].as_u64().is_some_and(|access| access & 1 == 1);
        to.extend(own["property"].as_str().filter(|_| is_published && own.get("category").is_none()));
        exposed(&own["features"], to);
    }
}

impl Discovered {
    fn note(&mut self, topic: &str, filter: String, written: String, name: Name) {
        let shaping = usual::shaping();
        let channels = shaping.channels(&name);
        let is_person = written.starts_with("person.") || written.starts_with("device_tracker.");
        if self.names.len() >= MOST_NAMES || name.is_own() || name.is_diagnostic() {
            return;
        }
        let list = match channels.first().map(|channel| shaping.fields.get(usize::from(channel.blank.field))) {
            Some(Some(field)) => self.fields.entry(field.name.clone()).or_default(),
            Some(None) => &mut self.motion,
            None if is_person => &mut self.people,
            None => &mut self.unused,
        };
        if list.insert(written) {
            self.names.push(name);
        }
        if (is_person || !channels.is_empty()) && !usual::TOPICS.iter().any(|usual| rumqttc::matches(topic, usual)) {
            self.topics.extend(usual::TOPICS.map(String::from).into_iter().chain([filter]));
        }
    }

    fn hear(&mut self, Message { topic, payload, .. }: Message) {
        let (json, all) =
            (content(payload).unwrap_or_default(), format!("{}/#", topic.split('/').next().unwrap_or_default()));
        match (Topic::of(topic), topic.strip_suffix("/bridge/devices")) {
            (_, Some(base)) => {
                for device in json.as_array().into_iter().flatten() {
                    let (name, mut found) = (device["friendly_name"].as_str().unwrap_or_default(), Vec::new());
                    exposed(&device["definition"]["exposes"], &mut found);
                    for own in found {
                        self.note(topic, format!("{base}/#"), format!("{name}/{own}"), Name::property(name, own));
                    }
                }
            }
            (Topic::Entity(node, domain, id), _) => {
                let filter = format!("{node}/+/+/state").trim_start_matches('/').to_owned();
                Name::entity(node, domain, id)
                    .into_iter()
                    .for_each(|name| self.note(topic, filter.clone(), format!("{domain}.{id}"), name));
            }
            (Topic::Device(device), _) if !json.is_null() && !topic.ends_with("/status") => {
                for own in properties(device, &json) {
                    let name = Name::property(own.device, &own.path);
                    self.note(topic, all.clone(), format!("{}/{}", own.device, own.path), name);
                }
            }
            _ => {}
        }
    }
}

/// Hears what the broker has retained, and what is published within `listening`.
pub fn discover(broker: Broker, listening: Duration) -> Result<Discovered, Error> {
    let (address, trouble) = (broker.address.to_string(), Arc::new(std::sync::Mutex::new(String::new())));
    let (mut subscription, told) = (Subscription::new(broker, vec!["#".into()]), trouble.clone());
    subscription.is_kept = false;
    let mut subscription = Queued::new(subscription);
    let tell = Arc::new(move |news| *lock(&told) = news);
    subscription.start(Start { name: format!("look{}", std::process::id()), wake: Arc::new(|| ()), tell }, None)?;
    let (began, mut connected, mut found) = (Instant::now(), None, Discovered::default());
    while connected.map_or(began.elapsed() < PATIENCE, |since: Instant| since.elapsed() < listening) {
        let records = subscription.poll(Time(0))?;
        subscription.acknowledge();
        records.iter().filter_map(Message::read).for_each(|message| found.hear(message));
        connected = connected.or(subscription.is_connected().then(Instant::now));
        std::thread::sleep(Duration::from_millis(if records.is_empty() { 10 } else { 0 }));
    }
    let last = lock(&trouble).replace("; trying again", "");
    let silent = || if last.is_empty() { format!("the MQTT broker at {address} does not answer") } else { last };
    connected.map(|_| found).ok_or_else(|| Error::failed(silent()))
}
