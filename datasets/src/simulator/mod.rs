//! Simulated houses, which send the same on-change messages as a Smart Green Homes log.

mod household;
mod room;

use std::ops::Range;

use flow::{Error, Key, Output, Seed, Span, Time};
use rand::SeedableRng;
use rand::rngs::Xoshiro256PlusPlus as Random;
use serde::{Deserialize, Serialize};
use stages::gateway::Sample;

use crate::messages::Messages;
use crate::{Readings, Shaping};
use household::Household;
use room::Room;

/// Monday 6 January 2025, midnight in Lisbon. The households keep to this clock all year.
const FIRST_DAY: Time = Time(1_736_121_600_000_000);
const MINUTES_PER_DAY: u32 = 1440;

#[derive(Clone, Copy, Debug, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Scenario {
    pub houses: u32,
    pub days: u32,
}

impl Default for Scenario {
    fn default() -> Self {
        Self { houses: 13, days: 28 }
    }
}

impl Scenario {
    pub fn is_sound(&self) -> bool {
        (1..=100_000).contains(&self.houses) && (1..=3660).contains(&self.days)
    }
}

pub(crate) fn random(seed: Seed) -> Random {
    Random::seed_from_u64(seed.0)
}

/// A day follows from the room as it was that midnight, so this is all that a restart needs.
#[derive(Clone, Default, Serialize, Deserialize)]
struct Position {
    day: u32,
    room: Room,
    sent: usize,
}

pub(crate) struct Simulator {
    house: Key,
    household: Household,
    days: u32,
    seed: Seed,
    messages: Messages,
    position: Position,
    today: Option<Day>,
}

/// A day's messages, as samples, which take a small part of their memory.
struct Day {
    /// Each message's time, and where its samples are.
    messages: Vec<(Time, Range<u32>)>,
    samples: Vec<Sample>,
    evening: Room,
}

impl Simulator {
    pub fn new(house: Key, number: u32, scenario: Scenario, seed: Seed, shaping: Shaping) -> Self {
        let household = Household::new(number, seed.named(house.as_str()));
        Self {
            house,
            household,
            days: scenario.days,
            seed,
            messages: Messages::new(shaping),
            position: Position::default(),
            today: None,
        }
    }

    fn live_a_day(&mut self) -> Result<Day, Error> {
        let (mut evening, mut samples) = (self.position.room.clone(), Vec::new());
        let sent = evening.live(&self.household, self.position.day, self.seed.named("weather"));
        let mut messages = Vec::with_capacity(sent.len());
        for (time, message) in sent {
            let first = samples.len() as u32;
            self.messages.read(&message, &mut samples).map_err(Error::Failed)?;
            messages.push((time, first..samples.len() as u32));
        }
        samples.shrink_to_fit();
        Ok(Day { messages, samples, evening })
    }
}

fn time_of(day: u32, minute: u32) -> Time {
    FIRST_DAY + Span::minutes(i64::from(day * MINUTES_PER_DAY + minute))
}

impl Readings for Simulator {
    fn next(&mut self, samples: &mut Vec<Sample>, _: &mut Output) -> Result<Option<(Key, Time)>, Error> {
        while self.position.day < self.days {
            let Some(today) = &self.today else {
                self.today = Some(self.live_a_day()?);
                continue;
            };
            if let Some((time, own)) = today.messages.get(self.position.sent) {
                self.position.sent += 1;
                samples.extend_from_slice(&today.samples[own.start as usize..own.end as usize]);
                return Ok(Some((self.house.clone(), *time)));
            }
            self.position = Position { day: self.position.day + 1, room: today.evening.clone(), sent: 0 };
            self.today = None;
        }
        Ok(None)
    }

    fn progress(&self) -> f64 {
        let share =
            self.today.as_ref().map_or(0.0, |today| self.position.sent as f64 / today.messages.len().max(1) as f64);
        (f64::from(self.position.day) + share) / f64::from(self.days)
    }

    fn position(&self) -> Result<Vec<u8>, Error> {
        Ok(postcard::to_vec(&self.position)?)
    }

    fn seek(&mut self, position: &[u8]) -> Result<(), Error> {
        (self.position, self.today) = (postcard::from_bytes(position)?, None);
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Dataset;

    fn readings(number: u32, seed: u64, restart_every: usize) -> Vec<(Time, Vec<Sample>)> {
        let open =
            || Simulator::new("a".into(), number, Scenario::default(), Seed(seed), Dataset::simulated().shaping());
        let (mut source, mut readings, mut samples) = (open(), Vec::new(), Vec::new());
        while let Some((_, time)) = source.next(&mut samples, &mut Output::default()).unwrap() {
            readings.push((time, std::mem::take(&mut samples)));
            if readings.len() % restart_every == 0 {
                let position = source.position().unwrap();
                source = open();
                source.seek(&position).unwrap();
            }
        }
        readings
    }

    #[test]
    fn the_seed_alone_decides_the_messages() {
        let straight = readings(1, 7, usize::MAX);
        assert!(straight.is_sorted_by_key(|(time, _)| *time));
        assert_eq!(straight, readings(1, 7, 500));
        assert_ne!(straight, readings(1, 8, usize::MAX));
    }

    #[test]
    fn nobody_moves_during_the_holiday() {
        let moved =
            |(_, samples): &(_, Vec<Sample>)| samples.iter().any(|sample| (sample.field, sample.value) == (9, 1.0));
        let day = |(time, _): (Time, _)| (time - FIRST_DAY).per(Span::days(1)) as u32;
        let mut days: Vec<_> = readings(0, 7, usize::MAX).into_iter().filter(moved).map(day).collect();
        days.dedup();
        assert_eq!(days, (0..28).filter(|day| !household::HOLIDAY.contains(day)).collect::<Vec<_>>());
    }
}
