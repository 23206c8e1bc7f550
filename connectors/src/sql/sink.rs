//! Writes records as rows, each exactly once.

use std::borrow::Cow;
use std::collections::hash_map::Entry;
use std::collections::{BTreeMap, HashMap};
use std::hash::{Hash, Hasher};

use flow::plan::{Blueprint, Fault, Site};
use flow::{Call, Error, Operator, Output, Schema, Service, Spread, Start, excerpt};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value as Json;

use super::address::Address;
use super::cell::{Cell, Class, fields_of};
use super::database::{Connection, Database, Insert, Outcome, Table, TableName, Trouble, check_name};
use super::position::{Position, Refusal};
use super::target::{Cells, Target};

/// Fewer rows than this gain nothing from being written as if their keys were new.
const FEWEST_BOLD: usize = 64;
/// After keys that were not new, this many calls expect the same.
const WARY_CALLS: u32 = 16;
/// The reasons of a whole call are stored with the position.
const LONGEST_REASON: usize = 240;

/// Writes each record as a row of a table in PostgreSQL, TimescaleDB, MySQL, MariaDB or SQLite, exactly once.
///
/// A missing table is made. The types of an existing one are kept, and a record that does not fit is rejected.
#[derive(Clone, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct SqlSink {
    /// `postgres://USER:PASSWORD@HOST/DATABASE`, `mysql://USER:PASSWORD@HOST/DATABASE` or `sqlite:FILE`.
    url: String,
    /// `TABLE` or `SCHEMA.TABLE`.
    table: String,
    /// The fields that identify a row. A record with the key of an existing row updates the columns that it has.
    #[serde(default)]
    pub(super) key: Vec<String>,
    /// The types of columns that are still to be made, such as `{ ts = "time" }`. Others follow from their fields.
    #[serde(default)]
    types: BTreeMap<String, Class>,
    /// What happens to a field that has no column in an existing table.
    #[serde(default)]
    pub(super) new_fields: NewFields,
    /// A record that would give the table more columns than this is rejected.
    #[serde(default = "usual_columns")]
    pub(super) max_columns: usize,
}

fn usual_columns() -> usize {
    200
}

#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum NewFields {
    /// It gets a column.
    #[default]
    Add,
    /// The row is written without it.
    Ignore,
    /// Its record goes to the rejects.
    Reject,
}

impl SqlSink {
    pub(super) fn declared(&self, name: &str) -> Option<Class> {
        self.types.get(name).copied()
    }

    /// The columns for the fields that the plan knows.
    fn planned<'a>(&self, schema: &'a Schema) -> Vec<(&'a str, Class)> {
        let keyed = schema.keyed.iter().flat_map(|name| [(name.as_str(), Class::Text), ("time", Class::Time)]);
        let columns = keyed.chain(schema.known().iter().map(|column| (column.name.as_str(), Class::of(column.holds))));
        columns.map(|(name, class)| (name, self.declared(name).unwrap_or(class))).collect()
    }
}

impl Blueprint for SqlSink {
    const NAME: &'static str = "sql_sink";

    fn spread(&self) -> Spread {
        Spread::Keys
    }

    fn build(self, site: &mut Site) -> Result<Operator, Fault> {
        let (address, table, schema) =
            (Address::read(&self.url, &site.path(""))?, TableName::read(&self.table)?, site.input());
        Fault::unless((1..=1000).contains(&self.max_columns), "max_columns", "from 1 to 1000")?;
        let is_repeated = |at: usize| self.key[..at].iter().any(|own| own.eq_ignore_ascii_case(&self.key[at]));
        Fault::unless(!(0..self.key.len()).any(is_repeated), "key", "a list of different fields")?;
        let planned = self.planned(&schema);
        planned.iter().try_for_each(|(name, _)| check_name(name)).map_err(|reason| Fault::at(&["inputs"], reason))?;
        for (setting, name) in
            self.key.iter().map(|name| ("key", name)).chain(self.types.keys().map(|name| ("types", name)))
        {
            check_name(name).map_err(|reason| Fault::at(&[setting], reason))?;
            if schema.encoding().is_none() && planned.iter().all(|(own, _)| own != name) {
                return Err(Fault::no_field(&[setting], name, &schema));
            }
        }
        let database = Database::new(address, true);
        Ok(Operator::service(Writer { sink: self, schema, table, database, name: String::new() }))
    }
}

struct Writer {
    sink: SqlSink,
    schema: Schema,
    table: TableName,
    database: Database<Session>,
    name: String,
}

struct Session {
    target: Target,
    position: Position,
    /// For how many more calls rows are expected to replace others.
    wary: u32,
}

impl Writer {
    /// Gives the records that were not written.
    fn write(&mut self, call: Option<&Call>) -> Result<Vec<Refusal>, Error> {
        let Self { sink, schema, table, database, name } = self;
        database.with(
            |database| {
                let planned = schema.encoding().is_none().then(|| sink.planned(schema));
                let target = Target::open(database, sink, table, planned.as_deref())?;
                Ok(Session { target, position: Position::open(database, name, table)?, wary: 0 })
            },
            |database, session| call.map_or(Ok(Vec::new()), |call| session.write(database, sink, schema, call)),
        )
    }
}

impl Service for Writer {
    fn start(&mut self, start: Start, _: &Json) -> Result<(), Error> {
        self.name = start.name;
        self.write(None).map(drop)
    }

    fn call(&mut self, call: &Call, out: &mut Output) -> Result<(), Error> {
        if !call.records.is_empty() {
            for (number, reason) in self.write(Some(call))? {
                out.reject(self.schema.reject(&call.records[(number - call.first) as usize], reason));
            }
        }
        Ok(())
    }
}

fn refusal(number: u64, reason: &str) -> Refusal {
    (number, excerpt(reason, LONGEST_REASON).into())
}

impl Session {
    fn write(
        &mut self,
        database: &mut dyn Connection,
        sink: &SqlSink,
        schema: &Schema,
        call: &Call,
    ) -> Outcome<Vec<Refusal>> {
        let (repeated, mut refused) = self.position.repeated(call);
        if repeated == call.records.len() {
            return Ok(refused);
        }
        // MySQL ends a transaction when a table is changed, so all columns are added first.
        let (mut rows, mut fields) = (Vec::with_capacity(call.records.len()), Vec::new());
        self.target.forgive();
        for (number, record) in (call.first..).zip(&call.records).skip(repeated) {
            let read = fields_of(schema, record, &mut fields).map_err(Trouble::Refused);
            match read.and_then(|()| self.target.row(database, sink, &mut fields)) {
                Ok(row) => rows.push((number, row)),
                Err(Trouble::Refused(reason)) => refused.push(refusal(number, &reason)),
                Err(other) => return Err(other),
            }
        }
        let Target { table, key, .. } = &self.target;
        let batch = table.as_ref().map(|table| Batch { table, key });
        // Most calls hold only new rows, which a plain insert writes much faster.
        let is_bold = rows.len() >= FEWEST_BOLD && self.wary == 0;
        database.begin(false)?;
        let written = batch
            .map_or(Ok(()), |batch| Batch { key: if is_bold { &[] } else { key }, ..batch }.insert(database, &rows));
        match (written.and_then(|()| self.position.commit(database, call, &refused)), batch) {
            (Err(Trouble::Refused(_)), Some(batch)) => {
                database.run("ROLLBACK").and_then(|()| database.begin(true))?;
                batch.sift(database, &rows, &mut refused)?;
                refused.sort();
                self.position.commit(database, call, &refused)?;
                self.wary = WARY_CALLS;
            }
            (done, _) => self.wary = done.map(|()| self.wary.saturating_sub(1))?,
        }
        Ok(refused)
    }
}

/// Writes rows with the outcome of writing them one by one.
#[derive(Clone, Copy)]
struct Batch<'a> {
    table: &'a Table,
    key: &'a [usize],
}

/// A row that is known by its key.
struct Keyed<'a>(&'a [Option<Cell<'a>>], &'a [usize]);

impl Hash for Keyed<'_> {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.1.iter().for_each(|at| self.0[*at].hash(state));
    }
}

impl PartialEq for Keyed<'_> {
    fn eq(&self, other: &Self) -> bool {
        self.1.iter().all(|at| self.0[*at] == other.0[*at])
    }
}

impl Eq for Keyed<'_> {}

impl Batch<'_> {
    /// Makes one row of those with the same key, since a statement may change a row only once.
    fn merge<'a>(&self, rows: &'a [(u64, Cells<'a>)]) -> Vec<Cow<'a, [Option<Cell<'a>>]>> {
        if self.key.is_empty() {
            return rows.iter().map(|(_, row)| row.into()).collect();
        }
        let (mut merged, mut places): (Vec<Cow<[_]>>, _) = (Vec::new(), HashMap::with_capacity(rows.len()));
        for (_, row) in rows {
            match places.entry(Keyed(row, self.key)) {
                Entry::Vacant(place) => {
                    place.insert(merged.len());
                    merged.push(row.into());
                }
                Entry::Occupied(place) => {
                    let earlier = merged[*place.get()].to_mut();
                    earlier.resize(row.len().max(earlier.len()), None);
                    earlier
                        .iter_mut()
                        .zip(row)
                        .filter(|(_, new)| new.is_some())
                        .for_each(|(old, new)| old.clone_from(new));
                }
            }
        }
        merged
    }

    fn insert(&self, database: &mut dyn Connection, rows: &[(u64, Cells)]) -> Outcome<()> {
        let (Self { table, key }, rows) = (*self, self.merge(rows));
        let has = |row: &[Option<Cell>], at: usize| row.get(at).is_some_and(Option::is_some);
        // A missing field must leave a column's default or its earlier value, so such rows get a statement of their own.
        let all = 0..table.columns.len();
        let telling: Vec<_> = all.clone().filter(|at| !key.is_empty() || table.columns[*at].has_default).collect();
        let (mut groups, mut shape) = (BTreeMap::<Vec<bool>, Vec<&[_]>>::new(), Vec::new());
        for row in &rows {
            shape.clear();
            shape.extend(telling.iter().map(|at| has(row, *at)));
            match groups.get_mut(&shape) {
                Some(group) => group.push(row),
                None => drop(groups.insert(shape.clone(), vec![row])),
            }
        }
        groups.into_values().try_for_each(|rows| {
            let columns = all.clone().filter(|at| rows.iter().any(|row| has(row, *at))).collect();
            database.insert(&Insert { table, columns, rows, key })
        })
    }

    /// Writes all rows that the database takes, and finds the others by halving.
    fn sift(&self, database: &mut dyn Connection, rows: &[(u64, Cells)], refused: &mut Vec<Refusal>) -> Outcome<()> {
        database.run("SAVEPOINT sifted")?;
        let reason = match self.insert(database, rows) {
            Err(Trouble::Refused(reason)) => reason,
            other => return other.and_then(|()| database.run("RELEASE SAVEPOINT sifted")),
        };
        database.run("ROLLBACK TO SAVEPOINT sifted").and_then(|()| database.run("RELEASE SAVEPOINT sifted"))?;
        if let [(number, _)] = rows {
            refused.push(refusal(*number, &reason));
            return Ok(());
        }
        rows.chunks(rows.len().div_ceil(2).max(1)).try_for_each(|half| self.sift(database, half, refused))
    }
}
