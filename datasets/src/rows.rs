//! The gateway of a replay: a source that turns readings into rows.

use std::collections::{BTreeMap, VecDeque};

use flow::{Error, Key, Output, Record, Source, Span, Time};
use serde::{Deserialize, Serialize};
use stages::gateway::{Counts, Sample, State, Steps};

use crate::Shaping;

/// Readings in time order, which can be returned to.
pub trait Readings: Send {
    /// Puts the next reading's samples into the empty `samples`, and gives its house and time.
    fn next(&mut self, samples: &mut Vec<Sample>, out: &mut Output) -> Result<Option<(Key, Time)>, Error>;

    /// Whether that reading ended its house's log, while those of others may go on.
    fn was_last(&self) -> bool {
        false
    }

    /// How much has been read, from 0 to 1.
    fn progress(&self) -> f64;

    fn position(&self) -> Result<Vec<u8>, Error>;

    fn seek(&mut self, position: &[u8]) -> Result<(), Error>;
}

#[derive(Default, Serialize, Deserialize)]
struct Position {
    state: State,
    /// A reading that waits for the steps before it, which a long hold can make many.
    ahead: Option<(Key, Time)>,
    samples: Vec<Sample>,
    /// The houses whose logs have ended, each with the step of its last row, until that has been sent.
    leaving: BTreeMap<Key, Time>,
    ready: VecDeque<Record>,
    has_ended: bool,
}

pub struct Rows<R> {
    readings: R,
    steps: Steps,
    step: Span,
    position: Position,
}

impl<R: Readings> Rows<R> {
    pub fn new(readings: R, shaping: &Shaping) -> Self {
        Self { readings, steps: shaping.steps(), step: shaping.step, position: Position::default() }
    }

    /// What each house has sent.
    pub(crate) fn counts(&self) -> BTreeMap<&str, Counts> {
        self.position.state.counts()
    }
}

pub(crate) fn figures(houses: BTreeMap<&str, Counts>) -> serde_json::Value {
    serde_json::json!({ "houses": houses })
}

impl<R: Readings> Source for Rows<R> {
    fn next_time(&mut self, out: &mut Output) -> Result<Time, Error> {
        let (Position { state, ahead, samples, leaving, ready, has_ended }, mut rows) =
            (&mut self.position, Output::default());
        while ready.is_empty() && !*has_ended {
            if ahead.is_none() {
                samples.clear();
                *ahead = self.readings.next(samples, out)?;
                let last = ahead.as_ref().filter(|_| self.readings.was_last());
                leaving.extend(last.map(|(house, time)| (house.clone(), time.floor(self.step))));
            }
            match ahead.take() {
                Some(next) if self.steps.close_next(state, next.1.floor(self.step), &mut rows) => {
                    let gone: BTreeMap<_, _> = leaving.extract_if(.., |_, last| Some(*last) < state.open()).collect();
                    if !gone.is_empty() {
                        state.forget(|house| !gone.contains_key(house));
                    }
                    *ahead = Some(next);
                }
                Some((house, time)) => self.steps.add(state, &house, time, samples, &mut rows),
                None => {
                    self.steps.finish(state, &mut rows);
                    *has_ended = true;
                }
            }
            ready.extend(rows.records.drain(..).map(|(_, row)| row));
        }
        Ok(ready.front().map_or(Time::END, |row| row.time))
    }

    fn send_next(&mut self, out: &mut Output) -> Result<(), Error> {
        out.records.extend(self.position.ready.pop_front().map(|row| (0, row)));
        Ok(())
    }

    fn progress(&self) -> f64 {
        if self.position.has_ended { 1.0 } else { self.readings.progress() }
    }

    fn figures(&self) -> serde_json::Value {
        figures(self.counts())
    }

    /// Once all has been read, the readings are not needed again.
    fn position(&self) -> Result<Vec<u8>, Error> {
        let readings = if self.position.has_ended { Vec::new() } else { self.readings.position()? };
        Ok(postcard::to_vec(&(&self.position, readings))?)
    }

    fn seek(&mut self, position: &[u8]) -> Result<(), Error> {
        let (position, readings): (Position, Vec<u8>) = postcard::from_bytes(position)?;
        self.position = position;
        if self.position.has_ended { Ok(()) } else { self.readings.seek(&readings) }
    }
}
