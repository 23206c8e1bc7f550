//! When a round is due, and whether it is worth a contest of all models.

use std::fmt;

use flow::{Span, Time};
use serde::{Deserialize, Deserializer, Serialize, de};

use crate::round::{Advice, Case, Occasion};
use crate::watch::Watch;

const MONTH: Span = Span::days(30);
/// Drift and falling scores last for days, and one contest in this many rounds is enough for them.
const REST: u32 = 3;
/// Standard deviations from the usual.
const DRIFT: f64 = 3.0;

/// The distance between two rounds.
#[derive(Clone, Copy, Debug, Serialize, schemars::JsonSchema)]
#[serde(untagged)]
pub enum Every {
    Time(Span),
    LabelledRows(u64),
}

impl<'de> Deserialize<'de> for Every {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Either;
        impl de::Visitor<'_> for Either {
            type Value = Every;
            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("a length of time such as \"24h\", or a number of labelled rows")
            }
            fn visit_str<E: de::Error>(self, text: &str) -> Result<Every, E> {
                text.parse().map(Every::Time).map_err(E::custom)
            }
            fn visit_u64<E: de::Error>(self, rows: u64) -> Result<Every, E> {
                Ok(Every::LabelledRows(rows))
            }
            fn visit_i64<E: de::Error>(self, rows: i64) -> Result<Every, E> {
                self.visit_u64(rows.try_into().unwrap_or(0))
            }
        }
        deserializer.deserialize_any(Either)
    }
}

/// A moment in one key's data.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct Point {
    pub time: Time,
    pub labelled_rows: u64,
}

#[derive(Default, Serialize, Deserialize)]
pub struct Schedule {
    pub cut: Option<Point>,
    pub turn: u32,
    /// The last contest, and its turn.
    contest: (Point, u32),
    /// For the label's mean, then for each feature's mean.
    watches: Vec<Watch>,
    pub advice: Advice,
    pub awaits_advice: bool,
}

impl Schedule {
    pub fn is_due(&self, every: Every, now: Point) -> bool {
        self.cut.is_none_or(|cut| match every {
            Every::Time(span) => now.time - cut.time >= span,
            Every::LabelledRows(rows) => now.labelled_rows - cut.labelled_rows >= rows,
        })
    }

    /// Whether the label's mean, or most features, have left their usual range in these rows.
    fn drifts(&mut self, fresh: &[Case]) -> bool {
        let Some(width) = fresh.first().map(|case| case.features.len()) else { return false };
        self.watches.resize(1 + width, Watch::default());
        let mean = |column: usize| {
            let cell = |case: &Case| column.checked_sub(1).map_or(case.label, |at| case.features[at]);
            let known =
                fresh.iter().map(|case| (f64::from(case.weight), f64::from(cell(case)))).filter(|(_, x)| x.is_finite());
            let (weight, sum) = known.fold((0.0, 0.0), |(total, sum), (weight, x)| (total + weight, sum + weight * x));
            sum / weight
        };
        let strays: Vec<_> =
            self.watches.iter_mut().enumerate().map(|(at, watch)| watch.surprise(mean(at)).abs() > DRIFT).collect();
        strays[0] || 3 * strays.iter().filter(|strays| **strays).count() > width
    }

    pub fn occasion(&mut self, now: Point, fresh: &[Case]) -> Occasion {
        let (drifts, (last, turn)) = (self.drifts(fresh), self.contest);
        let has_rested = self.turn - turn >= REST;
        let occasion = match self.advice.champion {
            None => Occasion::NoChampion,
            _ if now.labelled_rows >= 2 * last.labelled_rows => Occasion::HistoryDoubled,
            _ if has_rested && drifts => Occasion::Drift,
            _ if has_rested && self.advice.live_score_fell => Occasion::LiveScoreFell,
            _ if now.time - last.time >= MONTH => Occasion::Monthly,
            _ => return Occasion::Refit,
        };
        self.contest = (now, self.turn);
        occasion
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn contests_come_as_history_doubles_on_drift_on_a_fall_and_monthly() {
        let (mut schedule, mut contests) = (Schedule::default(), Vec::new());
        for day in 1..=110 {
            let case = |label, weight| Case { time: Time(0), features: [0.0].into(), minute_of_week: 0, label, weight };
            let present = if (20..22).contains(&day) { 0.0 } else { 100.0 + (day % 3) as f32 };
            let now = Point { time: Time(0) + Span::days(day), labelled_rows: 1440 * day as u64 };
            schedule.turn += 1;
            contests.push((day, schedule.occasion(now, &[case(1.0, present), case(0.0, 1000.0)])));
            schedule.advice = Advice { champion: Some(Vec::new()), live_score_fell: day == 69, independent: true };
        }
        contests.retain(|(_, occasion)| occasion.is_contest());
        let doubled = |day| (day, Occasion::HistoryDoubled);
        let later = [(20, Occasion::Drift), doubled(40), (70, Occasion::LiveScoreFell), (100, Occasion::Monthly)];
        assert_eq!(contests, [&[(1, Occasion::NoChampion)][..], &[2, 4, 8, 16].map(doubled), &later].concat());
    }
}
