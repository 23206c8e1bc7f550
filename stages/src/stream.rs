//! What each stream of the presence pipeline says about itself in the plan.

use std::collections::BTreeMap;

use flow::{Error, Key, Schema, Span, Type};
use jiff::tz::TimeZone;
use serde::{Deserialize, Serialize};

use crate::Target;

/// The most fields that a row may have.
pub const MAX_FIELDS: usize = 1000;

/// What a field measures, which decides how it is combined within a step and which features it gets.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum FieldKind {
    /// A quantity that people in the house can change. A step holds its mean.
    #[default]
    Reading,
    /// A quantity that they cannot, such as the weather. A step holds its mean.
    Context,
    /// On or off. A step is on if it was on at any moment.
    Flag,
    /// A total that only grows, but for resets. A step holds its increase.
    Counter,
    /// A quantity per interval, such as the energy used. A step holds its sum.
    Amount,
    /// A label that is one of several classes. A step holds the last.
    #[schemars(skip)]
    Class,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Stream {
    pub step: Span,
    pub fields: Vec<(String, FieldKind)>,
    /// Empty if the data has none.
    pub label: String,
    pub label_kind: FieldKind,
    pub target: Target,
    /// Each house that the plan knows, with the name of its time zone.
    pub houses: BTreeMap<Key, String>,
    /// The time zone of any other.
    pub zone: String,
    pub simulated: bool,
    /// Whether its times follow the clock, so that no stage may wait for a round.
    pub live: bool,
    /// The files from which a live stream starts.
    pub history: Option<std::path::PathBuf>,
    /// To be shown with any result on this data.
    pub credits: Vec<String>,
    /// The names of the features, once they have been made.
    pub features: Vec<String>,
    /// How far ahead of its row a prediction looks.
    pub horizon: Span,
    /// The time between two rounds, once a batcher has set one.
    pub every: Span,
    /// The kind and settings of each stage that shaped the stream, so that a saved model can do so again.
    pub recipe: Vec<(String, serde_json::Value)>,
}

impl Stream {
    /// The schema of rows: the fields, then the label.
    pub fn rows(&self) -> Schema {
        let holds = |kind| if kind == FieldKind::Flag { Type::Flag } else { Type::Number };
        let fields = self.fields.iter().map(|(name, kind)| (name, holds(*kind)));
        Schema::new(fields.chain([(&self.label, self.target.holds())])).keyed("house").about(self)
    }

    /// The schema of a port whose records each hold one packed message.
    pub(crate) fn messages(&self) -> Schema {
        Schema::new([("message", Type::Bytes)]).about(self)
    }

    /// What the meaning of its records depends on, which its houses and their topics are no part of.
    pub fn basis(&self) -> serde_json::Value {
        let mapping =
            self.recipe.first().map(|(_, gateway)| [&gateway["fields"], &gateway["label"], &gateway["target"]]);
        serde_json::json!([self.step, mapping, self.features, self.horizon, self.history])
    }

    /// The name of the feature that holds the latest label, in the forecast of a number.
    pub(crate) fn anchor_name(&self) -> Option<String> {
        (self.target == Target::Number && self.horizon > Span::ZERO).then(|| format!("{}.latest", self.label))
    }

    /// The place of that feature. Models learn the change from it, so that one which knows nothing expects none.
    pub(crate) fn anchor(&self) -> Option<usize> {
        let name = self.anchor_name()?;
        self.features.iter().rposition(|feature| *feature == name)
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
