//! Exported files against ONNX Runtime. `python3` must have onnx, onnxruntime and numpy.

use std::collections::BTreeMap;

use mlflow_iot_models::{Kind, Model, Settings, onnx::Graph};
use ndarray::{Array2, Axis, array, concatenate, s};
use serde::Deserialize;
use serde_json::json;

use crate::python;
use crate::table::{Label, Table, assert_close, messy, noisy, quick, settings};

const TOLERANCE: f32 = 1e-4;

#[derive(Debug, Deserialize)]
struct Run {
    input: String,
    metadata: BTreeMap<String, String>,
    outputs: BTreeMap<String, Vec<f32>>,
}

fn try_run(file: &[u8], x: &Array2<f32>) -> Result<Run, String> {
    let rows: Vec<u32> = x.iter().map(|value| value.to_bits()).collect();
    python::ask("run_onnx.py", &json!({"file": file, "columns": x.ncols(), "bits": rows}))
}

fn run(file: &[u8], x: &Array2<f32>) -> Run {
    try_run(file, x).unwrap_or_else(|error| panic!("{error}"))
}

/// Runs all the models in one file, since Python is slow to start.
#[track_caller]
pub fn assert_exported(models: &[Model], x: &Array2<f32>) {
    let mut graph = Graph::new();
    let features = graph.input("features", x.ncols());
    let name = |position: usize| format!("{}_{position}", models[position].kind().map_or("imported", Kind::name));
    for (position, model) in models.iter().enumerate() {
        let probability = graph.model(model, &features).unwrap();
        graph.output(&name(position), &probability, model.target().width());
    }
    let outputs = run(&graph.finish(), x).outputs;
    for (position, model) in models.iter().enumerate() {
        println!("{}", name(position));
        let expected = model.predict_rows(x.view());
        let unit = expected.iter().fold(1.0, |unit: f32, value| unit.max(value.abs()));
        assert_close(&outputs[&name(position)], &expected, TOLERANCE * unit);
    }
}

/// Weighted and repeated rows, with every kind of missing value and a constant column.
fn awkward(rows: usize, seed: u64) -> Table {
    let mut table = messy::<bool>(rows, 6, seed);
    table.x.column_mut(0).mapv_inplace(|value| 600.0 + 200.0 * value);
    table.x.column_mut(4).fill(21.3);
    let missing = [f32::INFINITY, f32::NEG_INFINITY, f32::MAX, f32::MIN, f32::NAN];
    table.x.iter_mut().step_by(29).zip(missing.iter().cycle()).for_each(|(value, missing)| *value = *missing);
    table
}

fn every_kind(table: &Table<impl Label>) -> [Model; 7] {
    Kind::ALL.map(|kind| table.fit(&quick(kind)))
}

#[test]
fn every_kind_gives_its_own_probabilities() {
    let (table, mut unseen) = (awkward(600, 1), awkward(400, 2));
    for (row, value) in [f32::NAN, 0.0, 1e9, -1e30, f32::MAX.next_down()].into_iter().enumerate() {
        unseen.x.row_mut(row).fill(value);
    }
    let x = concatenate![Axis(0), table.x, unseen.x];
    for kind in Kind::ALL {
        let model = table.fit(&Settings::new(kind));
        let run = run(&model.to_onnx().unwrap(), &x);
        assert_eq!((&*run.input, &*run.metadata["kind"]), ("features", kind.name()));
        assert_close(&run.outputs["probability"], &model.predict_rows(x.view()), TOLERANCE);
    }
}

#[test]
fn every_kind_gives_its_own_classes_and_numbers() {
    let models = [every_kind(&messy::<u8>(400, 6, 1)), every_kind(&messy::<f32>(400, 6, 1))].concat();
    assert_exported(&models, &messy::<bool>(300, 6, 2).x);
    assert_eq!(run(&models[7].to_onnx().unwrap(), &Array2::zeros((2, 6))).outputs["value"].len(), 2);
}

/// On a grid many points are equally far away but for rounding, and on a finer one rows lie on the trees' thresholds.
#[test]
fn ties_fall_the_same_way() {
    for (columns, steps) in [(1, 10.0), (3, 3.0), (7, 1.0)] {
        let (mut table, mut unseen) = (noisy::<bool>(1500, 7, 1), noisy::<bool>(1000, 7, 2));
        table.x = table.x.slice(s![.., ..columns]).mapv(|value| (steps * value).round());
        unseen.x = unseen.x.slice(s![.., ..columns]).mapv(|value| (2.0 * steps * value).round() / 2.0);
        let mut models = every_kind(&table).to_vec();
        models.extend([1, 40, 5000].map(|k| table.fit(&settings(Kind::Knn, json!({"k": k})))));
        assert_exported(&models, &unseen.x);
    }
}

#[test]
fn an_svm_whose_large_terms_cancel_is_exported() {
    let mut table = noisy::<bool>(3000, 2, 1);
    table.x.mapv_inplace(|value| (4.0 * value).round());
    assert_exported(&[table.fit(&settings(Kind::Svm, json!({"c": 1000})))], &noisy::<bool>(200, 2, 2).x);
}

#[test]
fn models_that_saw_no_column_vary_are_exported() {
    let mut table = noisy::<bool>(100, 2, 1);
    table.x.fill(f32::NAN);
    assert_exported(&every_kind(&table), &array![[1.0, 2.0], [f32::NAN, 0.0]]);
}

#[test]
fn a_batch_may_hold_one_row_or_none() {
    let table = awkward(200, 1);
    for rows in [1, 0] {
        assert_exported(&every_kind(&table), &table.select(0..rows).x);
    }
}

#[test]
fn rows_of_another_width_are_refused() {
    let mut graph = Graph::new();
    let narrow = graph.input("features", 1);
    let probability = graph.model(&noisy::<bool>(50, 3, 1).fit(&quick(Kind::Lr)), &narrow).unwrap();
    graph.output("probability", &probability, 1);
    let error = try_run(&graph.finish(), &array![[0.5]]).unwrap_err();
    assert!(error.contains("Reshape"), "{error}");
}

#[test]
fn a_lookup_rounds_down_and_stays_in_its_table() {
    let mut graph = Graph::new();
    let indices = graph.input("indices", 1);
    let entries = graph.lookup(&[10.0, 20.0, 30.0], &indices);
    graph.output("entries", &entries, 1);
    let x = array![[0.0], [1.0], [1.9], [2.0], [3.0], [f32::INFINITY], [-1.0], [f32::NAN]];
    assert_eq!(run(&graph.finish(), &x).outputs["entries"], [10.0, 20.0, 20.0, 30.0, 30.0, 30.0, 10.0, 10.0]);
}

#[test]
fn models_and_a_table_compose_into_a_blend() {
    const OFFSETS: [f32; 3] = [-1.0, 0.25, 2.0];
    let table = awkward(300, 1);
    let mut x = awkward(200, 2).x;
    x.column_mut(5).iter_mut().enumerate().for_each(|(row, value)| *value = (row % 3) as f32);
    let models = [Kind::Knn, Kind::Svm, Kind::Boost].map(|kind| table.fit(&quick(kind)));

    let mut graph = Graph::new();
    let features = graph.input("rows", 6);
    let (last_column, zero) = (graph.constant(&[0.0, 0.0, 0.0, 0.0, 0.0, 1.0], &[1, 6]), graph.scalar(0.0));
    let is_last = graph.node("Greater", &[&last_column, &zero]);
    let (only_last, ones) = (graph.node("Where", &[&is_last, &features, &zero]), graph.constant(&[1.0; 6], &[6, 1]));
    let indices = graph.node("MatMul", &[&only_last, &ones]);
    let mut sum = graph.lookup(&OFFSETS, &indices);
    for model in &models {
        let probability = graph.model(model, &features).unwrap();
        let probability = graph.clip(&probability, 0.1, 0.9);
        let term = graph.node("Log", &[&probability]);
        sum = graph.node("Add", &[&sum, &term]);
    }
    let (blend, threshold) = (graph.node("Sigmoid", &[&sum]), graph.scalar(0.2));
    let predicted = graph.node("Greater", &[&blend, &threshold]);
    graph.output("blend", &blend, 1);
    graph.output("predicted", &predicted, 1);
    graph.metadata("house", "replaced");
    graph.metadata("house", "São João");
    let run = run(&graph.finish(), &x);

    let blend = |row: ndarray::ArrayView1<f32>| {
        let terms = models.iter().map(|model| model.probability(&row.to_vec()).clamp(0.1, 0.9).ln());
        1.0 / (1.0 + (-OFFSETS[row[5] as usize] - terms.sum::<f32>()).exp())
    };
    let expected: Vec<f32> = x.rows().into_iter().map(blend).collect();
    assert_close(&run.outputs["blend"], &expected, TOLERANCE);
    assert_eq!(run.outputs["predicted"], expected.iter().map(|&blend| f32::from(blend > 0.2)).collect::<Vec<_>>());
    assert_eq!(run.metadata, BTreeMap::from([("house".to_owned(), "São João".to_owned())]));
}
