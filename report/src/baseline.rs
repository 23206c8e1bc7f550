//! The clock-only baseline: the share of occupied rows in each half hour of the day so far.

use flow::{Span, Time};
use models::Confusion;

const SLOTS: usize = 48;

pub struct Clock {
    /// Absent and present rows.
    counts: [[u64; 2]; SLOTS],
    /// Renewed once a day, as the models are.
    answers: [(f32, bool); SLOTS],
    renewed: Time,
}

impl Default for Clock {
    fn default() -> Self {
        Self { counts: [[0; 2]; SLOTS], answers: [(0.0, false); SLOTS], renewed: Time::START }
    }
}

fn slot(minute_of_week: u16) -> usize {
    usize::from(minute_of_week) / 30 % SLOTS
}

impl Clock {
    pub fn learn(&mut self, minute_of_week: u16, label: bool) {
        self.counts[slot(minute_of_week)][usize::from(label)] += 1;
    }

    /// The probability, and whether it reaches the threshold that had the best MCC so far.
    pub fn predict(&mut self, time: Time, minute_of_week: u16) -> (f32, bool) {
        if time - self.renewed >= Span::days(1) {
            let shares = self.counts.map(|[absent, present]| present as f32 / (absent + present).max(1) as f32);
            let mcc = |threshold: f32| {
                let mut whole = Confusion::default();
                for (share, [absent, present]) in shares.iter().zip(self.counts) {
                    let none = Confusion::default();
                    whole += if *share > threshold {
                        Confusion { tp: present, fp: absent, ..none }
                    } else {
                        Confusion { fn_: present, tn: absent, ..none }
                    };
                }
                whole.mcc()
            };
            let best = shares.map(|share| (mcc(share), share)).into_iter().max_by(|a, b| a.0.total_cmp(&b.0));
            (self.answers, self.renewed) = (shares.map(|share| (share, best.is_some_and(|best| share > best.1))), time);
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
            if clock.predict(Time(0) + Span::minutes(minute.into()), minute).1 {
                called.push(minute);
            }
            clock.learn(minute, (600..640).contains(&(minute % 1440)));
        }
        assert_eq!(called, [1440, 2880].iter().flat_map(|day| day + 600..day + 630).collect::<Vec<_>>());
    }
}
