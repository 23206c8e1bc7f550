use flow::plan::Registry;

use crate::pipeline::Pipeline;
use crate::{Failure, print};

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    pipeline: Pipeline,
    /// How to draw it
    #[arg(long, default_value = "text")]
    format: Format,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    Text,
    Dot,
    Mermaid,
}

pub fn main(arguments: &Arguments, registry: &Registry) -> Result<(), Failure> {
    let plan = arguments.pipeline.dry_plan(registry)?;
    print(match arguments.format {
        Format::Text => plan.to_text(),
        Format::Dot => plan.to_dot(),
        Format::Mermaid => plan.to_mermaid(),
    })
}
