//! Wrong examples and settings are refused with an error that names the fault.

use mlflow_iot_models::{Error, Examples, Folds, Kind, Settings, Target, cross_validate, fit};
use ndarray::Array2;
use serde_json::json;

use crate::table::{SEED, noisy, quick, saved, settings};

fn refusal(examples: &Examples) -> Error {
    fit(&Settings::new(Kind::Lr), examples, SEED).unwrap_err()
}

#[test]
fn examples_of_the_wrong_shape_are_refused() {
    let table = noisy::<bool>(10, 2, 1);
    let few_labels = Examples::new(table.x.clone(), vec![true; 9]);
    assert_eq!(refusal(&few_labels), Error::Length { what: "labels", rows: 10, found: 9 });
    assert_eq!(refusal(&table.examples().weighted(vec![])), Error::Length { what: "weights", rows: 10, found: 0 });
    assert_eq!(refusal(&Examples::new(Array2::zeros((10, 0)), table.labels)), Error::Features(0));
    assert_eq!(refusal(&Examples::new(Array2::zeros((0, 2)), vec![])), Error::OneClass);
}

#[test]
fn a_weight_that_is_negative_or_not_finite_is_refused() {
    let mut table = noisy::<bool>(10, 2, 1);
    for weight in [-1.0, f32::NAN, f32::INFINITY] {
        table.weights[4] = weight;
        assert!(matches!(refusal(&table.examples()), Error::Weight { row: 4, .. }));
    }
}

#[test]
fn a_label_that_its_target_does_not_allow_is_refused() {
    let examples = |target, label| Examples::of(target, Array2::zeros((2, 1)), vec![0.0, label]);
    for (target, label) in
        [(Target::Binary, 2.0), (Target::Classes(3), 3.0), (Target::Classes(3), 0.5), (Target::Number, f32::INFINITY)]
    {
        assert_eq!(refusal(&examples(target, label)), Error::Label { row: 1, label });
    }
    assert_eq!(refusal(&examples(Target::Classes(65), 1.0)), Error::Classes(65));
}

#[test]
fn folds_must_be_several_and_cover_the_table() {
    let examples = noisy::<bool>(10, 2, 1).examples();
    let refusal = |folds| cross_validate(&Settings::new(Kind::Lr), &examples, &folds, SEED).unwrap_err();
    assert_eq!(refusal(Folds::contiguous(10, 1)), Error::TooFewFolds);
    assert_eq!(refusal(Folds::contiguous(12, 3)), Error::Length { what: "folds", rows: 10, found: 12 });
}

#[test]
fn every_setting_has_a_range() {
    let examples = noisy::<bool>(10, 2, 1).examples();
    for kind in Kind::ALL {
        let defaults = serde_json::to_value(Settings::new(kind)).unwrap();
        for key in defaults[kind.name()].as_object().unwrap().keys() {
            let error = fit(&settings(kind, json!({key: 2_000_000})), &examples, SEED).unwrap_err();
            assert!(matches!(error, Error::Setting { name, .. } if name == key), "{error}");
        }
    }
    let error = settings(Kind::Knn, json!({"k": 0})).check().unwrap_err();
    assert_eq!(error.to_string(), "`k` of model `knn` is 0, but must be from 1 to 10000");
}

#[test]
fn unknown_names_are_refused() {
    for kind in Kind::ALL {
        assert_eq!(kind.to_string().parse(), Ok(kind));
        assert!(Settings::read(kind, json!({"tres": 3})).unwrap_err().to_string().contains("tres"));
    }
    assert_eq!("xgb".parse::<Kind>(), Err(Error::UnknownKind("xgb".into())));
}

#[test]
fn another_seed_gives_another_model() {
    let examples = noisy::<bool>(100, 4, 1).examples();
    for kind in [Kind::Forest, Kind::Mlp, Kind::Boost] {
        let [one, other] = [1, 2].map(|seed| saved(&fit(&quick(kind), &examples, seed).unwrap()));
        assert!(one != other, "{kind}");
    }
}

#[test]
fn the_manual_lists_every_default() {
    let manual = std::fs::read_to_string(concat!(env!("CARGO_MANIFEST_DIR"), "/../docs/models.md")).unwrap();
    for kind in Kind::ALL {
        let section = manual.split("\n### ").find(|section| section.starts_with(&format!("`{kind}`"))).unwrap();
        let defaults = serde_json::to_value(Settings::new(kind)).unwrap();
        for (key, value) in defaults[kind.name()].as_object().unwrap() {
            let value = value.as_f64().map_or("unset".into(), |number| (number as f32).to_string());
            assert!(section.contains(&format!("| `{key}` | {value} |")), "`{key}` of {kind} is {value}");
        }
    }
}
