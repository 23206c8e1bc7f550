//! A house as Home Assistant knows it: a device whose entities are announced through MQTT discovery.

use datasets::OWN_ENTITIES;
use flow::{Seed, Span};
use serde_json::{Value as Json, json};

/// What Home Assistant reads as "unknown".
pub(super) const UNKNOWN: &str = "None";

#[derive(Clone, Copy)]
pub(super) enum Entity {
    Occupancy,
    Probability,
    Model,
    Learning,
    Score,
    Forecast(Span),
    ForecastProbability(Span),
}

impl Entity {
    /// Those of a stream that predicts this far ahead.
    pub fn of(horizon: Span) -> Vec<Self> {
        match horizon {
            Span::ZERO => vec![Self::Occupancy, Self::Probability, Self::Model, Self::Learning, Self::Score],
            _ => vec![Self::Forecast(horizon), Self::ForecastProbability(horizon)],
        }
    }

    fn name(self) -> String {
        match self {
            Self::Occupancy => "Occupancy".into(),
            Self::Probability => "Probability".into(),
            Self::Model => "Model".into(),
            Self::Learning => "Learning".into(),
            Self::Score => "MCC".into(),
            Self::Forecast(ahead) => format!("Forecast {ahead}"),
            Self::ForecastProbability(ahead) => format!("Forecast probability {ahead}"),
        }
    }

    fn id(self) -> String {
        self.name().to_lowercase().replace(|letter: char| !letter.is_ascii_alphanumeric(), "_")
    }

    pub fn is_announced_at(self, topic: &str) -> bool {
        topic.ends_with(&format!("-{}/config", self.id()))
    }

    /// Its component, and the keys of that.
    fn kind(self) -> (&'static str, Json) {
        match self {
            Self::Occupancy => ("binary_sensor", json!({ "device_class": "occupancy" })),
            // As an occupancy sensor, it would be taken for someone who is there now.
            Self::Forecast(_) => ("binary_sensor", json!({ "icon": "mdi:home-clock" })),
            Self::Probability | Self::ForecastProbability(_) => {
                ("sensor", json!({ "unit_of_measurement": "%", "state_class": "measurement", "icon": "mdi:percent" }))
            }
            Self::Model => ("sensor", json!({ "entity_category": "diagnostic", "icon": "mdi:brain" })),
            Self::Learning => {
                ("sensor", json!({ "entity_category": "diagnostic", "unit_of_measurement": "%", "icon": "mdi:school" }))
            }
            Self::Score => (
                "sensor",
                json!({ "entity_category": "diagnostic", "state_class": "measurement", "icon": "mdi:target" }),
            ),
        }
    }
}

/// A name as discovery topics allow it. Different names stay different.
fn plain(name: &str) -> String {
    let is_plain = |letter: char| letter.is_ascii_alphanumeric() || letter == '_';
    let kept: String = name.chars().take(64).map(|letter| if is_plain(letter) { letter } else { '_' }).collect();
    if kept == name && !name.is_empty() { kept } else { format!("{kept}-{:08x}", Seed(0).named(name).0 >> 32) }
}

/// The topic at which an announcement's run says whether it is going.
pub(super) fn availability_of(announcement: &[u8]) -> Option<String> {
    Some(serde_json::from_slice::<Json>(announcement).ok()?["availability_topic"].as_str()?.into())
}

/// Where one stage's entities are.
#[derive(Clone)]
pub(super) struct Topics {
    pub prefix: String,
    pub name: Option<String>,
}

impl Topics {
    fn node(&self) -> String {
        self.name.iter().fold(OWN_ENTITIES.into(), |node, name| format!("{node}-{}", plain(name)))
    }

    /// Home Assistant says `online` here when it starts.
    pub fn birth(&self) -> String {
        format!("{}/status", self.prefix)
    }

    /// Covers the announcements of all its entities.
    pub fn announcements(&self) -> String {
        format!("{}/+/{}/+/config", self.prefix, self.node())
    }

    pub fn state(&self, house: &str, entity: Entity) -> String {
        let own: String = self.name.iter().map(|name| plain(name) + "/").collect();
        format!("mlflow-iot/{own}{}/{}", plain(house), entity.id())
    }

    /// The topic and the payload that make an entity appear.
    pub fn announce(&self, house: &str, entity: Entity, availability: &str, expiry: Span) -> (String, String) {
        let ((component, mut config), node) = (entity.kind(), self.node());
        let (object, version) = (format!("{}-{}", plain(house), entity.id()), env!("CARGO_PKG_VERSION"));
        // Entity ids start with the device's name, by which the gateway knows to leave them out.
        let name = ["mlflow-iot"].into_iter().chain(self.name.as_deref()).chain([house]).collect::<Vec<_>>().join(" ");
        let common = json!({
            "name": entity.name(),
            "unique_id": format!("{node}_{object}"),
            "state_topic": self.state(house, entity),
            "availability_topic": availability,
            "expire_after": expiry.0 / 1_000_000,
            "device": { "identifiers": [format!("{node}_{}", plain(house))], "name": name, "model": "Presence", "sw_version": version },
            "origin": { "name": "mlflow-iot", "sw_version": version },
        });
        common.as_object().into_iter().flatten().for_each(|(key, value)| config[key] = value.clone());
        (format!("{}/{component}/{node}/{object}/config", self.prefix), config.to_string())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn houses_with_like_names_get_their_own_plain_topics() {
        let topics = Topics { prefix: "homeassistant".into(), name: None };
        let names = ["a b", "a_b", "a/b", "a#b", "aüb", ""];
        let found = names.map(|house| topics.announce(house, Entity::Occupancy, "", Span::ZERO).0);
        assert_eq!(std::collections::BTreeSet::from(found.clone()).len(), names.len());
        assert!(found.iter().all(|topic| topic.is_ascii() && rumqttc::matches(topic, &topics.announcements())));
    }
}
