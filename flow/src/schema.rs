//! The shape of a port's records.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::JsonText;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Type {
    /// True or false.
    Flag,
    /// A whole number.
    Integer,
    Number,
    Text,
    /// A list or a nested object. The cell holds it as JSON text.
    Json,
    #[schemars(skip)]
    Bytes,
    /// This many `f32` values.
    #[schemars(skip)]
    Vector(usize),
    /// The fields that the plan does not know, as the bytes in which they came. It is always the last column.
    #[schemars(skip)]
    Message(Encoding),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Encoding {
    Json,
    Cbor,
}

impl fmt::Display for Type {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Flag => "flag",
            Self::Integer => "integer",
            Self::Number => "number",
            Self::Text => "text",
            Self::Json => "json",
            Self::Bytes => "bytes",
            Self::Vector(_) => "vector",
            Self::Message(_) => "any further fields",
        })
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Column {
    pub name: String,
    #[serde(rename = "type")]
    pub holds: Type,
}

/// The columns of a port. Any cell may be null.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Schema {
    pub columns: Vec<Column>,
    /// If a record's key and time are part of what a sink writes, the name of the key, such as `house`.
    pub keyed: Option<String>,
    /// What later stages need to know about the stream, such as its step. The engine only passes it on.
    pub about: JsonText,
}

impl Schema {
    pub fn new<N: Into<String>>(columns: impl IntoIterator<Item = (N, Type)>) -> Self {
        let columns = columns.into_iter().map(|(name, holds)| Column { name: name.into(), holds }).collect();
        Self { columns, ..Self::default() }
    }

    /// Whole messages, of which no field is known.
    pub fn message(encoding: Encoding) -> Self {
        Self::new([("message", Type::Message(encoding))])
    }

    /// Messages that a stage has written itself, each a line of JSON that no sink need check.
    pub fn sound_lines() -> Self {
        Self::message(Encoding::Json).about(&"sound lines")
    }

    /// What holds for its records when they are merged with those of `other`, which has the same columns.
    pub(crate) fn merged(self, other: &Self) -> Self {
        if self == Self::sound_lines() && *other != self { self.plain() } else { self }
    }

    pub fn about(self, about: &impl Serialize) -> Self {
        Self { about: serde_json::json!(about).into(), ..self }
    }

    pub fn keyed(self, name: &str) -> Self {
        Self { keyed: Some(name.into()), ..self }
    }

    /// How its last column holds further fields, if it does.
    pub fn encoding(&self) -> Option<Encoding> {
        if let Type::Message(encoding) = self.columns.last()?.holds { Some(encoding) } else { None }
    }

    /// The columns that hold one field each.
    pub fn known(&self) -> &[Column] {
        &self.columns[..self.columns.len() - usize::from(self.encoding().is_some())]
    }

    pub fn position(&self, name: &str) -> Option<usize> {
        self.known().iter().position(|column| column.name == name)
    }

    /// Adds a field after the known ones, and gives the place at which records must insert its cell.
    pub fn add(&mut self, name: &str, holds: Type) -> usize {
        let at = self.known().len();
        self.columns.insert(at, Column { name: name.into(), holds });
        at
    }

    /// The same fields with no promise about their meaning, for a stage that changes them.
    pub fn plain(&self) -> Self {
        Self { about: JsonText::default(), ..self.clone() }
    }
}

impl fmt::Display for Schema {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let known = self.known().iter().map(|Column { name, holds }| format!("{name}: {holds}"));
        let rest = self.encoding().map(|encoding| Type::Message(encoding).to_string());
        f.write_str(&known.chain(rest).collect::<Vec<_>>().join(", "))
    }
}
