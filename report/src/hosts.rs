//! How each host of a run is doing, as the hub knows it.

use flow::plan::{Host, Plan};
use indicatif::DecimalBytes;
use runtime::{Measures, ProcessMeasures};
use serde::Serialize;

use crate::text::Layout;

#[derive(Debug, Serialize)]
pub struct HostSummary {
    pub name: String,
    pub state: String,
    pub cpu_seconds: f64,
    /// The sum over its processes.
    pub peak_memory_bytes: u64,
    pub restarts: u64,
    /// On its links with other hosts.
    pub wire_bytes: u64,
    /// Whether its predictions are left out of the hub's report.
    pub private: bool,
}

pub(crate) fn summarise(plan: &Plan, measures: &Measures) -> Vec<HostSummary> {
    let crossings: Vec<_> = plan.links().into_iter().map(|link| plan.crossing(link)).zip(&measures.links).collect();
    let summary = |host: &Host| {
        let is_own = |process: &&ProcessMeasures| process.host.as_ref().or(plan.here.as_ref()) == Some(&host.name);
        let processes = || measures.processes.values().filter(is_own);
        let failure = processes().find_map(|process| process.failure.as_ref());
        let state = match (measures.hosts.get(&host.name), failure) {
            _ if measures.complete => "finished".into(),
            (Some(own), _) if own.is_away => {
                own.heard.map_or("not joined".into(), |heard| format!("silent for {:.0} s", measures.seconds - heard))
            }
            (_, Some(failure)) => format!("failing: {}", failure.escape_debug()),
            (Some(own), _) if own.is_done => "done".into(),
            _ => "running".into(),
        };
        let links = crossings.iter().filter(|(ends, _)| ends.is_some_and(|ends| ends.contains(&host)));
        HostSummary {
            name: host.name.clone(),
            state,
            cpu_seconds: processes().fold(0.0, |sum, process| sum + process.cpu_seconds),
            peak_memory_bytes: processes().map(|process| process.peak_memory_bytes).sum(),
            restarts: processes().map(|process| process.restarts).sum(),
            wire_bytes: links.map(|(_, link)| link.wire_bytes).sum(),
            private: host.private,
        }
    };
    plan.hosts.iter().filter(|_| plan.here.is_some() && plan.sees_all()).map(summary).collect()
}

pub(crate) fn table(hosts: &[HostSummary], layout: Layout) -> String {
    let row = |host: &HostSummary| {
        let [memory, wire] = [host.peak_memory_bytes, host.wire_bytes].map(|bytes| DecimalBytes(bytes).to_string());
        let state = format!("{}{}", host.state, if host.private { "; keeps its predictions" } else { "" });
        vec![host.name.clone(), format!("{:.1}", host.cpu_seconds), memory, wire, host.restarts.to_string(), state]
    };
    let headings = ["host", ">CPU s", ">peak memory", ">wire", ">restarts", "state"];
    if hosts.is_empty() { String::new() } else { layout(&headings, hosts.iter().map(row).collect()) }
}
