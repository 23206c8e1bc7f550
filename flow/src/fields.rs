//! Records as named fields in JSON, and back.

use std::io::Write;

use serde::Serialize;
use serde::ser::{SerializeMap, Serializer};
use serde_json::Value as Json;

use crate::{Encoding, Record, Reject, Schema, Type, Value, excerpt};

pub type Fields = serde_json::Map<String, Json>;

/// How much of a rejected input is kept.
const QUOTED: usize = 4096;

impl Reject {
    pub fn new(origin: impl Into<String>, reason: impl Into<String>, input: &[u8]) -> Self {
        let text = String::from_utf8_lossy(&input[..input.len().min(4 * QUOTED)]);
        Self { origin: origin.into(), reason: reason.into(), text: excerpt(&text, QUOTED).into() }
    }
}

impl Encoding {
    /// The fields of a message. One that is no object has the single field `value`.
    pub fn read(self, bytes: &[u8]) -> Result<Fields, String> {
        let json = match self {
            Self::Json => serde_json::from_slice(bytes).map_err(|cause| format!("the message is not JSON: {cause}"))?,
            Self::Cbor => ciborium::from_reader(bytes).map_err(|cause| format!("the message is not CBOR: {cause}"))?,
        };
        Ok(match json {
            Json::Object(fields) => fields,
            bare => Fields::from_iter([("value".into(), bare)]),
        })
    }

    pub fn write(self, fields: &impl Serialize) -> Vec<u8> {
        let mut bytes = Vec::with_capacity(256);
        let written = match self {
            Self::Json => serde_json::to_writer(&mut bytes, fields).is_ok(),
            Self::Cbor => ciborium::into_writer(fields, &mut bytes).is_ok(),
        };
        debug_assert!(written, "fields with text for keys always fit into memory");
        bytes
    }
}

/// A cell with its type.
struct Cell<'a>(&'a Value, Type);

impl Serialize for Cell<'_> {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        match self.0 {
            Value::Null => to.serialize_none(),
            Value::Flag(flag) => to.serialize_bool(*flag),
            Value::Integer(integer) => to.serialize_i64(*integer),
            Value::Number(number) => to.serialize_f64(*number),
            Value::Text(text) if self.1 == Type::Json => {
                serde_json::from_str::<Json>(text).unwrap_or_default().serialize(to)
            }
            Value::Text(text) => to.serialize_str(text),
            Value::Bytes(bytes) => to.serialize_bytes(bytes),
            Value::Vector(numbers) => numbers.serialize(to),
        }
    }
}

impl Value {
    pub fn to_json(&self, holds: Type) -> Json {
        serde_json::to_value(Cell(self, holds)).unwrap_or_default()
    }

    /// A cell of this type. A number may come as text, and anything plain may become text.
    pub fn from_json(json: &Json, holds: Type) -> Result<Self, String> {
        let number = || json.as_f64().or_else(|| json.as_str()?.trim().parse().ok().filter(|x: &f64| x.is_finite()));
        let whole = || number().filter(|x| x.fract() == 0.0 && x.abs() < 2f64.powi(53)).map(|x| x as i64);
        let value = match (json, holds) {
            (Json::Null, _) => Some(Self::Null),
            (_, Type::Json) | (Json::Bool(_) | Json::Number(_), Type::Text) => {
                Some(Self::Text(json.to_string().into()))
            }
            (Json::String(text), Type::Text) => Some(Self::Text(text.as_str().into())),
            (Json::Bool(flag), Type::Flag) => Some(Self::Flag(*flag)),
            (_, Type::Flag) => whole().filter(|x| (0..=1).contains(x)).map(|x| Self::Flag(x == 1)),
            (_, Type::Number) => number().map(Self::Number),
            (_, Type::Integer) => json.as_i64().or_else(whole).map(Self::Integer),
            _ => None,
        };
        value.ok_or_else(|| format!("`{}` is not of the type {holds}", excerpt(&json.to_string(), 40)))
    }
}

/// A record's known fields, and then its others.
struct Object<'a>(&'a Schema, &'a Record, Fields);

impl Serialize for Object<'_> {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        let Self(schema, record, rest) = self;
        let is_own = |name: &str| schema.keyed.as_ref().is_some_and(|key| [key, "time"].contains(&name));
        let mut others = rest.iter().filter(|(name, _)| schema.position(name).is_none() && !is_own(name));
        // Small CBOR decoders need to be told the length.
        let length = 2 * usize::from(schema.keyed.is_some()) + schema.known().len() + others.clone().count();
        let mut map = to.serialize_map(Some(length))?;
        if let Some(name) = &schema.keyed {
            map.serialize_entry(name, &record.key)?;
            map.serialize_entry("time", &record.time.timestamp())?;
        }
        for (column, value) in schema.known().iter().zip(&record.values) {
            map.serialize_entry(&column.name, &Cell(value, column.holds))?;
        }
        others.try_for_each(|(name, value)| map.serialize_entry(name, value))?;
        map.end()
    }
}

impl Schema {
    /// The bytes of a record that is nothing but a message.
    pub fn untouched<'a>(&self, record: &'a Record) -> Option<&'a [u8]> {
        if let ([Value::Bytes(bytes)], None) = (&record.values[..], &self.keyed) { Some(bytes) } else { None }
    }

    /// The fields of a record that the schema does not know.
    pub fn rest(&self, record: &Record) -> Result<Fields, String> {
        match (self.encoding(), record.values.last()) {
            (Some(encoding), Some(Value::Bytes(bytes))) => encoding.read(bytes),
            _ => Ok(Fields::new()),
        }
    }

    /// All fields of a record.
    pub fn fields(&self, record: &Record) -> Result<Fields, String> {
        let rest = self.rest(record)?;
        if self.known().is_empty() && self.keyed.is_none() {
            return Ok(rest);
        }
        match serde_json::to_value(Object(self, record, rest)) {
            Ok(Json::Object(fields)) => Ok(fields),
            _ => Err("it has no fields".into()),
        }
    }

    /// All fields of a record as one message.
    pub fn encode(&self, record: &Record, encoding: Encoding) -> Result<Vec<u8>, String> {
        Ok(encoding.write(&Object(self, record, self.rest(record)?)))
    }

    /// Adds all fields of a record to `text`, as a line of JSON.
    pub fn write_line(&self, record: &Record, text: &mut Vec<u8>) -> Result<(), String> {
        serde_json::to_writer(&mut *text, &Object(self, record, self.rest(record)?))
            .map_err(|cause| cause.to_string())?;
        writeln!(text).map_err(|cause| cause.to_string())
    }

    /// The cells of a record with these fields. Those that it neither knows nor has room for are left out.
    pub fn cells(&self, mut fields: Fields) -> Result<Vec<Value>, String> {
        let mut values = Vec::with_capacity(self.columns.len());
        for column in self.known() {
            let json = fields.shift_remove(&column.name).unwrap_or_default();
            values.push(Value::from_json(&json, column.holds).map_err(|why| format!("in `{}`, {why}", column.name))?);
        }
        values.extend(self.encoding().map(|encoding| Value::Bytes(encoding.write(&fields).into())));
        Ok(values)
    }

    /// The reject for a record of this schema.
    pub fn reject(&self, record: &Record, reason: impl Into<String>) -> Reject {
        let origin = format!("{} at {}", record.key, record.time);
        let text = match (self.untouched(record), self.encode(record, Encoding::Json), record.values.last()) {
            (Some(bytes), ..) => bytes.into(),
            (_, Err(_), Some(Value::Bytes(bytes))) => bytes.to_vec(),
            (_, encoded, _) => encoded.unwrap_or_default(),
        };
        Reject::new(origin.trim_start(), reason, &text)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::Time;

    #[test]
    fn known_fields_and_further_ones_come_back_as_they_were() {
        let fields = json!({ "n": 9007199254740993i64, "list": [1, { "a": null }], "other": "é\n" });
        for encoding in [Encoding::Json, Encoding::Cbor] {
            let schema = Schema::new([("n", Type::Integer), ("list", Type::Json), ("", Type::Message(encoding))]);
            let record = Record::new("k".into(), Time(0), schema.cells(fields.as_object().unwrap().clone()).unwrap());
            assert_eq!(Json::Object(schema.fields(&record).unwrap()), fields);
            assert_eq!(Json::Object(encoding.read(&schema.encode(&record, encoding).unwrap()).unwrap()), fields);
        }
    }

    #[test]
    fn a_value_is_converted_only_where_nothing_is_lost() {
        assert_eq!(Value::from_json(&json!(" 2.5"), Type::Number), Ok(Value::Number(2.5)));
        assert_eq!(Value::from_json(&json!(3.0), Type::Integer), Ok(Value::Integer(3)));
        for (json, holds) in [(json!(2.5), Type::Integer), (json!("NaN"), Type::Number), (json!(2), Type::Flag)] {
            assert!(Value::from_json(&json, holds).is_err());
        }
    }
}
