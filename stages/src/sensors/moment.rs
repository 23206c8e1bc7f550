//! The second frequency moment, which says how unevenly values are spread.

use flow::plan::{Blueprint, Fault, Site};
use flow::{Operator, Span, Type, Value};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::sensors::sketch::{Sketch, Sketching};

/// Adds the field `moment`, an estimate of the sum over all different values of the square of how often each has come.
#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Moment {
    /// The field whose values count, over all keys. By default, the keys themselves. A null does not count.
    field: Option<String>,
    /// The standard error of the estimate, as a share of the true figure. It is 0.02 by default.
    error: Option<f64>,
    /// Starts afresh at each multiple of this time. By default, never.
    every: Option<Span>,
}

impl Blueprint for Moment {
    const NAME: &str = "moment";

    fn build(self, site: &mut Site) -> Result<Operator, Fault> {
        Sketching::<Counters>::at(site, self.field.as_deref(), self.error.unwrap_or(0.02), self.every)
    }
}

/// The sketch of Alon, Matias and Szegedy (1996), in the form where a value changes only one counter. Each value adds 1
/// or -1, so in the sum of the counters' squares, the terms of values that share a counter cancel on average.
#[derive(Serialize, Deserialize)]
struct Counters {
    counters: Vec<i64>,
    squares: i128,
}

impl Sketch for Counters {
    const FIELD: (&str, Type) = ("moment", Type::Number);

    fn new(error: f64) -> Self {
        Self { counters: vec![0; ((2.0 / (error * error)) as usize).next_power_of_two()], squares: 0 }
    }

    fn add(&mut self, fingerprint: u64) {
        let (at, sign) = (fingerprint as usize & (self.counters.len() - 1), 1 - 2 * (fingerprint >> 63) as i64);
        self.squares += i128::from(2 * sign * self.counters[at] + 1);
        self.counters[at] += sign;
    }

    fn estimate(&self) -> Value {
        Value::Number(self.squares as f64)
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::*;
    use crate::sensors::sketch::{hourly, standard_error};

    #[test]
    fn the_moment_is_within_its_stated_error_for_even_and_for_skewed_values() {
        let spreads: [fn(i64) -> i64; 3] = [|_| 7, |at| at % 3000, |at| at.isqrt()];
        for (spread, error) in spreads.into_iter().flat_map(|spread| [(spread, 0.02), (spread, 0.1)]) {
            let (numbers, mut counts): (Vec<_>, _) = ((0..10_000).map(spread).collect(), BTreeMap::<_, f64>::new());
            numbers.iter().for_each(|number| *counts.entry(number).or_default() += 1.0);
            let truth = counts.values().map(|count| count * count).sum();
            assert!(standard_error(&hourly::<Counters>(error, &numbers), truth) < 1.2 * error);
        }
    }
}
