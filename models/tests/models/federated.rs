//! Federated averaging against calculations on the pooled rows.

use mlflow_iot_models::federated::{Federation, Weights};
use mlflow_iot_models::{Error, Kind, Settings, Target};
use ndarray::{Array1, Axis, concatenate};
use serde_json::json;

use crate::table::{Label, SEED, Table, assert_close, messy, noisy, quick, separable, settings};

fn train<L: Label>(federation: &Federation, average: Option<&Weights>, parties: &[Table<L>]) -> Vec<Weights> {
    parties.iter().map(|party| federation.train(average, &party.examples(), SEED).unwrap().1).collect()
}

fn average(parts: &[Weights]) -> Weights {
    Weights::average(&Vec::from_iter(parts)).unwrap()
}

#[test]
fn an_average_has_the_moments_of_all_rows_together() {
    let mut parties = [messy::<bool>(400, 3, 1), messy(90, 3, 2), messy(31, 3, 3)];
    parties[1].x.mapv_inplace(|value| 1000.0 + 5.0 * value);
    parties[2].x.column_mut(0).fill(f32::NAN);
    let federation = Federation::new(Settings::new(Kind::Lr), 3, Target::Binary, SEED).unwrap();
    let pooled = concatenate(Axis(0), &parties.each_ref().map(|party| party.x.view())).unwrap();
    let average = average(&train(&federation, None, &parties));
    assert_eq!((average.examples, average.moments.len()), (521, 3));
    for (found, column) in average.moments.iter().zip(pooled.columns()) {
        let known: Array1<f64> = column.iter().filter(|value| !value.is_nan()).map(|&value| value.into()).collect();
        assert_eq!(found.count as usize, known.len());
        assert_close(&[found.mean, found.deviation], &[known.mean().unwrap() as f32, known.std(0.0) as f32], 1e-3);
    }
}

#[test]
fn a_feature_with_few_values_can_be_hidden() {
    let mut party = noisy::<bool>(50, 2, 1);
    party.x.column_mut(1).iter_mut().skip(1).for_each(|value| *value = f32::NAN);
    let federation = Federation::new(Settings::new(Kind::Lr), 2, Target::Binary, SEED).unwrap();
    let told = train(&federation, None, &[party]).remove(0).hiding(30);
    assert_eq!((told.moments[0].count, told.moments[1]), (50, Default::default()));
}

#[test]
fn the_parameters_of_lr_apply_to_features_as_the_average_scales_them() {
    let (mut other, own) = (noisy::<bool>(300, 4, 1), noisy::<bool>(200, 4, 2));
    other.x.mapv_inplace(|value| 7.0 + 3.0 * value);
    let federation = Federation::new(Settings::new(Kind::Lr), 4, Target::Binary, SEED).unwrap();
    let shared = average(&train(&federation, None, &[other, own.clone()]));
    let (model, Weights { parameters, .. }) = federation.train(Some(&shared), &own.examples(), SEED).unwrap();
    let predict = |row: ndarray::ArrayView1<f32>| {
        let term = |at: usize| parameters[1 + at] * (row[at] - shared.moments[at].mean) / shared.moments[at].deviation;
        1.0 / (1.0 + (-parameters[0] - (0..4).map(term).sum::<f32>()).exp())
    };
    assert_close(&own.predicted_by(&model), &Vec::from_iter(own.x.rows().into_iter().map(predict)), 1e-5);
}

/// Each party trains too briefly to get far in one round, so skill can only come through the average.
fn gains_over_rounds<L: Label>() {
    let (all, unseen) = (separable::<L>(450, 4, 1), separable::<L>(500, 4, 9));
    let parties = [0..150, 150..300, 300..450].map(|rows| all.select(rows));
    let brief = json!({"hidden": 20, "epochs": 1, "batch": 32});
    for settings in [settings(Kind::Lr, json!({"iterations": 1})), settings(Kind::Mlp, brief)] {
        let federation = Federation::new(settings.clone(), 4, L::TARGET, SEED).unwrap();
        let skill = |shared| unseen.skill(&federation.train(shared, &parties[0].examples(), SEED).unwrap().0);
        let last = (0..300).fold(None, |shared, _| Some(average(&train(&federation, shared.as_ref(), &parties))));
        let (alone, together) = (skill(None), skill(last.as_ref()));
        let central = unseen.skill(&all.fit(&quick(settings.kind())));
        assert!(together > alone && together > central - 0.06, "{settings:?}: {alone}, {together}, {central}");
    }
}

#[test]
fn both_models_learn_on_from_the_average_for_every_target() {
    gains_over_rounds::<bool>();
    gains_over_rounds::<u8>();
    gains_over_rounds::<f32>();
}

#[test]
fn other_models_and_other_shapes_are_refused() {
    let new = |kind, features| Federation::new(Settings::new(kind), features, Target::Binary, SEED);
    assert_eq!(new(Kind::Forest, 2).unwrap_err(), Error::NoWeights(Kind::Forest));
    let (party, network) = (noisy::<bool>(50, 2, 1), new(Kind::Mlp, 2).unwrap());
    let linear = train(&new(Kind::Lr, 2).unwrap(), None, std::slice::from_ref(&party));
    assert!(matches!(network.train(linear.first(), &party.examples(), SEED), Err(Error::Weights(_))));
    assert!(matches!(new(Kind::Lr, 3).unwrap().train(None, &party.examples(), SEED), Err(Error::Weights(_))));
}
