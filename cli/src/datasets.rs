use std::path::{Path, PathBuf};

use datasets::{CATALOGUE, GATEWAY, TableWriter};
use flow::plan::{OutletId, Registry};
use stages::Stream;

use crate::pipeline::{Pipeline, drain, require_new};
use crate::{Failure, print};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Show the data sets that a gateway recognises, with their credits
    List,
    /// Write the gateways' rows as a table
    Export {
        #[command(flatten)]
        pipeline: Pipeline,
        /// A new .csv or .parquet file
        #[arg(long, value_name = "FILE")]
        to: PathBuf,
    },
}

pub fn main(command: &Command, registry: &Registry) -> Result<(), Failure> {
    match command {
        Command::List => CATALOGUE
            .iter()
            .try_for_each(|set| print(format_args!("{}\n  {}\n  {}\n", set.name, set.description, set.credit))),
        Command::Export { pipeline, to } => export(pipeline, to, registry),
    }
}

fn export(pipeline: &Pipeline, to: &Path, registry: &Registry) -> Result<(), Failure> {
    let plan = pipeline.plan(registry)?;
    require_new(to)?;
    let gateways = plan.of_kind(GATEWAY.name).filter(|node| !plan.nodes[*node].helper);
    let outlets: Vec<_> = gateways.map(|node| OutletId { node, outlet: 0 }).collect();
    let schemas: Vec<_> = outlets.iter().map(|outlet| &plan.outlet(*outlet).schema).collect();
    let columns = schemas
        .first()
        .map(|first| &first.columns)
        .filter(|first| schemas.iter().all(|other| other.columns == **first));
    let columns = columns.ok_or_else(|| Failure::call("one table needs gateways that all have the same fields"))?;
    let streams: Vec<Stream> =
        schemas.iter().filter_map(|schema| serde_json::from_value(schema.about.clone()).ok()).collect();
    let mut credits: Vec<_> = streams.iter().flat_map(|stream| stream.credits.clone()).collect();
    credits.dedup();

    let width = columns.iter().filter(|column| !column.name.is_empty()).count();
    let columns = &columns[..width];
    let (mut writer, mut rows) = (TableWriter::create(to, columns, &credits).map_err(Failure::call)?, 0);
    for outlet in outlets {
        drain(&plan, registry, &[outlet], |mut row| {
            row.values.truncate(width);
            writer.write(row).map(|()| rows += 1)
        })?;
    }
    writer.finish()?;
    let what = if streams.iter().any(|stream| stream.simulated) { "simulated rows" } else { "rows" };
    print(format_args!("Wrote {} {what} to {}\nData: {}\n", report::grouped(rows), to.display(), credits.join("; ")))
}
