//! What flows between stages.

use std::borrow::Borrow;
use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::{Error, Stamp, Time};

/// What a record is about, usually a house. Stages keep their state per key.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Key(Arc<str>);

impl Key {
    #[inline]
    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// The key as one harmless path component. Different keys give different names.
    pub fn file_name(&self) -> String {
        let mut name = String::new();
        for (at, letter) in self.0.char_indices() {
            if letter.is_alphanumeric() || "-_".contains(letter) || (letter == '.' && at > 0) {
                name.push(letter);
            } else {
                name.extend(letter.to_string().bytes().map(|byte| format!("%{byte:02X}")));
            }
        }
        name
    }
}

impl From<&str> for Key {
    fn from(name: &str) -> Self {
        Self(name.into())
    }
}

impl From<Arc<str>> for Key {
    fn from(name: Arc<str>) -> Self {
        Self(name)
    }
}

impl From<&Key> for Value {
    fn from(key: &Key) -> Self {
        Self::Text(key.0.clone())
    }
}

/// The state of one key, made on first use. The key is cloned only then.
pub fn state_of<'a, T: Default>(states: &'a mut BTreeMap<Key, T>, key: &Key) -> &'a mut T {
    if !states.contains_key(key) {
        states.insert(key.clone(), T::default());
    }
    states.get_mut(key).expect("it was just inserted")
}

impl Borrow<str> for Key {
    fn borrow(&self) -> &str {
        &self.0
    }
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}

/// One cell of a record.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum Value {
    #[default]
    Null,
    Flag(bool),
    Integer(i64),
    Number(f64),
    Text(Arc<str>),
    Bytes(#[serde(with = "whole")] Arc<[u8]>),
    Vector(Arc<[f32]>),
}

/// Bytes in one piece, which is many times faster than one by one.
mod whole {
    use std::sync::Arc;

    pub fn serialize<S: serde::Serializer>(bytes: &Arc<[u8]>, to: S) -> Result<S::Ok, S::Error> {
        to.serialize_bytes(bytes)
    }

    pub fn deserialize<'de, D: serde::Deserializer<'de>>(from: D) -> Result<Arc<[u8]>, D::Error> {
        serde_bytes::deserialize::<std::borrow::Cow<[u8]>, D>(from).map(Arc::from)
    }
}

impl Value {
    /// Packs a structured message into one cell of bytes.
    pub fn pack(message: &impl Serialize) -> Result<Self, Error> {
        Ok(Self::Bytes(postcard::to_vec(message)?.into()))
    }

    pub fn unpack<T: DeserializeOwned>(&self) -> Result<T, Error> {
        match self {
            Self::Bytes(bytes) => Ok(postcard::from_bytes(bytes)?),
            _ => Err(Error::damaged("a message was expected")),
        }
    }

    #[inline]
    pub fn is_null(&self) -> bool {
        matches!(self, Self::Null)
    }

    pub fn flag(&self) -> Option<bool> {
        match self {
            Self::Flag(flag) => Some(*flag),
            _ => None,
        }
    }

    pub fn integer(&self) -> Option<i64> {
        if let Self::Integer(integer) = self { Some(*integer) } else { None }
    }

    #[inline]
    pub fn text(&self) -> Option<&str> {
        if let Self::Text(text) = self { Some(text) } else { None }
    }

    /// The cell as a number. A flag counts as 0 or 1.
    #[inline]
    pub fn number(&self) -> Option<f64> {
        match self {
            Self::Flag(flag) => Some(f64::from(*flag)),
            Self::Integer(integer) => Some(*integer as f64),
            Self::Number(number) => Some(*number),
            _ => None,
        }
    }
}

impl From<Option<bool>> for Value {
    fn from(flag: Option<bool>) -> Self {
        flag.map_or(Self::Null, Self::Flag)
    }
}

/// A keyed, timed row whose cells follow its port's [`Schema`](crate::Schema).
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Record {
    pub key: Key,
    pub time: Time,
    pub values: Vec<Value>,
    /// Travels beside the data. A new record gets that of the last one which its stage took.
    pub stamp: Stamp,
}

impl Record {
    #[inline]
    pub fn new(key: Key, time: Time, values: Vec<Value>) -> Self {
        Self { key, time, values, stamp: Stamp::default() }
    }

    /// The bytes in its cells of any length.
    #[inline]
    pub fn weight(&self) -> usize {
        let length = |value: &Value| match value {
            Value::Text(text) => text.len(),
            Value::Bytes(bytes) => bytes.len(),
            _ => 0,
        };
        self.values.iter().map(length).sum()
    }
}

/// Stamps are no part of the data.
impl PartialEq for Record {
    fn eq(&self, other: &Self) -> bool {
        (&self.key, self.time, &self.values) == (&other.key, other.time, &other.values)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_cannot_leave_its_folder() {
        assert_eq!(Key::from("../a b/#").file_name(), "%2E.%2Fa%20b%2F%23");
        assert_eq!(Key::from("casa-são.1").file_name(), "casa-são.1");
    }
}
