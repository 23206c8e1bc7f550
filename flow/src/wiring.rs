//! The nodes that the plan itself puts on a stage's inputs.

use serde::{Deserialize, Serialize};
use serde_json::{Value as Json, json};

use crate::{Call, Error, Output, Record, Service, Span, Stage, Start, Value};

/// Kinds that no table can name.
pub const MERGE: &str = "(merge)";
pub const DEADLINE: &str = "(deadline)";
pub const DELAY: &str = "(delay)";

/// The engine merges any stage's inputs by time, so nothing is left to do.
pub struct Merge;

impl Stage for Merge {
    type State = ();

    fn record(&self, (): &mut (), _: usize, record: Record, out: &mut Output) -> Result<(), Error> {
        out.send(0, record);
        Ok(())
    }
}

/// Marks the records that come too late. That depends on the clock, so it is a service, whose answers are logged.
#[derive(Serialize, Deserialize)]
pub struct Deadline {
    /// Since the stage before sent the record.
    pub link: Option<Span>,
    /// Since its source did.
    pub path: Option<Span>,
    /// Where the mark goes.
    pub column: usize,
    #[serde(skip)]
    pub missed: u64,
}

impl Service for Deadline {
    fn start(&mut self, _: Start, position: &Json) -> Result<(), Error> {
        self.missed = position["missed"].as_u64().unwrap_or(0);
        Ok(())
    }

    fn call(&mut self, call: &Call, out: &mut Output) -> Result<(), Error> {
        for mut record in call.records.iter().cloned() {
            let limits = [(self.link, record.stamp.sent()), (self.path, record.stamp.entered())];
            let is_late = limits.iter().any(|(limit, since)| limit.is_some_and(|limit| call.clock - *since > limit));
            self.missed += u64::from(is_late);
            record.values.insert(self.column, Value::Flag(is_late));
            out.send(0, record);
        }
        Ok(())
    }

    fn position(&self) -> Json {
        json!({ "missed": self.missed })
    }
}
