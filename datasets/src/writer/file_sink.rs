//! The `file_sink` kind. Its position is the length of its file, and after a crash it cuts the file back to that.

use std::fs::{self, File};
use std::io::{self, BufReader, BufWriter, ErrorKind, Read, Write};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use flow::plan::{Blueprint, Fault, Site};
use flow::{Call, Error, Operator, Output, Record, Schema, Service, Spread, Start, batch};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value as Json;

use super::lines::Written;
use super::{Columns, Lines, Parquet, Style, ending};
use crate::failure;

/// A file is known again by this many bytes before its end.
const TAIL: u64 = 256;

/// Writes each record to a file, exactly once. An earlier file of that name is kept as `NAME.1`, `NAME.2` and so on.
#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct FileSink {
    /// It ends in `.csv`, `.tsv`, `.jsonl`, `.ndjson`, `.json` or `.parquet`. The last two need an input that ends.
    path: PathBuf,
}

impl Blueprint for FileSink {
    const NAME: &'static str = "file_sink";

    fn spread(&self) -> Spread {
        Spread::Never("a file has one writer")
    }

    fn build(self, site: &mut Site) -> Result<Operator, Fault> {
        let style = match ending(&self.path).as_str() {
            "csv" => Some(Style::Delimited(b',')),
            "tsv" => Some(Style::Delimited(b'\t')),
            "jsonl" | "ndjson" => Some(Style::JsonLines),
            "json" => Some(Style::JsonArray),
            "parquet" => None,
            _ => return Err(Fault::at(&["path"], "`path` must end in .csv, .tsv, .jsonl, .ndjson, .json or .parquet")),
        };
        if site.is_live && matches!(style, None | Some(Style::JsonArray)) {
            let fault = Fault::at(&["path"], "this file is whole only when its input ends, and the pipeline is live");
            return Err(fault.hint("write .jsonl or .csv, or use a `store_sink`"));
        }
        let (path, schema) = (site.path(&self.path), site.input());
        let lines = style.map(|style| Lines::new(style, schema.clone()));
        Ok(Operator::service(Sink { path, schema, lines, file: None, position: Position::default() }))
    }
}

#[derive(Default, Serialize, Deserialize)]
struct Position {
    bytes: u64,
    /// A checksum of the last of them.
    tail: u32,
    written: Written,
}

struct Sink {
    path: PathBuf,
    schema: Schema,
    /// Parquet has none. Its records gather in a hidden file, since its columns and its index depend on them all.
    lines: Option<Lines>,
    /// It is locked. A Parquet file that is whole already has none.
    file: Option<File>,
    position: Position,
}

fn tail(file: &File, end: u64) -> io::Result<u32> {
    let mut bytes = vec![0; end.min(TAIL) as usize];
    file.read_exact_at(&mut bytes, end.saturating_sub(TAIL)).map(|()| crc32fast::hash(&bytes))
}

fn remove(path: &Path) -> io::Result<()> {
    fs::remove_file(path).or_else(|cause| if cause.kind() == ErrorKind::NotFound { Ok(()) } else { Err(cause) })
}

impl Sink {
    fn hidden(&self, ending: &str) -> PathBuf {
        self.path.with_file_name(format!(".{}.{ending}", self.path.file_name().unwrap_or_default().display()))
    }

    fn folder(&self) -> &Path {
        self.path.parent().filter(|folder| *folder != Path::new("")).unwrap_or(Path::new("."))
    }

    fn growing(&self) -> PathBuf {
        if self.lines.is_some() { self.path.clone() } else { self.hidden("records") }
    }

    fn lock(&self) -> io::Result<File> {
        if self.path.exists() && !self.path.is_file() {
            return Err(io::Error::other("it is not a plain file"));
        }
        let file = File::options().read(true).append(true).create(true).open(self.growing())?;
        match file.try_lock() {
            Err(fs::TryLockError::WouldBlock) => Err(io::Error::other("another sink is writing it")),
            _ => Ok(file),
        }
    }

    fn open(&mut self, start: &Start, earlier: Option<Position>) -> io::Result<()> {
        if earlier.is_some() && !self.growing().exists() {
            match (&self.lines, self.path.exists()) {
                (None, true) => return Ok(()),
                (None, false) => return Err(io::Error::other("the records gathered for it are gone; start a new run")),
                _ => {}
            }
        }
        fs::create_dir_all(self.folder())?;
        let mut file = self.lock()?;
        // Until a first position is logged, a claim tells this run's own beginning from another's file.
        let is_claimed = fs::read(self.hidden("claim")).is_ok_and(|name| name == start.name.as_bytes());
        match earlier {
            Some(earlier) if tail(&file, earlier.bytes).is_ok_and(|tail| tail == earlier.tail) => {
                self.position = earlier
            }
            Some(_) if self.lines.is_none() => {
                return Err(io::Error::other("another run has begun it; start a new run"));
            }
            _ if is_claimed => {}
            earlier => {
                let shown = self.path.display();
                earlier.inspect(|_| (start.tell)(format!("{shown} is not as this run left it, so it begins anew")));
                if self.path.metadata().is_ok_and(|own| own.len() > 0) {
                    let mut names = (1..).map(|number| self.path.with_added_extension(number.to_string()));
                    let free = names.find(|name| !name.exists()).unwrap_or_default();
                    fs::rename(&self.path, &free)?;
                    (start.tell)(format!("The earlier {shown} is kept as {}", free.display()));
                    drop(file);
                    file = self.lock()?;
                }
                let mut claim = File::create(self.hidden("claim"))?;
                claim.write_all(start.name.as_bytes()).and_then(|()| claim.sync_all())?;
                File::open(self.folder())?.sync_all()?;
            }
        }
        file.set_len(self.position.bytes)?;
        self.lines.iter_mut().for_each(|lines| lines.written = self.position.written.clone());
        self.file = Some(file);
        Ok(())
    }

    /// Batches of records, each after its length.
    fn batches(&self, records: &[Record], out: &mut Output) -> Result<Vec<u8>, Error> {
        let mut is_sound = |record: &&Record| {
            self.schema.rest(record).map_err(|reason| out.reject(self.schema.reject(record, reason))).is_ok()
        };
        let records: Vec<_> = records.iter().filter(&mut is_sound).cloned().collect();
        let batches = batch::encode_all(&records, &self.schema, batch::MAX_RECORDS)?;
        Ok(batches.iter().flat_map(|(_, bytes)| [&(bytes.len() as u64).to_le_bytes()[..], bytes].concat()).collect())
    }

    fn gathered(&self, mut take: impl FnMut(Record) -> io::Result<()>) -> io::Result<()> {
        let mut from = BufReader::new(File::open(self.growing())?).take(self.position.bytes);
        while from.limit() > 0 {
            let (mut length, mut bytes) = ([0; 8], Vec::new());
            from.read_exact(&mut length)?;
            from.by_ref().take(u64::from_le_bytes(length)).read_to_end(&mut bytes)?;
            batch::decode(&bytes, &self.schema).map_err(io::Error::other)?.into_iter().try_for_each(&mut take)?;
        }
        Ok(())
    }

    fn write_parquet(&self) -> io::Result<()> {
        let mut columns = Columns::of(self.schema.clone());
        if self.schema.encoding().is_some() {
            self.gathered(|record| {
                columns.widen(&record);
                Ok(())
            })?;
            // A file needs a column.
            columns.has_others |= columns.own().is_empty();
        }
        let mut to = Parquet::new(BufWriter::new(File::create(self.hidden("draft"))?), &columns, &[])?;
        self.gathered(|record| Ok(to.write(columns.fit(&record).map_err(io::Error::other)?.into_owned())?))?;
        to.finish()?.into_inner()?.sync_all()?;
        fs::rename(self.hidden("draft"), &self.path)?;
        File::open(self.folder())?.sync_all()?;
        remove(&self.growing())
    }

    fn append(&mut self, bytes: &[u8], is_last: bool) -> io::Result<()> {
        let Some(mut file) = self.file.as_ref() else { return Ok(()) };
        // A second call shows that the answer to the first is logged.
        if self.position.bytes > 0 || is_last {
            remove(&self.hidden("claim"))?;
        }
        file.write_all(bytes).and_then(|()| file.sync_data())?;
        let end = self.position.bytes + bytes.len() as u64;
        let written = self.lines.as_ref().map(|lines| lines.written.clone()).unwrap_or_default();
        let tail = tail(file, end).map_err(|_| io::Error::other("another program has cut it short"))?;
        self.position = Position { bytes: end, tail, written };
        if is_last && self.lines.is_none() { self.write_parquet() } else { Ok(()) }
    }
}

impl Service for Sink {
    fn start(&mut self, start: Start, position: &Json) -> Result<(), Error> {
        let earlier = Position::deserialize(position).ok().filter(|earlier| earlier.bytes > 0);
        self.open(&start, earlier).map_err(|cause| failure(&self.path, cause))
    }

    fn call(&mut self, call: &Call, out: &mut Output) -> Result<(), Error> {
        let bytes = match &mut self.lines {
            Some(lines) => lines.text(call, out)?,
            None => self.batches(&call.records, out)?,
        };
        self.append(&bytes, call.is_last).map_err(|cause| failure(&self.path, cause))
    }

    fn position(&self) -> Json {
        serde_json::json!(self.position)
    }
}
