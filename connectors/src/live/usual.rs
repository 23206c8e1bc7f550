//! The fields of a live gateway that names none. Each pools a quantity over all the devices that report it.

use datasets::{Field, Names, Shaping};
use flow::Span;
use stages::FieldKind::{self, Flag, Reading};

pub(super) const TOPICS: [&str; 2] = ["zigbee2mqtt/#", "homeassistant/+/+/state"];
pub(super) const MOTION: [&str; 7] = [
    "occupancy",
    "presence",
    "motion",
    "pir",
    "binary_sensor.*occupancy*",
    "binary_sensor.*presence*",
    "binary_sensor.*motion*",
];
const DOORS: &[&str] =
    &["contact", "binary_sensor.*contact*", "binary_sensor.*door", "binary_sensor.*window", "binary_sensor.*opening"];
/// Illuminance is left out, since it often comes from the motion sensor, and only when that sees someone.
const FIELDS: [(&str, FieldKind, &[&str]); 9] = [
    ("temperature", Reading, &["temperature", "local_temperature", "temp", "sensor.*_temperature"]),
    ("humidity", Reading, &["humidity", "sensor.*_humidity"]),
    ("co2", Reading, &["co2", "eco2", "carbondioxide", "sensor.*_co2", "sensor.*_carbon_dioxide"]),
    ("voc", Reading, &["voc", "voc_index", "tvoc", "sensor.*_voc", "sensor.*_voc_index"]),
    ("noise", Reading, &["noise", "sound", "sensor.*_noise"]),
    ("power", Reading, &["power", "sensor.*_power"]),
    ("door_open", Flag, DOORS),
    // A window that stays open would hide every door, so their share counts too.
    ("share_open", Reading, DOORS),
    ("share_switched_on", Reading, &["state", "light.*", "switch.*"]),
];

pub(super) fn shaping() -> Shaping {
    let field = |(name, kind, from): (&str, _, &[&str])| Field {
        name: name.into(),
        kind,
        from: Names::Many(from.iter().map(|own| own.to_string()).collect()),
        ..Field::default()
    };
    Shaping {
        step: Span::minutes(1),
        // Sensors on batteries report at least every hour. Many motion sensors say nothing while motion goes on.
        hold: Span::hours(2),
        presence_hold: Span::hours(2),
        timezone: "UTC".into(),
        fields: FIELDS.map(field).into(),
        label: Some(field(("occupancy", Flag, &MOTION))),
        target: stages::Target::Presence,
    }
}
