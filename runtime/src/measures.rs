//! What was measured during a run. It travels beside the data, and never influences it.

use std::collections::BTreeMap;

use flow::dataflow::Standing;
use flow::link::Traffic;
use flow::plan::Plan;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct LinkMeasures {
    pub messages: u64,
    pub control_messages: u64,
    pub payload_bytes: u64,
    /// TCP payload in both directions. Through a broker, that is two connections.
    pub wire_bytes: u64,
    /// How often each round-trip time was seen, in microseconds cut to three digits.
    round_trips: BTreeMap<u64, u64>,
}

impl LinkMeasures {
    pub(crate) fn add(&mut self, traffic: Traffic) {
        self.messages += traffic.messages;
        self.control_messages += traffic.control_messages;
        self.payload_bytes += traffic.payload_bytes;
        for time in traffic.round_trips_us {
            let unit = 10u64.pow(time.max(1).ilog10().saturating_sub(2));
            *self.round_trips.entry(time / unit * unit).or_default() += 1;
        }
    }

    pub fn probes(&self) -> u64 {
        self.round_trips.values().sum()
    }

    /// The round-trip time in microseconds that this share of the probes did not exceed.
    pub fn round_trip(&self, share: f64) -> Option<u64> {
        let (rank, mut seen) = ((share * self.probes() as f64).ceil() as u64, 0);
        self.round_trips.iter().find_map(|(time, count)| {
            seen += count;
            (seen >= rank).then_some(*time)
        })
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct ProcessMeasures {
    pub cpu_seconds: f64,
    pub peak_memory_bytes: u64,
    pub rejected: u64,
    pub restarts: u64,
    /// Its last error, if it kept failing and the run went on without it.
    pub retired: Option<String>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Measures {
    /// That of the plan. Measuring starts again after an edit.
    pub edition: u32,
    pub transport: String,
    pub seconds: f64,
    /// Whether every stage reached the end of its input.
    pub complete: bool,
    /// By node.
    pub standings: Vec<Standing>,
    pub processes: BTreeMap<String, ProcessMeasures>,
    /// In the order of [`Plan::links`].
    pub links: Vec<LinkMeasures>,
}

impl Measures {
    pub(crate) fn new(plan: &Plan) -> Self {
        let standing = |(node, planned): (usize, &flow::plan::Node)| Standing {
            node,
            taken: vec![0; planned.inputs.len()],
            sent: vec![0; planned.outlets.len()],
            ..Standing::default()
        };
        let standings = plan.nodes.iter().enumerate().map(standing).collect();
        Self {
            edition: plan.edition,
            standings,
            links: vec![LinkMeasures::default(); plan.links().len()],
            ..Self::default()
        }
    }

    /// The records that were sent and have not been taken. Once the run is complete, they were lost.
    pub fn outstanding(&self, plan: &Plan) -> u64 {
        let sent = |input: flow::plan::Input| self.standings[input.from.node].sent[input.from.outlet];
        plan.edges().map(|(to, at, input)| sent(input).saturating_sub(self.standings[to].taken[at])).sum()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn round_trips_are_ranked_to_three_digits() {
        let mut link = LinkMeasures::default();
        assert_eq!(link.round_trip(0.5), None);
        link.add(Traffic { round_trips_us: (1..=100).map(|step| step * 123).collect(), ..Traffic::default() });
        assert_eq!((link.round_trip(0.5), link.round_trip(0.99)), (Some(6150), Some(12_100)));
    }
}
