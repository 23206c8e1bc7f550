//! What a message means, by the habits of zigbee2mqtt, Home Assistant's statestream, ESPHome and Tasmota.

use datasets::Name;
use serde_json::Value as Json;

/// A bare value is a number or a word. Anything longer is a message that is not understood.
const LONGEST_VALUE: usize = 255;
/// The statestream of Home Assistant sends these beside a state.
const ATTRIBUTES: [&str; 8] = [
    "friendly_name",
    "last_changed",
    "last_updated",
    "last_reported",
    "unit_of_measurement",
    "device_class",
    "state_class",
    "icon",
];

/// What a topic carries.
#[derive(Debug, PartialEq)]
pub(super) enum Topic<'a> {
    /// Commands, logs and descriptions.
    Other,
    /// Whether the devices whose topics start with this are there.
    Availability(&'a str),
    /// The same for all devices of a zigbee2mqtt, which repeats its cached states when it comes online.
    Bridge(&'a str),
    /// A state that is sent only when it changes: its node, its domain and its name.
    Entity(&'a str, &'a str, &'a str),
    /// A device's message, or one of its values.
    Device(&'a str),
}

impl<'a> Topic<'a> {
    pub fn of(topic: &'a str) -> Self {
        let parts: Vec<_> = topic.split('/').collect();
        let first =
            |count: usize| &topic[..parts[..count].iter().map(|part| part.len() + 1).sum::<usize>().min(topic.len())];
        let base = parts.iter().position(|part| part.starts_with("zigbee2mqtt")).filter(|at| at + 1 < parts.len());
        let is_stream = |node: &[&str]| {
            node.iter().any(|part| ["homeassistant", "statestream", "hass"].iter().any(|word| part.contains(word)))
        };
        match parts[..] {
            [ref node @ .., "bridge", "state"] => Self::Bridge(first(node.len())),
            ["cmnd" | "mlflow-iot", ..] | ["tasmota", "discovery", ..] | ["esphome", "discover", ..] => Self::Other,
            [.., "set" | "get" | "config" | "command" | "debug"] | [.., "set" | "get", _] => Self::Other,
            _ if parts.get(base.map_or(1, |base| base + 1)) == Some(&"bridge") => Self::Other,
            [ref device @ .., "availability" | "LWT"] if !device.is_empty() => Self::Availability(first(device.len())),
            _ if base.is_some() => Self::Device(&topic[first(base.unwrap_or(0) + 1).len()..]),
            [ref node @ .., domain, id, last] if Name::entity("", domain, id).is_some() => match last {
                "state" => Self::Entity(first(node.len()).trim_end_matches('/'), domain, id),
                _ if is_stream(node) || ATTRIBUTES.contains(&last) => Self::Other,
                _ => Self::Device(topic),
            },
            _ => Self::Device(topic),
        }
    }
}

/// Whether a payload says `online` or `offline`, if it says either.
pub(super) fn availability(payload: &[u8]) -> Option<bool> {
    let json: Json = serde_json::from_slice(payload).unwrap_or_default();
    let word = json["state"].as_str().map_or(payload.trim_ascii(), str::as_bytes);
    [false, true].into_iter().find(|online| word.eq_ignore_ascii_case(if *online { b"online" } else { b"offline" }))
}

/// A payload as JSON. A bare word becomes a string.
pub(super) fn content(payload: &[u8]) -> Result<Json, String> {
    let cause = match serde_json::from_slice(payload) {
        Ok(json) => return Ok(json),
        Err(cause) => cause,
    };
    let word = str::from_utf8(payload)
        .ok()
        .filter(|text| text.len() <= LONGEST_VALUE && !text.trim_start().starts_with(['{', '[']));
    word.map(Json::from).ok_or_else(|| format!("the message is not JSON: {cause}"))
}

/// One value of a message, under its device and its property.
pub(super) struct Property<'a> {
    pub device: &'a str,
    pub path: String,
    pub value: &'a Json,
}

fn flatten<'a>(device: &'a str, path: String, value: &'a Json, to: &mut Vec<Property<'a>>) {
    match value {
        Json::Object(keys) => {
            for (key, inner) in keys {
                // Tasmota's relays are not the power that they carry.
                let key = key.strip_prefix("POWER").map_or(key.clone(), |number| format!("{number}.state"));
                flatten(device, format!("{path}.{key}").trim_start_matches('.').into(), inner, to);
            }
        }
        Json::Array(_) => {}
        _ => to.push(Property { device, path, value }),
    }
}

pub(super) fn properties<'a>(device: &'a str, content: &'a Json) -> Vec<Property<'a>> {
    let mut found = Vec::new();
    match content.get("value").or(Some(content)).filter(|bare| !bare.is_object()) {
        Some(bare) => {
            let named = ["/state", "/value"]
                .iter()
                .find_map(|ending| device.strip_suffix(ending))
                .filter(|rest| rest.contains('/'));
            let (device, last) = named.unwrap_or(device).rsplit_once('/').unwrap_or(("", device));
            flatten(device, if last.starts_with("POWER") { "state" } else { last }.into(), bare, &mut found);
        }
        None => flatten(device, String::new(), content, &mut found),
    }
    found
}

/// A topic filter in MQTT's form or Zenoh's, in which `{house}` or `{room}` stands for the part that names the house.
#[derive(Clone)]
pub(super) struct Filter {
    pub mqtt: String,
    house: Option<usize>,
}

impl Filter {
    pub fn new(text: &str) -> Option<Self> {
        let is_house = |part: &str| ["{house}", "{room}"].contains(&part);
        let plain = |part| match part {
            "**" => "#",
            _ if part == "*" || is_house(part) => "+",
            _ => part,
        };
        let mqtt = text.split('/').map(plain).collect::<Vec<_>>().join("/");
        let is_sound = rumqttc::valid_filter(&mqtt) && !mqtt.contains(['{', '*', '$']);
        is_sound.then(|| Self { mqtt, house: text.split('/').position(is_house) })
    }

    pub fn names_house(&self) -> bool {
        self.house.is_some()
    }

    pub fn zenoh(&self) -> String {
        self.mqtt.replace('+', "*").replace('#', "**")
    }

    /// The house of a topic that it matches, which is `usual` unless the topic names one.
    pub fn house<'a>(&self, topic: &'a str, usual: &'a str) -> Option<&'a str> {
        let named = self.house.map_or(Some(usual), |at| topic.split('/').nth(at).filter(|house| !house.is_empty()));
        named.filter(|_| rumqttc::matches(topic, &self.mqtt))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn topics_are_told_apart() {
        for (topic, meaning) in [
            ("zigbee2mqtt/light/kitchen/top", Topic::Device("light/kitchen/top")),
            ("zigbee2mqtt/up/lamp/set", Topic::Other),
            ("zigbee2mqtt/lamp/set/brightness", Topic::Other),
            ("zigbee2mqtt/bridge/devices", Topic::Other),
            ("zigbee2mqtt/bridge/state", Topic::Bridge("zigbee2mqtt/")),
            ("zigbee2mqtt/up/lamp/availability", Topic::Availability("zigbee2mqtt/up/lamp/")),
            ("homeassistant/person/me/state", Topic::Entity("homeassistant", "person", "me")),
            ("homeassistant/climate/hall/temperature", Topic::Other),
            ("homeassistant/sensor/0x1/temperature/config", Topic::Other),
            ("home/sensor/kitchen/temperature", Topic::Device("home/sensor/kitchen/temperature")),
            ("mlflow-iot/home/state", Topic::Other),
        ] {
            assert_eq!(Topic::of(topic), meaning, "{topic}");
        }
    }

    #[test]
    fn values_are_found_in_nested_json_and_bare() {
        let found = |device, payload: &str| {
            let content = content(payload.as_bytes()).unwrap();
            let line = |own: &Property| format!("{}|{}={}", own.device, own.path, own.value);
            properties(device, &content).iter().map(line).collect::<Vec<_>>().join(" ")
        };
        assert_eq!(
            found("t", r#"{"AM2301":{"Temperature":21},"POWER":"ON","x":[1]}"#),
            r#"t|AM2301.Temperature=21 t|state="ON""#
        );
        assert_eq!(found("home/hall/motion/state", "ON"), r#"home/hall|motion="ON""#);
        assert_eq!(found("hall/co2", r#"{"value":600,"unit":"ppm"}"#), "hall|co2=600");
        assert!(content(b"{\"temperature\": 2").is_err());
    }
}
