//! The live gateway's stage: turns the journal of messages into every house's rows.
//!
//! A step closes only at a tick, which is in the journal too, so reading the journal again gives the same rows.

use std::collections::BTreeMap;

use datasets::{Shaping, excerpt, read_time};
use flow::{Effect, Error, Key, Output, Record, Reject, Schema, Span, Stage, Time, Type, Value};
use jiff::tz::TimeZone;
use serde::{Deserialize, Serialize};
use serde_json::Value as Json;
use stages::gateway;

pub(crate) const LARGEST_MESSAGE: usize = 1 << 20;
/// How much of a rejected message is kept.
const QUOTED: usize = 4096;
/// How far a sensor's clock may be ahead of ours.
const AHEAD: Span = Span::minutes(1);
/// After connecting, steps stay open until no message from before then has come for this long.
const PAUSE: Span = Span(500_000);
const LONGEST_CATCH_UP: Span = Span::seconds(30);

pub(crate) struct Message<'a> {
    pub topic: &'a str,
    pub payload: &'a [u8],
    pub retained: bool,
}

impl Message<'_> {
    pub fn schema() -> Schema {
        Schema::new([
            ("topic", Type::Text),
            ("payload", Type::Bytes),
            ("retained", Type::Flag),
            ("too_large", Type::Flag),
        ])
    }

    pub fn record(self, time: Time) -> Record {
        let is_too_large = self.payload.len() > LARGEST_MESSAGE;
        let payload = Value::Bytes(if is_too_large { &self.payload[..QUOTED] } else { self.payload }.into());
        let values =
            vec![Value::Text(self.topic.into()), payload, Value::Flag(self.retained), Value::Flag(is_too_large)];
        Record { key: Key::default(), time, values }
    }
}

/// Decides when a tick is written. While no reading stands, none is, which spares an idle machine's disk.
pub(crate) struct Ticker {
    houses: Houses,
    closed: Time,
    /// The present connection, and when it was first seen.
    connection: Option<(u64, Time)>,
    /// While the broker may still hold older messages: when the last of them came.
    behind: Option<Time>,
    /// When a message last came, or the connection was made.
    heard: Time,
}

impl Ticker {
    pub fn new(houses: Houses) -> Self {
        Self { houses, closed: Time::START, connection: None, behind: None, heard: Time::START }
    }

    /// The tick that follows these `arrivals`, if one is due.
    pub fn tick(&mut self, now: Time, connection: Option<u64>, arrivals: &[Record]) -> Option<Record> {
        let (connection, Houses { shaping, lateness, time, .. }) = (connection?, &self.houses);
        if self.connection.is_none_or(|(known, _)| known != connection) {
            (self.connection, self.behind, self.heard) = (Some((connection, now)), time.as_ref().map(|_| now), now);
        }
        self.heard = if arrivals.is_empty() { self.heard } else { now };
        let since = self.connection?.1;
        let is_old = |record: &Record| {
            let Value::Bytes(payload) = &record.values[1] else { return false };
            let own = serde_json::from_slice(payload)
                .ok()
                .and_then(|json| self.houses.time_of(&json, &shaping.timezone).ok()?);
            own.is_some_and(|own| own < since - *lateness)
        };
        let behind = self.behind.map(|last| if arrivals.iter().any(is_old) { now } else { last });
        self.behind = behind.filter(|last| now - *last < PAUSE && now - since < LONGEST_CATCH_UP);
        let (end, has_rows) = ((now - *lateness).floor(shaping.step), self.closed <= self.heard + AHEAD + shaping.hold);
        (self.behind.is_none() && has_rows && end > self.closed).then(|| {
            self.closed = end;
            Record { key: Key::default(), time: now, values: vec![Value::Null; 4] }
        })
    }
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Houses {
    pub topics: BTreeMap<String, Vec<String>>,
    pub zones: BTreeMap<Key, String>,
    pub time: Option<String>,
    pub lateness: Span,
    pub shaping: Shaping,
}

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct State {
    /// Every step before this has been sent.
    closed: Option<Time>,
    /// The readings of later steps.
    waiting: Vec<Record>,
    houses: BTreeMap<Key, gateway::State>,
}

impl Houses {
    /// A message's own time, if the gateway is set to use it.
    fn time_of(&self, json: &Json, zone: &str) -> Result<Option<Time>, String> {
        let Some(key) = &self.time else { return Ok(None) };
        match &json[key] {
            Json::String(text) => read_time(text, &TimeZone::get(zone).unwrap_or(TimeZone::UTC)).map(Some),
            // As seconds, any count of milliseconds since 1973 lies past the year 5000.
            other => match other.as_f64() {
                Some(count) => Ok(Some(Time((count * if count < 1e11 { 1e6 } else { 1e3 }) as i64))),
                None => Err(format!("it has no time under the key `{key}`")),
            },
        }
    }

    /// A message's time and cells for one house, unless it is only the broker's own repeat.
    fn read(
        &self,
        house: &Key,
        message: &Message,
        arrival: Time,
        closed: Time,
    ) -> Result<Option<(Time, Vec<Value>)>, String> {
        // The broker repeats a retained message at each connection, however old it is. An empty one clears it.
        if message.payload.is_empty() || (message.retained && self.time.is_none()) {
            return Ok(None);
        }
        let json: Json =
            serde_json::from_slice(message.payload).map_err(|cause| format!("the message is not JSON: {cause}"))?;
        let values = self.shaping.read(&json)?;
        if values.iter().all(Value::is_null) {
            return Err("it has no value for any of the gateway's `fields`, or for its `label`".into());
        }
        // After an edit of `step`, what was closed may end inside a step, which then cannot be used.
        let closed = (closed + self.shaping.step - Span(1)).floor(self.shaping.step);
        let time = self.time_of(&json, &self.zones[house])?.unwrap_or(arrival.max(closed));
        match time {
            _ if time < closed && message.retained => Ok(None),
            _ if time < closed => {
                Err(format!("its time, {time}, is in a step that has closed; `lateness` is {}", self.lateness))
            }
            _ if time > arrival.max(closed) + AHEAD => Err(format!("its time, {time}, is in the future")),
            _ => Ok(Some((time, values))),
        }
    }

    fn close(&self, state: &mut State, end: Time, out: &mut Output) -> Result<(), Error> {
        state.waiting.sort_by(|a, b| (&a.key, a.time).cmp(&(&b.key, b.time)));
        let mut due = state.waiting.extract_if(.., |reading| reading.time < end).peekable();
        let mut rows = Output::default();
        for (house, own) in &mut state.houses {
            let gateway = self.shaping.gateway(house.clone());
            while let Some(reading) = due.next_if(|reading| reading.key == *house) {
                gateway.record(own, 0, reading, &mut rows)?;
            }
            gateway.watermark(own, end, &mut rows)?;
        }
        rows.records.sort_by_key(|(_, row)| row.time);
        out.records.append(&mut rows.records);
        state.closed = Some(end);
        Ok(())
    }
}

impl Stage for Houses {
    type State = State;

    fn record(&self, state: &mut State, _: usize, record: Record, out: &mut Output) -> Result<(), Error> {
        let end = (record.time - self.lateness).floor(self.shaping.step);
        let closed = *state.closed.get_or_insert(end);
        let [Value::Text(topic), Value::Bytes(payload), Value::Flag(retained), Value::Flag(is_too_large)] =
            &record.values[..]
        else {
            return self.close(state, end.max(closed), out);
        };
        // The broker's session may still hold the topics of a house that an edit removed.
        let hears =
            |(_, filters): &(&String, &Vec<String>)| filters.iter().any(|filter| rumqttc::matches(topic, filter));
        for key in self.topics.iter().filter(hears).map(|(house, _)| Key::from(house.as_str())) {
            let read = match is_too_large {
                true => Err("the message is larger than the limit of 1 MB".into()),
                false => self.read(&key, &Message { topic, payload, retained: *retained }, record.time, closed),
            };
            match read {
                Ok(None) => {}
                Ok(Some((time, values))) => {
                    state.houses.entry(key.clone()).or_default();
                    state.waiting.push(Record { key, time, values });
                }
                Err(reason) => {
                    let (origin, text) = (
                        format!("{topic} at {}", record.time),
                        excerpt(&String::from_utf8_lossy(payload), QUOTED).into(),
                    );
                    out.effect(Effect::Reject(Reject { origin, reason, text }));
                }
            }
        }
        Ok(())
    }

    fn watermark(&self, state: &mut State, _: Time, _: &mut Output) -> Result<Time, Error> {
        Ok(state.closed.unwrap_or(Time::START))
    }

    /// Rows go on in time order, and so do their counts. Held readings stay only where they are still current.
    fn carry(&self, applying: State, mut latest: State) -> State {
        let is_kept = applying.closed == latest.closed;
        let stays = |house: &Key| is_kept && self.zones.contains_key(house);
        latest.waiting.retain(|reading| stays(&reading.key));
        latest
            .houses
            .iter_mut()
            .filter(|(house, _)| !stays(house))
            .for_each(|(_, own)| *own = std::mem::take(own).emptied());
        latest
    }

    fn figures(&self, state: &State) -> Json {
        let silent = self.topics.keys().map(|house| (house.as_str(), gateway::Counts::default()));
        serde_json::json!(
            silent
                .chain(state.houses.iter().map(|(house, own)| (house.as_str(), own.counts)))
                .collect::<BTreeMap<_, _>>()
        )
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    const START: i64 = 1_800_000_000;

    fn houses() -> Houses {
        let shaping = json!({
            "step": "10s", "hold": "20s", "presence_hold": "20s", "timezone": "UTC",
            "fields": [{ "name": "temperature" }], "label": { "name": "occupancy", "kind": "flag" },
        });
        let settings = json!({ "topics": { "a": ["a/+"], "b": ["b/#"] }, "zones": { "a": "UTC", "b": "Europe/Berlin" }, "time": "at", "lateness": "5s", "shaping": shaping });
        serde_json::from_value(settings).unwrap()
    }

    /// Plays (second of arrival, topic, its own time, temperature) for ten minutes. Also counts the ticks.
    fn play(messages: &[(i64, &str, i64, f64)]) -> (Output, usize) {
        let (houses, mut state, mut out, mut ticks) = (houses(), State::default(), Output::default(), 0);
        let mut ticker = Ticker::new(self::houses());
        for second in 0..600 {
            let now = Time(0) + Span::seconds(START + second);
            let arrive = |(_, topic, at, temperature): &(i64, &str, i64, f64)| {
                let payload = json!({ "at": START + at, "temperature": temperature }).to_string();
                Message { topic, payload: payload.as_bytes(), retained: false }.record(now)
            };
            let arrivals: Vec<_> = messages.iter().filter(|message| message.0 == second).map(arrive).collect();
            let tick = ticker.tick(now, Some(1), &arrivals);
            ticks += tick.iter().count();
            arrivals.into_iter().chain(tick).for_each(|record| houses.record(&mut state, 0, record, &mut out).unwrap());
        }
        (out, ticks)
    }

    const CLEAN: [(i64, &str, i64, f64); 4] =
        [(2, "a/x", 2, 20.0), (9, "a/x", 9, 21.0), (11, "a/x", 11, 23.0), (12, "b/y/z", 12, 5.0)];

    #[test]
    fn rows_come_in_time_order_and_ticks_stop_when_no_reading_stands() {
        let (out, ticks) = play(&CLEAN);
        let row = |(_, row): &(usize, Record)| {
            (row.time.0 / 1_000_000 - START, row.key.to_string(), row.values[0].number().unwrap())
        };
        let later = [10, 20, 30].into_iter().flat_map(|at| [(at, "a".into(), 23.0), (at, "b".into(), 5.0)]);
        assert_eq!(
            out.records.iter().map(row).collect::<Vec<_>>(),
            [(0, "a".into(), 20.5)].into_iter().chain(later).collect::<Vec<_>>()
        );
        assert!(ticks < 15, "{ticks}");
    }

    #[test]
    fn steady_traffic_ends_the_wait_for_older_messages_and_a_backlog_prolongs_it() {
        let first_tick = |age: i64| {
            let mut ticker = Ticker::new(houses());
            (0..100).find(|tenths| {
                let (now, at) = (
                    Time(0) + Span::seconds(START) + Span(tenths * 100_000),
                    START - if *tenths < 30 { age } else { 0 },
                );
                let payload = json!({ "at": at }).to_string();
                ticker
                    .tick(
                        now,
                        Some(1),
                        &[Message { topic: "a/x", payload: payload.as_bytes(), retained: false }.record(now)],
                    )
                    .is_some()
            })
        };
        assert_eq!([first_tick(0), first_tick(600)], [Some(5), Some(34)]);
    }

    #[test]
    fn a_message_is_read_in_its_own_house_or_refused_with_the_reason() {
        let now = Time(0) + Span::seconds(START);
        let read = |payload: Json| {
            houses().read(
                &"b".into(),
                &Message { topic: "b", payload: payload.to_string().as_bytes(), retained: false },
                now,
                now,
            )
        };
        let local = json!({ "at": "2027-01-15 09:00:00", "temperature": -99, "description": "freezer" });
        assert_eq!(read(local), Ok(Some((now, vec![Value::Number(-99.0), Value::Null]))));
        assert!(read(json!({ "at": START, "Temperature": 1 })).unwrap_err().contains("no value for any"));
        assert!(read(json!({ "time": START, "temperature": 1 })).unwrap_err().contains("under the key `at`"));
    }

    #[test]
    fn an_edit_ends_a_removed_house_and_a_longer_step_closes_nothing_ahead() {
        let state = || {
            let reading = Record { key: "gone".into(), time: Time(7), values: Vec::new() };
            State {
                closed: Some(Time(5)),
                waiting: vec![reading.clone(), Record { key: "a".into(), ..reading }],
                ..State::default()
            }
        };
        assert_eq!(houses().carry(state(), state()).waiting.len(), 1);
        let renewed = houses().carry(State::default(), state());
        assert_eq!((renewed.closed, renewed.waiting.len()), (Some(Time(5)), 0));
    }

    #[test]
    fn repeats_disorder_and_wild_times_change_no_row() {
        let (year_1970, year_2099) = (-START, 72 * 365 * 86_400);
        let disorder = [
            (3, "a/x", 2, 20.0),
            (14, "a/x", 9, 21.0),
            (14, "a/x", 2, 20.0),
            (11, "a/x", 11, 23.0),
            (24, "b/y/z", 12, 5.0),
        ];
        let unusable =
            [(4, "a/x", year_1970, 0.0), (5, "a/x", year_2099, 0.0), (16, "a/x", 8, 0.0), (6, "other", 6, 0.0)];
        let (messy, _) = play(&[&disorder[..], &unusable].concat());
        assert_eq!((messy.records, messy.effects.len()), (play(&CLEAN).0.records, 3));
    }
}
