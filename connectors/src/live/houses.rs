//! The live gateway's stage: turns the journal of messages into every house's rows.
//!
//! A step closes only by what is in the journal, so reading that again gives the same rows.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet, HashMap};

use datasets::{AHEAD, Channel, Name, time_in};
use flow::{Error, Key, Output, Record, Reject, Seed, Span, Stage, Time, Value};
use jiff::tz::TimeZone;
use serde::{Deserialize, Serialize};
use serde_json::Value as Json;
use stages::gateway::{self, Counts, Sample, Steps};

use super::topics::{Filter, Topic, availability, content, properties};
use super::{Clock, Live};
use crate::message::{Message, TOO_LARGE};

/// The most houses, devices and known names, since anyone at the broker can make up more.
const MOST: usize = 20_000;
const MOST_UNUSED: usize = 200;
const MOTION: usize = 1;

pub(super) struct Houses {
    pub live: Live,
    /// What the pipeline's own sinks publish to.
    pub own_topics: Vec<String>,
    /// The input that brings the rows of the history.
    pub history: Option<usize>,
    filters: Vec<(String, Filter)>,
    steps: Steps,
    channels: RefCell<HashMap<String, Option<Vec<Channel>>>>,
}

#[derive(Default, Serialize, Deserialize)]
struct Device {
    /// A sample that says "unavailable" for each value that it has given.
    blanks: Vec<Sample>,
    /// The hash of its last message.
    last: u64,
    /// Whether its bridge has started since, and so is about to repeat that message.
    is_cached: bool,
}

#[derive(Default, Serialize, Deserialize)]
pub(super) struct State {
    /// Every step before this has been sent.
    closed: Option<Time>,
    /// The readings of later steps, by time and arrival.
    waiting: BTreeMap<(Time, u64), (Key, Vec<Sample>)>,
    arrivals: u64,
    steps: gateway::State,
    /// By house and topic.
    devices: BTreeMap<Key, BTreeMap<String, Device>>,
    /// The houses whose label has come on since a step last closed.
    moved: BTreeSet<Key>,
    /// How often each value came that no field takes.
    unused: BTreeMap<String, u64>,
    history: BTreeMap<Key, Counts>,
}

impl Houses {
    pub fn new(live: Live) -> Self {
        let filters = live
            .topics
            .iter()
            .flat_map(|(house, own)| own.iter().filter_map(|text| Some((house.clone(), Filter::new(text)?))));
        let mut steps = live.shaping.steps();
        steps.silence = live.silence;
        Self {
            filters: filters.collect(),
            steps,
            own_topics: Vec::new(),
            history: None,
            channels: RefCell::default(),
            live,
        }
    }

    pub fn filters(&self) -> impl Iterator<Item = &Filter> {
        self.filters.iter().map(|(_, filter)| filter)
    }

    /// A message's own time, if the gateway is set to use it.
    pub fn time_of(&self, json: &Json, house: &str) -> Result<Option<Time>, String> {
        let Some(key) = &self.live.time else { return Ok(None) };
        let zone = TimeZone::get(self.live.zones.get(house).unwrap_or(&self.live.shaping.timezone));
        time_in(&json[key], key, &zone.unwrap_or(TimeZone::UTC)).map(Some)
    }

    /// Adds the samples of one value. `label` is how the user would write its `name`.
    fn take(
        &self,
        state: &mut State,
        label: String,
        name: impl FnOnce() -> Option<Name>,
        value: &Json,
        samples: &mut Vec<Sample>,
    ) -> Result<(), String> {
        let mut known = self.channels.borrow_mut();
        if known.len() >= MOST {
            known.clear();
        }
        let find = |name: Name| {
            let channels = self.live.shaping.channels(&name);
            let is_in = |patterns: &[String]| patterns.iter().any(|own| name.is_of(own));
            let is_chosen = is_in(&self.live.devices) && !is_in(&self.live.exclude) && !name.is_own();
            (is_chosen && !(channels.is_empty() && name.is_diagnostic())).then_some(channels)
        };
        let Some(channels) = known.entry(label.clone()).or_insert_with(|| find(name()?)) else { return Ok(()) };
        let mut is_used =
            !channels.is_empty() || self.live.time.as_ref().is_some_and(|key| label.ends_with(&format!("/{key}")));
        for channel in channels {
            match channel.json(value) {
                Ok(sample) => samples.extend(sample),
                // Locks, covers and valves have a `state` too.
                Err(_) if label.ends_with("state") => is_used = false,
                Err(reason) => return Err(format!("in `{label}`, {reason}")),
            }
        }
        if !is_used && (state.unused.len() < MOST_UNUSED || state.unused.contains_key(&label)) {
            *state.unused.entry(flow::excerpt(&label, 100).into()).or_default() += 1;
        }
        Ok(())
    }

    fn wait(state: &mut State, house: &Key, time: Time, samples: Vec<Sample>) {
        state.arrivals += 1;
        state.waiting.insert((time, state.arrivals), (house.clone(), samples));
    }

    /// Notes that the devices under a topic have gone or come.
    fn attend(state: &mut State, house: &Key, under: &str, is_online: bool, is_restart: bool, time: Time) {
        let devices = state.devices.get_mut(house).into_iter().flatten();
        let mut gone = Vec::new();
        for (_, device) in devices.filter(|(topic, _)| format!("{topic}/").starts_with(under)) {
            device.is_cached = is_online && is_restart;
            gone.extend(device.blanks.extract_if(.., |_| !is_online));
        }
        if !gone.is_empty() {
            Self::wait(state, house, time, gone);
        }
    }

    /// Takes a message for one house. A value that cannot be read is an error, but the others are still used.
    fn read(
        &self,
        state: &mut State,
        house: &Key,
        message: &Message,
        arrival: Time,
        out: &mut Output,
    ) -> Result<(), String> {
        let (topic, step) = (Topic::of(message.topic), self.live.shaping.step);
        // After an edit of `step`, what was closed may end inside a step, which then cannot be used.
        let closed = state.closed.map_or(Time::START, |closed| (closed + step - Span(1)).floor(step));
        let now = if self.live.clock == Clock::Messages {
            state.waiting.keys().next_back().map_or(closed, |last| last.0)
        } else {
            arrival.max(closed)
        };
        let under = match topic {
            Topic::Availability(under) | Topic::Bridge(under) => Some(under),
            _ => message.topic.strip_suffix("status").filter(|under| under.ends_with('/')),
        };
        if let Some((under, is_online)) = under.and_then(|under| Some((under, availability(message.payload)?))) {
            Self::attend(state, house, under, is_online, matches!(topic, Topic::Bridge(_)) && !message.retained, now);
            return Ok(());
        }
        if message.is_too_large {
            return Err(TOO_LARGE.into());
        }
        // An entity's retained state is its present one. Any other may be very old. An empty message clears one.
        let is_entity = matches!(topic, Topic::Entity(..));
        if message.payload.is_empty() || (message.retained && !is_entity && self.live.time.is_none()) {
            return Ok(());
        }
        let (json, mut samples, mut fault) = (content(message.payload)?, Vec::new(), Ok(()));
        match topic {
            Topic::Entity(node, domain, id) if !json.is_object() => {
                fault = self.take(
                    state,
                    format!("{node}/{domain}.{id}"),
                    || Name::entity(node, domain, id),
                    &json,
                    &mut samples,
                );
                samples.iter_mut().for_each(|sample| sample.lasting = true);
            }
            Topic::Entity(_, _, device) | Topic::Device(device) => {
                for own in properties(device, &json) {
                    let name = || Some(Name::property(own.device, &own.path));
                    fault = fault.and(self.take(
                        state,
                        format!("{}/{}", own.device, own.path),
                        name,
                        own.value,
                        &mut samples,
                    ));
                }
            }
            _ => {}
        }
        if samples.is_empty() {
            return fault;
        }
        let own_time = if is_entity { None } else { self.time_of(&json, house.as_str())? };
        let time = match own_time.unwrap_or(now) {
            time if time < closed && message.retained => return Ok(()),
            time if time < closed => {
                return Err(format!(
                    "its time, {time}, is in a step that has closed; `lateness` is {}",
                    self.live.lateness
                ));
            }
            time if time > arrival.max(closed) + AHEAD => return Err(format!("its time, {time}, is in the future")),
            time => time,
        };
        let is_known = state.devices.get(house).is_some_and(|devices| devices.contains_key(message.topic));
        if !is_known && state.devices.values().map(BTreeMap::len).sum::<usize>() >= MOST {
            return Err("the gateway knows 20,000 devices already, which is its limit".into());
        }
        let device = flow::state_of(&mut state.devices, house).entry(message.topic.into()).or_default();
        let hash = Seed(0).named(&json.to_string()).0;
        let is_repeat = std::mem::replace(&mut device.last, hash) == hash;
        // With the time of its last sighting in it, an equal message is a repeat whenever it comes.
        if is_repeat & (std::mem::take(&mut device.is_cached) | json.get("last_seen").is_some()) {
            return Ok(());
        }
        for sample in &samples {
            if !device.blanks.iter().any(|own| (own.field, own.source) == (sample.field, sample.source)) {
                device.blanks.extend((device.blanks.len() < 1000).then_some(Sample { value: f64::NAN, ..*sample }));
            }
        }
        let is_motion =
            |sample: &Sample| usize::from(sample.field) == self.live.shaping.fields.len() && sample.value > 0.0;
        let is_presence = self.live.shaping.target == stages::Target::Presence;
        if is_presence && closed > Time::START && samples.iter().any(is_motion) && state.moved.insert(house.clone()) {
            out.send(MOTION, Record::new(house.clone(), closed, vec![Value::Flag(true)]));
        }
        Self::wait(state, house, time, samples);
        if self.live.clock == Clock::Messages {
            self.close(state, (time - self.live.lateness).floor(step), out);
        }
        fault
    }

    fn close(&self, state: &mut State, end: Time, out: &mut Output) {
        if state.closed.is_some_and(|closed| closed >= end) {
            return;
        }
        let later = state.waiting.split_off(&(end, 0));
        for ((time, _), (house, samples)) in std::mem::replace(&mut state.waiting, later) {
            self.steps.add(&mut state.steps, &house, time, &samples, out);
        }
        self.steps.close(&mut state.steps, end, out);
        state.closed = Some(end);
        state.moved.clear();
    }
}

impl Stage for Houses {
    type State = State;

    fn record(&self, state: &mut State, input: usize, record: Record, out: &mut Output) -> Result<(), Error> {
        if Some(input) == self.history {
            if state.closed.is_none() {
                flow::state_of(&mut state.history, &record.key).add(&record.values);
                out.send(0, record);
            }
            return Ok(());
        }
        let (end, message) = ((record.time - self.live.lateness).floor(self.live.shaping.step), Message::read(&record));
        if self.live.clock == Clock::Machine && (state.closed.is_none() || message.is_none()) {
            self.close(state, end, out);
        }
        let Some(message) = message else { return Ok(()) };
        // The broker's session may still hold the topics of a house that an edit removed.
        let houses: BTreeSet<_> =
            self.filters.iter().filter_map(|(usual, filter)| filter.house(message.topic, usual)).collect();
        for house in houses {
            if let Err(reason) = self.read(state, &house.into(), &message, record.time, out) {
                out.reject(Reject::new(format!("{} at {}", message.topic, record.time), reason, message.payload));
            }
        }
        Ok(())
    }

    fn watermark(&self, state: &mut State, time: Time, out: &mut Output) -> Result<Time, Error> {
        if time == Time::END {
            let last = state.waiting.keys().next_back().map(|(last, _)| last.floor(self.live.shaping.step));
            last.into_iter().for_each(|last| self.close(state, last + self.live.shaping.step, out));
            return Ok(time);
        }
        Ok(state.closed.unwrap_or(Time::START))
    }

    /// Rows go on in time order, and so do their counts. Held readings stay only where they are still current.
    fn carry(&self, applying: State, mut latest: State) -> State {
        let is_kept = applying.closed == latest.closed;
        let is_listed =
            |house: &Key| self.filters.iter().any(|(usual, filter)| filter.names_house() || usual == house.as_str());
        let stays = |house: &Key| is_kept && is_listed(house);
        latest.waiting.retain(|_, (house, _)| stays(house));
        latest.devices.retain(|house, _| stays(house));
        latest.steps.forget(stays);
        latest.unused.clear();
        // All that learns starts afresh too, so it is given the history again.
        if applying.closed.is_none() && self.history.is_some() {
            latest.steps.reopen();
            (latest.closed, latest.history) = Default::default();
        } else if applying.closed.is_some() {
            latest.history = applying.history;
        }
        latest
    }

    fn figures(&self, state: &State) -> Json {
        let mut houses: BTreeMap<_, _> =
            self.live.zones.keys().map(|house| (house.as_str(), Counts::default())).collect();
        let history = state.history.iter().map(|(house, counts)| (house.as_str(), *counts));
        history.chain(state.steps.counts()).for_each(|(house, counts)| *houses.entry(house).or_default() += counts);
        serde_json::json!({ "houses": houses, "unused": state.unused, "messages": state.arrivals })
    }
}
