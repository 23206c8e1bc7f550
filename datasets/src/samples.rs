//! A gateway's samples as the entries of a spool.

use std::ops::Range;

use flow::{Error, Time};
use stages::gateway::Sample;

use crate::spool::{Entry, Run};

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

fn origin(sample: &Sample) -> u64 {
    u64::from(sample.lasting) << 48 | u64::from(sample.field) << 32 | u64::from(sample.source)
}

impl Batch {
    pub fn push(&mut self, head: Head, samples: &[Sample]) {
        self.entries.push((head, self.samples.len()..self.samples.len() + samples.len()));
        self.samples.extend_from_slice(samples);
    }

    /// An entry has its line, its house and count, its values, and their origins unless those are as in the one before.
    pub fn sorted(mut self) -> Run {
        self.entries.sort_by_key(|(head, _)| head.time);
        let entries = self.entries.len();
        let (mut run, mut before) = (Run::with_capacity(entries, entries * 16 + self.samples.len() * 9), &[][..]);
        for (head, range) in &self.entries {
            let samples = &self.samples[range.clone()];
            let is_new = samples.iter().map(origin).ne(std::mem::replace(&mut before, samples).iter().map(origin));
            run.push(head.time, |bytes| {
                let mut put = |word: u64| bytes.extend_from_slice(&word.to_le_bytes());
                [head.line, u64::from(head.house) << 32 | samples.len() as u64].into_iter().for_each(&mut put);
                samples.iter().for_each(|sample| put(sample.value.to_bits()));
                samples.iter().filter(|_| is_new).for_each(|sample| put(origin(sample)));
            });
        }
        run
    }
}

/// Reads entries back. It keeps the last samples of each run.
#[derive(Default)]
pub(crate) struct Unpacker(Vec<Vec<Sample>>);

impl Unpacker {
    pub fn read(&mut self, entry: &Entry) -> Result<(Head, &[Sample]), Error> {
        let [line, counts, words @ ..] = entry.bytes.as_chunks().0 else { return Err(Error::Truncated) };
        let (word, counts) = (u64::from_le_bytes, u64::from_le_bytes(*counts));
        let (values, origins) = words.split_at_checked(counts as u32 as usize).ok_or(Error::Truncated)?;
        self.0.resize_with(self.0.len().max(entry.run + 1), Vec::new);
        let samples = &mut self.0[entry.run];
        if origins.len() == values.len() {
            let sample = |origin: u64| Sample {
                field: (origin >> 32) as u16,
                lasting: origin >> 48 != 0,
                source: origin as u32,
                value: 0.0,
            };
            samples.clear();
            samples.extend(origins.iter().map(|origin| sample(word(*origin))));
        }
        samples.iter_mut().zip(values).for_each(|(sample, value)| sample.value = f64::from_le_bytes(*value));
        Ok((Head { time: entry.time, line: word(*line), house: (counts >> 32) as u32 }, samples))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::spool::Spool;

    proptest! {
        #![proptest_config(crate::seeded(100))]

        #[test]
        fn runs_merge_into_a_stable_sort(runs in prop::collection::vec(prop::collection::vec((0..30_i64, 0..3_u32), 0..40), 0..6)) {
            let (mut spool, mut unpacker, mut expected, mut merged) = (Spool::new(), Unpacker::default(), Vec::new(), Vec::new());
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
            while let Some(entry) = spool.take().unwrap() {
                let (head, samples) = unpacker.read(&entry).unwrap();
                merged.push((head.time, entry.file, head.line, plain(samples)));
            }
            expected.sort_by_key(|entry| entry.0);
            prop_assert_eq!(merged, expected);
        }
    }
}
