//! What the commands that take a pipeline share.

use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use flow::dataflow::Dataflow;
use flow::plan::{OutletId, Plan, REPLAY, Registry, Surroundings, compile};
use flow::{Effect, Record, Reject};
use runtime::RunFolder;

use crate::{Failure, tell};

const MAX_BYTES: u64 = 1 << 20;

#[derive(clap::Args)]
pub struct Pipeline {
    /// The pipeline's TOML file
    pub pipeline: PathBuf,
    /// A file or a folder to read instead of the pipeline's own data
    #[arg(long, value_name = "PATH")]
    pub data: Option<PathBuf>,
    /// Set a key, such as presence.step=5m, or a variable, such as MQTT_URL=hub
    #[arg(long = "set", value_name = "KEY=VALUE", value_parser = setting)]
    settings: Vec<(String, String)>,
    /// Send what another run recorded, in place of the stages that have `record = true` there
    #[arg(long, value_name = "RUN")]
    replay: Option<PathBuf>,
}

pub fn setting(text: &str) -> Result<(String, String), &'static str> {
    text.split_once('=').map(|(key, value)| (key.trim().into(), value.into())).ok_or("write it as KEY=VALUE")
}

/// The text of a pipeline or a composite.
pub fn read(path: &Path) -> io::Result<String> {
    let mut text = String::new();
    if File::open(path)?.take(MAX_BYTES + 1).read_to_string(&mut text)? as u64 > MAX_BYTES {
        return Err(io::Error::other("it is larger than 1 MB, the limit for a pipeline"));
    }
    Ok(text)
}

/// The folders of composites that the environment names.
pub fn libraries() -> Vec<PathBuf> {
    std::env::var_os("MLFLOW_IOT_LIBRARY").iter().flat_map(std::env::split_paths).collect()
}

fn recorded(folder: &Path) -> Result<(PathBuf, Plan), Failure> {
    let plan = RunFolder::open(folder)?.plan;
    if !plan.outlets().any(|outlet| plan.outlet(outlet).recorded) {
        return Err(Failure::call(format!("no stage of the run in {} has `record = true`", folder.display())));
    }
    Ok((folder.canonicalize().map_err(Failure::call)?, plan))
}

impl Pipeline {
    pub fn new(pipeline: PathBuf, data: Option<PathBuf>, settings: Vec<(String, String)>) -> Self {
        Self { pipeline, data, settings, replay: None }
    }

    /// A plan to run.
    pub fn plan_to_run(&self, registry: &Registry) -> Result<Plan, Failure> {
        runtime::memory::set_thrifty(true);
        let plan = self.compile(registry, Surroundings { runs: true, ..Surroundings::default() })?;
        runtime::memory::set_thrifty(runtime::memory::needs_thrift(&plan));
        Ok(plan)
    }

    /// A plan to read rows from.
    pub fn plan(&self, registry: &Registry) -> Result<Plan, Failure> {
        self.compile(registry, Surroundings::default())
    }

    /// A plan to look at, for which the files of a public data set may be missing.
    pub fn dry_plan(&self, registry: &Registry) -> Result<Plan, Failure> {
        self.compile(registry, Surroundings { dry: true, ..Surroundings::default() })
    }

    fn compile(&self, registry: &Registry, purpose: Surroundings) -> Result<Plan, Failure> {
        let file = self.pipeline.display().to_string();
        let is_data = |ending: &OsStr| ["csv", "tsv", "jsonl", "parquet", "gz", "zip"].iter().any(|own| ending == *own);
        if self.pipeline.extension().is_some_and(is_data) {
            return Err(Failure::call(format!(
                "{file} is no pipeline; `mlflow-iot init --from {file}` writes one for it"
            )));
        }
        let text = read(&self.pipeline).map_err(|cause| Failure::call(format!("cannot read {file}: {cause}")))?;
        let surroundings = Surroundings {
            file,
            folder: self.pipeline.parent().unwrap_or(Path::new("")).into(),
            data: self.data.clone(),
            settings: self.settings.clone(),
            libraries: libraries(),
            recorded: self.replay.as_deref().map(recorded).transpose()?,
            variable: |name| std::env::var(name).ok(),
            read,
            ..purpose
        };
        let plan = compile(&text, &surroundings, registry)?;
        if self.replay.is_some() && plan.of_kind(REPLAY).next().is_none() {
            return Err(Failure::call("this pipeline has no stage of the name of one that the run recorded"));
        }
        plan.local.notes.iter().for_each(|note| tell(format_args!("note: {note}")));
        Ok(plan)
    }
}

/// Runs the stages behind `outlets` in this process. With no run folder to hold them, rejects go to standard error.
pub fn drain(
    plan: &Plan,
    registry: &Registry,
    outlets: &[OutletId],
    mut take: impl FnMut(Record) -> Result<(), flow::Error>,
) -> Result<(), Failure> {
    let mut rejected = 0;
    Dataflow::drain(plan, registry, outlets, |records, effects| {
        for effect in effects {
            if let Effect::Reject(Reject { origin, reason, .. }) = effect {
                tell(format_args!("rejected {origin}: {reason}"));
                rejected += 1;
            }
        }
        records.into_iter().try_for_each(&mut take)
    })?;
    if rejected > 0 {
        tell(format_args!("Rejected: {rejected}"));
    }
    Ok(())
}

/// Refuses to write over a file that exists, which might be the user's data.
pub fn require_new(path: &Path) -> Result<(), Failure> {
    if path.exists() {
        Err(Failure::call(format!(
            "{} exists already, and is left as it is; move it away, or work in another folder",
            path.display()
        )))
    } else {
        Ok(())
    }
}
