//! Simulated houses, which send the same on-change messages as a Smart Green Homes log.

mod household;
mod room;

use flow::{Error, Key, Output, Record, Seed, Source, Span, Time};
use rand::SeedableRng;
use rand::rngs::Xoshiro256PlusPlus as Random;
use serde::{Deserialize, Serialize};
use serde_json::Value as Json;

use crate::mapping::{Field, read_message};
use household::Household;
use room::Room;

/// Monday 6 January 2025, midnight in Lisbon. The households keep to this clock all year.
const FIRST_DAY: Time = Time(1_736_121_600_000_000);
const MINUTES_PER_DAY: u32 = 1440;

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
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
        (1..=250).contains(&self.houses) && (1..=3660).contains(&self.days)
    }
}

fn random(seed: Seed) -> Random {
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
    fields: Vec<Field>,
    position: Position,
    /// The day's messages, and the room at its end.
    today: Option<(Vec<(Time, Json)>, Room)>,
}

impl Simulator {
    pub fn new(house: Key, number: u32, scenario: Scenario, seed: Seed, fields: Vec<Field>) -> Self {
        let household = Household::new(number, seed.named(house.as_str()));
        Self { house, household, days: scenario.days, seed, fields, position: Position::default(), today: None }
    }

    fn next(&mut self) -> Option<&(Time, Json)> {
        while self.position.day < self.days {
            let Position { day, room, sent } = &self.position;
            let (messages, evening) = self.today.get_or_insert_with(|| {
                let mut room = room.clone();
                (room.live(&self.household, *day, self.seed.named("weather")), room)
            });
            if *sent < messages.len() {
                break;
            }
            (self.position, self.today) = (Position { day: day + 1, room: evening.clone(), sent: 0 }, None);
        }
        self.today.as_ref()?.0.get(self.position.sent)
    }
}

fn time_of(day: u32, minute: u32) -> Time {
    FIRST_DAY + Span::minutes(i64::from(day * MINUTES_PER_DAY + minute))
}

impl Source for Simulator {
    fn next_time(&mut self, _: &mut Output) -> Result<Time, Error> {
        Ok(self.next().map_or(Time::END, |(time, _)| *time))
    }

    fn send_next(&mut self, out: &mut Output) -> Result<(), Error> {
        if let Some((time, message)) = self.today.as_ref().and_then(|(messages, _)| messages.get(self.position.sent)) {
            let values = read_message(message, &self.fields).map_err(Error::Failed)?;
            out.send(0, Record { key: self.house.clone(), time: *time, values });
            self.position.sent += 1;
        }
        Ok(())
    }

    fn progress(&self) -> f64 {
        let share =
            self.today.as_ref().map_or(0.0, |(messages, _)| self.position.sent as f64 / messages.len().max(1) as f64);
        (f64::from(self.position.day) + share) / f64::from(self.days)
    }

    fn position(&self) -> Result<Vec<u8>, Error> {
        Ok(postcard::to_stdvec(&self.position)?)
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

    fn readings(number: u32, seed: u64, restart_every: usize) -> Vec<Record> {
        let fields = || vec![Dataset::simulated().fields().remove(0), Dataset::simulated().label()];
        let open = || Simulator::new("a".into(), number, Scenario::default(), Seed(seed), fields());
        let (mut source, mut out) = (open(), Output::default());
        while source.next_time(&mut out).unwrap() != Time::END {
            source.send_next(&mut out).unwrap();
            if out.records.len() % restart_every == 0 {
                let position = source.position().unwrap();
                source = open();
                source.seek(&position).unwrap();
            }
        }
        out.records.into_iter().map(|(_, record)| record).collect()
    }

    #[test]
    fn the_seed_alone_decides_the_messages() {
        let straight = readings(1, 7, usize::MAX);
        assert!(straight.is_sorted_by_key(|record| record.time));
        assert_eq!(straight, readings(1, 7, 500));
        assert_ne!(straight, readings(1, 8, usize::MAX));
    }

    #[test]
    fn nobody_moves_during_the_holiday() {
        let moved = |record: &Record| record.values[1].flag() == Some(true);
        let day = |record: Record| (record.time - FIRST_DAY).per(Span::days(1)) as u32;
        let mut days: Vec<_> = readings(0, 7, usize::MAX).into_iter().filter(moved).map(day).collect();
        days.dedup();
        assert_eq!(days, (0..28).filter(|day| !household::HOLIDAY.contains(day)).collect::<Vec<_>>());
    }
}
