//! Sorts any number of entries by time in bounded memory: sorted runs go to a temporary file, and are merged from it.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::collections::binary_heap::PeekMut;
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::ops::Range;

use flow::{Reject, Time};
use stages::gateway::Sample;
use tempfile::SpooledTempFile;

const IN_MEMORY: usize = 4 << 20;
/// What all runs together may buffer while they are merged.
const BUFFERS: usize = 32 << 20;
/// An entry starts with its time, its line, its house and its number of samples.
const HEAD: usize = 24;
/// Marks a number of samples whose fields and sources are those of the entry before, and are not written again.
const AS_BEFORE: u32 = 1 << 31;

#[derive(Clone, Copy, Default)]
pub(crate) struct Head {
    pub time: Time,
    pub line: u64,
    pub house: u32,
}

/// Entries in any order.
#[derive(Default)]
pub(crate) struct Batch {
    pub entries: Vec<(Head, Range<usize>)>,
    pub samples: Vec<Sample>,
}

/// Entries in time order, as bytes.
pub(crate) struct Run {
    first: Time,
    bytes: Vec<u8>,
    checksum: u32,
}

impl Batch {
    pub fn push(&mut self, head: Head, samples: &[Sample]) {
        self.entries.push((head, self.samples.len()..self.samples.len() + samples.len()));
        self.samples.extend_from_slice(samples);
    }

    pub fn sorted(mut self) -> Option<Run> {
        self.entries.sort_by_key(|(head, _)| head.time);
        let (mut bytes, mut before) = (Vec::with_capacity(self.entries.len() * HEAD + self.samples.len() * 9), &[][..]);
        let origin = |sample: &Sample| {
            u64::from(sample.lasting) << 48 | u64::from(sample.field) << 32 | u64::from(sample.source)
        };
        for (head, range) in &self.entries {
            let samples = &self.samples[range.clone()];
            let is_as_before =
                samples.iter().map(origin).eq(std::mem::replace(&mut before, samples).iter().map(origin));
            let count = samples.len() as u32 | if is_as_before { AS_BEFORE } else { 0 };
            let words = [head.time.0 as u64, head.line, u64::from(head.house) << 32 | u64::from(count)];
            let mut put = |word: u64| bytes.extend_from_slice(&word.to_le_bytes());
            words.into_iter().for_each(&mut put);
            samples.iter().for_each(|sample| put(sample.value.to_bits()));
            samples.iter().filter(|_| !is_as_before).for_each(|sample| put(origin(sample)));
        }
        Some(Run { first: self.entries.first()?.0.time, checksum: crc32fast::hash(&bytes), bytes })
    }
}

#[derive(Default)]
struct Cursor {
    file: usize,
    unread: Range<u64>,
    buffer: Vec<u8>,
    used: usize,
    samples: Vec<Sample>,
}

impl Cursor {
    /// The next words, which stay in the buffer.
    fn look(&mut self, from: &mut SpooledTempFile, bytes: usize, chunk: usize) -> io::Result<&[[u8; 8]]> {
        if self.buffer.len() - self.used < bytes {
            self.buffer.drain(..std::mem::take(&mut self.used));
            let (held, more) = (self.buffer.len(), (self.unread.end - self.unread.start).min(chunk.max(bytes) as u64));
            self.buffer.reserve_exact(more as usize);
            self.buffer.resize(held + more as usize, 0);
            from.seek(SeekFrom::Start(self.unread.start))?;
            from.read_exact(&mut self.buffer[held..])?;
            self.unread.start += more;
        }
        Ok(self.buffer.get(self.used..self.used + bytes).unwrap_or_default().as_chunks().0)
    }
}

pub(crate) struct Spool {
    file: SpooledTempFile,
    length: u64,
    cursors: Vec<Cursor>,
    /// The next time of each run. Ties go to the earlier run, and so keep the files' order.
    next: BinaryHeap<Reverse<(Time, usize)>>,
    rejects: Vec<Range<u64>>,
    samples: Vec<Sample>,
    pub checksum: crc32fast::Hasher,
}

impl Spool {
    pub fn new() -> Self {
        let (cursors, next, rejects, samples, checksum) = Default::default();
        Self { file: SpooledTempFile::new(IN_MEMORY), length: 0, cursors, next, rejects, samples, checksum }
    }

    fn append(&mut self, bytes: &[u8]) -> io::Result<Range<u64>> {
        self.file.write_all(bytes)?;
        self.length += bytes.len() as u64;
        Ok(self.length - bytes.len() as u64..self.length)
    }

    /// Everything is added before anything is taken.
    pub fn add(&mut self, file: usize, run: Option<Run>, rejects: &[Reject]) -> io::Result<()> {
        if let Some(run) = run {
            let unread = self.append(&run.bytes)?;
            self.checksum.update(&run.checksum.to_le_bytes());
            self.next.push(Reverse((run.first, self.cursors.len())));
            self.cursors.push(Cursor { file, unread, ..Cursor::default() });
        }
        if !rejects.is_empty() {
            let range = self.append(&postcard::to_stdvec(rejects).map_err(io::Error::other)?)?;
            self.rejects.push(range);
        }
        Ok(())
    }

    /// The rejects that were added at once, by the number of that addition.
    pub fn rejects(&mut self, number: usize) -> io::Result<Option<Vec<Reject>>> {
        let Some(range) = self.rejects.get(number) else { return Ok(None) };
        let mut bytes = vec![0; (range.end - range.start) as usize];
        self.file.seek(SeekFrom::Start(range.start))?;
        self.file.read_exact(&mut bytes)?;
        postcard::from_bytes(&bytes).map(Some).map_err(io::Error::other)
    }

    pub fn is_empty(&self) -> bool {
        self.next.is_empty()
    }

    /// The earliest entry that is left, with the number of its file.
    pub fn take(&mut self) -> io::Result<Option<(usize, Head, &[Sample])>> {
        let chunk = (BUFFERS / self.cursors.len().max(1)).clamp(512, 1 << 16);
        let Some(mut next) = self.next.peek_mut() else { return Ok(None) };
        let (cursor, word) = (&mut self.cursors[next.0.1], u64::from_le_bytes);
        let &[time, line, counts] = cursor.look(&mut self.file, HEAD, chunk)? else {
            return Err(io::ErrorKind::UnexpectedEof.into());
        };
        let head = Head { time: Time(word(time) as i64), line: word(line), house: (word(counts) >> 32) as u32 };
        let count = (word(counts) as u32 & !AS_BEFORE) as usize;
        let bytes = HEAD + count * if word(counts) as u32 & AS_BEFORE == 0 { 16 } else { 8 };
        let mut samples = std::mem::take(&mut cursor.samples);
        let (values, origins) = cursor.look(&mut self.file, bytes, chunk)?[3..].split_at(count);
        if origins.len() == count {
            let sample = |origin: &[u8; 8]| Sample {
                field: (word(*origin) >> 32) as u16,
                lasting: word(*origin) >> 48 != 0,
                source: word(*origin) as u32,
                value: 0.0,
            };
            samples.clear();
            samples.extend(origins.iter().map(sample));
        }
        samples.iter_mut().zip(values).for_each(|(sample, value)| sample.value = f64::from_le_bytes(*value));
        cursor.used += bytes;
        let file = cursor.file;
        if let Some(time) = cursor.look(&mut self.file, 8, chunk)?.first() {
            (next.0.0, cursor.samples) = (Time(word(*time) as i64), samples);
            return Ok(Some((file, head, &cursor.samples)));
        }
        PeekMut::pop(next);
        (cursor.buffer, self.samples) = (Vec::new(), samples);
        Ok(Some((file, head, &self.samples)))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded(100))]

        #[test]
        fn runs_merge_into_a_stable_sort(runs in prop::collection::vec(prop::collection::vec((0..30_i64, 0..3_u32), 0..40), 0..6)) {
            let (mut spool, mut expected, mut merged) = (Spool::new(), Vec::new(), Vec::new());
            let plain = |samples: &[Sample]| samples.iter().map(|sample| (sample.source, sample.value)).collect::<Vec<_>>();
            for (file, run) in runs.into_iter().enumerate() {
                let mut batch = Batch::default();
                for (line, (time, count)) in (0..).zip(run) {
                    let samples: Vec<_> = (0..count).map(|at| Sample { field: 1, lasting: false, source: at + count, value: line as f64 }).collect();
                    batch.push(Head { time: Time(time), line, house: 0 }, &samples);
                    expected.push((Time(time), file, line, plain(&samples)));
                }
                spool.add(file, batch.sorted(), &[]).unwrap();
            }
            while let Some((file, head, samples)) = spool.take().unwrap() {
                merged.push((head.time, file, head.line, plain(samples)));
            }
            expected.sort_by_key(|entry| entry.0);
            prop_assert_eq!(merged, expected);
        }
    }
}
