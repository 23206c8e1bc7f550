//! A hybrid logical clock (Kulkarni and others, 2014), by which sources stamp their records.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::{Span, Time};

/// When a record entered the graph. No two that sources give are equal, so stamps order all records of a run.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Stamp {
    /// Since 1970. The clock counts microseconds, and the digits below them count records.
    pub nanos: u64,
    /// The node of the source.
    pub source: u32,
    /// How many microseconds later the last stage sent the record on.
    pub age: u32,
}

impl Stamp {
    #[inline]
    pub fn entered(self) -> Time {
        Time((self.nanos / 1000) as i64)
    }

    pub fn sent(self) -> Time {
        self.entered() + Span(self.age.into())
    }

    #[inline]
    pub(crate) fn sent_at(self, clock: Time) -> Self {
        Self { age: (clock - self.entered()).0.clamp(0, u32::MAX.into()) as u32, ..self }
    }
}

/// Sorts as the stamps do.
impl fmt::Display for Stamp {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:019}/{:05}", self.nanos, self.source)
    }
}

/// Follows the machine's clock, but never goes back, nor behind a stamp that it has seen.
#[derive(Default)]
pub(crate) struct Clock(u64);

impl Clock {
    #[inline]
    pub fn witness(&mut self, stamp: Stamp) {
        self.0 = self.0.max(stamp.nanos);
    }

    #[inline]
    pub fn stamp(&mut self, now: Time, source: usize) -> Stamp {
        self.0 = self.0.saturating_add(1).max((now.0.max(0) as u64).saturating_mul(1000));
        Stamp { nanos: self.0, source: source as u32, age: 0 }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn stamps_rise_when_the_clock_is_set_back_and_follow_those_of_a_host_that_is_ahead() {
        let (mut slow, mut fast) = (Clock::default(), Clock::default());
        let own = [1000, 1000, 400].map(|now| slow.stamp(Time(now), 2));
        let foreign = fast.stamp(Time(9000), 7);
        slow.witness(foreign);
        let all = [own[0], own[1], own[2], foreign, slow.stamp(Time(1001), 2)];
        assert!(all.is_sorted_by(|a, b| a < b) && all.map(|stamp| stamp.to_string()).is_sorted());
        assert_eq!(slow.stamp(Time(20_000), 2).entered(), Time(20_000));
    }
}
