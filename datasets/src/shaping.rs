//! The settings by which any gateway turns readings into rows, wherever they come from.

use std::collections::{BTreeMap, BTreeSet};

use flow::Span;
use flow::plan::{Draft, Spot};
use jiff::tz::TimeZone;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use stages::gateway::Steps;
use stages::{FieldKind, MAX_FIELDS, Stream, Target};

use crate::GATEWAY;
use crate::mapping::{Channel, Field, Name, Names, slug};

#[derive(Clone, Deserialize, JsonSchema)]
#[serde(untagged, expecting = "`label` must be a name in quotes, a list of them, or a table with `name` and `from`")]
pub enum Label {
    From(Names),
    Field(Field),
}

/// As written. Whatever is left out follows from the data.
#[derive(Clone, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Shapes {
    /// The time between two rows, from `"1s"` to `"1d"`.
    pub step: Option<Span>,
    /// For how long a reading stands when no other follows, or `"forever"`.
    pub hold: Option<Span>,
    /// The same for a label that says "present". At most `hold`.
    pub presence_hold: Option<Span>,
    /// Where the houses are, such as `"Europe/Lisbon"`.
    pub timezone: Option<String>,
    /// The time zones of single houses.
    pub timezones: BTreeMap<String, String>,
    /// What is to be predicted. Of several sources, any that is on makes it so.
    pub label: Option<Label>,
    /// What the label is: `"presence"`, `"number"`, or one of some classes, as in `{ classes = [0, 1, 2] }`.
    pub target: Target,
    /// Quantities that people can change. A step holds their mean.
    pub readings: Vec<String>,
    /// What is on or off. A step is on if any of its values is.
    pub flags: Vec<String>,
    /// Totals that only grow, but for resets. A step holds their increase.
    pub counters: Vec<String>,
    /// Quantities per interval, such as the energy used. A step holds their sum.
    pub amounts: Vec<String>,
    /// Text, each with the states that get a flag of their own.
    pub states: BTreeMap<String, Vec<String>>,
    /// Further fields, written out in full.
    pub fields: Vec<Field>,
}

/// How rows are made. Its keys are those of [`Shapes`].
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Shaping {
    pub step: Span,
    pub hold: Span,
    pub presence_hold: Span,
    pub timezone: String,
    pub fields: Vec<Field>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub label: Option<Field>,
    pub target: Target,
}

impl Label {
    pub fn field(self) -> Field {
        match self {
            Self::Field(field) => field,
            Self::From(Names::One(name)) if !name.contains('*') => Field::of(&name, FieldKind::Flag),
            Self::From(from) => Field { name: "occupancy".into(), from, ..Field::default() },
        }
    }
}

impl Shapes {
    pub fn read(draft: &mut Draft) -> Option<Self> {
        let shapes: Self = draft.settings()?;
        let is_sound = shapes.step.is_none_or(|step| (Span::seconds(1)..=Span::days(1)).contains(&step));
        draft.require(is_sound, "step", "between \"1s\" and \"1d\"");
        let zones = shapes.timezones.values().map(|zone| ("timezones", zone));
        for (key, zone) in zones.chain(shapes.timezone.iter().map(|zone| ("timezone", zone))) {
            draft.require(TimeZone::get(zone).is_ok(), key, "named as in \"Europe/Lisbon\"");
        }
        is_sound.then_some(shapes)
    }

    /// The fields that are written down, in any of the ways.
    pub fn listed(&self) -> Vec<Field> {
        use FieldKind::{Amount, Counter, Flag, Reading};
        let lists =
            [(&self.readings, Reading), (&self.flags, Flag), (&self.counters, Counter), (&self.amounts, Amount)];
        let plain = lists.into_iter().flat_map(|(sources, kind)| sources.iter().map(move |own| Field::of(own, kind)));
        let states = self.states.iter().flat_map(|(source, states)| {
            states.iter().map(move |state| Field {
                name: slug(&format!("{} {state}", source.replace('*', " "))),
                is: Names::One(state.clone()),
                ..Field::of(source, Flag)
            })
        });
        let mut fields: Vec<_> = plain.chain(states).collect();
        // Different columns may come to the same name, which is only a fault in one that the user chose.
        let mut taken = BTreeSet::from(["", "house", "time", "filled"].map(String::from));
        taken.extend(self.fields.iter().cloned().chain(self.label.clone().map(Label::field)).map(|own| own.name));
        for field in &mut fields {
            let numbered = (2..).map(|number| format!("{}_{number}", field.name));
            let free = [field.name.clone()].into_iter().chain(numbered).find(|name| !taken.contains(name));
            field.name = free.unwrap_or_default();
            taken.insert(field.name.clone());
        }
        fields.into_iter().chain(self.fields.clone()).collect()
    }

    /// What is written, with `usual` for the rest.
    pub fn over(&self, draft: &mut Draft, usual: Shaping) -> Shaping {
        let (hold, label) = (self.hold.unwrap_or(usual.hold), self.label.clone().map(Label::field).or(usual.label));
        let label = label.map(|label| Field { kind: self.target.kind(label.kind), ..label });
        let is_label = |field: &Field| {
            label.as_ref().is_some_and(|label| field.sources().iter().all(|own| label.takes(&Name::column(own))))
        };
        let others = || usual.fields.into_iter().filter(|field| !is_label(field)).collect();
        let fields: Vec<_> = Some(self.listed()).filter(|listed| !listed.is_empty()).unwrap_or_else(others);
        draft.require(fields.len() <= MAX_FIELDS, "fields", "at most 1,000");
        let has_class = fields.iter().any(|field| field.kind == FieldKind::Class);
        draft.require(!has_class, "fields", "of another kind than `class`; text goes into `states`");
        let mut names = BTreeSet::from(["house", "time", "filled"]);
        for field in fields.iter().chain(&label) {
            if !names.insert(&field.name) {
                draft.problem(Spot::Value(&["fields"]), format!("the name `{}` is taken", field.name), "");
            }
            let is_plain = !field.invert && field.is.all().is_empty();
            draft.require(
                is_plain || field.kind == FieldKind::Flag,
                "fields",
                "flags where they have `invert` or `is`",
            );
        }
        if let Some(leak) = fields.iter().find(|field| is_label(field)) {
            let message = format!("the field `{}` is the label", leak.sources().join("`, `"));
            draft.problem(Spot::Value(&["label"]), message, "it would give the answer away");
        }
        let unlabelled = "to learn, `run` needs a `label`: the column or sensor that says whether someone is there";
        match (&label, draft.surroundings.runs) {
            (None, true) => draft.problem(Spot::Value(&["label"]), unlabelled, "`datasets export` works without"),
            (None, false) => draft.note(unlabelled),
            _ => {}
        }
        Shaping {
            step: self.step.unwrap_or(usual.step),
            hold,
            presence_hold: self.presence_hold.unwrap_or(if hold == Span::FOREVER { hold } else { usual.presence_hold }),
            timezone: self.timezone.clone().unwrap_or(usual.timezone),
            fields,
            label,
            target: self.target.clone(),
        }
    }

    /// One house's own shaping.
    pub fn of(&self, house: &str, all: &Shaping) -> Shaping {
        Shaping { timezone: self.zone(house, all), ..all.clone() }
    }

    pub fn zone(&self, house: &str, all: &Shaping) -> String {
        self.timezones.get(house).unwrap_or(&all.timezone).clone()
    }

    /// Reports the `timezones` of houses that are none of these.
    pub fn check_houses(&self, draft: &mut Draft, houses: &[impl AsRef<str>]) {
        self.timezones
            .keys()
            .for_each(|house| _ = draft.among(Spot::Key(&["timezones", house]), "house", house, houses));
    }
}

impl Shaping {
    /// The fields that values of this name feed. What feeds the label feeds nothing else.
    pub fn channels(&self, name: &Name) -> Vec<Channel> {
        if let Some(label) = self.label.as_ref().filter(|label| label.takes(name)) {
            return vec![label.channel(self.fields.len(), name).of_classes(self.target.spellings())];
        }
        let taking = self.fields.iter().enumerate().filter(|(_, field)| field.takes(name));
        taking.map(|(at, field)| field.channel(at, name)).collect()
    }

    /// The stream of these houses, and of any that the data names.
    pub fn stream(&self, houses: impl IntoIterator<Item = impl AsRef<str>>) -> Stream {
        Stream {
            step: self.step,
            fields: self.fields.iter().map(|field| (field.name.clone(), field.kind)).collect(),
            label: self.label.as_ref().map(|label| label.name.clone()).unwrap_or_default(),
            label_kind: self.label.as_ref().map_or(FieldKind::Flag, |label| self.target.kind(label.kind)),
            target: self.target.clone(),
            houses: houses.into_iter().map(|house| (house.as_ref().into(), self.timezone.clone())).collect(),
            zone: self.timezone.clone(),
            simulated: false,
            live: false,
            history: None,
            credits: Vec::new(),
            features: Vec::new(),
            horizon: Span::ZERO,
            every: Span::ZERO,
            recipe: vec![(GATEWAY.name.into(), serde_json::json!(self))],
        }
    }

    pub fn steps(&self) -> Steps {
        Steps::new(&self.stream([""; 0]), self.hold, self.presence_hold)
    }
}
