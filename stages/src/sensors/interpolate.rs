//! Fills a missing value from the ones before it.

use std::collections::VecDeque;

use flow::plan::{Blueprint, Fault, Site};
use flow::{Operator, Span, Spread, Value};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::sensors::series::{LONGEST, Rule, Series};

/// Replaces a null with the mean of its key's latest values. Before the first value, a null stays.
#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Interpolate {
    /// The fields to fill.
    fields: Vec<String>,
    /// How many values the mean takes. Those that were filled in do not count. With 0, nothing is filled.
    window: usize,
    /// A key that is silent for this long starts afresh.
    ttl: Span,
}

impl Default for Interpolate {
    fn default() -> Self {
        Self { fields: Vec::new(), window: 5, ttl: Span::days(1) }
    }
}

impl Blueprint for Interpolate {
    const NAME: &str = "interpolate";

    fn spread(&self) -> Spread {
        Spread::Keys
    }

    fn build(self, site: &mut Site) -> Result<Operator, Fault> {
        Fault::unless(self.window <= LONGEST, "window", "from 0 to 10,000")?;
        Series::at(site, &self.fields.clone(), self.ttl, self)
    }
}

impl Rule for Interpolate {
    type Memory = VecDeque<f64>;

    fn next(&self, latest: &mut Self::Memory, value: Option<f64>, _: &mut Vec<Value>) -> Option<f64> {
        let Some(value) = value else { return Some(latest.iter().sum::<f64>() / latest.len() as f64) };
        if latest.len() == self.window {
            latest.pop_front();
        }
        if self.window > 0 {
            latest.push_back(value);
        }
        Some(value)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::sensors::series::follow;
    use crate::testing::{conform, minute};

    #[test]
    fn a_null_becomes_the_mean_of_the_latest_measured_values() {
        let values = [None, Some(1.0), None, Some(2.0), Some(6.0), None, None, Some(7.0), None];
        let filled = follow(Interpolate { window: 2, ..Interpolate::default() }, &values).concat();
        assert_eq!((filled[0], &filled[1..]), (None, &[1.0, 1.0, 2.0, 6.0, 4.0, 4.0, 7.0, 6.5].map(Some)[..]));
    }

    #[test]
    fn a_key_is_forgotten_after_its_time_to_live() {
        let mut schema = flow::Schema::new([("x", flow::Type::Integer)]);
        let stage = Series::new(Interpolate::default(), &mut schema, &["x".into()], Span::minutes(10)).unwrap();
        let record = |at, value| (0, flow::Record::new("a".into(), minute(at), vec![value]));
        let sent = conform(&stage, vec![record(0, Value::Integer(4)), record(9, Value::Null), record(19, Value::Null)]);
        assert_eq!(sent[0].iter().map(|own| own.values[0].number()).collect::<Vec<_>>(), [Some(4.0), Some(4.0), None]);
    }
}
