//! Replays one house's files in time order, whatever order their lines are in.
//!
//! A first pass reads only the times. Files that are in order are then streamed, and others are read
//! through an index of their lines.

use std::collections::BTreeMap;
use std::ops::Range;
use std::path::PathBuf;

use flow::{Effect, Error, Key, Output, Reject, Span, Time};
use jiff::tz::TimeZone;
use serde::{Deserialize, Serialize};
use stages::gateway::Sample;

use crate::layout::Reader;
use crate::lines::{Lines, Place};
use crate::{Readings, Shaping};
use crate::{cell, failure};

/// Times this far from all the others, and this few, come from a clock that was not set.
const WILD_DISTANCE: Span = Span::days(366);
const WILD_SHARE: f64 = 0.05;
/// How much of a rejected line is kept.
const QUOTED: usize = 4096;

struct File {
    path: PathBuf,
    reader: Reader,
    lines: Lines,
}

/// Lines that follow each other both in a file and in time.
#[derive(Clone, Copy)]
struct Stretch {
    start: Time,
    file: usize,
    from: Place,
    lines: u64,
}

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
struct Position {
    /// A checksum of the files' lines, which a continued run must find unchanged.
    content: u32,
    stretch: usize,
    /// The next line, and how many of the stretch came before it.
    within: Option<(Place, u64)>,
    lines_read: u64,
}

pub(crate) struct Replay {
    house: Key,
    files: Vec<File>,
    stretches: Vec<Stretch>,
    wild: Vec<Range<Time>>,
    lines: u64,
    position: Position,
    /// The record at `position`, and the position after it.
    next: Option<((Time, Vec<Sample>), Position)>,
}

impl File {
    /// Calls `visit` with each line's place, text and time, if it has one, and goes back to the first.
    fn scan(&mut self, mut visit: impl FnMut(Place, &[u8], Option<Time>)) -> Result<(), Error> {
        let start = self.lines.place();
        while let Some(place) = self.lines.read().map_err(|cause| failure(&self.path, cause))? {
            let time = self.reader.read(&self.lines.line, false).ok().flatten().map(|(time, _)| time);
            visit(place, &self.lines.line, time);
        }
        self.lines.go_to(start).map_err(|cause| failure(&self.path, cause))
    }
}

/// The spans of the few times that lie far from the rest, given the number of lines on each day.
fn wild_spans(days: BTreeMap<Time, u64>) -> Vec<Range<Time>> {
    let days: Vec<_> = days.into_iter().collect();
    let count = |days: &[(Time, u64)]| days.iter().map(|(_, lines)| *lines).sum::<u64>();
    let groups = || days.chunk_by(|a, b| b.0 - a.0 < WILD_DISTANCE);
    let largest = groups().map(count).max().unwrap_or(0);
    let is_wild =
        |group: &&[_]| count(group) < largest && count(group) <= (largest as f64 * WILD_SHARE).max(1.0) as u64;
    groups().filter(is_wild).map(|group| group[0].0..group[group.len() - 1].0 + Span::days(1)).collect()
}

impl Replay {
    pub fn open(house: Key, paths: &[PathBuf], shaping: &Shaping, zone: &TimeZone) -> Result<Self, Error> {
        let open = |path: &PathBuf| {
            Reader::new(path, shaping, zone).map(|(reader, lines)| File { path: path.clone(), reader, lines })
        };
        let mut files: Vec<File> = paths.iter().map(open).collect::<Result<_, _>>()?;
        let (mut content, mut days, mut spans, mut in_order) =
            (crc32fast::Hasher::new(), BTreeMap::new(), Vec::new(), true);
        for (at, file) in files.iter_mut().enumerate() {
            let (mut whole, mut latest) =
                (Stretch { start: Time::END, file: at, from: file.lines.place(), lines: 0 }, Time::START);
            file.scan(|_, line, time| {
                content.update(line);
                whole.lines += 1;
                if let Some(time) = time {
                    *days.entry(time.floor(Span::days(1))).or_default() += 1;
                    in_order &= time >= latest;
                    (whole.start, latest) = (whole.start.min(time), time);
                }
            })?;
            spans.push((whole, latest));
        }
        spans.sort_by_key(|(whole, _)| whole.start);
        let mut stretches: Vec<_> = spans.iter().map(|(whole, _)| *whole).collect();
        if !in_order || spans.windows(2).any(|pair| pair[0].1 > pair[1].0.start) {
            stretches.clear();
            for (at, file) in files.iter_mut().enumerate() {
                file.scan(|from, _, time| {
                    stretches.push(Stretch { start: time.unwrap_or(Time::START), file: at, from, lines: 1 })
                })?;
            }
            stretches.sort_by_key(|line| line.start);
        }
        let (lines, position) = (
            stretches.iter().map(|stretch| stretch.lines).sum(),
            Position { content: content.finalize(), ..Position::default() },
        );
        Ok(Self { house, files, stretches, wild: wild_spans(days), lines, position, next: None })
    }

    /// Reads on to the next usable line, and rejects those before it.
    fn look_ahead(&mut self, out: &mut Output) -> Result<(), Error> {
        while let (None, Some(stretch)) = (&self.next, self.stretches.get(self.position.stretch)) {
            let (File { path, reader, lines }, position) = (&mut self.files[stretch.file], self.position);
            let (place, done) = position.within.unwrap_or((stretch.from, 0));
            lines.go_to(place).and_then(|()| lines.read()).map_err(|cause| failure(path, cause))?;
            let within = (done + 1 < stretch.lines).then_some((lines.place(), done + 1));
            let stretch = position.stretch + usize::from(within.is_none());
            let after = Position { stretch, within, lines_read: position.lines_read + 1, ..position };
            let reason = match reader.read(&lines.line, true) {
                Ok(Some((time, _))) if self.wild.iter().any(|span| span.contains(&time)) => {
                    Some("its time is more than a year from the rest of the house's".into())
                }
                Ok(Some((time, values))) => {
                    self.next = Some(((time, values), after));
                    break;
                }
                Ok(None) => None,
                Err(reason) => Some(reason),
            };
            if let Some(reason) = reason {
                let origin = format!("{}:{}", path.display(), place.lines_before + 1);
                let text = cell::excerpt(&String::from_utf8_lossy(&lines.line), QUOTED).into();
                out.effect(Effect::Reject(Reject { origin, reason, text }));
            }
            self.position = after;
        }
        Ok(())
    }
}

impl Readings for Replay {
    fn next(&mut self, samples: &mut Vec<Sample>, out: &mut Output) -> Result<Option<(Key, Time)>, Error> {
        self.look_ahead(out)?;
        let Some(((time, own), after)) = self.next.take() else { return Ok(None) };
        (*samples, self.position) = (own, after);
        Ok(Some((self.house.clone(), time)))
    }

    fn progress(&self) -> f64 {
        self.position.lines_read as f64 / self.lines.max(1) as f64
    }

    fn position(&self) -> Result<Vec<u8>, Error> {
        Ok(postcard::to_stdvec(&self.position)?)
    }

    fn seek(&mut self, position: &[u8]) -> Result<(), Error> {
        let position: Position = postcard::from_bytes(position)?;
        if position.content != self.position.content {
            return Err(Error::failed(format!(
                "the data of `{}` has changed since this run began; start a new run",
                self.house
            )));
        }
        (self.position, self.next) = (position, None);
        Ok(())
    }
}
