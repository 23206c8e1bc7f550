//! The short way to define a kind: one function that checks its settings against its inputs and makes the operator.

use std::fmt::Display;
use std::path::{Path, PathBuf};

use schemars::JsonSchema;
use serde::Serialize;
use serde::de::DeserializeOwned;
use toml::de::DeValue;

use super::problem::suggest;
use super::wires::WIRING_KEYS;
use super::{ANY, Draft, Feed, Kind, Member, Opening, Port, Spot, Surroundings};
use crate::stage::Running;
use crate::{Error, Listener, Operator, Schema, Seed, Spread};

/// What a kind does with its `inputs`.
#[derive(Clone, Copy, PartialEq)]
pub enum Takes {
    Nothing,
    /// They must have the same fields, and reach it as one input, in time order.
    Merged,
    /// Each keeps its own fields and index.
    Apart,
}

/// The settings of a kind. Their doc comments are its reference.
pub trait Blueprint: Serialize + DeserializeOwned + JsonSchema {
    const NAME: &'static str;
    const TAKES: Takes = Takes::Merged;
    /// The keys that only say how an outside system is reached. The stage's state holds through an edit of them.
    const ACCESS: &[&str] = &[];

    /// Fills in what depends on the surroundings, such as the columns of a file. It is called once, for the plan.
    fn settle(&mut self, _: &Surroundings) -> Result<(), Fault> {
        Ok(())
    }

    /// How the stage can have `replicas`.
    fn spread(&self) -> Spread {
        Spread::ACROSS_KEYS
    }

    /// It is called for the plan and again at each start, so it must not touch the outside yet.
    fn build(self, site: &mut Site) -> Result<Operator, Fault>;
}

/// What is wrong with a stage's settings, and where.
#[derive(Debug)]
pub struct Fault {
    path: Vec<String>,
    /// The text at that path, and a byte in it.
    within: Option<(String, usize)>,
    pub message: String,
    pub(super) hint: String,
}

impl Fault {
    pub fn at(path: &[&str], message: impl Display) -> Self {
        let path = path.iter().map(|key| key.to_string()).collect();
        Self { path, within: None, message: message.to_string(), hint: String::new() }
    }

    /// Fails with the `rule` that the value of `key` must follow, unless it `holds`.
    pub fn unless(holds: bool, key: &str, rule: &str) -> Result<(), Self> {
        if holds { Ok(()) } else { Err(Self::at(&[key], format!("`{key}` must be {rule}"))) }
    }

    pub fn within(self, text: &str, offset: usize) -> Self {
        Self { within: Some((text.into(), offset)), ..self }
    }

    /// The byte of its text at which it is.
    pub fn offset(&self) -> Option<usize> {
        self.within.as_ref().map(|(_, offset)| *offset)
    }

    pub fn hint(self, hint: impl Into<String>) -> Self {
        Self { hint: hint.into(), ..self }
    }

    /// For `what` this build cannot do, since it lacks a cargo feature.
    pub fn needs_feature(path: &[&str], what: &str, feature: &str) -> Self {
        Self::at(path, format!("{what} needs the feature `{feature}`, which this build lacks"))
            .hint(format!("in the source folder of mlflow-iot, run `cargo install --path . --features {feature}`"))
    }

    pub fn no_field(path: &[&str], name: &str, schema: &Schema) -> Self {
        let known: Vec<_> = schema.known().iter().map(|column| &column.name).collect();
        Self::at(path, format!("there is no field `{name}`")).hint(suggest(name, &known))
    }
}

/// A stage's place in the graph: what it reads, and what it will send.
pub struct Site<'a> {
    /// Each with its name, which is that of the stage behind it unless `inputs` is a table.
    pub inputs: Vec<(String, Schema)>,
    /// Whether its records come from a source that never ends, and so have the time of their arrival.
    pub is_live: bool,
    /// The pipeline's. While the plan is being made, it is 0.
    pub seed: Seed,
    folder: &'a Path,
    former: &'a [serde_json::Value],
    ports: Vec<Port>,
    feed: Option<(Schema, Operator)>,
}

impl Site<'_> {
    /// The fields of the first input, or of all if they are merged.
    pub fn input(&self) -> Schema {
        self.inputs.first().map(|(_, schema)| schema.clone()).unwrap_or_default()
    }

    /// Adds the usual port. A stage that adds none is a sink.
    pub fn output(&mut self, schema: Schema) {
        self.port("out", schema);
    }

    /// Adds a port, whose index is the number of those before it.
    pub fn port(&mut self, name: &str, schema: Schema) {
        self.ports.push(Port::new(name, schema));
    }

    /// Has a listener's records journalled, and then given to the stage as its input.
    pub fn listen(&mut self, schema: Schema, listener: impl Listener + 'static) {
        self.feed = Some((schema, Operator::listener(listener)));
    }

    /// The settings that its listener had before the last few edits, without their secrets.
    pub fn former<T: DeserializeOwned>(&self) -> impl Iterator<Item = T> {
        self.former.iter().filter_map(|settings| T::deserialize(settings).ok())
    }

    /// A path from the settings, which starts at the pipeline's folder.
    pub fn path(&self, path: impl AsRef<Path>) -> PathBuf {
        self.folder.join(path)
    }
}

impl Kind {
    pub const fn of<B: Blueprint>() -> Self {
        let kind = Self::new::<B>(B::NAME, plan::<B>, open::<B>);
        if matches!(B::TAKES, Takes::Nothing) { kind } else { kind.reads(&[ANY]) }
    }
}

impl Draft<'_, '_> {
    /// Like [`settings`](Self::settings), and refuses other keys even if `T` has flattened parts, as serde cannot.
    pub fn described_settings<T: DeserializeOwned + JsonSchema>(&mut self) -> Option<T> {
        self.refuse_other_keys(&T::json_schema(&mut Default::default()));
        self.settings()
    }

    fn refuse_other_keys(&mut self, settings: &schemars::Schema) {
        let is_open = settings.get("additionalProperties").is_some_and(|others| others != false);
        if is_open || ["oneOf", "anyOf", "allOf", "$ref"].iter().any(|word| settings.get(*word).is_some()) {
            return;
        }
        let listed = settings.get("properties").and_then(|keys| keys.as_object()).into_iter().flatten();
        let known: Vec<&str> = listed.map(|(key, _)| key.as_str()).collect();
        let DeValue::Table(table) = self.settings.get_mut() else { return };
        let unknown: Vec<_> = table.keys().filter(|key| !known.contains(&key.get_ref().as_ref())).cloned().collect();
        for key in unknown {
            self.problems.unknown_key(key.span(), key.get_ref(), &[&known[..], &WIRING_KEYS].concat());
            table.remove(key.get_ref().as_ref());
        }
    }

    pub fn fault(&mut self, Fault { path, within, message, hint }: Fault) {
        let span = Spot::Value(&path.iter().map(String::as_str).collect::<Vec<_>>()).locate(self.table);
        let span = within.map_or(span.clone(), |(text, offset)| self.problems.within(span, &text, offset));
        self.problems.add(span, message, hint);
    }
}

fn is_finite(operator: &Operator) -> Option<bool> {
    if let Running::Journal(Some(listener)) = &operator.0 { Some(listener.is_finite()) } else { None }
}

fn plan<B: Blueprint>(draft: &mut Draft) -> Option<Vec<Member>> {
    let mut blueprint: B = draft.described_settings()?;
    blueprint.settle(draft.surroundings).map_err(|fault| draft.fault(fault)).ok()?;
    let mut inputs = draft.inputs()?;
    if B::TAKES == Takes::Merged {
        let (first, schema) = inputs.first()?;
        if let Some((other, unlike)) = inputs.iter().find(|(_, other)| other.columns != schema.columns) {
            let message = format!("`{first}` sends ({schema}), but `{other}` sends ({unlike})");
            draft.fault(Fault::at(&["inputs"], message).hint("make them alike with `select` or `map`, or `join` them"));
            return None;
        }
        inputs = vec![(first.clone(), inputs.iter().map(|(_, own)| own).fold(schema.clone(), Schema::merged))];
    }
    let (settings, spread) = (serde_json::json!(blueprint), blueprint.spread());
    let mut essential = settings.clone();
    essential.as_object_mut().into_iter().for_each(|keys| keys.retain(|key, _| !B::ACCESS.contains(&key.as_str())));
    let basis = serde_json::json!([essential, inputs.iter().map(|(_, schema)| &schema.columns).collect::<Vec<_>>()]);
    let mut site = Site {
        inputs,
        is_live: draft.is_live,
        seed: Seed(0),
        folder: &draft.surroundings.folder,
        former: &[],
        ports: Vec::new(),
        feed: None,
    };
    let operator = blueprint.build(&mut site).map_err(|fault| draft.fault(fault)).ok()?;
    let feed = site.feed.map(|(schema, listener)| Feed {
        settings: settings.clone(),
        port: Port::new("messages", schema),
        live: true,
        finite: is_finite(&listener) == Some(true),
    });
    let (merged, live) = (B::TAKES == Takes::Merged, is_finite(&operator).is_some());
    Some(vec![Member {
        feeds: feed.into_iter().collect(),
        merged,
        live,
        basis,
        spread,
        ..Member::new(&settings, site.ports)
    }])
}

fn open<B: Blueprint>(opening: &Opening) -> Result<Operator, Error> {
    let Opening { plan, node, .. } = opening;
    let schemas = node.inputs.iter().map(|input| plan.brings(input).schema.clone());
    let inputs = node.labels.iter().cloned().zip(schemas).collect();
    let before = plan.leading_to(&node.inputs.iter().map(|input| input.from).collect::<Vec<_>>());
    let is_live = before.iter().any(|own| plan.nodes[*own].live && !plan.nodes[*own].finite);
    let mut site = Site {
        inputs,
        is_live,
        seed: Seed(plan.seed),
        folder: &plan.local.folder,
        former: plan.former.get(&node.name).map_or(&[], Vec::as_slice),
        ports: Vec::new(),
        feed: None,
    };
    let operator = opening.settings::<B>()?.build(&mut site).map_err(|fault| Error::failed(fault.message))?;
    Ok(site.feed.filter(|_| node.helper).map_or(operator, |(_, listener)| listener))
}
