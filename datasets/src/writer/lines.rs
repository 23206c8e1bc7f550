//! Records as text that only ever grows at its end.

use std::io::Write;

use flow::{Call, Encoding, Error, Output, Schema};
use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};

use super::Columns;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Style {
    /// With this separator.
    Delimited(u8),
    JsonLines,
    JsonArray,
}

/// What the text so far has settled.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Written {
    has_begun: bool,
    /// The columns that the first record added to the schema's.
    further: Vec<String>,
}

pub(crate) struct Lines {
    style: Style,
    columns: Columns,
    pub written: Written,
}

/// A message that is an object or a list on one line of JSON stays as it came.
fn is_whole_line(schema: &Schema, bytes: &[u8]) -> bool {
    let is_json = |line: &str| line.starts_with(['{', '[']) && serde_json::from_str::<IgnoredAny>(line).is_ok();
    let is_line = schema.encoding() == Some(Encoding::Json) && memchr::memchr2(b'\n', b'\r', bytes).is_none();
    is_line && str::from_utf8(bytes).is_ok_and(is_json)
}

impl Lines {
    pub fn new(style: Style, schema: Schema) -> Self {
        let columns = Columns { has_others: schema.encoding().is_some(), ..Columns::of(schema) };
        Self { style, columns, written: Written::default() }
    }

    fn delimited(&mut self, separator: u8, call: &Call, out: &mut Output) -> Result<Vec<u8>, Error> {
        let (Self { columns, written, .. }, mut builder) = (self, csv::WriterBuilder::new());
        let mut to = builder.delimiter(separator).from_writer(Vec::new());
        let first = call.records.iter().find(|record| columns.schema.rest(record).is_ok());
        if !written.has_begun && (first.is_some() || call.is_last) {
            first.inspect(|first| columns.widen(first));
            columns.write_header(&mut to).map_err(Error::failed)?;
            *written = Written { has_begun: true, further: columns.further.drain(..).map(|(name, _)| name).collect() };
        }
        columns.further = written.further.iter().map(|name| (name.clone(), None)).collect();
        for record in &call.records {
            match columns.fit(record) {
                Ok(row) => columns.write_row(&row, ["false", "true"], &mut to).map_err(Error::failed)?,
                Err(reason) => out.reject(columns.schema.reject(record, reason)),
            }
        }
        to.into_inner().map_err(Error::failed)
    }

    /// The text that a call adds.
    pub fn text(&mut self, call: &Call, out: &mut Output) -> Result<Vec<u8>, Error> {
        if let Style::Delimited(separator) = self.style {
            return self.delimited(separator, call, out);
        }
        let (mut text, schema, is_array) = (Vec::new(), &self.columns.schema, self.style == Style::JsonArray);
        let is_sound = *schema == Schema::sound_lines();
        text.reserve(call.records.first().map_or(0, |first| call.records.len() * (first.weight() * 5 / 4).min(1024)));
        for record in &call.records {
            let start = text.len();
            text.extend(is_array.then_some(if self.written.has_begun { b',' } else { b'[' }));
            let written = match schema.untouched(record).filter(|line| is_sound || is_whole_line(schema, line)) {
                Some(line) => {
                    text.write_all(line).and_then(|()| text.write_all(b"\n")).map_err(|cause| cause.to_string())
                }
                None => schema.write_line(record, &mut text),
            };
            match written {
                Ok(()) => self.written.has_begun = true,
                Err(reason) => {
                    text.truncate(start);
                    out.reject(schema.reject(record, reason));
                }
            }
        }
        if is_array && call.is_last {
            text.extend(if self.written.has_begun { "]\n" } else { "[]\n" }.as_bytes());
        }
        Ok(text)
    }
}
