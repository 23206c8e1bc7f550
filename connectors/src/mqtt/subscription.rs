//! Listens to topics in a session that the broker keeps, and acknowledges a message only once it is on disk.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use flow::{Error, Listener, Record, Start, Time};
use rumqttc::{
    AckMode, AsyncClient, Event, EventLoop, Packet, Publish, QoS, SubscribeFilterInput, SubscribeReasonCode,
};
use tokio::sync::mpsc::{self, Receiver, Sender};

use super::broker::is_refusal;
use super::{Broker, client, runtime};
use crate::message::{LARGEST_MESSAGE, Message};

/// The most that MQTT allows. A packet that is refused would be sent again for ever, so it is read and then rejected.
const LARGEST_PACKET: usize = 1 << 28;
/// While this many messages wait, the broker is not read.
const WAITING: usize = 64;
const RETRY: Duration = Duration::from_millis(500);

/// How often the connection has been made or lost, so odd while there is one.
type Changes = Arc<AtomicU64>;

pub(crate) struct Subscription {
    broker: Broker,
    filters: Vec<String>,
    /// Why the broker never let it in.
    refusal: Arc<OnceLock<String>>,
    is_brief: bool,
    session: Option<(AsyncClient, Receiver<(u64, Publish)>)>,
    changes: Changes,
    /// Each with its connection, on which alone its number means anything.
    unacknowledged: VecDeque<(u64, Publish)>,
}

/// What the thread that reads from the broker needs.
struct Reader {
    address: String,
    filters: Vec<String>,
    client: AsyncClient,
    changes: Changes,
    arrivals: Sender<(u64, Publish)>,
    refusal: Arc<OnceLock<String>>,
    start: Start,
}

impl Reader {
    async fn read(self, mut events: EventLoop) {
        let Start { tell, wake, .. } = &self.start;
        loop {
            match events.poll().await {
                Ok(Event::Incoming(Packet::ConnAck(_))) => {
                    self.changes.fetch_or(1, Ordering::Relaxed);
                    let _ = self.client.try_subscribe_many(
                        self.filters.iter().map(|filter| SubscribeFilterInput::new(filter.as_str(), QoS::AtLeastOnce)),
                    );
                }
                Ok(Event::Incoming(Packet::SubAck(answer))) => {
                    let refused = self
                        .filters
                        .iter()
                        .zip(answer.return_codes)
                        .find(|(_, code)| *code == SubscribeReasonCode::Failure);
                    tell(match refused {
                        Some((filter, _)) => {
                            format!("the MQTT broker at {} refuses the topics `{filter}`", self.address)
                        }
                        None => format!("Listening to {}", self.address),
                    });
                    wake();
                }
                Ok(Event::Incoming(Packet::Publish(mut message))) => {
                    // A copy, so that no more than is needed to refuse a huge one stays in memory.
                    message.payload = message.payload[..message.payload.len().min(LARGEST_MESSAGE + 1)].to_vec().into();
                    let _ = self.arrivals.send((self.changes.load(Ordering::Relaxed), message)).await;
                    wake();
                }
                Ok(_) => {}
                Err(cause) if is_refusal(&cause) && self.changes.load(Ordering::Relaxed) == 0 => {
                    let login = "check the user and the password";
                    let _ =
                        self.refusal.set(format!("the MQTT broker at {} does not let it in; {login}", self.address));
                    return wake();
                }
                Err(cause) => {
                    self.changes.fetch_add(self.changes.load(Ordering::Relaxed) & 1, Ordering::Relaxed);
                    tell(format!("cannot use the MQTT broker at {}: {cause}; trying again", self.address));
                    tokio::time::sleep(RETRY).await;
                }
            }
        }
    }
}

impl Subscription {
    pub fn new(broker: Broker, filters: Vec<String>) -> Self {
        let (refusal, changes, unacknowledged) = Default::default();
        Self { broker, filters, refusal, session: None, changes, unacknowledged, is_brief: false }
    }

    /// Has the broker keep nothing for it.
    pub fn briefly(self) -> Self {
        Self { is_brief: true, ..self }
    }
}

impl Listener for Subscription {
    fn start(&mut self, start: Start, _: Option<&Record>) -> Result<(), Error> {
        let mut options = self.broker.options(format!("mi{}", start.name), LARGEST_PACKET)?;
        options.set_clean_session(self.is_brief).set_ack_mode(AckMode::Manual);
        let ((client, events), (arrivals, waiting), runtime) = (client(options), mpsc::channel(WAITING), runtime()?);
        self.session = Some((client.clone(), waiting));
        let (address, filters, changes) = (self.broker.address.to_string(), self.filters.clone(), self.changes.clone());
        let refusal = self.refusal.clone();
        std::thread::spawn(move || {
            runtime.block_on(Reader { address, filters, client, changes, arrivals, refusal, start }.read(events))
        });
        Ok(())
    }

    fn poll(&mut self, now: Time) -> Result<Vec<Record>, Error> {
        self.refusal.get().map_or(Ok(()), |refusal| Err(Error::failed(refusal)))?;
        let Some((_, waiting)) = &mut self.session else { return Ok(Vec::new()) };
        let mut records = Vec::new();
        for (connection, mut publish) in std::iter::from_fn(|| waiting.try_recv().ok()).take(WAITING) {
            let (topic, payload) = (String::from_utf8_lossy(&publish.topic), std::mem::take(&mut publish.payload));
            records.push(Message::new(&topic, &payload, publish.retain).record(now));
            self.unacknowledged.push_back((connection, publish));
        }
        Ok(records)
    }

    fn is_connected(&self) -> bool {
        self.changes.load(Ordering::Relaxed) % 2 == 1
    }

    fn acknowledge(&mut self) {
        let Some((client, _)) = &self.session else { return };
        // What does not fit into the client's queue now is acknowledged at the next call.
        let is_settled = |(connection, publish): &mut (u64, Publish)| {
            *connection != self.changes.load(Ordering::Relaxed) || client.try_ack(publish).is_ok()
        };
        while self.unacknowledged.pop_front_if(is_settled).is_some() {}
    }
}
