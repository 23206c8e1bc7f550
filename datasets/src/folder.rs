//! The data files at a path, and which house or sensor each belongs to.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use flow::Error;

use crate::catalogue::Dataset;
use crate::cell::{is_among, mentions};
use crate::input::Input;
use crate::layout::{Files, Layout, Roles, VALUES};
use crate::notation::Notation;
use crate::preview::preview;
use crate::survey::Survey;
use crate::table::TIME_WORDS;
use crate::{Field, failure};

/// A file with one of these endings is an error if it has times and cannot be read.
/// Others, such as a licence, are passed over.
const TABLES: &str = "csv tsv jsonl ndjson parquet xlsx xls ods gz";
const ABOUT: &str = "readme licen* changelog";
const DEEPEST: usize = 4;

pub(crate) struct Folder {
    pub path: PathBuf,
    pub inputs: Vec<Input>,
    /// With the order of dates and the part of each file, once those are known.
    pub layout: Layout,
    pub dataset: Option<&'static Dataset>,
    passed_over: Vec<PathBuf>,
    /// One for each input, or none before they are needed.
    surveys: Vec<Survey>,
}

pub(crate) fn is_table(path: &Path) -> bool {
    path.extension().is_some_and(|ending| is_among(&ending.to_string_lossy(), TABLES))
}

pub(crate) fn list(path: &Path, depth: usize, files: &mut Vec<PathBuf>) -> Result<(), Error> {
    if !path.is_dir() {
        files.push(path.into());
        return Ok(());
    }
    if depth > DEEPEST {
        return Err(failure(path, "it lies more than four folders deep"));
    }
    let listed = path.read_dir().and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect());
    let listed: BTreeSet<PathBuf> = listed.map_err(|cause| failure(path, cause))?;
    // A run's folder and a spreadsheet's lock file may lie beside the data.
    let is_shown = |path: &&PathBuf| {
        !name(path).starts_with(['.', '~']) && name(path) != "__MACOSX" && !path.join("plan.json").exists()
    };
    listed.iter().filter(is_shown).try_for_each(|path| list(path, depth + 1, files))
}

fn name(path: &Path) -> &str {
    path.file_name().and_then(|name| name.to_str()).unwrap_or("house")
}

fn stem(path: &Path) -> String {
    let name = name(path).trim_end_matches(".gz");
    name.rsplit_once('.').filter(|(stem, _)| !stem.is_empty()).map_or(name, |(stem, _)| stem).into()
}

fn open_input(path: &Path, house: String, layout: &Layout) -> Result<Input, Error> {
    path.to_str().ok_or_else(|| failure(path, "its name is not UTF-8 text"))?;
    let roles = Roles::of(&preview(path)?, layout).map_err(|cause| failure(path, cause))?;
    let notation = Notation::of(path, &roles.time, layout.dates, layout.decimal)?;
    Ok(Input { path: path.into(), house, sensor: None, roles, notation })
}

/// Whether a table has nothing like a time, as a list of the sensors has not.
fn is_timeless(path: &Path) -> bool {
    let is_timed = |columns: &[_]| Roles::of(columns, &Layout::default()).is_ok();
    preview(path).is_ok_and(|columns| !is_timed(&columns) && !columns.iter().any(|own| mentions(&own.name, TIME_WORDS)))
}

impl Folder {
    /// A single file is a folder of one.
    pub fn open(path: &Path, layout: &Layout) -> Result<Self, Error> {
        let (root, mut files) = (path.canonicalize().map_err(|cause| failure(path, cause))?, Vec::new());
        list(&root, 0, &mut files)?;
        let (mut inputs, mut passed_over) = (Vec::new(), Vec::new());
        for file in files {
            // Folders such as `2024` or `date=2024-01-31` are periods, and any other is a house.
            let folders = file.parent().and_then(|parent| parent.strip_prefix(&root).ok()).into_iter().flatten();
            let is_period = |name: &&str| {
                name.rsplit('=').next().is_some_and(|name| {
                    name.starts_with("20") && name.len() >= 4 && !name.contains(char::is_alphabetic)
                }) || name.starts_with("month=")
                    || name.starts_with("day=")
            };
            let subfolder = folders.filter_map(|name| name.to_str()).take(1).find(|name| !is_period(name));
            let house =
                subfolder.map_or_else(|| if file == root { stem(&root) } else { name(&root).into() }, String::from);
            let is_table = file == root || is_table(&file);
            match open_input(&file, house, layout) {
                Ok(input) if is_table || !mentions(&stem(&file), ABOUT) => inputs.push(input),
                Err(error) if is_table && (file == root || !is_timeless(&file)) => return Err(error),
                _ => passed_over.push(file),
            }
        }
        let known: Vec<_> = inputs.iter().map(|input| input.notation.clone()).collect();
        for input in &mut inputs {
            known.iter().for_each(|other| input.notation.learn(other));
            input.notation.doubt().map_or(Ok(()), |doubt| Err(failure(&input.path, doubt)))?;
        }
        let first = inputs.first().ok_or_else(|| failure(path, "it holds no table with a time column"))?;
        let is_one_set = inputs.iter().all(|input| input.roles.dataset == first.roles.dataset);
        let dataset = first.roles.dataset.as_deref().filter(|_| is_one_set).and_then(Dataset::named);
        let dates =
            first.notation.dates.filter(|_| inputs.iter().all(|input| input.notation.dates == first.notation.dates));
        let layout = Layout { dates, ..layout.clone() };
        let mut folder = Self { path: path.into(), inputs, layout, dataset, passed_over, surveys: Vec::new() };
        folder.layout.files = match (folder.layout.files, dataset) {
            (None, Some(set)) => Some(if set.is_log() { Files::Houses } else { Files::Periods }),
            (None, None) if folder.inputs.len() > 1 => Some(folder.part_of_files()?),
            (given, _) => given,
        };
        for input in &mut folder.inputs {
            match folder.layout.files {
                Some(Files::Houses) if input.path.parent() == Some(&root) => input.house = stem(&input.path),
                Some(Files::Sensors) => input.sensor = Some(stem(&input.path)),
                Some(Files::Periods) if input.path == root || input.path.parent() == Some(&root) => {
                    dataset.inspect(|set| input.house = set.name.into());
                }
                _ => {}
            }
        }
        Ok(folder)
    }

    /// Names the files that are passed over, but for those that nobody expects to be read.
    pub fn unread(&self) -> Option<String> {
        let names: Vec<_> =
            self.passed_over.iter().map(|path| name(path)).filter(|name| !mentions(name, ABOUT)).collect();
        (!names.is_empty())
            .then(|| format!("Not read, as no table with a time column: {}.", crate::proposal::listed(names)))
    }

    /// Reads every file through, once.
    pub fn surveyed(&mut self) -> Result<Vec<(&Input, &Survey)>, Error> {
        if self.surveys.is_empty() {
            self.surveys =
                self.inputs.iter().enumerate().map(|(at, input)| Survey::of(input, at)).collect::<Result<_, _>>()?;
        }
        Ok(self.inputs.iter().zip(&self.surveys).collect())
    }

    /// Files that cover the same time are houses if they hold the same several series, and otherwise sensors.
    fn part_of_files(&mut self) -> Result<Files, Error> {
        let (files, mut part) = (self.surveyed()?, Files::Periods);
        let names =
            |survey: &Survey| survey.series.iter().map(|(name, _)| name.to_lowercase()).collect::<BTreeSet<_>>();
        let names: Vec<_> = files.iter().map(|(_, survey)| names(survey)).collect();
        for (one, other) in (0..files.len()).flat_map(|one| (0..one).map(move |other| (one, other))) {
            let ((input, survey), (other_input, other_survey)) = (files[one], files[other]);
            if input.house != other_input.house || !survey.extent.overlaps(other_survey.extent) {
                continue;
            }
            let shared = names[one].intersection(&names[other]).filter(|name| !is_among(name, VALUES)).count();
            let is_alike = shared > 1 && shared * 2 > names[one].len().max(names[other].len());
            // A column of houses or a list of Home Assistant's entities says itself whose each row is.
            let is_named = !input.roles.house.is_empty() || input.roles.is_logged;
            match (is_alike, is_named) {
                (true, true) => {}
                (true, false) if files.iter().all(|(own, _)| own.house == input.house) => part = Files::Houses,
                _ => return Ok(Files::Sensors),
            }
        }
        Ok(part)
    }

    /// Those of these fields that nothing feeds, and then what the files have. Mostly, their first rows show it.
    pub fn lacking<'a>(&mut self, mut fields: Vec<&'a Field>) -> Result<(Vec<&'a Field>, Vec<String>), Error> {
        let strike = |fields: &mut Vec<&Field>, input: &Input, series: &str| {
            input.names(series).for_each(|name| fields.retain(|field| !field.takes(&name)));
        };
        let (mut are_usable, mut names) = (true, BTreeSet::new());
        for input in &self.inputs {
            let first = crate::table::blocks(&input.path)?.next().transpose()?;
            let found = first.map(|block| input.read(&block, |_, _, _| ())).transpose()?.unwrap_or_default();
            found.series.texts.iter().for_each(|series| strike(&mut fields, input, series));
            are_usable &= !found.houses.texts.is_empty();
        }
        if !fields.is_empty() || !are_usable {
            for (input, survey) in self.surveyed()? {
                survey.series.iter().for_each(|(series, _)| strike(&mut fields, input, series));
                names.extend(survey.series.iter().map(|(series, _)| series.clone()));
            }
        }
        Ok((fields, names.into_iter().collect()))
    }

    /// The houses, in order.
    pub fn houses(&mut self) -> Result<Vec<String>, Error> {
        let mut houses = BTreeSet::new();
        for (at, input) in self.inputs.iter().enumerate() {
            match self.surveys.get(at) {
                _ if input.roles.house.is_empty() => houses.extend([input.house.clone()]),
                Some(survey) => houses.extend(survey.houses.keys().cloned()),
                None => crate::table::in_parallel(
                    crate::table::blocks(&input.path)?,
                    |_, block| input.read(block, |_, _, _| ()),
                    |names| {
                        houses.extend(names.houses.texts);
                        Ok(())
                    },
                )?,
            }
        }
        Ok(houses.into_iter().collect())
    }
}
