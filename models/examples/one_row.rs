//! For benches/rivals.py: trains each model on a table, writes it as ONNX, and times the prediction of single rows.
//!
//! Its arguments are a file of little-endian `f32`, in which each row ends with its label, the number of features, and
//! a folder. It prints a line for each model: its name, and the microseconds per row.
#![allow(clippy::disallowed_methods, clippy::disallowed_types, reason = "it reads the clock to time the models")]

use std::hint::black_box;
use std::path::Path;
use std::time::Instant;

use mlflow_iot_models::{Examples, Kind, Settings, fit};
use ndarray::{Array2, s};

const ROWS: usize = 2000;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let [_, file, features, folder] = &std::env::args().collect::<Vec<_>>()[..] else {
        return Err("give a file, its number of features, and a folder".into());
    };
    let (cells, features): (Vec<_>, usize) =
        (std::fs::read(file)?.as_chunks().0.iter().copied().map(f32::from_le_bytes).collect(), features.parse()?);
    let table = Array2::from_shape_vec((cells.len() / (features + 1), features + 1), cells.clone())?;
    let labels: Vec<_> = table.column(features).iter().skip(ROWS).map(|label| *label > 0.5).collect();
    let examples = Examples::new(table.slice(s![ROWS.., ..features]).to_owned(), labels);
    for kind in Kind::known() {
        let model = fit(&Settings::new(kind), &examples, 42)?;
        std::fs::write(Path::new(folder).join(format!("{kind}.onnx")), model.to_onnx()?)?;
        let began = Instant::now();
        cells.chunks(features + 1).take(ROWS).for_each(|row| _ = black_box(model.probability(&row[..features])));
        println!("{kind} {}", began.elapsed().as_secs_f64() * 1e6 / ROWS as f64);
    }
    Ok(())
}
