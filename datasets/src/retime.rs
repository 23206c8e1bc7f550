//! The kind `retime`.

use std::collections::{BTreeMap, VecDeque};

use flow::plan::{Blueprint, Fault, Site};
use flow::{Error, Operator, Output, Record, Schema, Span, Stage, Time};
use jiff::tz::TimeZone;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value as Json;
use stages::field::{Field, Further};

/// How far a sensor's clock may be ahead of ours.
pub const AHEAD: Span = Span::minutes(1);

/// The time in a field: a text, or a count of seconds, milliseconds, microseconds or nanoseconds since 1970.
pub fn time_in(json: &Json, name: &str, zone: &TimeZone) -> Result<Time, String> {
    let Some(count) = json.as_f64() else {
        return crate::read_time(json.as_str().ok_or_else(|| format!("it has no time in `{name}`"))?, zone, None);
    };
    // In a smaller unit, any count since 1973 would lie past the year 5000.
    let scale =
        [(1e11, 1e6), (1e14, 1e3), (1e17, 1.0), (1e20, 1e-3)].into_iter().find(|(below, _)| count.abs() < *below);
    scale.map(|(_, scale)| Time((count * scale).round() as i64)).ok_or_else(|| format!("{count} is no time"))
}

/// Gives each record the time in one of its fields, and puts the records in that order.
#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub(crate) struct Retime {
    /// The field, which holds a date and time or a count since 1970.
    field: String,
    /// For how long a record waits for earlier ones. One that comes after a later one has gone on is rejected.
    lateness: Span,
    /// The zone of times that have no offset.
    timezone: String,
}

impl Default for Retime {
    fn default() -> Self {
        Self { field: "time".into(), lateness: Span::seconds(5), timezone: "UTC".into() }
    }
}

struct Sorting {
    settings: Retime,
    field: Field,
    zone: TimeZone,
    input: Schema,
    is_live: bool,
}

#[derive(Default, Serialize, Deserialize)]
struct State {
    /// By their new time, and then as they came.
    waiting: BTreeMap<(Time, u64), Record>,
    arrivals: u64,
    /// Live, when each waiting time is let go although nothing later has come.
    timers: VecDeque<(Time, Time)>,
    /// All up to this has gone on.
    floor: Option<Time>,
}

impl Blueprint for Retime {
    const NAME: &'static str = "retime";

    fn build(self, site: &mut Site) -> Result<Operator, Fault> {
        let input = site.input();
        let field =
            Field::written(&self.field, &input).ok_or_else(|| Fault::no_field(&["field"], &self.field, &input))?;
        let zone = TimeZone::get(&self.timezone)
            .map_err(|_| Fault::at(&["timezone"], "write a zone such as \"Europe/Lisbon\""))?;
        site.output(input.plain());
        Ok(Operator::stage(Sorting { settings: self, field, zone, input, is_live: site.is_live }))
    }
}

impl Sorting {
    fn release(state: &mut State, until: Time, out: &mut Output) {
        while let Some(first) = state.waiting.first_entry().filter(|first| first.key().0 <= until) {
            out.send(0, first.remove());
        }
        state.floor = state.floor.max(Some(until));
    }

    fn time_of(&self, record: &Record, floor: Option<Time>) -> Result<Time, String> {
        let Retime { field, lateness, .. } = &self.settings;
        match time_in(&self.field.json(record, &mut Further::default())?, field, &self.zone)? {
            time if Some(time) < floor => Err(format!("its time, {time}, comes too late; `lateness` is {lateness}")),
            time if self.is_live && time > record.time + AHEAD => Err(format!("its time, {time}, is in the future")),
            time => Ok(time),
        }
    }
}

impl Stage for Sorting {
    type State = State;

    fn record(&self, state: &mut State, _: usize, record: Record, out: &mut Output) -> Result<(), Error> {
        self.watermark(state, record.time, out)?;
        let time = match self.time_of(&record, state.floor) {
            Ok(time) => time,
            Err(reason) => {
                out.reject(self.input.reject(&record, reason));
                return Ok(());
            }
        };
        // A clock that is ahead must not make the other sensors late.
        let (arrival, lateness) = (record.time, self.settings.lateness);
        let trusted = if self.is_live { time.min(arrival) } else { time };
        state.timers.extend(self.is_live.then_some((arrival + lateness, trusted)));
        state.arrivals += 1;
        state.waiting.insert((time, state.arrivals), Record { time, ..record });
        Self::release(state, trusted - lateness, out);
        Ok(())
    }

    fn watermark(&self, state: &mut State, time: Time, out: &mut Output) -> Result<Time, Error> {
        while let Some((due, until)) = state.timers.pop_front_if(|(due, _)| *due <= time) {
            Self::release(state, until, out);
            // What was ahead of the clock goes on when the clock gets there.
            let next =
                state.waiting.keys().next().map(|(next, _)| *next).filter(|next| *next > due - self.settings.lateness);
            let next = next.filter(|_| state.timers.is_empty());
            state.timers.extend(next.map(|next| (next + self.settings.lateness, next)));
        }
        if time == Time::END {
            Self::release(state, time, out);
        }
        Ok(state.floor.unwrap_or(Time::START))
    }
}
