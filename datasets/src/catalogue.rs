//! The data sets that a gateway recognises, with their credits and their usual settings.

use flow::Span;
use stages::FieldKind::{self, Context, Flag, Reading};

use crate::{Field, Shaping};

/// How a set's files are laid out.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Shape {
    /// A file per house, and a JSON message per line, sent when something changed.
    Messages,
    /// A column per field, sampled at a steady rate. All files are of one building.
    Samples,
}

#[derive(Debug, PartialEq)]
pub struct Dataset {
    pub name: &'static str,
    pub description: &'static str,
    pub credit: &'static str,
    pub(crate) shape: Shape,
    /// The columns that together give a line's time.
    pub(crate) time: &'static [&'static str],
    /// The column by which a file is recognised: the message, or the label.
    pub(crate) mark: &'static str,
    /// Whether its clock writes some whole minutes as second 59 of the minute before.
    pub(crate) jitters: bool,
    pub(crate) zone: &'static str,
    /// (name, source, kind)
    fields: &'static [(&'static str, &'static str, FieldKind)],
}

const HOMES: Dataset = Dataset {
    name: "sgh",
    description: "Smart Green Homes: Zigbee and weather messages from homes in Aveiro, one `date,info` file per house",
    credit: "Smart Green Homes, University of Aveiro, doi 10.48527/RXSATI, CC BY 4.0",
    shape: Shape::Messages,
    time: &["date"],
    mark: "info",
    jitters: false,
    zone: "Europe/Lisbon",
    // `illuminance` is left out, since it comes from the motion sensor and gives the label away.
    fields: &[
        ("temperature", "temperature", Reading),
        ("humidity", "humidity", Reading),
        ("pressure", "pressure", Context),
        ("out_temperature", "weather.temperature", Context),
        ("out_humidity", "weather.humidity", Context),
        ("out_pressure", "weather.pressure", Context),
        ("windspeed", "weather.windspeed", Context),
        ("precipitation", "weather.precipitation", Context),
        ("door_open", "contact", Flag),
    ],
};

pub static CATALOGUE: [Dataset; 4] = [
    Dataset {
        name: "simulated",
        description: "Built in: simulated houses with routines, weather, a holiday and outages",
        credit: "Simulated by mlflow-iot; no real home is behind it",
        ..HOMES
    },
    HOMES,
    Dataset {
        name: "uci-occupancy",
        description: "UCI Occupancy Detection: one office, a row per minute, in three files",
        credit: "Candanedo and Feldheim, 2016, UCI Occupancy Detection, CC BY 4.0",
        shape: Shape::Samples,
        time: &["date"],
        mark: "Occupancy",
        jitters: true,
        zone: "UTC",
        fields: &[
            ("temperature", "Temperature", Reading),
            ("humidity", "Humidity", Reading),
            ("light", "Light", Reading),
            ("co2", "CO2", Reading),
            ("humidity_ratio", "HumidityRatio", Reading),
        ],
    },
    Dataset {
        name: "uci-room",
        description: "UCI Room Occupancy Estimation: one room, two rows per minute, with a head count",
        credit: "Singh and Chaudhari, UCI Room Occupancy Estimation, doi 10.24432/C5P605, CC BY 4.0",
        shape: Shape::Samples,
        time: &["Date", "Time"],
        mark: "Room_Occupancy_Count",
        jitters: false,
        zone: "UTC",
        fields: &[
            ("s1_temp", "S1_Temp", Reading),
            ("s2_temp", "S2_Temp", Reading),
            ("s3_temp", "S3_Temp", Reading),
            ("s4_temp", "S4_Temp", Reading),
            ("s1_light", "S1_Light", Reading),
            ("s2_light", "S2_Light", Reading),
            ("s3_light", "S3_Light", Reading),
            ("s4_light", "S4_Light", Reading),
            ("s1_sound", "S1_Sound", Reading),
            ("s2_sound", "S2_Sound", Reading),
            ("s3_sound", "S3_Sound", Reading),
            ("s4_sound", "S4_Sound", Reading),
            ("s5_co2", "S5_CO2", Reading),
            ("s5_co2_slope", "S5_CO2_Slope", Reading),
            ("s6_pir", "S6_PIR", Flag),
            ("s7_pir", "S7_PIR", Flag),
        ],
    },
];

impl Dataset {
    pub(crate) fn simulated() -> &'static Self {
        &CATALOGUE[0]
    }

    /// The sets that come in files.
    pub(crate) fn stored() -> &'static [Self] {
        &CATALOGUE[1..]
    }

    /// Its usual settings.
    pub(crate) fn shaping(&self) -> Shaping {
        let field = |&(name, from, kind): &(&str, &str, _)| Field { name: name.into(), ..Field::of(from, kind) };
        let label = if self.shape == Shape::Samples { self.mark } else { "occupancy" };
        Shaping {
            step: Span::minutes(1),
            // Silence means "unchanged" only for sensors that report on change.
            hold: if self.shape == Shape::Messages { Span::hours(2) } else { Span::ZERO },
            presence_hold: Span::minutes(10),
            timezone: self.zone.into(),
            fields: self.fields.iter().map(field).collect(),
            label: Some(field(&("occupancy", label, Flag))),
        }
    }
}
