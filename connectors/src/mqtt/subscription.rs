//! Listens to topics in a session that the broker keeps, and acknowledges a message only once it is on disk.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::mpsc::{self, Receiver, Sender};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use flow::{Error, Listener, Record, Start, Time};
use tokio::sync::Semaphore;

use super::Broker;
use super::client::{Client, Events, Heard, Lost, Receipt, Session, Version, connect};
use crate::message::Message;
use crate::runtime;

/// While this many kilobytes wait, or as many small messages, the broker is not read.
const WAITING: usize = 4096;
const RETRY: Duration = Duration::from_millis(500);

/// A message with the connection on which alone its receipt means anything.
type Arrival = (u64, Receipt, Record);

fn kilobytes(record: &Record) -> usize {
    1 + (record.weight() + record.key.as_str().len()) / 1024
}

struct Shared {
    /// How often the connection has been made or lost, so odd while there is one.
    changes: AtomicU64,
    room: Semaphore,
    /// Whether a poll has been asked for since the last one.
    is_due: AtomicBool,
    /// Why the broker never let it in.
    refusal: OnceLock<String>,
}

pub(crate) struct Subscription {
    broker: Broker,
    filters: Vec<String>,
    /// Those that the session had before an edit.
    pub former: Vec<String>,
    pub qos: u8,
    pub version: Version,
    /// Whether the broker keeps messages for it while it is away.
    pub is_kept: bool,
    session: Option<(Client, Receiver<Arrival>)>,
    shared: Arc<Shared>,
    unacknowledged: VecDeque<(u64, Receipt)>,
}

/// What the thread that reads from the broker needs.
struct Reader {
    broker: Broker,
    filters: Vec<String>,
    former: Vec<String>,
    qos: u8,
    client: Client,
    shared: Arc<Shared>,
    arrivals: Sender<Arrival>,
    start: Start,
}

impl Reader {
    async fn read(self, mut events: Events) {
        let (Start { tell, wake, .. }, address) = (&self.start, &self.broker.address);
        let Shared { changes, room, is_due, refusal } = &*self.shared;
        let mut has_listened = false;
        loop {
            match events.next().await {
                Ok(Heard::Connected) => {
                    changes.fetch_or(1, Ordering::Relaxed);
                    self.former
                        .iter()
                        .filter(|own| !self.filters.contains(own))
                        .for_each(|own| self.client.unsubscribe(own));
                    self.client.subscribe(&self.filters, self.qos);
                }
                Ok(Heard::Subscribed(refused)) => {
                    let refused = refused.and_then(|at| self.filters.get(at));
                    match refused.map(|filter| format!("the MQTT broker at {address} refuses the topics `{filter}`")) {
                        Some(refused) if !has_listened => _ = refusal.set(refused),
                        refused => tell(refused.unwrap_or_else(|| format!("Listening to {address}"))),
                    }
                    has_listened = true;
                    wake();
                }
                Ok(Heard::Message(message)) => {
                    let topic = String::from_utf8_lossy(&message.topic);
                    let record = Message::new(&topic, &message.payload, message.retained).record(Time(0));
                    room.acquire_many(kilobytes(&record) as u32).await.into_iter().for_each(|taken| taken.forget());
                    if self.arrivals.send((changes.load(Ordering::Relaxed), message.receipt, record)).is_err() {
                        return;
                    }
                    if !is_due.swap(true, Ordering::SeqCst) {
                        wake();
                    }
                }
                Ok(Heard::Other) => {}
                Err(lost) if lost.is_refusal && changes.load(Ordering::Relaxed) == 0 => {
                    _ = refusal.set(Lost::refusal(&self.broker).to_string());
                    return wake();
                }
                Err(Lost { cause, .. }) => {
                    changes.fetch_add(changes.load(Ordering::Relaxed) & 1, Ordering::Relaxed);
                    tell(format!("cannot use the MQTT broker at {address}: {cause}; trying again"));
                    tokio::time::sleep(RETRY).await;
                }
            }
        }
    }
}

impl Subscription {
    pub fn new(broker: Broker, filters: Vec<String>) -> Self {
        let (changes, is_due, refusal, version, unacknowledged) = Default::default();
        let shared = Arc::new(Shared { changes, room: Semaphore::new(WAITING), is_due, refusal });
        Self {
            broker,
            filters,
            former: Vec::new(),
            qos: 1,
            version,
            is_kept: true,
            session: None,
            shared,
            unacknowledged,
        }
    }
}

impl Listener for Subscription {
    fn start(&mut self, start: Start, _: Option<&Record>) -> Result<(), Error> {
        let name = format!("mi{}", start.name);
        let session = Session { name, version: self.version, is_kept: self.is_kept, ..Session::default() };
        let ((client, events), (arrivals, waiting)) = (connect(&self.broker, session)?, mpsc::channel());
        self.session = Some((client.clone(), waiting));
        let (broker, filters, shared) = (self.broker.clone(), self.filters.clone(), self.shared.clone());
        let (reader, runtime) = (
            Reader { broker, filters, former: self.former.clone(), qos: self.qos, client, shared, arrivals, start },
            runtime()?,
        );
        std::thread::spawn(move || runtime.block_on(reader.read(events)));
        Ok(())
    }

    fn poll(&mut self, now: Time) -> Result<Vec<Record>, Error> {
        self.shared.refusal.get().map_or(Ok(()), |refusal| Err(Error::failed(refusal)))?;
        let Some((_, waiting)) = &self.session else { return Ok(Vec::new()) };
        self.shared.is_due.store(false, Ordering::SeqCst);
        let note = |(connection, receipt, record): Arrival| {
            self.unacknowledged.push_back((connection, receipt));
            Record { time: now, ..record }
        };
        let records: Vec<_> = waiting.try_iter().map(note).collect();
        self.shared.room.add_permits(records.iter().map(kilobytes).sum());
        Ok(records)
    }

    fn is_connected(&self) -> bool {
        self.shared.changes.load(Ordering::Relaxed) % 2 == 1
    }

    fn acknowledge(&mut self) {
        let Some((client, _)) = &self.session else { return };
        // What does not fit into the client's queue now is acknowledged at the next call.
        let is_settled = |(connection, receipt): &mut (u64, Receipt)| {
            *connection != self.shared.changes.load(Ordering::Relaxed) || client.acknowledge(*receipt)
        };
        while self.unacknowledged.pop_front_if(is_settled).is_some() {}
    }
}
