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
use flow::{Effect, Key, batch};
use serde::{Deserialize, Serialize};

use crate::Error;
use crate::disk::Files;
use crate::links::{Links, Outbound};
use crate::log::{Extent, Log};

pub const FORMAT: Format = Format { name: "checkpoint", magic: *b"MICP", version: 1 };
pub(crate) const STATE: &str = "state";
pub(crate) const REJECTS: &str = "rejects.jsonl";

/// How much a process keeps on disk for its consumers.
#[derive(Clone, Copy, Debug)]
pub struct Room {
    /// A log starts a new segment after this many bytes.
    pub segment: u64,
    /// A stage pauses while a consumer is this many bytes behind.
    pub backlog: u64,
}

impl Default for Room {
    fn default() -> Self {
        Self { segment: 4 << 20, backlog: 16 << 20 }
    }
}

/// What a process has done to the run's folder.
#[derive(Clone, Default, Serialize, Deserialize)]
struct Written {
    /// The length of each file that it appends to.
    lengths: BTreeMap<PathBuf, u64>,
    rejected: u64,
}

#[derive(Serialize, Deserialize)]
struct Checkpoint {
    snapshots: Vec<Snapshot>,
    extents: Vec<Extent>,
    written: Written,
}

pub struct Worker<'a> {
    plan: &'a Plan,
    files: Files,
    folder: PathBuf,
    room: Room,
    pub dataflow: Dataflow,
    pub links: Arc<Links>,
    inbound: Vec<(usize, Link)>,
    written: Written,
}

pub(crate) fn process_folder(process: &str) -> PathBuf {
    Path::new(STATE).join(Key::from(process).file_name())
}

pub(crate) fn log_folder(plan: &Plan, outlet: OutletId) -> PathBuf {
    let node = &plan.nodes[outlet.node];
    let name = Key::from(format!("{}.{}", node.name, outlet.outlet).as_str()).file_name();
    if plan.outlet(outlet).kept { Path::new("results").join(name) } else { process_folder(&node.process).join(name) }
}

impl<'a> Worker<'a> {
    /// Opens a process's stages and logs as its last checkpoint left them.
    pub fn open(plan: &'a Plan, registry: &Registry, process: &str, files: Files, room: Room) -> Result<Self, Error> {
        let (group, links, folder) = (plan.group(process), plan.links(), process_folder(process));
        let leaves = |outlet: &OutletId| plan.outlet(*outlet).kept || links.iter().any(|link| link.from == *outlet);
        let exits: Vec<_> = plan.outlets().filter(|outlet| group.contains(&outlet.node)).filter(leaves).collect();
        let mut dataflow = Dataflow::open(plan, registry, &group, &exits)?;

        let (mut extents, mut written) = (vec![Extent::default(); exits.len()], Written::default());
        let path = folder.join("checkpoint");
        if let Some(bytes) = files.read(&path)? {
            let restore = |checkpoint: Checkpoint| {
                dataflow.restore(checkpoint.snapshots)?;
                Ok((checkpoint.extents, checkpoint.written))
            };
            (extents, written) = FORMAT.open(&bytes).and_then(restore).map_err(|cause| files.damaged(&path, cause))?;
        }
        // A process that was killed may not have synced this checkpoint, and producers are about to rely on it.
        files.adopt(&path)?;
        written.lengths.iter().try_for_each(|(path, length)| files.cut_back(path, *length))?;
        let open = |(exit, extent): (&OutletId, Extent)| {
            Log::open(&files, log_folder(plan, *exit), plan.outlet(*exit).kept, room.segment, extent)
        };
        let logs: Vec<Log> = exits.iter().zip(extents).map(open).collect::<Result<_, _>>()?;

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
        Ok(Self { plan, files, folder, room, dataflow, links, inbound, written })
    }

    pub fn rejected(&self) -> u64 {
        self.written.rejected
    }

    /// Takes in what has arrived and gives each stage a turn, which `more` may cut short.
    /// Returns whether anything moved.
    pub fn turn(&mut self, now: Duration, more: impl FnMut() -> bool) -> Result<bool, Error> {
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
        Ok(self.dataflow.step(more)? || moved)
    }

    /// Whether an outlet has gathered a whole batch.
    pub fn has_batch(&self) -> bool {
        self.dataflow.exits.iter().any(|exit| exit.records.len() >= batch::MAX_RECORDS / 2)
    }

    /// Carries out the stages' effects, and logs their records. They are sent at the links' next tick.
    pub fn flush(&mut self) -> Result<(), Error> {
        for (node, effect) in std::mem::take(&mut self.dataflow.effects) {
            match effect {
                Effect::Reject(reject) => {
                    self.written.rejected += 1;
                    let stage = &self.plan.nodes[node].name;
                    let (origin, reason, text) = (reject.origin, reject.reason, reject.text);
                    let line = serde_json::json!({ "stage": stage, "origin": origin, "reason": reason, "text": text });
                    self.append(self.folder.join(REJECTS), format!("{line}\n").as_bytes())?;
                }
                Effect::Append(path, bytes) => self.append(path, &bytes)?,
                Effect::Store(path, bytes) => self.files.replace(&path, &bytes)?,
                Effect::Remove(path) => self.files.remove(&path)?,
            }
        }
        for log in 0..self.dataflow.exits.len() {
            let exit = &mut self.dataflow.exits[log];
            let (outlet, records) = (exit.outlet, std::mem::take(&mut exit.records));
            let encode = |chunk: &[_]| Ok((chunk.len(), batch::encode(chunk, &self.plan.outlet(outlet).schema)?));
            let batches = records.chunks(batch::MAX_RECORDS).map(encode).collect::<Result<_, Error>>()?;
            self.links.append(log, batches, self.dataflow.watermark(outlet.node))?;
        }
        Ok(())
    }

    fn append(&mut self, path: PathBuf, bytes: &[u8]) -> Result<(), Error> {
        if !self.written.lengths.contains_key(&path) {
            // An attempt that reached no checkpoint may have started the file.
            self.files.remove(&path)?;
        }
        self.files.append(&path, bytes)?;
        *self.written.lengths.entry(path).or_default() += bytes.len() as u64;
        Ok(())
    }

    /// Syncs all that was written, then records the state, and only then lets anything be forgotten.
    pub fn checkpoint(&mut self) -> Result<(), Error> {
        self.flush()?;
        self.files.sync()?;
        let checkpoint = Checkpoint {
            snapshots: self.dataflow.save()?,
            extents: self.links.extents(),
            written: self.written.clone(),
        };
        self.files.replace(&self.folder.join("checkpoint"), &FORMAT.seal(&checkpoint)?)?;
        self.files.sync()?;
        let arrived = self.inbound.iter().map(|(at, link)| (*at, self.dataflow.inbox(link.to, link.input).arrived()));
        self.links.checkpointed(&checkpoint.extents, &arrived.collect())
    }
}
