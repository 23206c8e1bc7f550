//! Smooths noisy values.

use flow::plan::{Blueprint, Fault, Site};
use flow::{Operator, Span, Spread, Value};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::sensors::series::{Rule, Series};

/// Replaces each value with a Kalman filter's estimate of it, taking each key's true value for a random walk with one
/// step per record. A null gets the estimate so far.
#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Kalman {
    /// The fields to smooth.
    fields: Vec<String>,
    /// The variance of the true value's change from one record to the next.
    process_noise: f64,
    /// The variance of a reading around the true value.
    sensor_noise: f64,
    /// The variance of the first estimate.
    initial_error: f64,
    /// The first estimate. By default, it is the first reading.
    initial_value: Option<f64>,
    /// A key that is silent for this long starts afresh.
    ttl: Span,
}

impl Default for Kalman {
    fn default() -> Self {
        let (fields, ttl) = (Vec::new(), Span::days(1));
        Self { fields, process_noise: 0.125, sensor_noise: 0.32, initial_error: 30.0, initial_value: None, ttl }
    }
}

impl Blueprint for Kalman {
    const NAME: &str = "kalman";

    fn spread(&self) -> Spread {
        Spread::Keys
    }

    fn build(self, site: &mut Site) -> Result<Operator, Fault> {
        Fault::unless((0.0..=1e100).contains(&self.process_noise), "process_noise", "from 0 to 1e100")?;
        Fault::unless((1e-100..=1e100).contains(&self.sensor_noise), "sensor_noise", "from 1e-100 to 1e100")?;
        Fault::unless((0.0..=1e100).contains(&self.initial_error), "initial_error", "from 0 to 1e100")?;
        Series::at(site, &self.fields.clone(), self.ttl, self)
    }
}

impl Rule for Kalman {
    /// The estimate and its variance.
    type Memory = Option<(f64, f64)>;

    fn next(&self, memory: &mut Self::Memory, value: Option<f64>, _: &mut Vec<Value>) -> Option<f64> {
        let (estimate, error) = memory.or_else(|| Some((self.initial_value.unwrap_or(value?), self.initial_error)))?;
        let error = error + self.process_noise;
        let gain = value.map_or(0.0, |_| error / (error + self.sensor_noise));
        let estimate = estimate + gain * (value.unwrap_or(estimate) - estimate);
        *memory = estimate.is_finite().then_some((estimate, (1.0 - gain) * error));
        Some(estimate)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::sensors::series::follow;

    /// The same posterior comes from adding up precisions, with no gain.
    #[test]
    fn the_estimate_is_the_mean_of_the_posterior() {
        let values: Vec<_> = (0..200).map(|at| (at % 7 != 3).then(|| f64::from(at * 37 % 23))).collect();
        let (mut mean, mut variance) = (0.0, 30.0);
        for (value, found) in
            values.iter().zip(follow(Kalman { initial_value: Some(0.0), ..Kalman::default() }, &values))
        {
            variance += 0.125;
            if let Some(value) = value {
                let precision = 1.0 / variance + 1.0 / 0.32;
                (mean, variance) = ((mean / variance + value / 0.32) / precision, 1.0 / precision);
            }
            assert!((found[0].unwrap() - mean).abs() < 1e-9);
        }
        assert_eq!(follow(Kalman::default(), &[None, Some(900.0), None]).concat(), [None, Some(900.0), Some(900.0)]);
    }
}
