use std::path::PathBuf;

use crate::pipeline::require_new;
use crate::predict::load;
use crate::{Failure, print};

#[derive(clap::Args)]
pub struct Arguments {
    /// A .model file from a run's `models` folder, or one house's folder there for its latest model
    model: PathBuf,
    /// A new .onnx file
    #[arg(long, value_name = "FILE")]
    to: PathBuf,
}

pub fn main(Arguments { model, to }: &Arguments) -> Result<(), Failure> {
    let model = load(model)?;
    require_new(to)?;
    std::fs::write(to, model.to_onnx().map_err(Failure::call)?).map_err(|cause| runtime::Error::file(to, cause))?;
    let data = if model.stream.simulated { ", trained on simulated data," } else { "" };
    print(format_args!("Wrote a model of {} features{data} to {}\n", model.stream.features.len(), to.display()))
}
