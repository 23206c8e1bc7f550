//! The queue between the threads that read from an outside system and the listener that the runtime polls.

use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::thread::JoinHandle;

use flow::{Error, Listener, Record, Start, Time, lock};

/// While this much waits, the threads wait too.
const MOST_BYTES: usize = 4 << 20;
const MOST_RECORDS: usize = 4096;

#[derive(Default)]
struct Queue {
    records: Vec<Record>,
    bytes: usize,
    is_connected: bool,
    is_closed: bool,
    /// How the reader ended.
    outcome: Option<Result<(), Error>>,
}

/// The threads' end.
#[derive(Clone)]
pub struct Arrivals {
    shared: Arc<(Mutex<Queue>, Condvar)>,
    wake: Arc<dyn Fn() + Send + Sync>,
}

impl Arrivals {
    /// Adds records, which one poll takes together. It fails once the stage has stopped.
    pub fn send(&self, records: impl IntoIterator<Item = Record>) -> Result<(), Error> {
        self.send_when(|queue| queue.bytes < MOST_BYTES && queue.records.len() < MOST_RECORDS, records)
    }

    /// Waits until all earlier records have been taken, so that these start a batch.
    pub fn send_alone(&self, records: Vec<Record>) -> Result<(), Error> {
        self.send_when(|queue| queue.records.is_empty(), records)
    }

    fn send_when(
        &self,
        has_room: impl Fn(&Queue) -> bool,
        records: impl IntoIterator<Item = Record>,
    ) -> Result<(), Error> {
        let (queue, room) = &*self.shared;
        let queue = room.wait_while(lock(queue), |own| !own.is_closed && !has_room(own));
        let mut queue = queue.unwrap_or_else(PoisonError::into_inner);
        if queue.is_closed {
            return Err(Error::failed("the stage has stopped"));
        }
        let was_empty = queue.records.is_empty();
        for record in records {
            queue.bytes += record.weight() + record.key.as_str().len();
            queue.records.push(record);
        }
        drop(queue);
        if was_empty {
            (self.wake)();
        }
        Ok(())
    }

    /// Returns whether that is news.
    pub fn set_connected(&self, is_connected: bool) -> bool {
        let is_news = std::mem::replace(&mut lock(&self.shared.0).is_connected, is_connected) != is_connected;
        if is_news {
            (self.wake)();
        }
        is_news
    }

    /// Whether the stage has stopped, and takes nothing more.
    pub fn is_closed(&self) -> bool {
        lock(&self.shared.0).is_closed
    }

    /// Runs a reader in a thread of its own. The input ends when it does, and if it fails, the stage stops.
    pub fn spawn(self, read: impl FnOnce(&Self) -> Result<(), Error> + Send + 'static) -> JoinHandle<()> {
        std::thread::spawn(move || {
            let outcome = read(&self);
            lock(&self.shared.0).outcome = Some(outcome);
            (self.wake)();
        })
    }
}

/// An outside system that is read by threads.
pub trait Feed: Send {
    /// `last` is the last record in the journal.
    fn start(&mut self, start: Start, last: Option<&Record>, arrivals: Arrivals) -> Result<(), Error>;

    /// Learns of records that are on their way to the journal.
    fn taken(&mut self, _records: &[Record]) {}

    /// Learns that all that was taken is safe on disk.
    fn acknowledge(&mut self) {}

    /// For a system that has to be asked. The threads of any other [say so](Arrivals::set_connected).
    fn is_connected(&self) -> Option<bool> {
        None
    }

    /// Whether its input can end.
    fn is_finite(&self) -> bool {
        false
    }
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
    fn start(&mut self, start: Start, last: Option<&Record>) -> Result<(), Error> {
        let arrivals = Arrivals { shared: self.shared.clone(), wake: start.wake.clone() };
        self.feed.start(start, last, arrivals)
    }

    fn poll(&mut self, now: Time) -> Result<Vec<Record>, Error> {
        let mut queue = lock(&self.shared.0);
        if queue.records.is_empty() {
            return match &queue.outcome {
                Some(Err(failure)) => Err(Error::failed(failure)),
                _ => Ok(Vec::new()),
            };
        }
        let mut records = std::mem::take(&mut queue.records);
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
        self.feed.is_connected().unwrap_or_else(|| lock(&self.shared.0).is_connected)
    }

    fn is_finite(&self) -> bool {
        self.feed.is_finite()
    }

    fn has_ended(&self) -> bool {
        let queue = lock(&self.shared.0);
        queue.records.is_empty() && matches!(queue.outcome, Some(Ok(())))
    }
}
