//! What a live node took in, and when. It is on disk before anything is acknowledged or acted on.

use flow::dataflow::Dataflow;
use flow::link::Log as _;
use flow::plan::{OutletId, Plan};
use flow::{Schema, Time, batch};

use crate::disk::Files;
use crate::log::Log;
use crate::{Error, layout};

pub(crate) struct Journal<'a> {
    pub node: usize,
    schema: &'a Schema,
    /// Its own, so that its syncs do not force out the process's other logs.
    files: Files,
    log: Log,
    /// The time of its last record, or of a promise that it has made since. The clock may be set back.
    floor: Time,
    was_connected: bool,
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
        let mut log = Log::recover(&files, layout::log(plan, outlet), segment_bytes, relayed)?;
        let (schema, head, mut floor) = (&plan.outlet(outlet).schema, log.head().0, dataflow.watermark(node));
        if head > relayed {
            floor = batch::decode(&log.entry(head - 1)?.bytes, schema)?
                .iter()
                .fold(floor, |floor, record| floor.max(record.time));
        }
        Ok(Self { node, schema, files, log, floor, was_connected: false })
    }

    /// Writes down what has arrived, and sends the next entry on. Returns whether there was any news.
    pub fn turn(&mut self, dataflow: &mut Dataflow, clock: Time) -> Result<bool, Error> {
        self.floor = self.floor.max(clock);
        let arrivals = dataflow.arrivals(self.node, self.log.head().0, self.floor);
        for chunk in arrivals.chunks(batch::MAX_RECORDS) {
            self.log.append(chunk.len(), batch::encode(chunk, self.schema)?)?;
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
        if dataflow.relayed(self.node) == head {
            dataflow.relay(self.node, [], self.floor);
        }
        Ok(is_due || !arrivals.is_empty() || was_connected != self.was_connected)
    }

    /// Lets go of what a checkpoint covers.
    pub fn trim(&mut self, dataflow: &Dataflow) -> Result<(), Error> {
        self.log.trim(self.log.extent(dataflow.relayed(self.node)).start)
    }
}
