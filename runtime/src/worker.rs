//! One process's work, without threads or clocks: take records in, run the stages, log what they send,
//! and checkpoint.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use flow::dataflow::{Dataflow, Snapshot};
use flow::format::Format;
use flow::link::{Delivery, Receiver, Sender};
use flow::plan::{Link, OutletId, Plan, Registry};
use flow::{Time, batch};
use serde::{Deserialize, Serialize};

use crate::disk::Files;
use crate::effects::Written;
use crate::journal::Journal;
use crate::links::{Links, Outbound};
use crate::log::{Extent, Log};
use crate::{Error, layout};

pub const FORMAT: Format = Format { name: "checkpoint", magic: *b"MICP", version: 1 };

/// How much a process keeps on disk for its consumers.
#[derive(Clone, Copy, Debug)]
pub struct Room {
    /// A log starts a new segment after this many bytes.
    pub segment: u64,
    /// A stage pauses while a consumer is this many bytes behind.
    pub backlog: u64,
    /// The most records in one entry of a log.
    pub batch: usize,
}

impl Default for Room {
    fn default() -> Self {
        Self { segment: 4 << 20, backlog: 16 << 20, batch: batch::MAX_RECORDS }
    }
}

#[derive(Serialize, Deserialize)]
pub struct Checkpoint {
    /// By node of the group.
    pub(crate) snapshots: Vec<Snapshot>,
    pub(crate) written: Vec<Written>,
    /// By exit.
    pub(crate) extents: Vec<Extent>,
}

impl Checkpoint {
    pub(crate) fn store(&self, files: &Files, path: &Path) -> Result<(), Error> {
        files.replace(path, &FORMAT.seal(self)?)?;
        files.sync()
    }
}

pub struct Worker<'a> {
    plan: &'a Plan,
    files: Files,
    checkpoint: PathBuf,
    room: Room,
    pub dataflow: Dataflow,
    pub links: Arc<Links>,
    inbound: Vec<(usize, Link)>,
    journals: Vec<Journal<'a>>,
    written: BTreeMap<usize, Written>,
}

/// The outlets that a process logs.
pub(crate) fn exits(plan: &Plan, process: &str) -> Vec<OutletId> {
    let links = plan.links();
    let leaves = |outlet: &OutletId| plan.outlet(*outlet).kept || links.iter().any(|link| link.from == *outlet);
    plan.outlets().filter(|outlet| plan.nodes[outlet.node].process == process).filter(leaves).collect()
}

impl<'a> Worker<'a> {
    /// Opens a process's stages and logs as its last checkpoint left them.
    pub fn open(plan: &'a Plan, registry: &Registry, process: &str, files: Files, room: Room) -> Result<Self, Error> {
        let (group, links, exits) = (plan.group(process), plan.links(), exits(plan, process));
        let mut dataflow = Dataflow::open(plan, registry, &group, &exits)?;

        let (mut extents, mut written) = (vec![Extent::default(); exits.len()], vec![Written::default(); group.len()]);
        let path = layout::checkpoint(plan, process);
        if let Some(bytes) = files.read(&path)? {
            let restore = |checkpoint: Checkpoint| {
                dataflow.restore(checkpoint.snapshots)?;
                Ok((checkpoint.extents, checkpoint.written))
            };
            (extents, written) = FORMAT.open(&bytes).and_then(restore).map_err(|cause| files.damaged(&path, cause))?;
        }
        // A process that was killed may not have synced this checkpoint, and producers are about to rely on it.
        files.adopt(&path)?;
        written.iter().try_for_each(|written| written.cut_back(&files))?;
        let open = |(exit, extent): (&OutletId, Extent)| {
            let kept = if plan.outlet(*exit).kept { plan.retention.unwrap_or(u64::MAX) } else { 0 };
            let segment = plan.retention.map_or(room.segment, |retention| room.segment.min(retention / 8));
            Log::open(&files, layout::log(plan, *exit), kept / segment, segment, extent)
        };
        let logs: Vec<Log> = exits.iter().zip(extents).map(open).collect::<Result<_, _>>()?;
        let live = group.iter().filter(|node| plan.nodes[**node].live);
        let journals =
            live.map(|node| Journal::open(plan, *node, &files, room.segment, &dataflow)).collect::<Result<_, _>>()?;

        let (mut senders, mut receivers, mut inbound) = (BTreeMap::new(), BTreeMap::new(), Vec::new());
        for (at, link) in links.into_iter().enumerate() {
            if let Some(log) = exits.iter().position(|exit| *exit == link.from) {
                let feedback = plan.nodes[link.to].inputs[link.input].feedback;
                senders.insert(at, Outbound { log, sender: Sender::new(logs[log].start()), feedback });
            } else if group.contains(&link.to) {
                receivers.insert(at, Receiver::new(dataflow.inbox(link.to, link.input).arrived()));
                inbound.push((at, link));
            }
        }
        let links = Arc::new(Links::new(logs, senders, receivers));
        let written = group.into_iter().zip(written).collect();
        Ok(Self { plan, files, checkpoint: path, room, dataflow, links, inbound, journals, written })
    }

    pub fn rejected(&self) -> u64 {
        self.written.values().map(|written| written.rejected).sum()
    }

    /// Starts the process's listeners. `name` is the run's own.
    pub fn listen(&mut self, name: &str) -> Result<(), Error> {
        for journal in &self.journals {
            let links = self.links.clone();
            self.dataflow
                .listener(journal.node)
                .map(|listener| listener.start(name, Box::new(move || links.wake())))
                .transpose()?;
        }
        Ok(())
    }

    /// Takes in what has arrived and gives each stage a turn, which `more` may cut short. `now` counts from any
    /// start, and `clock` is the date and time. Returns whether anything moved.
    pub fn turn(&mut self, now: Duration, clock: Time, more: impl FnMut() -> bool) -> Result<bool, Error> {
        self.links.check()?;
        let mut moved = false;
        for (at, link) in &self.inbound {
            let inbox = self.dataflow.inbox(link.to, link.input);
            match inbox.is_empty().then(|| self.links.take(*at, now)).flatten() {
                Some(Delivery::Batch { skip, bytes }) => {
                    inbox.extend(batch::decode(&bytes, &self.plan.outlet(link.from).schema)?.into_iter().skip(skip));
                    moved = true;
                }
                Some(Delivery::Watermark(watermark)) => inbox.promise(watermark),
                None => {}
            }
        }
        for (log, exit) in self.dataflow.exits.iter_mut().enumerate() {
            exit.full = self.links.backlog(log) >= self.room.backlog;
        }
        for journal in &mut self.journals {
            moved |= journal.turn(&mut self.dataflow, clock)?;
        }
        Ok(self.dataflow.step(more)? || moved)
    }

    /// Whether an outlet has gathered a whole batch.
    pub fn has_batch(&self) -> bool {
        self.dataflow.exits.iter().any(|exit| exit.records.len() > self.room.batch / 2)
    }

    /// Carries out the stages' effects, and logs their records. They are sent at the links' next tick.
    pub fn flush(&mut self) -> Result<(), Error> {
        for (node, effect) in std::mem::take(&mut self.dataflow.effects) {
            self.written.entry(node).or_default().apply(
                &self.files,
                &self.plan.nodes[node].name,
                effect,
                self.plan.retention,
            )?;
        }
        for log in 0..self.dataflow.exits.len() {
            let exit = &mut self.dataflow.exits[log];
            let (outlet, records) = (exit.outlet, std::mem::take(&mut exit.records));
            let encode = |chunk: &[_]| Ok((chunk.len(), batch::encode(chunk, &self.plan.outlet(outlet).schema)?));
            let batches = records.chunks(self.room.batch).map(encode).collect::<Result<_, Error>>()?;
            self.links.append(log, batches, self.dataflow.watermark(outlet.node))?;
        }
        Ok(())
    }

    /// Syncs all that was written, then records the state, and only then lets anything be forgotten.
    pub fn checkpoint(&mut self) -> Result<Checkpoint, Error> {
        self.flush()?;
        self.files.sync()?;
        let written = self.written.values().cloned().collect();
        let checkpoint = Checkpoint { snapshots: self.dataflow.save()?, extents: self.links.extents(), written };
        checkpoint.store(&self.files, &self.checkpoint)?;
        let arrived = self.inbound.iter().map(|(at, link)| (*at, self.dataflow.inbox(link.to, link.input).arrived()));
        self.links.checkpointed(&checkpoint.extents, &arrived.collect())?;
        self.journals.iter_mut().try_for_each(|journal| journal.trim(&self.dataflow))?;
        self.written.values().try_for_each(|written| written.prune(&self.files))?;
        Ok(checkpoint)
    }
}
