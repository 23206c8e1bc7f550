//! How far a sink has come. It is stored in the transaction of the rows, so no record is written twice.

use flow::{Call, Time, excerpt};
use serde::{Deserialize, Serialize};

use super::cell::{Cell, Class};
use super::database::{Connection, Outcome, Trouble};
use super::table::{Table, TableName};
use super::target::make_table;

const TABLE: &str = "mlflow_iot_positions";
/// The reasons of a whole call are stored with the position.
const LONGEST_REASON: usize = 240;

/// The number of a record, and why it was not written.
pub type Refusal = (u64, String);

pub fn refusal(number: u64, reason: &str) -> Refusal {
    (number, excerpt(reason, LONGEST_REASON).into())
}

/// The last call that was committed. A crash may keep its answer from the run's log, so it can be given again.
#[derive(Default, Serialize, Deserialize)]
struct LastCall {
    /// The number and time of its first record.
    first: (u64, Time),
    refused: Vec<Refusal>,
}

pub struct Position {
    name: String,
    table: Table,
    /// How many records have been dealt with.
    written: u64,
    last: LastCall,
}

impl Position {
    /// Finds the position of the sink with this name, in a table beside the one that it writes.
    pub fn open(database: &mut dyn Connection, name: &str, beside: &TableName) -> Outcome<Self> {
        let own = TableName { schema: beside.schema.clone(), own: TABLE.into() };
        let columns = [("sink", Class::Text), ("written", Class::Integer), ("last_call", Class::Text)];
        let table = match database.describe(&own)? {
            Some(table) => table,
            None => make_table(database, &own, &columns, &["sink".into()]).map_err(|trouble| match trouble {
                Trouble::Failed(cause) => Trouble::Failed(format!("cannot make the table `{TABLE}`: {cause}")),
                other => other,
            })?,
        };
        let (quoted, sink) = (&table.quoted, database.parameter(1, Class::Text, ""));
        let stored = format!("SELECT written, last_call FROM {quoted} WHERE sink = {sink}");
        let (written, last) = match database.query(&stored, &[name.into()])?.pop().as_deref() {
            Some([Cell::Integer(written), Cell::Text(last)]) => (*written as u64, serde_json::from_str(last).ok()),
            _ => {
                let first = format!("INSERT INTO {quoted} (sink, written, last_call) VALUES ({sink}, 0, '')");
                database.change(&first, &[name.into()]).map(|_| (0, None))?
            }
        };
        Ok(Self { name: name.into(), table, written, last: last.unwrap_or_default() })
    }

    /// How many records at the start of a call have been dealt with, and which of those were refused.
    pub fn repeated(&self, call: &Call) -> (usize, Vec<Refusal>) {
        let ((first, time), end) = (self.last.first, call.first + call.records.len() as u64);
        // Otherwise the records are counted anew, as in a run's folder that was restored from a backup.
        if call.first < first || (call.first == first && call.records[0].time != time) {
            return (0, Vec::new());
        }
        let refused = self.last.refused.iter().filter(|(number, _)| (call.first..end).contains(number));
        ((self.written.clamp(call.first, end) - call.first) as usize, refused.cloned().collect())
    }

    /// Commits the transaction that holds the rows of a call.
    pub fn commit(&mut self, database: &mut dyn Connection, call: &Call, refused: &[Refusal]) -> Outcome<()> {
        let last = LastCall { first: (call.first, call.records[0].time), refused: refused.into() };
        let (written, text) = (call.first + call.records.len() as u64, serde_json::json!(last).to_string());
        let [new, call, sink, old] = [(1, Class::Integer), (2, Class::Text), (3, Class::Text), (4, Class::Integer)]
            .map(|(number, class)| database.parameter(number, class, ""));
        let table = &self.table.quoted;
        let update =
            format!("UPDATE {table} SET written = {new}, last_call = {call} WHERE sink = {sink} AND written = {old}");
        let count = |count: u64| Cell::Integer(count as i64);
        let values = [count(written), text.as_str().into(), self.name.as_str().into(), count(self.written)];
        // The commit of a process that was killed can still arrive after its successor has looked.
        if database.change(&update, &values)? != 1 {
            return Err(Trouble::Away("its position has moved".into()));
        }
        database.run("COMMIT")?;
        (self.written, self.last) = (written, last);
        Ok(())
    }
}
