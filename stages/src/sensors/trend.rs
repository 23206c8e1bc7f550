//! Sliding linear regression.

use std::collections::VecDeque;

use flow::plan::{Blueprint, Fault, Site};
use flow::{Operator, Span, Spread, Value};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::sensors::series::{LONGEST, Rule, Series, cell};

/// Fits a line through each key's latest values, taken as evenly spaced. For a field `x` it adds `x_slope`, the change
/// per record, and `x_forecast`. Both are null until the window is full, and where `x` is null.
#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Trend {
    /// The fields to follow.
    fields: Vec<String>,
    /// How many values the line is fitted to.
    window: usize,
    /// How many records ahead the forecast looks.
    ahead: u32,
    /// A key that is silent for this long starts afresh.
    ttl: Span,
}

impl Default for Trend {
    fn default() -> Self {
        Self { fields: Vec::new(), window: 10, ahead: 10, ttl: Span::days(1) }
    }
}

impl Blueprint for Trend {
    const NAME: &str = "trend";

    fn spread(&self) -> Spread {
        Spread::Keys
    }

    fn build(self, site: &mut Site) -> Result<Operator, Fault> {
        Fault::unless((2..=LONGEST).contains(&self.window), "window", "from 2 to 10,000")?;
        Series::at(site, &self.fields.clone(), self.ttl, self)
    }
}

impl Rule for Trend {
    type Memory = VecDeque<f64>;
    const ADDS: &[&str] = &["slope", "forecast"];

    fn next(&self, latest: &mut Self::Memory, value: Option<f64>, added: &mut Vec<Value>) -> Option<f64> {
        if value.is_some() && latest.len() == self.window {
            latest.pop_front();
        }
        latest.extend(value);
        let Some(last) = value.filter(|_| latest.len() == self.window) else {
            added.extend([Value::Null, Value::Null]);
            return value;
        };
        // Measured from the last value and the middle of the window, large numbers lose no digits.
        let (count, middle) = (self.window as f64, (self.window - 1) as f64 / 2.0);
        let (sum, moment, _) = latest.iter().fold((0.0, 0.0, -middle), |(sum, moment, place), value| {
            (sum + (value - last), moment + place * (value - last), place + 1.0)
        });
        let slope = 12.0 * moment / (count * (count * count - 1.0));
        added.extend([slope, last + sum / count + slope * (middle + f64::from(self.ahead))].map(cell));
        value
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::sensors::series::follow;

    /// The least-squares slope is also the mean of the slopes of all pairs, weighted by their squared distances.
    #[test]
    fn the_line_is_that_of_least_squares() {
        let values: Vec<_> = (0..60).map(|at| 1e6 + f64::from(at * at % 31)).collect();
        let mut given: Vec<_> = values.iter().copied().map(Some).collect();
        given.insert(30, None);
        let mut found = follow(Trend::default(), &given);
        assert_eq!((found.remove(30), found[8][1]), (vec![None; 3], None));
        for (y, found) in values.windows(10).zip(&found[9..]) {
            let pairs = || (0..10).flat_map(|a| (0..a).map(move |b| ((a - b) as f64, y[a] - y[b])));
            let slope = pairs().map(|(dx, dy)| dx * dy).sum::<f64>() / pairs().map(|(dx, _)| dx * dx).sum::<f64>();
            let expected = [y[9], slope, y.iter().sum::<f64>() / 10.0 + slope * (19.0 - 4.5)];
            assert!(found.iter().zip(expected).all(|(found, expected)| (found.unwrap() - expected).abs() < 1e-8));
        }
    }
}
