//! Values on their way into a column and out of it.

use std::borrow::Cow;
use std::fmt;
use std::hash::{Hash, Hasher};

use datasets::Shallow;
use flow::{Record, Schema, Time, Type, Value, excerpt};
use jiff::tz::TimeZone;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value as Json;

/// Up to here, a number holds every whole value exactly.
const EXACT: u64 = 1 << 53;

/// What a column holds, whatever its database calls the type.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Class {
    Flag,
    Integer,
    Number,
    Text,
    Json,
    /// A moment. It is read from a date and time, in UTC unless it has an offset, or from a count since 1970.
    Time,
    Bytes,
    /// A number of 32 bits.
    #[serde(skip)]
    Single,
    /// A number that travels as its digits.
    #[serde(skip)]
    Decimal,
    /// The database reads it from text, as it does a UUID.
    #[serde(skip)]
    Other,
    /// A column of SQLite without a type.
    #[serde(skip)]
    Any,
}

impl Class {
    pub fn of(holds: Type) -> Self {
        match holds {
            Type::Flag => Self::Flag,
            Type::Integer => Self::Integer,
            Type::Number => Self::Number,
            Type::Text => Self::Text,
            Type::Bytes => Self::Bytes,
            Type::Json | Type::Vector(_) | Type::Message(_) => Self::Json,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Cell<'a> {
    Null,
    Flag(bool),
    Integer(i64),
    Number(f64),
    Text(Cow<'a, str>),
    Json(Cow<'a, str>),
    Bytes(Cow<'a, [u8]>),
    Time(Time),
}

/// No cell holds NaN on its way into a table.
impl Eq for Cell<'_> {}

impl Hash for Cell<'_> {
    fn hash<H: Hasher>(&self, state: &mut H) {
        match self {
            Self::Null => {}
            Self::Flag(flag) => flag.hash(state),
            Self::Integer(integer) | Self::Time(Time(integer)) => integer.hash(state),
            // The sum makes one zero of the two.
            Self::Number(number) => (number + 0.0).to_bits().hash(state),
            Self::Text(text) | Self::Json(text) => text.hash(state),
            Self::Bytes(bytes) => bytes.hash(state),
        }
    }
}

impl fmt::Display for Cell<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Text(text) | Self::Json(text) => f.write_str(text),
            Self::Time(time) => time.fmt(f),
            other => other.to_json(Class::Any).fmt(f),
        }
    }
}

impl<'a> From<&'a str> for Cell<'a> {
    fn from(text: &'a str) -> Self {
        Self::Text(text.into())
    }
}

impl From<Json> for Cell<'_> {
    fn from(json: Json) -> Self {
        Shallow::deserialize(json).map_or(Self::Null, Self::from)
    }
}

impl<'a> From<Shallow<'a>> for Cell<'a> {
    #[inline]
    fn from(json: Shallow<'a>) -> Self {
        match json {
            Shallow::Null => Self::Null,
            Shallow::Flag(flag) => Self::Flag(flag),
            Shallow::Integer(integer) => Self::Integer(integer),
            Shallow::Huge(integer) => Self::Text(integer.to_string().into()),
            Shallow::Number(number) => Self::Number(number),
            Shallow::Text(text) => Self::Text(text),
            Shallow::Nested(text) => Self::Json(text.into()),
        }
    }
}

impl<'a> Cell<'a> {
    fn of(value: &'a Value, holds: Type) -> Self {
        match value {
            Value::Flag(flag) => Self::Flag(*flag),
            Value::Integer(integer) => Self::Integer(*integer),
            Value::Number(number) if number.is_finite() => Self::Number(*number),
            Value::Null | Value::Number(_) => Self::Null,
            Value::Text(text) if holds == Type::Json => Self::Json(Cow::Borrowed(text)),
            Value::Text(text) => Self::Text(Cow::Borrowed(text)),
            Value::Bytes(bytes) => Self::Bytes(Cow::Borrowed(bytes)),
            Value::Vector(_) => value.to_json(holds).into(),
        }
    }

    /// The column for a field that first shows this value. Devices write 21.0 as `21`, so that is no integer.
    pub fn class(&self) -> Option<Class> {
        Some(match self {
            Self::Null => return None,
            Self::Flag(_) => Class::Flag,
            Self::Integer(integer) if integer.unsigned_abs() > EXACT => Class::Integer,
            Self::Integer(_) | Self::Number(_) => Class::Number,
            Self::Text(_) => Class::Text,
            Self::Json(_) => Class::Json,
            Self::Bytes(_) => Class::Bytes,
            Self::Time(_) => Class::Time,
        })
    }

    /// The value as a column of this class takes it, if nothing is lost.
    pub fn convert(self, class: Class) -> Result<Self, String> {
        let plain = |holds| match Value::from_json(&self.to_json(Class::Any), holds) {
            Ok(Value::Flag(flag)) => Some(Self::Flag(flag)),
            Ok(Value::Integer(integer)) => Some(Self::Integer(integer)),
            Ok(Value::Number(number)) => Some(Self::Number(number)),
            _ => None,
        };
        let (converted, expected) = match (&self, class) {
            (Self::Null, _)
            | (_, Class::Any)
            | (Self::Flag(_), Class::Flag)
            | (Self::Integer(_), Class::Integer)
            | (Self::Number(_), Class::Number | Class::Single)
            | (Self::Text(_), Class::Text | Class::Other)
            | (Self::Json(_), Class::Json)
            | (Self::Bytes(_), Class::Bytes)
            | (Self::Time(_), Class::Time) => return Ok(self),
            (Self::Bytes(bytes), Class::Text | Class::Other) => {
                (str::from_utf8(bytes).ok().map(|text| Self::Text(text.to_owned().into())), "text")
            }
            (_, Class::Text | Class::Other) => return Ok(Self::Text(self.to_string().into())),
            (_, Class::Json) => return Ok(Self::Json(self.to_json(Class::Any).to_string().into())),
            (Self::Text(text), Class::Bytes) => return Ok(Self::Bytes(text.as_bytes().to_vec().into())),
            (_, Class::Bytes) => (serde_json::from_str(&self.to_string()).ok().map(Self::Bytes), "bytes"),
            (Self::Flag(flag), Class::Integer | Class::Number | Class::Single | Class::Decimal) => {
                return Self::Integer(i64::from(*flag)).convert(class);
            }
            (Self::Integer(integer), Class::Number | Class::Single) => {
                let is_exact = *integer as f64 as i128 == i128::from(*integer);
                (is_exact.then_some(Self::Number(*integer as f64)), "a number that its column holds exactly")
            }
            (_, Class::Number | Class::Single) => (plain(Type::Number), "a number"),
            (_, Class::Decimal) => (plain(Type::Number).map(|_| Self::Text(self.to_string().into())), "a number"),
            (_, Class::Integer) => {
                let written = self.to_string().trim().parse().ok().map(Self::Integer);
                (written.or_else(|| plain(Type::Integer)), "a whole number")
            }
            (_, Class::Flag) => (self.to_string().parse().ok().map(Self::Flag).or(plain(Type::Flag)), "true or false"),
            (_, Class::Time) => return datasets::read_time(&self.to_string(), &TimeZone::UTC, None).map(Self::Time),
        };
        converted.ok_or_else(|| format!("`{}` is not {expected}", excerpt(&self.to_string(), 40)))
    }

    /// What a value means that was read from a column of this class.
    pub fn to_json(&self, class: Class) -> Json {
        match (self, class) {
            (Self::Null, _) => Json::Null,
            (Self::Flag(flag), _) => (*flag).into(),
            (Self::Integer(bit @ (0 | 1)), Class::Flag) => (*bit == 1).into(),
            (Self::Integer(integer), _) => (*integer).into(),
            (Self::Number(number), Class::Single) => (*number as f32).to_string().parse::<f64>().ok().into(),
            (Self::Number(number), _) => (*number).into(),
            (Self::Json(text), _) | (Self::Text(text), Class::Json) => {
                serde_json::from_str(text).unwrap_or_else(|_| text.as_ref().into())
            }
            (Self::Text(text), Class::Decimal) => {
                // More digits than a number holds stay text.
                let digits = text.trim_matches(['-', '0', '.']).bytes().filter(u8::is_ascii_digit).count();
                let number = text.parse::<serde_json::Number>().ok().filter(|number| !number.is_f64() || digits <= 17);
                number.map_or_else(|| text.as_ref().into(), Json::Number)
            }
            (Self::Text(text), Class::Time) => {
                self.clone().convert(class).map_or_else(|_| text.as_ref().into(), |time| time.to_json(class))
            }
            (Self::Text(text), Class::Bytes) => text.as_bytes().into(),
            (Self::Text(text), _) => text.as_ref().into(),
            (Self::Bytes(bytes), _) => bytes.as_ref().into(),
            (Self::Time(time), _) => time.to_string().into(),
        }
    }

    /// Bytes from a database that does not say whether they are text.
    pub fn text_or_bytes(bytes: Vec<u8>) -> Self {
        String::from_utf8(bytes)
            .map_or_else(|error| Self::Bytes(error.into_bytes().into()), |text| Self::Text(text.into()))
    }

    /// Whether a query's answer is yes.
    pub fn is_true(&self) -> bool {
        matches!(self, Self::Flag(true) | Self::Integer(1))
    }

    pub fn weight(&self) -> usize {
        match self {
            Self::Text(text) | Self::Json(text) => text.len() + 8,
            Self::Bytes(bytes) => bytes.len() + 8,
            _ => 12,
        }
    }
}

/// A time as MySQL and SQLite write it, in UTC. Such texts sort as their times do.
pub fn civil(time: Time) -> String {
    time.timestamp().strftime("%Y-%m-%d %H:%M:%S%.f").to_string()
}

/// A field of a record. It has a class if the plan knows it.
pub struct Named<'a> {
    pub name: Cow<'a, str>,
    pub cell: Cell<'a>,
    pub class: Option<Class>,
}

/// Puts all fields of a record into `fields`. Those of a JSON message borrow from it, which saves most of the work.
pub fn fields_of<'a>(schema: &'a Schema, record: &'a Record, fields: &mut Vec<Named<'a>>) -> Result<(), String> {
    let known = |name: &'a str, cell, class| Named { name: name.into(), cell, class: Some(class) };
    fields.clear();
    if let Some(name) = &schema.keyed {
        fields.push(known(name, record.key.as_str().into(), Class::Text));
        fields.push(known("time", Cell::Time(record.time), Class::Time));
    }
    let cells = schema.known().iter().zip(&record.values);
    fields.extend(cells.map(|(own, value)| known(&own.name, Cell::of(value, own.holds), Class::of(own.holds))));
    let planned = fields.len();
    // The fields that the plan knows prevail.
    let add = |fields: &mut Vec<Named<'a>>, name: Cow<'a, str>, cell: Cell<'a>| {
        if fields[..planned].iter().all(|known| known.name != name) {
            fields.push(Named { name, cell, class: None });
        }
    };
    if let (Some(flow::Encoding::Json), Some(Value::Bytes(bytes))) = (schema.encoding(), record.values.last()) {
        let mut json = serde_json::Deserializer::from_slice(bytes);
        if Shallow::entries(&mut json, |name, value| add(fields, name, value.into())).and_then(|()| json.end()).is_ok()
        {
            return Ok(());
        }
        fields.truncate(planned);
    }
    schema.rest(record)?.into_iter().for_each(|(name, json)| add(fields, name.into(), json.into()));
    Ok(())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_value_goes_into_a_column_only_if_nothing_is_lost() {
        let convert = |json: Json, class| Cell::from(json).convert(class).map(|cell| cell.to_json(class));
        for (given, class, stored) in [
            (json!(21), Class::Number, json!(21.0)),
            (json!("9007199254740993"), Class::Integer, json!(9007199254740993i64)),
            (json!(true), Class::Integer, json!(1)),
            (json!(2.5), Class::Text, json!("2.5")),
            (json!("on"), Class::Json, json!("on")),
            (json!([1, 255]), Class::Bytes, json!([1, 255])),
            (json!(1594598735.25), Class::Time, json!("2020-07-13T00:05:35.25Z")),
            (json!("2020-07-13 02:05:35+02:00"), Class::Time, json!("2020-07-13T00:05:35Z")),
            (json!("0.123456789012345678901"), Class::Decimal, json!("0.123456789012345678901")),
            (json!(u64::MAX), Class::Decimal, json!(u64::MAX)),
        ] {
            assert_eq!(convert(given, class), Ok(stored));
        }
        for (given, class) in [
            (json!(9007199254740993i64), Class::Number),
            (json!(2.5), Class::Integer),
            (json!("unavailable"), Class::Number),
            (json!("NaN"), Class::Decimal),
            (json!(2), Class::Flag),
            (json!(17), Class::Time),
        ] {
            assert!(convert(given.clone(), class).is_err(), "{given}");
        }
    }
}
