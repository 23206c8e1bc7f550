//! What a stage kind sees while the plan is made, and what it answers with.

use serde::Serialize;
use serde::de::DeserializeOwned;
use toml::Spanned;
use toml::de::{DeValue, ValueDeserializer};

use super::problem::suggest;
use super::{Host, Problems, Spot, Surroundings};
use crate::{Schema, Spread};

/// A named output of a stage.
#[derive(Clone, Debug)]
pub struct Port {
    pub(super) name: String,
    pub(super) schema: Schema,
    pub(super) split: bool,
    pub(super) kept: bool,
    pub(super) file: Option<std::path::PathBuf>,
}

impl Port {
    pub fn new(name: &str, schema: Schema) -> Self {
        Self { name: name.into(), schema, split: false, kept: false, file: None }
    }

    /// Gives each reader an outlet of its own, so that each can be sent something different.
    /// Split ports must be listed last.
    pub fn split(self) -> Self {
        Self { split: true, ..self }
    }

    /// Makes the port's records a result of the run.
    pub fn kept(self) -> Self {
        Self { kept: true, ..self }
    }

    /// For the lines of a file that the run's report needs. The port is read only if its stage is not on the hub, and
    /// then has its text appended to the file there. Like split ports, it must be listed last.
    pub fn filed(self, file: std::path::PathBuf) -> Self {
        Self { file: Some(file), ..self.split() }
    }
}

/// A source that a member brings along. It runs in the member's process, as a node of the same kind
/// with no inputs.
#[derive(Clone)]
pub struct Feed {
    pub settings: serde_json::Value,
    pub port: Port,
    /// Whether it is a [`Listener`](crate::Listener).
    pub live: bool,
    /// Whether it is one whose input can end.
    pub finite: bool,
}

/// One node that a stage's table expands to.
#[derive(Clone)]
pub struct Member {
    /// Its house or model, if the stage can have several members.
    pub name: Option<String>,
    pub settings: serde_json::Value,
    pub ports: Vec<Port>,
    /// They are its first inputs.
    pub feeds: Vec<Feed>,
    /// Whether the run goes on if this member keeps failing.
    pub dispensable: bool,
    /// Whether it has a process of its own, or shares its stage's with the other members.
    pub apart: bool,
    /// All that its state depends on. It keeps its state through an edit that leaves this as it is.
    pub basis: serde_json::Value,
    /// An input port whose records are given the time at which they arrive, so that merging never waits for them.
    pub unawaited: Option<&'static str>,
    /// Whether its inputs reach it as one.
    pub merged: bool,
    /// Whether it is itself a [`Listener`](crate::Listener).
    pub live: bool,
    /// Whether its home keeps its predictions and labels to itself. A plan is then refused unless this member, all that
    /// leads to it and all that reads from those run in that home.
    pub private: bool,
    pub spread: Spread,
}

impl Member {
    pub fn new(settings: &impl Serialize, ports: impl Into<Vec<Port>>) -> Self {
        let (settings, basis) = (serde_json::json!(settings), serde_json::Value::Null);
        Self {
            name: None,
            settings,
            ports: ports.into(),
            feeds: Vec::new(),
            dispensable: false,
            apart: true,
            basis,
            unawaited: None,
            merged: false,
            live: false,
            private: false,
            spread: Spread::ACROSS_KEYS,
        }
    }

    pub fn spread(self, spread: Spread) -> Self {
        Self { spread, ..self }
    }

    pub fn based_on(self, basis: impl Serialize) -> Self {
        Self { basis: serde_json::json!(basis), ..self }
    }
}

/// One stage's table, with what is known about its inputs.
pub struct Draft<'a, 'i> {
    pub stage: &'a str,
    /// Whether a listener that never ends lies behind its inputs.
    pub is_live: bool,
    pub surroundings: &'a Surroundings,
    /// The home that this copy of the stage is for.
    pub home: Option<&'a Host>,
    /// The homes of all its copies.
    pub(super) homes: &'a [&'a Host],
    pub(super) table: &'a Spanned<DeValue<'i>>,
    /// The table without the keys that every stage has.
    pub(super) settings: Spanned<DeValue<'i>>,
    /// Unknown if an earlier stage has problems.
    pub(super) inputs: Option<Vec<(String, Port)>>,
    pub(super) notes: &'a mut Vec<String>,
    /// An earlier stage of the same kind.
    pub twin: Option<&'a str>,
    pub(super) problems: &'a mut Problems,
}

impl<'i> Draft<'_, 'i> {
    /// The table as a `T`. Faulty keys are reported and fall back to their defaults, so that checking goes on.
    pub fn settings<T: DeserializeOwned>(&mut self) -> Option<T> {
        self.problems.read(&self.settings)
    }

    /// Like [`settings`](Self::settings) for these keys alone, which later calls no longer see.
    pub fn take<T: DeserializeOwned>(&mut self, keys: &[&str]) -> Option<T> {
        let mut taken = self.settings.clone();
        if let (DeValue::Table(taken), DeValue::Table(rest)) = (taken.get_mut(), self.settings.get_mut()) {
            *taken = keys.iter().filter_map(|key| rest.remove_entry(*key)).collect();
        }
        let read = self.problems.read(&taken);
        self.problems.taken_keys.extend(keys.iter().map(|key| key.to_string()));
        read
    }

    /// The table as written, for settings that need more than serde.
    pub fn table(&self) -> &Spanned<DeValue<'i>> {
        self.table
    }

    /// Like [`settings`](Self::settings), for a part of the table and a reader chosen at run time.
    pub fn read<T>(
        &mut self,
        value: &Spanned<DeValue<'i>>,
        read: impl Fn(ValueDeserializer<'i>) -> Result<T, toml::de::Error>,
    ) -> Option<T> {
        self.problems.read_with(value, read)
    }

    /// The schemas of the inputs from ports of this name.
    pub fn schemas(&self, port: &str) -> Option<Vec<Schema>> {
        Some(
            self.inputs
                .as_ref()?
                .iter()
                .filter(|(_, own)| own.name == port)
                .map(|(_, own)| own.schema.clone())
                .collect(),
        )
    }

    /// The name and the schema of every input.
    pub fn inputs(&self) -> Option<Vec<(String, Schema)>> {
        Some(self.inputs.as_ref()?.iter().map(|(name, port)| (name.clone(), port.schema.clone())).collect())
    }

    /// Tells the user of something that is no error.
    pub fn note(&mut self, note: impl Into<String>) {
        // Each copy of a stage has the same to say.
        self.notes.extend(Some(note.into()).filter(|note| !self.notes.contains(note)));
    }

    /// The schema of the one input from a port of this name, and what it says about its stream.
    pub fn only<T: DeserializeOwned>(&mut self, port: &str) -> Option<(Schema, T)> {
        let mut schemas = self.schemas(port)?;
        if schemas.len() > 1 {
            let message = format!("stage `{}` reads one stream of {port}, and is given {}", self.stage, schemas.len());
            self.problem(Spot::Value(&["inputs"]), message, "merge rows with an `aggregator` first");
        }
        let schema = schemas.pop()?;
        let about = schema.about.read().ok()?;
        Some((schema, about))
    }

    pub fn problem(&mut self, spot: Spot, message: impl Into<String>, hint: impl Into<String>) {
        self.problems.add(spot.locate(self.table), message, hint);
    }

    /// Reports that the value of `key` breaks `rule`, unless it `holds`.
    pub fn require(&mut self, holds: bool, key: &str, rule: &str) {
        if !holds {
            self.problem(Spot::Value(&[key]), format!("`{key}` must be {rule}"), "");
        }
    }

    /// Those of the stage's `houses` that this copy is for. Each must belong to one home, and each home have one.
    pub fn own_houses<T: AsRef<str>>(&mut self, houses: Vec<T>) -> Vec<T> {
        let Some(home) = self.home else { return houses };
        let key = if self.table.get_ref().get("host").is_some() { "host" } else { "per_home" };
        let owners = |house: &str| self.homes.iter().filter(|home| home.has(house)).map(|home| &home.name).collect();
        // The first copy checks for all.
        let checked = houses.iter().filter(|_| self.homes.first() == Some(&home)).map(T::as_ref);
        let stray = checked.map(|house| (house, owners(house))).find(|(_, owners): &(_, Vec<_>)| owners.len() != 1);
        let complaint = stray.map(|(house, owners)| match owners[..] {
            [first, second, ..] => format!("the house `{house}` belongs to both `{first}` and `{second}`"),
            _ => format!("the house `{house}` belongs to none of the homes that run this stage"),
        });
        let own: Vec<_> = houses.into_iter().filter(|house| home.has(house.as_ref())).collect();
        let lack = own.is_empty().then(|| format!("none of this stage's houses belongs to `{}`", home.name));
        if let Some(message) = complaint.or(lack) {
            self.problem(Spot::Value(&[key]), message, "see `houses` under [hosts]");
        }
        own
    }

    /// Reports this stage if it is not the first of its kind.
    pub fn require_single(&mut self) {
        if let Some(twin) = self.twin {
            let message = format!("a pipeline has one stage of this kind, and `{twin}` is one already");
            self.problem(Spot::Value(&["kind"]), message, "");
        }
    }

    /// Reports a name that is none of the `known` ones, and returns whether it was known.
    pub fn among(&mut self, spot: Spot, what: &str, given: &str, known: &[impl AsRef<str>]) -> bool {
        let is_known = known.iter().any(|name| name.as_ref() == given);
        if !is_known {
            self.problem(spot, format!("there is no {what} `{given}`"), suggest(given, known));
        }
        is_known
    }
}
