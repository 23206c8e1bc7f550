//! Moves a live run from one plan to an edited one.
//!
//! The old plan first handles every record that it has taken in. The new one then gets checkpoints in a folder of its
//! own, so the edit takes effect at one stroke, when the new plan is stored, and can be repeated until then.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use flow::Time;
use flow::dataflow::Dataflow;
use flow::link::PROBE_INTERVAL;
use flow::plan::{Plan, Registry};

use crate::disk::{Files, lock};
use crate::effects::Written;
use crate::worker::{Checkpoint, Room, Worker, exits};
use crate::{Error, layout};

/// Links need a probe and its answer before they carry anything, so a lull this long shows that they are empty.
const LULL: u32 = 4;

/// What the user should know about an edit.
pub fn describe(old: &Plan, new: &Plan) -> Vec<String> {
    let mut groups: [(&str, Vec<&str>); 4] =
        ["Keeps what it has learnt", "Starts afresh", "New", "Gone"].map(|title| (title, Vec::new()));
    for node in new.nodes.iter().filter(|node| !node.basis.is_null()) {
        let group = old.counterpart(node).map_or(2, |before| usize::from(old.nodes[before].basis != node.basis));
        groups[group].1.push(&node.name);
    }
    let gone = old.nodes.iter().filter(|node| !node.basis.is_null() && new.counterpart(node).is_none());
    groups[3].1.extend(gone.map(|node| node.name.as_str()));
    groups
        .iter()
        .filter(|(_, names)| !names.is_empty())
        .map(|(title, names)| format!("{title}: {}", names.join(", ")))
        .collect()
}

/// Runs all of a plan's processes in this thread, without listening, until nothing moves.
fn drain(plan: &Plan, registry: &Registry, files: &Files, clock: Time) -> Result<Vec<Checkpoint>, Error> {
    let (air, links, names, mut workers) =
        (Arc::new(Mutex::new(Vec::new())), plan.links(), plan.processes(), Vec::new());
    for (at, name) in names.iter().enumerate() {
        let (worker, air) = (Worker::open(plan, registry, name, files.clone(), Room::default())?, air.clone());
        worker.links.connect(Box::new(move |link, frame| lock(&air).push((link, at, frame))));
        workers.push(worker);
    }
    let (mut now, mut lull) = (Duration::ZERO, 0);
    while lull < LULL {
        (now, lull) = (now + PROBE_INTERVAL, lull + 1);
        for worker in &mut workers {
            let has_moved = worker.turn(now, clock, || true)?;
            worker.flush()?;
            worker.links.tick(now);
            lull *= u32::from(!has_moved && worker.links.is_drained());
        }
        let frames = std::mem::take(&mut *lock(&air));
        for (link, sender, frame) in frames {
            let ends = [links[link].from.node, links[link].to].map(|node| plan.nodes[node].process.as_str());
            let receiver = (0..names.len()).find(|at| *at != sender && ends.contains(&names[*at]));
            receiver.inspect(|at| workers[*at].links.deliver(link, &frame, now));
        }
    }
    workers.iter_mut().map(Worker::checkpoint).collect()
}

/// Writes the first checkpoints of `new`, which must be of a later edition.
pub fn carry(old: &Plan, new: &Plan, registry: &Registry, files: &Files, clock: Time) -> Result<(), Error> {
    let (mut snapshots, mut written, mut results) = (BTreeMap::new(), BTreeMap::new(), BTreeMap::new());
    for (process, checkpoint) in old.processes().into_iter().zip(drain(old, registry, files, clock)?) {
        snapshots.extend(old.group(process).into_iter().zip(checkpoint.snapshots));
        written.extend(old.group(process).into_iter().zip(checkpoint.written));
        results.extend(exits(old, process).into_iter().map(|exit| layout::log(old, exit)).zip(checkpoint.extents));
    }
    // A stage that was only renamed goes on writing to the same files.
    let written_before = |node: &usize| {
        let planned = &new.nodes[*node];
        let is_renamed =
            |before: &usize| old.nodes[*before].live == planned.live && new.counterpart(&old.nodes[*before]).is_none();
        let before = old.counterpart(planned).or_else(|| old.of_kind(&planned.kind).find(is_renamed));
        before.map_or_else(Written::default, |before| written[&before].clone())
    };
    for process in new.processes() {
        let (group, exits) = (new.group(process), exits(new, process));
        let mut dataflow = Dataflow::open(new, registry, &group, &exits)?;
        dataflow.inherit(new, old, &snapshots)?;
        let extents =
            exits.iter().map(|exit| results.get(&layout::log(new, *exit)).copied().unwrap_or_default()).collect();
        let checkpoint =
            Checkpoint { snapshots: dataflow.save()?, extents, written: group.iter().map(written_before).collect() };
        checkpoint.store(files, &layout::checkpoint(new, process))?;
    }
    Ok(())
}
