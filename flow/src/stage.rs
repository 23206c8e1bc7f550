//! What a node of the graph runs: a stage, which is pure, or a connector.

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::dataflow::{Delay, Desk, Pieces};
use crate::{Error, Listener, Output, Record, Replica, Service, Source, Time};

/// A deterministic state machine. `self` holds the settings, and everything that changes is in `State`.
///
/// Each port's records are sent in time order. Watermarks come at arbitrary moments, so they may
/// bring records forward but never change which records are sent, or in what order.
pub trait Stage: Send + 'static {
    type State: Default + Serialize + DeserializeOwned + Send;

    /// Whether records of one time are merged in the order of their keys, rather than of their inputs.
    const BY_KEY: bool = false;

    /// Takes one record from the input with this index.
    fn record(&self, state: &mut Self::State, input: usize, record: Record, out: &mut Output) -> Result<(), Error>;

    /// The only input that the stage will take from next. With `None`, inputs are merged by time.
    fn wants(&self, _state: &Self::State) -> Option<usize> {
        None
    }

    /// Learns that no input will bring a record before `time`, and answers with the same promise about
    /// its own output. At [`Time::END`] it must send all that it still holds.
    fn watermark(&self, _state: &mut Self::State, time: Time, _out: &mut Output) -> Result<Time, Error> {
        Ok(time)
    }

    /// The earliest time of anything that it would send without further input, if it can tell. With that, a loop
    /// through the stage passes over idle time in one step.
    fn holds(&self, _state: &Self::State) -> Option<Time> {
        (size_of::<Self::State>() == 0).then_some(Time::END)
    }

    /// Tells a [dispensable](crate::plan::Member::dispensable) stage that its next record keeps failing.
    /// From here on it must only give its readers what they need to go on without it.
    fn retire(&self, _state: &mut Self::State) {}

    /// The state to go on with after an edit, when no record is in flight. `applying` is the last state that had this
    /// stage's [basis](crate::plan::Member::basis), or else a new one. `latest` is the state before the edit.
    fn carry(&self, applying: Self::State, _latest: Self::State) -> Self::State {
        applying
    }

    /// Takes over the keys that are this `replica`'s from the state of one that was there before an edit. A stage that
    /// has both a state and a [`Spread`](crate::Spread) needs this.
    fn adopt(&self, _state: &mut Self::State, _other: Self::State, _replica: &Replica) -> Result<(), Error> {
        if size_of::<Self::State>() == 0 { Ok(()) } else { Err(Error::failed("its state cannot be shared out")) }
    }

    /// Learns that a record of this time has come, though perhaps to another replica.
    /// See [`Spread::Steps`](crate::Spread::Steps).
    fn pass(&self, _state: &mut Self::State, _time: Time, _out: &mut Output) {}

    /// Counts for the progress display and the summary.
    fn figures(&self, _state: &Self::State) -> serde_json::Value {
        serde_json::Value::Null
    }
}

/// A stage together with its state, or a connector.
pub struct Operator(pub(crate) Running);

impl Operator {
    pub fn stage<S: Stage>(stage: S) -> Self {
        Self(Running::Stage(Box::new((stage, S::State::default()))))
    }

    pub fn source(source: impl Source + 'static) -> Self {
        Self(Running::Source(Box::new(source)))
    }

    pub fn service(service: impl Service + 'static) -> Self {
        Self(Running::Service(Desk::new(Box::new(service))))
    }

    pub fn listener(listener: impl Listener + 'static) -> Self {
        Self(Running::Journal(Some(Box::new(listener))))
    }
}

pub(crate) enum Running {
    Stage(Box<dyn Machine>),
    Source(Box<dyn Source>),
    /// A live node. Without a listener, it notes when the records of its one input arrive.
    Journal(Option<Box<dyn Listener>>),
    Service(Desk),
    Delay(Delay),
}

/// [`Stage`] with its state type hidden.
pub(crate) trait Machine: Send {
    fn record(&mut self, input: usize, record: Record, out: &mut Output) -> Result<(), Error>;
    fn wants(&self) -> Option<usize>;
    fn by_key(&self) -> bool;
    fn watermark(&mut self, time: Time, out: &mut Output) -> Result<Time, Error>;
    fn holds(&self) -> Option<Time>;
    fn retire(&mut self);
    fn pass(&mut self, time: Time, out: &mut Output);
    /// Each list has the state of every replica that there was.
    fn carry(&mut self, applying: &[&[u8]], latest: &[&[u8]], replica: &Replica) -> Result<(), Error>;
    fn figures(&self) -> serde_json::Value;
    fn save(&self, to: &mut Pieces) -> Result<(), Error>;
    fn restore(&mut self, state: &[u8]) -> Result<(), Error>;
}

impl<S: Stage> Machine for (S, S::State) {
    fn record(&mut self, input: usize, record: Record, out: &mut Output) -> Result<(), Error> {
        self.0.record(&mut self.1, input, record, out)
    }

    fn wants(&self) -> Option<usize> {
        self.0.wants(&self.1)
    }

    fn by_key(&self) -> bool {
        S::BY_KEY
    }

    fn watermark(&mut self, time: Time, out: &mut Output) -> Result<Time, Error> {
        self.0.watermark(&mut self.1, time, out)
    }

    fn holds(&self) -> Option<Time> {
        self.0.holds(&self.1)
    }

    fn retire(&mut self) {
        self.0.retire(&mut self.1);
    }

    fn pass(&mut self, time: Time, out: &mut Output) {
        self.0.pass(&mut self.1, time, out);
    }

    fn carry(&mut self, applying: &[&[u8]], latest: &[&[u8]], replica: &Replica) -> Result<(), Error> {
        let own = |states: &[&[u8]]| -> Result<S::State, Error> {
            if let ([whole], 1) = (states, replica.count) {
                return Ok(postcard::from_bytes(whole)?);
            }
            let mut own = S::State::default();
            states.iter().try_for_each(|other| self.0.adopt(&mut own, postcard::from_bytes(other)?, replica))?;
            Ok(own)
        };
        self.1 = self.0.carry(own(applying)?, own(latest)?);
        Ok(())
    }

    fn figures(&self) -> serde_json::Value {
        self.0.figures(&self.1)
    }

    fn save(&self, to: &mut Pieces) -> Result<(), Error> {
        Ok(postcard::to_extend(&self.1, to)?)
    }

    fn restore(&mut self, state: &[u8]) -> Result<(), Error> {
        self.1 = postcard::from_bytes(state)?;
        Ok(())
    }
}
