//! One process's work, without threads or clocks: take records in, run the stages, log what they send,
//! and checkpoint.

use std::collections::BTreeMap;
use std::io::Write;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use flow::dataflow::Dataflow;
use flow::link::{Delivery, Receiver, Sender};
use flow::plan::{Link, OutletId, Plan, Registry};
use flow::{Record, Seed, Start, Time, batch, lock};

use crate::checkpoint::Checkpoint;
use crate::disk::Files;
use crate::effects::Written;
use crate::errand::Errand;
use crate::journal::Journal;
use crate::links::{Links, Outbound};
use crate::log::{Extent, Log};
use crate::{Error, layout};

/// How much a process keeps on disk for its consumers.
#[derive(Clone, Copy, Debug)]
pub struct Room {
    /// A log starts a new segment after this many bytes.
    pub segment: u64,
    /// A stage pauses while a consumer is this many bytes behind.
    pub backlog: u64,
    /// The most records in one entry of a log.
    pub batch: usize,
    /// A checkpoint writes a state in pieces of this many bytes.
    pub piece: usize,
}

impl Default for Room {
    fn default() -> Self {
        Self { segment: 4 << 20, backlog: 16 << 20, batch: 1024, piece: 256 << 10 }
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
    errands: Vec<Errand>,
    written: BTreeMap<usize, Written>,
}

/// The outlets that a process logs.
pub(crate) fn exits(plan: &Plan, process: &str) -> Vec<OutletId> {
    let links = plan.links();
    let leaves = |outlet: &OutletId| plan.outlet(*outlet).is_stored() || links.iter().any(|link| link.from == *outlet);
    plan.outlets().filter(|outlet| plan.nodes[outlet.node].process == process).filter(leaves).collect()
}

impl<'a> Worker<'a> {
    /// Opens a process's stages and logs as its last checkpoint left them.
    pub fn open(plan: &'a Plan, registry: &Registry, process: &str, files: Files, room: Room) -> Result<Self, Error> {
        let (group, links, exits) = (plan.group(process), plan.links(), exits(plan, process));
        let mut dataflow = Dataflow::open(plan, registry, &group, &exits)?;

        let (mut extents, mut written) = (vec![Extent::default(); exits.len()], vec![Written::default(); group.len()]);
        let path = layout::checkpoint(plan, process);
        if let Some(checkpoint) = Checkpoint::load(&files, &path)? {
            dataflow.restore(checkpoint.snapshots).map_err(|cause| files.damaged(&path, cause))?;
            (extents, written) = (checkpoint.extents, checkpoint.written);
        }
        // A process that was killed may not have synced this checkpoint, and producers are about to rely on it.
        files.adopt(&path)?;
        written.iter().try_for_each(|written| written.cut_back(&files))?;
        let open = |(exit, extent): (&OutletId, Extent)| {
            let kept = if plan.outlet(*exit).is_stored() { plan.retention.unwrap_or(u64::MAX) } else { 0 };
            let segment = plan.retention.map_or(room.segment, |retention| room.segment.min(retention / 8));
            Log::open(&files, layout::log(plan, *exit), kept / segment, segment, extent)
        };
        let logs: Vec<Log> = exits.iter().zip(extents).map(open).collect::<Result<_, _>>()?;
        let live = group.iter().filter(|node| plan.nodes[**node].live);
        let journals =
            live.map(|node| Journal::open(plan, *node, &files, room.segment, &dataflow)).collect::<Result<_, _>>()?;

        let errand = |node: &usize| Errand::open(plan, *node, &files, room.segment, &mut dataflow).transpose();
        let errands = group.iter().filter_map(errand).collect::<Result<_, _>>()?;

        let (mut senders, mut receivers, mut inbound) = (BTreeMap::new(), BTreeMap::new(), Vec::new());
        for (at, link) in links.into_iter().enumerate() {
            if let Some(log) = exits.iter().position(|exit| *exit == link.from) {
                let (from, to) = (&plan.nodes[link.from.node], &plan.nodes[link.to]);
                let is_one_of_many = from.home.is_none() && to.home.is_some() && plan.is_live();
                let may_lag = to.inputs[link.input].feedback || is_one_of_many;
                let sender = Sender::new(logs[log].start()).sparing(plan.is_live() && plan.crossing(link).is_some());
                senders.insert(at, Outbound { log, sender, may_lag });
            } else if group.contains(&link.to) {
                receivers.insert(at, Receiver::new(dataflow.inbox(link.to, link.input).arrived()));
                inbound.push((at, link));
            }
        }
        let links = Arc::new(Links::new(logs, senders, receivers));
        let written = group.into_iter().zip(written).collect();
        Ok(Self { plan, files, checkpoint: path, room, dataflow, links, inbound, journals, errands, written })
    }

    pub fn rejected(&self) -> u64 {
        self.written.values().map(|written| written.rejected).sum()
    }

    /// `run` is the run's own name.
    fn start_of(&self, run: &str, node: usize) -> Start {
        let (links, told) = (self.links.clone(), Mutex::new(String::new()));
        let tell = move |news: String| {
            if std::mem::replace(&mut *lock(&told), news.clone()) != news {
                let _ = writeln!(std::io::stderr(), "{news}");
            }
        };
        let name = format!("{run}{:05x}", Seed(0).named(&self.plan.nodes[node].name).0 >> 44);
        Start { name, wake: Arc::new(move || links.wake()), tell: Arc::new(tell) }
    }

    pub fn start_listeners(&mut self, run: &str) -> Result<(), Error> {
        for journal in &self.journals {
            let (start, stage) = (self.start_of(run, journal.node), &self.plan.nodes[journal.node].stage);
            let started = self.dataflow.listener(journal.node).map(|own| own.start(start, journal.last.as_ref()));
            started.transpose().map_err(|cause| Error::Refused(cause.in_stage(stage).to_string()))?;
        }
        Ok(())
    }

    /// The records for one that cannot log in wait for its successor.
    pub fn start_services(&mut self, run: &str) {
        for at in 0..self.errands.len() {
            let (node, start) = (self.errands[at].node, self.start_of(run, self.errands[at].node));
            if !self.plan.lacks_secret(node) {
                self.errands[at].start(start);
            }
        }
    }

    /// Each live node with the last record that it had taken in when it was opened.
    pub(crate) fn last_heard(&self) -> impl Iterator<Item = (usize, Record)> {
        self.journals.iter().filter_map(|journal| Some((journal.node, journal.last.clone()?)))
    }

    /// Whether a service is about to answer.
    pub fn is_busy(&self) -> bool {
        self.errands.iter().any(Errand::is_busy)
    }

    /// When a listener next wants a turn.
    pub fn due(&mut self) -> Time {
        let due = |journal: &Journal| Some(self.dataflow.listener(journal.node)?.due());
        self.journals.iter().filter_map(due).min().unwrap_or(Time::END)
    }

    /// Takes in what has arrived and gives each stage a turn, which `more` may cut short. `now` counts from any
    /// start, and `clock` is the date and time. Returns whether anything moved.
    pub fn turn(&mut self, now: Duration, clock: Time, mut more: impl FnMut() -> bool) -> Result<bool, Error> {
        self.links.check()?;
        let mut moved = false;
        self.dataflow.clock = clock;
        for (at, link) in &self.inbound {
            let inbox = self.dataflow.inbox(link.to, link.input);
            match inbox.is_hungry().then(|| self.links.take(*at, now)).flatten() {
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
        self.journals.iter_mut().for_each(|journal| journal.promise(&mut self.dataflow, moved));
        moved |= self.dataflow.step(&mut more)?;
        // After the stages, so that what they have sent does not wait for the journals' next sync.
        for errand in &mut self.errands {
            moved |= errand.turn(&mut self.dataflow)?;
        }
        Ok(moved)
    }

    /// Whether an outlet has gathered a whole batch.
    pub fn has_batch(&self) -> bool {
        self.dataflow.exits.iter().any(|exit| exit.records.len() > self.room.batch / 2)
    }

    /// Carries out the stages' effects, and sends and logs their records.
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
            let batches = batch::encode_all(&records, &self.plan.outlet(outlet).schema, self.room.batch)?;
            self.links.append(log, batches, self.dataflow.watermark(outlet.node))?;
        }
        Ok(())
    }

    /// Syncs all that was written, then records the state, and only then lets anything be forgotten.
    pub fn checkpoint(&mut self) -> Result<(), Error> {
        self.flush()?;
        self.files.sync()?;
        let (written, extents) = (self.written.values().cloned().collect(), self.links.extents());
        Checkpoint::store(&self.files, &self.checkpoint, &self.dataflow, self.room.piece, written, extents.clone())?;
        let arrived = self.inbound.iter().map(|(at, link)| (*at, self.dataflow.inbox(link.to, link.input).arrived()));
        self.links.checkpointed(&extents, &arrived.collect())?;
        self.journals.iter_mut().try_for_each(|journal| journal.trim(&self.dataflow))?;
        self.errands.iter_mut().try_for_each(|errand| errand.trim(&mut self.dataflow))?;
        self.written.values().try_for_each(|written| written.prune(&self.files))
    }
}
