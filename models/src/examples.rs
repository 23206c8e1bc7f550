use ndarray::Array2;

use crate::Error;

/// Bounds the memory that a saved model can ask for when it predicts.
pub(crate) const MAX_FEATURES: usize = 1_000_000;

/// Labelled rows to learn from. NaN, the infinities and `±f32::MAX` stand for a missing value.
#[derive(Clone, Debug)]
pub struct Examples {
    pub(crate) x: Array2<f32>,
    pub(crate) labels: Vec<bool>,
    pub(crate) weights: Vec<f32>,
}

impl Examples {
    /// Rows of equal weight, with one label each.
    pub fn new(x: Array2<f32>, labels: Vec<bool>) -> Self {
        Self { weights: vec![1.0; x.nrows()], x, labels }
    }

    /// Gives each row a weight. Only their ratios matter, and a row of weight 0 is not learnt from.
    #[must_use]
    pub fn weighted(self, weights: Vec<f32>) -> Self {
        Self { weights, ..self }
    }

    pub(crate) fn check(&self) -> Result<(), Error> {
        self.check_length("labels", self.labels.len())?;
        self.check_length("weights", self.weights.len())?;
        if !(1..=MAX_FEATURES).contains(&self.x.ncols()) {
            return Err(Error::Features(self.x.ncols()));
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
