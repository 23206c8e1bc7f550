//! The whole command with one more model, `centroid`, which pipelines and `train --model` can then name.

use mlflow_iot::models::{Examples, Fallible, OwnModel, Predict, Target};

/// Finds the mean of the absent rows and that of the present ones. A missing value counts as 0.
fn fit(examples: &Examples, _seed: u64) -> Fallible<Vec<u8>> {
    if examples.target() != Target::Binary {
        return Err("it only predicts presence".into());
    }
    let (x, mut means) = (examples.x().mapv(|value| if value.is_nan() { 0.0 } else { value }), Vec::new());
    for class in [0.0, 1.0] {
        let rows = examples.labels().iter().zip(examples.weights());
        let weights = ndarray::Array1::from_iter(rows.map(|(label, weight)| weight * f32::from(*label == class)));
        means.push((weights.dot(&x) / weights.sum()).to_vec());
    }
    Ok(serde_json::to_vec(&means)?)
}

/// A row is the likelier to be present, the nearer it lies to that mean.
fn load(bytes: &[u8]) -> Fallible<Predict> {
    let means: [Vec<f32>; 2] = serde_json::from_slice(bytes)?;
    Ok(Box::new(move |row| {
        let square = |(value, mean): (&f32, &f32)| if value.is_nan() { 0.0 } else { (value - mean).powi(2) };
        let [absent, present] = means.each_ref().map(|mean| row.iter().zip(mean).map(square).sum::<f32>());
        vec![absent / (absent + present)]
    }))
}

fn main() -> std::process::ExitCode {
    OwnModel { name: "centroid", fit, load }.register().expect("no built-in model has this name");
    mlflow_iot::main(&mlflow_iot::registry())
}
