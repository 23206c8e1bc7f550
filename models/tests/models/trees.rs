//! The tree learner against an exhaustive search, and its limits on growth.

use std::collections::BTreeMap;

use mlflow_iot_models::{Kind, Settings};
use serde_json::json;

use crate::table::{Table, assert_close, messy, noisy, quick, settings};

/// Gives each row the target per weight of its side of the best split, trying every cut with missing values both ways.
fn best_stump(table: &Table, sums: &[[f64; 2]], l2: f64) -> Vec<f64> {
    let mut best = (f64::MIN, Vec::new());
    for column in table.x.columns() {
        for (&cut, missing_above) in column.iter().flat_map(|cut| [(cut, false), (cut, true)]) {
            let side = |value: f32| usize::from(if value.is_nan() { missing_above } else { value > cut });
            let mut sides = [[0.0, l2]; 2];
            for (&value, [target, weight]) in column.iter().zip(sums) {
                sides[side(value)][0] += target;
                sides[side(value)][1] += weight;
            }
            let worth: f64 = sides.iter().map(|[target, weight]| target * target / weight).sum();
            if worth > best.0 {
                best = (worth, column.iter().map(|&value| sides[side(value)][0] / sides[side(value)][1]).collect());
            }
        }
    }
    best.1
}

/// Weights that average 1 and that leave no two cuts equally good.
fn untied(mut table: Table) -> Table {
    let weights: Vec<f32> = (0..table.labels.len()).map(|row| (row as f32 + 2.0).sqrt()).collect();
    let mean = weights.iter().sum::<f32>() / weights.len() as f32;
    table.weights = weights.iter().map(|weight| weight / mean).collect();
    table
}

#[test]
fn a_tree_takes_the_split_of_least_gini_impurity() {
    for (seed, rows) in (0..).zip([12, 16, 17, 40, 64, 65, 200, 300]) {
        for mut table in [noisy::<bool>(rows, 11, seed), messy::<bool>(rows, 11, seed)].map(untied) {
            table.labels[..4].copy_from_slice(&[false, true, true, false]);
            let sums = table.labels.iter().zip(&table.weights);
            let sums: Vec<_> =
                sums.map(|(&label, &weight)| [f32::from(label) * weight, weight].map(f64::from)).collect();
            let expected: Vec<f32> = best_stump(&table, &sums, 0.0).into_iter().map(|share| share as f32).collect();
            assert_close(&table.predicted_by(&table.fit(&settings(Kind::Tree, json!({"depth": 1})))), &expected, 1e-5);
        }
    }
}

#[test]
fn boosting_takes_newton_steps() {
    let mut table = untied(messy::<bool>(150, 9, 1));
    // The two columns that matter then fall in different passes over the rows.
    table.x.invert_axis(ndarray::Axis(1));
    let rows =
        || table.labels.iter().zip(&table.weights).map(|(&label, &weight)| (f64::from(label), f64::from(weight)));
    let share = rows().map(|(label, weight)| label * weight).sum::<f64>() / 150.0;
    let mut probabilities = vec![share; 150];
    for _ in 0..6 {
        let sums =
            rows().zip(&probabilities).map(|((label, weight), p)| [weight * (label - p), weight * p * (1.0 - p)]);
        let steps = best_stump(&table, &sums.collect::<Vec<_>>(), 2.0);
        for (p, step) in probabilities.iter_mut().zip(steps) {
            *p = 1.0 / (1.0 + (1.0 - *p) / *p * (-0.5 * step).exp());
        }
    }
    let stumps = json!({"trees": 6, "leaves": 2, "learning_rate": 0.5, "l2": 2, "min_leaf": 1, "bins": 200});
    let expected: Vec<f32> = probabilities.into_iter().map(|p| p as f32).collect();
    assert_close(&table.predicted_by(&table.fit(&settings(Kind::Boost, stumps))), &expected, 1e-4);
}

#[test]
fn an_unlimited_tree_recalls_every_training_row() {
    let mut table = noisy::<bool>(1000, 6, 1);
    table.x.iter_mut().step_by(5).for_each(|value| *value = f32::NAN);
    assert_eq!(table.skill(&table.fit(&Settings::new(Kind::Tree))), 1.0);
}

#[test]
fn trees_learn_from_a_value_being_missing() {
    let mut table = Table::uniform(400, 2, 1, |row| row[0].abs() < 0.3);
    table.x.column_mut(0).mapv_inplace(|value| if value.abs() < 0.3 { f32::NAN } else { value });
    for kind in [Kind::Tree, Kind::Forest, Kind::Boost] {
        let model = table.fit(&quick(kind));
        assert!(model.probability(&[f32::NAN, 0.0]) > 0.8 && model.probability(&[0.0, 0.0]) < 0.2, "{kind}");
    }
}

#[test]
fn an_unforeseen_missing_value_follows_most_rows() {
    for (cut, expected) in [(-0.5, 1.0), (0.5, 0.0)] {
        let model = Table::uniform(100, 1, 1, |row| row[0] > cut).fit(&Settings::new(Kind::Tree));
        assert_eq!(model.probability(&[f32::NAN]), expected);
    }
}

/// How many training rows end in each leaf of a lone tree, where leaves are told apart by their values.
fn leaf_sizes(kind: Kind, limits: serde_json::Value) -> Vec<usize> {
    let table = untied(Table::uniform(600, 3, 1, |row| (1e4 * row[0]).sin() > 0.0));
    let mut sizes = BTreeMap::new();
    for probability in table.predicted_by(&table.fit(&settings(kind, limits))) {
        *sizes.entry(probability.to_bits()).or_default() += 1;
    }
    sizes.into_values().collect()
}

#[test]
fn growth_stops_at_each_limit() {
    assert_eq!(leaf_sizes(Kind::Tree, json!({"depth": 2, "min_leaf": 100})).len(), 4);
    assert_eq!(leaf_sizes(Kind::Tree, json!({"bins": 2})).len(), 8);
    assert_eq!(leaf_sizes(Kind::Boost, json!({"trees": 1, "leaves": 7})).len(), 7);
    assert_eq!(leaf_sizes(Kind::Boost, json!({"trees": 1, "depth": 1})).len(), 2);
    for (kind, limits) in [(Kind::Tree, json!({"min_leaf": 30})), (Kind::Boost, json!({"trees": 1, "min_leaf": 30}))] {
        let smallest = leaf_sizes(kind, limits).into_iter().min().unwrap();
        assert!((30..40).contains(&smallest), "{kind} has a leaf of {smallest}");
    }
}
