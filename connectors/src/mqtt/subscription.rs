//! Listens to topics in a session that the broker keeps, and acknowledges a message only once it is on disk.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::mpsc::{self, Receiver, Sender};
use std::time::Duration;

use flow::{Error, Record, Start, Time};

use super::Broker;
use super::client::{Client, Events, Heard, Lost, Receipt, Session, Version, connect};
use crate::arrivals::{Arrivals, Feed};
use crate::message::Message;
use crate::runtime;

const RETRY: Duration = Duration::from_millis(500);

/// A receipt, after the connection on which alone it means anything.
type Owed = (u64, Receipt);

pub(crate) struct Subscription {
    broker: Broker,
    filters: Vec<String>,
    /// Those that the session had before an edit.
    pub former: Vec<String>,
    pub qos: u8,
    pub version: Version,
    /// Whether the broker keeps messages for it while it is away.
    pub is_kept: bool,
    /// With the receipts of the messages that have yet to be taken.
    session: Option<(Client, Receiver<Owed>)>,
    /// How often the connection has been lost.
    connection: Arc<AtomicU64>,
    unacknowledged: VecDeque<Owed>,
}

/// What the thread that reads from the broker needs.
struct Reader {
    name: String,
    broker: Broker,
    filters: Vec<String>,
    former: Vec<String>,
    qos: u8,
    client: Client,
    connection: Arc<AtomicU64>,
    receipts: Sender<Owed>,
    start: Start,
}

impl Reader {
    async fn read(self, mut events: Events, arrivals: &Arrivals) -> Result<(), Error> {
        let (tell, address) = (&self.start.tell, &self.broker.address);
        let (mut was_admitted, mut has_listened) = (false, false);
        loop {
            match events.next().await {
                Ok(Heard::Connected) => {
                    was_admitted = true;
                    arrivals.set_connected(true);
                    self.former
                        .iter()
                        .filter(|own| !self.filters.contains(own))
                        .for_each(|own| self.client.unsubscribe(own));
                    self.client.subscribe(&self.filters, self.qos);
                }
                Ok(Heard::Subscribed(refused)) => {
                    let refused = refused.and_then(|at| self.filters.get(at));
                    match refused.map(|filter| format!("the MQTT broker at {address} refuses the topics `{filter}`")) {
                        Some(refused) if !has_listened => return Err(Error::Failed(refused)),
                        refused => tell(
                            refused.unwrap_or_else(|| format!("Listening to {address} as the client {}", self.name)),
                        ),
                    }
                    has_listened = true;
                }
                Ok(Heard::Message(message)) => {
                    let topic = String::from_utf8_lossy(&message.topic);
                    _ = self.receipts.send((self.connection.load(Ordering::Relaxed), message.receipt));
                    arrivals.send([Message::new(&topic, &message.payload, message.retained).record(Time(0))])?;
                }
                Ok(Heard::Other) => {}
                Err(lost) if lost.is_refusal && !was_admitted => return Err(Lost::refusal(&self.broker)),
                Err(Lost { cause, .. }) => {
                    self.connection.fetch_add(1, Ordering::Relaxed);
                    arrivals.set_connected(false);
                    tell(format!("cannot use the MQTT broker at {address}: {cause}; trying again"));
                    tokio::time::sleep(RETRY).await;
                }
            }
        }
    }
}

impl Subscription {
    pub fn new(broker: Broker, filters: Vec<String>) -> Self {
        let (former, version, session, connection, unacknowledged) = Default::default();
        Self { broker, filters, former, qos: 1, version, is_kept: true, session, connection, unacknowledged }
    }
}

impl Feed for Subscription {
    fn start(&mut self, start: Start, _: Option<&Record>, arrivals: Arrivals) -> Result<(), Error> {
        let name = format!("mi{}", start.name);
        let session =
            Session { name: name.clone(), version: self.version, is_kept: self.is_kept, ..Session::default() };
        let ((client, events), (receipts, owed)) = (connect(&self.broker, session)?, mpsc::channel());
        self.session = Some((client.clone(), owed));
        let (broker, filters, former) = (self.broker.clone(), self.filters.clone(), self.former.clone());
        let (connection, runtime) = (self.connection.clone(), runtime()?);
        let reader = Reader { name, broker, filters, former, qos: self.qos, client, connection, receipts, start };
        arrivals.spawn(move |arrivals| runtime.block_on(reader.read(events, arrivals)));
        Ok(())
    }

    fn taken(&mut self, records: &[Record]) {
        let Some((_, owed)) = &self.session else { return };
        self.unacknowledged.extend(owed.try_iter().take(records.len()));
    }

    fn acknowledge(&mut self) {
        let Some((client, _)) = &self.session else { return };
        // What does not fit into the client's queue now is acknowledged at the next call.
        let is_settled = |(connection, receipt): &mut Owed| {
            *connection != self.connection.load(Ordering::Relaxed) || client.acknowledge(*receipt)
        };
        while self.unacknowledged.pop_front_if(is_settled).is_some() {}
    }
}
