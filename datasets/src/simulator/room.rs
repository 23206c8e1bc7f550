//! The simulated room with the sensors: its air, its visitors, and the messages that they cause.

use std::f64::consts::TAU;

use flow::{Seed, Span, Time};
use rand::RngExt;
use serde::{Deserialize, Serialize};
use serde_json::{Value as Json, json};

use super::household::{Activity, Household};
use super::{MINUTES_PER_DAY, random, time_of};

/// A sensor with nothing to report still does so after this many minutes.
const HEARTBEAT: u32 = 50;

#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Room {
    /// Degrees and percentage points above what the weather alone would give.
    warmth: f64,
    damp: f64,
    occupied: bool,
    was_away: bool,
    /// The temperature and humidity last reported.
    reported: (f64, f64),
    reports_motion: bool,
    /// Minutes since someone moved, and since the climate, motion and door sensors last spoke.
    still: u32,
    silent: [u32; 3],
}

struct Weather {
    temperature: f64,
    humidity: f64,
    pressure: f64,
    wind: f64,
    rain: f64,
}

/// The same for every house: a daily cycle, and fronts that pass over a few days.
fn weather(seed: Seed, hours: f64) -> Weather {
    let drift = |name: &str| {
        let at = |knot: f64| random(seed.named(name).numbered(knot as u64)).random_range(-1.0..1.0);
        let place = hours / 36.0;
        at(place) * (1.0 - place.fract()) + at(place + 1.0) * place.fract()
    };
    let (sun, front) = ((TAU * (hours - 15.0) / 24.0).cos(), drift("front"));
    Weather {
        temperature: 11.0 + 3.5 * sun + 3.0 * drift("air"),
        humidity: 78.0 - 10.0 * sun + 10.0 * front,
        pressure: 1018.0 - 10.0 * front,
        wind: 12.0 + 4.0 * sun + 7.0 * drift("wind"),
        rain: (4.0 * (front - 0.5)).max(0.0),
    }
}

fn rounded(value: f64, scale: f64) -> f64 {
    (value * scale).round() / scale
}

impl Room {
    /// Lives through one day, and gives the messages that reached the log.
    pub fn live(&mut self, household: &Household, day: u32, climate: Seed) -> Vec<(Time, Json)> {
        let mut random = random(household.seed.named("room").numbered(day.into()));
        let (agenda, yesterday) = (household.agenda(day), day.checked_sub(1).map(|day| household.agenda(day)));
        let outage = random.random_range(0..MINUTES_PER_DAY);
        let outage = outage..outage + if random.random_bool(0.07) { random.random_range(150..600) } else { 0 };
        let mut messages = Vec::new();
        for minute in 0..MINUTES_PER_DAY {
            let activity = match (agenda.activity(minute as i32), &yesterday) {
                (Activity::Asleep, Some(yesterday)) => yesterday.activity((minute + MINUTES_PER_DAY) as i32),
                (activity, _) => activity,
            };
            let (enters, leaves) = match activity {
                Activity::Cooking => (0.6, 0.03),
                Activity::Home => (0.04, 0.06),
                Activity::Asleep => (0.0007, 0.4),
                Activity::Away => (0.0, 1.0),
            };
            self.occupied ^= random.random_bool(if self.occupied { leaves } else { enters });
            let (body, stove) = (f64::from(self.occupied), f64::from(activity == Activity::Cooking));
            self.warmth += 0.02 * body + 0.035 * stove - self.warmth / 70.0 + random.random_range(-0.025..0.025);
            self.damp += 0.1 * body + 0.4 * stove - self.damp / 40.0 + random.random_range(-0.2..0.2);

            let outside = weather(climate, f64::from(day * MINUTES_PER_DAY + minute) / 60.0);
            let mut sent = self.sense(&outside, activity, self.occupied && random.random_bool(0.85));
            if minute % 60 == 1 {
                sent.push(json!({
                    "description": "simulated weather",
                    "temperature": rounded(outside.temperature, 10.0),
                    "humidity": outside.humidity.round(),
                    "pressure": rounded(outside.pressure, 10.0),
                    "windspeed": rounded(outside.wind, 10.0),
                    "precipitation": rounded(outside.rain, 10.0),
                }));
            }
            if minute == outage.end && !outage.is_empty() {
                sent.push(json!({ "state": "online", "device": "status" }));
            }
            let first = random.random_range(0..20);
            let timed = (0..).map(|place| time_of(day, minute) + Span::seconds(first + 7 * place)).zip(sent);
            messages.extend(timed.filter(|_| !outage.contains(&minute)));
        }
        messages
    }

    /// Whether a sensor speaks now: because something `changed`, or it has been silent for too long.
    fn speaks(&mut self, sensor: usize, changed: bool) -> bool {
        let speaks = changed || self.silent[sensor] == 0;
        self.silent[sensor] = if speaks { 1 } else { (self.silent[sensor] + 1) % HEARTBEAT };
        speaks
    }

    /// What the three sensors send in one minute.
    fn sense(&mut self, outside: &Weather, activity: Activity, moved: bool) -> Vec<Json> {
        let mut sent = Vec::new();
        let air = (16.0 + 0.2 * outside.temperature + self.warmth, 42.0 + 0.2 * outside.humidity + self.damp);
        if self.speaks(0, (air.0 - self.reported.0).abs() >= 0.2 || (air.1 - self.reported.1).abs() >= 1.5) {
            self.reported = air;
            let pressure = rounded(outside.pressure - 2.0, 10.0);
            sent.push(json!({ "temperature": rounded(air.0, 100.0), "humidity": rounded(air.1, 100.0), "pressure": pressure }));
        }
        self.still = if moved { 0 } else { self.still.saturating_add(1) };
        let motion = moved || (self.reports_motion && self.still < 2);
        if self.speaks(1, moved || motion != self.reports_motion) {
            sent.push(json!({ "occupancy": motion, "illuminance": if motion { 120 } else { 3 } }));
        }
        let uses_door = self.was_away != (activity == Activity::Away);
        if self.speaks(2, uses_door) {
            sent.extend(uses_door.then(|| json!({ "contact": false })));
            sent.push(json!({ "contact": true }));
        }
        (self.reports_motion, self.was_away) = (motion, activity == Activity::Away);
        sent
    }
}
