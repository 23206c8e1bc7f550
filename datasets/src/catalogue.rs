//! The data sets that a gateway recognises, with their credits and their usual settings.

use std::path::PathBuf;

use flow::{Error, Span};
use stages::FieldKind::{self, Context, Flag, Reading};

use crate::cell::is_named;
use crate::{Field, Shaping};

/// How a set's files are laid out.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Shape {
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
    shape: Shape,
    /// The columns that together give a line's time.
    time: &'static [&'static str],
    /// The column of messages, or that of the label.
    mark: &'static str,
    /// Where its publisher keeps it as a zip archive, if that is known.
    pub address: Option<&'static str>,
    /// The data files in that archive, each with its SHA-256 checksum.
    pub files: &'static [(&'static str, &'static str)],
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
    address: None,
    files: &[],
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
        address: Some("https://archive.ics.uci.edu/static/public/357/occupancy+detection.zip"),
        files: &[
            ("datatest.txt", "1b92c7c1b2838963464fa891a610cf3c5db4becb7189189b29b330107a584c7f"),
            ("datatraining.txt", "b2c4d0ce2b9e4e453c476f7125ef31aeec2d1f5c7f5572d0e80de3df6521ab56"),
            ("datatest2.txt", "d026d1bd5aeccd4aff4f3b3710d48e40613bd5fc370db7e61bbdcaa50d985095"),
        ],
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
        address: Some("https://archive.ics.uci.edu/static/public/864/room+occupancy+estimation.zip"),
        files: &[("Occupancy_Estimation.csv", "c45435825ae81535ea227ddae0cac3cf7d4e3158fa4d9eea014d660b9848d2fb")],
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
    pub fn stored() -> &'static [Self] {
        &CATALOGUE[1..]
    }

    pub fn named(name: &str) -> Option<&'static Self> {
        Self::stored().iter().find(|set| set.name == name)
    }

    /// The set that has these headings, and no others.
    pub(crate) fn recognise(headings: &[&str]) -> Option<&'static Self> {
        Self::stored().iter().find(|set| {
            let fields = set.fields.iter().filter(|_| !set.is_log()).map(|(_, from, _)| from);
            let own: Vec<_> = set.time.iter().chain([&set.mark]).chain(fields).collect();
            own.iter().all(|name| headings.iter().any(|heading| is_named(heading, name)))
                && own.len() == headings.iter().filter(|heading| !heading.is_empty()).count()
        })
    }

    pub(crate) fn is_log(&self) -> bool {
        self.shape == Shape::Messages
    }

    /// Its place in the user's cache.
    pub fn folder(&self) -> Result<PathBuf, Error> {
        let named = std::env::var_os("XDG_CACHE_HOME").map(PathBuf::from).filter(|path| path.is_absolute());
        let cache = named.or_else(|| Some(std::env::home_dir()?.join(".cache")));
        Ok(cache
            .ok_or_else(|| Error::failed("there is no cache folder; set XDG_CACHE_HOME"))?
            .join("mlflow-iot/datasets")
            .join(self.name))
    }

    pub fn how_to_get(&self) -> String {
        match (self.address, self.folder()) {
            (Some(_), _) => {
                format!("get them with `mlflow-iot datasets fetch {}`, or give their folder with --data", self.name)
            }
            (None, Ok(folder)) => {
                format!("get them by their DOI ({}), and unpack them into {}", self.credit, folder.display())
            }
            (None, Err(_)) => format!("get them by their DOI ({}), and give their folder with --data", self.credit),
        }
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
            target: stages::Target::Presence,
        }
    }
}
