//! What each stream of the presence pipeline says about itself in the plan.

use std::collections::BTreeMap;

use flow::{Error, Key, Schema, Span, Type};
use jiff::tz::TimeZone;
use serde::{Deserialize, Serialize};

/// The most fields that a row may have.
pub const MAX_FIELDS: usize = 1000;

/// What a field measures, which decides how it is combined within a step and which features it gets.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum FieldKind {
    /// A quantity that people in the house can change. A step holds its mean.
    #[default]
    Reading,
    /// A quantity that they cannot, such as the weather. A step holds its mean.
    Context,
    /// On or off. A step is on if it was on at any moment.
    Flag,
    /// A total that only grows. A step holds its last value.
    Counter,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Stream {
    pub step: Span,
    pub fields: Vec<(String, FieldKind)>,
    pub label: String,
    /// Each house with the name of its time zone.
    pub houses: BTreeMap<Key, String>,
    pub simulated: bool,
    /// Whether its times follow the clock, so that no stage may wait for a round.
    pub live: bool,
    /// To be shown with any result on this data.
    pub credits: Vec<String>,
    /// The names of the features, once they have been made.
    pub features: Vec<String>,
    /// How far ahead of its row a prediction looks.
    pub horizon: Span,
    /// The kind and settings of each stage that shaped the stream, so that a saved model can do so again.
    pub recipe: Vec<(String, serde_json::Value)>,
}

impl Stream {
    /// The schema of rows: the fields, then the label.
    pub fn rows(&self) -> Schema {
        let holds = |kind| if kind == FieldKind::Flag { Type::Flag } else { Type::Number };
        let fields = self.fields.iter().map(|(name, kind)| (name, holds(*kind)));
        Schema::new(fields.chain([(&self.label, Type::Flag)])).about(self)
    }

    /// The schema of a port whose records each hold one packed message.
    pub(crate) fn messages(&self) -> Schema {
        Schema::new([("message", Type::Bytes)]).about(self)
    }

    /// What the meaning of its records depends on, which its houses and their topics are no part of.
    pub fn basis(&self) -> serde_json::Value {
        let mapping = self.recipe.first().map(|(_, gateway)| [&gateway["fields"], &gateway["label"]]);
        serde_json::json!([self.step, mapping, self.features, self.horizon])
    }

    /// The stream after a stage of this kind.
    pub(crate) fn through(mut self, kind: &str, settings: &impl Serialize) -> Self {
        self.recipe.push((kind.into(), serde_json::json!(settings)));
        self
    }

    pub fn zones(&self) -> Result<BTreeMap<Key, TimeZone>, Error> {
        self.houses
            .iter()
            .map(|(house, zone)| Ok((house.clone(), TimeZone::get(zone).map_err(Error::failed)?)))
            .collect()
    }
}

/// The state of one key, made on first use. The key is cloned only then.
pub(crate) fn state_of<'a, T: Default>(states: &'a mut BTreeMap<Key, T>, key: &Key) -> &'a mut T {
    if !states.contains_key(key) {
        states.insert(key.clone(), T::default());
    }
    states.get_mut(key).expect("it was just inserted")
}
