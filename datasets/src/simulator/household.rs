//! When a simulated household sleeps, goes out and cooks.

use std::ops::Range;

use flow::Seed;
use rand::RngExt;

use super::random;

/// The days on which every third household, from the first, is away.
pub(super) const HOLIDAY: Range<u32> = 11..16;
/// From this day on, every fourth household, from the second, works late and does everything later.
const NEW_ROUTINE: u32 = 14;
const LATE_SHIFT: i32 = 4 * 60;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Activity {
    Asleep,
    Away,
    Home,
    Cooking,
}

pub(super) struct Household {
    number: u32,
    pub seed: Seed,
    /// Minutes after midnight on a working day.
    wakes: i32,
    /// Minutes out of the house on a working day.
    works: i32,
}

/// One day's plan, in minutes after midnight.
pub(super) struct Agenda {
    awake: Range<i32>,
    out: Range<i32>,
    meals: [Range<i32>; 2],
}

impl Household {
    pub fn new(number: u32, seed: Seed) -> Self {
        let mut random = random(seed);
        Self { number, seed, wakes: random.random_range(360..480), works: random.random_range(300..580) }
    }

    pub fn agenda(&self, day: u32) -> Agenda {
        if self.number.is_multiple_of(3) && HOLIDAY.contains(&day) {
            return Agenda { awake: 0..1440, out: 0..1440, meals: [0..0, 0..0] };
        }
        let mut random = random(self.seed.named("agenda").numbered(day.into()));
        let mut about = |minutes: i32, spread: i32| minutes + random.random_range(-spread..=spread);
        let shift = if self.number % 4 == 1 && day >= NEW_ROUTINE { LATE_SHIFT } else { 0 };
        let is_weekend = day % 7 >= 5;
        let wakes = if is_weekend { about(self.wakes + 90, 45) } else { about(self.wakes, 15) } + shift;
        let leaves = wakes + if is_weekend { about(270, 120) } else { about(70, 15) };
        let returns = leaves + if is_weekend { about(150, 120) } else { about(self.works, 40) };
        let dinner = (returns + 20).max(about(self.wakes + shift + 730, 30));
        let meals = [wakes + 10..wakes + about(28, 6), dinner..dinner + about(40, 12)];
        Agenda { awake: wakes..about(self.wakes + shift + 950, 35), out: leaves..returns, meals }
    }
}

impl Agenda {
    /// What is going on at this minute, which may be past the next midnight.
    pub fn activity(&self, minute: i32) -> Activity {
        match () {
            () if !self.awake.contains(&minute) => Activity::Asleep,
            () if self.out.contains(&minute) => Activity::Away,
            () if self.meals.iter().any(|meal| meal.contains(&minute)) => Activity::Cooking,
            () => Activity::Home,
        }
    }
}
