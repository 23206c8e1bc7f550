//! Listens to key expressions. Zenoh has no acknowledgements, so what is sent while the stage is down does not come.

use std::sync::mpsc::{self, Receiver};

use flow::{Error, Listener, Record, Start, Time};
use zenoh::key_expr::KeyExpr;
use zenoh::sample::{Sample, SampleKind};
use zenoh::{Session, Wait};

use super::Endpoints;
use crate::message::Message;

/// While this many messages wait, the publishers are held up.
const WAITING: usize = 1024;

pub(crate) struct Subscription {
    endpoints: Endpoints,
    keys: Vec<String>,
    session: Option<(Session, Receiver<Record>)>,
}

impl Subscription {
    pub fn new(endpoints: Endpoints, keys: Vec<String>) -> Self {
        Self { endpoints, keys, session: None }
    }
}

impl Listener for Subscription {
    fn start(&mut self, start: Start, _: Option<&Record>) -> Result<(), Error> {
        let (session, (arrivals, waiting)) = (self.endpoints.open()?, mpsc::sync_channel(WAITING));
        let keys = self.keys.iter().map(|key| KeyExpr::autocanonize(key.clone()).map_err(Error::failed));
        let keys: Vec<_> = keys.collect::<Result<_, _>>()?;
        for (at, key) in keys.iter().enumerate() {
            let (arrivals, wake, earlier) = (arrivals.clone(), start.wake.clone(), keys[..at].to_vec());
            let take = move |sample: Sample| {
                if sample.kind() == SampleKind::Put && !earlier.iter().any(|other| other.intersects(sample.key_expr()))
                {
                    let _ = arrivals
                        .send(Message::new(sample.key_expr(), &sample.payload().to_bytes(), false).record(Time(0)));
                    wake();
                }
            };
            session.declare_subscriber(key).callback(take).background().wait().map_err(Error::failed)?;
        }
        (start.tell)(format!("Listening to {}", self.endpoints.name()));
        self.session = Some((session, waiting));
        Ok(())
    }

    fn poll(&mut self, now: Time) -> Result<Vec<Record>, Error> {
        let arrived = self.session.iter().flat_map(|(_, waiting)| waiting.try_iter().take(WAITING));
        Ok(arrived.map(|record| Record { time: now, ..record }).collect())
    }

    fn is_connected(&self) -> bool {
        self.session.as_ref().is_some_and(|(session, _)| self.endpoints.is_reached(session))
    }
}
