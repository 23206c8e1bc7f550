//! The value by which a stage looks a record up or counts it: a field, or else its key.

use std::borrow::Cow;
use std::path::Path;

use flow::plan::{Fault, Surroundings};
use flow::{Record, Schema, Type, Value};
use twox_hash::XxHash3_64;

#[derive(Clone, Copy)]
pub(crate) struct Subject(Option<usize>);

/// The same on every machine and in every version.
pub(crate) fn hash(text: &str) -> u64 {
    XxHash3_64::oneshot(text.as_bytes())
}

impl Subject {
    /// From the setting `field`.
    pub fn new(field: Option<&str>, schema: &Schema) -> Result<Self, Fault> {
        let Some(name) = field else { return Ok(Self(None)) };
        let at = schema.position(name).ok_or_else(|| Fault::no_field(&["field"], name, schema))?;
        let is_plain = !matches!(schema.columns[at].holds, Type::Bytes | Type::Vector(_));
        Fault::unless(is_plain, "field", "one of text, numbers or flags").map(|()| Self(Some(at)))
    }

    /// As a list would spell it, unless it is null.
    pub fn text(self, record: &Record) -> Option<Cow<'_, str>> {
        let Some(at) = self.0 else { return Some(record.key.as_str().into()) };
        match &record.values[at] {
            Value::Text(text) => Some(Cow::Borrowed(text)),
            Value::Integer(integer) => Some(integer.to_string().into()),
            Value::Flag(flag) => Some(flag.to_string().into()),
            other => other.number().map(|number| (number + 0.0).to_string().into()),
        }
    }

    /// Equal for equal values of one field, and quicker than its text.
    pub fn fingerprint(self, record: &Record) -> Option<u64> {
        let bits = match self.0.map(|at| &record.values[at]) {
            Some(Value::Number(number)) => (number + 0.0).to_bits(),
            Some(Value::Integer(integer)) => *integer as u64,
            _ => return self.text(record).map(|text| hash(&text)),
        };
        Some(XxHash3_64::oneshot(&bits.to_le_bytes()))
    }
}

/// The text of the file that the setting `file` names.
pub(crate) fn read_file(file: &Path, surroundings: &Surroundings) -> Result<String, Fault> {
    let unreadable = |cause| Fault::at(&["file"], format!("cannot read {}: {cause}", file.display()));
    let text = (surroundings.read)(&surroundings.folder.join(file)).map_err(unreadable)?;
    Fault::unless(!text.contains('\0'), "file", "text in UTF-8")?;
    Ok(text.trim_start_matches('\u{feff}').replace("\r\n", "\n").replace('\r', "\n"))
}
