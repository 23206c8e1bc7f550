//! The nodes that the plan itself puts on a stage's inputs.

use serde::{Deserialize, Serialize};
use serde_json::{Value as Json, json};

use crate::plan::Host;
use crate::{Call, Effect, Error, Output, Record, Reject, Service, Span, Stage, Start, Value};

/// Kinds that no table can name.
pub const MERGE: &str = "(merge)";
pub const DEADLINE: &str = "(deadline)";
pub const DELAY: &str = "(delay)";
pub const SHARE: &str = "(share)";
pub const DEAL: &str = "(deal)";
pub const GATHER: &str = "(gather)";
pub const FILE: &str = "(file)";

/// The engine merges any stage's inputs by time, so nothing is left to do.
pub struct Merge;

impl Stage for Merge {
    type State = ();

    fn record(&self, (): &mut (), _: usize, record: Record, out: &mut Output) -> Result<(), Error> {
        out.send(0, record);
        Ok(())
    }
}

/// Passes on the records of one home's houses.
#[derive(Serialize, Deserialize)]
pub struct Share {
    /// Without one, all records pass.
    pub home: Option<Host>,
    /// Whether a record with no key concerns every house.
    pub passes_unkeyed: bool,
    /// Whether the others should not have come, rather than being meant for other readers.
    pub rejects: bool,
}

impl Stage for Share {
    /// The houses that have passed, since patterns are slow to match.
    type State = std::collections::BTreeSet<crate::Key>;

    fn record(&self, known: &mut Self::State, _: usize, record: Record, out: &mut Output) -> Result<(), Error> {
        let key = record.key.as_str();
        match self.home.as_ref().filter(|_| !known.contains(key) && !(key.is_empty() && self.passes_unkeyed)) {
            Some(home) if !home.has(key) => {
                if self.rejects {
                    let reason = format!("`{key}` is none of its houses");
                    out.reject(Reject {
                        origin: format!("home `{}`", home.name),
                        reason,
                        text: record.time.to_string(),
                    });
                }
                return Ok(());
            }
            Some(_) => drop(known.insert(record.key.clone())),
            None => {}
        }
        out.send(0, record);
        Ok(())
    }

    fn carry(&self, _: Self::State, _: Self::State) -> Self::State {
        Self::State::new()
    }
}

/// Appends the text of each record to a file in the run's folder.
#[derive(Deserialize)]
pub struct File(std::path::PathBuf);

impl Stage for File {
    type State = ();

    fn record(&self, (): &mut (), _: usize, record: Record, out: &mut Output) -> Result<(), Error> {
        out.effect(Effect::Append(self.0.clone(), record.values[0].text().unwrap_or_default().into()));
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
