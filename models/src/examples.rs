use std::ops::Range;

use ndarray::{Array2, ArrayView2, Axis};
use serde::{Deserialize, Serialize};

use crate::{Error, Kind, Model, Settings, points::is_known, sample::Table};

/// Bounds the memory that a saved model can ask for when it predicts.
pub(crate) const MAX_FEATURES: usize = 1_000_000;
/// Each class costs a model of its own.
pub const MAX_CLASSES: usize = 64;

/// What a model predicts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Target {
    /// A label is 0 or 1, and a prediction is the probability of 1.
    Binary,
    /// A label is one of this many classes, counted from 0, and a prediction is the probability of each.
    Classes(usize),
    /// A label is any finite number, and so is a prediction.
    Number,
}

impl Target {
    /// How many numbers make a prediction.
    pub fn width(self) -> usize {
        if let Self::Classes(count) = self { count } else { 1 }
    }

    /// The label that a prediction stands for. Of equally likely classes, it is the first.
    pub fn label(self, prediction: &[f32]) -> f32 {
        let likelier = |best: usize, class: usize| if prediction[class] > prediction[best] { class } else { best };
        match (self, prediction) {
            (Self::Binary, [probability]) => f32::from(*probability > 0.5),
            (Self::Number, [number]) => *number,
            _ => (0..prediction.len()).fold(0, likelier) as f32,
        }
    }

    pub(crate) fn check(self) -> Result<(), Error> {
        if (1..=MAX_CLASSES).contains(&self.width()) { Ok(()) } else { Err(Error::Classes(self.width())) }
    }

    fn allows(self, label: f32) -> bool {
        match self {
            Self::Binary => Self::Classes(2).allows(label),
            Self::Classes(count) => label.fract() == 0.0 && (0.0..count as f32).contains(&label),
            Self::Number => is_known(label),
        }
    }
}

/// Labelled rows to learn from. NaN, the infinities and `±f32::MAX` stand for a missing value.
#[derive(Clone, Debug)]
pub struct Examples {
    pub(crate) target: Target,
    pub(crate) x: Array2<f32>,
    pub(crate) labels: Vec<f32>,
    pub(crate) weights: Vec<f32>,
}

impl Examples {
    /// Rows of equal weight, each of one of two classes.
    pub fn new(x: Array2<f32>, labels: Vec<bool>) -> Self {
        Self::of(Target::Binary, x, labels.into_iter().map(f32::from).collect())
    }

    /// Rows of equal weight, with one label each.
    pub fn of(target: Target, x: Array2<f32>, labels: Vec<f32>) -> Self {
        Self { target, weights: vec![1.0; x.nrows()], x, labels }
    }

    /// Gives each row a weight. Only their ratios matter, and a row of weight 0 is not learnt from.
    #[must_use]
    pub fn weighted(self, weights: Vec<f32>) -> Self {
        Self { weights, ..self }
    }

    pub fn target(&self) -> Target {
        self.target
    }

    pub fn x(&self) -> ArrayView2<'_, f32> {
        self.x.view()
    }

    pub fn labels(&self) -> &[f32] {
        &self.labels
    }

    pub fn weights(&self) -> &[f32] {
        &self.weights
    }

    /// The places of the rows that [`without`](Self::without) keeps.
    pub(crate) fn kept(&self, held_out: &Range<usize>) -> impl Iterator<Item = usize> {
        (0..held_out.start).chain(held_out.end..self.weights.len()).filter(|&row| self.weights[row] > 0.0)
    }

    /// If the labels are all the same, so that there is nothing to learn, the model that predicts that label.
    pub fn constant_model(&self) -> Option<Model> {
        let is_constant = self.labels.iter().all(|label| *label == self.labels[0]) && self.check().is_ok();
        is_constant.then(|| Model::fit(&Settings::new(Kind::Lr), Table::new(self).without(0..0), 0).ok())?
    }

    /// The rows that have weight and are not `held_out`.
    pub fn without(&self, held_out: &Range<usize>) -> Self {
        let rows: Vec<usize> = self.kept(held_out).collect();
        let [labels, weights] = [&self.labels, &self.weights].map(|all| rows.iter().map(|&row| all[row]).collect());
        Self { target: self.target, x: self.x.select(Axis(0), &rows), labels, weights }
    }

    pub(crate) fn check(&self) -> Result<(), Error> {
        self.target.check()?;
        self.check_length("labels", self.labels.len())?;
        self.check_length("weights", self.weights.len())?;
        if !(1..=MAX_FEATURES).contains(&self.x.ncols()) {
            return Err(Error::Features(self.x.ncols()));
        }
        if let Some(row) = self.labels.iter().position(|&label| !self.target.allows(label)) {
            return Err(Error::Label { row, label: self.labels[row] });
        }
        match self.weights.iter().position(|weight| !(0.0..=f32::MAX).contains(weight)) {
            Some(row) => Err(Error::Weight { row, weight: self.weights[row] }),
            None => Ok(()),
        }
    }

    pub(crate) fn check_length(&self, what: &'static str, found: usize) -> Result<(), Error> {
        let rows = self.x.nrows();
        if found == rows { Ok(()) } else { Err(Error::Length { what, rows, found }) }
    }
}
