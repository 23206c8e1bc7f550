//! Many durations in little memory.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

/// How often each duration was seen, in microseconds cut to three digits.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Timings(pub BTreeMap<u64, u64>);

impl Timings {
    pub fn add(&mut self, microseconds: u64) {
        let unit = 10u64.pow(microseconds.max(1).ilog10().saturating_sub(2));
        *self.0.entry(microseconds / unit * unit).or_default() += 1;
    }

    pub fn pooled<'a>(parts: impl IntoIterator<Item = &'a Self>) -> Self {
        let mut whole = Self::default();
        parts
            .into_iter()
            .flat_map(|part| &part.0)
            .for_each(|(time, count)| *whole.0.entry(*time).or_default() += count);
        whole
    }

    pub fn count(&self) -> u64 {
        self.0.values().sum()
    }

    /// The duration that this share of them did not exceed.
    pub fn quantile(&self, share: f64) -> Option<u64> {
        let (rank, mut seen) = ((share * self.count() as f64).ceil() as u64, 0);
        self.0.iter().find_map(|(time, count)| {
            seen += count;
            (seen >= rank).then_some(*time)
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn durations_are_ranked_to_three_digits() {
        let mut timings = Timings::default();
        assert_eq!(timings.quantile(0.5), None);
        (1..=100).for_each(|step| timings.add(step * 123));
        assert_eq!((timings.quantile(0.5), timings.quantile(0.99)), (Some(6150), Some(12_100)));
    }
}
