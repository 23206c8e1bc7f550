//! What the stages share that follow each key's numbers over time.

use flow::plan::{Fault, Site};
use flow::{Error, Operator, Output, Record, Replica, Schema, Span, Stage, Type, Value};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::Keyed;

/// The most values in a window.
pub(crate) const LONGEST: usize = 10_000;

/// The places of the fields that the setting `key` names, which must hold numbers.
pub(crate) fn numeric<'a>(
    schema: &Schema,
    key: &str,
    names: impl IntoIterator<Item = &'a String>,
) -> Result<Vec<usize>, Fault> {
    let mut places = Vec::new();
    for name in names {
        let at = schema.position(name).ok_or_else(|| Fault::no_field(&[key], name, schema))?;
        if !matches!(schema.columns[at].holds, Type::Number | Type::Integer) {
            return Err(Fault::at(&[key], format!("`{name}` holds {}, and no numbers", schema.columns[at].holds)));
        }
        Fault::unless(!places.contains(&at), key, "a list that names each field once")?;
        places.push(at);
    }
    Fault::unless(!places.is_empty(), key, "given at least one field").map(|()| places)
}

/// Adds a field that the setting `key` gives rise to, and gives its place.
pub(crate) fn add_new(schema: &mut Schema, key: &str, name: &str, holds: Type) -> Result<usize, Fault> {
    match schema.position(name) {
        Some(_) => Err(Fault::at(&[key], format!("there is a field `{name}` already")).hint("`rename` that one first")),
        None => Ok(schema.add(name, holds)),
    }
}

pub(crate) fn cell(number: f64) -> Value {
    if number.is_finite() { Value::Number(number) } else { Value::Null }
}

/// A rule for one key's values of one field.
pub(crate) trait Rule: Send + 'static {
    type Memory: Clone + Default + Serialize + DeserializeOwned + Send;

    /// The endings of the fields that it adds for each one that it follows.
    const ADDS: &[&str] = &[];

    /// Gives what takes the value's place, and pushes the cells that it adds.
    fn next(&self, memory: &mut Self::Memory, value: Option<f64>, added: &mut Vec<Value>) -> Option<f64>;
}

/// Applies a rule to some fields.
pub(crate) struct Series<R> {
    rule: R,
    places: Vec<usize>,
    ttl: Span,
    /// Whether a record ends with its further fields, which stay last.
    has_rest: bool,
}

impl<R: Rule> Series<R> {
    pub fn at(site: &mut Site, fields: &[String], ttl: Span, rule: R) -> Result<Operator, Fault> {
        let mut schema = site.input().plain();
        let stage = Self::new(rule, &mut schema, fields, ttl)?;
        site.output(schema);
        Ok(Operator::stage(stage))
    }

    /// Also makes `schema` that of the output.
    pub fn new(rule: R, schema: &mut Schema, fields: &[String], ttl: Span) -> Result<Self, Fault> {
        Fault::unless(ttl > Span::ZERO, "ttl", "above zero")?;
        let places = numeric(schema, "fields", fields)?;
        for (name, at) in fields.iter().zip(&places) {
            schema.columns[*at].holds = Type::Number;
            for ending in R::ADDS {
                add_new(schema, "fields", &format!("{name}_{ending}"), Type::Number)?;
            }
        }
        Ok(Self { rule, places, ttl, has_rest: schema.encoding().is_some() })
    }
}

impl<R: Rule> Stage for Series<R> {
    type State = Keyed<Vec<R::Memory>>;

    fn record(&self, state: &mut Self::State, _: usize, mut record: Record, out: &mut Output) -> Result<(), Error> {
        let (values, end) = (&mut record.values, record.time + self.ttl);
        let rest = values.pop_if(|_| self.has_rest);
        values.reserve_exact(R::ADDS.len() * self.places.len() + usize::from(self.has_rest));
        state.forget(record.time);
        state.update(&record.key, end, |memories, due| {
            *due = end;
            if memories.is_empty() {
                *memories = vec![R::Memory::default(); self.places.len()];
            }
            for (memory, at) in memories.iter_mut().zip(&self.places) {
                let value = values[*at].number().filter(|value| value.is_finite());
                values[*at] = self.rule.next(memory, value, values).map_or(Value::Null, cell);
            }
        });
        values.extend(rest);
        out.send(0, record);
        Ok(())
    }

    fn adopt(&self, state: &mut Self::State, other: Self::State, replica: &Replica) -> Result<(), Error> {
        state.adopt(other, |key| replica.owns(key));
        Ok(())
    }

    fn holds(&self, _: &Self::State) -> Option<flow::Time> {
        Some(flow::Time::END)
    }
}

/// What a rule makes of the values of one key, while another key has other values. Each row starts with the field.
#[cfg(test)]
pub(crate) fn follow(rule: impl Rule, values: &[Option<f64>]) -> Vec<Vec<Option<f64>>> {
    use crate::testing::{conform, minute};
    let stage = Series::new(rule, &mut Schema::new([("x", Type::Number)]), &["x".into()], Span::hours(1)).unwrap();
    let records = (0..).zip(values).flat_map(|(at, value)| {
        [("a", *value), ("b", Some(1e3))]
            .map(|(key, value)| (0, Record::new(key.into(), minute(at), vec![value.map_or(Value::Null, cell)])))
    });
    let sent = conform(&stage, records.collect()).remove(0);
    sent.iter().step_by(2).map(|record| record.values.iter().map(Value::number).collect()).collect()
}
