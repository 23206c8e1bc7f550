//! Each stage's rate, lag, memory and restarts, between two moments of a run.

use flow::plan::Plan;
use indicatif::DecimalBytes;
use runtime::Measures;

use crate::{grouped, table};

pub fn top(plan: &Plan, before: &Measures, now: &Measures) -> String {
    let evaluators: Vec<_> = plan.first_of_kind("evaluator").collect();
    let serving = |house: &str| {
        let is_for = |node: &&usize| {
            plan.nodes[**node].home.as_ref().and_then(|home| plan.host(home)).is_none_or(|home| home.has(house))
        };
        let all = || evaluators.iter().filter(is_for).map(|node| &now.standings[*node].figures["serving"]);
        let model =
            all().find_map(|serving| serving.get(house)).or_else(|| all().find_map(|serving| serving.get("")))?;
        Some(format!("{} of round {}", model[0].as_str()?, model[1]))
    };
    let row = |id: usize| {
        let (node, taken) = (&plan.nodes[id], |measures: &Measures| measures.standings[id].records());
        let host = node.host.as_ref().filter(|_| !plan.is_here(id)).and_then(|host| plan.host(host));
        // Another host's counts are as old as its last word.
        let age = |own: &Measures| host.and_then(|host| own.hosts.get(&host.name)?.heard).unwrap_or(own.seconds);
        let rate = taken(now).saturating_sub(taken(before)) as f64 / (age(now) - age(before)).max(1e-3);
        let process = now.processes.get(&node.process).cloned().unwrap_or_default();
        let memory =
            if process.memory_bytes > 0 { DecimalBytes(process.memory_bytes).to_string() } else { "down".into() };
        let counts = [taken(now), rate.round() as u64, now.outstanding(plan, id)];
        let counts =
            counts.map(|count| if host.is_some_and(|host| host.private) { "-".into() } else { grouped(count) });
        [node.name.clone()].into_iter().chain(counts).chain([memory, process.restarts.to_string()]).collect()
    };
    let stages = (0..plan.nodes.len()).filter(|id| !plan.nodes[*id].helper && (plan.sees_all() || plan.is_here(*id)));
    let hosts = crate::hosts::table(&crate::hosts::summarise(plan, now), |headings, rows| table(headings, rows) + "\n");
    let houses = crate::summary::gateway_counts(plan, now).into_iter();
    let has_houses = houses.len() > 0;
    let houses = houses.map(|(house, counts)| {
        vec![house.clone(), grouped(counts.rows), serving(&house).unwrap_or("no model yet".into())]
    });
    format!(
        "{:.0} s over {}{}\n\n{hosts}{}{}",
        now.seconds,
        now.transport,
        now.disconnected(plan).map_or(String::new(), |stage| format!("; {stage} is not connected")),
        table(&["stage", ">records", ">per second", ">lag", ">memory", ">restarts"], stages.map(row)),
        if has_houses { format!("\n{}", table(&["house", ">rows", "served by"], houses)) } else { String::new() }
    )
}
