//! The shape of a port's records.

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Type {
    Flag,
    Integer,
    Number,
    Text,
    Bytes,
    /// This many `f32` values.
    Vector(usize),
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
    /// What later stages need to know about the stream, such as its step. The engine only passes it on.
    pub about: serde_json::Value,
}

impl Schema {
    pub fn new<N: Into<String>>(columns: impl IntoIterator<Item = (N, Type)>) -> Self {
        let columns = columns.into_iter().map(|(name, holds)| Column { name: name.into(), holds }).collect();
        Self { columns, about: serde_json::Value::Null }
    }

    pub fn about(self, about: &impl Serialize) -> Self {
        Self { about: serde_json::json!(about), ..self }
    }
}
