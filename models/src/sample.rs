//! Merges equal rows into weights. Sensors report on change, so a table often repeats itself.

use std::{ops::Range, sync::OnceLock};

use crate::{Examples, points::Points, trees::Ranks};

/// The distinct labelled rows of some examples, shared by all folds.
///
/// They are ordered by a hash of their values. That shuffles them, keeps rows that differ only in label together,
/// and gives a fold's training rows the order that they would have alone.
pub(crate) struct Table<'a> {
    weights: &'a [f32],
    points: Points,
    labels: Vec<bool>,
    /// The distinct row of each example.
    merged_into: Vec<u32>,
    ranks: OnceLock<Ranks>,
}

impl<'a> Table<'a> {
    pub fn new(examples: &'a Examples) -> Self {
        let all = Points::read(examples.x.view(), examples.x.ncols());
        let bits = |row: u32| all.row(row as usize).iter().map(|value| value.to_bits());
        let label = |row: u32| examples.labels[row as usize];
        let compare = |a: &(u64, u32), b: &(u64, u32)| {
            a.0.cmp(&b.0).then_with(|| bits(a.1).cmp(bits(b.1)).then(label(a.1).cmp(&label(b.1))))
        };
        let mut order: Vec<(u64, u32)> = all.rows().map(hash).zip(0..).collect();
        order.sort_unstable_by(compare);

        let (mut distinct, mut merged_into) = (Vec::new(), vec![0; order.len()]);
        for equal in order.chunk_by(|a, b| compare(a, b).is_eq()) {
            for &(_, row) in equal {
                merged_into[row as usize] = distinct.len() as u32;
            }
            distinct.push(equal[0].1);
        }
        Self {
            weights: &examples.weights,
            points: all.select(&distinct),
            labels: distinct.into_iter().map(label).collect(),
            merged_into,
            ranks: OnceLock::new(),
        }
    }

    /// The training rows that remain without the examples in `held_out`.
    pub fn without(&self, held_out: Range<usize>) -> Sample<'_> {
        let mut merged = vec![(0_u32, 0.0_f64); self.labels.len()];
        let (mut size, mut total) = (0, 0.0);
        for example in (0..held_out.start).chain(held_out.end..self.weights.len()) {
            let weight = f64::from(self.weights[example]);
            if weight > 0.0 {
                let row = &mut merged[self.merged_into[example] as usize];
                *row = (row.0 + 1, row.1 + weight);
                size += 1;
                total += weight;
            }
        }
        let rows: Vec<u32> = (0..merged.len() as u32).filter(|&row| merged[row as usize].0 > 0).collect();
        let kept = || rows.iter().map(|&row| merged[row as usize]);
        Sample {
            table: self,
            labels: rows.iter().map(|&row| self.labels[row as usize]).collect(),
            counts: kept().map(|(count, _)| count).collect(),
            weights: kept().map(|(_, weight)| ((weight * size as f64 / total) as f32).max(LEAST_WEIGHT)).collect(),
            size,
            rows,
        }
    }
}

/// Products of a few weights must not underflow.
const LEAST_WEIGHT: f32 = 1e-9;

fn hash(row: &[f32]) -> u64 {
    const GOLDEN_RATIO: u64 = 0x9e37_79b9_7f4a_7c15;
    row.iter()
        .fold(0, |hash: u64, value| (hash.rotate_left(29) ^ u64::from(value.to_bits())).wrapping_mul(GOLDEN_RATIO))
}

/// The distinct rows from which one model learns.
pub(crate) struct Sample<'a> {
    table: &'a Table<'a>,
    /// Positions in the table.
    pub rows: Vec<u32>,
    pub labels: Vec<bool>,
    /// How many examples each row stands for.
    pub counts: Vec<u32>,
    /// Their summed weight, scaled so that the average example weighs 1.
    pub weights: Vec<f32>,
    /// The number of examples, which is the sum of the counts and of the weights.
    pub size: usize,
}

impl Sample<'_> {
    pub fn features(&self) -> usize {
        self.table.points.width
    }

    pub fn points(&self) -> Points {
        self.table.points.select(&self.rows)
    }

    /// The ranks of the whole table's values, sorted once for all folds.
    pub fn ranks(&self) -> &Ranks {
        self.table.ranks.get_or_init(|| Ranks::new(&self.table.points))
    }

    pub fn has(&self, label: bool) -> bool {
        self.labels.contains(&label)
    }

    pub fn log_odds(&self) -> f64 {
        let mut classes = [0.0; 2];
        for (&label, &weight) in self.labels.iter().zip(&self.weights) {
            classes[usize::from(label)] += f64::from(weight);
        }
        (classes[1] / classes[0]).ln()
    }

    /// Each row's index, once for every example that it stands for.
    pub fn unmerged(&self) -> Vec<u32> {
        (0..).zip(&self.counts).flat_map(|(row, &count)| std::iter::repeat_n(row, count as usize)).collect()
    }

    /// The average weight of the examples that `row` stands for.
    pub fn example_weight(&self, row: usize) -> f32 {
        self.weights[row] / self.counts[row] as f32
    }
}
