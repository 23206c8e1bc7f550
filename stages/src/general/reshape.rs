//! The kinds `select` and `rename`, which decide which fields a record has and what they are called.

use flow::plan::{Blueprint, Fault, Site};
use flow::{Fields, Operator, Schema, Spread, Type, Value};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::field::{Field, Further};
use crate::{Ordered, each};

/// Keeps some fields or drops some, and gives fields their types.
#[derive(Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Select {
    /// The fields to keep, besides those in `types`. All by default.
    fields: Option<Vec<String>>,
    /// The fields to leave out.
    drop: Vec<String>,
    /// Fields with the types that they are converted to. A record that does not fit is rejected.
    types: Ordered<Type>,
}

fn find(key: &str, name: &str, schema: &Schema) -> Result<Field, Fault> {
    Field::written(name, schema).map_or_else(|| Field::named(&[key], name, schema), Ok)
}

impl Blueprint for Select {
    const NAME: &'static str = "select";

    fn spread(&self) -> Spread {
        Spread::Keys
    }

    fn build(self, site: &mut Site) -> Result<Operator, Fault> {
        let (input, Self { fields, drop, types }) = (site.input(), self);
        drop.iter().try_for_each(|name| find("drop", name, &input).map(|_| ()))?;
        let (keeps_all, own) = (fields.is_none(), input.keyed.iter().flat_map(|key| [key.clone(), "time".into()]));
        let stays_keyed = keeps_all && own.clone().all(|name| !drop.contains(&name));
        let all =
            || own.filter(|_| !stays_keyed).chain(input.known().iter().map(|column| column.name.clone())).collect();
        let listed = fields.unwrap_or_else(all).into_iter().map(|name| ("fields", name));
        let (mut output, mut sources, mut kept) = (Schema::default(), Vec::new(), Vec::new());
        for (key, name) in listed.chain(types.0.iter().map(|(name, _)| ("types", name.clone()))) {
            let (field, given) = (find(key, &name, &input)?, types.0.iter().find(|(own, _)| *own == name));
            let holds = match (given, &field) {
                _ if drop.contains(&name) || output.position(&name).is_some() => continue,
                (Some((_, holds)), _) => *holds,
                (None, Field::Further(..)) => {
                    kept.push(name);
                    continue;
                }
                (None, Field::Time) => Type::Text,
                (None, other) => other.holds(),
            };
            output.add(&name, holds);
            sources.push(field);
        }
        let encoding = input.encoding().filter(|_| keeps_all || !kept.is_empty());
        encoding.map(|encoding| output.add("message", Type::Message(encoding)));
        output.keyed = input.keyed.clone().filter(|_| stays_keyed);
        Fault::unless(!output.columns.is_empty() || output.keyed.is_some(), "fields", "left with at least one")?;
        site.output(output.clone());
        Ok(each(input, move |record| {
            let (mut further, mut values) = (Further::default(), Vec::with_capacity(output.columns.len()));
            for (field, column) in sources.iter().zip(&output.columns) {
                values.push(match field {
                    Field::Known(at, holds) if *holds == column.holds => record.values[*at].clone(),
                    _ => Value::from_json(&field.json(record, &mut further)?, column.holds)
                        .map_err(|why| format!("in `{}`, {why}", column.name))?,
                });
            }
            if let Some(encoding) = encoding {
                let rest = further.of(record, encoding)?;
                if keeps_all {
                    rest.retain(|name, _| !drop.contains(name) && output.position(name).is_none());
                } else {
                    *rest = kept.iter().filter_map(|name| rest.remove_entry(name)).collect();
                }
                values.push(Value::Bytes(encoding.write(rest).into()));
            }
            record.values = values;
            Ok(Some(0))
        }))
    }
}

/// Gives fields other names.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Rename {
    /// Each field with its new name, such as `{ temp = "temperature" }`.
    names: Ordered<String>,
}

impl Blueprint for Rename {
    const NAME: &'static str = "rename";

    fn spread(&self) -> Spread {
        Spread::Keys
    }

    fn build(self, site: &mut Site) -> Result<Operator, Fault> {
        let (input, mut others) = (site.input(), Vec::new());
        let mut output = input.plain();
        for (old, new) in self.names.0 {
            match Field::written(&old, &input) {
                Some(Field::Known(at, _)) => output.columns[at].name = new,
                Some(Field::Key) => output.keyed = Some(new),
                Some(Field::Further(..)) => others.push((old, new)),
                _ => return Err(Fault::no_field(&["names", &old], &old, &input)),
            }
        }
        let own = output.keyed.iter().flat_map(|key| [key.as_str(), "time"]);
        let known = output.known().iter().map(|column| column.name.as_str());
        let names: Vec<_> = own.chain(known).chain(others.iter().map(|(_, new)| new.as_str())).collect();
        if let Some((_, twice)) = names.iter().enumerate().find(|(at, name)| names[..*at].contains(name)) {
            return Err(Fault::at(&["names"], format!("two fields would be called `{twice}`")));
        }
        site.output(output);
        let encoding = input.encoding().filter(|_| !others.is_empty());
        Ok(each(input, move |record| {
            let Some(encoding) = encoding else { return Ok(Some(0)) };
            let mut renamed = Fields::new();
            for (name, value) in std::mem::take(Further::default().of(record, encoding)?) {
                let name = others.iter().find(|(old, _)| *old == name).map_or(name, |(_, new)| new.clone());
                if renamed.insert(name.clone(), value).is_some() {
                    return Err(format!("two fields would be called `{name}`"));
                }
            }
            record.values.pop();
            record.values.push(Value::Bytes(encoding.write(&renamed).into()));
            Ok(Some(0))
        }))
    }
}
