//! The rows of files as records, in time order.

mod cells;
mod census;
mod file_source;

use std::collections::BTreeMap;
use std::ops::Range;
use std::path::Path;

use flow::plan::Fault;
use flow::{Column, Encoding, Error, Fields, Key, Output, Record, Reject, Schema, Seed, Source, Time, Type, Value};
use jiff::tz::TimeZone;
use serde::{Deserialize, Serialize};

use self::cells::{Cell, Cells, text_of};
pub use self::file_source::{FileSource, is_table};
use crate::autumn::{self, Direction};
use crate::notation::Notation;
use crate::spool::{Bookmark, Run, Spool};
use crate::stamp::Stamp;
use crate::table::{Part, in_parallel, parts};
use crate::{Dates, Decimal, failure};

/// Where the files are.
pub trait Shelf: Send {
    /// The names of all files, in order.
    fn list(&mut self) -> Result<Vec<String>, Error>;

    /// Lends one of them on the local disk.
    fn lend(&mut self, name: &str, read: &mut dyn FnMut(&Path) -> Result<(), Error>) -> Result<(), Error>;
}

/// How rows become records.
#[derive(Clone)]
pub struct Reading {
    pub schema: Schema,
    /// Their texts are joined. With none, the rows keep their order.
    pub time: Vec<String>,
    pub key: Option<String>,
    pub zone: TimeZone,
    pub dates: Option<Dates>,
    pub decimal: Option<Decimal>,
    /// Rows outside it are passed over.
    pub span: Range<Time>,
}

/// A part's rows, before they are sorted.
#[derive(Default)]
struct Packed {
    bytes: Vec<u8>,
    entries: Vec<(Time, Range<usize>)>,
    /// Rows in an hour that comes twice: their series and time on the wall, their two times, and their bytes.
    undecided: Vec<Undecided>,
    direction: Direction,
}

type Undecided = ((u64, Time), [Time; 2], Vec<u8>);

impl Packed {
    fn run(&mut self) -> Run {
        self.entries.sort_by_key(|(time, _)| *time);
        let (mut run, bytes) =
            (Run::with_capacity(self.entries.len(), self.bytes.len()), std::mem::take(&mut self.bytes));
        self.entries.drain(..).for_each(|(time, range)| run.push(time, |to| to.extend_from_slice(&bytes[range])));
        run
    }

    fn decided(mut self) -> Run {
        self.direction.oldest_first(&mut self.undecided);
        let passes = autumn::second_pass(&self.undecided.iter().map(|own| own.0).collect::<Vec<_>>());
        for ((_, times, bytes), is_second) in std::mem::take(&mut self.undecided).into_iter().zip(passes) {
            self.entries.push((times[usize::from(is_second)], self.bytes.len()..self.bytes.len() + bytes.len()));
            self.bytes.extend(bytes);
        }
        self.run()
    }
}

fn put(value: &impl Serialize, to: &mut Vec<u8>) {
    postcard::to_extend(value, to).expect("a cell fits into memory");
}

impl Reading {
    /// Reads these `columns`, and keeps any other fields as they are.
    pub fn new(columns: impl IntoIterator<Item = Column>, timezone: Option<&str>) -> Result<Self, Fault> {
        let zone = TimeZone::get(timezone.unwrap_or("UTC"));
        let zone = zone.map_err(|_| Fault::at(&["timezone"], "`timezone` must be named as in \"Europe/Lisbon\""))?;
        let mut schema = Schema::message(Encoding::Json);
        schema.columns.splice(..0, columns);
        let span = Time::START..Time::END;
        Ok(Self { schema, time: Vec::new(), key: None, zone, dates: None, decimal: None, span })
    }

    /// How a file writes dates and numbers, unless it has no bytes.
    fn notation(&self, path: &Path) -> Result<Option<Notation>, Error> {
        if path.metadata().is_ok_and(|file| file.is_file() && file.len() == 0) {
            return Ok(None);
        }
        let notation = Notation::of(path, &self.time, self.dates, self.decimal)?;
        notation.doubt().map_or(Ok(()), |doubt| Err(failure(path, doubt)))?;
        Ok(Some(notation))
    }

    /// A row's time on the wall, and the earliest and latest time that this can be.
    fn times(&self, cells: &Cells, dates: Option<Dates>) -> Result<(Time, [Time; 2]), String> {
        let text = match &self.time[..] {
            [] => return Ok(Default::default()),
            [name] => text_of(cells, name),
            names => names.iter().map(|name| text_of(cells, name)).collect::<Vec<_>>().join(" ").into(),
        };
        if text.is_empty() {
            return Err(format!("it has no `{}`", self.time[0]));
        }
        let stamp = Stamp::read(&text, dates).map_err(|unread| unread.reason(&text))?;
        Ok((stamp.face(), stamp.within(&self.zone)?))
    }

    fn pack(&self, part: &Part, origin: &Path, notation: &Notation) -> (Packed, Vec<Reject>) {
        let (mut packed, known, mark) = (Packed::default(), self.schema.known(), notation.mark());
        let places: BTreeMap<_, _> = known.iter().enumerate().map(|(at, column)| (column.name.as_str(), at)).collect();
        let mut found = vec![None; known.len()];
        let rejects = cells::each(part, origin, |cells, faults| {
            let Ok((wall, times)) = self.times(cells, notation.dates).map_err(|why| faults.push(why)) else { return };
            if !self.span.contains(&times[0]) {
                return;
            }
            let (bytes, mut further) = (&mut packed.bytes, Vec::new());
            let (start, key) = (bytes.len(), self.key.as_ref().map(|name| text_of(cells, name)).unwrap_or_default());
            found.fill(None);
            for (at, (name, cell)) in cells.iter().enumerate() {
                let usual = known.get(at).filter(|column| column.name == *name).map(|_| at);
                match usual.or_else(|| places.get(&**name).copied()) {
                    Some(place) => found[place] = Some(at),
                    None => further.push((name.to_string(), cell.typed(mark).json())),
                }
            }
            put(&key, bytes);
            for (column, at) in known.iter().zip(&found) {
                let cell = at.map_or(&Cell::Null, |at| &cells[at].1).fitted(column.holds, mark);
                let fault = |why| faults.push(format!("in `{}`, {why}", column.name));
                put(&cell.map_err(fault).unwrap_or_default(), bytes);
            }
            if let Some(encoding) = self.schema.encoding() {
                bytes.extend(encoding.write(&Fields::from_iter(further)));
            }
            packed.direction.see(wall);
            match times[0] == times[1] {
                true => packed.entries.push((times[0], start..bytes.len())),
                false => packed.undecided.push(((Seed(0).named(&key).0, wall), times, bytes.split_off(start))),
            }
        });
        (packed, rejects)
    }

    /// Adds a file's rows, and gives their number.
    fn spool(&self, path: &Path, origin: &Path, spool: &mut Spool) -> Result<u64, Error> {
        let Some(notation) = self.notation(path)? else { return Ok(0) };
        let (mut whole, mut rows) = (Packed::default(), 0);
        let work = |_, part: &Part| {
            let (mut packed, rejects) = self.pack(part, origin, &notation);
            Ok((packed.entries.len() + packed.undecided.len(), packed.run(), packed, rejects))
        };
        in_parallel(parts(path)?, work, |(count, run, packed, rejects)| {
            rows += count as u64;
            whole.undecided.extend(packed.undecided);
            whole.direction.add(packed.direction);
            spool.add(0, run, &rejects)
        })?;
        spool.add(0, whole.decided(), &[]).map(|()| rows)
    }

    pub fn source(self, shelf: impl Shelf + 'static) -> impl Source {
        Records { reading: self, shelf, spool: None, rows: 0, keys: Vec::new(), position: Position::default() }
    }
}

#[derive(Default, Serialize, Deserialize)]
struct Position {
    /// The files that were there when the run began.
    names: Option<Vec<String>>,
    bookmark: Bookmark,
    has_ended: bool,
}

struct Records<S> {
    reading: Reading,
    shelf: S,
    spool: Option<Spool>,
    rows: u64,
    /// Recent keys by a hash, so that records share them.
    keys: Vec<Key>,
    position: Position,
}

const KEYS: usize = 1 << 12;

impl<S: Shelf> Records<S> {
    fn fill(&mut self) -> Result<Spool, Error> {
        let (Self { reading, shelf, position, .. }, mut spool, mut rows) = (&mut *self, Spool::new(), 0);
        let names = position.names.clone().map_or_else(|| shelf.list(), Ok)?;
        for name in position.names.insert(names) {
            shelf.lend(name, &mut |path| reading.spool(path, Path::new(name), &mut spool).map(|own| rows += own))?;
        }
        if !position.bookmark.fits(&spool) {
            return Err(Error::failed("its files have changed since this run began; start a new run"));
        }
        (0..position.bookmark.entries).try_for_each(|_| spool.take().map(drop))?;
        (self.rows, self.keys) = (rows, vec![Key::default(); KEYS]);
        Ok(spool)
    }

    /// Rows without a time are a microsecond apart.
    fn time(&self, own: Time) -> Time {
        if self.reading.time.is_empty() { Time(self.position.bookmark.entries as i64) } else { own }
    }
}

impl<S: Shelf> Source for Records<S> {
    fn next_time(&mut self, out: &mut Output) -> Result<Time, Error> {
        if self.spool.is_none() && !self.position.has_ended {
            self.spool = Some(self.fill()?);
        }
        let Some(spool) = &mut self.spool else { return Ok(Time::END) };
        self.position.bookmark.send_rejects(spool, out)?;
        let next = spool.next_time();
        if next.is_none() {
            (self.spool, self.position.has_ended) = (None, true);
        }
        Ok(next.map_or(Time::END, |time| self.time(time)))
    }

    fn send_next(&mut self, out: &mut Output) -> Result<(), Error> {
        let Some(time) = self.spool.as_ref().and_then(Spool::next_time).map(|own| self.time(own)) else {
            return Ok(());
        };
        let entry = self.spool.as_mut().map_or(Ok(None), Spool::take)?.ok_or(Error::Truncated)?;
        let ((key, mut bytes), schema) = (postcard::take_from_bytes::<&str>(entry.bytes)?, &self.reading.schema);
        let known = &mut self.keys[key.bytes().fold(0, |hash, byte| (hash * 31 + usize::from(byte)) % KEYS)];
        if known.as_str() != key {
            *known = key.into();
        }
        let mut values = Vec::with_capacity(schema.columns.len());
        for column in &schema.columns {
            if let Type::Message(_) = column.holds {
                values.push(Value::Bytes(bytes.into()));
                break;
            }
            let (cell, rest) = postcard::take_from_bytes::<Cell>(bytes)?;
            values.push(cell.value());
            bytes = rest;
        }
        self.position.bookmark.entries += 1;
        out.send(0, Record::new(known.clone(), time, values));
        Ok(())
    }

    fn progress(&self) -> f64 {
        if self.position.has_ended { 1.0 } else { self.position.bookmark.entries as f64 / self.rows.max(1) as f64 }
    }

    fn position(&self) -> Result<Vec<u8>, Error> {
        Ok(postcard::to_vec(&self.position)?)
    }

    fn seek(&mut self, position: &[u8]) -> Result<(), Error> {
        (self.position, self.spool) = (postcard::from_bytes(position)?, None);
        Ok(())
    }
}
