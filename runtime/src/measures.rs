//! What was measured during a run. It travels beside the data, and never influences it.

use std::collections::BTreeMap;

use flow::dataflow::Standing;
use flow::link::Traffic;
use flow::plan::Plan;
use serde::{Deserialize, Serialize};

use crate::Timings;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct LinkMeasures {
    pub messages: u64,
    pub control_messages: u64,
    pub payload_bytes: u64,
    /// TCP payload in both directions. Through a broker, that is two connections.
    pub wire_bytes: u64,
    pub round_trips: Timings,
}

impl LinkMeasures {
    pub(crate) fn add(&mut self, traffic: Traffic) {
        self.messages += traffic.messages;
        self.control_messages += traffic.control_messages;
        self.payload_bytes += traffic.payload_bytes;
        traffic.round_trips_us.into_iter().for_each(|time| self.round_trips.add(time));
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct ProcessMeasures {
    pub cpu_seconds: f64,
    pub peak_memory_bytes: u64,
    /// Zero while it is not running.
    pub memory_bytes: u64,
    pub rejected: u64,
    pub restarts: u64,
    /// Its last error, if it kept failing and the run went on without it.
    pub retired: Option<String>,
    /// Why it is down, while other bridges go on.
    pub failure: Option<String>,
    /// Where it runs, if on another host.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub host: Option<String>,
}

/// What the hub knows of another host.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct HostMeasures {
    /// The run's `seconds` at its last word.
    pub heard: Option<f64>,
    pub is_away: bool,
    pub is_done: bool,
    /// Whether it was sent word that the run is complete.
    pub(crate) was_told: bool,
    /// Whether its final measures have come, or no longer can.
    pub has_left: bool,
    /// Its own part of each of its links' wire bytes.
    pub(crate) wire_bytes: Vec<u64>,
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
    #[serde(default)]
    pub hosts: BTreeMap<String, HostMeasures>,
    /// In the order of [`Plan::links`].
    pub links: Vec<LinkMeasures>,
    /// From a row's leaving its gateway to its result's being logged.
    pub latencies: Timings,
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

    /// Whether every link has a figure for its round trip.
    pub(crate) fn has_round_trips(&self) -> bool {
        self.links.iter().all(|link| link.round_trips.count() > 0)
    }

    /// Why a bridge on this host is down.
    pub fn failure(&self) -> Option<&str> {
        self.processes.values().filter(|process| process.host.is_none()).find_map(|process| process.failure.as_deref())
    }

    /// A listener on this host that has no connection.
    pub fn disconnected<'a>(&self, plan: &'a Plan) -> Option<&'a str> {
        self.standings
            .iter()
            .find(|standing| standing.figures["connected"] == false && plan.is_here(standing.node))
            .map(|standing| plan.nodes[standing.node].stage.as_str())
    }

    /// The records that were sent to a node and that it has not taken. Once the run is complete, they were lost.
    pub fn outstanding(&self, plan: &Plan, node: usize) -> u64 {
        let (planned, is_here) = (&plan.nodes[node], plan.is_here(node));
        let is_private = || planned.host.as_ref().and_then(|host| plan.host(host)).is_some_and(|host| host.private);
        let inputs = planned.inputs.iter().filter(|_| is_here || (plan.sees_all() && !is_private()));
        let sent = inputs.map(|input| self.standings[input.from.node].sent[input.from.outlet]);
        sent.zip(&self.standings[node].taken).map(|(sent, taken)| sent.saturating_sub(*taken)).sum()
    }
}
