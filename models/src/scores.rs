//! Scores of predicted classes and numbers, over weighted rows.

use std::ops::AddAssign;

use serde::{Deserialize, Serialize};

use crate::{Confusion, Target, confusion::ratio};

/// Predictions against labels of any number of classes. A score whose denominator is zero is 0.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ClassCounts {
    /// For each label, the weight of each prediction.
    cells: Vec<Vec<f64>>,
}

impl ClassCounts {
    pub fn add(&mut self, predicted: usize, label: usize, weight: f64) {
        let classes = predicted.max(label) + 1;
        if classes > self.cells.len() {
            self.cells.resize(classes, Vec::new());
            self.cells.iter_mut().for_each(|row| row.resize(classes, 0.0));
        }
        self.cells[label][predicted] += weight;
    }

    /// The confusion matrix, with a row for each label.
    pub fn cells(&self) -> &[Vec<f64>] {
        &self.cells
    }

    pub fn total(&self) -> f64 {
        self.cells.iter().flatten().sum()
    }

    /// Share of the predictions that were right.
    pub fn accuracy(&self) -> f64 {
        ratio(self.cells.iter().enumerate().filter_map(|(class, row)| row.get(class)).sum(), self.total())
    }

    /// Matthews correlation coefficient as Gorodkin extended it, which for two classes is the usual one.
    pub fn mcc(&self) -> f64 {
        let labelled: Vec<f64> = self.cells.iter().map(|row| row.iter().sum()).collect();
        let column = |class| self.cells.iter().filter_map(|row| row.get(class)).sum();
        let predicted: Vec<f64> = (0..labelled.len()).map(column).collect();
        let chance = |a: &[f64], b: &[f64]| {
            ratio(a.iter().zip(b).map(|(a, b)| a * b).sum(), a.iter().sum::<f64>() * b.iter().sum::<f64>())
        };
        let spread = (1.0 - chance(&labelled, &labelled)) * (1.0 - chance(&predicted, &predicted));
        ratio(self.accuracy() - chance(&labelled, &predicted), spread.max(0.0).sqrt())
    }
}

impl AddAssign<&Self> for ClassCounts {
    fn add_assign(&mut self, other: &Self) {
        for (label, row) in other.cells.iter().enumerate() {
            row.iter().enumerate().for_each(|(predicted, weight)| self.add(predicted, label, *weight));
        }
    }
}

/// How far predicted numbers were from their labels. With no rows, each score is 0.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Residuals {
    weight: f64,
    absolute: f64,
    squared: f64,
}

impl Residuals {
    pub fn add(&mut self, predicted: f64, label: f64, weight: f64) {
        let error = (predicted - label).abs();
        *self += &Self { weight, absolute: weight * error, squared: weight * error * error };
    }

    pub fn total(&self) -> f64 {
        self.weight
    }

    /// Root mean squared error.
    pub fn rmse(&self) -> f64 {
        ratio(self.squared, self.weight).sqrt()
    }

    /// Mean absolute error.
    pub fn mae(&self) -> f64 {
        ratio(self.absolute, self.weight)
    }
}

impl AddAssign<&Self> for Residuals {
    fn add_assign(&mut self, other: &Self) {
        self.weight += other.weight;
        self.absolute += other.absolute;
        self.squared += other.squared;
    }
}

/// The scores of any target. Only the part that suits it is filled.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Scorecard {
    pub binary: Confusion,
    pub classes: ClassCounts,
    pub numbers: Residuals,
}

impl Scorecard {
    /// Takes one row, with the [label](Target::label) that was predicted and the true one.
    pub fn add(&mut self, target: Target, predicted: f64, label: f64) {
        match target {
            Target::Binary => self.binary.add(predicted != 0.0, label != 0.0),
            Target::Classes(count) => {
                let [predicted, label] = [predicted, label].map(|class| (class as usize).min(count.saturating_sub(1)));
                self.classes.add(predicted, label, 1.0);
            }
            Target::Number => self.numbers.add(predicted, label, 1.0),
        }
    }

    pub fn rows(&self) -> u64 {
        self.binary.total() + (self.classes.total() + self.numbers.total()) as u64
    }

    /// If any classes were scored.
    pub fn mcc(&self) -> Option<f64> {
        let binary = (self.binary.total() > 0).then(|| self.binary.mcc());
        binary.or_else(|| (self.classes.total() > 0.0).then(|| self.classes.mcc()))
    }

    /// If any numbers were scored.
    pub fn rmse(&self) -> Option<f64> {
        (self.numbers.total() > 0.0).then(|| self.numbers.rmse())
    }
}

impl AddAssign<&Self> for Scorecard {
    fn add_assign(&mut self, other: &Self) {
        self.binary += other.binary;
        self.classes += &other.classes;
        self.numbers += &other.numbers;
    }
}
