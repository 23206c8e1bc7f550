//! Where things are in a run's folder.

use std::path::{Path, PathBuf};

use flow::Key;
use flow::plan::{Node, OutletId, Plan};

/// All that is needed only to continue the run.
pub const STATE: &str = "state";
pub const REJECTS: &str = "state/rejects";

fn file_name(name: &str) -> String {
    Key::from(name).file_name()
}

pub fn process(plan: &Plan, process: &str) -> PathBuf {
    edition(plan.edition).join(file_name(process))
}

pub fn edition(number: u32) -> PathBuf {
    Path::new(STATE).join(number.to_string())
}

pub fn checkpoint(plan: &Plan, name: &str) -> PathBuf {
    process(plan, name).join("checkpoint")
}

/// A kept log outlasts the state, and every edit.
pub fn log(plan: &Plan, outlet: OutletId) -> PathBuf {
    let node = &plan.nodes[outlet.node];
    match plan.outlet(outlet) {
        own if own.kept => {
            let lane = node.home.as_ref().map_or(String::new(), |home| format!(".{home}"));
            Path::new("results").join(file_name(&format!("{}.{}{lane}", plan.writer(outlet).kind, own.port)))
        }
        // An edit that changes its fields starts another.
        own if own.recorded => {
            let fields = flow::Seed(0).named(&format!("{:?}", own.schema.columns)).0 as u32;
            Path::new("recordings").join(file_name(&format!("{}.{}.{fields:08x}", node.name, own.port)))
        }
        _ => process(plan, &node.process).join(file_name(&format!("{}.{}", node.name, outlet.outlet))),
    }
}

/// What a live node has taken in, or what a service has answered.
pub fn journal(plan: &Plan, node: usize) -> PathBuf {
    process(plan, &plan.nodes[node].process).join(file_name(&format!("{}.journal", plan.nodes[node].name)))
}

/// The last record that a live node took in before an edit.
pub fn last_heard(plan: &Plan, node: usize) -> PathBuf {
    journal(plan, node).with_extension("last")
}

pub fn rejects(node: &str) -> PathBuf {
    Path::new(REJECTS).join(file_name(node) + ".jsonl")
}

pub fn shelf(node: &Node) -> PathBuf {
    Path::new(STATE).join("shelf").join(file_name(&node.name))
}
