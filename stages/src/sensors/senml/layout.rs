//! A device's messages differ only in their values, so one that is like an earlier one is read by comparing all else.

use flow::{Schema, Time, Type, Value};

use super::entry::{Entry, Reading};
use super::{blank, cell, key_of, resolve_time};
use crate::sensors::parsing::Parsed;

#[derive(Clone, Copy)]
enum Hole {
    /// With the place of its field, if it has one.
    Number(Option<usize>),
    /// A number for a field of numbers, which needs no conversion.
    Exact(usize),
    Text(Option<usize>),
    Name,
    Time,
}

/// That of a message which makes one record.
pub struct Layout {
    /// Each hole after the text before it, which ends with its quote if it has one.
    holes: Vec<(Box<[u8]>, Hole)>,
    end: Box<str>,
    is_older: bool,
}

/// The length of what stands before the next quote, if it has no escapes.
#[inline]
fn plain(text: &[u8]) -> Option<usize> {
    text.iter().position(|byte| matches!(byte, b'"' | b'\\' | ..b' ')).filter(|end| text[*end] == b'"')
}

/// A number as JSON writes one, and its length.
#[inline]
fn number(text: &[u8]) -> Option<(f64, usize)> {
    let digits = text.strip_prefix(b"-").unwrap_or(text);
    let (mut whole, mut length) = (0u64, 0);
    let mut run = |length: &mut usize| {
        let start = *length;
        while let Some(digit @ b'0'..=b'9') = digits.get(*length) {
            (whole, *length) = (whole.wrapping_mul(10).wrapping_add(u64::from(digit - b'0')), *length + 1);
        }
        Some(*length - start).filter(|count| *count > 0)
    };
    let before = run(&mut length).filter(|count| *count == 1 || digits[0] != b'0')?;
    let has_point = digits.get(length) == Some(&b'.');
    length += usize::from(has_point);
    let after = if has_point { run(&mut length)? } else { 0 };
    if before + after > 15 || matches!(digits.get(length), Some(b'e' | b'E')) {
        return fast_float2::parse_partial(text).ok().filter(|(number, _): &(f64, _)| number.is_finite());
    }
    // Both are exact, so the quotient is rounded as the text would be.
    const TENS: [f64; 15] = [1e0, 1e1, 1e2, 1e3, 1e4, 1e5, 1e6, 1e7, 1e8, 1e9, 1e10, 1e11, 1e12, 1e13, 1e14];
    let (size, sign) = (whole as i64 as f64 / TENS[after], text.len() - digits.len());
    Some((if sign == 1 { -size } else { size }, sign + length))
}

/// Each key of sound JSON, with where its value starts.
fn keys(text: &str) -> impl Iterator<Item = (&str, usize)> {
    let mut at = 0;
    let strings = std::iter::from_fn(move || {
        let start = at + text[at..].find('"')? + 1;
        at = start;
        while let Some(own) = text.as_bytes().get(at).copied().filter(|own| *own != b'"') {
            at += 1 + usize::from(own == b'\\');
        }
        at += 1;
        Some((&text[start..at - 1], at))
    });
    strings.filter_map(|(key, end)| {
        Some((key, text.len() - text[end..].trim_start().strip_prefix(':')?.trim_start().len()))
    })
}

impl Layout {
    /// That of a message which has made one record, unless there is more to it than names, units and values.
    pub fn of(text: &str, entries: &[Entry], is_older: bool, schema: &Schema) -> Option<Self> {
        let fields = &schema.columns[..schema.columns.len() - 1];
        // With some base name, such an entry would belong to another field.
        let is_ending = |name: &str| fields.iter().any(|own| own.name != name && own.name.ends_with(name));
        let has_name = entries.first()?.base.as_ref().is_some_and(|base| base.name.is_some());
        let readings = entries.iter().filter(|entry| entry.reading.is_some());
        let is_odd = |entry: &Entry| entry.name.is_empty() || (has_name && is_ending(&entry.name));
        if entries[1..].iter().any(|entry| entry.base.is_some()) || readings.clone().any(is_odd) {
            return None;
        }
        let mut places = readings.map(|entry| fields.iter().position(|own| own.name == entry.name));
        let mut sorted: Vec<_> = places.clone().flatten().collect();
        sorted.sort_unstable();
        if sorted.windows(2).any(|two| two[0] == two[1]) {
            return None;
        }
        let (mut holes, mut from) = (Vec::new(), 0);
        for (key, start) in keys(text) {
            let hole = match key {
                "v" => match places.next()? {
                    Some(place) if fields[place].holds == Type::Number => Hole::Exact(place),
                    place => Hole::Number(place),
                },
                "vs" | "sv" => Hole::Text(places.next()?),
                "bn" => Hole::Name,
                "bt" => Hole::Time,
                "n" | "u" | "bu" | "e" => continue,
                _ => return None,
            };
            let is_quoted = text[start..].starts_with('"');
            let start = start + usize::from(is_quoted);
            holes.push((text.as_bytes()[from..start].into(), hole));
            let rest = &text.as_bytes()[start..];
            from = start + if is_quoted { plain(rest)? } else { number(rest)?.1 };
        }
        // Any other `e` would be unknown, and what it holds ignored.
        let is_whole = keys(text).filter(|(key, _)| *key == "e").count() == usize::from(is_older);
        let is_whole = is_whole && places.next().is_none() && entries[0].reading.is_some() != is_older;
        is_whole.then(|| Self { holes, end: text[from..].into(), is_older })
    }

    /// Gives nothing for a message that is laid out otherwise, or is to be rejected.
    pub fn read(&self, text: &str, schema: &Schema, now: Time) -> Option<Parsed> {
        let (bytes, mut values, mut key, mut time, mut at) = (text.as_bytes(), blank(schema), None, 0.0, 0);
        for (before, hole) in &self.holes {
            let rest = bytes[at..].strip_prefix(&**before)?;
            at += before.len();
            let (place, reading, length) = match *hole {
                Hole::Exact(place) => {
                    let (own, length) = number(rest)?;
                    (values[place], at) = (Value::Number(own + 0.0), at + length);
                    continue;
                }
                Hole::Number(place) => number(rest).map(|(own, length)| (place, Reading::Number(own + 0.0), length))?,
                Hole::Text(place) => {
                    plain(rest).map(|length| (place, Reading::Text(text[at..at + length].into()), length))?
                }
                Hole::Name => {
                    let length = plain(rest)?;
                    (key, at) = (key_of(&text[at..at + length]), at + length);
                    continue;
                }
                Hole::Time => {
                    (time, at) = number(rest).map(|(own, length)| (own, at + length))?;
                    continue;
                }
            };
            if let Some(place) = place {
                values[place] = cell(&reading, schema.columns[place].holds).ok().filter(|own| !own.is_null())?;
            }
            at += length;
        }
        values.push(Value::Number(resolve_time(time + 0.0, now, self.is_older)));
        (text[at..] == *self.end).then_some((key, values))
    }
}
