//! What touches the outside: sources that can be read again, listeners that cannot, and services that are given records.

use std::sync::Arc;

use serde_json::Value as Json;

use crate::{Error, Output, Record, Span, Time};

/// A connector that brings records in from outside, in time order, and can go back to a position.
pub trait Source: Send {
    /// The time of the next record, or [`Time::END`].
    fn next_time(&mut self, out: &mut Output) -> Result<Time, Error>;

    /// Sends the record that [`next_time`](Self::next_time) announced.
    fn send_next(&mut self, out: &mut Output) -> Result<(), Error>;

    /// How much has been read, from 0 to 1.
    fn progress(&self) -> f64;

    /// Counts for the progress display and the summary.
    fn figures(&self) -> Json {
        Json::Null
    }

    fn position(&self) -> Result<Vec<u8>, Error>;

    fn seek(&mut self, position: &[u8]) -> Result<(), Error>;
}

/// What a connector is told as it starts.
#[derive(Clone)]
pub struct Start {
    /// Short, plain, and the same at each start of this stage in this run. Outside systems can know it by that.
    pub name: String,
    /// Asks for a poll.
    pub wake: Arc<dyn Fn() + Send + Sync>,
    /// Shows the user a line, unless it was also the last one.
    pub tell: Arc<dyn Fn(String) + Send + Sync>,
}

/// A connector that brings in what cannot be read again. The runtime writes all that it gives to a journal.
pub trait Listener: Send {
    /// Starts to listen. `last` is the last record in its journal, from which it may go on.
    fn start(&mut self, start: Start, last: Option<&Record>) -> Result<(), Error>;

    /// The records that have arrived, or the first of them, each with the time `now`. An error stops the stage for good.
    fn poll(&mut self, now: Time) -> Result<Vec<Record>, Error>;

    /// Learns that all records so far are safe on disk.
    fn acknowledge(&mut self) {}

    /// When it wants a poll although nothing has arrived.
    fn due(&self) -> Time {
        Time::END
    }

    fn is_connected(&self) -> bool {
        true
    }

    /// Whether its input can end, as a pipe does.
    fn is_finite(&self) -> bool {
        false
    }

    fn has_ended(&self) -> bool {
        false
    }
}

/// Consecutive records of one input, for a service.
#[derive(Clone, Debug)]
pub struct Call {
    pub input: usize,
    /// How many records of this input came before, over all starts and edits of the run.
    pub first: u64,
    pub records: Vec<Record>,
    /// The date and time at which the call was made.
    pub clock: Time,
    /// Whether all inputs have ended. Such a call has no records.
    pub is_last: bool,
}

/// A connector that is given records: a sink, or another program in the middle of a graph.
///
/// It has a thread of its own and may block. Its answers are logged, so after a crash it is given again only the call
/// that it had not answered, though perhaps in other portions. [`Error::Unavailable`] has the runtime try again.
pub trait Service: Send {
    /// `position` is the one after its last logged answer, or null.
    fn start(&mut self, _start: Start, _position: &Json) -> Result<(), Error> {
        Ok(())
    }

    /// Returns once the records are safe. What it sends must have the time of the record that caused it.
    fn call(&mut self, call: &Call, out: &mut Output) -> Result<(), Error>;

    /// For how long records are to gather, so that it gets fewer and larger calls.
    fn patience(&self) -> Span {
        Span::ZERO
    }

    /// What it needs to go on after the last call, such as the length of a file.
    fn position(&self) -> Json {
        Json::Null
    }
}
