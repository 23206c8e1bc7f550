//! The kind `align`.

use flow::plan::{Blueprint, Fault, Site, Takes};
use flow::{Error, Key, Operator, Output, Record, Replica, Span, Spread, Stage, Time, Value};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::sides::Sides;
use crate::Keyed;

/// Puts the latest record of each input side by side, for each key. Fields are named as by `join`.
#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Align {
    /// When it sends: once `all` inputs have brought a new record, at a record of `any`, or at one of the `first`.
    fire: Fire,
    /// For how long a record counts as the latest. After that its fields are null, and `all` waits for another.
    ttl: Span,
}

impl Default for Align {
    fn default() -> Self {
        Self { fire: Fire::All, ttl: Span::hours(1) }
    }
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum Fire {
    All,
    Any,
    First,
}

struct Aligning(Align, Sides);

/// By input, the latest cells and their time.
type Latest = Vec<Option<(Time, Vec<Value>)>>;

#[derive(Default, Serialize, Deserialize)]
struct State {
    keys: Keyed<Latest>,
    /// Records of the first input, which wait for the others' records of the same time. They then go in the order of
    /// their keys, which is one that replicas can agree on.
    waiting: Vec<(Key, Time, Vec<Value>)>,
}

impl Blueprint for Align {
    const NAME: &'static str = "align";
    const TAKES: Takes = Takes::Apart;

    fn spread(&self) -> Spread {
        Spread::Keys
    }

    fn build(self, site: &mut Site) -> Result<Operator, Fault> {
        Fault::unless(site.inputs.len() > 1, "inputs", "two or more")?;
        Fault::unless(self.ttl > Span::ZERO, "ttl", "longer than nothing")?;
        let sides = Sides::new(&site.inputs)?;
        site.output(sides.output.clone());
        Ok(Operator::stage(Aligning(self, sides)))
    }
}

impl Aligning {
    fn take(&self, state: &mut State, input: usize, (key, time, cells): (Key, Time, Vec<Value>), out: &mut Output) {
        let Self(Align { fire, ttl }, sides) = self;
        state.keys.forget(time);
        state.keys.update(&key, time, |latest, due| {
            latest.resize(sides.count(), None);
            latest.iter_mut().for_each(|side| _ = side.take_if(|(since, _)| time - *since >= *ttl));
            (latest[input], *due) = (Some((time, cells)), time + *ttl);
            let is_whole = *fire == Fire::All && latest.iter().all(Option::is_some);
            if is_whole || *fire == Fire::Any || (*fire, input) == (Fire::First, 0) {
                out.send(0, Record::new(key.clone(), time, sides.together(|side| Some(&latest[side].as_ref()?.1))));
            }
            if is_whole {
                latest.clear();
            }
        });
    }
}

impl Stage for Aligning {
    type State = State;

    fn record(&self, state: &mut State, input: usize, record: Record, out: &mut Output) -> Result<(), Error> {
        self.watermark(state, record.time, out)?;
        match self.1.cells(input, &record) {
            Ok(cells) if (self.0.fire, input) == (Fire::First, 0) => {
                state.waiting.push((record.key, record.time, cells))
            }
            Ok(cells) => self.take(state, input, (record.key, record.time, cells), out),
            Err(reject) => out.reject(reject),
        }
        Ok(())
    }

    fn watermark(&self, state: &mut State, time: Time, out: &mut Output) -> Result<Time, Error> {
        if state.waiting.first().is_some_and(|(_, since, _)| *since < time) {
            state.waiting.sort_by(|(a, ..), (b, ..)| a.cmp(b));
            std::mem::take(&mut state.waiting).into_iter().for_each(|first| self.take(state, 0, first, out));
        }
        Ok(time)
    }

    fn adopt(&self, state: &mut State, other: State, replica: &Replica) -> Result<(), Error> {
        state.keys.adopt(other.keys, |key| replica.owns(key));
        state.waiting.extend(other.waiting.into_iter().filter(|(key, ..)| replica.owns(key)));
        Ok(())
    }

    fn holds(&self, state: &State) -> Option<Time> {
        Some(state.waiting.first().map_or(Time::END, |(_, since, _)| *since))
    }

    fn figures(&self, state: &State) -> serde_json::Value {
        serde_json::json!({ "keys": state.keys.keys() })
    }
}
