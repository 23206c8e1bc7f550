//! The whole of mlflow-iot, with one more stage kind.

use mlflow_iot::flow::plan::{Blueprint, Fault, Kind, Site};
use mlflow_iot::flow::{Error, Key, Operator, Output, Record, Stage, Type, Value};

/// Adds the field `total`, the sum of a field so far for each key.
#[derive(serde::Serialize, serde::Deserialize, schemars::JsonSchema)]
struct Total {
    /// The field to sum.
    of: String,
}

impl Blueprint for Total {
    const NAME: &'static str = "total";
    fn build(self, site: &mut Site) -> Result<Operator, Fault> {
        let mut schema = site.input();
        let from = schema.position(&self.of).ok_or_else(|| Fault::no_field(&["of"], &self.of, &schema))?;
        let to = schema.add("total", Type::Number);
        site.output(schema);
        Ok(Operator::stage(Summing(from, to)))
    }
}

struct Summing(usize, usize);

impl Stage for Summing {
    type State = std::collections::BTreeMap<Key, f64>;
    fn record(&self, totals: &mut Self::State, _: usize, mut record: Record, out: &mut Output) -> Result<(), Error> {
        let total = totals.entry(record.key.clone()).or_default();
        *total += record.values[self.0].number().unwrap_or(0.0);
        record.values.insert(self.1, Value::Number(*total));
        out.send(0, record);
        Ok(())
    }
}

fn main() -> std::process::ExitCode {
    mlflow_iot::main(&mlflow_iot::registry().with([Kind::of::<Total>()]))
}
