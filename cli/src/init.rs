use std::path::Path;

use crate::pipeline::require_new;
use crate::{Failure, print};

#[derive(clap::Args)]
pub struct Arguments {
    #[arg(default_value = "pipeline")]
    example: Example,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Example {
    /// The best defaults, on simulated houses
    Pipeline,
    /// The published protocol, as a baseline
    Paper,
    /// The best defaults, for UCI Occupancy Detection
    UciOccupancy,
    /// The best defaults, for UCI Room Occupancy Estimation
    UciRoom,
}

pub fn main(arguments: &Arguments) -> Result<(), Failure> {
    let (text, data) = match arguments.example {
        Example::Pipeline => (include_str!("../../pipelines/pipeline.toml"), ""),
        Example::Paper => (include_str!("../../pipelines/paper.toml"), ""),
        Example::UciOccupancy => (include_str!("../../pipelines/uci-occupancy.toml"), " --data FOLDER"),
        Example::UciRoom => (include_str!("../../pipelines/uci-room.toml"), " --data FOLDER"),
    };
    let path = Path::new("pipeline.toml");
    require_new(path)?;
    std::fs::write(path, text).map_err(|cause| Failure::run(format!("cannot write pipeline.toml: {cause}")))?;
    print(format_args!("Wrote pipeline.toml. Next: mlflow-iot run pipeline.toml{data}\n"))
}
