//! A run's folder: who may use it, and what it remembers between starts.

use std::collections::BTreeSet;
use std::fs::{self, File, TryLockError};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use flow::plan::{OutletId, Plan, Registry};
use flow::{Record, batch};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::disk::{Files, RealDisk, UNFINISHED};
use crate::layout::{self, STATE};
use crate::{Error, Measures, edit, effects, log};

const PLAN: &str = "plan.json";
const MEASURES: &str = "measures.json";
const REJECTS: &str = "rejects.jsonl";
const NAME: &str = "name";
const FINISHED: &str = "finished";
const FORMAT: u16 = 1;

#[derive(Serialize, Deserialize)]
struct Versioned<T> {
    format: u16,
    #[serde(flatten)]
    content: T,
}

pub struct RunFolder {
    pub files: Files,
    pub plan: Plan,
    /// Held by the supervisor for as long as it lives.
    _claim: Option<File>,
}

fn read_json<T: DeserializeOwned>(files: &Files, name: &str) -> Result<Option<T>, Error> {
    let parse = |bytes: Vec<u8>| match serde_json::from_slice(&bytes)? {
        Versioned { format: found, content: () } if found > FORMAT => Err(flow::Error::Newer { found, known: FORMAT }),
        _ => Ok(serde_json::from_slice(&bytes)?),
    };
    files.read(name.as_ref())?.map(parse).transpose().map_err(|cause| files.damaged(name.as_ref(), cause))
}

fn write_json(files: &Files, name: &str, content: &impl Serialize) -> Result<(), Error> {
    let json = serde_json::to_vec_pretty(&Versioned { format: FORMAT, content }).map_err(Error::failed)?;
    files.replace(name.as_ref(), &json)
}

/// The first way in which `new` differs from `old`, in the user's words.
fn difference(old: &Plan, new: &Plan) -> Option<String> {
    let only_in = |a: &Plan, b: &Plan| {
        let missing = a.nodes.iter().find(|node| b.nodes.iter().all(|other| other.name != node.name));
        missing.map(|node| node.name.clone())
    };
    if old.here != new.here {
        return Some(
            old.here.as_ref().map_or("it ran all hosts".into(), |host| format!("it was the share of `{host}`")),
        );
    }
    if old.seed != new.seed {
        return Some(format!("its seed was {}", old.seed));
    }
    if old.retention != new.retention {
        return Some("only one of them is live, or its retention was another".into());
    }
    if let Some(name) = only_in(new, old) {
        return Some(format!("it had no `{name}`"));
    }
    if let Some(name) = only_in(old, new) {
        return Some(format!("it also had `{name}`"));
    }
    let (old, new) = old.nodes.iter().zip(&new.nodes).find(|(old, new)| old != new)?;
    let changed = old.settings.as_object().into_iter().flatten().find(|(key, value)| new.settings[key] != **value);
    Some(match changed {
        Some((key, value)) if old.name == new.name => format!("`{key}` of `{}` was {value}", old.name),
        _ => format!("`{}` was connected differently", old.name),
    })
}

impl RunFolder {
    /// Takes a folder for this plan: an empty one, or one in which the same plan stopped early. If both plans are
    /// live, they may differ, and the user is told what that means.
    pub fn claim(path: &Path, mut plan: Plan, registry: &Registry, tell: impl Fn(String)) -> Result<Self, Error> {
        let refuse = |reason: String| Err(Error::Refused(format!("{} {reason}", path.display())));
        if path.is_file() {
            return refuse("is a file; give --out a folder".into());
        }
        let claim =
            fs::create_dir_all(path).and_then(|()| File::open(path)).map_err(|cause| Error::file(path, cause))?;
        match claim.try_lock() {
            Err(TryLockError::WouldBlock) => return refuse("is in use by a run that is still going".into()),
            locked => locked.map_err(|cause| Error::file(path, cause.into()))?,
        }
        let files = Files::new(Arc::new(RealDisk), path);
        let names = files.list("".as_ref())?;
        let stored: Option<Plan> = read_json(&files, PLAN)?;
        plan.edition = stored.as_ref().map_or(0, |stored| stored.edition);
        match stored.map(|stored| (difference(&stored, &plan), stored)) {
            _ if names.iter().any(|name| name == FINISHED) => {
                return refuse("holds a finished run, which is never overwritten; choose another --out".into());
            }
            Some((None, old)) if old.hosts == plan.hosts => {}
            Some((None, _)) => write_json(&files, PLAN, &plan)?,
            Some((Some(_), old)) if old.is_live() && plan.is_live() && old.here.is_some() && old.here == plan.here => {
                if let Some(part) = crate::hosts::obstacle_to_edit(&old, &plan) {
                    return refuse(format!(
                        "holds a share in which {part} was different. A run on several hosts can gain or lose homes; \
                         for any other edit, give every host a new --out"
                    ));
                }
                let (kept, former) = (plan.processes(), old.processes().into_iter());
                for gone in former.filter(|process| !kept.contains(process)) {
                    let path = files.path(layout::process(&old, gone));
                    path.exists()
                        .then(|| fs::remove_dir_all(&path))
                        .transpose()
                        .map_err(|cause| Error::file(&path, cause))?;
                }
                files.remove(MEASURES.as_ref())?;
                write_json(&files, PLAN, &plan)?;
                tell("The pipeline has been edited. Each stage that it still has keeps what it has learnt.".into());
            }
            Some((Some(_), old)) if old.is_live() && plan.is_live() && old.here.is_none() && plan.here.is_none() => {
                let old = Self { files: files.clone(), plan: Plan { local: plan.local.clone(), ..old }, _claim: None };
                crate::child::drain_apart(path, &plan.local)?;
                let _turns = old.take_over_all()?;
                old.remove_other_editions()?;
                plan.succeed(&old.plan);
                let fates = edit::carry(&old.plan, &plan, registry, &files)?;
                write_json(&files, PLAN, &plan)?;
                tell(format!("The pipeline has been edited.\n  {}", fates.join("\n  ")));
            }
            Some((Some(how), _)) => {
                return refuse(format!("holds a run of a different plan: {how}; choose another --out"));
            }
            None if names.iter().all(|name| *name == format!("{PLAN}.{UNFINISHED}")) => {
                // It will hold readings and when people are at home. A mounted volume may belong to someone else.
                _ = claim.set_permissions(fs::Permissions::from_mode(0o700));
                write_json(&files, PLAN, &plan)?
            }
            None => return refuse("already holds other files; give --out a new or empty folder".into()),
        }
        files.adopt(PLAN.as_ref())?;
        let run = Self { files, plan, _claim: Some(claim) };
        run.remove_other_editions().map(|()| run)
    }

    pub(crate) fn take_over_all(&self) -> Result<Vec<File>, Error> {
        self.plan.processes().into_iter().map(|process| self.take_over(process)).collect()
    }

    fn remove_other_editions(&self) -> Result<(), Error> {
        let editions = self.files.list(STATE.as_ref())?.into_iter().filter_map(|name| name.parse().ok());
        let mut others = editions
            .filter(|edition| *edition != self.plan.edition)
            .map(|edition| self.files.path(layout::edition(edition)));
        others.try_for_each(|path| fs::remove_dir_all(&path).map_err(|cause| Error::file(&path, cause)))
    }

    /// Waits for an earlier process with this job to end, which it may not have if its supervisor was killed.
    pub(crate) fn take_over(&self, process: &str) -> Result<File, Error> {
        let path = self.files.path(layout::process(&self.plan, process));
        let claim = fs::create_dir_all(&path).and_then(|()| File::open(&path));
        claim.and_then(|claim| claim.lock().map(|()| claim)).map_err(|cause| Error::file(&path, cause))
    }

    /// What outside systems know this run by, from one start to the next.
    pub fn name(&self) -> Result<String, Error> {
        let path = Path::new(NAME);
        if let Some(name) = self.files.read(path)? {
            return Ok(String::from_utf8_lossy(&name).into());
        }
        let name = crate::transport::random_name()?[..16].to_owned();
        self.files.replace(path, name.as_bytes())?;
        self.files.sync().map(|()| name)
    }

    /// Opens a run that is going, has stopped or has finished.
    pub fn open(path: &Path) -> Result<Self, Error> {
        let files = Files::new(Arc::new(RealDisk), path);
        let not_a_run = || Error::Refused(format!("{} is not a run's folder: it has no {PLAN}", path.display()));
        Ok(Self { plan: read_json(&files, PLAN)?.ok_or_else(not_a_run)?, files, _claim: None })
    }

    pub(crate) fn with_plan(path: &Path, plan: Plan) -> Self {
        Self { files: Files::new(Arc::new(RealDisk), path), plan, _claim: None }
    }

    /// Whether an earlier start left work to continue.
    pub fn has_begun(&self) -> bool {
        self.files.path(STATE).exists()
    }

    pub fn has_finished(&self) -> bool {
        self.files.path(FINISHED).exists()
    }

    /// Waits until nobody else is writing the results, so that earlier ones cannot replace the final ones.
    pub fn turn_to_publish(&self) -> Result<File, Error> {
        let path = self.files.path(PLAN);
        File::open(&path).and_then(|turn| turn.lock().map(|()| turn)).map_err(|cause| Error::file(&path, cause))
    }

    /// The latest measures, if the run is going.
    pub fn status(&self) -> Option<Measures> {
        crate::status::ask(&self.files).filter(|measures| measures.edition == self.plan.edition)
    }

    pub fn measures(&self) -> Result<Measures, Error> {
        if let Some(latest) = self.status() {
            return Ok(latest);
        }
        let measures =
            read_json(&self.files, MEASURES)?.filter(|measures: &Measures| measures.edition == self.plan.edition);
        let measures = measures.unwrap_or_else(|| Measures::new(&self.plan));
        let shape = |measures: &Measures| {
            let ports = measures.standings.iter().map(|standing| (standing.taken.len(), standing.sent.len()));
            (measures.links.len(), ports.collect::<Vec<_>>())
        };
        if shape(&measures) != shape(&Measures::new(&self.plan)) {
            return Err(self.files.damaged(MEASURES.as_ref(), flow::Error::damaged("it belongs to another plan")));
        }
        Ok(measures)
    }

    pub(crate) fn read<T: DeserializeOwned>(&self, name: &str) -> Result<Option<T>, Error> {
        read_json(&self.files, name)
    }

    pub(crate) fn write(&self, name: &str, content: &impl Serialize) -> Result<(), Error> {
        write_json(&self.files, name, content)
    }

    /// Empties the folder of a replay that nothing has come of, so that it can be used for another plan.
    pub fn abandon(self) -> Result<(), Error> {
        let state = self.files.path(STATE);
        fs::remove_dir_all(&state).map_err(|cause| Error::file(&state, cause))?;
        let made = ["results", "recordings", "homes"].map(|name| self.files.path(name));
        made.iter().for_each(|folder| drop(fs::remove_dir_all(folder)));
        [MEASURES, NAME, PLAN].iter().try_for_each(|name| self.files.remove(name.as_ref()))
    }

    pub(crate) fn save(&self, measures: &Measures) -> Result<(), Error> {
        write_json(&self.files, MEASURES, measures)
    }

    /// Hands over the records that a kept outlet has sent so far.
    pub fn results(&self, outlet: OutletId, take: impl FnMut(Vec<Record>) -> Result<(), Error>) -> Result<(), Error> {
        let schema = &self.plan.outlet(outlet).schema;
        let (folder, expires) = (layout::log(&self.plan, outlet), self.plan.retention.is_some());
        log::read(&self.files, &folder, expires, |entry| batch::decode(&entry.bytes, schema), take)
    }

    /// The folder of a kept outlet's log, and its size.
    pub fn stored(&self, outlet: OutletId) -> (PathBuf, u64) {
        let folder = self.files.path(layout::log(&self.plan, outlet));
        let files = fs::read_dir(&folder).into_iter().flatten().flatten();
        (folder, files.filter_map(|file| Some(file.metadata().ok()?.len())).sum())
    }

    /// Hands over the records from number `from` on that an outlet's log still holds, each with its number.
    pub fn tail(&self, outlet: OutletId, from: u64, mut take: impl FnMut(u64, Record)) -> Result<(), Error> {
        let (folder, schema) = (layout::log(&self.plan, outlet), &self.plan.outlet(outlet).schema);
        log::tail(&self.files, &folder, from, |entry| {
            let records = (entry.first..).zip(batch::decode(&entry.bytes, schema)?);
            records.filter(|(number, _)| *number >= from).for_each(|(number, record)| take(number, record));
            Ok(())
        })
    }

    /// The parts of a file that a stage appends to, oldest first.
    pub fn parts(&self, path: &Path) -> Result<Vec<PathBuf>, Error> {
        Ok(effects::parts(&self.files, path)?.into_iter().map(|(_, part)| self.files.path(part)).collect())
    }

    /// The files that hold the rejects so far.
    pub fn rejects(&self) -> Result<Vec<PathBuf>, Error> {
        let mut parts = Vec::from_iter(self.has_finished().then(|| self.files.path(REJECTS)));
        let first_part =
            |name: String| Some(Path::new(layout::REJECTS).join(&name[..name.rfind(".jsonl")? + ".jsonl".len()]));
        for path in
            self.files.list(layout::REJECTS.as_ref())?.into_iter().filter_map(first_part).collect::<BTreeSet<_>>()
        {
            parts.extend(self.parts(&path)?);
        }
        Ok(parts)
    }

    /// Joins the rejects of a run that has not finished into one file, if there are any.
    pub fn gather_rejects(&self) -> Result<(), Error> {
        let (parts, path) = (self.rejects()?, self.files.path(REJECTS));
        let join = |mut whole: File| {
            parts.iter().try_for_each(|part| std::io::copy(&mut File::open(part)?, &mut whole).map(drop))?;
            whole.sync_all()
        };
        if parts.is_empty() || self.has_finished() {
            Ok(())
        } else {
            File::create(&path).and_then(join).map_err(|cause| Error::file(&path, cause))
        }
    }

    /// Marks the run as finished, and removes what was only needed to continue it.
    pub fn finish(self) -> Result<(), Error> {
        self.files.sync()?;
        self.files.replace(FINISHED.as_ref(), b"")?;
        self.files.sync()?;
        let state = self.files.path(STATE);
        fs::remove_dir_all(&state).map_err(|cause| Error::file(&state, cause))
    }
}
