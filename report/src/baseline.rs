//! The clock-only baseline: what the label has been in each half hour of the day so far.

use flow::{Span, Time};
use models::{Confusion, Target};

const SLOTS: usize = 48;

/// A probability, and the predicted label.
type Answer = (f32, f64);

#[derive(Clone, Default)]
struct Slot {
    rows: u64,
    sum: f64,
    /// The rows of each of several classes.
    classes: Vec<u64>,
}

pub struct Clock {
    slots: [Slot; SLOTS],
    /// Stands in for a slot that has no rows.
    all: Slot,
    /// Renewed once a day, as the models are.
    answers: [Answer; SLOTS],
    renewed: Time,
}

impl Default for Clock {
    fn default() -> Self {
        let slots = std::array::from_fn(|_| Slot::default());
        Self { slots, all: Slot::default(), answers: [(0.0, 0.0); SLOTS], renewed: Time::START }
    }
}

fn slot(minute_of_week: u16) -> usize {
    usize::from(minute_of_week) / 30 % SLOTS
}

impl Slot {
    /// The commonest class, or else the mean.
    fn usual(&self) -> Answer {
        let commonest = (0..self.classes.len()).rev().max_by_key(|class| self.classes[*class]);
        (1.0, commonest.map_or(self.sum / self.rows.max(1) as f64, |class| class as f64))
    }
}

impl Clock {
    pub fn learn(&mut self, target: Target, minute_of_week: u16, label: f64) {
        for slot in [&mut self.slots[slot(minute_of_week)], &mut self.all] {
            (slot.rows, slot.sum) = (slot.rows + 1, slot.sum + label);
            if let Target::Classes(count) = target {
                slot.classes.resize(count, 0);
                slot.classes[(label as usize).min(count - 1)] += 1;
            }
        }
    }

    /// The share of presence, and whether it reaches the threshold that had the best MCC so far.
    fn presence(&self) -> [Answer; SLOTS] {
        let shares = self.slots.each_ref().map(|slot| slot.sum as f32 / slot.rows.max(1) as f32);
        let mcc = |threshold: f32| {
            let (mut whole, none) = (Confusion::default(), Confusion::default());
            for (share, slot) in shares.iter().zip(&self.slots) {
                let (present, absent) = (slot.sum as u64, slot.rows - slot.sum as u64);
                whole += if *share > threshold {
                    Confusion { tp: present, fp: absent, ..none }
                } else {
                    Confusion { fn_: present, tn: absent, ..none }
                };
            }
            whole.mcc()
        };
        let best = shares.map(|share| (mcc(share), share)).into_iter().max_by(|a, b| a.0.total_cmp(&b.0));
        shares.map(|share| (share, best.is_some_and(|best| share > best.1).into()))
    }

    /// With `renew`, it learns from all labels so far, even if that is not due.
    pub fn predict(&mut self, target: Target, time: Time, minute_of_week: u16, renew: bool) -> Answer {
        if renew || time - self.renewed >= Span::days(1) {
            let usual = |slot: &Slot| if slot.rows > 0 { slot.usual() } else { self.all.usual() };
            self.answers = if target == Target::Binary { self.presence() } else { self.slots.each_ref().map(usual) };
            self.renewed = time;
        }
        self.answers[slot(minute_of_week)]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_knows_only_earlier_days() {
        let (mut clock, mut called) = (Clock::default(), Vec::new());
        for minute in 0..3 * 1440 {
            if clock.predict(Target::Binary, Time(0) + Span::minutes(minute.into()), minute, false).1 != 0.0 {
                called.push(minute);
            }
            clock.learn(Target::Binary, minute, (600..640).contains(&(minute % 1440)).into());
        }
        assert_eq!(called, [1440, 2880].iter().flat_map(|day| day + 600..day + 630).collect::<Vec<_>>());
    }

    #[test]
    fn it_expects_the_commonest_class_or_the_mean() {
        for (target, expected) in [(Target::Classes(4), [3.0, 1.0, 1.0]), (Target::Number, [2.0, 1.0, 1.5])] {
            let mut clock = Clock::default();
            for (minute, label) in [(0, 3.0), (1, 0.0), (1440, 3.0), (30, 1.0), (31, 1.0), (32, 1.0)] {
                clock.learn(target, minute, label);
            }
            assert_eq!([5, 35, 700].map(|minute| clock.predict(target, Time(0), minute, false).1), expected);
        }
    }
}
