//! One file's rows as entries: a time, a house and named cells, whether the table is wide or long.

use std::borrow::Cow;
use std::collections::HashMap;
use std::path::PathBuf;

use flow::{Error, Span, Time};
use serde::{Deserialize, Serialize};

use crate::catalogue::Dataset;
use crate::cell::is_named;
use crate::layout::{Roles, influx_entity};
use crate::notation::Notation;
use crate::stamp::Stamp;
use crate::table::{Block, Row, flatten};
use crate::{Name, failure, messages};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Input {
    pub path: PathBuf,
    /// The house of its rows, unless a column names that.
    pub house: String,
    /// Its name, if it is a sensor's file. Its columns are then also called `NAME.COLUMN`.
    pub sensor: Option<String>,
    pub roles: Roles,
    pub notation: Notation,
}

/// Numbers texts in the order in which they first come.
#[derive(Default)]
pub(crate) struct Numbered {
    pub texts: Vec<String>,
    numbers: HashMap<String, usize>,
    last: usize,
}

impl Numbered {
    pub fn number(&mut self, text: &str) -> usize {
        if self.texts.get(self.last).is_none_or(|last| last != text) {
            self.last = self.numbers.get(text).copied().unwrap_or_else(|| {
                self.texts.push(text.into());
                *self.numbers.entry(text.into()).or_insert(self.texts.len() - 1)
            });
        }
        self.last
    }
}

/// The names in one block.
#[derive(Default)]
pub(crate) struct Names {
    /// Empty text stands for the file's own house.
    pub houses: Numbered,
    pub entities: Numbered,
    /// Of columns, entities and keys of messages.
    pub series: Numbered,
}

pub(crate) struct Entry<'a> {
    pub stamp: Stamp<'a>,
    pub house: usize,
    pub entity: usize,
    pub unit: &'a str,
    /// Each series, with its place among the cells.
    places: &'a [(usize, usize)],
    cells: &'a [Cow<'a, str>],
}

impl Entry<'_> {
    /// Each cell that is not empty, after the number of its series.
    #[inline]
    pub fn cells(&self) -> impl Iterator<Item = (usize, &str)> {
        self.places.iter().map(|(series, at)| (*series, &*self.cells[*at])).filter(|(_, text)| !text.is_empty())
    }
}

fn joined<'a>(cells: &'a [Cow<str>], places: &[usize], between: &str) -> Cow<'a, str> {
    match places {
        [] => "".into(),
        [at] => Cow::Borrowed(&cells[*at]),
        _ => places
            .iter()
            .map(|at| &*cells[*at])
            .filter(|text| !text.is_empty())
            .collect::<Vec<_>>()
            .join(between)
            .into(),
    }
}

fn dotted(entity: &str, key: &str) -> String {
    [entity, if entity.is_empty() || key.is_empty() { "" } else { "." }, key].concat()
}

impl Input {
    fn stamp<'a>(&self, text: &'a str) -> Result<Stamp<'a>, String> {
        let snapped = |time: Time| match self.roles.jitter {
            Span::ZERO => time,
            jitter => time.max((time + jitter).floor(Span::minutes(1))),
        };
        Ok(match Stamp::read(text, self.notation.dates).map_err(|unread| unread.reason(text))? {
            Stamp::Wall(time, zone) if !self.roles.is_utc || !zone.is_empty() => Stamp::Wall(snapped(time), zone),
            stamp => Stamp::Exact(snapped(stamp.face())),
        })
    }

    /// Visits each row of a block with its entry, or with the reason why it has none.
    pub fn read(
        &self,
        block: &Block,
        mut visit: impl FnMut(&Names, &Row, Result<Entry, String>),
    ) -> Result<Names, Error> {
        let (roles, headings) = (&self.roles, &block.headings);
        let place = |name: &String| headings.iter().position(|heading| is_named(heading, name));
        let places = |names: &[String]| names.iter().filter_map(place).collect::<Vec<_>>();
        let influx = influx_entity(headings, &roles.house).filter(|_| roles.entity.is_empty());
        let (time, house) = (places(&roles.time), places(&roles.house));
        let entity = places(influx.as_ref().unwrap_or(&roles.entity));
        let [value, unit, message] =
            [&roles.value, &roles.unit, &roles.message].map(|name| name.as_ref().and_then(place));
        if time.len() < roles.time.len() {
            return Err(failure(&self.path, format!("a header further down lacks `{}`", roles.time.join("` or `"))));
        }
        let passed_over: Vec<_> = roles.passed_over.iter().filter_map(|(name, _)| place(name)).collect();
        let taken = [&time[..], &house, &entity, &passed_over, unit.as_slice(), message.as_slice()].concat();
        let is_read =
            |at: &usize| !headings[*at].is_empty() && !taken.contains(at) && (influx.is_none() || value == Some(*at));
        let read: Vec<_> = (0..headings.len()).filter(is_read).collect();
        let is_log = self.is_log();

        let (mut names, mut of_entities) = (Names::default(), Vec::<Vec<_>>::new());
        block.each(|row| {
            let cells = match row.cells {
                Ok(cells) => cells,
                Err(reason) => return visit(&names, &row, Err(reason.into())),
            };
            let (when, home, name) =
                (joined(cells, &time, " "), joined(cells, &house, "."), joined(cells, &entity, "."));
            let name = name.strip_suffix(".value").filter(|_| influx.is_some()).unwrap_or(&name);
            let stamp = match self.stamp(&when) {
                Err(_) if when.is_empty() => Err(format!("it has no `{}`", roles.time[0])),
                Ok(_) if home.is_empty() && !house.is_empty() => Err(format!("it has no `{}`", roles.house[0])),
                Ok(_) if name.is_empty() && !entity.is_empty() => Err(format!("it has no `{}`", headings[entity[0]])),
                stamp => stamp,
            };
            let stamp = match stamp {
                Ok(stamp) => stamp,
                Err(reason) => return visit(&names, &row, Err(reason)),
            };
            let (house, entity) = (names.houses.number(&home), names.entities.number(name));
            if entity == of_entities.len() {
                let series =
                    |at: &usize| dotted(name, if value == Some(*at) && !name.is_empty() { "" } else { &headings[*at] });
                of_entities.push(read.iter().map(|at| (names.series.number(&series(at)), *at)).collect());
            }
            let entry = Entry {
                stamp,
                house,
                entity,
                unit: unit.map_or("", |at| &cells[at]),
                places: &of_entities[entity],
                cells,
            };
            let Some(text) = message.map(|at| &*cells[at]).filter(|text| !text.is_empty()) else {
                return visit(&names, &row, Ok(entry));
            };
            let (mut cells, mut places) = (cells.to_vec(), entry.places.to_vec());
            let mut add = |key: &str, text: String| {
                places.push((names.series.number(&dotted(name, key)), cells.len()));
                cells.push(text.into());
            };
            match serde_json::from_str(text) {
                Ok(message @ serde_json::Value::Object(_)) if is_log => {
                    messages::each(&message, |key, value| flatten(value, &mut key.into(), &mut add))
                }
                Ok(message @ serde_json::Value::Object(_)) => flatten(&message, &mut String::new(), &mut add),
                _ if !name.is_empty() && !text.starts_with('{') => add("", text.into()),
                Ok(_) => return visit(&names, &row, Err("the message is not a JSON object".into())),
                Err(cause) => return visit(&names, &row, Err(format!("the message is not JSON: {cause}"))),
            }
            visit(&names, &row, Ok(Entry { places: &places, cells: &cells, ..entry }));
        });
        Ok(names)
    }

    fn is_log(&self) -> bool {
        self.roles.dataset.as_deref().and_then(Dataset::named).is_some_and(Dataset::is_log)
    }

    /// What a series may be called in a pipeline.
    pub fn names(&self, series: &str) -> impl Iterator<Item = Name> {
        let own = if self.is_log() { messages::name(series) } else { Name::column(series) };
        [own].into_iter().chain(self.qualified(series).map(|name| Name::column(&name)))
    }

    /// The name that tells a series of a sensor's file from those of other files.
    pub fn qualified(&self, series: &str) -> Option<String> {
        let is_bare = crate::cell::is_among(series, crate::layout::VALUES);
        self.sensor.as_ref().map(|sensor| dotted(sensor, if is_bare { "" } else { series }))
    }
}

impl Names {
    /// A number for an entry's house and entity that is the same in every block.
    pub fn key(&self, entry: &Entry) -> u64 {
        flow::Seed(0).named(&self.houses.texts[entry.house]).named(&self.entities.texts[entry.entity]).0
    }
}
