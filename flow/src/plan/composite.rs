//! Graphs that are used as one stage. Each is replaced by its own stages, which are named `outer/inner`.

use std::collections::BTreeMap;
use std::ops::Range;
use std::path::{Path, PathBuf};

use serde::Deserialize;
use serde::de::IgnoredAny;
use toml::Spanned;
use toml::de::{DeTable, DeValue};

use super::problem::suggest;
use super::variables::{Item, Scope, Variables, entries, overlay};
use super::{Problems, Registry, Spot, Surroundings};

pub(super) const MAX_STAGES: usize = 1000;
const MAX_DEPTH: usize = 16;
/// What a composite's stages call the `inputs` of the stage that uses it.
const INPUT: &str = "input";

/// All that a composite's file says besides its stages.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Composite {
    pub description: String,
    /// The stages that others read when they name this one. The last by default.
    #[serde(default)]
    pub outputs: Vec<String>,
    /// The stage that gets every key which is neither a parameter nor a stage's name.
    pub main: Option<String>,
    #[serde(default)]
    pub parameters: BTreeMap<String, Parameter>,
    #[serde(rename = "stages")]
    _stages: BTreeMap<String, IgnoredAny>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Parameter {
    #[serde(default)]
    pub description: String,
    pub default: Option<toml::Value>,
}

/// The table of a stage that is no composite.
pub(super) struct Table {
    pub name: String,
    pub span: Range<usize>,
    pub item: Item,
}

impl Table {
    /// Its kind, which is by default its own name.
    pub fn kind(&self) -> (&str, Range<usize>) {
        let written = self.item.get_ref().get("kind").and_then(|kind| Some((kind.get_ref().as_str()?, kind.span())));
        written.unwrap_or((short(&self.name), self.span.clone()))
    }
}

/// A stage's name without those of the composites around it.
pub fn short(name: &str) -> &str {
    name.split_once('.').map_or(name, |(stage, _)| stage).rfind('/').map_or(name, |at| &name[at + 1..])
}

pub(super) fn check_name(name: &str, span: Range<usize>, problems: &mut Problems) {
    if !(1..=64).contains(&name.len()) || !name.chars().all(|c| c.is_alphanumeric() || "-_".contains(c)) {
        problems.add(span, format!("`{name}` cannot be a name"), "use up to 64 letters, digits, `-` and `_`");
    }
}

pub(super) struct Expansion<'a> {
    pub surroundings: &'a Surroundings,
    pub registry: &'a Registry,
    pub variables: Variables<'a>,
    pub libraries: Vec<PathBuf>,
    pub problems: &'a mut Problems,
    pub tables: Vec<Table>,
    /// Each composite's outputs.
    pub outputs: BTreeMap<String, Vec<String>>,
}

fn text(span: Range<usize>, text: String) -> Item {
    Spanned::new(span, DeValue::String(text.into()))
}

fn set(table: &mut Item, key: &str, value: Item) {
    let entry = (Spanned::new(value.span(), key.to_owned().into()), value);
    overlay(table, Spanned::new(table.span(), DeValue::Table(DeTable::from_iter([entry]))));
}

/// The names in a stage's `inputs` or `feedback`, rewritten for the whole pipeline.
fn qualify(wiring: &mut Item, rename: &impl Fn(&Item) -> Option<Vec<Item>>) {
    let only = |item: &mut Item| {
        if let Some([one]) = rename(item).as_deref() {
            *item = one.clone();
        }
    };
    match wiring.get_mut() {
        DeValue::Array(items) => {
            items.iter_mut().filter_map(|item| entries(item)?.get_mut("from")).for_each(only);
            *items = items.iter().flat_map(|item| rename(item).unwrap_or_else(|| vec![item.clone()])).collect();
        }
        DeValue::Table(named) => named.iter_mut().for_each(|(_, item)| only(item)),
        _ => {}
    }
}

impl Expansion<'_> {
    /// Adds the stages of a file in `folder`, each name after `prefix`.
    pub fn add(&mut self, stages: DeTable<'static>, prefix: &str, folder: &Path) {
        for (name, item) in stages {
            check_name(name.get_ref(), name.span(), self.problems);
            let table = Table { name: format!("{prefix}{}", name.get_ref()), span: name.span(), item };
            if self.tables.len() + self.outputs.len() >= MAX_STAGES || prefix.matches('/').count() > MAX_DEPTH {
                let message = format!("a pipeline has up to {MAX_STAGES} stages, in composites {MAX_DEPTH} deep");
                return self.problems.add(table.span, message, "does a composite use itself?");
            }
            match self.load(&table, folder) {
                Some((document, folder)) => drop(document.map(|document| self.expand(table, document, &folder))),
                None => self.tables.push(table),
            }
        }
    }

    /// If a stage is a composite: its document, unless that cannot be read, and its folder.
    fn load(&mut self, table: &Table, folder: &Path) -> Option<(Option<Item>, PathBuf)> {
        let (kind, span) = table.kind();
        if self.registry.find(kind).is_some() || !table.item.get_ref().is_table() {
            return None;
        }
        if let Some((_, text)) = self.registry.composites.iter().find(|(name, _)| *name == kind) {
            return Some((self.problems.parse(&format!("the built-in `{kind}`"), text.to_string()), folder.into()));
        }
        let read = self.surroundings.read;
        let (path, text) = if kind.ends_with(".toml") {
            (folder.join(kind), read(&folder.join(kind)))
        } else {
            let paths = self.libraries.iter().map(|library| library.join(format!("{kind}.toml")));
            let mut found = paths.map(|path| (path.clone(), read(&path)));
            found.find(|(_, text)| !text.as_ref().is_err_and(|cause| cause.kind() == std::io::ErrorKind::NotFound))?
        };
        let file = path.display().to_string();
        let text = text.map_err(|cause| self.problems.add(span, format!("cannot read {file}: {cause}"), "")).ok();
        Some((text.and_then(|text| self.problems.parse(&file, text)), path.parent().unwrap_or(folder).into()))
    }

    /// Takes the parameters out of the table that uses a composite.
    fn scope(&mut self, user: &mut Table, document: &Item, folder: &Path) -> Option<Scope> {
        let here = std::path::absolute(folder.join(".")).unwrap_or_default().display().to_string();
        let (mut scope, mut is_whole) = (Scope::from([("HERE".into(), text(user.span.clone(), here))]), true);
        let declared = document.get_ref().get("parameters").and_then(|parameters| parameters.get_ref().as_table());
        for (name, parameter) in declared.into_iter().flatten() {
            let mut usual = parameter.get_ref().get("default").cloned();
            let given = entries(&mut user.item)?.remove(name.get_ref().as_ref());
            if let Some(usual) = usual.as_mut().filter(|_| given.is_none()) {
                self.variables.apply(usual, &scope, self.problems);
            }
            match given.or(usual) {
                Some(value) => drop(scope.insert(name.get_ref().to_string(), value)),
                None => {
                    let hint = parameter.get_ref().get("description").and_then(|text| text.get_ref().as_str());
                    let message = format!("the key `{}` is missing", name.get_ref());
                    self.problems.add(user.span.clone(), message, hint.unwrap_or_default());
                    is_whole = false;
                }
            }
        }
        is_whole.then_some(scope)
    }

    fn expand(&mut self, mut user: Table, mut document: Item, folder: &Path) -> Option<()> {
        let Composite { outputs, main, parameters, .. } = self.problems.read(&document)?;
        let scope = self.scope(&mut user, &document, folder)?;
        let mut stages = entries(&mut document)?.remove("stages")?;
        self.variables.apply(&mut stages, &scope, self.problems);
        let (stages, own) = (entries(&mut stages)?, entries(&mut user.item)?);
        let names: Vec<_> = stages.keys().map(|name| name.get_ref().to_string()).collect();
        let outputs = if outputs.is_empty() { names.last().cloned().into_iter().collect() } else { outputs };
        for (key, name) in outputs.iter().map(|name| ("outputs", name)).chain(main.iter().map(|name| ("main", name))) {
            if !names.iter().any(|own| name.split('.').next() == Some(own)) {
                let span = Spot::Item(&[key], name).locate(&document);
                self.problems.add(span, format!("there is no stage `{name}`"), suggest(name, &names));
            }
        }

        let [_, inputs, process, record] = ["kind", "inputs", "process", "record"].map(|key| own.remove(key));
        let placement = ["host", "per_home"].map(|key| (key, own.remove(key)));
        for (_, stage) in stages.iter_mut() {
            match (entries(stage).and_then(|table| table.get_mut("process")), &process) {
                (_, Some(process)) => set(stage, "process", process.clone()),
                (Some(inner), None) => {
                    *inner =
                        text(inner.span(), format!("{}-{}", user.name.replace('/', "-"), inner.get_ref().as_str()?))
                }
                (None, None) => {}
            }
        }
        if let Some((record, first)) = record.zip(outputs.first().and_then(|name| stages.get_mut(name.as_str()))) {
            set(first, "record", record);
        }
        for (key, value) in std::mem::take(own) {
            let (name, is_table) = (key.get_ref().as_ref(), value.get_ref().is_table());
            match (stages.contains_key(name) && is_table, &main) {
                (true, _) => overlay(stages.get_mut(name)?, value),
                (false, Some(main)) => {
                    let stage = entries(stages.get_mut(main.as_str())?)?;
                    stage.remove(name);
                    stage.insert(key, value);
                }
                (false, None) => {
                    let known: Vec<_> = parameters.keys().chain(&names).collect();
                    self.problems.unknown_key(key.span(), name, &known);
                }
            }
        }

        for (_, stage) in stages.iter_mut() {
            // A stage that says `per_home` itself runs in the homes, unless it also names a host.
            let has = |key: &str| stage.get_ref().get(key).is_some();
            let is_own = |key: &str| has(key) || has("per_home");
            let inherited: Vec<_> = placement.iter().filter(|(key, _)| !is_own(key)).collect();
            inherited
                .into_iter()
                .for_each(|(key, value)| value.iter().for_each(|value| set(stage, key, value.clone())));
        }

        let is_used = std::cell::Cell::new(false);
        let rename = |item: &Item| {
            let name = item.get_ref().as_str()?;
            if names.iter().any(|own| name.split(['.', '/']).next() == Some(own)) {
                return Some(vec![text(item.span(), format!("{}/{name}", user.name))]);
            }
            let outer = match inputs.as_ref().map(Spanned::get_ref) {
                Some(DeValue::Table(named)) if name == INPUT => named.values().cloned().collect(),
                Some(DeValue::Table(named)) => vec![named.get(name)?.clone()],
                Some(DeValue::Array(items)) if name == INPUT => items.to_vec(),
                _ => (name == INPUT).then(Vec::new)?,
            };
            is_used.set(true);
            Some(outer)
        };
        for (_, stage) in stages.iter_mut() {
            for key in ["inputs", "feedback"] {
                entries(stage).and_then(|table| table.get_mut(key)).into_iter().for_each(|own| qualify(own, &rename));
            }
        }
        if let Some(inputs) = inputs.filter(|_| !is_used.get()) {
            self.problems.add(inputs.span(), format!("no stage of `{}` reads these inputs", user.name), "");
        }
        let prefix = format!("{}/", user.name);
        self.outputs.insert(user.name, outputs.iter().map(|name| format!("{prefix}{name}")).collect());
        self.add(std::mem::take(stages), &prefix, folder);
        Some(())
    }
}
