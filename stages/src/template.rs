//! A topic or a path with places for a record's fields, such as `rooms/{room}/temperature`.

use std::fmt::Write;

use flow::plan::Fault;
use flow::{Record, Schema};

use crate::field::{Field, Further};

/// These would be wildcards, or mean something else, in a topic, a key expression or a path.
const SPECIAL: &str = "/+#*$?%\\";

enum Part {
    Text(String),
    /// The whole key, which may be a topic of several levels.
    Key,
    /// One level of the key, counted from 0.
    Level(usize),
    Field(String, Field),
}

/// `{field}` is a field, `{key}` the record's key, and `{key.2}` its second level. Values cannot add levels or
/// wildcards: such characters are percent-encoded.
pub struct Template(Vec<Part>);

fn escape(value: &str, to: &mut String) {
    let is_step = [".", ".."].contains(&value) || value.starts_with('@');
    for (at, letter) in value.char_indices() {
        let is_noncharacter = ('\u{fdd0}'..='\u{fdef}').contains(&letter) || u32::from(letter) & 0xfffe == 0xfffe;
        if SPECIAL.contains(letter) || letter.is_control() || is_noncharacter || (is_step && at == 0) {
            letter.encode_utf8(&mut [0; 4]).bytes().for_each(|byte| _ = write!(to, "%{byte:02X}"));
        } else {
            to.push(letter);
        }
    }
}

impl Template {
    /// `text` is the value of the setting `key`.
    pub fn new(key: &str, text: &str, schema: &Schema) -> Result<Self, Fault> {
        let (mut parts, mut at) = (Vec::new(), 0);
        while let Some(open) = text[at..].find('{').map(|open| at + open) {
            let unclosed = || Fault::at(&[key], "this `{` is never closed").within(text, open);
            let name = text[open + 1..].split_once('}').ok_or_else(unclosed)?.0;
            let level = name.strip_prefix("key.").and_then(|level| level.parse::<usize>().ok()?.checked_sub(1));
            let part = match (level, Field::find(name, schema)) {
                (Some(level), _) => Part::Level(level),
                (None, Some(Field::Key)) if name == "key" => Part::Key,
                (None, Some(field)) => Part::Field(name.into(), field),
                (None, None) => return Err(Fault::no_field(&[key], name, schema).within(text, open + 1)),
            };
            parts.extend([Part::Text(text[at..open].into()), part]);
            at = open + name.len() + 2;
        }
        parts.push(Part::Text(text[at..].into()));
        Ok(Self(parts))
    }

    /// The text with `filler` in each place.
    pub fn example(&self, filler: &str) -> String {
        self.0.iter().map(|part| if let Part::Text(text) = part { text } else { filler }).collect()
    }

    pub fn fill(&self, record: &Record) -> Result<String, String> {
        let (mut filled, mut further, key) = (String::new(), Further::default(), record.key.as_str());
        for part in &self.0 {
            match part {
                Part::Text(text) => filled.push_str(text),
                Part::Key => key.split('/').enumerate().for_each(|(at, level)| {
                    filled.extend((at > 0).then_some('/'));
                    escape(level, &mut filled);
                }),
                Part::Level(at) => {
                    let level = key.split('/').nth(*at);
                    escape(level.ok_or_else(|| format!("its key `{key}` has no level {}", at + 1))?, &mut filled);
                }
                Part::Field(name, field) => escape(&field.text(name, record, &mut further)?, &mut filled),
            }
        }
        Ok(filled)
    }
}

#[cfg(test)]
mod tests {
    use flow::{Encoding, Time, Value};

    use super::*;

    #[test]
    fn values_add_neither_levels_nor_wildcards() {
        let fill = |text, message: &str| {
            let record = Record::new("in/é 1/*".into(), Time(0), vec![Value::Bytes(message.as_bytes().into())]);
            Template::new("topic", text, &Schema::message(Encoding::Json)).unwrap().fill(&record)
        };
        assert_eq!(fill("out/{key}", "not JSON").unwrap(), "out/in/é 1/%2A");
        assert_eq!(fill("{key.2}/{n}-{a}", r#"{"n":7,"a":"x/#+\u0000"}"#).unwrap(), "é 1/7-x%2F%23%2B%00");
        assert_eq!(fill("{a}/b", r#"{"a":".."}"#).unwrap(), "%2E./b");
        assert_eq!(fill("{a}", "{}").unwrap_err(), "it has no `a`");
        assert!(Template::new("topic", "{a}", &Schema::default()).is_err());
    }
}
