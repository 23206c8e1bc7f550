//! The kind `map`.

use flow::plan::{Blueprint, Fault, Site};
use flow::{Encoding, Error, Operator, Output, Record, Schema, Spread, Stage, Type, Value};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::field::Further;
use crate::{Expression, Ordered};

/// Sets fields, or the key, by expressions. All other fields stay.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Map {
    /// Fields with their expressions, such as `{ fahrenheit = "celsius * 1.8 + 32" }`. Each sees those before it.
    #[serde(default)]
    set: Ordered<String>,
    /// The record's new key, by which later stages keep their state.
    key: Option<String>,
}

enum Target {
    Replace(usize, Type),
    Insert(usize, Type),
    /// A result of unknown type is a further field. It may displace a column.
    Further(Encoding, Option<usize>),
    Key,
}

struct Step {
    name: String,
    expression: Expression,
    target: Target,
    /// Of the record before this step.
    schema: Schema,
}

struct Mapping(Vec<Step>);

impl Blueprint for Map {
    const NAME: &'static str = "map";

    fn spread(&self) -> Spread {
        Spread::Keys
    }

    fn build(self, site: &mut Site) -> Result<Operator, Fault> {
        Fault::unless(!self.set.0.is_empty() || self.key.is_some(), "set", "given, or else `key`")?;
        let (mut schema, mut steps) = (site.input().plain(), Vec::new());
        for (name, text) in self.set.0 {
            let (expression, before) = (Expression::new(&["set", &name], &text, &schema)?, schema.clone());
            if schema.keyed.as_ref().is_some_and(|key| [key, "time"].contains(&name.as_str())) {
                let hint = "choose another name, or change it with `key` or a `retime` stage";
                return Err(Fault::at(&["set", &name], format!("`{name}` belongs to the record itself")).hint(hint));
            }
            let (holds, at) = (expression.holds.unwrap_or(Type::Json), schema.position(&name));
            let target = match (schema.encoding().filter(|_| expression.holds.is_none()), at) {
                (Some(encoding), _) => Target::Further(encoding, at.inspect(|at| _ = schema.columns.remove(*at))),
                (None, Some(at)) => {
                    schema.columns[at].holds = holds;
                    Target::Replace(at, holds)
                }
                (None, None) => Target::Insert(schema.add(&name, holds), holds),
            };
            steps.push(Step { name, expression, target, schema: before });
        }
        if let Some(text) = &self.key {
            let expression = Expression::new(&["key"], text, &schema)?;
            steps.push(Step { name: "key".into(), expression, target: Target::Key, schema: schema.clone() });
        }
        site.output(schema);
        Ok(Operator::stage(Mapping(steps)))
    }
}

impl Step {
    fn apply(&self, record: &mut Record, further: &mut Further) -> Result<(), String> {
        let outcome = self.expression.on(record, further)?;
        match self.target {
            Target::Replace(at, holds) => record.values[at] = outcome.value(holds)?,
            Target::Insert(at, holds) => record.values.insert(at, outcome.value(holds)?),
            Target::Further(encoding, displaced) => {
                let fields = further.of(record, encoding)?;
                fields.insert(self.name.clone(), outcome.json()?);
                record.values.pop();
                record.values.push(Value::Bytes(encoding.write(fields).into()));
                displaced.inspect(|at| _ = record.values.remove(*at));
            }
            Target::Key => match outcome.value(Type::Text)? {
                Value::Text(key) => record.key = key.into(),
                _ => return Err("the result is null".into()),
            },
        }
        Ok(())
    }
}

impl Stage for Mapping {
    type State = ();

    fn record(&self, (): &mut (), _: usize, mut record: Record, out: &mut Output) -> Result<(), Error> {
        let mut further = Further::default();
        for step in &self.0 {
            if let Err(reason) = step.apply(&mut record, &mut further) {
                out.reject(step.schema.reject(&record, format!("for `{}`, {reason}", step.name)));
                return Ok(());
            }
        }
        out.send(0, record);
        Ok(())
    }
}
