//! What the commands that take a pipeline share.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use flow::dataflow::Dataflow;
use flow::plan::{OutletId, Plan, Registry, Surroundings, compile};
use flow::{Effect, Record, Reject};

use crate::{Failure, tell};

const MAX_BYTES: u64 = 1 << 20;

#[derive(clap::Args)]
pub struct Pipeline {
    /// The pipeline's TOML file
    pub pipeline: PathBuf,
    /// A file or a folder to read instead of the pipeline's own data
    #[arg(long, value_name = "PATH")]
    pub data: Option<PathBuf>,
}

impl Pipeline {
    pub fn plan(&self, registry: &Registry) -> Result<Plan, Failure> {
        self.compile(registry, false)
    }

    /// A plan to look at, for which the files of a public data set may be missing.
    pub fn dry_plan(&self, registry: &Registry) -> Result<Plan, Failure> {
        self.compile(registry, true)
    }

    fn compile(&self, registry: &Registry, dry: bool) -> Result<Plan, Failure> {
        let (file, mut text) = (self.pipeline.display().to_string(), String::new());
        let read = File::open(&self.pipeline).and_then(|file| file.take(MAX_BYTES + 1).read_to_string(&mut text));
        if read.map_err(|cause| Failure::call(format!("cannot read {file}: {cause}")))? as u64 > MAX_BYTES {
            return Err(Failure::call(format!("{file} is larger than 1 MB, the limit for a pipeline")));
        }
        let folder = self.pipeline.parent().unwrap_or(Path::new("")).into();
        Ok(compile(&text, &Surroundings { file, folder, data: self.data.clone(), dry }, registry)?)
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
        Err(Failure::call(format!("{} exists already, and is left as it is", path.display())))
    } else {
        Ok(())
    }
}
