//! The kind `window`. Records are gathered into panes, of which each window merges a run.

use std::collections::VecDeque;

use flow::plan::{Blueprint, Fault, Site};
use flow::{Error, Key, Operator, Output, Record, Replica, Schema, Span, Spread, Stage, Time, Type, Value};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::aggregate::{Aggregate, Part};
use crate::field::Further;
use crate::{Keyed, Ordered};

const MOST_PANES: i64 = 100_000;

/// Sums up each key's records by windows of time, of a count, or of activity. A result has the window's `start`, and
/// its end as its time.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Window {
    /// Results with their aggregates, such as `{ warmest = "max(temperature)" }`. These are `count`, `sum`, `mean`,
    /// `min`, `max`, `std` (of a sample), `median`, `first`, `last` and `list`, of any expression. Nulls are left out.
    aggregate: Ordered<String>,
    /// The length of a window of time.
    size: Option<Span>,
    /// How often one ends, counted from 1970. By default its `size`, and less makes them slide.
    every: Option<Span>,
    /// The records in a window by count.
    count: Option<u32>,
    /// After how many records the next one ends. By default its `count`, and less makes them slide.
    slide: Option<u32>,
    /// The silence that ends a window of activity.
    gap: Option<Span>,
    /// The silence after which an unfinished window by count is sent, and its key forgotten.
    #[serde(default = "a_day")]
    ttl: Span,
}

fn a_day() -> Span {
    Span::days(1)
}

#[derive(Clone, Copy)]
enum Shape {
    Time { size: Span, every: Span, pane: Span },
    Count { count: u64, slide: u64, pane: u64, ttl: Span },
    Activity { gap: Span },
}

struct Windowing {
    shape: Shape,
    aggregates: Vec<(String, Aggregate)>,
    input: Schema,
}

#[derive(Default, Serialize, Deserialize)]
struct Panes {
    /// Each with its start.
    panes: VecDeque<(Time, Vec<Part>)>,
    /// By count: the records in the panes, and those of them that are in no window yet.
    held: u64,
    unsent: u64,
}

#[derive(Default, Serialize, Deserialize)]
struct State {
    keys: Keyed<Panes>,
    /// One record's arguments, kept for the allocation.
    #[serde(skip)]
    arguments: Vec<Value>,
}

fn common_divisor(first: i64, second: i64) -> i64 {
    if second == 0 { first } else { common_divisor(second, first % second) }
}

impl Window {
    fn shape(&self) -> Result<Shape, Fault> {
        Fault::unless(self.every.is_none() || self.size.is_some(), "every", "given with `size`")?;
        Fault::unless(self.slide.is_none() || self.count.is_some(), "slide", "given with `count`")?;
        let pane = |key, length: i64, step: i64| {
            Fault::unless(length > 0, key, "more than nothing")?;
            let key = if key == "size" { "every" } else { "slide" };
            Fault::unless((1..=length).contains(&step), key, "more than nothing, and no more than the window")?;
            let pane = common_divisor(length, step);
            Fault::unless(length / pane <= MOST_PANES, key, "a multiple of at least 1/100,000 of the window")
                .map(|()| pane)
        };
        match (self.size, self.count, self.gap) {
            (Some(size), None, None) => {
                let every = self.every.unwrap_or(size);
                Ok(Shape::Time { size, every, pane: Span(pane("size", size.0, every.0)?) })
            }
            (None, Some(count), None) => {
                let (slide, ttl) = (self.slide.unwrap_or(count), self.ttl);
                Fault::unless(ttl > Span::ZERO, "ttl", "longer than nothing")?;
                let pane = pane("count", count.into(), slide.into())?.unsigned_abs();
                Ok(Shape::Count { count: count.into(), slide: slide.into(), pane, ttl })
            }
            (None, None, Some(gap)) => {
                Fault::unless(gap > Span::ZERO, "gap", "longer than nothing").map(|()| Shape::Activity { gap })
            }
            _ => Err(Fault::at(&["size"], "a window has one of `size`, `count` and `gap`")),
        }
    }
}

impl Blueprint for Window {
    const NAME: &'static str = "window";

    fn spread(&self) -> Spread {
        Spread::Keys
    }

    fn build(self, site: &mut Site) -> Result<Operator, Fault> {
        let (input, shape, mut aggregates) = (site.input(), self.shape()?, Vec::new());
        let key = input.keyed.clone().unwrap_or("key".into());
        let mut output = Schema::new([("start", Type::Text)]).keyed(&key);
        for (name, text) in self.aggregate.0 {
            if [&key, "time", "start"].contains(&name.as_str()) {
                return Err(Fault::at(&["aggregate", &name], format!("each window has a `{name}` already")));
            }
            let aggregate = Aggregate::new(&["aggregate", &name], &text, &input)?;
            output.add(&name, aggregate.gives());
            aggregates.push((name, aggregate));
        }
        site.output(output);
        Ok(Operator::stage(Windowing { shape, aggregates, input }))
    }
}

impl Windowing {
    /// Sends the window that all of a key's panes make.
    fn send(&self, key: &Key, start: Option<Time>, end: Time, own: &Panes, out: &mut Output) {
        let result = |(at, (_, aggregate)): (usize, &(String, Aggregate))| {
            let mut whole = Part::default();
            own.panes.iter().for_each(|(_, parts)| aggregate.merge(&mut whole, &parts[at]));
            aggregate.result(whole)
        };
        let start = start.or(own.panes.front().map(|(first, _)| *first)).unwrap_or(end);
        let values =
            [Value::Text(start.to_string().into())].into_iter().chain(self.aggregates.iter().enumerate().map(result));
        out.send(0, Record::new(key.clone(), end, values.collect()));
    }

    fn close(&self, keys: &mut Keyed<Panes>, until: Time, out: &mut Output) {
        keys.expire(until, |key, end, own| match self.shape {
            Shape::Time { size, every, .. } => {
                self.send(key, Some(end - size), end, own, out);
                while own.panes.pop_front_if(|(start, _)| *start < end + every - size).is_some() {}
                (!own.panes.is_empty() && end < Time::END).then_some(end + every)
            }
            Shape::Count { .. } if own.unsent == 0 => None,
            _ => {
                self.send(key, None, end, own, out);
                None
            }
        });
    }
}

impl Stage for Windowing {
    type State = State;

    fn record(
        &self,
        State { keys, arguments }: &mut State,
        _: usize,
        record: Record,
        out: &mut Output,
    ) -> Result<(), Error> {
        self.close(keys, record.time, out);
        let (mut further, time) = (Further::default(), record.time);
        arguments.clear();
        for (name, aggregate) in &self.aggregates {
            match aggregate.argument(&record, &mut further) {
                Ok(value) => arguments.push(value),
                Err(reason) => {
                    out.reject(self.input.reject(&record, format!("for `{name}`, {reason}")));
                    return Ok(());
                }
            }
        }
        let end = match self.shape {
            Shape::Time { every, .. } => time.floor(every) + every,
            Shape::Count { ttl: silence, .. } | Shape::Activity { gap: silence } => time + silence,
        };
        keys.update(&record.key, end, |own, due| {
            let last = own.panes.back().map(|(start, _)| *start);
            let opens = match self.shape {
                Shape::Time { pane, .. } => last.is_none_or(|last| time - last >= pane).then(|| time.floor(pane)),
                Shape::Count { pane, .. } => (own.held % pane == 0).then_some(time),
                Shape::Activity { .. } => last.is_none().then_some(time),
            };
            own.panes.extend(opens.map(|start| (start, vec![Part::default(); self.aggregates.len()])));
            let parts = own.panes.back_mut().into_iter().flat_map(|(_, parts)| parts);
            for ((part, (_, aggregate)), value) in parts.zip(&self.aggregates).zip(arguments.drain(..)) {
                aggregate.add(part, value);
            }
            (*due, own.held, own.unsent) = (end, own.held + 1, own.unsent + 1);
            if let Shape::Count { count, slide, pane, .. } = self.shape
                && own.held == count
            {
                self.send(&record.key, None, time, own, out);
                own.panes.drain(..(slide / pane) as usize);
                (own.held, own.unsent) = (count - slide, 0);
            }
        });
        Ok(())
    }

    fn watermark(&self, state: &mut State, time: Time, out: &mut Output) -> Result<Time, Error> {
        self.close(&mut state.keys, time, out);
        Ok(time)
    }

    fn adopt(&self, state: &mut State, other: State, replica: &Replica) -> Result<(), Error> {
        state.keys.adopt(other.keys, |key| replica.owns(key));
        Ok(())
    }

    fn holds(&self, state: &State) -> Option<Time> {
        Some(state.keys.earliest())
    }

    fn figures(&self, state: &State) -> serde_json::Value {
        serde_json::json!({ "keys": state.keys.keys() })
    }
}
