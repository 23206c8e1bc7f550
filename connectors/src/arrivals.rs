//! The queue between the threads that read from an outside system and the listener that the runtime polls.

use std::collections::VecDeque;
use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::thread::JoinHandle;

use flow::{Error, Key, Listener, Record, Start, Time, Value, lock};

/// While this much waits, the threads wait too.
const MOST_BYTES: usize = 4 << 20;
const MOST_RECORDS: usize = 4096;

#[derive(Default)]
struct Queue {
    records: VecDeque<Record>,
    bytes: usize,
    is_connected: bool,
    is_closed: bool,
    failure: Option<String>,
}

/// The threads' end.
#[derive(Clone)]
pub struct Arrivals {
    shared: Arc<(Mutex<Queue>, Condvar)>,
    wake: Arc<dyn Fn() + Send + Sync>,
}

impl Arrivals {
    pub fn push(&self, key: Key, values: Vec<Value>) {
        let (record, (queue, room)) = (Record::new(key, Time::START, values), &*self.shared);
        let is_full =
            |own: &mut Queue| !own.is_closed && (own.bytes >= MOST_BYTES || own.records.len() >= MOST_RECORDS);
        let mut queue = room.wait_while(lock(queue), is_full).unwrap_or_else(PoisonError::into_inner);
        queue.bytes += record.weight();
        queue.records.push_back(record);
        if queue.records.len() == 1 {
            drop(queue);
            (self.wake)();
        }
    }

    pub fn set_connected(&self, is_connected: bool) {
        if std::mem::replace(&mut lock(&self.shared.0).is_connected, is_connected) != is_connected {
            (self.wake)();
        }
    }

    /// Whether the stage has stopped, and takes nothing more.
    pub fn is_closed(&self) -> bool {
        lock(&self.shared.0).is_closed
    }

    /// Runs a reader in a thread of its own. If it fails, the stage stops.
    pub fn spawn(self, read: impl FnOnce(&Self) -> Result<(), Error> + Send + 'static) -> JoinHandle<()> {
        std::thread::spawn(move || {
            if let Err(failure) = read(&self) {
                lock(&self.shared.0).failure = Some(failure.to_string());
                (self.wake)();
            }
        })
    }
}

/// An outside system that is read by threads.
pub trait Feed: Send {
    fn start(&mut self, start: Start, arrivals: Arrivals) -> Result<(), Error>;

    /// Learns of records that are on their way to the journal.
    fn taken(&mut self, _records: &[Record]) {}

    /// Learns that all that was taken is safe on disk.
    fn acknowledge(&mut self) {}
}

/// The listener for a feed.
pub struct Queued<F> {
    feed: F,
    shared: Arc<(Mutex<Queue>, Condvar)>,
}

impl<F> Queued<F> {
    pub fn new(feed: F) -> Self {
        Self { feed, shared: Arc::default() }
    }
}

impl<F> Drop for Queued<F> {
    fn drop(&mut self) {
        lock(&self.shared.0).is_closed = true;
        self.shared.1.notify_all();
    }
}

impl<F: Feed> Listener for Queued<F> {
    fn start(&mut self, start: Start, _: Option<&Record>) -> Result<(), Error> {
        let arrivals = Arrivals { shared: self.shared.clone(), wake: start.wake.clone() };
        self.feed.start(start, arrivals)
    }

    fn poll(&mut self, now: Time) -> Result<Vec<Record>, Error> {
        let mut queue = lock(&self.shared.0);
        if queue.records.is_empty() {
            return queue.failure.as_ref().map_or(Ok(Vec::new()), |failure| Err(Error::failed(failure)));
        }
        let mut records = Vec::from(std::mem::take(&mut queue.records));
        queue.bytes = 0;
        drop(queue);
        self.shared.1.notify_all();
        records.iter_mut().for_each(|record| record.time = now);
        self.feed.taken(&records);
        Ok(records)
    }

    fn acknowledge(&mut self) {
        self.feed.acknowledge();
    }

    fn is_connected(&self) -> bool {
        lock(&self.shared.0).is_connected
    }
}
