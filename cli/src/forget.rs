use flow::plan::Registry;

use crate::pipeline::Pipeline;
use crate::{Failure, print};

pub fn main(pipeline: &Pipeline, registry: &Registry) -> Result<(), Failure> {
    let plan = pipeline.dry_plan(registry)?;
    if plan.of_kind(connectors::home_assistant::KIND.name).next().is_none() {
        return Err(Failure::call("this pipeline has no `home_assistant` stage"));
    }
    print(format_args!("Removed {} entities from Home Assistant\n", connectors::home_assistant::forget(&plan)?))
}
