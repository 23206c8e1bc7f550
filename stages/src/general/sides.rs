//! The fields of several inputs side by side, for `join` and `align`.

use flow::plan::Fault;
use flow::{Record, Schema, Type, Value};

pub struct Sides {
    inputs: Vec<Schema>,
    pub output: Schema,
}

impl Sides {
    /// A field that several inputs have gets its input's name in front. An input's further fields are nested under it.
    pub fn new(inputs: &[(String, Schema)]) -> Result<Self, Fault> {
        let key = inputs.iter().find_map(|(_, schema)| schema.keyed.clone()).unwrap_or("key".into());
        let mut output = Schema::default().keyed(&key);
        for (label, schema) in inputs {
            let label = label.replace('-', "_");
            for column in &schema.columns {
                let owners = inputs.iter().filter(|(_, other)| other.position(&column.name).is_some()).count();
                let (name, holds) = match column.holds {
                    Type::Message(_) => (label.clone(), Type::Json),
                    holds if owners > 1 || [&key, "time"].contains(&column.name.as_str()) => {
                        (format!("{label}_{}", column.name), holds)
                    }
                    holds => (column.name.clone(), holds),
                };
                if output.position(&name).is_some() {
                    let hint = "name the inputs, as in { left = \"a\", right = \"b\" }";
                    return Err(Fault::at(&["inputs"], format!("two fields would be called `{name}`")).hint(hint));
                }
                output.add(&name, holds);
            }
        }
        Ok(Self { inputs: inputs.iter().map(|(_, schema)| schema.clone()).collect(), output })
    }

    pub fn count(&self) -> usize {
        self.inputs.len()
    }

    /// The cells that a record adds, or its reject.
    pub fn cells(&self, input: usize, record: &Record) -> Result<Vec<Value>, flow::Reject> {
        let schema = &self.inputs[input];
        let mut cells = record.values[..schema.known().len()].to_vec();
        if schema.encoding().is_some() {
            let rest = schema.rest(record).map_err(|reason| schema.reject(record, reason))?;
            cells.push(Value::Text(serde_json::Value::Object(rest).to_string().into()));
        }
        Ok(cells)
    }

    /// Each input's cells, or nulls in their place.
    pub fn together<'a>(&self, side: impl Fn(usize) -> Option<&'a Vec<Value>>) -> Vec<Value> {
        let mut values = Vec::with_capacity(self.output.columns.len());
        for (input, schema) in self.inputs.iter().enumerate() {
            match side(input) {
                Some(cells) => values.extend_from_slice(cells),
                None => values.resize(values.len() + schema.columns.len(), Value::Null),
            }
        }
        values
    }
}
