//! Reads a table page by page in the order of a column, and can go on after any row.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::cell::Cell;
use super::database::{Connection, Outcome, Row};
use super::statement::{Condition, Select};
use super::table::Table;

const PAGE: usize = 2000;
/// How often to look whether a transaction has ended.
const GLANCE: Duration = Duration::from_millis(20);

/// The last row that was read.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Cursor {
    /// Its value in the scan's column, and then its key. Empty before the first row.
    after: Row,
    /// How many rows with that value have been read, which stands in for a key where the table has none.
    ties: usize,
}

impl Cursor {
    pub fn value(&self) -> Option<&Cell<'static>> {
        self.after.first()
    }
}

pub struct Scan {
    table: Table,
    /// The columns that are wanted, and then the cursor's.
    selected: Vec<usize>,
    wanted: usize,
    /// The scan's column, and then those that order the rows which share a value in it.
    order: Vec<usize>,
    is_keyed: bool,
    range: Vec<Condition>,
    /// Whether rows with the cursor's value may be left.
    has_ties: bool,
}

impl Scan {
    pub fn new(table: Table, by: usize, wanted: Vec<usize>, mut range: Vec<Condition>) -> Self {
        let is_whole = |key: &&Vec<usize>| key.iter().all(|at| *at == by || table.columns[*at].is_required);
        let key = table.unique.iter().filter(is_whole).min_by_key(|key| key[..] != [by]);
        let order: Vec<_> =
            [by].into_iter().chain(key.unwrap_or(&wanted).iter().copied().filter(|at| *at != by)).collect();
        let (is_keyed, count) = (key.is_some(), wanted.len());
        let selected = [&wanted[..], if is_keyed { &order[..] } else { &order[..1] }].concat();
        range.push(Condition::stored(&[by], "IS NOT NULL", &[]));
        Self { table, selected, wanted: count, order, is_keyed, range, has_ties: true }
    }

    /// Starts a round, and gives the greatest value that the scan's column has now.
    pub fn begin(&mut self, database: &mut dyn Connection) -> Outcome<Option<Cell<'static>>> {
        let by = &self.order[..1];
        let last = Select { order: by, is_descending: true, ..Select::new(&self.table, by, self.range.clone(), 1) };
        let end = database.select(&last)?.into_iter().flatten().next();
        // A transaction that is still open may hold rows with lesser values.
        let mut open = database.writers(&self.table)?;
        while !open.is_empty() {
            std::thread::sleep(GLANCE);
            let still = database.writers(&self.table)?;
            open.retain(|writer| still.contains(writer));
        }
        self.has_ties = true;
        Ok(end)
    }

    /// The next rows up to `end`, each with the cursor that stands at it. There are none only at the end.
    pub fn page(
        &mut self,
        database: &mut dyn Connection,
        cursor: &Cursor,
        end: &Cell<'static>,
    ) -> Outcome<Vec<(flow::Fields, Cursor)>> {
        let ((by, key), after) = (self.order.split_at(1), cursor.after.split_at_checked(1));
        let mut select = |more: Vec<Condition>, offset| {
            let page = Select::new(&self.table, &self.selected, [&self.range[..], &more].concat(), PAGE);
            database.select(&Select { order: &self.order, offset, waits: true, ..page })
        };
        let mut rows = match after.filter(|_| self.has_ties) {
            Some((value, _)) if !self.is_keyed => select(vec![Condition::stored(by, "=", value)], cursor.ties)?,
            Some((value, last)) if !key.is_empty() && key.len() == last.len() => {
                select(vec![Condition::stored(by, "=", value), Condition::stored(key, ">", last)], 0)?
            }
            _ => Vec::new(),
        };
        if rows.is_empty() {
            let later = after.map(|(value, _)| Condition::stored(by, ">", value));
            rows =
                select(later.into_iter().chain([Condition::stored(by, "<=", std::slice::from_ref(end))]).collect(), 0)?;
        }
        self.has_ties = rows.len() == PAGE;
        let mut cursor = cursor.clone();
        let step = |mut row: Row| {
            let after = row.split_off(self.wanted);
            cursor = Cursor { ties: if after.first() == cursor.after.first() { cursor.ties + 1 } else { 1 }, after };
            (self.table.fields(&self.selected, &row), cursor.clone())
        };
        Ok(rows.into_iter().map(step).collect())
    }
}
