//! Lays records out in the fixed columns that CSV and Parquet need.

use std::borrow::Cow;
use std::io::Write;

use flow::{Column, Encoding, Record, Schema, Type, Value};
use serde_json::Value as Json;

/// Holds, as JSON, the fields that have no column of their own.
const OTHERS: &str = "other_fields";
const MAX_FURTHER: usize = 1000;

/// Keeps a spreadsheet from taking text for a formula.
pub(super) fn inert(text: &str) -> Cow<'_, str> {
    if text.starts_with(['=', '+', '-', '@', '\t', '\r']) { format!("'{text}").into() } else { text.into() }
}

fn type_of(json: &Json) -> Option<Type> {
    Some(match json {
        Json::Null => return None,
        Json::Bool(_) => Type::Flag,
        Json::Number(number) if number.is_i64() => Type::Integer,
        Json::Number(number) if number.is_f64() => Type::Number,
        Json::String(_) => Type::Text,
        _ => Type::Json,
    })
}

#[derive(Clone)]
pub struct Columns {
    pub schema: Schema,
    /// Whether a record's time is written. With a key, it always is.
    pub is_timed: bool,
    /// For the fields that the schema does not know. One without a type takes any value.
    pub(crate) further: Vec<(String, Option<Type>)>,
    pub(crate) has_others: bool,
}

impl Columns {
    pub fn of(schema: Schema) -> Self {
        Self { is_timed: schema.keyed.is_some(), schema, further: Vec::new(), has_others: false }
    }

    /// Makes room for the further fields of a record.
    pub fn widen(&mut self, record: &Record) {
        for (at, (name, json)) in self.schema.rest(record).unwrap_or_default().into_iter().enumerate() {
            let usual = self.further.get(at).filter(|(own, _)| *own == name).map(|_| at);
            match usual.or_else(|| self.further.iter().position(|(own, _)| *own == name)) {
                Some(at) => {
                    self.further[at].1 = match (self.further[at].1, type_of(&json)) {
                        (one, other) if one == other || one.is_none() || other.is_none() => one.or(other),
                        (Some(Type::Integer | Type::Number), Some(Type::Integer | Type::Number)) => Some(Type::Number),
                        _ => Some(Type::Json),
                    };
                }
                None if self.schema.position(&name).is_some() => {}
                None if self.further.len() >= MAX_FURTHER || self.leading().chain([OTHERS]).any(|own| own == name) => {
                    self.has_others = true;
                }
                None => self.further.push((name, type_of(&json))),
            }
        }
    }

    /// The names of the key and the time, as far as they are written.
    pub(super) fn leading(&self) -> impl Iterator<Item = &str> {
        self.schema.keyed.as_deref().into_iter().chain(self.is_timed.then_some("time"))
    }

    /// Those that follow the key and the time.
    pub fn own(&self) -> Vec<Column> {
        let further = self.further.iter().map(|(name, holds)| (name.as_str(), holds.unwrap_or(Type::Text)));
        let further = Schema::new(further.chain(self.has_others.then_some((OTHERS, Type::Json))));
        [self.schema.known(), &further.columns].concat()
    }

    /// A record with a cell for each of the [own](Self::own) columns.
    pub fn fit<'a>(&self, record: &'a Record) -> Result<Cow<'a, Record>, String> {
        if self.schema.encoding().is_none() {
            return Ok(Cow::Borrowed(record));
        }
        let (mut rest, mut values) = (self.schema.rest(record)?, record.values[..self.schema.known().len()].to_vec());
        for (name, holds) in &self.further {
            let json = rest.swap_remove(name).unwrap_or_default();
            values.push(Value::from_json(&json, holds.or(type_of(&json)).unwrap_or(Type::Text))?);
        }
        rest.retain(|name, _| self.schema.position(name).is_none());
        rest.sort_keys();
        let others = || Value::Text(String::from_utf8_lossy(&Encoding::Json.write(&rest)).into());
        values.extend(self.has_others.then(|| if rest.is_empty() { Value::Null } else { others() }));
        Ok(Cow::Owned(Record::new(record.key.clone(), record.time, values)))
    }

    pub(crate) fn write_header(&self, to: &mut csv::Writer<impl Write>) -> csv::Result<()> {
        let own = self.own();
        to.write_record(self.leading().chain(own.iter().map(|own| &*own.name)).map(|name| inert(name).into_owned()))
    }

    /// Writes a record that has been [fitted](Self::fit). `flags` are the words for off and on.
    pub(crate) fn write_row(
        &self,
        row: &Record,
        flags: [&str; 2],
        to: &mut csv::Writer<impl Write>,
    ) -> csv::Result<()> {
        if self.schema.keyed.is_some() {
            to.write_field(&*inert(row.key.as_str()))?;
        }
        if self.is_timed {
            to.write_field(row.time.to_string())?;
        }
        let mut text = Vec::with_capacity(32);
        for value in &row.values {
            text.clear();
            match value {
                Value::Null => {}
                Value::Flag(flag) => text.extend(flags[usize::from(*flag)].as_bytes()),
                Value::Integer(integer) => write!(text, "{integer}")?,
                Value::Number(number) => write!(text, "{number}")?,
                Value::Text(own) => text.extend(inert(own).as_bytes()),
                Value::Bytes(bytes) => bytes.iter().try_for_each(|byte| write!(text, "{byte:02x}"))?,
                Value::Vector(numbers) => text = Encoding::Json.write(numbers),
            }
            to.write_field(&text)?;
        }
        to.write_record(None::<&[u8]>)
    }
}
