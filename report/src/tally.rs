//! Scores of predictions, with an interval from resampling whole days.

use std::collections::BTreeMap;

use flow::{Seed, Span, Time};
use models::Confusion;
use serde::Serialize;

const RESAMPLES: u64 = 1000;

#[derive(Clone, Default)]
pub struct Tally {
    pub days: BTreeMap<Time, Confusion>,
    squared_error: f64,
}

/// Each is null if nothing was scored.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Scores {
    pub scored_rows: u64,
    pub mcc: Option<f64>,
    /// Holds 95% of the resampled MCCs.
    pub mcc_interval: Option<[f64; 2]>,
    pub precision: Option<f64>,
    pub recall: Option<f64>,
    pub brier: Option<f64>,
}

/// Rows come in time order, so this is nearly always the last entry, which takes no search.
pub fn of_day<K: Ord + Copy, V: Default>(days: &mut BTreeMap<K, V>, day: K) -> &mut V {
    if days.last_key_value().is_some_and(|(last, _)| *last == day) {
        return days.values_mut().next_back().expect("it was just seen");
    }
    days.entry(day).or_default()
}

fn sum<'a>(days: impl Iterator<Item = &'a Confusion>) -> Confusion {
    let mut whole = Confusion::default();
    days.for_each(|day| whole += *day);
    whole
}

impl Tally {
    pub fn add(&mut self, time: Time, (probability, predicted): (f32, bool), label: bool) {
        of_day(&mut self.days, time.floor(Span::days(1))).add(predicted, label);
        self.squared_error += (f64::from(probability) - f64::from(label)).powi(2);
    }

    pub fn merge(&mut self, other: &Self) {
        other.days.iter().for_each(|(day, counts)| *self.days.entry(*day).or_default() += *counts);
        self.squared_error += other.squared_error;
    }

    /// Whether there are at least 100 rows of each class, over at least three days.
    pub fn can_judge(&self) -> bool {
        let whole = self.whole();
        self.days.len() >= 3 && (whole.tp + whole.fn_).min(whole.tn + whole.fp) >= 100
    }

    pub fn whole(&self) -> Confusion {
        sum(self.days.values())
    }

    /// The 95% interval of the MCC, less that of a `baseline` on the same rows.
    pub fn interval(&self, baseline: Option<&Self>) -> Option<[f64; 2]> {
        let [own, other] = [Some(self), baseline]
            .map(|tally| tally.into_iter().flat_map(|tally| tally.days.values()).collect::<Vec<_>>());
        let count = Some(own.len() as u64).filter(|count| *count >= 3)?;
        let resample = |days: &[&Confusion], seed: Seed| {
            sum((0..count).filter_map(|draw| days.get((seed.numbered(draw).0 % count) as usize).copied())).mcc()
        };
        let lead = |seed| resample(&own, seed) - baseline.map_or(0.0, |_| resample(&other, seed));
        let mut scores: Vec<_> = (0..RESAMPLES).map(|number| lead(Seed(0).numbered(number))).collect();
        scores.sort_by(f64::total_cmp);
        Some([scores[scores.len() / 40], scores[scores.len() - 1 - scores.len() / 40]])
    }

    pub fn scores(&self) -> Scores {
        let whole = self.whole();
        let known = |score: f64| (whole.total() > 0).then_some(score);
        Scores {
            scored_rows: whole.total(),
            mcc: known(whole.mcc()),
            mcc_interval: self.interval(None),
            precision: known(whole.precision()),
            recall: known(whole.recall()),
            brier: known(self.squared_error / whole.total() as f64),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_interval_is_as_wide_as_days_differ_however_many_rows_they_hold() {
        let scores = |is_right: fn(i64, i64) -> bool| {
            let mut tally = Tally::default();
            for (day, row) in (0..20).flat_map(|day| (0..400).map(move |row| (day, row))) {
                tally.add(Time(0) + Span::days(day), (0.5, (row % 2 == 0) == is_right(day, row)), row % 2 == 0);
            }
            tally.scores()
        };
        let (alike, apart) = (scores(|_, row| row < 300), scores(|day, _| day < 15));
        assert_eq!((alike.mcc, apart.mcc, alike.brier), (Some(0.5), Some(0.5), Some(0.25)));
        assert_eq!(alike.mcc_interval, Some([0.5, 0.5]));
        let [low, high] = apart.mcc_interval.unwrap();
        assert!((0.05..0.25).contains(&low) && (0.75..0.95).contains(&high), "{low} to {high}");
    }
}
