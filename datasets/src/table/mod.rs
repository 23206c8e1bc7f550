//! Any file of rows, as blocks of text cells that can be worked on in parallel.

mod delimited;
mod document;
mod header;
mod json;
mod parquet;
mod workbook;

use std::borrow::Cow;
use std::error::Error as Cause;
use std::fs::File;
use std::io::{self, Cursor, Read};
use std::path::Path;
use std::sync::{Arc, Mutex, mpsc};

use encoding_rs_io::DecodeReaderBytesBuilder;
use flow::{Error, Reject};

use crate::failure;
pub(crate) use header::TIME_WORDS;
pub(crate) use json::{Object, flatten};

/// A block of text is about this long, and no line may be longer.
const BLOCK_BYTES: usize = 1 << 20;
/// A block that was not text has about this many cells.
const BLOCK_CELLS: usize = 1 << 16;
const MAX_COLUMNS: usize = 5000;
const MAX_THREADS: usize = 8;
/// How much of a rejected line is kept.
const QUOTED: usize = 4096;

type Fallible<T> = Result<T, Box<dyn Cause + Send + Sync>>;
type Text = Box<dyn Read + Send>;
type Format = Box<dyn FnMut() -> Fallible<Option<Block>> + Send>;
/// Gives each object with its line, or its number where a file has no lines.
type Objects = Box<dyn FnMut() -> Fallible<Option<(u64, Object)>> + Send>;
/// A row's number and its cells, or else its fault and its text.
type Parsed = (u64, Result<Vec<String>, (String, String)>);

/// Rows that follow each other under the same headings.
pub(crate) struct Block {
    pub headings: Arc<[String]>,
    body: Body,
}

enum Opened {
    Cells(Format),
    Objects(Objects),
}

/// Some rows of a file, in which objects keep their types and their nesting.
pub(crate) enum Part {
    Cells(Block),
    Objects(Vec<(u64, Object)>),
}

enum Body {
    Lines(delimited::Lines),
    Parsed(Vec<Parsed>),
}

pub(crate) struct Row<'a> {
    /// Its line in the file, or its number where a file has no lines.
    pub line: u64,
    /// One for each heading, without the spaces around it.
    pub cells: Result<&'a [Cow<'a, str>], &'a str>,
    text: &'a str,
}

impl Row<'_> {
    pub fn reject(&self, path: &Path, reason: impl Into<String>) -> Reject {
        let text: Cow<str> = match self.cells {
            Ok(cells) if self.text.is_empty() => cells.join(",").into(),
            _ => self.text.into(),
        };
        let origin = format!("{}:{}", path.display(), self.line);
        Reject { origin, reason: reason.into(), text: flow::excerpt(&text, QUOTED).into() }
    }
}

impl Block {
    fn parsed(headings: &[String], rows: Vec<Parsed>) -> Option<Self> {
        (!rows.is_empty()).then(|| Self { headings: header::distinct(headings), body: Body::Parsed(rows) })
    }

    /// What separates the cells, if the file is delimited text.
    pub fn separator(&self) -> Option<u8> {
        if let Body::Lines(lines) = &self.body { Some(lines.dialect.separator) } else { None }
    }

    /// Visits each row that is not empty.
    pub fn each(&self, mut visit: impl FnMut(Row)) {
        let rows = match &self.body {
            Body::Lines(lines) => return lines.each(&self.headings, visit),
            Body::Parsed(rows) => rows,
        };
        let mut cells = Vec::new();
        for (line, row) in rows {
            match row {
                Err((reason, text)) => visit(Row { line: *line, cells: Err(reason), text }),
                Ok(row) if row.iter().all(String::is_empty) => {}
                Ok(row) => {
                    cells.clear();
                    cells.extend(row.iter().map(|cell| Cow::from(cell.trim())));
                    cells.resize(self.headings.len(), "".into());
                    visit(Row { line: *line, cells: Ok(&cells), text: "" });
                }
            }
        }
    }
}

/// The first bytes of a stream, and the whole stream.
fn peek(mut from: impl Read + Send + 'static, bytes: usize) -> io::Result<(Vec<u8>, Text)> {
    let mut start = Vec::new();
    from.by_ref().take(bytes as u64).read_to_end(&mut start)?;
    Ok((start.clone(), Box::new(Cursor::new(start).chain(from))))
}

fn open(path: &Path) -> Fallible<Opened> {
    if !path.metadata()?.is_file() {
        return Err("it is not a plain file".into());
    }
    let (magic, bytes) = peek(File::open(path)?, 4)?;
    let bytes: Text = match &magic[..] {
        b"PAR1" => return parquet::open(path).map(Opened::Objects),
        b"PK\x03\x04" | b"\xd0\xcf\x11\xe0" => return workbook::open(path).map(Opened::Cells),
        [0x1f, 0x8b, ..] => Box::new(flate2::read::MultiGzDecoder::new(bytes)),
        _ => bytes,
    };
    let (start, text) =
        peek(DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(bytes), 1 << 18)?;
    let start = String::from_utf8_lossy(&start);
    if start.trim().is_empty() {
        return Err("it is empty".into());
    }
    let name = path.to_string_lossy().to_lowercase();
    let has_lines = [".jsonl", ".ndjson"].iter().any(|ending| name.trim_end_matches(".gz").ends_with(ending));
    match has_lines || json::is_json(&start) {
        true => json::open(&start, text, has_lines).map(Opened::Objects),
        false => delimited::open(&start, text).map(Opened::Cells),
    }
}

fn narrow(block: Option<Block>) -> Fallible<Option<Block>> {
    match block {
        Some(block) if block.headings.len() > MAX_COLUMNS => Err("it has more than 5,000 columns".into()),
        block => Ok(block),
    }
}

/// The blocks of a file, whose format is told by its content.
pub(crate) fn blocks(path: &Path) -> Result<impl Iterator<Item = Result<Block, Error>> + Send + use<>, Error> {
    let mut format = match open(path).map_err(|cause| failure(path, cause))? {
        Opened::Cells(format) => format,
        Opened::Objects(objects) => json::tabulate(objects),
    };
    let path = path.to_owned();
    Ok(std::iter::from_fn(move || format().and_then(narrow).map_err(|cause| failure(&path, cause)).transpose()))
}

pub(crate) fn parts(path: &Path) -> Result<impl Iterator<Item = Result<Part, Error>> + Send, Error> {
    let mut opened = open(path).map_err(|cause| failure(path, cause))?;
    let mut next = move || -> Fallible<_> {
        let next = match &mut opened {
            Opened::Cells(format) => return Ok(narrow(format()?)?.map(Part::Cells)),
            Opened::Objects(next) => next,
        };
        let (mut objects, mut bytes) = (Vec::new(), 0);
        while bytes < BLOCK_BYTES
            && let Some(found) = next()?
        {
            bytes += found.1.size();
            objects.push(found);
        }
        Ok((!objects.is_empty()).then_some(Part::Objects(objects)))
    };
    Ok(std::iter::from_fn(move || next().map_err(|cause| failure(path, cause)).transpose()))
}

/// Works on a file's numbered blocks on several cores, and takes the results in the file's order.
pub(crate) fn in_parallel<B, T: Send>(
    blocks: impl Iterator<Item = Result<B, Error>> + Send,
    work: impl Fn(usize, &B) -> Result<T, Error> + Sync,
    mut take: impl FnMut(T) -> Result<(), Error>,
) -> Result<(), Error> {
    let threads = std::thread::available_parallelism().map_or(1, |cores| cores.get().min(MAX_THREADS));
    let (blocks, work) = (&Mutex::new(blocks.fuse().enumerate()), &work);
    std::thread::scope(|scope| {
        let (queue, results) = mpsc::sync_channel(threads);
        for queue in vec![queue; threads] {
            scope.spawn(move || {
                loop {
                    let (answer, result) = mpsc::sync_channel(1);
                    // A result's place in the queue is taken under the same lock as its block.
                    let next = blocks.lock().ok().and_then(|mut blocks| blocks.next().zip(queue.send(result).ok()));
                    let Some(((number, block), ())) = next else { return };
                    let _ = answer.send(block.and_then(|block| work(number, &block)));
                }
            });
        }
        results.into_iter().filter_map(|result| result.recv().ok()).try_for_each(|result| take(result?))
    })
}

#[cfg(test)]
mod tests;
