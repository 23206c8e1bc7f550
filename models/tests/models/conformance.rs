//! What every kind of model must do.

use mlflow_iot_models::{Error, Folds, Kind, Model, cross_validate, fit, validate_and_fit};
use ndarray::{ShapeBuilder, s};
use serde_json::json;

use crate::table::{Label, SEED, Table, assert_close, messy, noisy, quick, saved, separable, settings};

macro_rules! for_every_kind {
    ($checks:tt $binary:tt) => {
        for_every_kind!(@ $checks $binary lr Lr svm Svm knn Knn tree Tree forest Forest mlp Mlp boost Boost);
    };
    (@ $checks:tt $binary:tt $($module:ident $kind:ident)*) => {
        $(mod $module { for_every_kind!(@@ $kind $checks $binary); })*
    };
    (@@ $kind:ident [$($check:ident)*] [$($binary:ident)*]) => {
        $(#[test] fn $check() {
            for check in [super::$check::<bool>, super::$check::<u8>, super::$check::<f32>] {
                check(super::Kind::$kind);
            }
        })*
        $(#[test] fn $binary() { super::$binary(super::Kind::$kind) })*
    };
}

// The first list is checked for every target, and the second for the one that it is about.
for_every_kind!([
    learns_a_separable_problem
    gives_the_same_bits_on_one_and_two_threads
    ignores_the_order_of_the_rows
    predicts_one_row_as_it_does_many
    survives_saving_and_loading
    validates_with_models_that_never_saw_the_fold
    learns_nothing_from_a_constant_or_empty_column
    skips_rows_of_no_weight
    minds_only_the_ratios_of_weights
    takes_infinities_and_absent_columns_as_missing
    copes_with_extreme_scales
] [
    predicts_the_prior_when_no_column_varies
    needs_both_classes
    fits_two_rows
    follows_the_heavier_label
    never_predicts_a_class_that_it_has_not_seen
    predicts_a_number_in_any_unit
    predicts_a_number_that_never_changes
    follows_the_heavier_number
]);

/// Three classes have twice as much border as two.
fn expected_skill<L: Label>() -> f64 {
    if L::TARGET == u8::TARGET { 0.8 } else { 0.88 }
}

fn learns_a_separable_problem<L: Label>(kind: Kind) {
    let model = separable::<L>(600, 3, 1).fit(&quick(kind));
    assert_eq!((model.kind(), model.features()), (Some(kind), 3));
    let skill = separable::<L>(500, 3, 2).skill(&model);
    assert!(skill > expected_skill::<L>(), "{skill}");
}

fn gives_the_same_bits_on_one_and_two_threads<L: Label>(kind: Kind) {
    let (examples, unseen) = (messy::<L>(400, 5, 1).examples(), messy::<L>(4500, 5, 2));
    let [one, two] = [1, 2].map(|threads| {
        rayon::ThreadPoolBuilder::new().num_threads(threads).build().unwrap().install(|| {
            let (model, folds) = validate_and_fit(&quick(kind), &examples, &Folds::contiguous(400, 3), SEED).unwrap();
            (saved(&model), folds, unseen.predicted_by(&model))
        })
    });
    assert!(one == two);
}

fn ignores_the_order_of_the_rows<L: Label>(kind: Kind) {
    let table = messy::<L>(300, 5, 1);
    assert!(saved(&table.fit(&quick(kind))) == saved(&table.select((0..300).rev()).fit(&quick(kind))));
}

fn predicts_one_row_as_it_does_many<L: Label>(kind: Kind) {
    for columns in [2, 17, 150] {
        let (model, unseen) = (messy::<L>(200, columns, 1).fit(&quick(kind)), messy::<L>(101, columns, 2));
        let singly: Vec<f32> = unseen.x.rows().into_iter().flat_map(|row| model.predict_row(&row.to_vec())).collect();
        assert_eq!(singly, unseen.predicted_by(&model));

        let mut by_column = ndarray::Array2::zeros(unseen.x.dim().f());
        by_column.assign(&unseen.x);
        assert_eq!(singly, model.predict_rows(by_column.view()));
        assert!(model.predict_rows(unseen.x.slice(s![..0, ..])).is_empty());
    }
}

fn survives_saving_and_loading<L: Label>(kind: Kind) {
    let (model, unseen) = (messy::<L>(300, 5, 1).fit(&quick(kind)), messy::<L>(100, 5, 2));
    let from_postcard: Model = postcard::from_bytes(&saved(&model)).unwrap();
    let from_json: Model = serde_json::from_value(serde_json::to_value(&model).unwrap()).unwrap();
    for loaded in [from_postcard, from_json] {
        assert_eq!(loaded.kind(), Some(kind));
        assert_eq!(unseen.predicted_by(&loaded), unseen.predicted_by(&model));
    }
}

fn validates_with_models_that_never_saw_the_fold<L: Label>(kind: Kind) {
    let (table, folds) = (messy::<L>(300, 5, 1), Folds::at(&[70, 200], 300));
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

fn learns_nothing_from_a_constant_or_empty_column<L: Label>(kind: Kind) {
    for filling in [21.3, f32::NAN] {
        let (mut table, mut unseen) = (separable::<L>(400, 3, 1), separable::<L>(200, 3, 2));
        table.x.column_mut(2).fill(filling);
        let model = table.fit(&quick(kind));
        assert!(unseen.skill(&model) > expected_skill::<L>() - 0.03);

        let before = unseen.predicted_by(&model);
        unseen.x.column_mut(2).fill(1e4);
        assert_eq!(unseen.predicted_by(&model), before);
    }
}

fn predicts_the_prior_when_no_column_varies(kind: Kind) {
    let mut table = noisy::<bool>(400, 2, 1);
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
    let mut table = noisy::<bool>(30, 2, 1);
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

fn skips_rows_of_no_weight<L: Label>(kind: Kind) {
    let mut table = messy::<L>(300, 4, 1);
    table.weights[200..].fill(0.0);
    assert!(saved(&table.fit(&quick(kind))) == saved(&table.select(0..200).fit(&quick(kind))));
}

fn minds_only_the_ratios_of_weights<L: Label>(kind: Kind) {
    let mut table = messy::<L>(200, 4, 1);
    let before = saved(&table.fit(&quick(kind)));
    table.weights.iter_mut().for_each(|weight| *weight *= 1024.0);
    assert!(saved(&table.fit(&quick(kind))) == before);
}

fn follows_the_heavier_label(kind: Kind) {
    let truth = separable::<bool>(300, 2, 1);
    let mut table = truth.select((0..300).chain(0..300));
    table.labels[300..].iter_mut().for_each(|label| *label = !*label);
    for (weight, sign) in [(0.1, 1.0), (10.0, -1.0)] {
        table.weights[300..].fill(weight);
        let mcc = truth.skill(&table.fit(&quick(kind)));
        assert!(sign * mcc > 0.85, "{mcc}");
    }
}

fn takes_infinities_and_absent_columns_as_missing<L: Label>(kind: Kind) {
    let mut table = messy::<L>(200, 3, 1);
    let model = table.fit(&quick(kind));
    let expected = model.predict_row(&[0.3, f32::NAN, f32::NAN]);
    for row in [&[0.3][..], &[0.3, f32::INFINITY, f32::MIN], &[0.3, f32::MAX, f32::NEG_INFINITY, 5.0]] {
        assert_eq!(model.predict_row(row), expected);
    }
    table.x.mapv_inplace(|value| if value.is_nan() { f32::INFINITY } else { value });
    assert!(saved(&table.fit(&quick(kind))) == saved(&model));
}

fn copes_with_extreme_scales<L: Label>(kind: Kind) {
    let [table, unseen] = [1, 2].map(|seed| {
        let mut table = separable::<L>(400, 2, seed);
        table.x.column_mut(0).mapv_inplace(|value| value * 1e-30);
        table.x.column_mut(1).mapv_inplace(|value| value * 1e38);
        table
    });
    let skill = unseen.skill(&table.fit(&quick(kind)));
    assert!(skill > expected_skill::<L>(), "{skill}");
}

fn never_predicts_a_class_that_it_has_not_seen(kind: Kind) {
    let mut table = noisy::<u8>(300, 2, 1);
    table.labels.iter_mut().for_each(|label| *label = (*label).max(1));
    let model = table.fit(&quick(kind));
    for prediction in table.predicted_by(&model).chunks(3) {
        assert!(prediction[0] < 1e-6 && (prediction.iter().sum::<f32>() - 1.0).abs() < 1e-6, "{prediction:?}");
    }
}

fn predicts_a_number_in_any_unit(kind: Kind) {
    let table = messy::<f32>(200, 3, 1);
    for factor in [2_f32.powi(-100), 2_f32.powi(100)] {
        let scaled = Table { labels: table.labels.iter().map(|label| label * factor).collect(), ..table.clone() };
        let found: Vec<f32> = table.predicted_by(&scaled.fit(&quick(kind))).iter().map(|y| y / factor).collect();
        assert_eq!(found, table.predicted_by(&table.fit(&quick(kind))));
    }
}

fn predicts_a_number_that_never_changes(kind: Kind) {
    let mut table = messy::<f32>(50, 3, 1);
    table.labels.fill(21.3);
    assert_eq!(table.fit(&quick(kind)).predict_row(&[0.5, 9.0]), [21.3]);
    assert_eq!(fit(&quick(kind), &table.select(0..0).examples(), SEED).unwrap_err(), Error::NoRows);
}

fn follows_the_heavier_number(kind: Kind) {
    let truth = separable::<f32>(300, 2, 1);
    let mut table = truth.select((0..300).chain(0..300));
    table.labels[300..].fill(0.0);
    table.weights[300..].fill(0.01);
    // A forest's smallest leaves would often hold only a row's lighter copy.
    let settings = if kind == Kind::Forest { settings(kind, json!({"min_leaf": 10})) } else { quick(kind) };
    let skill = truth.skill(&table.fit(&settings));
    assert!(skill > 0.9, "{skill}");
}
