//! Counts different values, approximately.

use flow::plan::{Blueprint, Fault, Site};
use flow::{Operator, Span, Type, Value};
use hyperloglockless::{DefaultHasher, HyperLogLog};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::sensors::sketch::{Sketch, Sketching};

/// Adds the field `distinct`, an estimate by HyperLogLog of how many different values have come so far.
#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Distinct {
    /// The field whose values count, over all keys. By default, the keys themselves. A null does not count.
    field: Option<String>,
    /// The standard error of the estimate, as a share of the true figure. It is 0.01 by default.
    error: Option<f64>,
    /// Starts afresh at each multiple of this time. By default, never.
    every: Option<Span>,
}

impl Blueprint for Distinct {
    const NAME: &str = "distinct";

    fn build(self, site: &mut Site) -> Result<Operator, Fault> {
        Sketching::<Registers>::at(site, self.field.as_deref(), self.error.unwrap_or(0.01), self.every)
    }
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(into = "Saved", try_from = "Saved")]
struct Registers(HyperLogLog);

/// The registers, how many are zero, and their harmonic sum.
#[derive(Serialize, Deserialize)]
struct Saved(#[serde(with = "serde_bytes")] Vec<u8>, usize, f64);

impl From<Registers> for Saved {
    fn from(registers: Registers) -> Self {
        let (registers, _, zeros, sum) = registers.0.parts();
        Self(registers.into(), zeros, sum)
    }
}

impl TryFrom<Saved> for Registers {
    type Error = &'static str;

    fn try_from(Saved(registers, zeros, sum): Saved) -> Result<Self, Self::Error> {
        let is_whole = (4..=18).any(|bits| registers.len() == 1 << bits);
        let restored = || HyperLogLog::from_parts(registers.into(), DefaultHasher::seeded(&[0; 16]), zeros, sum);
        is_whole.then(restored).map(Self).ok_or("a sketch lacks registers")
    }
}

impl Sketch for Registers {
    const FIELD: (&str, Type) = ("distinct", Type::Integer);

    fn new(error: f64) -> Self {
        Self(HyperLogLog::seeded((2.0 * (1.04 / error).log2()).ceil() as u8, 0))
    }

    fn add(&mut self, fingerprint: u64) {
        self.0.insert_hash(fingerprint);
    }

    fn estimate(&self) -> Value {
        Value::Integer(self.0.raw_count().round() as i64)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::sensors::sketch::{by_hour, hourly, standard_error};

    #[test]
    fn a_late_record_counts_in_the_open_period() {
        assert_eq!(by_hour::<Registers>(0.01, [(1, 1), (1, 2), (0, 3), (1, 4), (2, 5)]), [1.0, 2.0, 3.0, 4.0, 1.0]);
    }

    #[test]
    fn the_count_is_within_its_stated_error_and_repeats_add_nothing() {
        for (count, error) in [(1, 0.01), (788, 0.01), (20_000, 0.01), (5000, 0.05), (100, 0.25)] {
            let estimates = hourly::<Registers>(error, &(0..count * 3 / 2).map(|at| at % count).collect::<Vec<_>>());
            assert!(standard_error(&estimates, count as f64) < 1.2 * error, "{count}: {estimates:?}");
        }
    }
}
