//! A house's weekly routine: how much likelier than usual presence is at each time of the week.

use std::collections::VecDeque;

use flow::{Span, Time};
use serde::{Deserialize, Serialize};

use crate::outputs::logit;

const SLOT_MINUTES: usize = 15;
const PER_DAY: usize = 24 * 60 / SLOT_MINUTES;
const MAX_SLOTS: usize = 180 * PER_DAY;
/// A label counts less by a factor of e at this many slots' distance.
const BLUR: f32 = 0.8;
/// The days of evidence that bring a time of day, a kind of day and a weekday halfway from their start.
const DAYS_TO_DEPART: [f32; 3] = [1.0, 3.0, 5.0];

/// The labels of one quarter hour.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Slot {
    pub time: Time,
    of_week: u16,
    /// The share of the quarter hour that was labelled absent, and present.
    shares: [f32; 2],
    /// The logarithm of its weight, which grows with each later row.
    recency: f64,
}

/// A house's labels by the quarter hour.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Diary(VecDeque<Slot>);

impl Diary {
    pub fn add(&mut self, time: Time, minute_of_week: u16, label: bool, step: Span, recency: f64) {
        let (of_week, length) = (minute_of_week / SLOT_MINUTES as u16, Span::minutes(SLOT_MINUTES as i64));
        if self.0.back().is_none_or(|last| last.of_week != of_week || time - last.time >= length) {
            self.0.push_back(Slot { time, of_week, shares: [0.0; 2], recency });
            self.0.drain(..self.0.len().saturating_sub(MAX_SLOTS));
        }
        if let Some(last) = self.0.back_mut() {
            last.shares[usize::from(label)] += step.per(length).min(1.0) as f32;
        }
    }

    /// Each slot, weighted by its age.
    pub fn slots(&self) -> impl Iterator<Item = Slot> {
        let newest = self.0.back().map_or(0.0, |last| last.recency);
        self.0.iter().map(move |slot| {
            let weight = (slot.recency - newest).exp() as f32;
            Slot { shares: slot.shares.map(|share| share * weight), ..*slot }
        })
    }
}

/// Log-odds by day and quarter hour, less those of the whole week.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Routine([[[f32; 60 / SLOT_MINUTES]; 24]; 7]);

impl Routine {
    /// Neighbouring times lend each other their labels. So do days: a weekday starts from all working days or
    /// the weekend, and those from all days, and each departs from its start as its own evidence grows.
    pub fn fit<'a>(slots: impl Iterator<Item = &'a Slot>) -> Self {
        let mut counts = [[0.0; 2]; 7 * PER_DAY];
        for slot in slots {
            let count = &mut counts[usize::from(slot.of_week) % (7 * PER_DAY)];
            *count = plus(*count, slot.shares, 1.0);
        }
        let kernel: Vec<f32> = (-6..=6).map(|offset: i8| (-f32::from(offset).abs() / BLUR).exp()).collect();
        let whole: f32 = kernel.iter().sum();
        let smooth = |at: usize| {
            let near = |sum, (offset, weight): (usize, &f32)| {
                plus(sum, counts[(at + 7 * PER_DAY + offset - 6) % (7 * PER_DAY)], weight / whole)
            };
            kernel.iter().enumerate().fold([0.0; 2], near)
        };
        let smoothed: Vec<_> = (0..7 * PER_DAY).map(smooth).collect();
        let rate =
            |[absent, present]: [f32; 2], start: f32, days: f32| (present + start * days) / (absent + present + days);
        let usual = rate(counts.iter().fold([0.0; 2], |sum, count| plus(sum, *count, 1.0)), 0.5, 0.1);

        let mut table = [[[0.0; 60 / SLOT_MINUTES]; 24]; 7];
        for (at, cell) in table.as_flattened_mut().as_flattened_mut().iter_mut().enumerate() {
            let over = |days: std::ops::Range<usize>| {
                days.fold([0.0; 2], |sum, day| plus(sum, smoothed[day * PER_DAY + at % PER_DAY], 1.0))
            };
            let daily = rate(over(0..7), usual, DAYS_TO_DEPART[0]);
            let alike = rate(over(if at / PER_DAY < 5 { 0..5 } else { 5..7 }), daily, DAYS_TO_DEPART[1]);
            *cell = logit(rate(smoothed[at], alike, DAYS_TO_DEPART[2])) - logit(usual);
        }
        Self(table)
    }

    pub fn cells(&self) -> &[f32] {
        self.0.as_flattened().as_flattened()
    }

    pub fn at(&self, minute_of_week: u16) -> f32 {
        let table = self.cells();
        // A cell stands for the middle of its quarter hour.
        let shifted = usize::from(minute_of_week) + table.len() * SLOT_MINUTES - SLOT_MINUTES / 2;
        let (cell, beyond) = (shifted / SLOT_MINUTES, (shifted % SLOT_MINUTES) as f32 / SLOT_MINUTES as f32);
        (1.0 - beyond) * table[cell % table.len()] + beyond * table[(cell + 1) % table.len()]
    }
}

fn plus(sum: [f32; 2], added: [f32; 2], weight: f32) -> [f32; 2] {
    [sum[0] + weight * added[0], sum[1] + weight * added[1]]
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::minute;

    #[test]
    fn evenings_and_weekend_mornings_are_learnt_apart() {
        let mut diary = Diary::default();
        for at in 0..6 * 10_080 {
            let (day, hour) = (at % 10_080 / 1440, at % 1440 / 60);
            let present = (18..22).contains(&hour) || (day >= 5 && (8..12).contains(&hour));
            diary.add(minute(at), (at % 10_080) as u16, present, Span::minutes(1), 0.0);
        }
        let routine = Routine::fit(diary.slots().collect::<Vec<_>>().iter());
        let at = |day: u16, hour: u16| routine.at(day * 1440 + hour * 60);
        assert!(at(1, 20) > 2.0 && at(6, 10) > 2.0, "{} and {}", at(1, 20), at(6, 10));
        assert!(at(1, 10) < -1.0 && at(0, 0) < -2.0, "{} and {}", at(1, 10), at(0, 0));
    }
}
