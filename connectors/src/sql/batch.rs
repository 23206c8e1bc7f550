//! Writes many rows at once, with the outcome of writing them one by one.

use std::borrow::Cow;
use std::collections::hash_map::Entry;
use std::collections::{BTreeMap, HashMap};
use std::hash::{Hash, Hasher};

use super::cell::Cell;
use super::database::{Connection, Outcome, Trouble};
use super::position::{Refusal, refusal};
use super::statement::Insert;
use super::table::Table;
use super::target::Cells;

#[derive(Clone, Copy)]
pub struct Batch<'a> {
    pub table: &'a Table,
    pub key: &'a [usize],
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

    pub fn insert(&self, database: &mut dyn Connection, rows: &[(u64, Cells)]) -> Outcome<()> {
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
    pub fn sift(
        &self,
        database: &mut dyn Connection,
        rows: &[(u64, Cells)],
        refused: &mut Vec<Refusal>,
    ) -> Outcome<()> {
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
