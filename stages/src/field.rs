//! Finds a field by its name once, and then in each record.

use flow::plan::Fault;
use flow::{Encoding, Fields, Record, Schema, Type, Value};
use serde_json::Value as Json;

#[derive(Clone, Debug, PartialEq)]
pub enum Field {
    Key,
    Time,
    Known(usize, Type),
    /// One that the plan does not know, and that a message may have.
    Further(String, Encoding),
}

/// One record's further fields, which are decoded when the first is needed.
#[derive(Default)]
pub struct Further(pub Option<Fields>);

impl Further {
    pub fn of(&mut self, record: &Record, encoding: Encoding) -> Result<&mut Fields, String> {
        let fields = match (self.0.take(), record.values.last()) {
            (Some(fields), _) => fields,
            (None, Some(Value::Bytes(bytes))) => encoding.read(bytes)?,
            (None, _) => Fields::new(),
        };
        Ok(self.0.insert(fields))
    }
}

impl Field {
    /// The field of this name. Unless a column has it, `key` and `time` are the record's own.
    pub fn find(name: &str, schema: &Schema) -> Option<Self> {
        match name {
            _ if schema.position(name).is_some() => Self::written(name, schema),
            "key" => Some(Self::Key),
            "time" => Some(Self::Time),
            _ => Self::written(name, schema),
        }
    }

    /// The field that a sink would write under this name.
    pub fn written(name: &str, schema: &Schema) -> Option<Self> {
        match (schema.position(name), &schema.keyed) {
            (Some(at), _) => Some(Self::Known(at, schema.columns[at].holds)),
            (None, Some(key)) if key == name => Some(Self::Key),
            (None, Some(_)) if name == "time" => Some(Self::Time),
            _ => schema.encoding().map(|encoding| Self::Further(name.into(), encoding)),
        }
    }

    /// Like [`find`](Self::find), for a name from the settings at `path`.
    pub fn named(path: &[&str], name: &str, schema: &Schema) -> Result<Self, Fault> {
        Self::find(name, schema).ok_or_else(|| Fault::no_field(path, name, schema).within(name, 0))
    }

    /// The type that an expression sees, in which a time is seconds since 1970.
    pub fn holds(&self) -> Type {
        match self {
            Self::Key => Type::Text,
            Self::Time => Type::Number,
            Self::Known(_, holds) => *holds,
            Self::Further(..) => Type::Json,
        }
    }

    /// A missing field is null.
    pub fn json(&self, record: &Record, further: &mut Further) -> Result<Json, String> {
        Ok(match self {
            Self::Key => record.key.as_str().into(),
            Self::Time => record.time.to_string().into(),
            Self::Known(at, holds) => record.values[*at].to_json(*holds),
            Self::Further(name, encoding) => further.of(record, *encoding)?.get(name).cloned().unwrap_or_default(),
        })
    }

    /// The field as text, which it must have.
    pub fn text(&self, name: &str, record: &Record, further: &mut Further) -> Result<String, String> {
        match self.json(record, further)? {
            Json::Null => Err(format!("it has no `{name}`")),
            Json::String(text) => Ok(text),
            other => Ok(other.to_string()),
        }
    }
}
