//! Text whose cells are separated by commas, semicolons, tabs or bars.

use std::borrow::Cow;
use std::io::Read;
use std::sync::Arc;

use memchr::{memchr, memchr_iter, memmem, memrchr};

use super::header::{self, TIME_WORDS};
use super::{BLOCK_BYTES, Block, Body, Fallible, Format, Row, Text};
use crate::cell::{self, Decimal};
use crate::stamp::Stamp;

/// A comma comes last, since it also occurs within the cells of the others.
const SEPARATORS: [u8; 4] = *b"\t;|,";
/// A quoted cell may have this many lines.
const QUOTED_LINES: usize = 50;
const NOT_TEXT: &str = "is not UTF-8 text; save the file as CSV in UTF-8";

#[derive(Clone, Copy)]
pub(super) struct Dialect {
    pub separator: u8,
    ending: u8,
}

pub(super) struct Lines {
    pub dialect: Dialect,
    text: Vec<u8>,
    first: u64,
}

/// InfluxDB describes each table in lines that look like its rows.
fn is_annotation(line: &str) -> bool {
    line.starts_with('#') && ["#group", "#datatype", "#default"].iter().any(|name| line.starts_with(name))
}

#[inline]
fn trimmed(cell: &str) -> &str {
    match cell.as_bytes() {
        [b'!'..=b'~', .., b'!'..=b'~'] | [b'!'..=b'~'] | [] => cell,
        _ => cell.trim(),
    }
}

/// Splits a line that has no quotes. Cells are too short for `memchr`, so it looks at eight bytes at a time.
fn split_plain<'a>(line: &'a str, separator: u8, cells: &mut Vec<Cow<'a, str>>) {
    const LOW: u64 = u64::from_ne_bytes([0x7f; 8]);
    let (words, rest) = line.as_bytes().as_chunks::<8>();
    let (mut last, mut start) = ([0; 8], 0);
    last[..rest.len()].copy_from_slice(rest);
    for (at, word) in words.iter().chain([&last]).enumerate() {
        let others = u64::from_le_bytes(*word) ^ u64::from_ne_bytes([separator; 8]);
        let mut found = !(((others & LOW) + LOW) | others | LOW);
        while found != 0 {
            let end = at * 8 + found.trailing_zeros() as usize / 8;
            cells.push(trimmed(&line[start..end]).into());
            (start, found) = (end + 1, found & (found - 1));
        }
    }
    cells.push(trimmed(&line[start..]).into());
}

/// Fails if a quote is not closed at the end of a cell.
fn split<'a>(line: &'a str, separator: u8, cells: &mut Vec<Cow<'a, str>>) -> Option<()> {
    cells.clear();
    if memchr(b'"', line.as_bytes()).is_none() {
        split_plain(line, separator, cells);
        return Some(());
    }
    let (mut rest, separator) = (line, char::from(separator));
    loop {
        let start = rest.trim_start_matches(' ');
        // Spreadsheets keep `="0123"` as text.
        let Some(quoted) = start.strip_prefix('"').or_else(|| start.strip_prefix("=\"")) else {
            let (cell, after) = rest.split_once(separator).map_or((rest, None), |(cell, after)| (cell, Some(after)));
            cells.push(trimmed(cell).into());
            let Some(after) = after else { return Some(()) };
            rest = after;
            continue;
        };
        let (mut end, mut is_escaped) = (memchr(b'"', quoted.as_bytes())?, false);
        while quoted[end + 1..].starts_with('"') {
            (end, is_escaped) = (end + 2 + memchr(b'"', &quoted.as_bytes()[end + 2..])?, true);
        }
        let cell = trimmed(&quoted[..end]);
        cells.push(if is_escaped { cell.replace("\"\"", "\"").into() } else { cell.into() });
        match quoted[end + 1..].trim_start_matches([' ', '\r']) {
            "" => return Some(()),
            after => rest = after.strip_prefix(separator)?,
        }
    }
}

impl Dialect {
    /// Splits the record at the start of a text, and gives its length and whether it is sound. A quoted cell goes on
    /// in the next lines only if that makes a record that `fits`, so one stray quote spoils only its own line.
    fn record<'a>(self, text: &'a str, cells: &mut Vec<Cow<'a, str>>, fits: impl Fn(usize) -> bool) -> (usize, bool) {
        let mut ends = memchr_iter(self.ending, text.as_bytes()).chain([text.len()]);
        let first = ends.next().unwrap_or(text.len());
        if first > BLOCK_BYTES || split(&text[..first], self.separator, cells).is_some() {
            return (first, first <= BLOCK_BYTES);
        }
        let closed = ends.take(QUOTED_LINES).find(|end| split(&text[..*end], self.separator, cells).is_some());
        closed.filter(|_| fits(cells.len())).map_or((first, false), |end| (end, true))
    }

    /// The first records of a text, each with the number of lines up to its end.
    fn top(self, mut text: &str) -> (Vec<Vec<String>>, Vec<usize>) {
        let (mut rows, mut ends, mut cells, mut lines) = (Vec::new(), Vec::new(), Vec::new(), 0);
        while !text.is_empty() && rows.len() < header::SEARCHED {
            let (length, is_sound) = self.record(text, &mut cells, |_| true);
            lines += 1 + memchr_iter(self.ending, &text.as_bytes()[..length]).count();
            if is_sound
                && !is_annotation(text)
                && !text.starts_with("sep=")
                && cells.iter().any(|cell| !cell.is_empty())
            {
                rows.push(cells.iter().map(|cell| cell.to_string()).collect());
                ends.push(lines);
            }
            text = text.get(length + 1..).unwrap_or_default();
        }
        (rows, ends)
    }

    fn cells(self, line: &[u8]) -> Vec<String> {
        let (line, mut cells) = (String::from_utf8_lossy(line), Vec::new());
        let is_sound = split(&line, self.separator, &mut cells).is_some();
        cells.into_iter().filter(|_| is_sound).map(String::from).collect()
    }
}

impl Lines {
    pub fn each(&self, headings: &[String], mut visit: impl FnMut(Row)) {
        let text = str::from_utf8(&self.text).map_or_else(|_| String::from_utf8_lossy(&self.text), Cow::from);
        let (is_damaged, width) = (matches!(text, Cow::Owned(_)), headings.len());
        let named = headings.iter().rposition(|heading| !heading.is_empty()).map_or(0, |last| last + 1);
        // Home Assistant fills the further columns only for thermostats and the like.
        let named = if headings.get(2).is_some_and(|third| third == "last_changed") { 3 } else { named };
        let (mut rest, mut next, mut cells) = (&*text, self.first, Vec::new());
        while !rest.is_empty() {
            let (length, is_sound) = self.dialect.record(rest, &mut cells, |count| count == width);
            let (line, text) = (next, rest[..length].trim_end_matches('\r'));
            next += 1 + memchr(self.dialect.ending, text.as_bytes())
                .map_or(0, |_| text.matches(char::from(self.dialect.ending)).count() as u64);
            rest = rest.get(length + 1..).unwrap_or_default();
            let fits = cells.len() >= named && cells.iter().skip(width).all(|cell| cell.is_empty());
            let fault = match () {
                () if length > BLOCK_BYTES => "the line is longer than the limit of 1 MB".into(),
                () if text.starts_with('#') && (!is_sound || !fits || is_annotation(text)) => continue,
                () if !is_sound => "a quote is never closed".into(),
                () if cells.iter().all(|cell| cell.is_empty()) => continue,
                () if is_damaged && text.contains(char::REPLACEMENT_CHARACTER) => format!("the line {NOT_TEXT}"),
                () if !fits => format!("the line has {} cells where the header has {width}", cells.len()),
                () => {
                    cells.resize(width, "".into());
                    visit(Row { line, cells: Ok(&cells), text });
                    continue;
                }
            };
            visit(Row { line, cells: Err(&fault), text });
        }
    }
}

/// Cuts a text into blocks, between records and at each further header.
struct Cutter {
    from: Text,
    dialect: Dialect,
    headings: Arc<[String]>,
    /// A heading by which a further header is found.
    anchor: String,
    held: Vec<u8>,
    line: u64,
    has_ended: bool,
}

impl Cutter {
    fn read(&mut self) -> Fallible<()> {
        self.held.reserve(BLOCK_BYTES);
        self.has_ended = self.from.by_ref().take(BLOCK_BYTES as u64).read_to_end(&mut self.held)? < BLOCK_BYTES;
        Ok(())
    }

    /// Reads on, and gives the length of the whole records that are held.
    fn fill(&mut self) -> Fallible<usize> {
        let ending = self.dialect.ending;
        while !self.has_ended && (self.held.len() < BLOCK_BYTES / 2 || memchr(ending, &self.held).is_none()) {
            self.held.truncate(BLOCK_BYTES + 1);
            self.read()?;
        }
        let Some(last) = memrchr(ending, &self.held).filter(|_| !self.has_ended) else { return Ok(self.held.len()) };
        let mut end = last;
        for line in self.held[..last].rsplit(|byte| *byte == ending).take(QUOTED_LINES) {
            if self.dialect.cells(line).len() == self.headings.len()
                && line.iter().filter(|byte| **byte == b'"').count() % 2 == 0
            {
                return Ok(end + 1);
            }
            end = end.saturating_sub(line.len() + 1);
        }
        // Every record has several lines, so one ends where the quotes so far are paired.
        let is_paired = |end: &usize| memchr_iter(b'"', &self.held[..*end]).count().is_multiple_of(2);
        Ok(memchr_iter(ending, &self.held).rev().take(QUOTED_LINES).find(is_paired).unwrap_or(last) + 1)
    }

    /// Where the first header before `end` starts and ends, and its cells.
    fn next_header(&self, end: usize) -> Option<(usize, usize, Vec<String>)> {
        let (text, Dialect { separator, ending }) = (&self.held[..end], self.dialect);
        let is_edge = |byte: Option<&u8>| byte.is_none_or(|byte| *byte == separator || b"\"\r\n \xbf".contains(byte));
        let mut seen = 0;
        memmem::find_iter(text, &self.anchor).find_map(|at| {
            if at < seen || !is_edge(text[..at].last()) || !is_edge(text.get(at + self.anchor.len())) {
                return None;
            }
            let start = memrchr(ending, &text[..at]).map_or(0, |before| before + 1);
            seen = memchr(ending, &text[at..]).map_or(end, |after| at + after + 1);
            let line = &text[start..seen];
            let cells = self.dialect.cells(line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(line).trim_ascii_end());
            let is_value = |cell: &String| cell::quantity(cell, Decimal::Point).is_some() || Stamp::is_spelled(cell);
            let known = cells.iter().filter(|cell| !cell.is_empty() && self.headings.contains(cell)).count();
            let is_header = known >= 2 || (cells.len() > 1 && cell::mentions(&self.anchor, TIME_WORDS));
            (is_header && cells.contains(&self.anchor) && !cells.iter().any(is_value)).then_some((start, seen, cells))
        })
    }

    fn take(&mut self, length: usize) -> Lines {
        let rest = self.held.split_off(length);
        let lines = Lines { dialect: self.dialect, text: std::mem::replace(&mut self.held, rest), first: self.line };
        self.line += memchr_iter(self.dialect.ending, &lines.text).count() as u64;
        lines
    }

    fn next(&mut self) -> Fallible<Option<Block>> {
        loop {
            let end = self.fill()?;
            let length = match self.next_header(end).filter(|_| !self.anchor.is_empty()) {
                Some((0, end, cells)) => {
                    // A header of R's stays one cell short.
                    if cells[..] != self.headings[1..] {
                        self.headings = header::distinct(&cells);
                    }
                    self.take(end);
                    continue;
                }
                Some((start, ..)) => start,
                None => end,
            };
            return Ok(
                (length > 0).then(|| Block { headings: self.headings.clone(), body: Body::Lines(self.take(length)) })
            );
        }
    }
}

pub(super) fn open(start: &str, from: Text) -> Fallible<Format> {
    let ending = if start.contains('\n') || !start.contains('\r') { b'\n' } else { b'\r' };
    let tops = SEPARATORS.map(|separator| (Dialect { separator, ending }, Dialect { separator, ending }.top(start)));
    let agreeing = |rows: &[Vec<String>]| header::usual_width(rows).1;
    let most = tops.iter().map(|(_, (rows, _))| agreeing(rows)).max().unwrap_or(0);
    let mut fitting: Vec<_> = tops.iter().filter(|(_, (rows, _))| agreeing(rows) * 2 > most || most == 0).collect();
    // A wrong separator cuts through quoted cells.
    let is_torn = |row: &&Vec<String>| row.iter().any(|cell| cell.matches('"').count() % 2 == 1);
    let tears = |rows: &[Vec<String>]| rows.iter().filter(is_torn).count() * 2 > agreeing(rows);
    let is_whole = |rows: &[Vec<String>]| agreeing(rows) == rows.len();
    fitting.sort_by_key(|(_, (rows, _))| (header::find(rows).rows == 0, tears(rows) && !is_whole(rows)));
    let (dialect, (rows, ends)) = fitting[if most == 0 { fitting.len() - 1 } else { 0 }];
    let found = header::find(rows);
    if found.headings.iter().any(|heading| heading.contains(['\0', char::REPLACEMENT_CHARACTER]))
        || (most == 0 && start.contains('\0'))
    {
        return Err(format!("it {NOT_TEXT}").into());
    }
    let named = || found.headings.iter().filter(|heading| !heading.is_empty());
    let anchor = named().find(|heading| cell::mentions(heading, TIME_WORDS)).or(named().next());
    let (headings, anchor) = (header::distinct(&found.headings), anchor.cloned().unwrap_or_default());
    let mut cutter = Cutter { from, dialect: *dialect, headings, anchor, held: Vec::new(), line: 1, has_ended: false };
    cutter.read()?;
    if let Some(last) = found.rows.checked_sub(1) {
        cutter.take(memchr_iter(ending, &cutter.held).nth(ends[last] - 1).map_or(cutter.held.len(), |end| end + 1));
    }
    Ok(Box::new(move || cutter.next()))
}
