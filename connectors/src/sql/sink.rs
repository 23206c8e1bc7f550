//! Writes records as rows, each exactly once.

use std::collections::BTreeMap;

use flow::plan::{Blueprint, Fault, Site};
use flow::{Call, Error, Operator, Output, Schema, Service, Spread, Start};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value as Json;

use super::address::Address;
use super::batch::Batch;
use super::cell::{Class, fields_of};
use super::database::{Connection, Database, Outcome, Trouble};
use super::position::{Position, Refusal, refusal};
use super::table::{TableName, check_name};
use super::target::Target;

/// Fewer rows than this gain nothing from being written as if their keys were new.
const FEWEST_BOLD: usize = 64;
/// After keys that were not new, this many calls expect the same.
const WARY_CALLS: u32 = 16;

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
    const ACCESS: &[&str] = &["url"];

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
