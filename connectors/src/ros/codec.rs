//! Messages as JSON, and back. CDR differs from the format of ROS 1 in three ways: a number starts at a multiple of its
//! size, a text ends with a zero, and a type without fields takes a byte.

use base64::prelude::{BASE64_STANDARD, Engine};
use flow::{Fields, excerpt};
use serde::Serialize;
use serde_json::Value as Json;

use super::definition::{Count, Field, HEADER, Item, Shape};
use crate::unpacking::{LARGEST, TOO_LARGE};

/// What the two versions call the parts of a time.
const SYNONYMS: [[&str; 2]; 2] = [["secs", "sec"], ["nsecs", "nanosec"]];

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Wire {
    pub is_cdr: bool,
    pub is_big_endian: bool,
}

impl Wire {
    pub const ROS1: Self = Self { is_cdr: false, is_big_endian: false };
    #[cfg(any(test, feature = "ros2"))]
    pub const CDR: Self = Self { is_cdr: true, is_big_endian: false };

    /// Where a number of this size starts, at `at` or after it.
    fn align(self, at: usize, size: usize) -> usize {
        if self.is_cdr { at.next_multiple_of(size) } else { at }
    }
}

/// What is wrong, and in which field.
struct Flaw {
    path: Vec<String>,
    what: String,
}

impl<T: Into<String>> From<T> for Flaw {
    fn from(what: T) -> Self {
        Self { path: Vec::new(), what: what.into() }
    }
}

impl Flaw {
    fn within(mut self, field: &Field) -> Self {
        self.path.insert(0, field.name.clone());
        self
    }

    fn describe(self, shape: &Shape) -> String {
        match &self.path[..] {
            _ if self.what == TOO_LARGE => self.what,
            [] => format!("it is no `{}`: {}", shape.name, self.what),
            path => format!("it is no `{}`: in `{}`, {}", shape.name, path.join("."), self.what),
        }
    }
}

struct Decoder<'a> {
    wire: Wire,
    bytes: &'a [u8],
    at: usize,
    json: Vec<u8>,
}

impl<'a> Decoder<'a> {
    fn take(&mut self, count: usize) -> Result<&'a [u8], Flaw> {
        let taken = self.bytes.get(self.at..).and_then(|rest| rest.get(..count)).ok_or("it ends too early")?;
        self.at += count;
        Ok(taken)
    }

    fn bits(&mut self, size: usize) -> Result<u64, Flaw> {
        self.at = self.wire.align(self.at, size);
        let (bytes, join) = (self.take(size)?.iter(), |bits, byte: &u8| bits << 8 | u64::from(*byte));
        Ok(if self.wire.is_big_endian { bytes.fold(0, join) } else { bytes.rfold(0, join) })
    }

    fn put(&mut self, value: impl Serialize) -> Result<(), Flaw> {
        serde_json::to_writer(&mut self.json, &value).map_err(|cause| cause.to_string().into())
    }

    fn item(&mut self, item: &Item) -> Result<(), Flaw> {
        // Every item adds to the JSON, so this also ends lists of items that take no bytes.
        if self.json.len() > LARGEST {
            return Err(TOO_LARGE.into());
        }
        match *item {
            Item::Flag => self.bits(1).and_then(|bits| self.put(bits != 0)),
            Item::Unsigned(size) => self.bits(size).and_then(|bits| self.put(bits)),
            Item::Signed(size) => {
                let (bits, unused) = (self.bits(size)?, 64 - 8 * size);
                self.put((bits << unused).cast_signed() >> unused)
            }
            Item::Float(size) => {
                let bits = self.bits(size)?;
                let single = f32::from_bits(bits as u32);
                match if size == 4 { single.into() } else { f64::from_bits(bits) } {
                    // JSON has no infinity, and a range finder's "nothing in sight" must stay larger than any range.
                    number if number.is_infinite() => self.put(f64::MAX.copysign(number)),
                    _ if size == 4 => self.put(single),
                    number => self.put(number),
                }
            }
            Item::Text(_) => {
                let length = self.bits(4)?;
                let bytes = self.take(length as usize)?;
                let bytes = bytes.strip_suffix(&[0]).filter(|_| self.wire.is_cdr).unwrap_or(bytes);
                self.put(String::from_utf8_lossy(bytes))
            }
            Item::Nested(ref shape) => self.shape(shape),
        }
    }

    fn field(&mut self, field: &Field) -> Result<(), Flaw> {
        let count = match field.count {
            Count::One => return self.item(&field.item),
            Count::Exactly(count) => count,
            Count::AtMost(_) => self.bits(4)? as usize,
        };
        if let Item::Unsigned(1) = field.item {
            let bytes = self.take(count)?;
            return self.put(BASE64_STANDARD.encode(bytes));
        }
        self.json.push(b'[');
        for at in 0..count {
            self.json.extend((at > 0).then_some(b','));
            self.item(&field.item)?;
        }
        self.json.push(b']');
        Ok(())
    }

    fn shape(&mut self, shape: &Shape) -> Result<(), Flaw> {
        self.take(usize::from(shape.fields.is_empty() && self.wire.is_cdr))?;
        self.json.push(b'{');
        for (at, field) in shape.fields.iter().enumerate() {
            self.json.extend((at > 0).then_some(b','));
            self.put(&field.name)?;
            self.json.push(b':');
            self.field(field).map_err(|flaw| flaw.within(field))?;
        }
        self.json.push(b'}');
        Ok(())
    }
}

struct Encoder {
    wire: Wire,
    bytes: Vec<u8>,
    /// Counted since some take no bytes.
    items: usize,
}

fn unlike(json: &Json, expected: impl std::fmt::Display) -> Flaw {
    format!("`{}` is not {expected}", excerpt(&json.to_string(), 40)).into()
}

/// A value as a whole number of this many bits, if nothing is lost that way.
fn whole(json: &Json, bits: usize, is_signed: bool) -> Result<u64, Flaw> {
    let range = if is_signed { -(1i128 << (bits - 1))..=(1 << (bits - 1)) - 1 } else { 0..=(1 << bits) - 1 };
    let number = match json {
        Json::Bool(flag) => Some((*flag).into()),
        Json::String(text) => text.trim().parse().ok(),
        Json::Number(number) => number.as_i128().or(number.as_f64().filter(|x| x.fract() == 0.0).map(|x| x as i128)),
        _ => None,
    };
    let number = number.filter(|number| range.contains(number)).map(|number| number as u64);
    number.ok_or_else(|| unlike(json, format_args!("a whole number from {} to {}", range.start(), range.end())))
}

fn float(json: &Json, size: usize) -> Result<u64, Flaw> {
    let number = json.as_f64().or_else(|| json.as_str()?.trim().parse().ok());
    let number = number.or(json.is_null().then_some(f64::NAN)).ok_or_else(|| unlike(json, "a number"))?;
    match if number.abs() == f64::MAX { f64::INFINITY.copysign(number) } else { number } {
        number if size == 8 => Ok(number.to_bits()),
        number if number.is_finite() && (number as f32).is_infinite() => {
            Err(unlike(json, "within the range of `float32`"))
        }
        number => Ok((number as f32).to_bits().into()),
    }
}

impl Encoder {
    fn bits(&mut self, bits: u64, size: usize) {
        self.bytes.resize(self.wire.align(self.bytes.len(), size), 0);
        match self.wire.is_big_endian {
            true => self.bytes.extend(&bits.to_be_bytes()[8 - size..]),
            false => self.bytes.extend(&bits.to_le_bytes()[..size]),
        }
    }

    fn text(&mut self, json: Option<Json>, most: usize) -> Result<(), Flaw> {
        let mut text = match json {
            None => String::new(),
            Some(Json::String(text)) => text,
            Some(other) => other.to_string(),
        };
        if text.len() > most {
            return Err(format!("the text has more than {most} bytes").into());
        }
        if self.wire.is_cdr && text.contains('\0') {
            return Err("the text has a zero byte, at which ROS 2 would cut it".into());
        }
        text.extend(self.wire.is_cdr.then_some('\0'));
        self.bits(text.len() as u64, 4);
        self.bytes.extend(text.as_bytes());
        Ok(())
    }

    fn item(&mut self, item: &Item, json: Option<Json>) -> Result<(), Flaw> {
        self.items += 1;
        if self.items.max(self.bytes.len()) > LARGEST {
            return Err(TOO_LARGE.into());
        }
        let json = json.filter(|json| !json.is_null() || matches!(item, Item::Float(_)));
        let (bits, size) = match (item, json) {
            (Item::Text(most), json) => return self.text(json, *most),
            (Item::Nested(shape), None) => return self.shape(shape, Fields::new()),
            (Item::Nested(shape), Some(Json::Object(fields))) => return self.shape(shape, fields),
            (Item::Nested(shape), Some(json)) => return Err(unlike(&json, format_args!("a `{}`", shape.name))),
            (Item::Flag, None) => (0, 1),
            (Item::Signed(size) | Item::Unsigned(size) | Item::Float(size), None) => (0, *size),
            (Item::Flag, Some(json)) => (whole(&json, 1, false).map_err(|_| unlike(&json, "true or false"))?, 1),
            (Item::Signed(size), Some(json)) => (whole(&json, 8 * size, true)?, *size),
            (Item::Unsigned(size), Some(json)) => (whole(&json, 8 * size, false)?, *size),
            (Item::Float(size), Some(json)) => (float(&json, *size)?, *size),
        };
        self.bits(bits, size);
        Ok(())
    }

    /// Checks the length of a list, and writes it unless the type fixes it.
    fn length(&mut self, length: usize, count: Count) -> Result<(), Flaw> {
        match count {
            Count::Exactly(count) if length != count => Err(format!("there are {length} items, not {count}").into()),
            Count::AtMost(most) if length > most => Err(format!("there are {length} items, more than {most}").into()),
            Count::AtMost(_) => {
                self.bits(length as u64, 4);
                Ok(())
            }
            _ => Ok(()),
        }
    }

    fn field(&mut self, Field { item, count, default, .. }: &Field, json: Option<Json>) -> Result<(), Flaw> {
        let is_given = |json: &Json| !json.is_null() || matches!((item, count), (Item::Float(_), Count::One));
        match (*count, json.filter(is_given).or_else(|| default.clone())) {
            (Count::One, json) => self.item(item, json),
            (Count::Exactly(count), None) => (0..count).try_for_each(|_| self.item(item, None)),
            (count, None) => self.length(0, count),
            (count, Some(Json::Array(items))) => {
                self.length(items.len(), count)?;
                items.into_iter().try_for_each(|json| self.item(item, Some(json)))
            }
            (count, Some(json)) => {
                let text = json.as_str().filter(|_| matches!(item, Item::Unsigned(1)));
                let bytes = text.ok_or_else(|| unlike(&json, "a list")).map(|text| BASE64_STANDARD.decode(text))?;
                let bytes = bytes.map_err(|_| unlike(&json, "Base64"))?;
                self.length(bytes.len(), count).map(|()| self.bytes.extend(bytes))
            }
        }
    }

    fn shape(&mut self, shape: &Shape, given: Fields) -> Result<(), Flaw> {
        let mut values = vec![None; shape.fields.len()];
        // Only ROS 1 numbers its headers.
        let is_moot = |name: &str| shape.name == HEADER && name == "seq";
        for (name, json) in given {
            let (own, inner) = name.split_once('.').map_or((&*name, None), |(own, inner)| (own, Some(inner)));
            let Some(at) = shape.position(own) else {
                if is_moot(own) {
                    continue;
                }
                return Err(format!("there is no field `{}`", excerpt(own, 40)).into());
            };
            let parts = match (inner, json) {
                (Some(inner), json) => Fields::from_iter([(inner.into(), json)]).into(),
                (None, json) => json,
            };
            match (&mut values[at], parts) {
                (Some(Json::Object(earlier)), Json::Object(parts)) => earlier.extend(parts),
                (value, parts) => *value = Some(parts),
            }
        }
        self.bytes.extend((shape.fields.is_empty() && self.wire.is_cdr).then_some(0));
        let mut fields = shape.fields.iter().zip(values);
        fields.try_for_each(|(field, json)| self.field(field, json).map_err(|flaw| flaw.within(field)))
    }
}

impl Shape {
    pub fn position(&self, name: &str) -> Option<usize> {
        let named = |name: &str| self.fields.iter().position(|field| field.name == name);
        named(name).or_else(|| SYNONYMS.iter().find(|pair| pair.contains(&name))?.iter().find_map(|name| named(name)))
    }

    /// A message as the text of a JSON object.
    pub fn decode(&self, bytes: &[u8], wire: Wire) -> Result<Vec<u8>, String> {
        let mut decoder = Decoder { wire, bytes, at: 0, json: Vec::with_capacity(256) };
        let decoded = if bytes.len() > LARGEST { Err(TOO_LARGE.into()) } else { decoder.shape(self) };
        decoded.map_err(|flaw| flaw.describe(self))?;
        match bytes.len() - decoder.at {
            _ if decoder.json.len() > LARGEST => Err(TOO_LARGE.into()),
            // DDS pads a message to a multiple of four bytes.
            left if left > 3 * usize::from(wire.is_cdr) => {
                Err(Flaw::from(format!("{left} bytes are left over")).describe(self))
            }
            _ => Ok(decoder.json),
        }
    }

    /// A message with these fields, and defaults for the others. A name with dots is the path to an inner field.
    pub fn encode(&self, fields: Fields, wire: Wire) -> Result<Vec<u8>, String> {
        let mut encoder = Encoder { wire, bytes: Vec::with_capacity(256), items: 0 };
        encoder.shape(self, fields).map_err(|flaw| flaw.describe(self))?;
        if encoder.bytes.len() > LARGEST { Err(TOO_LARGE.into()) } else { Ok(encoder.bytes) }
    }
}
