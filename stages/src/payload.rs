//! The payload of a message as records, and back. Every connector that carries messages has these settings.

use std::io::{Cursor, SeekFrom};
use std::sync::{Arc, Mutex, PoisonError};

use flow::plan::Fault;
use flow::{Encoding, Fields, Key, Record, Schema, Time, Type, Value};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value as Json;

use crate::Ordered;
use crate::field::{Field, Further};
use crate::sensors::parsing::from_text;

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Format {
    #[default]
    Json,
    Cbor,
    /// A record on each line, with no header.
    Csv,
    /// Any bytes, as the one field `payload`.
    Raw,
}

impl Format {
    fn encoding(self) -> Option<Encoding> {
        match self {
            Self::Json => Some(Encoding::Json),
            Self::Cbor => Some(Encoding::Cbor),
            Self::Csv | Self::Raw => None,
        }
    }
}

/// How a source reads payloads. Use it with `#[serde(flatten)]`.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Decoding {
    /// What the payloads are. They pass untouched until a stage needs their fields.
    pub format: Format,
    /// Fields with their types, so that later stages are checked against them. Others are kept too. CSV needs all, in order.
    pub fields: Ordered<Type>,
    /// The field that becomes each record's key. By default, the key is the topic.
    pub key: Option<String>,
}

pub struct Decoder {
    pub schema: Schema,
    format: Format,
    key: Option<(String, Field)>,
    lines: Mutex<Option<Lines>>,
}

/// Making one takes far longer than reading a line, so it is kept.
type Lines = (csv::Reader<Cursor<Arc<[u8]>>>, csv::StringRecord);

impl Decoding {
    pub fn decoder(&self) -> Result<Decoder, Fault> {
        let (format, mut columns) = (self.format, self.fields.0.clone());
        Fault::unless(format != Format::Csv || !columns.is_empty(), "fields", "given for CSV, in the columns' order")?;
        Fault::unless(format != Format::Raw || columns.is_empty(), "fields", "left out for raw bytes")?;
        columns.extend(format.encoding().map(|encoding| ("message".into(), Type::Message(encoding))));
        columns.extend((format == Format::Raw).then(|| ("payload".into(), Type::Bytes)));
        let schema = Schema::new(columns);
        let find = |name: &String| {
            let field = Field::written(name, &schema).ok_or_else(|| Fault::no_field(&["key"], name, &schema))?;
            Ok((name.clone(), field))
        };
        Ok(Decoder { key: self.key.as_ref().map(find).transpose()?, schema, format, lines: Mutex::default() })
    }
}

impl Decoder {
    fn cells_of(&self, line: &csv::StringRecord) -> Result<Vec<Value>, String> {
        if line.len() != self.schema.columns.len() {
            return Err(format!("it has {} cells, and `fields` names {}", line.len(), self.schema.columns.len()));
        }
        let cell = |(column, text): (&flow::Column, &str)| match text.trim().is_empty() {
            true => Ok(Value::Null),
            false => from_text(text, column.holds).map_err(|why| format!("in `{}`, {why}", column.name)),
        };
        self.schema.columns.iter().zip(line).map(cell).collect()
    }

    /// Gives each record of a payload to `take`, or else why it could not be read. `key` is the topic.
    pub fn decode(&self, key: &Key, time: Time, payload: &Arc<[u8]>, mut take: impl FnMut(Result<Record, String>)) {
        let mut give = |values: Result<Vec<Value>, String>| {
            take(values.and_then(|values| {
                let mut record = Record::new(key.clone(), time, values);
                if let Some((name, field)) = &self.key {
                    record.key = field.text(name, &record, &mut Further::default())?.as_str().into();
                }
                Ok(record)
            }));
        };
        match self.format.encoding().filter(|_| !self.schema.known().is_empty()) {
            Some(encoding) => give(encoding.read(payload).and_then(|fields| self.schema.cells(fields))),
            None if self.format != Format::Csv => give(Ok(vec![Value::Bytes(payload.clone())])),
            None if payload.trim_ascii().is_empty() => give(Err("it is empty".into())),
            None => {
                let mut lines = self.lines.lock().unwrap_or_else(PoisonError::into_inner);
                let (reader, line) = lines.get_or_insert_with(|| {
                    let reader =
                        csv::ReaderBuilder::new().has_headers(false).flexible(true).from_reader(Cursor::default());
                    (reader, csv::StringRecord::new())
                });
                *reader.get_mut() = Cursor::new(payload.clone());
                // Going back to the start of memory cannot fail.
                let _ = reader.seek_raw(SeekFrom::Start(0), csv::Position::new());
                while let Some(read) = reader.read_record(line).map(|more| more.then_some(())).transpose() {
                    give(read.map_err(|cause| cause.to_string()).and_then(|()| self.cells_of(line)));
                }
            }
        }
    }
}

/// How a sink writes payloads. Use it with `#[serde(flatten)]`.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Writing {
    /// What the payloads are. By default, a message stays as it came, and other records become JSON.
    /// `raw` writes the value of a record's only field.
    pub format: Option<Format>,
}

pub struct Writer {
    pub schema: Schema,
    format: Format,
    /// Whether records are messages that are in the format already.
    is_ready: bool,
}

impl Writing {
    pub fn writer(&self, schema: Schema) -> Result<Writer, Fault> {
        let own = match schema.columns[..] {
            _ if schema.keyed.is_some() => None,
            [flow::Column { holds: Type::Message(Encoding::Json), .. }] => Some(Format::Json),
            [flow::Column { holds: Type::Message(Encoding::Cbor), .. }] => Some(Format::Cbor),
            [flow::Column { holds: Type::Bytes, .. }] => Some(Format::Raw),
            _ => None,
        };
        let format = self.format.or(own).unwrap_or_default();
        let (is_raw, is_closed) = (format == Format::Raw, schema.encoding().is_none());
        Fault::unless(!is_raw || schema.columns.len() == 1, "format", "another, or `select` one field first")?;
        Fault::unless(format != Format::Csv || is_closed, "format", "another, or `select` fields with `types` first")?;
        Ok(Writer { schema, format, is_ready: own.is_some_and(|own| own == format || is_raw) })
    }
}

fn text(json: &Json) -> String {
    match json {
        Json::Null => String::new(),
        Json::String(text) => text.clone(),
        other => other.to_string(),
    }
}

impl Writer {
    pub fn write(&self, record: &Record) -> Result<Vec<u8>, String> {
        match (self.format.encoding(), &record.values[..]) {
            (_, [Value::Bytes(bytes)]) if self.is_ready => Ok(bytes.to_vec()),
            (Some(encoding), _) => self.schema.encode(record, encoding),
            (None, [only]) if self.format == Format::Raw => {
                Ok(text(&only.to_json(self.schema.columns[0].holds)).into())
            }
            (None, _) => {
                let fields: Fields = self.schema.fields(record)?;
                let mut line = csv::WriterBuilder::new().buffer_capacity(256).from_writer(Vec::new());
                line.write_record(fields.values().map(text)).map_err(|cause| cause.to_string())?;
                let mut line = line.into_inner().map_err(|cause| cause.to_string())?;
                line.pop();
                Ok(line)
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn pass(from: Json, to: Json, payload: &[u8]) -> Vec<Result<(String, Vec<u8>), String>> {
        let decoder = Decoding::deserialize(from).unwrap().decoder().unwrap();
        let (writer, mut sent) = (Writing::deserialize(to).unwrap().writer(decoder.schema.clone()).unwrap(), vec![]);
        decoder.decode(&"topic".into(), Time(0), &payload.into(), |record| {
            sent.push(record.and_then(|record| Ok((record.key.to_string(), writer.write(&record)?))));
        });
        sent
    }

    #[test]
    fn a_payload_that_no_stage_reads_stays_as_it_is() {
        for format in ["json", "cbor", "raw"] {
            assert_eq!(
                pass(json!({ "format": format }), json!({}), b"{ \xff"),
                [Ok(("topic".into(), b"{ \xff".into()))]
            );
        }
    }

    #[test]
    fn formats_convert_and_a_bad_line_spares_the_others() {
        let from = json!({ "format": "csv", "fields": { "id": "text", "t": "number", "on": "flag" }, "key": "id" });
        let sent = pass(from.clone(), json!({}), b"\xef\xbb\xbf007, 2.5,true\r\nb,warm,0\n\"c,\",,1\nd\n");
        assert_eq!(sent[0], Ok(("007".into(), br#"{"id":"007","t":2.5,"on":true}"#.into())));
        assert_eq!(sent[1], Err("in `t`, `\"warm\"` is not of the type number".into()));
        assert_eq!(sent[3], Err("it has 1 cells, and `fields` names 3".into()));
        assert_eq!(pass(from, json!({ "format": "csv" }), b"\"c,\",,1"), [Ok(("c,".into(), b"\"c,\",,true".into()))]);
        // The bytes are those of RFC 8949, appendix A.
        let cbor = pass(json!({}), json!({ "format": "cbor" }), br#"{"a": 1, "b": [2, 3]}"#);
        assert_eq!(cbor, [Ok(("topic".into(), b"\xa2\x61\x61\x01\x61\x62\x82\x02\x03".into()))]);
    }
}
