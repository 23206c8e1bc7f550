//! Reads the entries of a JSON object without building a tree or copying their text.

use std::borrow::Cow;
use std::fmt;

use serde::de::value::{MapAccessDeserializer, SeqAccessDeserializer};
use serde::de::{MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::Value as Json;

/// Any JSON value.
pub enum Shallow<'a> {
    Null,
    Flag(bool),
    Integer(i64),
    /// A whole number that is too large for that.
    Huge(u64),
    Number(f64),
    Text(Cow<'a, str>),
    /// A list or an object, as JSON text.
    Nested(String),
}

impl<'a> Shallow<'a> {
    /// Gives `take` each entry of an object.
    pub fn entries<D: Deserializer<'a>>(object: D, take: impl FnMut(Cow<'a, str>, Self)) -> Result<(), D::Error> {
        object.deserialize_map(Entries(take))
    }
}

impl<'a> Deserialize<'a> for Shallow<'a> {
    fn deserialize<D: Deserializer<'a>>(from: D) -> Result<Self, D::Error> {
        from.deserialize_any(AnyValue)
    }
}

struct AnyValue;

impl<'a> Visitor<'a> for AnyValue {
    type Value = Shallow<'a>;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a value")
    }

    fn visit_unit<E>(self) -> Result<Shallow<'a>, E> {
        Ok(Shallow::Null)
    }

    fn visit_bool<E>(self, flag: bool) -> Result<Shallow<'a>, E> {
        Ok(Shallow::Flag(flag))
    }

    fn visit_i64<E>(self, integer: i64) -> Result<Shallow<'a>, E> {
        Ok(Shallow::Integer(integer))
    }

    fn visit_u64<E>(self, integer: u64) -> Result<Shallow<'a>, E> {
        Ok(integer.try_into().map_or(Shallow::Huge(integer), Shallow::Integer))
    }

    fn visit_f64<E>(self, number: f64) -> Result<Shallow<'a>, E> {
        Ok(Shallow::Number(number))
    }

    fn visit_borrowed_str<E>(self, text: &'a str) -> Result<Shallow<'a>, E> {
        Ok(Shallow::Text(text.into()))
    }

    fn visit_str<E>(self, text: &str) -> Result<Shallow<'a>, E> {
        Ok(Shallow::Text(text.to_owned().into()))
    }

    fn visit_seq<A: SeqAccess<'a>>(self, items: A) -> Result<Shallow<'a>, A::Error> {
        Ok(Shallow::Nested(Json::deserialize(SeqAccessDeserializer::new(items))?.to_string()))
    }

    fn visit_map<A: MapAccess<'a>>(self, entries: A) -> Result<Shallow<'a>, A::Error> {
        Ok(Shallow::Nested(Json::deserialize(MapAccessDeserializer::new(entries))?.to_string()))
    }
}

struct Entries<F>(F);

impl<'a, F: FnMut(Cow<'a, str>, Shallow<'a>)> Visitor<'a> for Entries<F> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'a>>(mut self, mut entries: A) -> Result<(), A::Error> {
        while let Some((Shallow::Text(name), value)) = entries.next_entry()? {
            self.0(name, value);
        }
        Ok(())
    }
}
