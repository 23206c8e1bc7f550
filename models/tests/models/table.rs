//! Seeded, simulated tables, and short ways to fit and compare models on them.

use mlflow_iot_models::{Examples, Kind, Model, Scorecard, Settings, Target, fit};
use ndarray::{Array1, Array2, Axis};
use rand::{RngExt, SeedableRng, rngs::Xoshiro256PlusPlus};
use serde_json::{Value, json};

pub const SEED: u64 = 7;

/// A label of one of the three targets.
pub trait Label: Copy + Sync {
    const TARGET: Target;
    /// The label of a row that lies this far beyond a plane.
    fn at(margin: f32) -> Self;
    fn number(self) -> f32;
}

impl Label for bool {
    const TARGET: Target = Target::Binary;
    fn at(margin: f32) -> Self {
        margin > 0.0
    }
    fn number(self) -> f32 {
        self.into()
    }
}

impl Label for u8 {
    const TARGET: Target = Target::Classes(3);
    fn at(margin: f32) -> Self {
        u8::from(margin > -0.6) + u8::from(margin > 0.2)
    }
    fn number(self) -> f32 {
        self.into()
    }
}

impl Label for f32 {
    const TARGET: Target = Target::Number;
    fn at(margin: f32) -> Self {
        600.0 + 200.0 * margin
    }
    fn number(self) -> f32 {
        self
    }
}

#[derive(Clone)]
pub struct Table<L = bool> {
    pub x: Array2<f32>,
    pub labels: Vec<L>,
    pub weights: Vec<f32>,
}

/// Labels that follow from a plane through the first two columns.
pub fn separable<L: Label>(rows: usize, columns: usize, seed: u64) -> Table<L> {
    Table::uniform(rows, columns, seed, |row| L::at(row[0] + 0.5 * row[1] - 0.2))
}

/// Labels that overlap.
pub fn noisy<L: Label>(rows: usize, columns: usize, seed: u64) -> Table<L> {
    let mut random = Xoshiro256PlusPlus::seed_from_u64(!seed);
    Table::uniform(rows, columns, seed, |row| L::at(row[0] + 0.5 * row[1] - random.random_range(-0.6..1.0)))
}

/// Overlapping labels with missing values, a column of few values, repeated rows and uneven weights.
pub fn messy<L: Label>(rows: usize, columns: usize, seed: u64) -> Table<L> {
    let mut table = noisy(rows, columns, seed);
    table.x.column_mut(1).mapv_inplace(|value| (3.0 * value).round());
    table.x.iter_mut().step_by(13).for_each(|value| *value = f32::NAN);
    table.weights = (0..rows).map(|row| 1.0 + (row % 3) as f32).collect();
    table.select((0..rows).map(|row| if row % 10 == 9 { row / 2 } else { row }))
}

impl<L: Label> Table<L> {
    /// Values from -1 to 1, labelled by `rule`.
    pub fn uniform(rows: usize, columns: usize, seed: u64, mut rule: impl FnMut(&[f32]) -> L) -> Self {
        let mut random = Xoshiro256PlusPlus::seed_from_u64(seed);
        let values: Vec<f32> = (0..rows * columns).map(|_| random.random_range(-1.0..1.0)).collect();
        let labels = values.chunks(columns).map(&mut rule).collect();
        Self { x: Array2::from_shape_vec((rows, columns), values).unwrap(), labels, weights: vec![1.0; rows] }
    }

    pub fn select(&self, rows: impl IntoIterator<Item = usize>) -> Self {
        let rows: Vec<usize> = rows.into_iter().collect();
        Self {
            x: self.x.select(Axis(0), &rows),
            labels: rows.iter().map(|&row| self.labels[row]).collect(),
            weights: rows.iter().map(|&row| self.weights[row]).collect(),
        }
    }

    pub fn numbers(&self) -> Vec<f32> {
        self.labels.iter().map(|label| label.number()).collect()
    }

    pub fn examples(&self) -> Examples {
        Examples::of(L::TARGET, self.x.clone(), self.numbers()).weighted(self.weights.clone())
    }

    pub fn fit(&self, settings: &Settings) -> Model {
        fit(settings, &self.examples(), SEED).unwrap()
    }

    pub fn predicted_by(&self, model: &Model) -> Vec<f32> {
        model.predict_rows(self.x.view())
    }

    pub fn skill(&self, model: &Model) -> f64 {
        self.skill_of(&self.predicted_by(model))
    }

    /// The MCC, or for numbers the share of their variance that is explained.
    pub fn skill_of(&self, predictions: &[f32]) -> f64 {
        let mut card = Scorecard::default();
        for (prediction, label) in predictions.chunks(L::TARGET.width()).zip(self.numbers()) {
            card.add(L::TARGET, L::TARGET.label(prediction).into(), label.into());
        }
        let variance = f64::from(Array1::from(self.numbers()).var(0.0));
        card.mcc().or(card.rmse().map(|rmse| 1.0 - rmse * rmse / variance)).unwrap()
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
        Kind::Boost => settings(kind, json!({"trees": 43, "leaves": 6, "feature_share": 0.8, "row_share": 0.8})),
        _ => Settings::new(kind),
    }
}

pub fn saved(model: &Model) -> Vec<u8> {
    postcard::to_vec(model).unwrap()
}

#[track_caller]
pub fn assert_close(found: &[f32], expected: &[f32], tolerance: f32) {
    assert_eq!(found.len(), expected.len());
    for (row, (found, expected)) in found.iter().zip(expected).enumerate() {
        assert!((found - expected).abs() <= tolerance, "row {row} is {found} and not {expected}");
    }
}
