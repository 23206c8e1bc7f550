use flow::plan::Registry;

use crate::pipeline::Pipeline;
use crate::{Failure, print};

pub fn main(pipeline: &Pipeline, registry: &Registry) -> Result<(), Failure> {
    let plan = pipeline.dry_plan(registry)?;
    let (processes, links) = (plan.processes().len(), plan.links().len());
    print(format_args!("{} is sound. Processes: {processes}, links: {links}\n", pipeline.pipeline.display()))
}
