//! Listens to key expressions. Zenoh has no acknowledgements, so what is sent while the stage is down does not come.

use flow::{Error, Record, Start, Time};
use zenoh::key_expr::KeyExpr;
use zenoh::sample::{Sample, SampleKind};
use zenoh::session::LinkEvent;
use zenoh::{Session, Wait};

use super::Endpoints;
use crate::arrivals::{Arrivals, Feed};
use crate::message::Message;

pub(crate) struct Subscription {
    endpoints: Endpoints,
    keys: Vec<String>,
    session: Option<Session>,
}

impl Subscription {
    pub fn new(endpoints: Endpoints, keys: Vec<String>) -> Self {
        Self { endpoints, keys, session: None }
    }
}

impl Feed for Subscription {
    fn start(&mut self, start: Start, _: Option<&Record>, arrivals: Arrivals) -> Result<(), Error> {
        let session = self.endpoints.open()?;
        let keys = self.keys.iter().map(|key| KeyExpr::autocanonize(key.clone()).map_err(Error::failed));
        let keys: Vec<_> = keys.collect::<Result<_, _>>()?;
        for (at, key) in keys.iter().enumerate() {
            let (arrivals, earlier) = (arrivals.clone(), keys[..at].to_vec());
            let take = move |sample: Sample| {
                if sample.kind() == SampleKind::Put && !earlier.iter().any(|other| other.intersects(sample.key_expr()))
                {
                    let payload = sample.payload().to_bytes();
                    _ = arrivals.send([Message::new(sample.key_expr(), &payload, false).record(Time(0))]);
                }
            };
            session.declare_subscriber(key).callback(take).background().wait().map_err(Error::failed)?;
        }
        let (name, only_dials) = (self.endpoints.name().to_owned(), self.endpoints.zenoh_listen.is_none());
        (start.tell)(format!("{} {name}", if only_dials { "Connecting to" } else { "Listening to" }));
        if only_dials {
            let tell = move |event: LinkEvent| match event.kind() {
                SampleKind::Put => (start.tell)(format!("Listening to {name}")),
                SampleKind::Delete => (start.tell)(format!("The connection to {name} is lost; trying again")),
            };
            let info = session.info();
            info.link_events_listener().history(true).callback(tell).background().wait().map_err(Error::failed)?;
        }
        self.session = Some(session);
        Ok(())
    }

    fn is_connected(&self) -> Option<bool> {
        self.session.as_ref().map(|session| self.endpoints.is_reached(session))
    }
}
