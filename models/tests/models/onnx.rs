//! Exported files against ONNX Runtime. `python3` must have onnx, onnxruntime and numpy.

use std::{
    collections::BTreeMap,
    fs,
    path::Path,
    process::{self, Command},
    thread,
};

use mlflow_iot_models::{Kind, Model, Settings, onnx::Graph};
use ndarray::{Array2, Axis, array, concatenate, s};
use serde::Deserialize;
use serde_json::json;

use crate::table::{Table, assert_close, quick, settings};

const TOLERANCE: f32 = 1e-4;

#[derive(Debug, Deserialize)]
struct Run {
    input: String,
    metadata: BTreeMap<String, String>,
    outputs: BTreeMap<String, Vec<f32>>,
}

fn try_run(file: &[u8], x: &Array2<f32>) -> Result<Run, String> {
    let folder =
        Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("onnx-{}-{:?}", process::id(), thread::current().id()));
    fs::create_dir_all(&folder).unwrap();
    let [model, rows] = ["model.onnx", "rows.f32"].map(|name| folder.join(name));
    fs::write(&model, file).unwrap();
    fs::write(&rows, x.iter().flat_map(|value| value.to_le_bytes()).collect::<Vec<_>>()).unwrap();
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/run_onnx.py");
    let output = Command::new("python3").arg(script).arg(model).arg(x.ncols().to_string()).arg(rows).output();
    fs::remove_dir_all(folder).unwrap();
    let output = output.expect("python3 must be on the PATH");
    if output.status.success() {
        Ok(serde_json::from_slice(&output.stdout).unwrap())
    } else {
        Err(String::from_utf8_lossy(&output.stderr).into_owned())
    }
}

fn run(file: &[u8], x: &Array2<f32>) -> Run {
    try_run(file, x).unwrap_or_else(|error| panic!("{error}"))
}

/// Runs all the models in one file, since Python is slow to start.
#[track_caller]
fn assert_exported(models: &[Model], x: &Array2<f32>) {
    let mut graph = Graph::new();
    let features = graph.input("features", x.ncols());
    let name = |position: usize| format!("{}_{position}", models[position].kind());
    for (position, model) in models.iter().enumerate() {
        let probability = graph.model(model, &features);
        graph.output(&name(position), &probability);
    }
    let outputs = run(&graph.finish(), x).outputs;
    for (position, model) in models.iter().enumerate() {
        println!("{}", name(position));
        assert_close(&outputs[&name(position)], &model.probabilities(x.view()), TOLERANCE);
    }
}

/// Weighted and repeated rows, with every kind of missing value and a constant column.
fn awkward(rows: usize, seed: u64) -> Table {
    let mut table = Table::messy(rows, 6, seed);
    table.x.column_mut(0).mapv_inplace(|value| 600.0 + 200.0 * value);
    table.x.column_mut(4).fill(21.3);
    let missing = [f32::INFINITY, f32::NEG_INFINITY, f32::MAX, f32::MIN, f32::NAN];
    table.x.iter_mut().step_by(29).zip(missing.iter().cycle()).for_each(|(value, missing)| *value = *missing);
    table
}

fn every_kind(table: &Table) -> [Model; 7] {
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
        let run = run(&model.to_onnx(), &x);
        assert_eq!((&*run.input, &*run.metadata["kind"]), ("features", kind.name()));
        assert_close(&run.outputs["probability"], &model.probabilities(x.view()), TOLERANCE);
    }
}

/// On a grid many points are equally far away but for rounding, and on a finer one rows lie on the trees' thresholds.
#[test]
fn ties_fall_the_same_way() {
    for (columns, steps) in [(1, 10.0), (3, 3.0), (7, 1.0)] {
        let (mut table, mut unseen) = (Table::noisy(1500, 7, 1), Table::noisy(1000, 7, 2));
        table.x = table.x.slice(s![.., ..columns]).mapv(|value| (steps * value).round());
        unseen.x = unseen.x.slice(s![.., ..columns]).mapv(|value| (2.0 * steps * value).round() / 2.0);
        let mut models = every_kind(&table).to_vec();
        models.extend([1, 40, 5000].map(|k| table.fit(&settings(Kind::Knn, json!({"k": k})))));
        assert_exported(&models, &unseen.x);
    }
}

#[test]
fn an_svm_whose_large_terms_cancel_is_exported() {
    let mut table = Table::noisy(3000, 2, 1);
    table.x.mapv_inplace(|value| (4.0 * value).round());
    assert_exported(&[table.fit(&settings(Kind::Svm, json!({"c": 1000})))], &Table::noisy(200, 2, 2).x);
}

#[test]
fn models_that_saw_no_column_vary_are_exported() {
    let mut table = Table::noisy(100, 2, 1);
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
    let probability = graph.model(&Table::noisy(50, 3, 1).fit(&quick(Kind::Lr)), &narrow);
    graph.output("probability", &probability);
    let error = try_run(&graph.finish(), &array![[0.5]]).unwrap_err();
    assert!(error.contains("Reshape"), "{error}");
}

#[test]
fn a_lookup_rounds_down_and_stays_in_its_table() {
    let mut graph = Graph::new();
    let indices = graph.input("indices", 1);
    let entries = graph.lookup(&[10.0, 20.0, 30.0], &indices);
    graph.output("entries", &entries);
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
        let probability = graph.model(model, &features);
        let probability = graph.clip(&probability, 0.1, 0.9);
        let term = graph.node("Log", &[&probability]);
        sum = graph.node("Add", &[&sum, &term]);
    }
    let (blend, threshold) = (graph.node("Sigmoid", &[&sum]), graph.scalar(0.2));
    let predicted = graph.node("Greater", &[&blend, &threshold]);
    graph.output("blend", &blend);
    graph.output("predicted", &predicted);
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
