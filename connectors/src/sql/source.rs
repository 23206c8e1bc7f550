//! Reads a table: as it grows, or as a replay of a range of times.

use std::collections::VecDeque;
use std::io::Write;
use std::time::Duration;

use flow::plan::{Blueprint, Fault, Site, Takes};
use flow::{
    Encoding, Error, Fields, Key, Operator, Output, Record, Reject, Schema, Source, Span, Start, Time, Type, Value,
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value as Json;

use super::address::{Address, place_of};
use super::cell::{Cell, Class};
use super::database::{Connection, Database, Outcome, Trouble};
use super::scan::{Cursor, Scan};
use super::statement::Condition;
use super::table::TableName;
use crate::arrivals::{Arrivals, Feed, Queued};

const RETRY: Duration = Duration::from_millis(250);

/// Reads the rows of a table in PostgreSQL, TimescaleDB, MySQL, MariaDB or SQLite, each once.
#[derive(Clone, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct SqlSource {
    /// `postgres://USER:PASSWORD@HOST/DATABASE`, `mysql://USER:PASSWORD@HOST/DATABASE` or `sqlite:FILE`.
    url: String,
    /// `TABLE` or `SCHEMA.TABLE`. It may be a view.
    table: String,
    /// A column that increases from row to row, such as a serial number. A record's time is when it was read.
    by: Option<String>,
    /// Instead of `by`, a column of times. The rows are replayed in that order with those times, and then the stage ends.
    time: Option<String>,
    /// The least value of that column to read.
    from: Option<Json>,
    /// The value of that column before which to stop.
    to: Option<Json>,
    /// Whether a table that is read `by` a column is watched for new rows. By default it is, unless `to` is given.
    follow: Option<bool>,
    /// How often to look for new rows.
    #[serde(default = "usual_pause")]
    every: Span,
    /// The columns to read. Without any, all are read.
    #[serde(default)]
    columns: Vec<String>,
    /// The column whose value is a record's key, such as its device.
    key: Option<String>,
}

fn usual_pause() -> Span {
    Span::seconds(1)
}

impl Blueprint for SqlSource {
    const NAME: &'static str = "sql_source";
    const TAKES: Takes = Takes::Nothing;

    fn build(self, site: &mut Site) -> Result<Operator, Fault> {
        let (address, table) = (Address::read(&self.url, &site.path(""))?, TableName::read(&self.table)?);
        let Some(by) = self.by.clone().xor(self.time.clone()) else {
            return Err(Fault::at(
                &["by"],
                "a table is read either `by` an increasing column or by a column of `time`",
            ));
        };
        Fault::unless(self.time.is_none() || self.follow != Some(true), "follow", "left out with `time`; use `by`")?;
        Fault::unless(self.every > Span::ZERO, "every", "above zero")?;
        for (key, bound) in [("from", &self.from), ("to", &self.to)] {
            Fault::unless(
                bound.iter().all(|own| own.is_number() || own.is_string()),
                key,
                "a number or a quoted text",
            )?;
        }
        let is_read = |key: &String| self.columns.is_empty() || self.columns.contains(key);
        Fault::unless(self.key.iter().all(is_read), "key", "one of `columns`")?;
        site.output(Schema::message(Encoding::Json));
        let (is_replay, follows) = (self.time.is_some(), self.follow.unwrap_or(self.to.is_none()));
        let (database, cursor) = (Database::new(address, false), Cursor::default());
        let reader = Reader { source: self, table, by, follows: follows && !is_replay, database, cursor, end: None };
        if is_replay {
            return Ok(Operator::source(Replay { reader, ahead: VecDeque::new(), place: Place::default() }));
        }
        let journalled = Schema::new([("row", Type::Bytes), ("cursor", Type::Bytes)]);
        site.listen(journalled.clone(), Queued::new(Follower { is_finite: !follows, reader: Some(reader) }));
        Ok(stages::each(journalled, |record| Ok(record.values.pop().map(|_| 0))))
    }
}

/// A row as a message, and the cursor that stands at it.
struct Found {
    key: Key,
    message: Value,
    cursor: Cursor,
}

struct Reader {
    source: SqlSource,
    table: TableName,
    by: String,
    follows: bool,
    /// With the name of the key's column, as the table spells it.
    database: Database<(Scan, Option<String>)>,
    cursor: Cursor,
    /// The value up to which this round reads.
    end: Option<Cell<'static>>,
}

impl Reader {
    /// The next rows. There are none at the end of a round, and the next call starts another.
    fn page(&mut self) -> Result<Vec<Found>, Error> {
        let Self { source, table, by, follows, database, cursor, end } = self;
        let prepare = |database: &mut dyn Connection| {
            let table = database.existing(table, *follows)?;
            let (by, bounds) = (table.require(by)?, [(">=", &source.from), ("<", &source.to)]);
            let bound = |(operator, value): (_, &Option<Json>)| {
                Some(Condition::written(&table, by, operator, value.clone()?.into()).map_err(Trouble::Failed))
            };
            let range = bounds.into_iter().filter_map(bound).collect::<Outcome<_>>()?;
            let key = source.key.as_ref().map(|key| table.require(key)).transpose()?;
            let (key, wanted) = (key.map(|at| table.columns[at].name.clone()), table.chosen(&source.columns)?);
            Ok((Scan::new(table, by, wanted, range), key))
        };
        database.with(prepare, |database, (scan, key)| {
            if end.is_none() {
                *end = scan.begin(database)?;
            }
            let rows = end.as_ref().map_or(Ok(Vec::new()), |end| scan.page(database, cursor, end))?;
            match rows.last() {
                Some((_, last)) => cursor.clone_from(last),
                None => *end = None,
            }
            let found = |(fields, cursor): (Fields, Cursor)| {
                let key = match key.as_ref().and_then(|key| fields.get(key)) {
                    None | Some(Json::Null) => Key::default(),
                    Some(value) => Cell::from(value.clone()).to_string().as_str().into(),
                };
                Found { key, message: Value::Bytes(Encoding::Json.write(&fields).into()), cursor }
            };
            Ok(rows.into_iter().map(found).collect())
        })
    }

    /// Tries until the database is there.
    fn persist(&mut self, mut away: impl FnMut(&str)) -> Result<Vec<Found>, Error> {
        loop {
            match self.page() {
                Err(Error::Unavailable(cause)) => away(&format!("waiting for {cause}; trying again")),
                done => return done,
            }
            std::thread::sleep(RETRY);
        }
    }

    /// After an edit, a cursor holds only if this is the same.
    fn basis(&self) -> u32 {
        flow::Seed(0).named(place_of(&self.source.url)).named(&self.source.table).named(&self.by).0 as u32
    }

    /// Hands over pages until there are no more, or nobody takes them.
    fn follow(&mut self, start: &Start, arrivals: &Arrivals) -> Result<(), Error> {
        let basis = self.basis();
        loop {
            let rows = self.persist(|news| {
                arrivals.set_connected(false);
                (start.tell)(news.into());
            })?;
            if arrivals.set_connected(true) {
                (start.tell)(format!("Reading the table `{}`", self.source.table));
            }
            let record = |Found { key, message, cursor }| {
                Ok(Record::new(key, Time(0), vec![message, Value::pack(&(basis, cursor))?]))
            };
            match rows.into_iter().map(record).collect::<Result<Vec<_>, Error>>()? {
                records if !records.is_empty() => arrivals.send(records)?,
                _ if self.follows => std::thread::sleep(Duration::from_micros(self.source.every.0 as u64)),
                _ => return Ok(()),
            }
        }
    }
}

/// Each record in its journal holds the cursor, so a row and the position after it are logged at one stroke.
struct Follower {
    is_finite: bool,
    reader: Option<Reader>,
}

impl Feed for Follower {
    fn start(&mut self, start: Start, last: Option<&Record>, arrivals: Arrivals) -> Result<(), Error> {
        let Some(mut reader) = self.reader.take() else { return Ok(()) };
        let stored: Option<(u32, Cursor)> = last.and_then(|last| last.values.get(1)).map(Value::unpack).transpose()?;
        reader.cursor = stored.filter(|(basis, _)| *basis == reader.basis()).unwrap_or_default().1;
        arrivals.spawn(move |arrivals| reader.follow(&start, arrivals));
        Ok(())
    }

    fn is_finite(&self) -> bool {
        self.is_finite
    }
}

/// How far a replay has come.
#[derive(Default, Serialize, Deserialize)]
struct Place {
    cursor: Cursor,
    /// The times of the first record that was sent and of the last.
    sent: Option<(Time, Time)>,
    has_ended: bool,
}

struct Replay {
    reader: Reader,
    ahead: VecDeque<Found>,
    place: Place,
}

fn time_of(cell: Option<&Cell>) -> Result<Time, String> {
    match cell.cloned().map(|cell| cell.convert(Class::Time)).transpose()? {
        Some(Cell::Time(time)) if ![Time::START, Time::END].contains(&time) => Ok(time),
        _ => Err("it has no time".into()),
    }
}

impl Source for Replay {
    fn next_time(&mut self, out: &mut Output) -> Result<Time, Error> {
        while !self.place.has_ended {
            let Some(next) = self.ahead.front() else {
                let mut is_told = false;
                let tell = |news: &str| {
                    if !std::mem::replace(&mut is_told, true) {
                        let _ = writeln!(std::io::stderr(), "{news}");
                    }
                };
                self.ahead = self.reader.persist(tell)?.into();
                self.place.has_ended = self.ahead.is_empty();
                continue;
            };
            let reason = match time_of(next.cursor.value()) {
                Ok(time) if self.place.sent.is_none_or(|(_, last)| last <= time) => return Ok(time),
                Ok(time) => format!("the table sorts {time} after a later time; write all its times in one way"),
                Err(reason) => format!("in `{}`, {reason}", self.reader.by),
            };
            let message = if let Value::Bytes(bytes) = &next.message { &bytes[..] } else { &[] };
            out.reject(Reject::new(&self.reader.source.table, reason, message));
            self.place.cursor = self.ahead.pop_front().map(|own| own.cursor).unwrap_or_default();
        }
        Ok(Time::END)
    }

    fn send_next(&mut self, out: &mut Output) -> Result<(), Error> {
        let time = self.next_time(out)?;
        if let Some(Found { key, message, cursor }) = self.ahead.pop_front() {
            (self.place.cursor, self.place.sent) = (cursor, Some((self.place.sent.map_or(time, |sent| sent.0), time)));
            out.send(0, Record::new(key, time, vec![message]));
        }
        Ok(())
    }

    fn progress(&self) -> f64 {
        match (self.place.sent, time_of(self.reader.end.as_ref())) {
            (Some((first, last)), Ok(end)) if first < end => (last - first).per(end - first),
            _ => f64::from(self.place.has_ended),
        }
    }

    fn position(&self) -> Result<Vec<u8>, Error> {
        Ok(postcard::to_vec(&self.place)?)
    }

    fn seek(&mut self, position: &[u8]) -> Result<(), Error> {
        self.place = postcard::from_bytes(position)?;
        (self.reader.cursor, self.ahead) = (self.place.cursor.clone(), VecDeque::new());
        Ok(())
    }
}
