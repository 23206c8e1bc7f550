//! Sorts any number of entries by time in bounded memory: sorted runs go to a temporary file, and are merged from it.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::collections::binary_heap::PeekMut;
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::ops::Range;

use flow::{Effect, Error, Output, Reject, Time};
use serde::{Deserialize, Serialize};
use tempfile::SpooledTempFile;

use crate::failure;

const IN_MEMORY: usize = 4 << 20;
/// What all runs together may buffer while they are merged.
const BUFFERS: usize = 32 << 20;
/// An entry starts with its time and its length.
const HEAD: usize = 12;

/// Entries in time order, as bytes.
#[derive(Default)]
pub(crate) struct Run(Vec<u8>);

impl Run {
    pub fn with_capacity(entries: usize, bytes: usize) -> Self {
        Self(Vec::with_capacity(entries * HEAD + bytes))
    }

    #[inline]
    pub fn push(&mut self, time: Time, write: impl FnOnce(&mut Vec<u8>)) {
        self.0.extend_from_slice(&time.0.to_le_bytes());
        self.0.extend_from_slice(&[0; 4]);
        let start = self.0.len();
        write(&mut self.0);
        let length = (self.0.len() - start) as u32;
        self.0[start - 4..start].copy_from_slice(&length.to_le_bytes());
    }
}

/// The time and the length of the entry at the start of some bytes.
#[inline]
fn head(bytes: &[u8]) -> Option<(Time, usize)> {
    let (time, rest) = bytes.split_first_chunk()?;
    Some((Time(i64::from_le_bytes(*time)), u32::from_le_bytes(*rest.first_chunk()?) as usize))
}

pub(crate) struct Entry<'a> {
    /// The number of its run, and of the file that the run is from.
    pub run: usize,
    pub file: usize,
    pub time: Time,
    pub bytes: &'a [u8],
}

#[derive(Default)]
struct Cursor {
    file: usize,
    unread: Range<u64>,
    buffer: Vec<u8>,
    used: usize,
}

impl Cursor {
    /// Buffers this many more bytes, or all that are left.
    #[inline]
    fn fill(&mut self, from: &mut SpooledTempFile, bytes: usize, chunk: usize) -> io::Result<&[u8]> {
        if self.buffer.len() - self.used < bytes {
            self.buffer.drain(..std::mem::take(&mut self.used));
            let (held, more) = (self.buffer.len(), (self.unread.end - self.unread.start).min(chunk.max(bytes) as u64));
            self.buffer.reserve_exact(more as usize);
            self.buffer.resize(held + more as usize, 0);
            from.seek(SeekFrom::Start(self.unread.start))?;
            from.read_exact(&mut self.buffer[held..])?;
            self.unread.start += more;
        }
        Ok(&self.buffer[self.used..])
    }
}

/// How far a spool has been read. A continued run fills a new spool, and goes to the same place in it.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub(crate) struct Bookmark {
    /// A checksum of the entries, which must be unchanged then.
    content: Option<u32>,
    pub entries: u64,
    /// The rejects of each block are sent at once.
    reject_lots: usize,
}

impl Bookmark {
    /// Whether this is the content that the run began with.
    pub fn fits(&mut self, spool: &Spool) -> bool {
        let content = spool.checksum.clone().finalize();
        *self.content.get_or_insert(content) == content
    }

    /// Rejects go out a lot at a time, so that a file full of them needs no more memory than another.
    #[inline]
    pub fn send_rejects(&mut self, spool: &mut Spool, out: &mut Output) -> Result<(), Error> {
        while self.reject_lots < spool.rejects.len() && (spool.next.is_empty() || out.effects.is_empty()) {
            out.effects.extend(spool.rejects(self.reject_lots)?.into_iter().map(Effect::Reject));
            self.reject_lots += 1;
        }
        // All has been read, and a live run goes on for long after its history.
        if spool.next.is_empty() {
            spool.file = SpooledTempFile::new(0);
        }
        Ok(())
    }
}

pub(crate) struct Spool {
    file: SpooledTempFile,
    length: u64,
    cursors: Vec<Cursor>,
    /// The next time of each run. Ties go to the earlier run, and so keep the files' order.
    next: BinaryHeap<Reverse<(Time, usize)>>,
    rejects: Vec<Range<u64>>,
    /// The buffer of the run that ended last.
    spent: Vec<u8>,
    checksum: crc32fast::Hasher,
}

fn trouble(cause: impl std::fmt::Display) -> Error {
    failure(&std::env::temp_dir(), format!("cannot sort here ({cause}); TMPDIR names another folder"))
}

impl Spool {
    pub fn new() -> Self {
        let (cursors, next, rejects, spent, checksum) = Default::default();
        Self { file: SpooledTempFile::new(IN_MEMORY), length: 0, cursors, next, rejects, spent, checksum }
    }

    fn append(&mut self, bytes: &[u8]) -> Result<Range<u64>, Error> {
        self.file.write_all(bytes).map_err(trouble)?;
        self.length += bytes.len() as u64;
        Ok(self.length - bytes.len() as u64..self.length)
    }

    /// Everything is added before anything is taken.
    pub fn add(&mut self, file: usize, Run(bytes): Run, rejects: &[Reject]) -> Result<(), Error> {
        if let Some((first, _)) = head(&bytes) {
            let unread = self.append(&bytes)?;
            self.checksum.update(&bytes);
            self.next.push(Reverse((first, self.cursors.len())));
            self.cursors.push(Cursor { file, unread, ..Cursor::default() });
        }
        if !rejects.is_empty() {
            let range = self.append(&postcard::to_vec(rejects)?)?;
            self.rejects.push(range);
        }
        Ok(())
    }

    /// The rejects that were added at once, by the number of that addition.
    pub fn rejects(&mut self, number: usize) -> Result<Vec<Reject>, Error> {
        let Some(range) = self.rejects.get(number) else { return Ok(Vec::new()) };
        let mut bytes = vec![0; (range.end - range.start) as usize];
        self.file.seek(SeekFrom::Start(range.start)).and_then(|_| self.file.read_exact(&mut bytes)).map_err(trouble)?;
        Ok(postcard::from_bytes(&bytes)?)
    }

    /// The time of the earliest entry that is left.
    pub fn next_time(&self) -> Option<Time> {
        self.next.peek().map(|next| next.0.0)
    }

    #[inline]
    pub fn take(&mut self) -> Result<Option<Entry<'_>>, Error> {
        let Some(mut next) = self.next.peek_mut() else { return Ok(None) };
        let (run, chunk) = (next.0.1, (BUFFERS / self.cursors.len()).clamp(512, 1 << 16));
        let cursor = &mut self.cursors[run];
        let start = cursor.fill(&mut self.file, HEAD, chunk).map_err(trouble)?;
        let (time, length) = head(start).ok_or(Error::Truncated)?;
        let bytes = cursor.fill(&mut self.file, HEAD + length + HEAD, chunk).map_err(trouble)?;
        let following = head(bytes.get(HEAD + length..).ok_or(Error::Truncated)?);
        cursor.used += HEAD + length;
        let (file, range) = (cursor.file, cursor.used - length..cursor.used);
        if let Some((following, _)) = following {
            next.0.0 = following;
            return Ok(Some(Entry { run, file, time, bytes: &cursor.buffer[range] }));
        }
        PeekMut::pop(next);
        self.spent = std::mem::take(&mut cursor.buffer);
        Ok(Some(Entry { run, file, time, bytes: &self.spent[range] }))
    }
}
