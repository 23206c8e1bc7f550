//! Finds a table's header among the titles and notes at its top.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use crate::cell::{self, Decimal, mentions};
use crate::stamp::Stamp;

/// A header is looked for among this many rows.
pub(super) const SEARCHED: usize = 200;
pub(crate) const TIME_WORDS: &str =
    "time* date* datum* ts t epoch unix* created* changed updated zeit* tijd* fecha hora heure";

pub(super) struct Header {
    /// How many rows it and its titles take up.
    pub rows: usize,
    pub headings: Vec<String>,
}

/// The most usual number of cells above one, and how many rows have it.
pub(super) fn usual_width(rows: &[Vec<String>]) -> (usize, usize) {
    let mut counts = BTreeMap::<_, usize>::new();
    rows.iter().filter(|row| row.len() > 1).for_each(|row| *counts.entry(row.len()).or_default() += 1);
    counts.into_iter().max_by_key(|(_, count)| *count).unwrap_or((1, 0))
}

fn is_word(cell: &str) -> bool {
    !cell.is_empty() && cell::quantity(cell, Decimal::Point).is_none()
}

/// The header is the row with the most words. Without one, the columns are numbered.
pub(super) fn find(rows: &[Vec<String>]) -> Header {
    let (width, _) = usual_width(rows);
    let has_time = |row: &Vec<String>| row.iter().any(|cell| Stamp::is_spelled(cell));
    let is_data = |row: &Vec<String>| row.len() == width && has_time(row) && row.iter().any(|cell| !is_word(cell));
    let end = rows.windows(5).position(|run| run.iter().all(is_data)).filter(|end| *end == 0).unwrap_or(rows.len());
    let worth = |row: &Vec<String>| {
        let words = row.iter().filter(|cell| is_word(cell)).count();
        (words.min(width), row.iter().any(|cell| mentions(cell, TIME_WORDS)), row.len() <= width)
    };
    let candidates = rows[..end].iter().enumerate().filter(|(_, row)| row.len() + 1 >= width && !has_time(row));
    let Some((at, row)) = candidates.rev().max_by_key(|(_, row)| worth(row)).filter(|(_, row)| worth(row).0 > 0) else {
        return Header { rows: 0, headings: (1..=width).map(|number| format!("column{number}")).collect() };
    };
    let mut headings = row.clone();
    if let Some(first) = headings[0].strip_prefix("# ").filter(|first| !first.starts_with("of ")) {
        headings[0] = first.trim().into();
    }
    // R starts each line with a row name that has no heading.
    let is_named = |row: &&Vec<String>| row.len() == headings.len() + 1 && !row[headings.len()].is_empty();
    let names: BTreeSet<_> = rows[at + 1..].iter().filter(is_named).map(|row| &row[0]).collect();
    let starts_with_time =
        mentions(&headings[0], TIME_WORDS) && names.iter().all(|name| Stamp::read(name, None).is_ok());
    if names.len() * 2 > rows[at + 1..].iter().filter(|row| row.len() > 1).count()
        && !starts_with_time
        && !names.contains(&headings[0])
    {
        headings.insert(0, String::new());
    }
    Header { rows: at + 1, headings }
}

/// Numbers the repeats of a heading, as in `value (2)`, so that two columns are never taken for one.
pub(super) fn distinct(headings: &[impl AsRef<str>]) -> Arc<[String]> {
    let mut seen = BTreeMap::<_, usize>::new();
    let name = |heading: &str| match *seen.entry(heading.to_lowercase()).and_modify(|count| *count += 1).or_insert(1) {
        count if count > 1 && !heading.is_empty() => format!("{heading} ({count})"),
        _ => heading.into(),
    };
    headings.iter().map(|heading| heading.as_ref().trim()).map(name).collect()
}
