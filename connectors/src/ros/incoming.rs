//! The messages of a source as records.

use std::thread::JoinHandle;

use flow::plan::{Fault, Site};
use flow::{Error, Key, Operator, Record, Start, Time, Type};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use stages::Ordered;
use stages::payload::{Decoding, Format};

use crate::arrivals::{Arrivals, Feed};
use crate::unpacking;

#[derive(Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Incoming {
    /// Fields with their types, so that later stages are checked against them. Others are kept too.
    fields: Ordered<Type>,
    /// The field that becomes each record's key. By default, the key is the topic.
    key: Option<String>,
}

struct Thread<F> {
    read: Option<F>,
    running: Option<JoinHandle<()>>,
}

impl<F: FnOnce(Start, &Arrivals) -> Result<(), Error> + Send + 'static> Feed for Thread<F> {
    fn start(&mut self, start: Start, _: Option<&Record>, arrivals: Arrivals) -> Result<(), Error> {
        self.running = self.read.take().map(|read| arrivals.spawn(move |arrivals| read(start, arrivals)));
        Ok(())
    }
}

/// Lets the reader take its leave, so that no publisher goes on waiting for it.
impl<F> Drop for Thread<F> {
    fn drop(&mut self) {
        if let Some(running) = self.running.take() {
            running.thread().unpark();
            let _ = running.join();
        }
    }
}

impl Incoming {
    /// A source whose messages come from `read`, which has a thread of its own, and is unparked when the stage stops.
    pub fn source(
        self,
        site: &mut Site,
        read: impl FnOnce(Start, &Arrivals) -> Result<(), Error> + Send + 'static,
    ) -> Result<Operator, Fault> {
        let decoding = Decoding { format: Format::Json, fields: self.fields, key: self.key };
        unpacking::source(site, &decoding, &[], &[], Thread { read: Some(read), running: None }).map(Operator::stage)
    }
}

/// Hands over a message as JSON, or else why its `bytes` could not be read.
pub fn deliver(arrivals: &Arrivals, topic: &Key, json: Result<Vec<u8>, String>, bytes: &[u8]) {
    let cells = json.map_or_else(|why| unpacking::cells(bytes, Some(&why)), |json| unpacking::cells(&json, None));
    _ = arrivals.send([Record::new(topic.clone(), Time::START, cells)]);
}
