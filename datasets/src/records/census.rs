//! The columns of some files and their types, going by every row.

use flow::{Column, Type};

use super::cells::{Cell, Cells};
use crate::cell::Decimal;
use crate::input::Numbered;

/// Words in at most one of this many cells of a column of numbers are slips.
const SLIPS: u64 = 20;

#[derive(Clone, Copy, Default)]
struct Tally {
    present: u64,
    /// By type: flags, integers, numbers, texts, and nested values.
    counts: [u64; 5],
    is_written: bool,
    /// Whether a text has digits alone, as `007` does.
    has_codes: bool,
}

#[derive(Default)]
pub(super) struct Census {
    pub rows: u64,
    pub names: Numbered,
    tallies: Vec<Tally>,
}

impl Tally {
    fn holds(&self) -> Type {
        let [flags, integers, numbers, texts, _] = self.counts;
        let all: u64 = self.counts.iter().sum();
        let slips = if self.is_written && !self.has_codes { all / SLIPS } else { 0 };
        match () {
            () if texts == all => Type::Text,
            () if flags + slips >= all => Type::Flag,
            () if integers + numbers + slips >= all && numbers == 0 => Type::Integer,
            () if integers + numbers + slips >= all => Type::Number,
            () if self.is_written => Type::Text,
            () => Type::Json,
        }
    }
}

impl Census {
    fn tally(&mut self, at: usize, name: &str) -> &mut Tally {
        let at = if self.names.texts.get(at).is_some_and(|own| own == name) { at } else { self.names.number(name) };
        self.tallies.resize(self.names.texts.len(), Tally::default());
        &mut self.tallies[at]
    }

    pub fn see(&mut self, cells: &Cells, mark: Decimal) {
        self.rows += 1;
        for (at, (name, cell)) in cells.iter().enumerate() {
            let tally = self.tally(at, name);
            tally.present += 1;
            tally.is_written |= matches!(cell, Cell::Written(_));
            tally.counts[match &*cell.typed(mark) {
                Cell::Null => continue,
                Cell::Flag(_) => 0,
                Cell::Integer(_) => 1,
                Cell::Number(_) => 2,
                Cell::Nested(_) => 4,
                text => {
                    tally.has_codes |= text.text().bytes().all(|byte| byte.is_ascii_digit());
                    3
                }
            }] += 1;
        }
    }

    pub fn add(&mut self, other: Self) {
        self.rows += other.rows;
        for (at, (name, more)) in other.names.texts.iter().zip(other.tallies).enumerate() {
            let tally = self.tally(at, name);
            tally.present += more.present;
            tally.counts.iter_mut().zip(more.counts).for_each(|(own, more)| *own += more);
            (tally.is_written, tally.has_codes) =
                (tally.is_written | more.is_written, tally.has_codes | more.has_codes);
        }
    }

    /// The columns of tables, and the keys that every object has with values of one type.
    pub fn columns(&self) -> impl Iterator<Item = Column> {
        let is_column = |tally: &Tally| {
            let is_mixed = tally.holds() == Type::Json && tally.counts[..4] != [0; 4];
            tally.is_written || (tally.present >= self.rows && !is_mixed)
        };
        let columns = self.names.texts.iter().zip(&self.tallies).filter(move |(_, tally)| is_column(tally));
        columns.map(|(name, tally)| Column { name: name.clone(), holds: tally.holds() })
    }
}
