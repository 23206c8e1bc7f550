//! Sends what a stage recorded in another run, in place of that stage.

use std::collections::VecDeque;
use std::path::PathBuf;

use flow::plan::{Kind, Opening, OutletId, REPLAY};
use flow::{Error, Operator, Output, Record, Source, Stamp, Time};

use crate::{RunFolder, layout, log};

pub const KIND: Kind = Kind::new::<()>(REPLAY, |_| None, open);

/// One port's log, read an entry at a time.
struct Track {
    outlet: OutletId,
    /// The number of the next record, and of the one after the last that was there when the replay began.
    span: (u64, u64),
    first: u64,
    entries: VecDeque<flow::link::Entry>,
    records: VecDeque<Record>,
}

struct Recording {
    run: RunFolder,
    tracks: Vec<Track>,
}

fn open(opening: &Opening) -> Result<Operator, Error> {
    let (folder, node): (PathBuf, usize) = opening.settings()?;
    let run = RunFolder::open(&folder).map_err(Error::failed)?;
    let track = |outlet: OutletId| {
        let span = log::span(&run.files, &layout::log(&run.plan, outlet)).map_err(Error::failed)?;
        Ok(Track { outlet, span, first: span.0, entries: VecDeque::new(), records: VecDeque::new() })
    };
    let outlets = run.plan.outlets().filter(|outlet| outlet.node == node && run.plan.outlet(*outlet).recorded);
    let tracks = outlets.map(track).collect::<Result<_, Error>>()?;
    Ok(Operator::source(Recording { run, tracks }))
}

impl Track {
    fn next_time(&mut self, run: &RunFolder) -> Result<Time, Error> {
        let (next, end) = self.span;
        if next >= end {
            return Ok(Time::END);
        }
        if self.records.is_empty() {
            if self.entries.is_empty() {
                self.entries =
                    log::segment_with(&run.files, &layout::log(&run.plan, self.outlet), next).map_err(Error::failed)?;
            }
            let entry = self.entries.pop_front().filter(|entry| entry.first <= next);
            let entry =
                entry.ok_or_else(|| Error::failed("part of the recording has expired since the replay began"))?;
            self.records = flow::batch::decode(&entry.bytes, &run.plan.outlet(self.outlet).schema)?.into();
            self.records.drain(..self.records.len().min((next - entry.first) as usize));
        }
        Ok(self.records.front().map_or(Time::END, |record| record.time))
    }
}

impl Source for Recording {
    fn next_time(&mut self, _: &mut Output) -> Result<Time, Error> {
        self.tracks.iter_mut().try_fold(Time::END, |earliest, track| Ok(earliest.min(track.next_time(&self.run)?)))
    }

    fn send_next(&mut self, out: &mut Output) -> Result<(), Error> {
        let due = self.tracks.iter_mut().enumerate().filter(|(_, track)| track.span.0 < track.span.1);
        let next = due.min_by_key(|(_, track)| track.records.front().map_or(Time::END, |record| record.time));
        if let Some((outlet, track)) = next {
            track.span.0 += 1;
            out.records
                .extend(track.records.pop_front().map(|own| (outlet, Record { stamp: Stamp::default(), ..own })));
        }
        Ok(())
    }

    fn progress(&self) -> f64 {
        let count =
            |of: fn(&Track) -> u64| self.tracks.iter().map(|track| of(track).saturating_sub(track.first)).sum::<u64>();
        count(|track| track.span.0) as f64 / count(|track| track.span.1).max(1) as f64
    }

    fn position(&self) -> Result<Vec<u8>, Error> {
        Ok(postcard::to_vec(&self.tracks.iter().map(|track| track.span).collect::<Vec<_>>())?)
    }

    fn seek(&mut self, position: &[u8]) -> Result<(), Error> {
        for (track, span) in self.tracks.iter_mut().zip(postcard::from_bytes::<Vec<_>>(position)?) {
            (track.span, track.entries, track.records) = (span, VecDeque::new(), VecDeque::new());
        }
        Ok(())
    }
}
