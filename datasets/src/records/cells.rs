//! The rows of any file as named, typed cells.

use std::borrow::Cow;
use std::path::Path;

use flow::{Reject, Type, Value};
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::Value as Json;

use crate::Shallow;
use crate::cell::{self, Decimal};
use crate::table::Part;

#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) enum Cell<'a> {
    #[default]
    Null,
    Flag(bool),
    Integer(i64),
    Number(f64),
    Text(#[serde(borrow)] Cow<'a, str>),
    /// As JSON text.
    Nested(#[serde(borrow)] Cow<'a, str>),
    /// From a table that has no types.
    Written(&'a str),
}

pub(super) type Cells<'a> = [(Cow<'a, str>, Cell<'a>)];

/// Digits with a leading zero, or with more of them than a number holds, are a code.
fn digits(text: &str) -> Option<Cell<'_>> {
    let bare = text.strip_prefix('-').unwrap_or(text);
    let is_whole = !bare.is_empty() && bare.bytes().all(|byte| byte.is_ascii_digit());
    let integer = || text.parse().ok().filter(|_| bare.len() == 1 || !bare.starts_with('0'));
    is_whole.then(|| integer().map_or(Cell::Text(text.into()), Cell::Integer))
}

impl<'a> Cell<'a> {
    /// What it holds, going by itself alone.
    #[inline]
    pub fn typed(&'a self, mark: Decimal) -> Cow<'a, Self> {
        let Self::Written(text) = *self else { return Cow::Borrowed(self) };
        let other = || match cell::quantity(text, mark) {
            Some((number, "")) => Self::Number(number),
            _ if cell::is_blank(text) => Self::Null,
            _ if cell::is_one_of(text, &["true", "false"]) => Self::Flag(text.len() == 4),
            _ => Self::Text(text.into()),
        };
        Cow::Owned(digits(text).or_else(|| cell::plain(text, mark).map(Self::Number)).unwrap_or_else(other))
    }

    pub fn holds(&self) -> Option<Type> {
        Some(match self {
            Self::Null => return None,
            Self::Flag(_) => Type::Flag,
            Self::Integer(_) => Type::Integer,
            Self::Number(_) => Type::Number,
            Self::Text(_) | Self::Written(_) => Type::Text,
            Self::Nested(_) => Type::Json,
        })
    }

    pub fn text(&self) -> Cow<'_, str> {
        match self {
            Self::Null => "".into(),
            Self::Text(text) | Self::Nested(text) => Cow::Borrowed(text),
            Self::Written(text) => Cow::Borrowed(text),
            Self::Flag(flag) => flag.to_string().into(),
            Self::Integer(integer) => integer.to_string().into(),
            Self::Number(number) => number.to_string().into(),
        }
    }

    pub fn json(&self) -> Json {
        match self {
            Self::Null => Json::Null,
            Self::Flag(flag) => (*flag).into(),
            Self::Integer(integer) => (*integer).into(),
            Self::Number(number) => (*number).into(),
            Self::Nested(text) => serde_json::from_str(text).unwrap_or_default(),
            Self::Text(_) | Self::Written(_) => self.text().into(),
        }
    }

    /// Itself, for a column of this type.
    #[inline]
    pub fn fitted(&'a self, holds: Type, mark: Decimal) -> Result<Cow<'a, Self>, String> {
        let typed = match (self, holds) {
            (Self::Written(text), Type::Text) if !text.is_empty() => Cow::Owned(Self::Text((*text).into())),
            _ => self.typed(mark),
        };
        if typed.holds().is_none_or(|own| own == holds) {
            return Ok(typed);
        }
        let json = match (self, &*typed, holds) {
            (_, Self::Integer(integer), Type::Number) => return Ok(Cow::Owned(Self::Number(*integer as f64))),
            (Self::Written(text), _, Type::Json) => serde_json::from_str(text).unwrap_or_else(|_| typed.json()),
            (_, Self::Text(text), Type::Flag) => cell::flag(text).map_or_else(|| typed.json(), Json::from),
            _ => typed.json(),
        };
        Ok(Cow::Owned(match Value::from_json(&json, holds)? {
            Value::Flag(flag) => Self::Flag(flag),
            Value::Integer(integer) => Self::Integer(integer),
            Value::Number(number) => Self::Number(number),
            other => other.text().map_or(Self::Null, |text| Self::Text(text.to_owned().into())),
        }))
    }

    #[inline]
    pub fn value(self) -> Value {
        match self {
            Self::Null => Value::Null,
            Self::Flag(flag) => Value::Flag(flag),
            Self::Integer(integer) => Value::Integer(integer),
            Self::Number(number) => Value::Number(number),
            Self::Text(_) | Self::Nested(_) | Self::Written(_) => Value::Text((*self.text()).into()),
        }
    }
}

impl<'a> From<Shallow<'a>> for Cell<'a> {
    #[inline]
    fn from(json: Shallow<'a>) -> Self {
        match json {
            Shallow::Null => Self::Null,
            Shallow::Flag(flag) => Self::Flag(flag),
            Shallow::Integer(integer) => Self::Integer(integer),
            Shallow::Huge(integer) => Self::Nested(integer.to_string().into()),
            Shallow::Number(number) => Self::Number(number),
            Shallow::Text(text) => Self::Text(text),
            Shallow::Nested(text) => Self::Nested(text.into()),
        }
    }
}

/// Puts an object's entries in the place of the `cells`.
fn fill<'a, D: Deserializer<'a>>(cells: &mut Vec<(Cow<'a, str>, Cell<'a>)>, object: D) -> Result<(), D::Error> {
    cells.clear();
    Shallow::entries(object, |name, value| cells.push((name, value.into())))
}

/// An empty list with the memory of another, which may have borrowed from something else.
fn reused<'a>(mut cells: Vec<(Cow<str>, Cell)>) -> Vec<(Cow<'a, str>, Cell<'a>)> {
    cells.clear();
    cells.into_iter().map(|_| Default::default()).collect()
}

/// Visits each row, and gives the rejects: the rows that cannot be read, and the faults that `visit` adds to its list.
pub(super) fn each(part: &Part, path: &Path, mut visit: impl FnMut(&Cells, &mut Vec<String>)) -> Vec<Reject> {
    let (mut rejects, mut faults) = (Vec::new(), Vec::new());
    match part {
        Part::Cells(block) => {
            let mut spare = Vec::new();
            block.each(|row| {
                let mut cells = reused(std::mem::take(&mut spare));
                match row.cells {
                    Ok(own) => {
                        let named = block.headings.iter().zip(own).filter(|(name, _)| !name.is_empty());
                        cells.extend(named.map(|(name, text)| (name.into(), Cell::Written(text))));
                        visit(&cells, &mut faults);
                    }
                    Err(reason) => faults.push(reason.into()),
                }
                spare = reused(cells);
                rejects.extend(faults.drain(..).map(|reason| row.reject(path, reason)));
            });
        }
        Part::Objects(objects) => {
            let mut cells = Vec::new();
            for (line, object) in objects {
                let mut from = object.plain().map(serde_json::Deserializer::from_str);
                if from.as_mut().is_some_and(|from| fill(&mut cells, &mut *from).and(from.end()).is_ok()) {
                    visit(&cells, &mut faults);
                } else {
                    let read = object.json().and_then(|json| {
                        let mut cells = Vec::new();
                        fill(&mut cells, &*json).map_err(|cause| cause.to_string())?;
                        visit(&cells, &mut faults);
                        Ok(())
                    });
                    faults.extend(read.err());
                }
                let reject = |reason| Reject::new(format!("{}:{line}", path.display()), reason, &object.text());
                rejects.extend(faults.drain(..).map(reject));
            }
        }
    }
    rejects
}

/// The text of a field, or of one within a nested object, such as `data.ts`. It is empty if there is none.
#[inline]
pub(super) fn text_of<'a>(cells: &'a Cells, name: &str) -> Cow<'a, str> {
    let find = |name: &str| {
        let exact = cells.iter().find(|(own, _)| own == name);
        exact.or_else(|| cells.iter().find(|(own, _)| cell::is_named(own, name))).map(|(_, cell)| cell)
    };
    let within = || {
        let (outer, path) = name.split_once('.')?;
        let outer = find(outer)?.json();
        let found = path.split('.').try_fold(&outer, |json, key| json.get(key))?;
        Some(Cell::from(Shallow::deserialize(found).ok()?).text().into_owned().into())
    };
    find(name).map(Cell::text).or_else(within).unwrap_or_default()
}
