//! The kind `join`.

use std::collections::VecDeque;

use flow::plan::{Blueprint, Fault, Site, Takes};
use flow::{Error, Operator, Output, Record, Replica, Span, Spread, Stage, Time, Value};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::sides::Sides;
use crate::Keyed;

/// Pairs each record of one input with each of the other that has its key and is near it in time. A field that both
/// have gets its input's name in front, and the further fields of a message are nested under that name.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Join {
    /// How far apart their times may be. A pair has the later one.
    within: Span,
    /// Which records with no partner are sent too, with nulls, once `within` has passed.
    #[serde(default)]
    unmatched: Unmatched,
}

#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum Unmatched {
    #[default]
    None,
    First,
    Both,
}

struct Joining {
    /// For how long a record is held.
    life: Span,
    unmatched: Unmatched,
    sides: Sides,
}

#[derive(Serialize, Deserialize)]
struct Held {
    until: Time,
    cells: Vec<Value>,
    is_matched: bool,
}

#[derive(Default, Serialize, Deserialize)]
struct State {
    keys: Keyed<[VecDeque<Held>; 2]>,
    dropped: u64,
}

impl Blueprint for Join {
    const NAME: &'static str = "join";
    const TAKES: Takes = Takes::Apart;

    fn spread(&self) -> Spread {
        Spread::Keys
    }

    fn build(self, site: &mut Site) -> Result<Operator, Fault> {
        Fault::unless(site.inputs.len() == 2, "inputs", "two; `align` takes more")?;
        let sides = Sides::new(&site.inputs)?;
        site.output(sides.output.clone());
        Ok(Operator::stage(Joining { life: Span(self.within.0 + 1), unmatched: self.unmatched, sides }))
    }
}

impl Stage for Joining {
    type State = State;

    fn record(&self, state: &mut State, input: usize, record: Record, out: &mut Output) -> Result<(), Error> {
        self.watermark(state, record.time, out)?;
        let cells = match self.sides.cells(input, &record) {
            Ok(cells) => cells,
            Err(reject) => {
                out.reject(reject);
                return Ok(());
            }
        };
        let until = record.time + self.life;
        state.keys.update(&record.key, until, |held, _| {
            for other in &mut held[1 - input] {
                other.is_matched = true;
                let values = self.sides.together(|side| Some(if side == input { &cells } else { &other.cells }));
                out.send(0, Record::new(record.key.clone(), record.time, values));
            }
            let is_matched = !held[1 - input].is_empty();
            held[input].push_back(Held { until, cells, is_matched });
        });
        Ok(())
    }

    fn watermark(&self, state: &mut State, time: Time, out: &mut Output) -> Result<Time, Error> {
        state.keys.expire(time, |key, now, held| {
            for (input, queue) in held.iter_mut().enumerate() {
                for lone in
                    std::iter::from_fn(|| queue.pop_front_if(|own| own.until <= now)).filter(|own| !own.is_matched)
                {
                    if self.unmatched == Unmatched::Both || (self.unmatched, input) == (Unmatched::First, 0) {
                        out.send(
                            0,
                            Record::new(
                                key.clone(),
                                now,
                                self.sides.together(|side| (side == input).then_some(&lone.cells)),
                            ),
                        );
                    } else {
                        state.dropped += 1;
                    }
                }
            }
            held.iter().filter_map(|queue| Some(queue.front()?.until)).min()
        });
        Ok(time)
    }

    fn adopt(&self, state: &mut State, other: State, replica: &Replica) -> Result<(), Error> {
        state.keys.adopt(other.keys, |key| replica.owns(key));
        state.dropped += if replica.is_first() { other.dropped } else { 0 };
        Ok(())
    }

    fn holds(&self, state: &State) -> Option<Time> {
        Some(state.keys.earliest())
    }

    fn figures(&self, state: &State) -> serde_json::Value {
        serde_json::json!({ "dropped": state.dropped, "keys": state.keys.keys() })
    }
}
