//! A text file as lines that can be returned to. Each line stands alone, so that one stray quote
//! cannot swallow the readings after it.

use std::fs::File;
use std::io::{self, BufRead, BufReader};
use std::path::Path;

use csv_core::{ReadRecordResult, ReaderBuilder};
use serde::{Deserialize, Serialize};

/// Of a longer line, only this much is ever held.
pub(crate) const MAX_LINE: usize = 1 << 20;

/// Where a line starts.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Place {
    pub offset: u64,
    pub lines_before: u64,
}

pub(crate) struct Lines {
    reader: BufReader<File>,
    next: Place,
    /// The line that was read last.
    pub line: Vec<u8>,
}

impl Lines {
    pub fn open(path: &Path) -> io::Result<Self> {
        Ok(Self { reader: BufReader::new(File::open(path)?), next: Place::default(), line: Vec::new() })
    }

    pub fn place(&self) -> Place {
        self.next
    }

    pub fn go_to(&mut self, place: Place) -> io::Result<()> {
        self.reader.seek_relative(place.offset as i64 - self.next.offset as i64)?;
        self.next = place;
        Ok(())
    }

    fn consume(&mut self, bytes: usize) {
        self.reader.consume(bytes);
        self.next.offset += bytes as u64;
    }

    /// Reads the next line, and gives its place.
    pub fn read(&mut self) -> io::Result<Option<Place>> {
        let place = self.next;
        self.line.clear();
        loop {
            let buffer = self.reader.fill_buf()?;
            let end = buffer.iter().position(|byte| matches!(byte, b'\n' | b'\r'));
            let (length, is_return) = (end.unwrap_or(buffer.len()), end.is_some_and(|end| buffer[end] == b'\r'));
            self.line.extend_from_slice(&buffer[..length.min(MAX_LINE + 1 - self.line.len())]);
            self.consume(length + usize::from(end.is_some()));
            if is_return && self.reader.fill_buf()?.starts_with(b"\n") {
                self.consume(1);
            }
            if end.is_some() || length == 0 {
                self.next.lines_before += 1;
                return Ok((self.next.offset > place.offset).then_some(place));
            }
        }
    }
}

/// Splits lines into cells.
pub(crate) struct Splitter {
    reader: csv_core::Reader,
    text: Vec<u8>,
    ends: Vec<usize>,
}

impl Splitter {
    pub fn new(separator: u8) -> Self {
        Self { reader: ReaderBuilder::new().delimiter(separator).build(), text: Vec::new(), ends: Vec::new() }
    }

    pub fn split(&mut self, line: &[u8]) -> Result<Vec<&str>, String> {
        if line.len() > MAX_LINE {
            return Err("the line is longer than the limit of 1 MB".into());
        }
        self.reader.reset();
        self.text.resize(line.len() + 1, 0);
        self.ends.resize(line.len() + 2, 0);
        let (_, _, written, ended) = self.reader.read_record(line, &mut self.text, &mut self.ends);
        let (result, _, _, last) = self.reader.read_record(b"\n", &mut self.text[written..], &mut self.ends[ended..]);
        if result != ReadRecordResult::Record && !line.is_empty() {
            return Err("a quote is never closed".into());
        }
        let (ends, mut start) = (&self.ends[..ended + last], 0);
        let cell = |end: &usize| str::from_utf8(&self.text[std::mem::replace(&mut start, *end)..*end]);
        ends.iter().map(cell).collect::<Result<_, _>>().map_err(|_| "the line is not UTF-8 text".into())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_line_ending_counts_one_line_and_a_long_line_is_cut() {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, [b"a\r\nb\rc\n\n".as_slice(), &vec![b'x'; 3 * MAX_LINE], b"\nlast"].concat()).unwrap();
        let (mut lines, mut seen) = (Lines::open(file.path()).unwrap(), Vec::new());
        while let Some(place) = lines.read().unwrap() {
            seen.push((place.lines_before, lines.line.len()));
        }
        assert_eq!(seen, [(0, 1), (1, 1), (2, 1), (3, 0), (4, MAX_LINE + 1), (5, 4)]);
    }

    #[test]
    fn a_stray_quote_spoils_only_its_own_line() {
        let mut splitter = Splitter::new(b',');
        assert_eq!(splitter.split(b"1,\"open").unwrap_err(), "a quote is never closed");
        assert_eq!(splitter.split(b"\xef\xbb\xbf1,\"a \"\"b\"\", c\",").unwrap(), ["1", "a \"b\", c", ""]);
    }
}
