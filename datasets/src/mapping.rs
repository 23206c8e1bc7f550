//! From named values, in a file or a message, to the fields of a row.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value as Json;
use stages::FieldKind;
use stages::gateway::Sample;
use wildmatch::WildMatchPattern;

use crate::cell::{flag, is_blank, is_unavailable};

/// Names that end or go on with these tell of a device and not of its room.
const DIAGNOSTICS: [&str; 16] = [
    "battery",
    "linkquality",
    "link_quality",
    "lqi",
    "rssi",
    "signal_strength",
    "voltage",
    "tamper",
    "update",
    "uptime",
    "last_seen",
    "device_temperature",
    "cpu_temperature",
    "processor_temperature",
    "target_temperature",
    "sensitivity",
];
const DOMAINS: [&str; 17] = [
    "sensor",
    "binary_sensor",
    "switch",
    "light",
    "cover",
    "lock",
    "fan",
    "climate",
    "person",
    "device_tracker",
    "zone",
    "media_player",
    "input_boolean",
    "input_number",
    "number",
    "select",
    "sun",
];
/// What the names of our own entities in Home Assistant start with.
pub const OWN_ENTITIES: &str = "mlflow_iot";

/// A name in small letters, with one `_` for each run of other signs than letters, digits and `*`.
pub fn slug(name: &str) -> String {
    let name = name.to_lowercase();
    let words = name.split(|letter: char| !letter.is_alphanumeric() && letter != '*');
    words.filter(|word| !word.is_empty()).collect::<Vec<_>>().join("_")
}

/// One name, or a list of them.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(untagged, expecting = "a name in quotes, or a list of them, is expected")]
pub enum Names {
    One(String),
    Many(Vec<String>),
}

impl Default for Names {
    fn default() -> Self {
        Self::Many(Vec::new())
    }
}

impl From<Vec<String>> for Names {
    fn from(mut names: Vec<String>) -> Self {
        if names.len() == 1 { Self::One(names.remove(0)) } else { Self::Many(names) }
    }
}

impl Names {
    pub fn all(&self) -> &[String] {
        match self {
            Self::One(name) => std::slice::from_ref(name),
            Self::Many(names) => names,
        }
    }
}

/// One field of a row, and where its values come from.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Field {
    pub name: String,
    /// Columns, entities, properties or `device/property`, in which `*` stands for anything. By default, `name`.
    #[serde(default)]
    pub from: Names,
    #[serde(default)]
    pub kind: FieldKind,
    /// The states in which a flag is on. By default, a number other than 0, or a word such as `on`.
    #[serde(default)]
    pub is: Names,
    /// Whether a flag is on when its source is off.
    #[serde(default)]
    pub invert: bool,
}

impl Field {
    /// The field for a column or a pattern, named after it.
    pub fn of(source: &str, kind: FieldKind) -> Self {
        Self { name: slug(&source.replace('*', " ")), from: Names::One(source.into()), kind, ..Self::default() }
    }

    pub fn sources(&self) -> &[String] {
        if self.from.all().is_empty() { std::slice::from_ref(&self.name) } else { self.from.all() }
    }

    pub fn takes(&self, name: &Name) -> bool {
        self.sources().iter().any(|pattern| name.fits(pattern))
    }

    pub(crate) fn channel(&self, field: usize, name: &Name) -> Channel {
        let home = || Vec::from_iter((name.is_person && self.kind == FieldKind::Flag).then(|| "home".into()));
        Channel {
            blank: Sample { field: field as u16, lasting: false, source: name.source, value: f64::NAN },
            is_flag: self.kind == FieldKind::Flag,
            states: if self.is.all().is_empty() {
                home()
            } else {
                self.is.all().iter().map(|own| own.to_lowercase()).collect()
            },
            invert: self.invert != name.is_inverted,
            classes: Vec::new(),
        }
    }
}

/// What a value is called: a column, an entity of Home Assistant, or a device's property.
#[derive(Clone, Debug)]
pub struct Name {
    /// All that a pattern may match, in small letters.
    aliases: Vec<String>,
    /// As Home Assistant would call it, without the domain.
    id: String,
    source: u32,
    is_entity: bool,
    is_person: bool,
    is_inverted: bool,
}

impl Name {
    fn new(aliases: Vec<String>, id: String) -> Self {
        let aliases = aliases.into_iter().map(|alias| alias.trim().to_lowercase()).collect();
        Self {
            aliases,
            source: crc32fast::hash(id.as_bytes()),
            id,
            is_entity: false,
            is_person: false,
            is_inverted: false,
        }
    }

    /// A heading, or a name in a long table. One such as `sensor.hall_temperature` is an entity.
    pub fn column(heading: &str) -> Self {
        let heading = heading.trim().to_lowercase();
        match heading.split_once('.').filter(|(domain, _)| DOMAINS.contains(domain)) {
            // A switch or a light has the name of its device, whose property for it is `state`.
            Some((domain, id)) => Self {
                is_entity: true,
                is_person: ["person", "device_tracker"].contains(&domain),
                source: crc32fast::hash(if domain.ends_with("sensor") { id } else { &heading }.as_bytes()),
                ..Self::new(vec![heading.clone(), id.into(), format!("{id}_state")], slug(id))
            },
            None => {
                Self { source: crc32fast::hash(heading.as_bytes()), ..Self::new(vec![heading.clone()], slug(&heading)) }
            }
        }
    }

    /// An entity that a `node` publishes, unless the domain is none. ESPHome's have their node in their name.
    pub fn entity(node: &str, domain: &str, id: &str) -> Option<Self> {
        let [mut own, whole] =
            [id.into(), slug(&format!("{node} {id}"))].map(|id| Self::column(&format!("{domain}.{id}")));
        own.aliases.extend(whole.aliases);
        own.is_entity.then_some(Self { source: whole.source, ..own })
    }

    /// A key of a device's message. Those of nested objects are joined by points.
    pub fn property(device: &str, path: &str) -> Self {
        let (whole, key) = (format!("{device}/{path}"), path.rsplit('.').next().unwrap_or(path));
        // A closed door reports `contact: true`, where its entity is off.
        let is_inverted = key == "contact";
        Self { is_inverted, ..Self::new(vec![slug(&whole), whole.clone(), path.into(), key.into()], slug(&whole)) }
    }

    /// Whether it tells of a device's own health or settings.
    pub fn is_diagnostic(&self) -> bool {
        let ending = |word: &&str| {
            self.id.rsplit_once(*word).is_some_and(|(before, after)| {
                (before.is_empty() || before.ends_with('_'))
                    && ["", "_low", "_level", "_state", "_available"].contains(&after)
            })
        };
        DIAGNOSTICS.iter().any(ending)
    }

    fn matches(&self, pattern: &str) -> bool {
        let pattern = WildMatchPattern::<'*', '\0'>::new(pattern);
        self.aliases.iter().any(|alias| pattern.matches(alias))
    }

    /// A pattern with `*` passes over diagnostics, and nothing matches what a pipeline has itself put out.
    pub fn fits(&self, pattern: &str) -> bool {
        let (pattern, is_wild) = (pattern.trim().to_lowercase(), pattern.contains('*'));
        let matches = |pattern: &str| match is_wild {
            true => self.matches(pattern),
            false => self.aliases.iter().any(|alias| alias == pattern),
        };
        let as_entity = || self.is_entity && pattern.contains('/') && matches(&slug(&pattern));
        (matches(&pattern) || as_entity()) && !(is_wild && self.is_diagnostic()) && !self.is_own()
    }

    pub fn is_own(&self) -> bool {
        self.id.contains(OWN_ENTITIES)
    }

    /// Whether it is of a device, or is an entity, that this pattern matches.
    pub fn is_of(&self, device: &str) -> bool {
        let device = device.trim().to_lowercase();
        let patterns = [
            format!("{device}/*"),
            if self.is_entity { format!("{}_*", slug(&device)) } else { device.clone() },
            device,
        ];
        patterns.iter().any(|pattern| self.matches(pattern))
    }
}

/// The devices and entities that a live gateway uses, as patterns.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Devices {
    /// With none, all are.
    pub chosen: Vec<String>,
    pub excluded: Vec<String>,
}

impl Devices {
    /// Whether a value with these names is to be used.
    pub(crate) fn has(&self, names: &[Name]) -> bool {
        let is_among = |patterns: &[String]| patterns.iter().any(|own| names.iter().any(|name| name.is_of(own)));
        (self.chosen.is_empty() || is_among(&self.chosen)) && !is_among(&self.excluded)
    }
}

/// How the values of one name become those of one field.
#[derive(Clone, Debug)]
pub struct Channel {
    /// The sample that says "unavailable".
    pub blank: Sample,
    is_flag: bool,
    states: Vec<String>,
    invert: bool,
    /// In small letters. With any, a sample is a place among them.
    classes: Vec<String>,
}

impl Channel {
    pub(crate) fn of_classes(self, classes: Vec<String>) -> Self {
        Self { classes, ..self }
    }

    /// `number` is what the text means, if it is one.
    fn class(&self, text: &str, number: Option<f64>) -> Result<Option<Sample>, String> {
        let spellings = [text.to_lowercase(), number.map_or(text.to_lowercase(), |number| number.to_string())];
        match self.classes.iter().position(|class| spellings.contains(class)) {
            Some(place) => Ok(Some(Sample { value: place as f64, ..self.blank })),
            None if is_blank(text) => self.word(text),
            None => Err(format!("`{}` is none of the classes {}", flow::excerpt(text, 40), self.classes.join(", "))),
        }
    }

    /// Whether a number stands for itself, and is not the name of a state.
    pub(crate) fn takes_numbers(&self) -> bool {
        self.states.is_empty() && self.classes.is_empty()
    }

    #[inline]
    pub fn number(&self, number: f64) -> Sample {
        let is_plain = !self.is_flag && !self.invert;
        Sample { value: if is_plain { number } else { ((number != 0.0) != self.invert).into() }, ..self.blank }
    }

    /// The sample for a cell, or `None` if the cell says that it has no value. `number` reads a number.
    #[inline]
    pub fn text<'a>(
        &self,
        text: &'a str,
        number: impl FnOnce(&'a str) -> Option<f64>,
    ) -> Result<Option<Sample>, String> {
        let text = text.trim();
        if !self.classes.is_empty() {
            return self.class(text, number(text));
        }
        // Models compute in single precision.
        match self.states.is_empty().then(|| number(text)).flatten().filter(|number| (*number as f32).is_finite()) {
            Some(number) => Ok(Some(self.number(number))),
            None => self.word(text),
        }
    }

    fn word(&self, text: &str) -> Result<Option<Sample>, String> {
        let on = match () {
            () if self.states.contains(&text.to_lowercase()) => true,
            () if is_unavailable(text) => return Ok(Some(self.blank)),
            () if is_blank(text) => return Ok(None),
            () if !self.states.is_empty() => false,
            () => flag(text)
                .ok_or_else(|| format!("`{}` is not a plain number such as 1234.5", flow::excerpt(text, 40)))?,
        };
        Ok(Some(self.number(on.into())))
    }

    pub fn json(&self, value: &Json) -> Result<Option<Sample>, String> {
        match (value, value.as_f64().filter(|number| self.takes_numbers() && (*number as f32).is_finite())) {
            (_, Some(number)) => Ok(Some(self.number(number))),
            (Json::String(text), _) => self.text(text, |text| text.parse().ok()),
            (Json::Null, _) => Ok(None),
            (other, _) if self.classes.is_empty() => self.word(&other.to_string()),
            (other, _) => self.class(&other.to_string(), other.as_f64()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pattern_finds_a_sensor_by_its_topic_and_by_its_entity() {
        let both = [Name::property("Hall Motion", "occupancy"), Name::column("binary_sensor.hall_motion_occupancy")];
        for pattern in ["Hall Motion/occupancy", "hall*/occupancy", "hall_motion_occupancy", "*_OCCUPANCY"] {
            assert!(both.iter().all(|name| name.fits(pattern)), "{pattern}");
        }
        assert!(both[0].source == both[1].source && !both.iter().any(|name| name.fits("Kitchen/occupancy")));
        assert!(Name::column("switch.plug").fits("plug/state") && !Name::column("A+").fits("A-"));
    }

    #[test]
    fn patterns_pass_over_diagnostics_and_our_own_entities() {
        let fits = |name: &str| Name::column(name).fits("binary_sensor.*motion*");
        let names = ["battery_room_motion", "motion_battery_low", "motion_tamper", "mlflow_iot_motion_room_occupancy"];
        assert_eq!(names.map(|name| fits(&format!("binary_sensor.{name}"))), [true, false, false, false]);
        assert!(
            Name::property("plug", "voltage").fits("plug/voltage") && !Name::property("plug", "voltage").fits("plug/*")
        );
    }

    #[test]
    fn states_become_flags() {
        let read = |name: Name, text: &str| {
            let sample = Field::of("x", FieldKind::Flag).channel(0, &name).json(&text.into());
            sample.map(|sample| sample.map(|sample| sample.value.to_string()))
        };
        let person = ["home", "Work", "unknown"].map(|state| read(Name::column("person.me"), state).unwrap().unwrap());
        assert_eq!(person, ["1", "0", "NaN"]);
        assert_eq!(read(Name::property("door", "contact"), "true"), Ok(Some("0".into())));
        assert!(read(Name::column("x"), "n/a") == Ok(None) && read(Name::column("x"), "Work").is_err());
    }
}
