//! Writes records as SenML.

use std::cell::RefCell;
use std::collections::BTreeMap;

use flow::plan::{Blueprint, Fault, Site};
use flow::{Error, Operator, Output, Record, Schema, Spread, Stage, Type, Value};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::json;

/// Makes each record a SenML message in JSON, as in RFC 8428, with an entry for each field that is not null. The base name
/// is the key and a colon. The base time is the field `time` if that is a number of seconds, or else the record's time.
#[derive(Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct ToSenml {
    /// The fields to write. By default, all that the plan knows.
    fields: Vec<String>,
    /// The units of fields, as in `{ temperature = "Cel" }`.
    units: BTreeMap<String, String>,
}

struct Writer {
    schema: Schema,
    /// Each field's place, and its entry from after the brace up to the value.
    entries: Vec<(usize, String)>,
    time: Option<usize>,
    /// Kept for the allocation.
    text: RefCell<Vec<u8>>,
}

fn is_name(name: &str) -> bool {
    // With no branch and no early end, many bytes are checked at once.
    let is_allowed = |byte: u8| (byte | 0x20).is_ascii_lowercase() | (b'-'..=b':').contains(&byte) | (byte == b'_');
    name.starts_with(|first: char| first.is_ascii_alphanumeric())
        && name.bytes().fold(true, |all, byte| all & is_allowed(byte))
}

const NAMES: &str = "SenML allows only A-Z, a-z, 0-9 and after the first also - : . / _";

impl ToSenml {
    fn writer(mut self, schema: Schema) -> Result<Writer, Fault> {
        let time = schema.position("time").filter(|at| schema.columns[*at].holds == Type::Number);
        if self.fields.is_empty() {
            let others = schema.known().iter().enumerate().filter(|(at, _)| Some(*at) != time);
            self.fields.extend(others.map(|(_, column)| column.name.clone()));
        }
        Fault::unless(!self.fields.is_empty(), "inputs", "records with known fields; give their source some `fields`")?;
        if let Some(name) = self.units.keys().find(|name| !self.fields.contains(name)) {
            return Err(Fault::at(&["units", name], format!("`{name}` is not among the fields that are written")));
        }
        let entry = |name: &String| {
            let at = schema.position(name).ok_or_else(|| Fault::no_field(&["fields"], name, &schema))?;
            let label = match schema.columns[at].holds {
                _ if !is_name(name) => {
                    return Err(Fault::at(&["fields"], format!("`{name}` cannot be a name")).hint(NAMES));
                }
                Type::Number | Type::Integer => "v",
                Type::Flag => "vb",
                Type::Text | Type::Json => "vs",
                other => return Err(Fault::at(&["fields"], format!("`{name}` holds {other}, which is not written"))),
            };
            let unit = self.units.get(name).map_or(String::new(), |unit| format!(r#""u":{},"#, json!(unit)));
            Ok((at, format!(r#""n":"{name}",{unit}"{label}":"#)))
        };
        Ok(Writer {
            entries: self.fields.iter().map(entry).collect::<Result<_, _>>()?,
            time,
            schema,
            text: RefCell::default(),
        })
    }
}

impl Blueprint for ToSenml {
    const NAME: &str = "to_senml";

    fn spread(&self) -> Spread {
        Spread::Keys
    }

    fn build(self, site: &mut Site) -> Result<Operator, Fault> {
        site.output(Schema::sound_lines());
        self.writer(site.input()).map(Operator::stage)
    }
}

impl Writer {
    /// Nothing, if all fields are null.
    fn write<'a>(&self, record: &Record, text: &'a mut Vec<u8>) -> serde_json::Result<Option<&'a [u8]>> {
        let key = record.key.as_str();
        text.clear();
        let base: &[&str] = if key.is_empty() { &[r#"[{"bt":"#] } else { &[r#"[{"bn":""#, key, r#":","bt":"#] };
        base.iter().for_each(|part| text.extend_from_slice(part.as_bytes()));
        let time = self.time.and_then(|at| record.values[at].number()).filter(|time| time.is_finite());
        serde_json::to_writer(&mut *text, &time.unwrap_or(record.time.0 as f64 / 1e6))?;
        let (empty, mut is_first) = (text.len(), true);
        for (at, start) in &self.entries {
            let value = &record.values[*at];
            if value.is_null() || value.number().is_some_and(|number| !number.is_finite()) {
                continue;
            }
            if std::mem::take(&mut is_first) {
                text.push(b',')
            } else {
                text.extend_from_slice(b"},{")
            }
            text.extend_from_slice(start.as_bytes());
            match value {
                Value::Flag(flag) => serde_json::to_writer(&mut *text, flag),
                Value::Integer(integer) => serde_json::to_writer(&mut *text, integer),
                Value::Number(number) => serde_json::to_writer(&mut *text, number),
                other => serde_json::to_writer(&mut *text, &other.text()),
            }?;
        }
        let has_entries = text.len() > empty;
        text.extend_from_slice(b"}]");
        Ok(has_entries.then_some(&text[..]))
    }
}

impl Stage for Writer {
    type State = ();

    fn record(&self, (): &mut (), _: usize, record: Record, out: &mut Output) -> Result<(), Error> {
        let is_named = record.key.as_str().is_empty() || is_name(record.key.as_str());
        match self.write(&record, &mut self.text.borrow_mut())? {
            _ if !is_named => {
                out.reject(self.schema.reject(&record, format!("its key cannot be a base name; {NAMES}")))
            }
            None => out.reject(self.schema.reject(&record, "all its fields are null")),
            // The old cells' memory is freed now, while it is in the processor's cache, and not after the sink's next sync.
            Some(text) => out.send(0, Record { values: vec![Value::Bytes(text.into())], ..record }),
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::{conform, minute};

    #[test]
    fn a_name_has_only_the_characters_of_the_standard() {
        for letter in '\0'..='\u{17f}' {
            let is_listed = letter.is_ascii_alphanumeric() || "-:./_".contains(letter);
            assert_eq!(is_name(&format!("a{letter}")), is_listed, "{letter:?}");
        }
    }

    #[test]
    fn each_type_has_its_label_and_a_null_has_no_entry() {
        let schema = Schema::new([("t", Type::Number), ("n", Type::Integer), ("on", Type::Flag), ("who", Type::Text)]);
        let writer = toml::from_str::<ToSenml>("units.t = 'Cel'").unwrap().writer(schema).unwrap();
        let full = vec![Value::Number(-1.5), Value::Integer(2), Value::Flag(true), Value::Text("a\"\n".into())];
        let sparse = vec![Value::Number(f64::NAN), Value::Null, Value::Flag(false), Value::Null];
        let records = [("hall", full.clone()), ("", sparse), ("a\"b", full), ("empty", vec![Value::Null; 4])];
        let sent =
            conform(&writer, records.map(|(key, values)| (0, Record::new(key.into(), minute(1), values))).into());
        let read = |record| Schema::sound_lines().rest(record).unwrap()["value"].clone();
        let first = json!({ "bn": "hall:", "bt": 60.0, "n": "t", "u": "Cel", "v": -1.5 });
        let expected = [
            json!([first, { "n": "n", "v": 2 }, { "n": "on", "vb": true }, { "n": "who", "vs": "a\"\n" }]),
            json!([{ "bt": 60.0, "n": "on", "vb": false }]),
        ];
        assert_eq!(sent[0].iter().map(read).collect::<Vec<_>>(), expected);
    }
}
