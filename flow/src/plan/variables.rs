//! `${NAME}` and `--set`: what a pipeline takes from outside its text.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};

use toml::Spanned;
use toml::de::{DeTable, DeValue};

use super::problem::moved;
use super::{Problems, Surroundings};

pub(super) type Item = Spanned<DeValue<'static>>;
/// A composite's parameters.
pub(super) type Scope = BTreeMap<String, Item>;

/// The keys of a pipeline besides its stages.
const TOP_KEYS: [&str; 8] =
    ["seed", "retention_mb", "backlog_mb", "mlflow", "libraries", "variables", "hosts", "stages"];
/// All that variables may add to a pipeline, since composites can double a value at each level.
const MOST_BYTES: usize = 16 << 20;

pub(super) struct Variables<'a> {
    surroundings: &'a Surroundings,
    given: Scope,
    /// Those of the pipeline's file of variables.
    filed: Scope,
    used: BTreeSet<String>,
    bytes: usize,
}

pub(super) fn entries(item: &mut Item) -> Option<&mut DeTable<'static>> {
    if let DeValue::Table(table) = item.get_mut() { Some(table) } else { None }
}

/// Lays `over` on `under`, table by table.
pub(super) fn overlay(under: &mut Item, over: Item) {
    let span = over.span();
    match (under.get_mut(), over.into_inner()) {
        (DeValue::Table(under), DeValue::Table(over)) => {
            for (key, value) in over {
                match under.get_mut(key.get_ref().as_ref()) {
                    Some(old) => overlay(old, value),
                    None => drop(under.insert(key, value)),
                }
            }
        }
        (_, over) => *under = Spanned::new(span, over),
    }
}

fn size(item: &Item) -> usize {
    match item.get_ref() {
        DeValue::String(text) => 64 + text.len(),
        DeValue::Array(items) => items.iter().map(size).sum::<usize>() + 64,
        DeValue::Table(table) => table.values().map(size).sum::<usize>() + 64,
        _ => 64,
    }
}

/// Notes what a text means if its setting takes none.
fn note_type(item: &Item, problems: &mut Problems) {
    let Some(text) = item.get_ref().as_str() else { return };
    if let Ok(typed) = DeValue::parse(text.to_owned().leak()).map(|typed| moved(typed, &|_| item.span())) {
        problems.typed.extend(Some(typed).filter(|typed| !typed.get_ref().is_str()));
    }
}

impl<'a> Variables<'a> {
    /// Applies each `--set` to the `document`, and keeps those that name a variable.
    pub fn new(surroundings: &'a Surroundings, document: &mut Item, problems: &mut Problems) -> Self {
        let mut given = Scope::new();
        for (key, value) in &surroundings.settings {
            let is_written_out = value.starts_with(['[', '{', '"']) && DeValue::parse(value).is_ok();
            let value = if is_written_out { value.clone() } else { toml::Value::from(value.as_str()).to_string() };
            let Some(mut setting) = problems.parse("--set", format!("{key} = {value}")) else { continue };
            let inner = |item: &Item| item.get_ref().as_table()?.values().next().cloned();
            let leaf = std::iter::successors(inner(&setting), inner).last();
            leaf.iter().filter(|_| !is_written_out).for_each(|leaf| note_type(leaf, problems));
            let first = key.split('.').next().unwrap_or_default();
            if TOP_KEYS.contains(&first) {
                overlay(document, setting);
            } else if first == key {
                given.extend(entries(&mut setting).and_then(|table| Some((key.clone(), table.remove(first)?))));
            } else if let Some(stages) = entries(document).and_then(|table| table.get_mut("stages")) {
                overlay(stages, setting);
            }
        }
        Self { surroundings, given, filed: Scope::new(), used: BTreeSet::new(), bytes: 0 }
    }

    /// Reads the file that the `document` names as its `variables`. Gives nothing if that fails.
    pub fn read_file(&mut self, document: &mut Item, problems: &mut Problems) -> Option<()> {
        let Some(mut name) = entries(document)?.get("variables").cloned() else { return Some(()) };
        self.apply(&mut name, &Scope::new(), problems);
        let Some(path) = name.get_ref().as_str().map(|name| self.surroundings.folder.join(name)) else {
            return Some(());
        };
        let (file, text) = (path.display().to_string(), (self.surroundings.read)(&path));
        let text = text.map_err(|cause| problems.add(name.span(), format!("cannot read {file}: {cause}"), "")).ok()?;
        let table = std::mem::take(entries(&mut problems.parse(&file, text)?)?);
        self.filed.extend(table.into_iter().map(|(name, value)| (name.get_ref().to_string(), value)));
        Some(())
    }

    /// A variable's value. One from the environment has no span of its own.
    fn find(&mut self, name: &str, scope: &Scope) -> Option<Result<Item, String>> {
        self.used.extend((!scope.contains_key(name)).then(|| name.into()));
        let own = scope.get(name).or(self.given.get(name)).or(self.filed.get(name)).cloned().map(Ok);
        let outside = || (self.surroundings.variable)(name).filter(|value| !value.is_empty()).map(Err);
        own.or_else(outside).inspect(|found| self.bytes += found.as_ref().map_or_else(String::len, size))
    }

    /// A string with its variables filled in. If it is nothing but a parameter, it becomes that, of whatever type.
    fn fill_in(&mut self, text: &str, scope: &Scope) -> Result<Result<Item, String>, (String, String)> {
        let (mut filled, mut rest) = (String::new(), text);
        while let Some((before, after)) = rest.split_once("${") {
            if let Some(before) = before.strip_suffix('$') {
                (filled, rest) = (filled + before + "${", after);
                continue;
            }
            let unclosed = || ("a `${` is never closed".into(), "write `$${` for these letters themselves".into());
            let (inside, after) = after.split_once('}').ok_or_else(unclosed)?;
            let (name, usual) = inside.split_once(":-").map_or((inside, None), |(name, usual)| (name, Some(usual)));
            let unset = || {
                let hint = format!("set it in the environment, or give --set {name}=VALUE");
                (format!("the variable `{name}` is not set"), hint)
            };
            let value = match self.find(name, scope).or(usual.map(|usual| Err(usual.into()))).ok_or_else(unset)? {
                _ if self.bytes > MOST_BYTES => return Err(("the variables add over 16 MB".into(), String::new())),
                Ok(whole) if inside.len() + 3 == text.len() => return Ok(Ok(whole)),
                Ok(item) => match item.into_inner() {
                    DeValue::String(text) => text.into(),
                    DeValue::Integer(integer) => integer.to_string(),
                    DeValue::Float(number) => number.to_string(),
                    DeValue::Boolean(flag) => flag.to_string(),
                    other => {
                        return Err((
                            format!("`{name}` is of the type {}", other.type_str()),
                            "which fits into no text".into(),
                        ));
                    }
                },
                Err(text) => text,
            };
            (filled, rest) = (filled + before + &value, after);
        }
        Ok(Err(filled + rest))
    }

    /// Fills in the variables of every string and key.
    pub fn apply(&mut self, item: &mut Item, scope: &Scope, problems: &mut Problems) {
        let span = item.span();
        match item.get_mut() {
            DeValue::Array(items) => items.iter_mut().for_each(|inner| self.apply(inner, scope, problems)),
            DeValue::Table(table) => {
                for (key, mut inner) in std::mem::take(table) {
                    let mut name = Spanned::new(key.span(), DeValue::String(key.get_ref().clone()));
                    [&mut name, &mut inner].into_iter().for_each(|item| self.apply(item, scope, problems));
                    let name = name.get_ref().as_str().map_or(key.get_ref().clone(), |name| name.to_owned().into());
                    table.insert(Spanned::new(key.span(), name), inner);
                }
            }
            DeValue::String(text) if text.contains("${") => match self.fill_in(text, scope) {
                Ok(Ok(whole)) => *item = whole,
                Ok(Err(filled)) => {
                    *text = Cow::Owned(filled);
                    note_type(item, problems);
                }
                Err((message, hint)) => problems.add(span, message, hint),
            },
            _ => {}
        }
    }

    pub fn report_unused(&self, problems: &mut Problems) {
        for (name, value) in self.given.iter().filter(|(name, _)| !self.used.contains(*name)) {
            let hint = format!("a stage's key is set as STAGE.{name}");
            problems.add(value.span(), format!("the pipeline has no variable `{name}`"), hint);
        }
    }
}
