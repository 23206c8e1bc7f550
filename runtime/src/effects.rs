//! Carries out stages' effects on the run's folder, so that a restart repeats none of them.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use flow::{Effect, Reject};
use serde::{Deserialize, Serialize};

use crate::disk::Files;
use crate::{Error, layout};

/// A file that is appended to. Under a retention, it is kept as parts, of which the last two stay.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
struct Appended {
    part: u64,
    length: u64,
}

/// What one node has done to the run's folder.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Written {
    appended: BTreeMap<PathBuf, Appended>,
    pub rejected: u64,
}

/// `rounds.jsonl`, then `rounds.jsonl.1` and so on.
fn part_path(path: &Path, part: u64) -> PathBuf {
    if part == 0 { path.into() } else { path.with_added_extension(part.to_string()) }
}

/// The parts of a file that exist, oldest first.
pub(crate) fn parts(files: &Files, path: &Path) -> Result<Vec<(u64, PathBuf)>, Error> {
    let folder = path.parent().unwrap_or(path);
    let numbered = |name: String| {
        let part = name.rsplit('.').next()?.parse().unwrap_or(0);
        (folder.join(name) == part_path(path, part)).then(|| (part, part_path(path, part)))
    };
    let mut parts: Vec<_> = files.list(folder)?.into_iter().filter_map(numbered).collect();
    parts.sort();
    Ok(parts)
}

impl Written {
    pub fn apply(&mut self, files: &Files, node: &str, effect: Effect, retention: Option<u64>) -> Result<(), Error> {
        let (path, bytes) = match effect {
            Effect::Reject(Reject { origin, reason, text }) => {
                self.rejected += 1;
                let line = serde_json::json!({ "stage": node, "origin": origin, "reason": reason, "text": text });
                (layout::rejects(node), format!("{line}\n").into_bytes())
            }
            Effect::Append(path, bytes) => (path, bytes),
            Effect::Store(path, bytes) => return files.replace(&path, &bytes),
            Effect::Remove(path) => return files.remove(&path),
        };
        let end = self.appended.entry(path.clone()).or_default();
        if retention.is_some_and(|retention| end.length >= retention / 2) {
            *end = Appended { part: end.part + 1, length: 0 };
        }
        if end.length == 0 {
            // An attempt that reached no checkpoint may have started it.
            files.remove(&part_path(&path, end.part))?;
        }
        end.length += bytes.len() as u64;
        files.append(&part_path(&path, end.part), &bytes)
    }

    /// Undoes what was appended after the checkpoint that holds this.
    pub fn cut_back(&self, files: &Files) -> Result<(), Error> {
        self.appended.iter().try_for_each(|(path, end)| files.cut_back(&part_path(path, end.part), end.length))
    }

    /// Removes the parts that have expired, once a checkpoint holds this.
    pub fn prune(&self, files: &Files) -> Result<(), Error> {
        for (path, end) in self.appended.iter().filter(|(_, end)| end.part >= 2) {
            parts(files, path)?
                .iter()
                .filter(|(part, _)| part + 1 < end.part)
                .try_for_each(|(_, old)| files.remove(old))?;
        }
        Ok(())
    }
}
