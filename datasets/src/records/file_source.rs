//! The `file_source` kind.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use flow::plan::{Blueprint, Fault, Site, Surroundings, Takes};
use flow::{Column, Error, Operator, Schema, Type};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::census::Census;
use super::{Reading, Shelf, cells};
use crate::cell::{is_among, is_named};
use crate::table::{Part, in_parallel, parts};
use crate::{Dates, Decimal, Names, failure, folder};

const MAX_NAMES: usize = 20_000;

/// Reads the rows of a file, or of all files in a folder, in time order.
#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct FileSource {
    /// CSV, TSV, JSON, JSON Lines, Parquet or a workbook. Text may be gzipped. `--data` replaces it.
    path: PathBuf,
    /// The field with each row's time, or those of its date and time of day. By default, one that is called `time` or
    /// `timestamp`. With none, or with `[]`, rows keep their order and are a microsecond apart from 1970.
    time: Option<Names>,
    /// The field with each row's key.
    key: Option<String>,
    /// The zone of times that have no offset. UTC by default.
    timezone: Option<String>,
    /// Which comes first in a date such as 01/02/2024, if no date shows it.
    dates: Option<Dates>,
    /// The mark before a number's fraction, if no number shows it.
    decimal: Option<Decimal>,
    /// The types of fields, where they are not to follow from their values.
    #[serde(default)]
    fields: BTreeMap<String, Type>,
    /// The known fields, and whether there are others.
    #[serde(default)]
    #[schemars(skip)]
    found: (Vec<Column>, bool),
}

struct Local(PathBuf);

impl Shelf for Local {
    fn list(&mut self) -> Result<Vec<String>, Error> {
        self.0.metadata().map_err(|cause| failure(&self.0, cause))?;
        let mut paths = Vec::new();
        folder::list(&self.0, 0, &mut paths)?;
        paths.retain(|path| *path == self.0 || is_table(path));
        if paths.is_empty() {
            return Err(failure(&self.0, "it holds no table"));
        }
        Ok(paths.iter().map(|path| path.to_string_lossy().into()).collect())
    }

    fn lend(&mut self, name: &str, read: &mut dyn FnMut(&Path) -> Result<(), Error>) -> Result<(), Error> {
        read(Path::new(name))
    }
}

/// Whether a file among others is to be read, going by its name.
pub fn is_table(path: &Path) -> bool {
    folder::is_table(path) || path.extension().is_some_and(|ending| ending.eq_ignore_ascii_case("json"))
}

/// What a pass over all rows finds.
#[derive(Default)]
struct Found {
    census: Census,
    first_fault: Option<String>,
    has_key: bool,
    /// Whether a row has a time, or else why the first has none.
    timed: Option<Result<(), String>>,
}

impl FileSource {
    fn reading(&self) -> Result<Reading, Fault> {
        let mut reading = Reading::new(self.found.0.clone(), self.timezone.as_deref())?;
        reading.schema.columns.truncate(self.found.0.len() + usize::from(self.found.1));
        let time = self.time.as_ref().map(|time| time.all().to_vec()).unwrap_or_default();
        Ok(Reading { time, key: self.key.clone(), dates: self.dates, decimal: self.decimal, ..reading })
    }

    fn survey(reading: &Reading, path: &Path, whole: &mut Found) -> Result<(), Error> {
        let Some(notation) = reading.notation(path)? else { return Ok(()) };
        let work = |_, part: &Part| {
            let mut found = Found::default();
            let rejects = cells::each(part, path, |cells, _| {
                found.census.see(cells, notation.mark());
                found.has_key = found.has_key || reading.key.iter().all(|key| !cells::text_of(cells, key).is_empty());
                if found.timed != Some(Ok(())) {
                    let timed = reading.times(cells, notation.dates).map(drop);
                    found.timed = Some(timed.or_else(|why| found.timed.take().unwrap_or(Err(why))));
                }
            });
            Ok(Found { first_fault: rejects.first().map(|own| format!("at {}, {}", own.origin, own.reason)), ..found })
        };
        in_parallel(parts(path)?, work, |found| {
            whole.census.add(found.census);
            whole.first_fault = whole.first_fault.take().or(found.first_fault);
            whole.has_key |= found.has_key;
            whole.timed = found.timed.clone().filter(Result::is_ok).or(whole.timed.take()).or(found.timed);
            let is_narrow = whole.census.names.texts.len() <= MAX_NAMES;
            if is_narrow { Ok(()) } else { Err(failure(path, "it has over 20,000 different fields")) }
        })
    }
}

impl Blueprint for FileSource {
    const NAME: &'static str = "file_source";
    const TAKES: Takes = Takes::Nothing;

    fn settle(&mut self, surroundings: &Surroundings) -> Result<(), Fault> {
        let unread = |error| Fault::at(&["path"], error);
        let path = surroundings.data.clone().unwrap_or_else(|| surroundings.folder.join(&self.path));
        self.path = path.canonicalize().map_err(|cause| unread(failure(&path, cause)))?;
        let (names, mut found) = (Local(self.path.clone()).list().map_err(unread)?, Found::default());
        if self.time.is_none() {
            let mut first = Census::default();
            for part in parts(Path::new(&names[0])).into_iter().flatten().take(1).flatten() {
                cells::each(&part, &path, |cells, _| first.see(cells, Decimal::Point));
            }
            self.time = first.names.texts.into_iter().find(|name| is_among(name, "time timestamp")).map(Names::One);
        }
        let reading = self.reading()?;
        names.iter().try_for_each(|name| Self::survey(&reading, Path::new(name), &mut found)).map_err(unread)?;

        let (census, mut columns) = (&found.census, found.census.columns().collect::<Vec<_>>());
        let all = Schema::new(census.names.texts.iter().map(|name| (name, Type::Text)));
        for (name, holds) in &self.fields {
            match columns.iter_mut().find(|column| column.name == *name) {
                Some(column) => column.holds = *holds,
                None if all.position(name).is_none() && census.rows > 0 => {
                    return Err(Fault::no_field(&["fields", name], name, &all));
                }
                None => columns.push(Column { name: name.clone(), holds: *holds }),
            }
        }
        let is_absent =
            |name: &&String| !name.contains('.') && !census.names.texts.iter().any(|own| is_named(own, name));
        match (found.timed, found.first_fault) {
            (None, Some(fault)) => return Err(unread(failure(&path, format!("it has no usable line; {fault}")))),
            (Some(Err(why)), _) => {
                let other = Fault::at(&["time"], format!("no row has a time: {why}")).hint("`time = []` reads none");
                return Err(reading
                    .time
                    .iter()
                    .find(is_absent)
                    .map_or(other, |name| Fault::no_field(&["time"], name, &all)));
            }
            (Some(Ok(())), _) if !found.has_key => {
                return Err(Fault::no_field(&["key"], self.key.as_deref().unwrap_or_default(), &all));
            }
            _ => {}
        }
        let has_others = columns.len() < all.columns.len() || census.rows == 0;
        self.found = (columns, has_others);
        Ok(())
    }

    fn build(self, site: &mut Site) -> Result<Operator, Fault> {
        let reading = self.reading()?;
        site.output(reading.schema.clone());
        Ok(Operator::source(reading.source(Local(self.path))))
    }
}
