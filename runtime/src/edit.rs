//! Moves a live run from one plan to an edited one.
//!
//! The old plan first handles every record that it has taken in. The new one then gets checkpoints in a folder of its
//! own, so the edit takes effect at one stroke, when the new plan is stored, and can be repeated until then.
//! A state that no longer applies is shelved, so that undoing a mistaken edit brings it back.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::io::Write;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use flow::dataflow::{Dataflow, Heritage, Snapshot};
use flow::link::PROBE_INTERVAL;
use flow::plan::{Node, Plan, Registry};
use flow::{Time, lock};

use crate::checkpoint::{Checkpoint, FORMAT};
use crate::disk::Files;
use crate::effects::Written;
use crate::log::{self, Log};
use crate::worker::{Room, Worker, exits};
use crate::{Error, layout};

/// Links need a probe and its answer before they carry anything, so a lull this long shows that they are empty.
const LULL: u32 = 4;

const FATES: [&str; 5] =
    ["Keeps what it has learnt", "Takes up what it had learnt before", "Starts afresh", "New", "Gone"];
/// How many of a node's displaced states are kept.
const SHELVED: usize = 3;

/// A node's displaced states, oldest first, each after its basis and with a snapshot for each replica.
fn shelf(files: &Files, node: &Node) -> Result<Vec<(String, Vec<Snapshot>)>, Error> {
    let path = layout::shelf(node);
    let open = |bytes: Vec<u8>| FORMAT.open(&bytes).map_err(|cause| files.damaged(&path, cause));
    files.read(&path)?.map_or(Ok(Vec::new()), open)
}

/// Shelves the state of `before`, and gives one for `after` if there is one.
fn exchange(files: &Files, before: &Node, latest: &[&Snapshot], after: &Node) -> Result<Option<Vec<Snapshot>>, Error> {
    let (shelved, [old, new]) = (shelf(files, before)?, [before, after].map(|node| node.basis.as_str().to_owned()));
    let others = shelved.iter().filter(|(basis, _)| *basis != old).map(|(basis, own)| (basis, own.iter().collect()));
    let mut kept: Vec<_> = others.chain([(&old, latest.to_vec())]).collect();
    // What is taken down stays, in case this edit is cut short and made again.
    kept.sort_by_key(|(basis, _)| **basis == new);
    files.replace(&layout::shelf(before), &FORMAT.seal(&&kept[kept.len().saturating_sub(SHELVED)..])?)?;
    Ok(shelved.into_iter().find(|(basis, _)| *basis == new).map(|(_, snapshot)| snapshot))
}

/// Runs all of a plan's processes in this thread, without listening, until nothing moves, and checkpoints them.
pub(crate) fn drain(plan: &Plan, registry: &Registry, files: &Files, run: &str, clock: Time) -> Result<(), Error> {
    let (air, links, names, mut workers) =
        (Arc::new(Mutex::new(Vec::new())), plan.links(), plan.processes(), Vec::new());
    for (at, name) in names.iter().enumerate() {
        let (mut worker, air) = (Worker::open(plan, registry, name, files.clone(), Room::default())?, air.clone());
        worker.links.connect(Box::new(move |link, frame| lock(&air).push((link, at, frame))));
        worker.dataflow.make_room();
        // A history is looked for only once its run has begun, so a stored plan may name one that never was.
        let helpers = plan.group(name).into_iter().filter(|node| plan.nodes[*node].helper);
        for trouble in helpers.filter_map(|node| worker.dataflow.end_if_broken(node)) {
            let _ = writeln!(std::io::stderr(), "The earlier pipeline finishes without its history: {trouble}");
        }
        worker.start_services(run);
        workers.push(worker);
    }
    let (mut now, mut lull) = (Duration::ZERO, 0);
    while lull < 2 * LULL {
        if lull == LULL {
            workers.iter_mut().for_each(|worker| worker.dataflow.release());
        }
        (now, lull) = (now + PROBE_INTERVAL, lull + 1);
        for worker in &mut workers {
            let has_moved = worker.turn(now, clock, || true)?;
            worker.flush()?;
            worker.links.tick(now);
            if worker.is_busy() && !has_moved {
                worker.links.wait(PROBE_INTERVAL);
            }
            lull *= u32::from(!has_moved && !worker.is_busy() && worker.links.is_drained());
        }
        let frames = std::mem::take(&mut *lock(&air));
        for (link, sender, frame) in frames {
            let ends = [links[link].from.node, links[link].to].map(|node| plan.nodes[node].process.as_str());
            let receiver = (0..names.len()).find(|at| *at != sender && ends.contains(&names[*at]));
            receiver.inspect(|at| workers[*at].links.deliver(link, &frame, now));
        }
    }
    workers.iter_mut().try_for_each(Worker::checkpoint)
}

/// Writes the first checkpoints of `new`, a later edition of `old`, which has been drained. Gives what the user should know.
pub fn carry(old: &Plan, new: &Plan, registry: &Registry, files: &Files) -> Result<Vec<String>, Error> {
    let (mut snapshots, mut written, mut results) = (BTreeMap::new(), BTreeMap::new(), BTreeMap::new());
    let mut heard = BTreeMap::new();
    for process in old.processes() {
        heard.extend(Worker::open(old, registry, process, files.clone(), Room::default())?.last_heard());
        let path = layout::checkpoint(old, process);
        let checkpoint = Checkpoint::load(files, &path)?.ok_or_else(|| files.damaged(&path, flow::Error::Truncated))?;
        snapshots.extend(old.group(process).into_iter().zip(checkpoint.snapshots));
        written.extend(old.group(process).into_iter().zip(checkpoint.written));
        results.extend(exits(old, process).into_iter().map(|exit| layout::log(old, exit)).zip(checkpoint.extents));
    }
    let of_all = |first: usize| Vec::from_iter(old.replicas(first).iter().map(|replica| &snapshots[replica]));
    let mut shelved = BTreeMap::new();
    for (id, node) in new.nodes.iter().enumerate().filter(|(_, node)| node.replica().is_first()) {
        if let Some(before) = old.counterpart(new, id).filter(|before| old.nodes[*before].basis != node.basis) {
            shelved.insert(node.whole_name(), exchange(files, &old.nodes[before], &of_all(before), node)?);
        }
    }
    let (mut heritages, mut fates) = (BTreeMap::new(), FATES.map(|_| Vec::new()));
    for (id, node) in new.nodes.iter().enumerate() {
        let mut fate = 3;
        if let Some(forebear) = old.counterpart(new, id) {
            let shelved = shelved.get(node.whole_name()).map(Option::as_deref);
            fate = shelved.map_or(0, |shelved| 1 + usize::from(shelved.is_none()));
            if let Some(last) = heard.get(&forebear) {
                files.replace(&layout::last_heard(new, id), &FORMAT.seal(last)?)?;
            }
            heritages.insert(id, Heritage { forebear, snapshots: of_all(forebear), shelved: shelved.flatten() });
        }
        fates[fate].push(node);
    }
    fates[4].extend((0..old.nodes.len()).filter(|id| new.counterpart(old, *id).is_none()).map(|id| &old.nodes[id]));
    // A recording that an earlier plan made, and the last one did not, goes on from its end.
    for outlet in new.outlets().filter(|outlet| new.outlet(*outlet).is_stored()).map(|outlet| layout::log(new, outlet))
    {
        if let Entry::Vacant(place) = results.entry(outlet.clone()) {
            let head = log::span(files, &outlet)?.1;
            place.insert(Log::recover(files, outlet, u64::MAX, u64::MAX, head)?.extent(head));
        }
    }
    let written_before = |node: &usize| {
        let forebears = heritages.get(node).map_or(Vec::new(), |own| old.replicas(own.forebear));
        let replica = new.nodes[*node].replica();
        let mut own = forebears.get(replica.index).map_or_else(Written::default, |own| written[own].clone());
        let gone = forebears.iter().skip(replica.count).filter(|_| replica.is_first());
        own.rejected += gone.map(|own| written[own].rejected).sum::<u64>();
        own
    };
    for process in new.processes() {
        let (group, exits) = (new.group(process), exits(new, process));
        let mut dataflow = Dataflow::open(new, registry, &group, &exits)?;
        dataflow.inherit(new, old, &heritages)?;
        let extents =
            exits.iter().map(|exit| results.get(&layout::log(new, *exit)).copied().unwrap_or_default()).collect();
        let (path, written) = (layout::checkpoint(new, process), group.iter().map(written_before).collect());
        Checkpoint::store(files, &path, &dataflow, Room::default().piece, written, extents)?;
    }
    let line = |(fate, nodes): (&str, Vec<&Node>)| {
        let names: Vec<_> = nodes
            .iter()
            .filter(|node| !node.basis.json().is_null() && !node.helper && node.replica().is_first())
            .map(|node| node.name.as_str())
            .collect();
        (!names.is_empty()).then(|| format!("{fate}: {}", names.join(", ")))
    };
    Ok(FATES.into_iter().zip(fates).filter_map(line).collect())
}
