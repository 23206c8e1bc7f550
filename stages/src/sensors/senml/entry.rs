//! The entries of a SenML message, which borrow their text from it.

use std::borrow::Cow;
use std::fmt;

use serde::de::{Error, IgnoredAny, MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};

/// That of RFC 8428.
const VERSION: f64 = 10.0;

pub enum Reading<'a> {
    Number(f64),
    Flag(bool),
    Text(Cow<'a, str>),
}

/// What holds from its entry on.
#[derive(Default)]
pub struct Base<'a> {
    pub name: Option<Cow<'a, str>>,
    pub unit: Option<Cow<'a, str>>,
    pub time: Option<f64>,
    pub value: Option<f64>,
    pub sum: Option<f64>,
}

#[derive(Default)]
pub struct Entry<'a> {
    /// Few entries have one.
    pub base: Option<Box<Base<'a>>>,
    pub name: Cow<'a, str>,
    pub unit: Option<Cow<'a, str>>,
    pub reading: Option<Reading<'a>>,
    pub sum: Option<f64>,
    pub time: f64,
}

pub struct Pack<'a> {
    pub entries: Vec<Entry<'a>>,
    /// Whether it was an object. Its own keys are then the first entry.
    pub is_older: bool,
}

#[derive(Deserialize)]
struct Text<'a>(#[serde(borrow)] Cow<'a, str>);

impl Reading<'_> {
    /// A number with a base value added.
    pub fn plus(&self, base: f64) -> Option<Self> {
        if let Self::Number(number) = self { Some(Self::Number(number + base)) } else { None }
    }

    /// Some senders put numbers in quotes.
    fn number<E: Error>(self) -> Result<f64, E> {
        let number = match self {
            Self::Number(number) => Some(number),
            Self::Text(text) => fast_float2::parse(text.trim_ascii()).ok().filter(|number: &f64| number.is_finite()),
            Self::Flag(_) => None,
        };
        number.ok_or_else(|| E::custom("a number is expected"))
    }
}

impl<'a> Deserialize<'a> for Reading<'a> {
    fn deserialize<D: Deserializer<'a>>(from: D) -> Result<Self, D::Error> {
        struct Any;
        impl<'a> Visitor<'a> for Any {
            type Value = Reading<'a>;
            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("a value")
            }
            fn visit_bool<E>(self, flag: bool) -> Result<Self::Value, E> {
                Ok(Reading::Flag(flag))
            }
            fn visit_i64<E>(self, number: i64) -> Result<Self::Value, E> {
                Ok(Reading::Number(number as f64))
            }
            fn visit_u64<E>(self, number: u64) -> Result<Self::Value, E> {
                Ok(Reading::Number(number as f64))
            }
            fn visit_f64<E>(self, number: f64) -> Result<Self::Value, E> {
                Ok(Reading::Number(number))
            }
            fn visit_borrowed_str<E>(self, text: &'a str) -> Result<Self::Value, E> {
                Ok(Reading::Text(text.into()))
            }
            fn visit_str<E>(self, text: &str) -> Result<Self::Value, E> {
                Ok(Reading::Text(text.to_owned().into()))
            }
        }
        from.deserialize_any(Any)
    }
}

impl<'a> Entry<'a> {
    fn base(&mut self) -> &mut Base<'a> {
        self.base.get_or_insert_default()
    }

    /// Takes the value of this key from the `map`.
    #[inline]
    fn take<A: MapAccess<'a>>(&mut self, key: &str, map: &mut A) -> Result<(), A::Error> {
        let number = |map: &mut A| map.next_value::<Reading>()?.number();
        let text = |map: &mut A| map.next_value().map(|Text(text)| text);
        let mut reading = None;
        match key {
            "n" => self.name = text(map)?,
            "u" => self.unit = Some(text(map)?),
            "v" => reading = Some(Reading::Number(number(map)?)),
            "vs" | "sv" | "vd" => reading = Some(Reading::Text(text(map)?)),
            "vb" => reading = Some(Reading::Flag(map.next_value()?)),
            "s" => self.sum = Some(number(map)?),
            "t" => self.time = number(map)?,
            "bn" => self.base().name = Some(text(map)?),
            "bu" => self.base().unit = Some(text(map)?),
            "bt" => self.base().time = Some(number(map)?),
            "bs" => self.base().sum = Some(number(map)?),
            // The older form means a boolean value by it.
            "bv" => match map.next_value()? {
                flag @ Reading::Flag(_) => reading = Some(flag),
                other => self.base().value = Some(other.number()?),
            },
            "bver" | "ver" => match number(map)? {
                ..=VERSION => _ = self.base(),
                _ => return Err(A::Error::custom("its version is above 10")),
            },
            _ if key.ends_with('_') => {
                return Err(A::Error::custom(format!(
                    "`{}` must be understood, and is unknown",
                    flow::excerpt(key, 40)
                )));
            }
            _ => _ = map.next_value::<IgnoredAny>()?,
        }
        match reading.and_then(|reading| self.reading.replace(reading)) {
            Some(_) => Err(A::Error::custom("an entry has two values")),
            None => Ok(()),
        }
    }
}

/// Reads one entry, or a list of them, onto the end of a pack's.
struct Onto<'a, 'b>(&'b mut Vec<Entry<'a>>, Shape);

#[derive(Clone, Copy, PartialEq)]
enum Shape {
    Pack,
    List,
    Entry,
}

impl<'a> serde::de::DeserializeSeed<'a> for Onto<'a, '_> {
    type Value = bool;

    fn deserialize<D: Deserializer<'a>>(self, from: D) -> Result<bool, D::Error> {
        match self.1 {
            Shape::Pack => from.deserialize_any(self),
            Shape::List => from.deserialize_seq(self),
            Shape::Entry => from.deserialize_map(self),
        }
    }
}

impl<'a> Visitor<'a> for Onto<'a, '_> {
    /// Whether it was an object.
    type Value = bool;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if self.1 == Shape::Entry { "an entry" } else { "a list of entries" })
    }

    fn visit_seq<A: SeqAccess<'a>>(self, mut list: A) -> Result<bool, A::Error> {
        while list.next_element_seed(Onto(self.0, Shape::Entry))?.is_some() {}
        Ok(false)
    }

    fn visit_map<A: MapAccess<'a>>(self, mut map: A) -> Result<bool, A::Error> {
        let Self(entries, shape) = self;
        let at = entries.len();
        entries.push(Entry::default());
        while let Some(Text(key)) = map.next_key()? {
            match shape == Shape::Pack && key == "e" {
                true => _ = map.next_value_seed(Onto(entries, Shape::List))?,
                false => entries[at].take(&key, &mut map)?,
            }
        }
        match shape {
            Shape::Pack if entries.len() == 1 => {
                return Err(A::Error::custom("it is no list, and has no list `e` of entries"));
            }
            Shape::Pack => _ = entries[at].base(),
            _ => {}
        }
        Ok(true)
    }
}

impl<'a> Pack<'a> {
    pub fn read(text: &'a str) -> Result<Self, String> {
        let (mut json, mut entries) = (serde_json::Deserializer::from_str(text), Vec::with_capacity(10));
        let read = serde::de::DeserializeSeed::deserialize(Onto(&mut entries, Shape::Pack), &mut json);
        let is_older = read.and_then(|is_older| json.end().map(|()| is_older));
        Ok(Self { is_older: is_older.map_err(|cause| format!("the message is not SenML: {cause}"))?, entries })
    }
}
