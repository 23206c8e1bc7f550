//! The settings by which any gateway turns readings into rows, wherever they come from.

use std::collections::{BTreeMap, BTreeSet};

use flow::plan::{Draft, Spot};
use flow::{Key, Span, Value};
use jiff::tz::TimeZone;
use serde::{Deserialize, Serialize};
use stages::gateway::Gateway;
use stages::{FieldKind, MAX_FIELDS, Stream};

use crate::mapping::{Field, read_keys};
use crate::{Dataset, GATEWAY, cell};

/// In a replay, each house is a process with a connection of its own.
pub(crate) const MAX_HOUSES: usize = 250;
/// Between two readings, a gateway sends at most this many rows.
const MAX_HELD_STEPS: f64 = 100_000.0;
const USUAL_STEP: Span = Span::minutes(1);

/// As written. Whatever is left out follows from the data set.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Shapes {
    step: Option<Span>,
    /// For how long a reading stands when no other follows.
    hold: Option<Span>,
    /// The same for a label that says "present".
    presence_hold: Option<Span>,
    timezone: Option<String>,
    /// The time zones of single houses.
    timezones: BTreeMap<String, String>,
    fields: Option<Vec<Field>>,
    label: Option<Field>,
}

/// How one house's rows are made. Its keys are those of [`Shapes`].
#[derive(Clone, Serialize, Deserialize)]
pub struct Shaping {
    pub step: Span,
    pub hold: Span,
    presence_hold: Span,
    pub timezone: String,
    fields: Vec<Field>,
    label: Field,
}

fn check_fields(draft: &mut Draft, fields: &[Field], label: &Field) {
    draft.require((1..=MAX_FIELDS).contains(&fields.len()), "fields", "a list of 1 to 1,000 fields");
    let mut names = BTreeSet::from(["house", "time", "filled"]);
    for field in fields.iter().chain([label]) {
        if !names.insert(&field.name) {
            draft.problem(Spot::Value(&["fields"]), format!("the name `{}` is taken", field.name), "");
        }
        draft.require(!field.invert || field.kind == FieldKind::Flag, "fields", "flags where they are inverted");
    }
    if let Some(leak) = fields.iter().find(|field| cell::is_named(field.source(), label.source())) {
        draft.problem(
            Spot::Value(&["fields"]),
            format!("the field `{}` is the label", leak.name),
            "it would give the answer away",
        );
    }
}

impl Shapes {
    pub fn read(draft: &mut Draft) -> Option<Self> {
        let shapes: Self = draft.settings()?;
        let step = shapes.step.unwrap_or(USUAL_STEP);
        draft.require((Span::seconds(1)..=Span::days(1)).contains(&step), "step", "between \"1s\" and \"1d\"");
        draft.require(shapes.hold.is_none_or(|hold| hold.per(step) <= MAX_HELD_STEPS), "hold", "at most 100,000 steps");
        let zones = shapes.timezones.values().map(|zone| ("timezones", zone));
        for (key, zone) in zones.chain(shapes.timezone.iter().map(|zone| ("timezone", zone))) {
            draft.require(TimeZone::get(zone).is_ok(), key, "named as in \"Europe/Lisbon\"");
        }
        Some(shapes)
    }

    /// The shaping of each of these houses, up to the limit.
    pub fn of<'a>(
        self,
        draft: &mut Draft,
        dataset: &Dataset,
        houses: impl Iterator<Item = &'a String>,
    ) -> Vec<Shaping> {
        let houses: Vec<_> = houses.collect();
        if houses.len() > MAX_HOUSES {
            draft.problem(
                Spot::Value(&["data"]),
                format!("{} houses exceed the limit of {MAX_HOUSES}", houses.len()),
                "",
            );
        }
        for house in self.timezones.keys() {
            draft.among(Spot::Key(&["timezones", house]), "house", house, &houses);
        }
        let usual = Shaping {
            step: self.step.unwrap_or(USUAL_STEP),
            hold: self.hold.unwrap_or(dataset.hold()),
            presence_hold: self.presence_hold.unwrap_or(Span::minutes(10)),
            timezone: self.timezone.unwrap_or(dataset.zone.into()),
            fields: self.fields.unwrap_or_else(|| dataset.fields()),
            label: Field { kind: FieldKind::Flag, ..self.label.unwrap_or_else(|| dataset.label()) },
        };
        check_fields(draft, &usual.fields, &usual.label);
        let shaping = |house: &String| Shaping {
            timezone: self.timezones.get(house).unwrap_or(&usual.timezone).clone(),
            ..usual.clone()
        };
        houses.into_iter().take(MAX_HOUSES).map(shaping).collect()
    }
}

impl Shaping {
    pub(crate) fn columns(&self) -> Vec<Field> {
        self.fields.iter().chain([&self.label]).cloned().collect()
    }

    pub fn stream(&self, house: &str) -> Stream {
        Stream {
            step: self.step,
            fields: self.fields.iter().map(|field| (field.name.clone(), field.kind)).collect(),
            label: self.label.name.clone(),
            houses: [(house.into(), self.timezone.clone())].into(),
            simulated: false,
            live: false,
            credits: Vec::new(),
            features: Vec::new(),
            horizon: Span::ZERO,
            recipe: vec![(GATEWAY.name.into(), serde_json::json!(self))],
        }
    }

    pub fn gateway(&self, house: Key) -> Gateway {
        Gateway::new(house.clone(), &self.stream(house.as_str()), self.hold, self.presence_hold)
    }

    /// The cells of a reading, from a sensor's JSON message.
    pub fn read(&self, message: &serde_json::Value) -> Result<Vec<Value>, String> {
        read_keys(message, &self.columns(), false)
    }
}
