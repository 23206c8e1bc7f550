//! What a live node took in, and when. It is on disk before anything is acknowledged or acted on.

use flow::dataflow::Dataflow;
use flow::link::Log as _;
use flow::plan::{OutletId, Plan};
use flow::{Record, Schema, Span, Time, batch};

use crate::checkpoint::FORMAT;
use crate::disk::Files;
use crate::log::Log;
use crate::{Error, layout};

const USUAL_BACKLOG: u64 = 1_000_000_000;
const IDLE_PROMISES: Span = Span(50_000);

pub(crate) struct Journal<'a> {
    pub node: usize,
    stage: &'a str,
    schema: &'a Schema,
    /// Its own, so that its syncs do not force out the process's other logs.
    files: Files,
    log: Log,
    /// The time of its last record, or of a promise that it has made since. The clock may be set back.
    floor: Time,
    was_connected: bool,
    /// While this many bytes wait, its listener is not polled, which slows the outside system down.
    backlog: u64,
    /// The last record that it held when it was opened, or else the last before an edit.
    pub last: Option<Record>,
}

impl<'a> Journal<'a> {
    pub fn open(
        plan: &'a Plan,
        node: usize,
        files: &Files,
        segment_bytes: u64,
        dataflow: &Dataflow,
    ) -> Result<Self, Error> {
        let (outlet, files, relayed) = (OutletId { node, outlet: 0 }, files.apart(), dataflow.relayed(node));
        let mut log = Log::recover(&files, layout::journal(plan, node), 0, segment_bytes, relayed)?;
        let (schema, head) = (&plan.outlet(outlet).schema, log.head().0);
        let last = if head > log.start() { batch::decode(&log.entry(head - 1)?.bytes, schema)?.pop() } else { None };
        let floor = dataflow.watermark(node).max(last.as_ref().map_or(Time::START, |last| last.time));
        let path = layout::last_heard(plan, node);
        let inherited = files.read(&path)?.map(|bytes| FORMAT.open(&bytes)).transpose();
        let last = last.or(inherited.map_err(|cause| files.damaged(&path, cause))?);
        let (stage, backlog) = (&plan.nodes[node].stage, plan.local.backlog.unwrap_or(USUAL_BACKLOG));
        Ok(Self { node, stage, schema, files, log, floor, was_connected: false, backlog, last })
    }

    /// Writes down what has arrived, and sends the next entry on. Returns whether there was any news.
    pub fn turn(&mut self, dataflow: &mut Dataflow, clock: Time) -> Result<bool, Error> {
        self.floor = self.floor.max(clock);
        let has_room = self.floor < Time::END && self.log.bytes_from(dataflow.relayed(self.node)) < self.backlog;
        let arrivals =
            if has_room { dataflow.arrivals(self.node, self.log.head().0, self.floor) } else { Ok(Vec::new()) };
        let arrivals = arrivals.map_err(|cause| Error::Refused(cause.in_stage(self.stage).to_string()))?;
        for (count, bytes) in batch::encode_all(&arrivals, self.schema, batch::MAX_RECORDS)? {
            self.log.append(count, bytes)?;
        }
        self.files.sync()?;
        let was_connected = self.was_connected;
        if let Some(listener) = dataflow.listener(self.node) {
            listener.acknowledge();
            self.was_connected = listener.is_connected();
        }

        let (head, relayed) = (self.log.head().0, dataflow.relayed(self.node));
        let is_due = relayed < head && dataflow.can_relay(self.node);
        if is_due {
            dataflow.relay(self.node, batch::decode(&self.log.entry(relayed)?.bytes, self.schema)?, Time::START);
        }
        Ok(is_due || !arrivals.is_empty() || was_connected != self.was_connected)
    }

    /// Promises that nothing follows from before now, once all has been sent on. Unless its process `has_moved`, it does
    /// so only now and then: a promise may come back through other processes, and each turn would then draw the next.
    pub fn promise(&mut self, dataflow: &mut Dataflow, has_moved: bool) {
        if dataflow.relayed(self.node) != self.log.head().0 {
            return;
        }
        if dataflow.is_exhausted(self.node) {
            dataflow.relay(self.node, [], Time::END);
        } else if has_moved || self.floor - IDLE_PROMISES >= dataflow.watermark(self.node) {
            // Past the latest records, so that a merge need not wait for the next promise.
            self.floor = self.floor + Span(has_moved.into());
            dataflow.relay(self.node, [], self.floor);
        }
    }

    /// Lets go of what a checkpoint covers.
    pub fn trim(&mut self, dataflow: &Dataflow) -> Result<(), Error> {
        self.log.trim(self.log.extent(dataflow.relayed(self.node)).start)
    }
}
