//! A registered kind is validated, saved and served as a built-in one is.

use mlflow_iot_models::{Error, Examples, Folds, Kind, Model, OwnModel, Settings, Target, fit, validate_and_fit};
use ndarray::Array2;

use crate::table::{SEED, saved};

/// Predicts the largest label that it saw, plus the first feature.
const HIGHEST: OwnModel = OwnModel {
    name: "highest",
    fit: |examples, _| Ok(examples.labels().iter().copied().fold(0.0, f32::max).to_le_bytes().into()),
    load: |bytes| {
        let highest = f32::from_le_bytes(bytes.try_into()?);
        Ok(Box::new(move |row| vec![highest + row[0]]))
    },
};

fn examples(target: Target, labels: [f32; 4]) -> Examples {
    Examples::of(target, Array2::from_elem((4, 1), 0.5), labels.into())
}

#[test]
fn it_never_sees_the_fold_and_is_found_again_by_name() {
    let settings = Settings::new(HIGHEST.register().unwrap());
    assert_eq!(("highest".parse(), HIGHEST.register()), (Ok(settings.kind()), Err(Error::Taken("highest"))));
    let numbers = examples(Target::Number, [1.0, 2.0, 3.0, 4.0]);
    let (model, out_of_fold) = validate_and_fit(&settings, &numbers, &Folds::contiguous(4, 2), SEED).unwrap();
    assert_eq!(out_of_fold, [4.5, 4.5, 2.5, 2.5]);
    assert_eq!(postcard::from_bytes::<Model>(&saved(&model)).unwrap().predict_row(&[1.0]), [5.0]);
    assert_eq!(model.to_onnx(), Err(Error::NoOnnx(settings.kind())));

    let renamed = serde_json::to_string(&model).unwrap().replace("highest", "lowest");
    assert!(serde_json::from_str::<Model>(&renamed).unwrap_err().to_string().contains("no model named `lowest`"));
    let too_sure = fit(&settings, &examples(Target::Binary, [0.0, 1.0, 0.0, 1.0]), SEED).unwrap();
    assert_eq!([too_sure.predict_row(&[7.0]), too_sure.predict_row(&[])], [[1.0], [0.5]]);
}

#[test]
fn its_failure_is_reported_under_its_name() {
    let kind: Kind = OwnModel { name: "fussy", fit: |_, _| Err("too few rows".into()), ..HIGHEST }.register().unwrap();
    let error = fit(&Settings::new(kind), &examples(Target::Number, [1.0, 2.0, 3.0, 4.0]), SEED).unwrap_err();
    assert_eq!(error.to_string(), "model `fussy` failed: too few rows");
}
