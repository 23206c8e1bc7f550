//! The time from a row's leaving its gateway to its result's being logged, on a sample of rows.

use std::collections::BTreeMap;

use flow::plan::{Input, OutletId, Plan};
use flow::{Key, Record, Seed, Time};
use serde::{Deserialize, Serialize};

use crate::Timings;

/// Live, every row is followed.
const ONE_IN: u64 = 64;
/// Rows that a stage makes up or drops are seen only once, so the oldest are forgotten.
const MOST_OPEN: usize = 20_000;

/// A row at one end of the graph.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Sighting {
    row: (Time, Key),
    is_result: bool,
    clock: Time,
}

/// The sampled rows among those that leave a process, if this outlet is at an end of the graph.
pub(crate) fn sightings<'a>(
    plan: &Plan,
    outlet: OutletId,
    records: &'a [Record],
    clock: Time,
) -> impl Iterator<Item = Sighting> + use<'a> {
    let is_fed = |input: &Input| plan.nodes[input.from.node].helper && plan.nodes[input.from.node].inputs.is_empty();
    let is_entry = outlet.outlet == 0 && plan.nodes[outlet.node].inputs.iter().all(is_fed);
    let (is_result, one_in) = (plan.outlet(outlet).kept, if plan.retention.is_some() { 1 } else { ONE_IN });
    let sampled = records[..if is_entry || is_result { records.len() } else { 0 }].iter();
    let sampled = sampled.filter(move |record| Seed(record.time.0 as u64).numbered(0).0.is_multiple_of(one_in));
    sampled.map(move |record| Sighting { row: (record.time, record.key.clone()), is_result, clock })
}

/// Pairs sightings, which different processes report in any order.
#[derive(Default)]
pub(crate) struct Matcher(BTreeMap<(Time, Key), (bool, Time)>);

impl Matcher {
    pub fn add(&mut self, Sighting { row, is_result, clock }: Sighting, latencies: &mut Timings) {
        match self.0.remove(&row) {
            Some((was_result, other)) if was_result != is_result => latencies.add(clock.0.abs_diff(other.0)),
            _ => drop(self.0.insert(row, (is_result, clock))),
        }
        if self.0.len() > MOST_OPEN {
            self.0.pop_first();
        }
    }
}
