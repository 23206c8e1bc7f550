//! How a file writes dates and fractions, where a single cell does not show it.

use std::path::Path;

use flow::Error;
use serde::{Deserialize, Serialize};

use crate::cell::{self, Decimal};
use crate::stamp::{Dates, Stamp, Unread};
use crate::table::blocks;

/// This many cells settle the decimal mark.
const ENOUGH: usize = 500;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Notation {
    pub dates: Option<Dates>,
    pub decimal: Option<Decimal>,
    /// The first cell that needs each of them, with its line.
    #[serde(skip)]
    doubts: [Option<String>; 2],
}

/// Whether a text starts like 1/2/2024.
fn needs_order(text: &str) -> bool {
    let text = text.trim_start_matches(|letter: char| letter.is_alphabetic() || ", ".contains(letter));
    let lengths: Vec<_> = text.splitn(3, ['/', '-']).map(str::len).collect();
    matches!(lengths[..], [1 | 2, 1 | 2, _])
}

impl Notation {
    /// Reads on until the file shows what is not given. `dated` are its columns of dates.
    pub fn of(path: &Path, dated: &[String], dates: Option<Dates>, decimal: Option<Decimal>) -> Result<Self, Error> {
        let mut found = Self { dates, decimal, ..Self::default() };
        for block in blocks(path)? {
            let (block, mut votes, mut is_ordered) = (block?, [0; 2], false);
            let is_dated = |at: &usize| dated.iter().any(|name| cell::is_named(name, &block.headings[*at]));
            let (dated, others): (Vec<_>, Vec<_>) = (0..block.headings.len()).partition(is_dated);
            // Programs that write decimal commas mostly separate their cells with semicolons.
            let is_continental = block.separator() == Some(b';');
            block.each(|row| {
                let Ok(cells) = row.cells else { return };
                for text in dated.iter().map(|at| &*cells[*at]).filter(|text| needs_order(text)) {
                    is_ordered = true;
                    let fits = |order| Stamp::read(text, Some(order)).is_ok();
                    match (fits(Dates::DayFirst), fits(Dates::MonthFirst)) {
                        (true, false) => found.dates = found.dates.or(Some(Dates::DayFirst)),
                        (false, true) => found.dates = found.dates.or(Some(Dates::MonthFirst)),
                        _ if found.doubts[0].is_none() && Stamp::read(text, None) == Err(Unread::Ambiguous) => {
                            found.doubts[0] = Some(format!("on line {}, {}", row.line, Unread::Ambiguous.reason(text)));
                        }
                        _ => {}
                    }
                }
                let is_open = found.decimal.is_none() && votes[0] + votes[1] < ENOUGH;
                for text in others.iter().filter(|_| is_open).map(|at| &*cells[*at]) {
                    match cell::evidence(text) {
                        Some(Some(mark)) => votes[mark as usize] += 1,
                        Some(None) if found.doubts[1].is_none() && (is_continental || text.contains(',')) => {
                            let advice = "set `decimal` to \"point\" or \"comma\"";
                            let line = row.line;
                            found.doubts[1] =
                                Some(format!("on line {line}, `{text}` may have a fraction or thousands; {advice}"));
                        }
                        _ => {}
                    }
                }
            });
            if block.separator().is_none() || votes != [0; 2] {
                let is_comma = block.separator().is_some() && votes[1] > votes[0];
                found.decimal = found.decimal.or(Some(if is_comma { Decimal::Comma } else { Decimal::Point }));
            }
            let needs_decimal = is_continental || found.doubts[1].is_some();
            if (found.dates.is_some() || !is_ordered) && (found.decimal.is_some() || !needs_decimal) {
                break;
            }
        }
        Ok(found)
    }

    /// Why the file's numbers, or else its dates, cannot be read.
    pub fn doubt(&self) -> Option<&String> {
        self.doubt_of_numbers().or(self.doubts[0].as_ref().filter(|_| self.dates.is_none()))
    }

    pub fn doubt_of_numbers(&self) -> Option<&String> {
        self.doubts[1].as_ref().filter(|_| self.decimal.is_none())
    }

    /// Takes what is in doubt from a file of the same folder.
    pub fn learn(&mut self, other: &Self) {
        self.dates = self.dates.or(other.dates);
        self.decimal = self.decimal.or(other.decimal.filter(|_| self.doubts[1].is_some()));
    }

    pub fn mark(&self) -> Decimal {
        self.decimal.unwrap_or(Decimal::Point)
    }
}
