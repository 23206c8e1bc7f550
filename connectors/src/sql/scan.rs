//! Reads a table page by page in the order of a column, and can go on after any row.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

use super::cell::Cell;
use super::database::{Connection, Outcome, Row};
use super::statement::{Condition, Select};
use super::table::Table;

const PAGE: usize = 2000;
/// A query that takes longer than this for each row has probably gone through the whole table, for want of an index.
const SLOW: Duration = Duration::from_micros(10);
/// The next then asks for more, up to this many rows and about this many bytes.
const MOST_ROWS: usize = 16 * PAGE;
const MOST_BYTES: usize = 64 << 20;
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
    /// How many rows a query asks for, and those that it gave and no page has had.
    limit: usize,
    fetched: VecDeque<Row>,
}

/// How many rows to ask for, after a query that gave all that it was asked for.
fn next_limit(rows: &[Row], took: Duration) -> usize {
    let bytes: usize = rows.iter().flatten().map(|cell| size_of::<Cell>() + cell.weight()).sum();
    let growth = if took > SLOW * rows.len() as u32 { 4 } else { 1 };
    (growth * rows.len()).min(MOST_BYTES / bytes.div_ceil(rows.len())).clamp(PAGE, MOST_ROWS)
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
        Self {
            table,
            selected,
            wanted: count,
            order,
            is_keyed,
            range,
            has_ties: true,
            limit: PAGE,
            fetched: VecDeque::new(),
        }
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

    fn fetch(&mut self, database: &mut dyn Connection, cursor: &Cursor, end: &Cell<'static>) -> Outcome<()> {
        let began = Instant::now();
        let ((by, key), after) = (self.order.split_at(1), cursor.after.split_at_checked(1));
        let mut select = |more: Vec<Condition>, offset| {
            let page = Select::new(&self.table, &self.selected, [&self.range[..], &more].concat(), self.limit);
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
        self.has_ties = rows.len() == self.limit;
        if self.has_ties {
            self.limit = next_limit(&rows, began.elapsed());
        }
        self.fetched = rows.into();
        Ok(())
    }

    /// The rows after the last page and up to `end`, each with the cursor that stands at it. There are none only at the end.
    pub fn page(
        &mut self,
        database: &mut dyn Connection,
        cursor: &Cursor,
        end: &Cell<'static>,
    ) -> Outcome<Vec<(flow::Fields, Cursor)>> {
        if self.fetched.is_empty() {
            self.fetch(database, cursor, end)?;
        }
        let mut cursor = cursor.clone();
        let step = |mut row: Row| {
            let after = row.split_off(self.wanted);
            cursor = Cursor { ties: if after.first() == cursor.after.first() { cursor.ties + 1 } else { 1 }, after };
            (self.table.fields(&self.selected, &row), cursor.clone())
        };
        Ok(self.fetched.drain(..PAGE.min(self.fetched.len())).map(step).collect())
    }
}

#[cfg(test)]
mod tests {
    use super::super::sqlite::Sqlite;
    use super::super::table::TableName;
    use super::*;

    #[test]
    fn only_a_slow_query_asks_for_more_and_only_as_far_as_memory_allows() {
        let rows = |letters: usize| vec![vec![Cell::Text("x".repeat(letters).into())]; PAGE];
        let (quick, slow) = (Duration::from_millis(5), Duration::from_secs(1));
        assert_eq!([quick, slow].map(|took| next_limit(&rows(10), took)), [PAGE, 4 * PAGE]);
        assert!((3300..=3355).contains(&next_limit(&rows(20_000), slow)));
    }

    #[test]
    fn each_row_comes_once_and_in_order_however_many_a_query_gives() {
        let folder = tempfile::tempdir().unwrap();
        let database: &mut dyn Connection = &mut Sqlite::open(&folder.path().join("a.db"), true).unwrap();
        let numbers = "WITH RECURSIVE own(n) AS (SELECT 0 UNION ALL SELECT n + 1 FROM own LIMIT 9000)";
        database.run("CREATE TABLE t (n int, at int)").unwrap();
        database.run(&format!("{numbers} INSERT INTO t SELECT n, n % 3 FROM own")).unwrap();
        let table = database.existing(&TableName::read("t").ok().unwrap(), false).unwrap();
        for limit in [PAGE, 3000, 4500, 9000, 20_000] {
            let mut scan = Scan { limit, ..Scan::new(table.clone(), 1, vec![0, 1], Vec::new()) };
            let (end, mut cursor, mut found) = (scan.begin(database).unwrap().unwrap(), Cursor::default(), Vec::new());
            while let page @ [.., (_, last)] = &scan.page(database, &cursor, &end).unwrap()[..] {
                assert!(page.len() <= PAGE);
                found.extend(page.iter().map(|(fields, _)| fields["n"].as_i64().unwrap()));
                cursor = last.clone();
            }
            assert!(found.into_iter().eq((0..3).flat_map(|at| (at..9000).step_by(3))), "{limit}");
        }
    }
}
