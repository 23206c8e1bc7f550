//! What every kind of model must do.

use mlflow_iot_models::{Error, Folds, Kind, Model, cross_validate, fit, validate_and_fit};
use ndarray::{ShapeBuilder, s};
use serde_json::json;

use crate::table::{SEED, Table, assert_close, quick, saved, settings};

macro_rules! for_every_kind {
    ($($check:ident),* $(,)?) => {
        for_every_kind!(@ [$($check)*] lr Lr svm Svm knn Knn tree Tree forest Forest mlp Mlp boost Boost);
    };
    (@ $checks:tt $($module:ident $kind:ident)*) => {
        $(mod $module { for_every_kind!(@@ $kind $checks); })*
    };
    (@@ $kind:ident [$($check:ident)*]) => {
        $(#[test] fn $check() { super::$check(super::Kind::$kind) })*
    };
}

for_every_kind!(
    learns_a_separable_problem,
    gives_the_same_bits_on_one_and_two_threads,
    ignores_the_order_of_the_rows,
    predicts_one_row_as_it_does_many,
    survives_saving_and_loading,
    validates_with_models_that_never_saw_the_fold,
    learns_nothing_from_a_constant_or_empty_column,
    predicts_the_prior_when_no_column_varies,
    needs_both_classes,
    fits_two_rows,
    skips_rows_of_no_weight,
    minds_only_the_ratios_of_weights,
    follows_the_heavier_label,
    takes_infinities_and_absent_columns_as_missing,
    copes_with_extreme_scales,
);

fn learns_a_separable_problem(kind: Kind) {
    let model = Table::separable(600, 3, 1).fit(&quick(kind));
    assert_eq!((model.kind(), model.features()), (kind, 3));
    let mcc = Table::separable(500, 3, 2).mcc(&model);
    assert!(mcc > 0.88, "{mcc}");
}

fn gives_the_same_bits_on_one_and_two_threads(kind: Kind) {
    let (examples, unseen) = (Table::messy(400, 5, 1).examples(), Table::messy(4500, 5, 2));
    let [one, two] = [1, 2].map(|threads| {
        rayon::ThreadPoolBuilder::new().num_threads(threads).build().unwrap().install(|| {
            let (model, folds) = validate_and_fit(&quick(kind), &examples, &Folds::contiguous(400, 3), SEED).unwrap();
            (saved(&model), folds, unseen.predicted_by(&model))
        })
    });
    assert!(one == two);
}

fn ignores_the_order_of_the_rows(kind: Kind) {
    let table = Table::messy(300, 5, 1);
    assert!(saved(&table.fit(&quick(kind))) == saved(&table.select((0..300).rev()).fit(&quick(kind))));
}

fn predicts_one_row_as_it_does_many(kind: Kind) {
    for columns in [2, 17, 150] {
        let (model, unseen) = (Table::messy(200, columns, 1).fit(&quick(kind)), Table::messy(101, columns, 2));
        let singly: Vec<f32> = unseen.x.rows().into_iter().map(|row| model.probability(&row.to_vec())).collect();
        assert_eq!(singly, unseen.predicted_by(&model));

        let mut by_column = ndarray::Array2::zeros(unseen.x.dim().f());
        by_column.assign(&unseen.x);
        assert_eq!(singly, model.probabilities(by_column.view()));
        assert!(model.probabilities(unseen.x.slice(s![..0, ..])).is_empty());
    }
}

fn survives_saving_and_loading(kind: Kind) {
    let (model, unseen) = (Table::messy(300, 5, 1).fit(&quick(kind)), Table::messy(100, 5, 2));
    let from_postcard: Model = postcard::from_bytes(&saved(&model)).unwrap();
    let from_json: Model = serde_json::from_value(serde_json::to_value(&model).unwrap()).unwrap();
    for loaded in [from_postcard, from_json] {
        assert_eq!(loaded.kind(), kind);
        assert_eq!(unseen.predicted_by(&loaded), unseen.predicted_by(&model));
    }
}

fn validates_with_models_that_never_saw_the_fold(kind: Kind) {
    let (table, folds) = (Table::messy(300, 5, 1), Folds::at(&[70, 200], 300));
    let by_hand = folds.ranges().flat_map(|fold| {
        let model = table.select((0..300).filter(|row| !fold.contains(row))).fit(&quick(kind));
        table.select(fold).predicted_by(&model)
    });
    let by_hand: Vec<f32> = by_hand.collect();
    assert_eq!(cross_validate(&quick(kind), &table.examples(), &folds, SEED).unwrap(), by_hand);

    let (model, out_of_fold) = validate_and_fit(&quick(kind), &table.examples(), &folds, SEED).unwrap();
    assert_eq!(out_of_fold, by_hand);
    assert!(saved(&model) == saved(&table.fit(&quick(kind))));
}

fn learns_nothing_from_a_constant_or_empty_column(kind: Kind) {
    for filling in [21.3, f32::NAN] {
        let (mut table, mut unseen) = (Table::separable(400, 3, 1), Table::separable(200, 3, 2));
        table.x.column_mut(2).fill(filling);
        let model = table.fit(&quick(kind));
        assert!(unseen.mcc(&model) > 0.85);

        let before = unseen.predicted_by(&model);
        unseen.x.column_mut(2).fill(1e4);
        assert_eq!(unseen.predicted_by(&model), before);
    }
}

fn predicts_the_prior_when_no_column_varies(kind: Kind) {
    let mut table = Table::noisy(400, 2, 1);
    table.x.fill(f32::NAN);
    table.labels = (0..400).map(|row| row % 4 == 0).collect();
    let settings = match kind {
        Kind::Knn => settings(kind, json!({"tie_favour": 1})),
        Kind::Mlp => settings(kind, json!({"hidden": 20, "batch": 32, "balance": 0})),
        _ => quick(kind),
    };
    // The SVM's probability is only a squashed margin.
    let tolerance = if kind == Kind::Svm { 0.24 } else { 0.03 };
    assert_close(&[table.fit(&settings).probability(&[1.0, 2.0])], &[0.25], tolerance);
}

fn needs_both_classes(kind: Kind) {
    let mut table = Table::noisy(30, 2, 1);
    for label in [false, true] {
        table.labels.fill(label);
        assert_eq!(fit(&quick(kind), &table.examples(), SEED).unwrap_err(), Error::OneClass);

        table.labels[0] = !label;
        let out_of_fold = cross_validate(&quick(kind), &table.examples(), &Folds::contiguous(30, 3), SEED).unwrap();
        assert_eq!(out_of_fold[..10], [f32::from(label); 10]);
    }
}

fn fits_two_rows(kind: Kind) {
    let table = Table { x: ndarray::array![[0.0], [1.0]], labels: vec![false, true], weights: vec![1.0; 2] };
    let model = table.fit(&quick(kind));
    assert!(model.probability(&[0.0]) <= model.probability(&[1.0]));
}

fn skips_rows_of_no_weight(kind: Kind) {
    let mut table = Table::messy(300, 4, 1);
    table.weights[200..].fill(0.0);
    assert!(saved(&table.fit(&quick(kind))) == saved(&table.select(0..200).fit(&quick(kind))));
}

fn minds_only_the_ratios_of_weights(kind: Kind) {
    let mut table = Table::messy(200, 4, 1);
    let before = saved(&table.fit(&quick(kind)));
    table.weights.iter_mut().for_each(|weight| *weight *= 1024.0);
    assert!(saved(&table.fit(&quick(kind))) == before);
}

fn follows_the_heavier_label(kind: Kind) {
    let truth = Table::separable(300, 2, 1);
    let mut table = truth.select((0..300).chain(0..300));
    table.labels[300..].iter_mut().for_each(|label| *label = !*label);
    for (weight, sign) in [(0.1, 1.0), (10.0, -1.0)] {
        table.weights[300..].fill(weight);
        let mcc = truth.mcc(&table.fit(&quick(kind)));
        assert!(sign * mcc > 0.85, "{mcc}");
    }
}

fn takes_infinities_and_absent_columns_as_missing(kind: Kind) {
    let mut table = Table::messy(200, 3, 1);
    let model = table.fit(&quick(kind));
    let expected = model.probability(&[0.3, f32::NAN, f32::NAN]);
    for row in [&[0.3][..], &[0.3, f32::INFINITY, f32::MIN], &[0.3, f32::MAX, f32::NEG_INFINITY, 5.0]] {
        assert_eq!(model.probability(row), expected);
    }
    table.x.mapv_inplace(|value| if value.is_nan() { f32::INFINITY } else { value });
    assert!(saved(&table.fit(&quick(kind))) == saved(&model));
}

fn copes_with_extreme_scales(kind: Kind) {
    let [table, unseen] = [1, 2].map(|seed| {
        let mut table = Table::separable(400, 2, seed);
        table.x.column_mut(0).mapv_inplace(|value| value * 1e-30);
        table.x.column_mut(1).mapv_inplace(|value| value * 1e38);
        table
    });
    let mcc = unseen.mcc(&table.fit(&quick(kind)));
    assert!(mcc > 0.88, "{mcc}");
}
