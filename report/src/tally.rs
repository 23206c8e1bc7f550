//! Scores of predictions, with an interval from resampling whole days.

use std::collections::BTreeMap;

use flow::{Seed, Span, Time};
use models::{Confusion, Scorecard, Target};
use serde::Serialize;

const RESAMPLES: u64 = 1000;

#[derive(Clone, Default)]
pub struct Tally {
    pub days: BTreeMap<Time, Scorecard>,
    /// Of the probabilities of presence.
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
    /// Only for several classes.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub accuracy: Option<f64>,
    /// This and those below are only for a number.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rmse: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rmse_interval: Option<[f64; 2]>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub mae: Option<f64>,
}

/// Rows come in time order, so this is nearly always the last entry, which takes no search.
pub fn of_day<K: Ord + Copy, V: Default>(days: &mut BTreeMap<K, V>, day: K) -> &mut V {
    if days.last_key_value().is_some_and(|(last, _)| *last == day) {
        return days.values_mut().next_back().expect("it was just seen");
    }
    days.entry(day).or_default()
}

pub fn sum<'a>(days: impl Iterator<Item = &'a Scorecard>) -> Scorecard {
    let mut whole = Scorecard::default();
    days.for_each(|day| whole += day);
    whole
}

/// The MCC, or for a number the RMSE.
pub fn headline(card: &Scorecard) -> f64 {
    card.mcc().or(card.rmse()).unwrap_or(0.0)
}

pub fn headline_name(target: Target) -> &'static str {
    if target == Target::Number { "RMSE" } else { "MCC" }
}

/// Whether it holds numbers, or this many `rows` both within its commonest class and outside it.
pub fn has_variety(card: &Scorecard, rows: u64) -> bool {
    let Confusion { tp, fp, tn, fn_ } = card.binary;
    let classes = card.classes.cells().iter().map(|row| row.iter().sum::<f64>() as u64);
    let commonest = classes.chain([tp + fn_, tn + fp]).max().unwrap_or(0);
    card.numbers.total() as u64 >= rows || commonest.min(card.rows() - commonest) >= rows
}

impl Tally {
    pub fn add(&mut self, target: Target, time: Time, (probability, predicted): (f32, f64), label: f64) {
        of_day(&mut self.days, time.floor(Span::days(1))).add(target, predicted, label);
        self.squared_error += (f64::from(probability) - label).powi(2);
    }

    pub fn merge(&mut self, other: &Self) {
        other.days.iter().for_each(|(day, counts)| *self.days.entry(*day).or_default() += counts);
        self.squared_error += other.squared_error;
    }

    /// Whether there are enough rows, over at least three days.
    pub fn can_judge(&self) -> bool {
        self.days.len() >= 3 && has_variety(&self.whole(), 100)
    }

    pub fn whole(&self) -> Scorecard {
        sum(self.days.values())
    }

    /// The 95% interval of the [`headline`], less that of a `baseline` on the same rows.
    pub fn interval(&self, baseline: Option<&Self>) -> Option<[f64; 2]> {
        let [own, other] = [Some(self), baseline]
            .map(|tally| tally.into_iter().flat_map(|tally| tally.days.values()).collect::<Vec<_>>());
        let count = Some(own.len() as u64).filter(|count| *count >= 3)?;
        let resample = |days: &[&Scorecard], seed: Seed| {
            headline(&sum((0..count).filter_map(|draw| days.get((seed.numbered(draw).0 % count) as usize).copied())))
        };
        let lead = |seed| resample(&own, seed) - baseline.map_or(0.0, |_| resample(&other, seed));
        let mut scores: Vec<_> = (0..RESAMPLES).map(|number| lead(Seed(0).numbered(number))).collect();
        scores.sort_by(f64::total_cmp);
        Some([scores[scores.len() / 40], scores[scores.len() - 1 - scores.len() / 40]])
    }

    pub fn scores(&self) -> Scores {
        let (whole, interval) = (self.whole(), self.interval(None));
        let of_presence = |score: f64| (whole.binary.total() > 0).then_some(score);
        Scores {
            scored_rows: whole.rows(),
            mcc: whole.mcc(),
            mcc_interval: whole.mcc().and(interval),
            precision: of_presence(whole.binary.precision()),
            recall: of_presence(whole.binary.recall()),
            brier: of_presence(self.squared_error / whole.rows() as f64),
            accuracy: (whole.classes.total() > 0.0).then(|| whole.classes.accuracy()),
            rmse: whole.rmse(),
            rmse_interval: whole.rmse().and(interval),
            mae: whole.rmse().map(|_| whole.numbers.mae()),
        }
    }
}

impl Scores {
    pub fn headline(&self) -> Option<f64> {
        self.mcc.or(self.rmse)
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
                let (predicted, label) = ((row % 2 == 0) == is_right(day, row), row % 2 == 0);
                tally.add(Target::Binary, Time(0) + Span::days(day), (0.5, predicted.into()), label.into());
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
