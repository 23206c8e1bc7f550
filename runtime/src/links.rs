//! One process's ends of its links. The stage's thread, the transport's threads and a timer all call
//! in here, so frames and probes are answered while a stage computes.

use std::collections::BTreeMap;
use std::sync::{Condvar, Mutex, OnceLock};
use std::time::Duration;

use flow::link::{Delivery, Frame, Receiver, Sender, Traffic};
use flow::{Time, lock};

use crate::Error;
use crate::log::{Extent, Log};

/// Hands a frame to the other end of the link with this index. It never waits, and may lose the frame.
pub type Wire = Box<dyn Fn(usize, Vec<u8>) + Send + Sync>;

/// The sending end of a link.
pub(crate) struct Outbound {
    pub log: usize,
    pub sender: Sender,
    /// Whether its backlog holds nothing up. A consumer reads feedback only when it needs it, and a live home may be
    /// cut off from a stage that serves others too.
    pub may_lag: bool,
}

#[derive(Default)]
struct Ends {
    logs: Vec<Log>,
    outbound: BTreeMap<usize, Outbound>,
    inbound: BTreeMap<usize, Receiver>,
    /// Whether anything happened that the stage's thread has not looked at.
    news: bool,
    failure: Option<Error>,
}

pub struct Links {
    ends: Mutex<Ends>,
    wire: OnceLock<Wire>,
    woken: Condvar,
}

impl Links {
    pub(crate) fn new(logs: Vec<Log>, outbound: BTreeMap<usize, Outbound>, inbound: BTreeMap<usize, Receiver>) -> Self {
        let ends = Ends { logs, outbound, inbound, ..Ends::default() };
        Self { ends: Mutex::new(ends), wire: OnceLock::new(), woken: Condvar::new() }
    }

    /// Until this is called, frames are lost.
    pub fn connect(&self, wire: Wire) {
        self.wire.get_or_init(|| wire);
    }

    fn send(&self, link: usize, frame: Vec<u8>) {
        if let Some(wire) = self.wire.get() {
            wire(link, frame);
        }
    }

    /// Sends what is due on one link. The lock is held throughout, which keeps the frames in order.
    fn pump(&self, ends: &mut Ends, link: usize, now: Duration) {
        if let Some(ack) = ends.inbound.get_mut(&link).and_then(Receiver::poll) {
            self.send(link, ack);
        }
        let Some(Outbound { log, sender, .. }) = ends.outbound.get_mut(&link) else { return };
        while let Some(polled) = sender.poll(&mut ends.logs[*log], now).transpose() {
            match polled {
                Ok(frame) => self.send(link, frame),
                Err(error) => {
                    (ends.failure, ends.news) = (Some(error), true);
                    return self.woken.notify_one();
                }
            }
        }
    }

    /// Takes a frame from the transport. One that cannot be read counts as lost.
    pub fn deliver(&self, link: usize, bytes: &[u8], now: Duration) {
        let Ok(frame) = Frame::decode(bytes) else { return };
        let mut ends = lock(&self.ends);
        let mut is_news = true;
        if let Some(receiver) = ends.inbound.get_mut(&link) {
            receiver.receive(frame);
        } else if let Some(Outbound { sender, .. }) = ends.outbound.get_mut(&link) {
            let before = sender.received();
            sender.receive(frame, now);
            // Only what the consumer has newly received frees the stage, and most acknowledgements just answer a probe.
            is_news = sender.received() != before;
        }
        self.pump(&mut ends, link, now);
        drop(ends);
        if is_news {
            self.wake();
        }
    }

    /// Sends the probes and the credit that are due, and returns whether every consumer has answered yet.
    pub fn tick(&self, now: Duration) -> bool {
        let mut ends = lock(&self.ends);
        for link in ends.outbound.keys().chain(ends.inbound.keys()).copied().collect::<Vec<_>>() {
            self.pump(&mut ends, link, now);
        }
        ends.outbound.values().all(|outbound| outbound.sender.is_answered())
    }

    pub(crate) fn wake(&self) {
        lock(&self.ends).news = true;
        self.woken.notify_one();
    }

    /// Waits until there is news, or for at most `patience`.
    pub(crate) fn wait(&self, patience: Duration) {
        if let Ok((mut ends, _)) = self.woken.wait_timeout_while(lock(&self.ends), patience, |ends| !ends.news) {
            ends.news = false;
        }
    }

    pub(crate) fn check(&self) -> Result<(), Error> {
        lock(&self.ends).failure.take().map_or(Ok(()), Err)
    }

    pub(crate) fn take(&self, link: usize, now: Duration) -> Option<Delivery> {
        let mut ends = lock(&self.ends);
        let receiver = ends.inbound.get_mut(&link)?;
        let delivery = receiver.take();
        // Otherwise new credit waits for the next tick, so that the stage's answer goes first.
        if receiver.is_sender_short() {
            self.pump(&mut ends, link, now);
        }
        Some(delivery)
    }

    /// Sends and logs encoded batches, each with its number of records, and the promise that holds after them.
    ///
    /// Sending comes first, so that it waits for no disk. Nothing relies on an entry before a checkpoint has synced it.
    pub(crate) fn append(&self, log: usize, batches: Vec<(usize, Vec<u8>)>, watermark: Time) -> Result<(), Error> {
        let Ends { logs, outbound, .. } = &mut *lock(&self.ends);
        let (own, mut batches) = (&mut logs[log], batches.into_iter());
        loop {
            batches.next().into_iter().for_each(|(count, bytes)| own.offer(count, bytes));
            let is_last = batches.len() == 0;
            if is_last {
                own.watermark = watermark;
            }
            for (link, Outbound { sender, .. }) in outbound.iter_mut().filter(|(_, outbound)| outbound.log == log) {
                while let Some(frame) = sender.next_chunk(own)? {
                    self.send(*link, frame);
                }
            }
            own.write()?;
            if is_last {
                return Ok(());
            }
        }
    }

    /// The bytes of a log that its slowest consumer has yet to receive.
    pub(crate) fn backlog(&self, log: usize) -> u64 {
        let ends = lock(&self.ends);
        let readers = ends.outbound.values().filter(|outbound| outbound.log == log && !outbound.may_lag);
        readers.map(|outbound| ends.logs[log].bytes_from(outbound.sender.received())).max().unwrap_or(0)
    }

    /// Whether every consumer has received all that was logged.
    pub(crate) fn is_drained(&self) -> bool {
        let ends = lock(&self.ends);
        ends.outbound.values().all(|outbound| ends.logs[outbound.log].bytes_from(outbound.sender.received()) == 0)
    }

    /// What a checkpoint taken now should cover of each log.
    pub(crate) fn extents(&self) -> Vec<Extent> {
        let ends = lock(&self.ends);
        let needed = |log| ends.outbound.values().filter(|end| end.log == log).map(|end| end.sender.durable()).min();
        ends.logs.iter().enumerate().map(|(at, log)| log.extent(needed(at).unwrap_or(u64::MAX))).collect()
    }

    /// Notes that a checkpoint covers these extents, and this many records of each inbound link.
    pub(crate) fn checkpointed(&self, extents: &[Extent], arrived: &BTreeMap<usize, u64>) -> Result<(), Error> {
        let mut ends = lock(&self.ends);
        ends.inbound.iter_mut().for_each(|(link, receiver)| receiver.checkpointed(arrived[link]));
        ends.logs.iter_mut().zip(extents).try_for_each(|(log, extent)| log.trim(extent.start))
    }

    /// The traffic of each outbound link since the last call.
    pub fn take_traffic(&self) -> Vec<(usize, Traffic)> {
        lock(&self.ends).outbound.iter_mut().map(|(link, outbound)| (*link, outbound.sender.take_traffic())).collect()
    }
}
