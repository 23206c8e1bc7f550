//! The kind `flatten`.

use flow::plan::{Blueprint, Fault, Site};
use flow::{Encoding, Error, Fields, Operator, Output, Record, Schema, Spread, Stage, Type, Value};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value as Json;

use crate::field::Field;

/// The most that one record may grow to, since each of its items repeats all its other fields.
const LARGEST: usize = 64 << 20;

/// Turns nested objects into plain fields, so that `{"a": {"b": 1}}` has the field `a_b`. Lists stay whole.
#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Flatten {
    /// What joins the names.
    separator: String,
    /// A field with a list. Each of its items becomes a record, with all other fields.
    explode: Option<String>,
}

impl Default for Flatten {
    fn default() -> Self {
        Self { separator: "_".into(), explode: None }
    }
}

struct Flattening {
    settings: Flatten,
    input: Schema,
    output: Schema,
    encoding: Encoding,
}

impl Blueprint for Flatten {
    const NAME: &'static str = "flatten";

    fn spread(&self) -> Spread {
        Spread::Keys
    }

    fn build(self, site: &mut Site) -> Result<Operator, Fault> {
        let (input, mut output) = (site.input(), site.input().plain());
        if let Some(name) = &self.explode {
            let field = Field::written(name, &input).ok_or_else(|| Fault::no_field(&["explode"], name, &input))?;
            Fault::unless(field.holds() == Type::Json, "explode", "a field that holds a list")?;
        }
        let encoding = input.encoding().unwrap_or(Encoding::Json);
        output.columns.retain(|column| !matches!(column.holds, Type::Json | Type::Message(_)));
        output.add("message", Type::Message(encoding));
        site.output(output.clone());
        Ok(Operator::stage(Flattening { settings: self, input, output, encoding }))
    }
}

impl Flattening {
    fn spread(&self, name: String, value: Json, flat: &mut Fields, size: &mut usize) -> Result<(), String> {
        *size += name.len();
        match value {
            _ if *size > LARGEST => Err("it would grow past the limit of 64 MB".into()),
            Json::Object(inner) => inner.into_iter().try_for_each(|(own, value)| {
                self.spread([&name, self.settings.separator.as_str(), &own].concat(), value, flat, size)
            }),
            _ if flat.contains_key(&name) || self.output.position(&name).is_some() => {
                Err(format!("two fields would be called `{name}`"))
            }
            _ => Ok(_ = flat.insert(name, value)),
        }
    }

    fn flattened(&self, record: &Record) -> Result<Vec<Record>, String> {
        let (mut fields, mut plain) = (Fields::new(), Vec::new());
        for (column, value) in self.input.known().iter().zip(&record.values) {
            match column.holds {
                Type::Json => _ = fields.insert(column.name.clone(), value.to_json(Type::Json)),
                _ => plain.push(value.clone()),
            }
        }
        fields.extend(self.input.rest(record)?.into_iter().filter(|(name, _)| self.input.position(name).is_none()));
        let list = self.settings.explode.as_ref().and_then(|name| Some((name, fields.shift_remove(name)?)));
        let items = match list {
            Some((name, Json::Array(items))) => items.into_iter().map(|item| Some((name.clone(), item))).collect(),
            other => vec![other.map(|(name, item)| (name.clone(), item))],
        };
        let (count, mut size) = (items.len(), 0);
        let flatten = |(fields, item): (Fields, Option<(String, Json)>)| {
            let mut flat = Fields::with_capacity(2 * fields.len());
            fields
                .into_iter()
                .chain(item)
                .try_for_each(|(name, value)| self.spread(name, value, &mut flat, &mut size))?;
            let message = self.encoding.write(&flat);
            size += message.len();
            let values = plain.iter().cloned().chain([Value::Bytes(message.into())]).collect();
            Ok(Record::new(record.key.clone(), record.time, values))
        };
        std::iter::repeat_n(fields, count).zip(items).map(flatten).collect()
    }
}

impl Stage for Flattening {
    type State = ();

    fn record(&self, (): &mut (), _: usize, record: Record, out: &mut Output) -> Result<(), Error> {
        match self.flattened(&record) {
            Ok(records) => records.into_iter().for_each(|record| out.send(0, record)),
            Err(reason) => out.reject(self.input.reject(&record, reason)),
        }
        Ok(())
    }
}
