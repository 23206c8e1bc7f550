//! The earlier readings from which a live gateway learns first.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use flow::{Error, Source};
use serde::{Deserialize, Serialize};

use crate::folder::Folder;
use crate::proposal::listed;
use crate::replay::Replay;
use crate::sorting::Script;
use crate::{Devices, Layout, Rows, Shaping, failure};

#[derive(Clone, Serialize, Deserialize)]
pub struct History {
    /// A file or a folder.
    pub history: PathBuf,
    pub layout: Layout,
    /// The live houses, each with its time zone.
    pub houses: BTreeMap<String, String>,
    /// Whether topics name further houses.
    pub takes_any: bool,
    pub devices: Devices,
    pub shaping: Shaping,
}

impl History {
    /// The files of the live houses. Where each side has one house, their names need not agree.
    fn open(&self, base: &Path) -> Result<(Folder, Script), Error> {
        let mut folder = Folder::open(&base.join(&self.history), &self.layout)?;
        let (found, mut live) = (folder.houses()?, self.houses.keys());
        let only = live.next().filter(|_| found.len() == 1 && live.len() == 0 && !self.takes_any);
        let zone = |house: &String| {
            self.houses.get(only.unwrap_or(house)).or(self.takes_any.then_some(&self.shaping.timezone))
        };
        let houses: Vec<_> = found.iter().filter_map(|house| Some((house.clone(), zone(house)?.clone()))).collect();
        if houses.is_empty() {
            let (found, live) = (listed(&found), listed(self.houses.keys()));
            return Err(failure(
                &self.history,
                format!("it is of {found}, and not of {live}; give each house a subfolder of its name"),
            ));
        }
        let mut inputs = folder.inputs.clone();
        inputs.retain(|input| !input.roles.house.is_empty() || houses.iter().any(|(house, _)| *house == input.house));
        let is_zone_assumed = houses.iter().all(|(_, zone)| zone == "UTC");
        Ok((
            folder,
            Script {
                inputs,
                houses,
                elsewhere: Vec::new(),
                is_zone_assumed,
                history: Some(self.devices.clone()),
                key: only.cloned(),
            },
        ))
    }

    /// Says which of the files' series feed which field. A relative path starts at `base`.
    pub fn check(&self, base: &Path) -> Result<Vec<String>, Error> {
        let ((mut folder, script), Shaping { fields, label, .. }) = (self.open(base)?, &self.shaping);
        let (mut feeding, mut unused) = (BTreeMap::<_, BTreeSet<_>>::new(), BTreeSet::new());
        let is_read = |path: &PathBuf| script.inputs.iter().any(|input| input.path == *path);
        for (input, survey) in folder.surveyed()?.into_iter().filter(|(input, _)| is_read(&input.path)) {
            for (series, _) in &survey.series {
                let channels = script.channels(&self.shaping, input, series);
                unused.extend(channels.is_empty().then_some(series));
                channels
                    .iter()
                    .for_each(|own| _ = feeding.entry(usize::from(own.blank.field)).or_default().insert(series));
            }
        }
        let all: Vec<_> = fields.iter().chain(label).collect();
        if let Some(label) = label.as_ref().filter(|_| !feeding.contains_key(&fields.len())) {
            let (wanted, found) = (listed(label.sources()), listed(feeding.into_values().flatten().chain(unused)));
            return Err(failure(
                &self.history,
                format!("it has nothing for the label, which is {wanted}, only {found}"),
            ));
        }
        let fed = feeding.iter().map(|(at, series)| format!("`{}` from {}", all[*at].name, listed(series)));
        let mut notes = vec![format!("the history gives {}", fed.collect::<Vec<_>>().join("; "))];
        notes.extend((!unused.is_empty()).then(|| format!("no field takes the history's {}", listed(unused))));
        Ok(notes)
    }

    /// A field that no file has stays empty, and Home Assistant's states hold until they change.
    pub fn rows(self, base: PathBuf) -> impl Source {
        let shaping = self.shaping.clone();
        let script = move || Ok(self.open(&base).map_err(|cause| Error::Refused(cause.to_string()))?.1);
        Rows::new(Replay::new(script, &shaping), &shaping)
    }
}
