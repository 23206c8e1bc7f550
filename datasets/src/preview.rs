//! What the first rows of a file show about each column.

use std::collections::BTreeSet;
use std::path::Path;

use flow::Error;

use crate::cell::{self, Decimal};
use crate::failure;
use crate::stamp::{self, Stamp};
use crate::table::blocks;

/// Kinds are told from this many cells of a column.
const LOOKED_AT: usize = 300;
const KEPT_CELLS: usize = 60_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Holds {
    Nothing,
    Text,
    Flags,
    Numbers,
    /// Times of day.
    Clocks,
    /// Dates, with or without a time of day.
    Times,
    /// JSON objects.
    Messages,
}

pub(crate) struct Sampled {
    pub name: String,
    /// What most of its cells hold.
    pub holds: Holds,
    pub cells: Vec<String>,
}

impl Holds {
    pub fn of(text: &str) -> Self {
        match () {
            () if cell::is_blank(text) => Self::Nothing,
            () if cell::quantity(text, Decimal::Point).is_some() => Self::Numbers,
            () if cell::flag(text).is_some() => Self::Flags,
            () if text.starts_with('{') => Self::Messages,
            () if Stamp::is_spelled(text) => Self::Times,
            () if text.contains(':') && stamp::clock(text).is_some_and(|(_, _, rest)| rest.len() < 8) => Self::Clocks,
            () => Self::Text,
        }
    }
}

impl Sampled {
    pub fn filled(&self) -> impl Iterator<Item = &str> {
        self.cells.iter().map(String::as_str).filter(|text| !cell::is_blank(text)).take(LOOKED_AT)
    }

    /// Whether more than half of its filled cells pass a test.
    pub fn mostly(&self, test: impl Fn(&str) -> bool) -> bool {
        self.filled().filter(|text| test(text)).count() * 2 > self.filled().count()
    }

    pub fn varies(&self) -> bool {
        self.cells.iter().filter(|text| !text.is_empty()).collect::<BTreeSet<_>>().len() > 1
    }
}

/// The columns of a file's first table.
pub(crate) fn preview(path: &Path) -> Result<Vec<Sampled>, Error> {
    let mut fault = String::new();
    for block in blocks(path)? {
        let block = block?;
        let empty = |name: &String| Sampled { name: name.clone(), holds: Holds::Nothing, cells: Vec::new() };
        let (mut columns, mut room): (Vec<_>, _) = (block.headings.iter().map(empty).collect(), KEPT_CELLS);
        block.each(|row| match row.cells {
            Ok(cells) if room > 0 => {
                columns.iter_mut().zip(cells).for_each(|(column, cell)| column.cells.push(cell.to_string()));
                room = room.saturating_sub(cells.len());
            }
            Err(reason) if fault.is_empty() => fault = format!("; on line {}, {reason}", row.line),
            _ => {}
        });
        for column in &mut columns {
            let mut kinds: Vec<_> = column.filled().map(Holds::of).collect();
            kinds.sort();
            column.holds = kinds.chunk_by(Holds::eq).max_by_key(|run| run.len()).map_or(Holds::Nothing, |run| run[0]);
        }
        if room < KEPT_CELLS {
            return Ok(columns);
        }
    }
    Err(failure(path, format!("it has no usable line{fault}")))
}
