//! Asks a table about each record.

use std::collections::{BTreeMap, HashMap};

use flow::plan::{Blueprint, Fault, Site};
use flow::{Call, Encoding, Error, Fields, Operator, Output, Record, Schema, Service, Start, Value};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value as Json;

use super::address::Address;
use super::cell::Cell;
use super::database::{Connection, Database, Outcome, Row, Trouble};
use super::statement::{Condition, Select};
use super::table::{Table, TableName};

/// Adds the columns of a table's matching rows to each record, and sends it once for each such row.
///
/// A field of the record prevails over a column of the same name.
#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct SqlLookup {
    /// `postgres://USER:PASSWORD@HOST/DATABASE`, `mysql://USER:PASSWORD@HOST/DATABASE` or `sqlite:FILE`.
    url: String,
    /// `TABLE` or `SCHEMA.TABLE`.
    table: String,
    /// Columns, each with the field that it must equal, such as `{ id = "device_id" }`.
    #[serde(default)]
    equal: BTreeMap<String, String>,
    /// Columns, each with the field at which its range starts. Rows come in the order of these columns.
    #[serde(default)]
    from: BTreeMap<String, String>,
    /// Columns, each with the field before which its range ends.
    #[serde(default)]
    to: BTreeMap<String, String>,
    /// The columns to add. Without any, all are added.
    #[serde(default)]
    columns: Vec<String>,
    /// What happens to a record that no row matches.
    #[serde(default)]
    unmatched: Unmatched,
    /// A record that more rows match is rejected.
    #[serde(default = "usual_rows")]
    max_rows: usize,
}

fn usual_rows() -> usize {
    10_000
}

#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum Unmatched {
    /// It is sent as it is.
    #[default]
    Keep,
    Drop,
    /// It goes to the rejects.
    Reject,
}

impl SqlLookup {
    /// The setting, the column, the operator and the field of each comparison.
    fn comparisons(&self) -> impl Iterator<Item = (&'static str, &String, &'static str, &String)> {
        let all = [("equal", &self.equal, "="), ("from", &self.from, ">="), ("to", &self.to, "<")];
        all.into_iter()
            .flat_map(|(key, own, operator)| own.iter().map(move |(column, field)| (key, column, operator, field)))
    }
}

impl Blueprint for SqlLookup {
    const NAME: &'static str = "sql_lookup";

    fn build(self, site: &mut Site) -> Result<Operator, Fault> {
        let (address, table, input) =
            (Address::read(&self.url, &site.path(""))?, TableName::read(&self.table)?, site.input());
        Fault::unless(self.comparisons().count() > 0, "equal", "given, unless `from` or `to` is")?;
        Fault::unless((1..=1_000_000).contains(&self.max_rows), "max_rows", "from 1 to 1,000,000")?;
        let is_keyed = |field: &str| input.keyed.as_ref().is_some_and(|key| [key, "time"].contains(&field));
        let may_exist = |field: &str| input.encoding().is_some() || input.position(field).is_some() || is_keyed(field);
        if let Some((key, column, _, field)) = self.comparisons().find(|(.., field)| !may_exist(field)) {
            return Err(Fault::no_field(&[key, column], field, &input));
        }
        let mut output = input.plain();
        output.columns = [input.known(), &Schema::message(Encoding::Json).columns].concat();
        site.output(output);
        Ok(Operator::service(Finder { lookup: self, input, table, database: Database::new(address, false) }))
    }
}

struct Finder {
    lookup: SqlLookup,
    input: Schema,
    table: TableName,
    database: Database<Question>,
}

/// The settings, by the positions of their columns.
struct Question {
    table: Table,
    columns: Vec<usize>,
    compared: Vec<usize>,
    order: Vec<usize>,
}

impl Question {
    fn new(table: Table, lookup: &SqlLookup) -> Outcome<Self> {
        let compared =
            lookup.comparisons().map(|(_, column, ..)| table.require(column)).collect::<Outcome<Vec<_>>>()?;
        let order =
            compared[lookup.equal.len()..].iter().chain(table.unique.iter().take(1).flatten()).copied().collect();
        Ok(Self { columns: table.chosen(&lookup.columns)?, compared, order, table })
    }

    fn ask(&self, database: &mut dyn Connection, lookup: &SqlLookup, values: &Row) -> Outcome<Vec<Fields>> {
        let parts = lookup.comparisons().zip(&self.compared).zip(values);
        let conditions = parts
            .map(|(((_, _, operator, _), at), value)| Condition::written(&self.table, *at, operator, value.clone()));
        let conditions = conditions.collect::<Result<_, _>>().map_err(Trouble::Refused)?;
        let select = Select::new(&self.table, &self.columns, conditions, lookup.max_rows + 1);
        let rows = database.select(&Select { order: &self.order, ..select })?;
        match (rows.len(), lookup.unmatched) {
            (0, Unmatched::Keep) => Ok(vec![Fields::new()]),
            (0, Unmatched::Reject) => Err(Trouble::Refused(format!("no row of `{}` matches it", lookup.table))),
            (count, _) if count > lookup.max_rows => {
                Err(Trouble::Refused(format!("more than {} rows match it; see `max_rows`", lookup.max_rows)))
            }
            _ => Ok(rows.iter().map(|row| self.table.fields(&self.columns, row)).collect()),
        }
    }
}

impl Finder {
    fn answer(&mut self, records: &[Record], out: &mut Output) -> Result<(), Error> {
        let Self { lookup, input, table, database } = self;
        // The records of one call often ask the same.
        let mut answers: HashMap<Row, Vec<Fields>> = HashMap::new();
        let mut answer = |database: &mut dyn Connection, question: &Question, record: &Record, out: &mut Output| {
            let (fields, rest) =
                (input.fields(record).map_err(Trouble::Refused)?, input.rest(record).unwrap_or_default());
            let value = |(.., field): (_, _, _, &String)| fields.get(field).cloned().map_or(Cell::Null, Cell::from);
            let values: Row = lookup.comparisons().map(value).collect();
            if !answers.contains_key(&values) {
                answers.insert(values.clone(), question.ask(database, lookup, &values)?);
            }
            for row in &answers[&values] {
                let (mut joined, mut values) = (rest.clone(), record.values[..input.known().len()].to_vec());
                joined.extend(row.clone().into_iter().filter(|(name, _)| !fields.contains_key(name)));
                values.push(Value::Bytes(Encoding::Json.write(&joined).into()));
                out.send(0, Record { values, key: record.key.clone(), ..*record });
            }
            Ok(())
        };
        database.with(
            |database| Question::new(database.existing(table, true)?, lookup),
            |database, question| {
                records.iter().try_for_each(|record| match answer(database, question, record, out) {
                    Err(Trouble::Refused(reason)) => {
                        out.reject(input.reject(record, reason));
                        Ok(())
                    }
                    other => other,
                })
            },
        )
    }
}

impl Service for Finder {
    fn start(&mut self, _: Start, _: &Json) -> Result<(), Error> {
        self.answer(&[], &mut Output::default())
    }

    fn call(&mut self, call: &Call, out: &mut Output) -> Result<(), Error> {
        self.answer(&call.records, out)
    }
}
