//! Models that another program hands over.

use mlflow_iot_models::{Model, Portable, Target};
use serde_json::{Value, json};

use crate::onnx::assert_exported;
use crate::properties::{assert_predicts, damaged};
use crate::table::{assert_close, messy, saved};

fn network() -> Value {
    json!({"link": "softmax", "fill": [3.0, 0.0, 0.0], "mean": [1.0, 0.0, 0.0], "scale": [2.0, 1.0, 1.0], "layers": [
        {"weights": [[1.0, -1.0], [0.5, 0.0], [0.0, 0.0]], "biases": [0.0, 0.5], "activation": "relu"},
        {"weights": [[1.0, 0.0], [0.0, 2.0]], "biases": [0.0, 0.0]},
    ]})
}

fn stump() -> Value {
    json!({"base": [10.0], "trees": [{
        "left": [2, -1, -1], "right": [1, -1, -1], "feature": [1, -2, -2], "threshold": [0.1, 0.0, 0.0],
        "missing_left": [false, false, false], "value": [[0.0], [5.0], [-5.0]],
    }]})
}

fn import(form: Value, target: Target) -> Result<Model, String> {
    let portable: Portable = serde_json::from_value(form).map_err(|error| error.to_string())?;
    portable.check(3, target).map_err(|error| error.to_string())
}

#[test]
fn both_forms_predict_as_worked_out_by_hand_and_are_exported() {
    let models = [import(network(), Target::Classes(2)).unwrap(), import(stump(), Target::Number).unwrap()];
    assert_close(&models[0].predict_row(&[f32::NAN, 2.0]), &[0.880797, 0.119203], 1e-6);
    // The nearest `f32` to 0.1 lies above it.
    assert_eq!([0.1, 0.1_f32.next_down(), f32::NAN].map(|x| models[1].predict_row(&[0.0, x])[0]), [15.0, 5.0, 15.0]);
    assert_exported(&models, &messy::<bool>(100, 3, 1).x);
}

#[test]
fn a_fault_is_named() {
    let fault = |mut form: Value, pointer: &str, value: Value, target| {
        *form.pointer_mut(pointer).unwrap() = value;
        import(form, target).unwrap_err()
    };
    assert!(fault(stump(), "/trees/0/left/0", json!(0), Target::Number).contains("do not make a tree"));
    assert!(fault(stump(), "/trees/0/feature/0", json!(3), Target::Number).contains("node 0 reads no feature"));
    assert!(fault(network(), "/scale/0", json!(0), Target::Classes(2)).contains("a `scale` is 0"));
    assert!(fault(network(), "/fill", json!([1]), Target::Classes(2)).contains("`fill` has length 1, but needs 3"));
    assert!(import(network(), Target::Classes(3)).unwrap_err().contains("2 outputs, but needs 3"));
    assert!(import(network(), Target::Number).unwrap_err().contains("`link`"));
}

#[test]
fn a_form_with_any_one_field_damaged_is_refused_or_still_predicts() {
    for (form, target) in [(network(), Target::Classes(2)), (stump(), Target::Number)] {
        for model in damaged(&form).into_iter().filter_map(|form| import(form, target).ok()) {
            assert_predicts(&postcard::from_bytes(&saved(&model)).unwrap());
        }
    }
}
