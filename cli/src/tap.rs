use std::io::Write;
use std::path::PathBuf;
use std::time::Duration;

use flow::plan::{OutletId, Plan};
use flow::{Column, Fields, Record, Schema, Value};
use runtime::RunFolder;
use serde_json::json;

use crate::{Failure, tell};

#[derive(clap::Args)]
pub struct Arguments {
    /// The folder of a run
    run: PathBuf,
    /// A stage, or one member such as trainer.svm
    #[arg(default_value = "evaluator")]
    stage: String,
    /// The port to read [default: the stage's first]
    #[arg(long)]
    port: Option<String>,
    /// Stop after this many records
    #[arg(long, value_name = "N")]
    count: Option<u64>,
}

fn outlets(plan: &Plan, Arguments { stage, port, .. }: &Arguments) -> Result<Vec<OutletId>, Failure> {
    let links = plan.links();
    let logged: Vec<_> =
        plan.outlets().filter(|id| plan.outlet(*id).is_stored() || links.iter().any(|link| link.from == *id)).collect();
    if logged.is_empty() {
        return Err(Failure::call("no records leave this run's process; give a stage another `process` to see them"));
    }
    let named = Some(plan.named(stage)).filter(|named| !named.is_empty());
    let named = named.unwrap_or_else(|| plan.named(&stage.replacen('.', "/", 1)));
    let own = || logged.iter().copied().filter(|id| named.contains(&id.node));
    let port = port.as_ref().or(own().next().map(|first| &plan.outlet(first).port));
    let chosen: Vec<_> = own().filter(|id| Some(&plan.outlet(*id).port) == port).collect();
    let mut choices: Vec<_> =
        logged.iter().map(|id| format!("{} --port {}", plan.nodes[id.node].stage, plan.outlet(*id).port)).collect();
    choices.dedup();
    let unknown = || {
        Failure::call(format!(
            "no stage `{stage}` sends records out of its process; choose from:\n  {}",
            choices.join("\n  ")
        ))
    };
    Some(chosen).filter(|chosen| !chosen.is_empty()).ok_or_else(unknown)
}

/// What a line calls a record's key.
fn key_name(schema: &Schema) -> &str {
    schema.keyed.as_deref().unwrap_or(if schema.about.json().get("houses").is_some() { "house" } else { "key" })
}

fn line(record: Record, schema: &Schema, key: &str) -> serde_json::Value {
    let mut line =
        Fields::from_iter([(key.into(), json!(record.key)), ("time".into(), json!(record.time.to_string()))]);
    let cell = |(column, value): (&Column, &Value)| match value {
        Value::Bytes(bytes) => (column.name.clone(), json!({ "bytes": bytes.len() })),
        _ => (column.name.clone(), value.to_json(column.holds)),
    };
    line.extend(schema.known().iter().zip(&record.values).map(cell));
    line.extend(
        schema.rest(&record).unwrap_or_else(|reason| Fields::from_iter([("unreadable".into(), reason.into())])),
    );
    line.insert("stamp".into(), record.stamp.to_string().into());
    line.into()
}

/// Reads the stage's log on disk, of which the run knows nothing. A run that is going is followed from now on.
pub fn main(arguments: &Arguments) -> Result<(), Failure> {
    let run = RunFolder::open(&arguments.run)?;
    let (outlets, mut status) = (outlets(&run.plan, arguments)?, run.status());
    if run.has_finished() && !run.plan.outlet(outlets[0]).is_stored() {
        return Err(Failure::run("the run has finished, and only its predictions and recordings are kept"));
    }
    let sent = |id: &OutletId| status.as_ref().map_or(0, |measures| measures.standings[id.node].sent[id.outlet]);
    let mut positions: Vec<u64> = outlets.iter().map(sent).collect();
    let (mut out, mut wanted) =
        (std::io::BufWriter::new(std::io::stdout().lock()), arguments.count.unwrap_or(u64::MAX));
    loop {
        for (outlet, position) in outlets.iter().zip(&mut positions) {
            let schema = &run.plan.outlet(*outlet).schema;
            let key = key_name(schema);
            run.tail(*outlet, *position, |number, record| {
                if number > std::mem::replace(position, number + 1) && wanted > 0 {
                    tell(format_args!("note: the records before number {number} have been deleted"));
                }
                let is_written = wanted > 0 && writeln!(out, "{}", line(record, schema, key)).is_ok();
                wanted = if is_written { wanted - 1 } else { 0 };
            })?;
        }
        if out.flush().is_err() || wanted == 0 || status.is_none() {
            return Ok(());
        }
        std::thread::sleep(Duration::from_millis(200));
        status = run.status();
    }
}
