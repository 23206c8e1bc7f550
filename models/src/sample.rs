//! Merges equal rows into weights. Sensors report on change, so a table often repeats itself.

use std::{ops::Range, sync::OnceLock};

use crate::{Examples, Target, link::Link, loss::Loss, points::Points, trees::Ranks};

/// The distinct labelled rows of some examples, shared by all folds.
///
/// They are ordered by a hash of their values. That shuffles them, keeps rows that differ only in label together,
/// and gives a fold's training rows the order that they would have alone.
pub(crate) struct Table<'a> {
    examples: &'a Examples,
    points: Points,
    labels: Vec<f32>,
    /// The distinct row of each example.
    merged_into: Vec<u32>,
    ranks: OnceLock<Ranks>,
}

impl<'a> Table<'a> {
    pub fn new(examples: &'a Examples) -> Self {
        let all = Points::read(examples.x.view(), examples.x.ncols());
        let bits = |row: u32| all.row(row as usize).iter().map(|value| value.to_bits());
        let label = |row: u32| examples.labels[row as usize] + 0.0;
        let compare = |a: &(u64, u32), b: &(u64, u32)| {
            a.0.cmp(&b.0).then_with(|| bits(a.1).cmp(bits(b.1)).then(label(a.1).total_cmp(&label(b.1))))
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
            examples,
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
        for example in self.examples.kept(&held_out) {
            let weight = f64::from(self.examples.weights[example]);
            let row = &mut merged[self.merged_into[example] as usize];
            *row = (row.0 + 1, row.1 + weight);
            size += 1;
            total += weight;
        }
        let rows: Vec<u32> = (0..merged.len() as u32).filter(|&row| merged[row as usize].0 > 0).collect();
        let kept = || rows.iter().map(|&row| merged[row as usize]);
        Sample {
            table: self,
            held_out,
            target: self.examples.target,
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
#[derive(Clone)]
pub(crate) struct Sample<'a> {
    table: &'a Table<'a>,
    held_out: Range<usize>,
    pub target: Target,
    /// Positions in the table.
    pub rows: Vec<u32>,
    pub labels: Vec<f32>,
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

    /// The rows as the caller gave them.
    pub fn examples(&self) -> Examples {
        self.table.examples.without(&self.held_out)
    }

    /// Whether the labels differ, and so there is anything to learn.
    pub fn varies(&self) -> bool {
        self.labels.iter().any(|&label| label != self.labels[0])
    }

    /// The binary problem of one class against the rest.
    pub fn against(&self, class: usize) -> Self {
        let labels = self.labels.iter().map(|&label| f32::from(label == class as f32)).collect();
        Self { target: Target::Binary, labels, ..self.clone() }
    }

    /// Gives the labels a mean of 0 and a deviation of 1, so that no setting depends on their unit.
    pub fn standardise(&mut self) -> Link {
        let total = self.weights.iter().copied().map(f64::from).sum::<f64>().max(f64::MIN_POSITIVE);
        let average = |term: &dyn Fn(f64) -> f64| {
            let terms =
                self.labels.iter().zip(&self.weights).map(|(&label, &weight)| term(label.into()) * f64::from(weight));
            terms.sum::<f64>() / total
        };
        let mean = average(&|label| label) as f32;
        let deviation = (average(&|label| (label - f64::from(mean)).powi(2)).sqrt() as f32).max(f32::MIN_POSITIVE);
        for label in &mut self.labels {
            *label = ((f64::from(*label) - f64::from(mean)) / f64::from(deviation)) as f32;
        }
        Link::Number { mean, deviation }
    }

    pub fn loss(&self) -> Loss {
        if self.target == Target::Number { Loss::Squared } else { Loss::Log }
    }

    /// What the [`loss`](Self::loss) compares a row's output with: its number, or 1 or -1 for its class.
    pub fn goal(&self, row: usize) -> f32 {
        if self.target == Target::Number { self.labels[row] } else { 2.0 * self.labels[row] - 1.0 }
    }

    pub fn goals(&self) -> impl Iterator<Item = f32> {
        (0..self.labels.len()).map(|row| self.goal(row))
    }

    /// The best output for a model that sees no column.
    pub fn prior(&self) -> f64 {
        if self.target == Target::Number { 0.0 } else { self.log_odds() }
    }

    /// Of a binary target.
    pub fn log_odds(&self) -> f64 {
        let mut classes = [0.0; 2];
        for (&label, &weight) in self.labels.iter().zip(&self.weights) {
            classes[label as usize] += f64::from(weight);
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
