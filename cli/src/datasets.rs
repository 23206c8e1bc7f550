use std::path::{Path, PathBuf};

use connectors::download;
use datasets::{CATALOGUE, Dataset, GATEWAY, TableWriter};
use flow::plan::{OutletId, Registry};
use indicatif::{ProgressBar, ProgressStyle};
use stages::Stream;

use crate::pipeline::{Pipeline, drain, require_new};
use crate::{Failure, print};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Show the data sets that a gateway recognises, with their credits
    List,
    /// Download a public set into the cache, where a pipeline finds it by its name
    Fetch {
        /// The set, as `datasets list` names it
        name: String,
        /// An address under which the publishers' archives lie instead
        #[arg(long, value_name = "URL", env = "MLFLOW_IOT_MIRROR")]
        mirror: Option<String>,
    },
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
        Command::Fetch { name, mirror } => fetch(name, mirror.as_deref()),
        Command::Export { pipeline, to } => export(pipeline, to, registry),
    }
}

fn fetch(name: &str, mirror: Option<&str>) -> Result<(), Failure> {
    let known = Dataset::stored().iter().map(|set| set.name).collect::<Vec<_>>().join(", ");
    let set = Dataset::named(name)
        .ok_or_else(|| Failure::call(format!("there is no set `{name}` to fetch, only {known}")))?;
    let address = set
        .address
        .ok_or_else(|| Failure::call(format!("the files of `{name}` have no known address; {}", set.how_to_get())))?;
    let archive = address.rsplit('/').next().unwrap_or_default();
    let (address, folder) =
        (mirror.map_or(address.into(), |mirror| format!("{}/{archive}", mirror.trim_end_matches('/'))), set.folder()?);
    print(format_args!("Data: {}\n", set.credit))?;
    if !folder.exists() {
        let style = ProgressStyle::with_template("{bar:40} {bytes} of {total_bytes}").map_err(Failure::run)?;
        let bar = ProgressBar::no_length().with_style(style);
        download::fetch(set, &address, &folder, |done, length| {
            bar.set_length(length.unwrap_or(done));
            bar.set_position(done);
        })?;
    } else if !download::is_fetched(set, &folder) {
        return Err(Failure::call(format!(
            "{} holds other files than the published ones; remove it to fetch them",
            folder.display()
        )));
    }
    print(format_args!("`{name}` is in {}. A pipeline finds it with: data = \"{name}\"\n", folder.display()))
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
    let streams: Vec<Stream> = schemas.iter().filter_map(|schema| schema.about.read().ok()).collect();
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
    let credits: String = credits.iter().map(|credit| format!("Data: {credit}\n")).collect();
    print(format_args!("Wrote {} {what} to {}\n{credits}", report::grouped(rows), to.display()))
}
