//! Several classes and numbers against scikit-learn, which `python3` must have.

use std::collections::BTreeMap;

use mlflow_iot_models::{Kind, Settings, Target};
use rand::{RngExt, SeedableRng, rngs::Xoshiro256PlusPlus};
use serde_json::json;

use crate::python;
use crate::table::{Label, Table, assert_close, settings};

/// Every kind must score as well as its peer, and those that are `alike` predict the same within a tolerance.
fn compare<L: Label>(alike: &[(Kind, f32)]) {
    let [table, unseen] = [1, 2].map(|seed| {
        let mut random = Xoshiro256PlusPlus::seed_from_u64(!seed);
        let mut margin = |row: &[f32]| (2.0 * row[0]).sin() + row[1] * row[2] + random.random_range(-0.3..0.3);
        Table::uniform(1000, 5, seed, |row| L::at(margin(row)))
    });
    let question = json!({
        "is_number": L::TARGET == Target::Number,
        "x": table.x.as_slice(), "labels": table.numbers(), "unseen": unseen.x.as_slice(), "truth": unseen.numbers(),
    });
    let peers: BTreeMap<String, (Vec<f32>, f64)> = python::ask("ask_sklearn.py", &question).unwrap();
    for kind in Kind::ALL {
        let settings = if kind == Kind::Tree { settings(kind, json!({"min_leaf": 10})) } else { Settings::new(kind) };
        let (found, (expected, skill)) = (unseen.predicted_by(&table.fit(&settings)), &peers[kind.name()]);
        println!("{kind}: {:.3} against {skill:.3}", unseen.skill_of(&found));
        assert!((unseen.skill_of(expected) - skill).abs() < 1e-5, "the metrics differ");
        assert!(unseen.skill_of(&found) > skill - 0.02);
        if let Some((_, tolerance)) = alike.iter().find(|(alike, _)| *alike == kind) {
            assert_close(&found, expected, *tolerance);
        }
    }
}

/// The labels have a standard deviation of about 170.
#[test]
fn numbers_are_predicted_as_scikit_learn_predicts_them() {
    compare::<f32>(&[(Kind::Lr, 0.1), (Kind::Svm, 3.0), (Kind::Knn, 0.001), (Kind::Tree, 0.001)]);
}

#[test]
fn classes_are_predicted_as_scikit_learn_predicts_them() {
    compare::<u8>(&[(Kind::Lr, 0.003), (Kind::Knn, 1e-6)]);
}
