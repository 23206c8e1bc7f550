//! Each model against its definition, worked out slowly and in double precision.

use mlflow_iot_models::{Kind, Settings};
use ndarray::{Array1, Array2, Axis};
use serde_json::json;

use crate::table::{Table, assert_close, noisy, settings};

/// `x` in standard deviations from the means of `training`.
fn standardised(x: &Array2<f32>, training: &Array2<f32>) -> Array2<f64> {
    let training = training.mapv(f64::from);
    (x.mapv(f64::from) - training.mean_axis(Axis(0)).unwrap()) / training.std_axis(Axis(0), 0.0)
}

#[test]
fn knn_votes_as_a_search_of_every_row_does() {
    for (rows, columns, k) in [(1500, 2, 5), (700, 9, 1), (300, 40, 12), (7, 3, 50)] {
        let (mut table, unseen) = (noisy::<bool>(rows, columns, 1), noisy::<bool>(150, columns, 2));
        table.labels[..2].copy_from_slice(&[false, true]);
        let points = standardised(&table.x, &table.x);
        let vote = |query: ndarray::ArrayView1<f64>| {
            let distances = (&points - &query).pow2().sum_axis(Axis(1));
            let mut order: Vec<usize> = (0..rows).collect();
            order.sort_by(|&a, &b| distances[a].total_cmp(&distances[b]));
            order.iter().take(k).filter(|&&row| table.labels[row]).count() as f32 / k.min(rows) as f32
        };
        let expected: Vec<f32> = standardised(&unseen.x, &table.x).rows().into_iter().map(vote).collect();
        assert_close(&unseen.predicted_by(&table.fit(&settings(Kind::Knn, json!({"k": k})))), &expected, 1e-6);
    }
}

#[test]
fn knn_gives_a_repeated_row_a_seat_for_each_copy() {
    let x = ndarray::array![[0.0], [0.0], [0.0], [1.0], [2.0], [3.0], [4.0]];
    let table = Table { x, labels: (0..7).map(|row| row < 3).collect(), weights: vec![1.0; 7] };
    let model = table.fit(&Settings::new(Kind::Knn));
    assert_close(&[model.probability(&[0.0]), model.probability(&[4.0])], &[0.6, 0.2], 1e-6);
}

#[test]
fn knn_tilts_only_a_tie_towards_the_rarer_class() {
    // At 0 five rows fill the seats exactly, and at 1 ten compete for them. In both places 40% are of the rare class.
    for (common_rows, tie_favour, factor) in [(15, 9.0, 2.0), (45, 9.0, 3.0), (45, 2.0, 2.0), (45, 1.0, 1.0)] {
        for rare in [true, false] {
            let place = |row| [0, 5, 15].iter().rposition(|&first| row >= first).unwrap() as f32;
            let rows = 15 + common_rows;
            let labels = (0..rows).map(|row| (row < 15 && row % 5 < 2) == rare).collect();
            let x = Array2::from_shape_fn((rows, 1), |(row, _)| place(row));
            let table = Table { x, labels, weights: vec![1.0; rows] };
            let model = table.fit(&settings(Kind::Knn, json!({"tie_favour": tie_favour})));
            let found = [0.0, 1.0].map(|x| (model.probability(&[x]) - f32::from(!rare)).abs());
            assert_close(&found, &[0.4, 0.4 * factor / (0.4 * factor + 0.6)], 1e-6);
        }
    }
}

#[test]
fn lr_stops_where_the_penalised_loss_is_flat() {
    for c in [0.01, 1.0] {
        let table = noisy::<bool>(500, 7, 1);
        let model = table.fit(&settings(Kind::Lr, json!({"c": c})));
        let log_odds = |row: &Array1<f32>| {
            let probability = f64::from(model.probability(&row.to_vec()));
            (probability / (1.0 - probability)).ln()
        };
        let errors = table.predicted_by(&model).into_iter().zip(&table.labels);
        let errors: Array1<f64> = errors.map(|(probability, &label)| (probability - f32::from(label)).into()).collect();
        assert!(errors.mean().unwrap().abs() < 2e-4);

        let (points, centre) = (standardised(&table.x, &table.x), table.x.mean_axis(Axis(0)).unwrap());
        for column in 0..7 {
            let mut moved = centre.clone();
            moved[column] += table.x.column(column).std(0.0);
            let coefficient = log_odds(&moved) - log_odds(&centre);
            let slope = (points.column(column).dot(&errors) + coefficient / c) / 500.0;
            assert!(slope.abs() < 2e-4, "column {column} has slope {slope}");
        }
    }
}

/// Weights average 1, so the repeated table is matched by a `c` that is larger by the ratio of the two sizes.
#[test]
fn a_weight_acts_as_that_many_repeats() {
    let (mut weighted, unseen) = (noisy::<bool>(300, 3, 1), noisy::<bool>(100, 3, 2));
    let repeats: Vec<usize> = weighted.labels.iter().map(|&label| if label { 4 } else { 1 }).collect();
    let repeated = weighted.select((0..300).flat_map(|row| std::iter::repeat_n(row, repeats[row])));
    weighted.weights = repeats.iter().map(|&count| count as f32).collect();
    let c = repeated.labels.len() as f32 / 300.0;
    let stumps = json!({"trees": 10, "leaves": 2, "min_leaf": 1, "bins": 400});
    for (kind, with_weights, with_repeats, tolerance) in [
        (Kind::Lr, json!({"c": c}), json!({}), 2e-3),
        (Kind::Tree, json!({"depth": 2}), json!({"depth": 2}), 1e-5),
        (Kind::Boost, stumps.clone(), stumps, 1e-4),
    ] {
        let found = unseen.predicted_by(&weighted.fit(&settings(kind, with_weights)));
        assert_close(&found, &unseen.predicted_by(&repeated.fit(&settings(kind, with_repeats))), tolerance);
    }
}

#[test]
fn scaled_models_fill_a_missing_value_with_the_mean() {
    let table = noisy::<bool>(300, 2, 1);
    let mean = table.x.column(0).mean().unwrap();
    for kind in [Kind::Lr, Kind::Svm, Kind::Knn, Kind::Mlp] {
        let model = table.fit(&Settings::new(kind));
        assert_close(&[model.probability(&[f32::NAN, 0.4])], &[model.probability(&[mean, 0.4])], 1e-4);
    }
}

#[test]
fn mlp_takes_its_balance_off_the_log_odds_of_the_classes() {
    for (rare, balance) in [(true, 0.5_f32), (false, 0.5), (true, 1.0)] {
        let labels = (0..2000).map(|row| (row % 10 == 0) == rare).collect();
        let table = Table { x: Array2::zeros((2000, 1)), labels, weights: vec![1.0; 2000] };
        let probability = table.fit(&settings(Kind::Mlp, json!({"balance": balance}))).probability(&[0.0]);
        assert_close(&[(probability - f32::from(!rare)).abs()], &[1.0 / (1.0 + 9_f32.powf(1.0 - balance))], 0.03);
    }
}

#[test]
fn mlp_does_not_memorise_noise() {
    let table = noisy::<bool>(600, 30, 1);
    let model = table.fit(&Settings::new(Kind::Mlp));
    assert!(table.skill(&model) < 0.95);
    assert!(noisy::<bool>(1000, 30, 2).skill(&model) > 0.45);
}

#[test]
fn every_model_but_lr_learns_a_ring() {
    let ring = |rows, seed| Table::uniform(rows, 2, seed, |row| (0.4..0.85).contains(&row[0].hypot(row[1])));
    let (table, unseen) = (ring(1500, 1), ring(500, 2));
    for kind in Kind::ALL {
        let mcc = unseen.skill(&table.fit(&Settings::new(kind)));
        assert_eq!(mcc > 0.85, kind != Kind::Lr, "{kind} scores {mcc}");
    }
}
