//! Catches values that cannot be true.

use std::collections::BTreeMap;

use flow::plan::{Blueprint, Fault, Site};
use flow::{Error, Operator, Output, Record, Replica, Schema, Spread, Stage, Value};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::sensors::series::numeric;

#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum Outside {
    /// The value becomes null, and its record goes on.
    #[default]
    Null,
    /// Its record goes to the rejects.
    Reject,
}

/// Checks that values lie within their limits.
#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Range {
    /// Each field's lowest and highest valid value, as in `{ humidity = [0, 100] }`.
    limits: BTreeMap<String, [f64; 2]>,
    /// What happens to any other value.
    #[serde(default)]
    outside: Outside,
}

struct Check {
    limits: Vec<(usize, [f64; 2])>,
    outside: Outside,
    schema: Schema,
}

impl Range {
    fn check(self, schema: Schema) -> Result<Check, Fault> {
        let is_sound = |[low, high]: &[f64; 2]| low <= high && low.is_finite() && high.is_finite();
        Fault::unless(self.limits.values().all(is_sound), "limits", "pairs of finite numbers, the lower one first")?;
        let places = numeric(&schema, "limits", self.limits.keys())?;
        Ok(Check { limits: places.into_iter().zip(self.limits.into_values()).collect(), outside: self.outside, schema })
    }
}

impl Blueprint for Range {
    const NAME: &str = "range";

    fn spread(&self) -> Spread {
        Spread::Keys
    }

    fn build(self, site: &mut Site) -> Result<Operator, Fault> {
        site.output(site.input());
        self.check(site.input()).map(Operator::stage)
    }
}

impl Stage for Check {
    /// How many values were outside.
    type State = u64;

    fn record(&self, outside: &mut u64, _: usize, mut record: Record, out: &mut Output) -> Result<(), Error> {
        for &(at, [low, high]) in &self.limits {
            let Some(value) = record.values[at].number().filter(|value| !(low..=high).contains(value)) else {
                continue;
            };
            *outside += 1;
            if self.outside == Outside::Reject {
                let reason = format!("`{}` is {value}, and must be from {low} to {high}", self.schema.columns[at].name);
                out.reject(self.schema.reject(&record, reason));
                return Ok(());
            }
            record.values[at] = Value::Null;
        }
        out.send(0, record);
        Ok(())
    }

    fn adopt(&self, outside: &mut u64, other: u64, replica: &Replica) -> Result<(), Error> {
        *outside += if replica.is_first() { other } else { 0 };
        Ok(())
    }

    fn holds(&self, _: &u64) -> Option<flow::Time> {
        Some(flow::Time::END)
    }

    fn figures(&self, outside: &u64) -> serde_json::Value {
        serde_json::json!({ "outside": outside })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::{conform, row, stream};

    #[test]
    fn the_limits_themselves_are_valid() {
        let values = [Some(-12.6), Some(-12.5), None, Some(43.0), Some(43.1), Some(f64::NAN)];
        let sent = |outside: &str| -> Vec<_> {
            let range: Range = toml::from_str(&format!("limits.temperature = [-12.5, 43]\n{outside}")).unwrap();
            let rows = values.map(|value| (0, row("a", 0, [value, None, None])));
            let sent = conform(&range.check(stream().rows()).unwrap(), rows.into()).remove(0);
            sent.iter().map(|record| record.values[0].number()).collect()
        };
        assert_eq!(sent(""), [None, Some(-12.5), None, Some(43.0), None, None]);
        assert_eq!(sent("outside = 'reject'"), [Some(-12.5), None, Some(43.0)]);
    }
}
