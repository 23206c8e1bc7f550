//! Records that stand for files, such as plots, archives and models, and how any record becomes one.

use std::sync::Arc;

use flow::plan::Fault;
use flow::{Key, Record, Schema, Time, Type, Value};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::Template;
use crate::field::{Field, Further};
use crate::payload::{Writer, Writing};

/// The port on which stages send them.
pub const PORT: &str = "blobs";
/// With room for a draft's ending, file systems take no longer part of a name.
const LONGEST_PART: usize = 240;
const LONGEST_NAME: usize = 900;

pub fn schema() -> Schema {
    Schema::new([("name", Type::Text), ("content", Type::Bytes)])
}

pub fn record(key: Key, time: Time, name: &str, content: impl Into<Arc<[u8]>>) -> Record {
    Record::new(key, time, vec![Value::Text(name.into()), Value::Bytes(content.into())])
}

/// Gives each record a name that stays inside its folder or archive.
pub enum Namer {
    Field(Field),
    Template(Template),
}

fn is_plain(name: &str) -> bool {
    let is_part = |part: &str| !["", ".", ".."].contains(&part) && part.len() <= LONGEST_PART;
    let is_odd = |letter: char| letter.is_control() || "\\#".contains(letter);
    name.len() <= LONGEST_NAME && !name.contains(is_odd) && name.split('/').all(is_part)
}

const PLAIN: &str = "parts of up to 240 bytes with `/` between, without `..`, `\\` and `#`";

impl Namer {
    /// From the setting `name`.
    pub fn new(name: Option<&str>, schema: &Schema) -> Result<Self, Fault> {
        let Some(text) = name else {
            let missing = || Fault::at(&["name"], "`name` must be given, as in \"{key}/{time}.json\"");
            return Field::written("name", schema).map(Self::Field).ok_or_else(missing);
        };
        let template = Template::new("name", text, schema)?;
        Fault::unless(is_plain(&template.example("x")), "name", PLAIN).map(|()| Self::Template(template))
    }

    pub fn of(&self, record: &Record) -> Result<String, String> {
        let name = match self {
            Self::Field(field) => field.text("name", record, &mut Further::default())?,
            Self::Template(template) => template.fill(record)?,
        };
        match is_plain(&name) {
            true => Ok(name),
            false => Err(format!("`{}` cannot be a name, which has {PLAIN}", flow::excerpt(&name, 80))),
        }
    }
}

/// How records become files. Use it with `#[serde(flatten)]`.
#[derive(Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Packing {
    /// Each file's name, in which `{field}`, `{key}` and `{time}` stand for the record's. By default, the field `name`.
    name: Option<String>,
    #[serde(flatten)]
    writing: Writing,
}

pub struct Packer {
    namer: Namer,
    /// The place of the field `content`. Without it, the whole record is written.
    content: Option<usize>,
    writer: Writer,
}

impl Packing {
    pub fn packer(&self, schema: Schema) -> Result<Packer, Fault> {
        let is_content = |at: &usize| schema.columns[*at].holds == Type::Bytes && self.writing.format.is_none();
        let (namer, content) =
            (Namer::new(self.name.as_deref(), &schema)?, schema.position("content").filter(is_content));
        Ok(Packer { namer, content, writer: self.writing.writer(schema)? })
    }
}

impl Packer {
    /// The name and the content.
    pub fn pack(&self, record: &Record) -> Result<(String, Arc<[u8]>), flow::Reject> {
        let content = || match self.content.map(|at| &record.values[at]) {
            Some(Value::Bytes(bytes)) => Ok(bytes.clone()),
            Some(_) => Err("it has no `content`".into()),
            None => self.writer.write(record).map(Into::into),
        };
        self.namer.of(record).and_then(|name| Ok((name, content()?))).map_err(|reason| self.reject(record, reason))
    }

    pub fn reject(&self, record: &Record, reason: String) -> flow::Reject {
        self.writer.schema.reject(record, reason)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_name_leaves_its_folder() {
        let name =
            |setting, own: &str| Namer::new(setting, &schema()).unwrap().of(&record(own.into(), Time(0), own, []));
        assert_eq!(name(None, "a/b c%.svg").unwrap(), "a/b c%.svg");
        for odd in ["", "/a", "a/../b", "a\\b", "a\n", "a#1", &"é".repeat(121)] {
            assert!(name(None, odd).is_err(), "{odd}");
        }
        assert_eq!(name(Some("{key}/{name}"), "../a").unwrap(), "%2E./a/..%2Fa");
        assert!(Namer::new(Some("../{key}"), &schema()).is_err());
    }
}
