//! The log of one outlet: checksummed entries, in segment files named after their first record.

use std::collections::VecDeque;
use std::path::{Path, PathBuf};

use flow::Time;
use flow::format::Format;
use flow::link::{self, Entry};
use serde::{Deserialize, Serialize};

use crate::Error;
use crate::disk::Files;

pub const FORMAT: Format = Format { name: "log", magic: *b"MILG", version: 1 };

/// The part of a log that a checkpoint covers.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Extent {
    /// The first segment that a consumer may still ask for.
    pub start: u64,
    last_segment: u64,
    last_length: u64,
    head: u64,
}

/// Where an entry is stored.
struct Place {
    /// The sequence number after its last record.
    end: u64,
    segment: u64,
    offset: u64,
    length: u64,
    /// The bytes of all indexed entries before it.
    before: u64,
}

pub(crate) struct Log {
    files: Files,
    folder: PathBuf,
    /// How many segments stay, though no consumer needs them.
    kept: u64,
    segment_bytes: u64,
    extent: Extent,
    places: VecDeque<Place>,
    bytes: u64,
    /// The last entry, while it is being sent ahead of its write.
    unwritten: Option<Entry>,
    /// The first needed segment and the last one, when it was last trimmed.
    trimmed: Option<(u64, u64)>,
    pub watermark: Time,
}

fn segment_path(folder: &Path, first: u64) -> PathBuf {
    folder.join(format!("{first:016}.log"))
}

fn segments(files: &Files, folder: &Path) -> Result<Vec<u64>, Error> {
    let number = |name: String| name.strip_suffix(".log")?.parse().ok();
    let mut segments: Vec<u64> = files.list(folder)?.into_iter().filter_map(number).collect();
    segments.sort_unstable();
    Ok(segments)
}

/// The entries of a segment that should start with record `next`, each with its stored length.
/// The first error ends them.
pub fn entries(mut bytes: &[u8], mut next: u64) -> impl Iterator<Item = Result<(Entry, u64), flow::Error>> {
    std::iter::from_fn(move || {
        let unread = Some(std::mem::take(&mut bytes)).filter(|unread| !unread.is_empty())?;
        Some(FORMAT.open(unread).and_then(|entry: Entry| {
            if entry.first != next {
                return Err(flow::Error::damaged(format!("record {next} is missing")));
            }
            let length = FORMAT.length(unread)?;
            (bytes, next) = (&unread[length..], entry.end());
            Ok((entry, length as u64))
        }))
    })
}

/// Reads a whole log without changing it, perhaps while it is being written. A torn tail ends it.
/// Only a log that `expires` may lack segments.
pub(crate) fn read<T>(
    files: &Files,
    folder: &Path,
    expires: bool,
    decode: impl Fn(Entry) -> Result<T, flow::Error>,
    mut take: impl FnMut(T) -> Result<(), Error>,
) -> Result<(), Error> {
    let (segments, mut next) = (segments(files, folder)?, 0);
    for segment in &segments {
        let path = segment_path(folder, *segment);
        let first = if expires { *segment } else { next };
        for entry in entries(&files.read(&path)?.unwrap_or_default(), first) {
            if matches!(entry, Err(flow::Error::Truncated)) && segments.last() == Some(segment) {
                break;
            }
            let (entry, _) = entry.map_err(|cause| files.damaged(&path, cause))?;
            next = entry.end();
            take(decode(entry).map_err(|cause| files.damaged(&path, cause))?)?;
        }
    }
    Ok(())
}

/// Reads the entries that hold record `from` or later ones, of a log that its process is writing and trimming.
pub(crate) fn tail(
    files: &Files,
    folder: &Path,
    from: u64,
    mut take: impl FnMut(Entry) -> Result<(), flow::Error>,
) -> Result<(), Error> {
    let segments = segments(files, folder)?;
    for segment in &segments[segments.partition_point(|first| *first <= from).saturating_sub(1)..] {
        let path = segment_path(folder, *segment);
        let bytes = files.read(&path)?.unwrap_or_default();
        let mut wanted = entries(&bytes, *segment).flatten().map(|(entry, _)| entry).filter(|entry| entry.end() > from);
        wanted.try_for_each(&mut take).map_err(|cause| files.damaged(&path, cause))?;
    }
    Ok(())
}

/// The entries from the one that holds this record to the end of its segment.
pub(crate) fn segment_with(files: &Files, folder: &Path, record: u64) -> Result<VecDeque<Entry>, Error> {
    let Some(first) = segments(files, folder)?.into_iter().rfind(|first| *first <= record) else {
        return Ok(VecDeque::new());
    };
    let path = segment_path(folder, first);
    let bytes = files.read(&path)?.unwrap_or_default();
    let whole = entries(&bytes, first).filter(|entry| !matches!(entry, Err(flow::Error::Truncated)));
    let wanted = whole
        .map(|entry| entry.map(|(entry, _)| entry))
        .filter(|own| !own.as_ref().is_ok_and(|own| own.end() <= record));
    wanted.collect::<Result<_, _>>().map_err(|cause| files.damaged(&path, cause))
}

/// The number of the first record that a log still holds, and of the one after its last.
pub(crate) fn span(files: &Files, folder: &Path) -> Result<(u64, u64), Error> {
    let stored = segments(files, folder)?;
    let [first, last] = [stored.first(), stored.last()].map(|first| first.copied().unwrap_or(0));
    Ok((first, segment_with(files, folder, last)?.back().map_or(last, Entry::end)))
}

impl Log {
    /// Opens a log as a checkpoint left it. Whatever came later, torn or whole, is made again by its stage.
    pub fn open(files: &Files, folder: PathBuf, kept: u64, segment_bytes: u64, extent: Extent) -> Result<Self, Error> {
        let (files, places, watermark) = (files.clone(), VecDeque::new(), Time::START);
        let (bytes, unwritten, trimmed) = (0, None, None);
        let mut log = Self { files, folder, kept, segment_bytes, extent, places, bytes, unwritten, trimmed, watermark };
        log.trim(extent.start)?;
        log.files.cut_back(&log.path(extent.last_segment), extent.last_length)?;
        let mut next = extent.start;
        for segment in segments(&log.files, &log.folder)?.into_iter().filter(|segment| *segment >= extent.start) {
            let path = log.path(segment);
            if segment > extent.last_segment {
                log.files.remove(&path)?;
                continue;
            }
            let mut offset = 0;
            for entry in entries(&log.files.read(&path)?.unwrap_or_default(), next) {
                let (entry, length) = entry.map_err(|cause| log.files.damaged(&path, cause))?;
                next = entry.end();
                log.index(next, segment, offset, length);
                offset += length;
            }
        }
        if next != extent.head {
            return Err(log.files.damaged(&log.path(extent.last_segment), flow::Error::Truncated));
        }
        Ok(log)
    }

    /// Opens a log that was synced after each entry, with all that it holds from record `needed` on.
    pub fn recover(files: &Files, folder: PathBuf, kept: u64, segment_bytes: u64, needed: u64) -> Result<Self, Error> {
        let stored = segments(files, &folder)?;
        let (start, last_segment) =
            (stored.iter().rfind(|first| **first <= needed), stored.last().copied().unwrap_or(0));
        let mut extent =
            Extent { start: start.copied().unwrap_or(0), last_segment, last_length: 0, head: last_segment };
        let path = segment_path(&folder, last_segment);
        let bytes = files.read(&path)?.unwrap_or_default();
        for entry in entries(&bytes, last_segment) {
            let is_entry = |at: usize| FORMAT.open::<Entry>(&bytes[at..]).is_ok();
            match entry {
                Ok((entry, length)) => (extent.head, extent.last_length) = (entry.end(), extent.last_length + length),
                // Only the last entry can be torn, and it was never acknowledged.
                Err(cause)
                    if matches!(cause, flow::Error::Newer { .. })
                        || (extent.last_length as usize..bytes.len()).any(is_entry) =>
                {
                    return Err(files.damaged(&path, cause));
                }
                Err(_) => {}
            }
        }
        if extent.head < needed {
            return Err(files.damaged(&path, flow::Error::Truncated));
        }
        let log = Self::open(files, folder, kept, segment_bytes, extent)?;
        files.adopt(&path).map(|()| log)
    }

    fn path(&self, segment: u64) -> PathBuf {
        segment_path(&self.folder, segment)
    }

    fn index(&mut self, end: u64, segment: u64, offset: u64, length: u64) {
        self.places.push_back(Place { end, segment, offset, length, before: self.bytes });
        self.bytes += length;
    }

    fn place(&self, record: u64) -> Option<&Place> {
        self.places.get(self.places.partition_point(|place| place.end <= record))
    }

    pub fn start(&self) -> u64 {
        self.extent.start
    }

    /// Adds an encoded batch of `count` records.
    pub fn append(&mut self, count: usize, bytes: Vec<u8>) -> Result<(), Error> {
        self.offer(count, bytes);
        self.write()
    }

    /// Lets links read a batch that [`write`](Self::write) is about to add.
    pub fn offer(&mut self, count: usize, bytes: Vec<u8>) {
        self.unwritten = Some(Entry { first: self.extent.head, count: count as u32, bytes });
    }

    /// After a failure, links still see the batch. Otherwise the watermark would reach consumers without it.
    pub fn write(&mut self) -> Result<(), Error> {
        let Some(entry) = &self.unwritten else { return Ok(()) };
        let (sealed, head) = (FORMAT.seal(entry)?, entry.end());
        let (segment, offset) = match self.extent.last_length {
            length if length < self.segment_bytes => (self.extent.last_segment, length),
            _ => (entry.first, 0),
        };
        let write = if offset == 0 { Files::append } else { Files::extend };
        write(&self.files, &self.path(segment), &sealed)?;
        let length = sealed.len() as u64;
        self.extent = Extent { last_segment: segment, last_length: offset + length, head, ..self.extent };
        self.index(head, segment, offset, length);
        self.unwritten = None;
        Ok(())
    }

    /// The stored size of the records from this one on.
    pub fn bytes_from(&self, record: u64) -> u64 {
        self.place(record).map_or(0, |place| self.bytes - place.before)
    }

    /// What a checkpoint should cover, if no consumer needs the records before `needed`.
    pub fn extent(&self, needed: u64) -> Extent {
        Extent { start: self.place(needed).map_or(self.extent.last_segment, |place| place.segment), ..self.extent }
    }

    /// Lets go of the segments before `start`, once a checkpoint has done so.
    pub fn trim(&mut self, start: u64) -> Result<(), Error> {
        let ends = (start, self.extent.last_segment);
        if self.trimmed.replace(ends) == Some(ends) {
            return Ok(());
        }
        self.extent.start = start;
        while self.places.pop_front_if(|place| place.segment < start).is_some() {}
        let stored = segments(&self.files, &self.folder)?;
        let expired = stored.iter().take((stored.len() as u64).saturating_sub(self.kept) as usize);
        expired.filter(|segment| **segment < start).try_for_each(|old| self.files.remove(&self.path(*old)))
    }
}

impl link::Log for Log {
    type Error = Error;

    fn head(&self) -> (u64, Time) {
        (self.unwritten.as_ref().map_or(self.extent.head, Entry::end), self.watermark)
    }

    fn entry(&mut self, record: u64) -> Result<Entry, Error> {
        if let Some(entry) = self.unwritten.as_ref().filter(|entry| entry.first <= record) {
            return Ok(entry.clone());
        }
        let place = self.place(record).ok_or_else(|| Error::failed(format!("record {record} is not in the log")))?;
        let path = self.path(place.segment);
        let bytes = self.files.read_part(&path, place.offset, place.length)?.unwrap_or_default();
        FORMAT.open(&bytes).map_err(|cause| self.files.damaged(&path, cause))
    }
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::sync::Arc;

    use flow::link::Log as _;

    use super::*;
    use crate::disk::RealDisk;

    /// A log of ten entries of two records, three entries to a segment.
    fn filled(root: &Path) -> (Files, Log) {
        let files = Files::new(Arc::new(RealDisk), root);
        let mut log = Log::open(&files, "log".into(), 0, 300, Extent::default()).unwrap();
        (0..10).for_each(|entry| log.append(2, vec![entry; 100]).unwrap());
        (files, log)
    }

    #[test]
    fn a_segment_goes_only_when_no_consumer_needs_it() {
        let root = tempfile::tempdir().unwrap();
        let (files, mut log) = filled(root.path());
        log.trim(log.extent(11).start).unwrap();
        assert_eq!(segments(&files, Path::new("log")).unwrap(), [6, 12, 18]);
        assert_eq!(log.entry(11).unwrap(), Entry { first: 10, count: 2, bytes: vec![5; 100] });
    }

    #[test]
    fn a_batch_that_cannot_be_written_still_comes_before_its_watermark() {
        let root = tempfile::tempdir().unwrap();
        let (files, mut log) = filled(root.path());
        let last = files.path(log.path(18));
        fs::remove_file(&last).and_then(|()| fs::create_dir(&last)).unwrap();
        log.watermark = Time::END;
        assert!(log.append(2, vec![10; 100]).is_err());
        assert_eq!(log.head(), (22, Time::END));
    }

    #[test]
    fn a_torn_tail_is_cut_off_and_written_again() {
        let root = tempfile::tempdir().unwrap();
        let (files, mut log) = filled(root.path());
        let extent = log.extent(0);
        log.append(2, vec![10; 100]).unwrap();
        files.cut_back(&log.path(18), extent.last_length + 50).unwrap();
        let mut seen = 0;
        let note = |entry: Entry| {
            seen = entry.end();
            Ok(())
        };
        read(&files, Path::new("log"), false, Ok, note).unwrap();
        assert_eq!(seen, 20);

        let mut log = Log::open(&files, "log".into(), 0, 300, extent).unwrap();
        log.append(1, vec![7]).unwrap();
        assert_eq!(log.entry(20).unwrap().bytes, [7]);
    }

    #[test]
    fn other_damage_is_reported_with_the_name_of_the_file() {
        type Damage = fn(&Path);
        let damages: [(Damage, &str); 3] = [
            (
                |path| fs::write(path, [&fs::read(path).unwrap()[..60], &[0; 303]].concat()).unwrap(),
                "06.log: it is damaged",
            ),
            (|path| fs::write(path, &fs::read(path).unwrap()[..200]).unwrap(), "06.log: it ends too early"),
            (|path| fs::remove_file(path).unwrap(), "12.log: it is damaged: record 6 is missing"),
        ];
        for (damage, expected) in damages {
            let root = tempfile::tempdir().unwrap();
            let (files, log) = filled(root.path());
            damage(&files.path(log.path(6)));
            let opened = Log::open(&files, "log".into(), 0, 300, log.extent(0)).map(drop);
            for error in [opened, read(&files, Path::new("log"), false, Ok, |_| Ok(()))].map(Result::unwrap_err) {
                assert!(error.to_string().contains(expected), "{error}");
            }
        }
    }
}
