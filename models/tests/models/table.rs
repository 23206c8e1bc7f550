//! Seeded, simulated tables, and short ways to fit and compare models on them.

use mlflow_iot_models::{Confusion, Examples, Kind, Model, Settings, fit};
use ndarray::{Array2, Axis};
use rand::{RngExt, SeedableRng, rngs::Xoshiro256PlusPlus};
use serde_json::{Value, json};

pub const SEED: u64 = 7;

#[derive(Clone)]
pub struct Table {
    pub x: Array2<f32>,
    pub labels: Vec<bool>,
    pub weights: Vec<f32>,
}

impl Table {
    /// Values from -1 to 1, labelled by `rule`.
    pub fn uniform(rows: usize, columns: usize, seed: u64, mut rule: impl FnMut(&[f32]) -> bool) -> Self {
        let mut random = Xoshiro256PlusPlus::seed_from_u64(seed);
        let values: Vec<f32> = (0..rows * columns).map(|_| random.random_range(-1.0..1.0)).collect();
        let labels = values.chunks(columns).map(&mut rule).collect();
        Self { x: Array2::from_shape_vec((rows, columns), values).unwrap(), labels, weights: vec![1.0; rows] }
    }

    /// Classes on either side of a plane through the first two columns.
    pub fn separable(rows: usize, columns: usize, seed: u64) -> Self {
        Self::uniform(rows, columns, seed, |row| row[0] + 0.5 * row[1] > 0.2)
    }

    /// Classes that overlap.
    pub fn noisy(rows: usize, columns: usize, seed: u64) -> Self {
        let mut random = Xoshiro256PlusPlus::seed_from_u64(!seed);
        Self::uniform(rows, columns, seed, |row| row[0] + 0.5 * row[1] > random.random_range(-0.6..1.0))
    }

    /// Overlapping classes with missing values, a column of few values, repeated rows and uneven weights.
    pub fn messy(rows: usize, columns: usize, seed: u64) -> Self {
        let mut table = Self::noisy(rows, columns, seed);
        table.x.column_mut(1).mapv_inplace(|value| (3.0 * value).round());
        table.x.iter_mut().step_by(13).for_each(|value| *value = f32::NAN);
        table.weights = (0..rows).map(|row| 1.0 + (row % 3) as f32).collect();
        table.select((0..rows).map(|row| if row % 10 == 9 { row / 2 } else { row }))
    }

    pub fn select(&self, rows: impl IntoIterator<Item = usize>) -> Self {
        let rows: Vec<usize> = rows.into_iter().collect();
        Self {
            x: self.x.select(Axis(0), &rows),
            labels: rows.iter().map(|&row| self.labels[row]).collect(),
            weights: rows.iter().map(|&row| self.weights[row]).collect(),
        }
    }

    pub fn examples(&self) -> Examples {
        Examples::new(self.x.clone(), self.labels.clone()).weighted(self.weights.clone())
    }

    pub fn fit(&self, settings: &Settings) -> Model {
        fit(settings, &self.examples(), SEED).unwrap()
    }

    pub fn predicted_by(&self, model: &Model) -> Vec<f32> {
        model.probabilities(self.x.view())
    }

    pub fn mcc(&self, model: &Model) -> f64 {
        let mut confusion = Confusion::default();
        for (probability, &label) in self.predicted_by(model).into_iter().zip(&self.labels) {
            confusion.add(probability > 0.5, label);
        }
        confusion.mcc()
    }
}

pub fn settings(kind: Kind, table: Value) -> Settings {
    Settings::read(kind, table).unwrap()
}

/// Settings that are quick to fit and that use every random draw the kind has.
pub fn quick(kind: Kind) -> Settings {
    match kind {
        Kind::Forest => settings(kind, json!({"trees": 21})),
        Kind::Mlp => settings(kind, json!({"hidden": 20, "batch": 32})),
        Kind::Boost => settings(kind, json!({"trees": 43, "leaves": 6, "feature_share": 0.7, "row_share": 0.8})),
        _ => Settings::new(kind),
    }
}

pub fn saved(model: &Model) -> Vec<u8> {
    postcard::to_stdvec(model).unwrap()
}

#[track_caller]
pub fn assert_close(found: &[f32], expected: &[f32], tolerance: f32) {
    assert_eq!(found.len(), expected.len());
    for (row, (found, expected)) in found.iter().zip(expected).enumerate() {
        assert!((found - expected).abs() <= tolerance, "row {row} is {found} and not {expected}");
    }
}
