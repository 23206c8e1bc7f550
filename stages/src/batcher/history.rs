//! What the batcher remembers of labelled rows, in bounded memory.

use std::collections::VecDeque;

use flow::{Seed, Time};
use models::Target;
use serde::{Deserialize, Serialize};

use super::{Batcher, Sample};
use crate::round::Case;
use crate::routine::Diary;

/// The rows of each class on which a serving model's last day is scored.
const FRESH: usize = 96;

#[derive(Serialize, Deserialize)]
struct Ticket {
    /// The lowest are kept.
    rank: f64,
    /// The logarithm of the row's weight.
    recency: f64,
    time: Time,
    label: f32,
    minute_of_week: u16,
    /// Which row of the reservoir's features is its own.
    place: u16,
}

/// A priority sample (Duffield, Lund and Thorup, 2007), whose weights give unbiased sums over all rows.
#[derive(Default, Serialize, Deserialize)]
struct Reservoir {
    tickets: Vec<Ticket>,
    /// Row after row, as little-endian `f32`. These are most of a run's memory, so they lie in one piece.
    #[serde(with = "serde_bytes")]
    features: Vec<u8>,
    /// The bytes in a row.
    width: usize,
    /// The rows that no ticket has.
    vacant: Vec<u16>,
    /// The lowest rank that was turned away.
    bar: Option<f64>,
}

impl Reservoir {
    fn add(&mut self, rank: f64, recency: f64, case: &Case, size: usize) {
        let most = size + size / 8;
        if self.bar.is_none_or(|bar| rank < bar) {
            self.width = 4 * case.features.len();
            let place = self.vacant.pop().unwrap_or_else(|| {
                let room = (most + 1).saturating_sub(self.tickets.len());
                self.tickets.reserve_exact(room);
                self.features.reserve_exact(room * self.width);
                self.features.resize(self.features.len() + self.width, 0);
                self.tickets.len() as u16
            });
            let cells = self.features[usize::from(place) * self.width..].as_chunks_mut().0;
            cells.iter_mut().zip(&*case.features).for_each(|(cell, feature)| *cell = feature.to_le_bytes());
            let Case { time, label, minute_of_week, .. } = *case;
            self.tickets.push(Ticket { rank, recency, time, label, minute_of_week, place });
        }
        if self.tickets.len() > most {
            self.bar = self.bar_for(size);
            self.vacant.extend(self.tickets.drain(size..).map(|ticket| ticket.place));
        }
    }

    /// Brings the `size` lowest ranks to the front, and gives the next.
    fn bar_for(&mut self, size: usize) -> Option<f64> {
        if size >= self.tickets.len() {
            return self.bar;
        }
        Some(self.tickets.select_nth_unstable_by(size, |a, b| a.rank.total_cmp(&b.rank)).1.rank)
    }

    /// Up to `size` rows. A new row that stands only for itself has weight 1.
    fn draw(&mut self, size: usize, now: f64) -> impl Iterator<Item = Case> {
        let least = self.bar_for(size).map_or(f64::NEG_INFINITY, |bar| -bar);
        let (features, width) = (&self.features, self.width);
        let weigh = move |&Ticket { recency, time, label, minute_of_week, place, .. }: &Ticket| {
            let cells = features[usize::from(place) * width..][..width].as_chunks().0;
            let features = cells.iter().copied().map(f32::from_le_bytes).collect();
            Case { time, features, minute_of_week, label, weight: (recency.max(least) - now).exp() as f32 }
        };
        self.tickets.iter().take(size).map(weigh)
    }
}

/// The rows of one class, or all rows of a number.
#[derive(Default, Serialize, Deserialize)]
struct Class {
    seen: u64,
    kept: Reservoir,
    fresh: Reservoir,
}

#[derive(Default, Serialize, Deserialize)]
pub struct History {
    recency: f64,
    classes: Vec<Class>,
    latest: VecDeque<Case>,
    first_label: Option<f32>,
    /// Whether its labels differ, so that there is something to learn.
    pub varies: bool,
    pub diary: Diary,
}

impl History {
    pub fn rows(&self) -> u64 {
        self.classes.iter().map(|class| class.seen).sum()
    }

    /// The rows from which others can learn.
    pub fn teaches(&self) -> u64 {
        if self.varies { self.rows() } else { 0 }
    }

    pub fn add(&mut self, case: Case, batcher: &Batcher, seed: Seed) {
        let (settings, class) = (&batcher.settings, batcher.class_of(&case));
        self.classes.resize_with(batcher.classes(), Class::default);
        let class = &mut self.classes[class];
        self.varies |= *self.first_label.get_or_insert(case.label) != case.label;
        // Age counts labelled time, so that an outage makes nothing older.
        self.recency += std::f64::consts::LN_2 * batcher.step.per(settings.half_life);
        class.seen += 1;
        // Steps of the golden ratio spread the chosen rows evenly, where chance would pick near copies.
        let lot = seed.0.wrapping_add(class.seen.wrapping_mul(0x9E37_79B9_7F4A_7C15));
        let rank = ((lot as f64 + 1.0) / u64::MAX as f64).ln() - self.recency;
        class.fresh.add(rank, self.recency, &case, FRESH);
        if batcher.target == Target::Binary {
            self.diary.add(case.time, case.minute_of_week, case.label != 0.0, batcher.step, self.recency);
        }
        match settings.sample {
            Sample::History => class.kept.add(rank, self.recency, &case, (settings.rows / batcher.classes()).max(1)),
            Sample::Latest => {
                self.latest.push_back(case);
                self.latest.drain(..self.latest.len().saturating_sub(settings.rows));
            }
        }
    }

    /// A sample of the rows since the last call.
    pub fn take_fresh(&mut self) -> Vec<Case> {
        let mut fresh: Vec<_> = self.classes.iter_mut().map(|class| std::mem::take(&mut class.fresh)).collect();
        fresh.iter_mut().flat_map(|class| class.draw(FRESH, self.recency)).collect()
    }

    /// Up to `rows` rows to train on.
    pub fn draw(&mut self, rows: usize) -> Vec<Case> {
        let latest = self.latest.iter().skip(self.latest.len().saturating_sub(rows)).cloned();
        // Neighbouring rows are near copies, so a short history is thinned too.
        let classes = self.classes.len().max(1);
        let each = (rows / classes).clamp(1, 200.max(self.rows() as usize / (4 * classes)));
        latest.chain(self.classes.iter_mut().flat_map(|class| class.kept.draw(each, self.recency))).collect()
    }
}

#[cfg(test)]
mod tests {
    use flow::Span;

    use super::super::Settings;
    use super::*;
    use crate::testing::{minute, stream};

    #[test]
    fn a_sample_is_bounded_balanced_and_weighs_as_much_as_all_rows() {
        let settings = Settings { rows: 1000, half_life: Span::days(20), ..Settings::default() };
        let (batcher, mut history) = (Batcher::alone(settings, &stream()), History::default());
        let is_present = |at: i64| at % 1440 < 100;
        for at in 0..100_000 {
            let case = Case {
                time: minute(at),
                features: [at as f32, -1.0].into(),
                minute_of_week: 0,
                label: is_present(at).into(),
                weight: 1.0,
            };
            history.add(case, &batcher, Seed(7));
        }
        assert!(history.classes.iter().all(|class| class.kept.tickets.len() < 600));
        let sample = history.draw(1000);
        assert!(sample.iter().all(|case| minute(case.features[0] as i64) == case.time && case.features[1] == -1.0));
        for label in [false, true] {
            let weights: Vec<_> = sample
                .iter()
                .filter(|case| case.label == f32::from(label))
                .map(|case| f64::from(case.weight))
                .collect();
            let rows = (0..100_000).filter(|at| is_present(*at) == label);
            let whole: f64 = rows.map(|at| 0.5f64.powf((99_999 - at) as f64 / 28_800.0)).sum();
            assert_eq!(weights.len(), 500);
            assert!((weights.iter().sum::<f64>() / whole - 1.0).abs() < 0.03);
        }
    }
}
