use std::sync::LazyLock;

use mlflow_iot_models::{Confusion, Folds, Kind, Model, Target, fit};
use ndarray::{Array1, Array2};
use proptest::{collection::vec, prelude::*, sample::Index, test_runner::RngSeed};
use serde_json::{Value, json};

use crate::table::{Label, SEED, Table, messy, quick, saved, settings};

/// A small model of each kind, so that damage often hits its structure and not only its numbers.
fn small<L: Label>(kind: Kind) -> Model {
    let limits = match kind {
        Kind::Forest => json!({"trees": 3}),
        Kind::Boost => json!({"trees": 3, "min_leaf": 2}),
        Kind::Mlp => json!({"hidden": 4}),
        _ => json!({}),
    };
    messy::<L>(20, 3, 1).fit(&settings(kind, limits))
}

static MODELS: LazyLock<Vec<Model>> =
    LazyLock::new(|| [&Kind::ALL.map(small::<bool>)[..], &[small::<u8>(Kind::Tree), small::<f32>(Kind::Lr)]].concat());

pub fn assert_predicts(model: &Model) {
    let mut predictions = messy::<bool>(19, 3, 2).predicted_by(model);
    predictions.extend(model.predict_row(&[1e30, f32::NAN]));
    assert_eq!(predictions.len(), 20 * model.target().width());
    let range = if model.target() == Target::Number { f32::MIN..=f32::MAX } else { 0.0..=1.0 };
    assert!(predictions.iter().all(|prediction| range.contains(prediction)), "{predictions:?}");
}

/// Every tree that differs from `value` in one number or by one shortened list.
pub fn damaged(value: &Value) -> Vec<Value> {
    let with = |change: &dyn Fn(&mut Value)| {
        let mut copy = value.clone();
        change(&mut copy);
        copy
    };
    match value {
        Value::Number(number) if number.is_f64() => vec![json!(0.0), json!(-3e38), json!(1e39)],
        Value::Number(_) => [0, 1, 2, 7, 1_000_000, u32::MAX.into(), u64::MAX].map(Value::from).into(),
        Value::Array(items) => {
            let inner =
                items.iter().enumerate().flat_map(|(at, item)| damaged(item).into_iter().map(move |to| (at, to)));
            let shorter = [json!([]), json!(items[..items.len().saturating_sub(1)])];
            inner.map(|(at, to)| with(&|copy| copy[at] = to.clone())).chain(shorter).collect()
        }
        Value::Object(fields) => {
            let inner = fields.iter().flat_map(|(key, field)| damaged(field).into_iter().map(move |to| (key, to)));
            inner.map(|(key, to)| with(&|copy| copy[key] = to.clone())).collect()
        }
        _ => Vec::new(),
    }
}

#[test]
fn a_model_with_any_one_field_damaged_is_refused_or_still_predicts() {
    for model in &*MODELS {
        let mut refusals = 0;
        for value in damaged(&serde_json::to_value(model).unwrap()) {
            match serde_json::from_value(value) {
                Ok(loaded) => assert_predicts(&loaded),
                Err(error) => refusals += usize::from(error.to_string().contains("is damaged")),
            }
        }
        assert!(refusals > 0, "{:?}", model.kind());
    }
}

#[test]
fn a_model_that_is_cut_short_is_refused() {
    for bytes in MODELS.iter().map(saved) {
        assert!((0..bytes.len()).all(|length| postcard::from_bytes::<Model>(&bytes[..length]).is_err()));
    }
}

fn awkward_value() -> impl Strategy<Value = f32> {
    prop_oneof![proptest::num::f32::ANY, (-2..3).prop_map(|whole| whole as f32), Just(f32::MAX.next_down())]
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(SEED), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn a_model_with_damaged_bytes_is_refused_or_still_predicts(changes in vec(any::<(Index, u8)>(), 1..4)) {
        for mut bytes in MODELS.iter().map(saved) {
            for (at, byte) in &changes {
                *at.get_mut(&mut bytes) = *byte;
            }
            if let Ok(loaded) = postcard::from_bytes(&bytes) {
                assert_predicts(&loaded);
            }
        }
    }

    #[test]
    fn any_values_and_weights_give_a_model_that_loads(
        rows in vec((prop::array::uniform3(awkward_value()), any::<bool>(), -30..30), 2..50),
    ) {
        let mut table = Table {
            x: Array2::from(rows.iter().map(|row| row.0).collect::<Vec<_>>()),
            labels: rows.iter().map(|row| row.1).collect(),
            weights: rows.iter().map(|row| 10_f32.powi(row.2)).collect(),
        };
        table.labels[..2].copy_from_slice(&[false, true]);
        for kind in Kind::ALL {
            let model = fit(&quick(kind), &table.examples(), SEED).unwrap();
            assert_predicts(&postcard::from_bytes(&saved(&model)).unwrap());
        }
    }

    #[test]
    fn any_numbers_give_a_model_that_loads(rows in vec((awkward_value(), awkward_value(), -30..30), 1..30)) {
        let table = Table {
            x: Array2::from(rows.iter().map(|row| [row.0]).collect::<Vec<_>>()),
            labels: rows.iter().map(|row| if row.1.abs() < f32::MAX { row.1 } else { 0.0 }).collect(),
            weights: rows.iter().map(|row| 10_f32.powi(row.2)).collect(),
        };
        for kind in Kind::ALL {
            assert_predicts(&postcard::from_bytes(&saved(&table.fit(&quick(kind)))).unwrap());
        }
    }

    #[test]
    fn scores_match_their_definitions(pairs in vec(any::<(bool, bool)>(), 1..30), cut: Index) {
        let [mut confusion, mut rest] = [Confusion::default(); 2];
        let (head, tail) = pairs.split_at(cut.index(pairs.len()));
        head.iter().for_each(|&(predicted, label)| confusion.add(predicted, label));
        tail.iter().for_each(|&(predicted, label)| rest.add(predicted, label));
        confusion += rest;

        let predicted: Array1<f64> = pairs.iter().map(|pair| pair.0.into()).collect();
        let labels: Array1<f64> = pairs.iter().map(|pair| pair.1.into()).collect();
        let covariance = (&predicted - predicted.mean().unwrap()).dot(&labels) / pairs.len() as f64;
        let defined = |score: f64| if score.is_finite() { score } else { 0.0 };
        prop_assert!((confusion.mcc() - defined(covariance / (predicted.std(0.0) * labels.std(0.0)))).abs() < 1e-9);
        prop_assert_eq!(confusion.precision(), defined(predicted.dot(&labels) / predicted.sum()));
        prop_assert_eq!(confusion.recall(), defined(predicted.dot(&labels) / labels.sum()));
        prop_assert_eq!(confusion.total(), pairs.len() as u64);
    }

    #[test]
    fn contiguous_folds_are_even_with_spare_rows_first(rows in 0..60_usize, k in 0..12_usize) {
        let folds = Folds::contiguous(rows, k);
        prop_assert!(folds.ranges().flatten().eq(0..rows));
        let dealt = (0..k.max(1).min(rows)).map(|fold| (fold..rows).step_by(k.max(1)).count());
        prop_assert!(folds.ranges().map(|fold| fold.len()).eq(dealt));
    }

    #[test]
    fn folds_start_at_exactly_the_cuts_inside_the_table(rows in 0..30_usize, cuts in vec(0..40_usize, 0..8)) {
        let folds = Folds::at(&cuts, rows);
        prop_assert!(folds.ranges().flatten().eq(0..rows));
        let starts = (0..rows).filter(|row| *row == 0 || cuts.contains(row));
        prop_assert!(folds.ranges().map(|fold| fold.start).eq(starts));
    }
}
