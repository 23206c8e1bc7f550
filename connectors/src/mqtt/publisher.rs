//! Publishes on one connection, which a thread keeps alive between calls.

use std::pin::pin;
use std::sync::mpsc;

use flow::Error;
use futures_util::future::{Either, select};
use tokio::sync::mpsc::{UnboundedSender, unbounded_channel};

use super::Broker;
use super::client::{Fate, Heard, Incoming, Lost, Outgoing, Session, connect};
use crate::runtime;

/// The fates of some messages, or why the connection ended.
type Reply = Result<Vec<Fate>, String>;

pub(crate) struct Publisher {
    address: String,
    batches: UnboundedSender<Vec<Outgoing>>,
    replies: mpsc::Receiver<Reply>,
}

impl Publisher {
    pub fn connect(broker: &Broker, session: Session) -> Result<Self, Error> {
        Self::listening(broker, session, &[], drop)
    }

    /// Also gives `hear` the messages of `filters`. It is dropped when the connection ends.
    pub fn listening(
        broker: &Broker,
        session: Session,
        filters: &[String],
        mut hear: impl FnMut(Incoming) + Send + 'static,
    ) -> Result<Self, Error> {
        let (address, runtime) = (broker.address.to_string(), runtime()?);
        let (client, mut events) = connect(broker, session)?;
        match runtime.block_on(events.next()) {
            Err(lost) if lost.is_refusal => return Err(Lost::refusal(broker)),
            Err(Lost { cause, .. }) => return Err(unreachable(&address, &cause)),
            Ok(_) if filters.is_empty() => {}
            Ok(_) => client.subscribe(filters, 0),
        }
        let ((batches, mut waiting), (answers, replies)) = (unbounded_channel(), mpsc::channel());
        std::thread::spawn(move || {
            let listen = async {
                loop {
                    match events.next().await {
                        Ok(Heard::Message(message)) => hear(message),
                        Ok(_) => {}
                        Err(lost) => return lost.cause,
                    }
                }
            };
            let publish = async {
                while let Some(messages) = waiting.recv().await {
                    _ = answers.send(Ok(client.publish(messages).await));
                }
            };
            if let Either::Left((cause, _)) = runtime.block_on(select(pin!(listen), pin!(publish))) {
                _ = answers.send(Err(cause));
            }
        });
        Ok(Self { address, batches, replies })
    }

    /// Returns once the broker has answered, with each message that it refused and why. After an error, connect again.
    pub fn publish(&self, messages: Vec<Outgoing>) -> Result<Vec<(usize, String)>, Error> {
        const LOST: &str = "the connection was lost";
        _ = self.batches.send(messages);
        let reply = self.replies.recv().unwrap_or_else(|_| Err(LOST.into()));
        let refusal = |(at, fate)| match fate {
            Fate::Taken => None,
            Fate::Refused(reason) => Some(Ok((at, format!("the broker refuses it: {reason}")))),
            Fate::Unknown => Some(Err(unreachable(&self.address, LOST))),
        };
        reply.map_err(|cause| unreachable(&self.address, &cause))?.into_iter().enumerate().filter_map(refusal).collect()
    }
}

fn unreachable(address: &str, cause: &str) -> Error {
    Error::unavailable(format!("cannot use the MQTT broker at {address}: {cause}"))
}
