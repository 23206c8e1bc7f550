//! Reads files once, in parallel, and sorts their samples by time.

use std::collections::BTreeMap;
use std::ops::Range;

use flow::{Error, Reject, Span, Time};
use jiff::tz::TimeZone;
use serde::{Deserialize, Serialize};
use stages::gateway::Sample;

use crate::autumn::{self, Direction, Nights};
use crate::input::Input;
use crate::samples::{Batch, Head};
use crate::spool::{Run, Spool};
use crate::stamp::Stamp;
use crate::table::{Block, blocks, in_parallel};
use crate::{Channel, Devices, Shaping, cell, failure};

/// Times this far from all the others, and this few, come from a clock that was not set.
const WILD_DISTANCE: Span = Span::days(366);
const WILD_SHARE: f64 = 0.05;

/// What a replay reads.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Script {
    pub inputs: Vec<Input>,
    /// In order, each with the name of its time zone.
    pub houses: Vec<(String, String)>,
    /// Those of them that belong to other homes. Only their times count, so that a table ends where it would unsplit.
    #[serde(default)]
    pub elsewhere: Vec<String>,
    /// Whether UTC only stands in for a zone that nobody has named.
    pub is_zone_assumed: bool,
    /// If this is the past of live houses, their devices. The rows of other houses are then none of its business.
    pub history: Option<Devices>,
    /// Replaces the name of its only house.
    pub key: Option<String>,
}

impl Script {
    pub fn is_own(&self, house: &String) -> bool {
        self.elsewhere.binary_search(house).is_err()
    }

    /// Whether each house has files of its own, so that its log ends when they do.
    pub fn has_own_logs(&self) -> bool {
        self.history.is_none() && self.inputs.iter().all(|input| input.roles.house.is_empty())
    }

    /// The fields that a series feeds.
    pub fn channels(&self, shaping: &Shaping, input: &Input, series: &str) -> Vec<Channel> {
        let names: Vec<_> = input.names(series).collect();
        let is_chosen = self.history.as_ref().is_none_or(|devices| devices.has(&names));
        let found = names.iter().map(|name| shaping.channels(name)).find(|found| is_chosen && !found.is_empty());
        let mut channels = found.unwrap_or_default();
        channels
            .iter_mut()
            .for_each(|channel| channel.blank.lasting |= self.history.is_some() && input.roles.is_logged);
        channels
    }
}

pub(crate) struct Sorted {
    pub spool: Spool,
    pub entries: u64,
    /// For each house, the spans of the few times that lie far from the rest.
    wild: Vec<Vec<Range<Time>>>,
    /// For each house, how many of its entries lie outside those, and are still to come.
    pub tame: Vec<u64>,
}

impl Sorted {
    /// Counts an entry off, and returns whether its time is to be believed.
    pub fn admit(&mut self, head: &Head) -> bool {
        let is_tame = !self.wild[head.house as usize].iter().any(|span| span.contains(&head.time));
        self.tame[head.house as usize] = self.tame[head.house as usize].saturating_sub(is_tame.into());
        is_tame
    }
}

/// What is known of a file beside its samples. It is gathered block by block.
#[derive(Default)]
struct Findings {
    /// Entries that may be of either pass of a repeated hour, as of the first, and with their series and other time.
    undecided: Batch,
    doubts: Vec<((u64, Time), Time)>,
    nights: Nights,
    direction: Direction,
    /// The number of entries of each house on each day.
    days: BTreeMap<(u32, Time), u64>,
    units: BTreeMap<(String, String), u64>,
    samples: usize,
}

struct Sorter<'a> {
    script: &'a Script,
    shaping: &'a Shaping,
    zones: Vec<TimeZone>,
}

/// The spans of wild times, given the number of entries on each day.
fn wild_spans(days: &[(Time, u64)]) -> Vec<Range<Time>> {
    let count = |days: &[(Time, u64)]| days.iter().map(|(_, lines)| *lines).sum::<u64>();
    let groups = || days.chunk_by(|a, b| b.0 - a.0 < WILD_DISTANCE);
    let largest = groups().map(count).max().unwrap_or(0);
    let is_wild =
        |group: &&[_]| count(group) < largest && count(group) <= (largest as f64 * WILD_SHARE).max(1.0) as u64;
    groups().filter(is_wild).map(|group| group[0].0..group[group.len() - 1].0 + Span::days(1)).collect()
}

impl Findings {
    fn add(&mut self, later: Self) {
        for (head, range) in later.undecided.entries {
            self.undecided.push(head, &later.undecided.samples[range]);
        }
        self.doubts.extend(later.doubts);
        self.nights.add(later.nights);
        self.direction.add(later.direction);
        later.days.into_iter().for_each(|(day, count)| *self.days.entry(day).or_default() += count);
        later.units.into_iter().for_each(|(unit, line)| _ = self.units.entry(unit).or_insert(line));
        self.samples += later.samples;
    }

    fn decided(&mut self) -> Run {
        let mut batch = std::mem::take(&mut self.undecided);
        self.direction.oldest_first(&mut batch.entries);
        self.direction.oldest_first(&mut self.doubts);
        let (rows, later): (Vec<_>, Vec<_>) = self.doubts.drain(..).unzip();
        for (((head, _), later), is_second) in batch.entries.iter_mut().zip(later).zip(autumn::second_pass(&rows)) {
            head.time = if is_second { later } else { head.time };
        }
        batch.sorted()
    }

    fn mixed_units(&self) -> Option<String> {
        let (((name, one), _), ((_, other), line)) =
            self.units.iter().zip(self.units.iter().skip(1)).find(|(a, b)| a.0.0 == b.0.0)?;
        Some(format!("`{name}` is both in {one} and in {other} (line {line}); export it without formatting"))
    }
}

impl Sorter<'_> {
    fn block(&self, input: &Input, block: &Block) -> Result<(Run, Vec<Reject>, Findings), Error> {
        let (mut batch, mut rejects, mut found) = (Batch::default(), Vec::new(), Findings::default());
        let (mut channels, mut houses, mut samples) = (Vec::new(), Vec::new(), Vec::<Sample>::new());
        let (mut units, mut known_minute, mark) = (Vec::<String>::new(), None, input.notation.mark());
        input.read(block, |names, row, entry| {
            let mut reject = |reason| rejects.push(row.reject(&input.path, reason));
            let Ok(entry) = entry.map_err(&mut reject) else { return };
            for name in &names.houses.texts[houses.len()..] {
                let name = if name.is_empty() { &input.house } else { name };
                houses.push(self.script.houses.binary_search_by(|(own, _)| own.cmp(name)).ok());
            }
            let Some(house) = houses[entry.house] else {
                if self.script.history.is_none() {
                    reject("its house came after the run began".into());
                }
                return;
            };
            let face = entry.stamp.face();
            let times = match (entry.stamp, known_minute) {
                (Stamp::Exact(time), _) => [time; 2],
                // Clocks change only on a whole minute.
                (Stamp::Wall(_, ""), Some((known, shifts))) if known == (house, face.floor(Span::minutes(1))) => {
                    <[Span; 2]>::map(shifts, |shift| face + shift)
                }
                (stamp @ Stamp::Wall(_, name), _) => {
                    let Ok(times) = stamp.within(&self.zones[house]).map_err(&mut reject) else { return };
                    known_minute =
                        name.is_empty().then(|| ((house, face.floor(Span::minutes(1))), times.map(|time| time - face)));
                    times
                }
            };
            channels.extend(
                names.series.texts[channels.len()..]
                    .iter()
                    .map(|series| self.script.channels(self.shaping, input, series)),
            );
            units.resize(channels.len(), String::new());
            samples.clear();
            let is_own = self.script.is_own(&self.script.houses[house].0);
            for (series, text) in entry.cells().take_while(|_| is_own) {
                let mut note = |unit: &str| {
                    if !unit.is_empty() && units[series] != unit {
                        units[series] = unit.into();
                        found.units.entry((names.series.texts[series].clone(), unit.into())).or_insert(row.line);
                    }
                };
                for channel in &channels[series] {
                    note(entry.unit);
                    let spelled =
                        |text| cell::quantity(text, mark).inspect(|(_, unit)| note(unit)).map(|(number, _)| number);
                    match cell::plain(text, mark).filter(|_| channel.takes_numbers()) {
                        Some(number) => samples.push(channel.number(number)),
                        None => match channel.text(text, spelled) {
                            Ok(sample) => samples.extend(sample),
                            Err(reason) => reject(format!("in `{}`, {reason}", names.series.texts[series])),
                        },
                    }
                }
            }
            found.direction.see(face);
            found.samples += samples.len();
            if self.script.is_zone_assumed && matches!(entry.stamp, Stamp::Wall(..)) {
                found.nights.see(face, || names.key(&entry));
            }
            let head = Head { time: times[0], line: row.line, house: house as u32 };
            if times[0] == times[1] {
                return batch.push(head, &samples);
            }
            found.undecided.push(head, &samples);
            found.doubts.push(((names.key(&entry), face), times[1]));
        })?;
        let day = |(head, _): &(Head, _)| (head.house, head.time.floor(Span::days(1)));
        for run in [&batch, &found.undecided].iter().flat_map(|own| own.entries.chunk_by(|a, b| day(a) == day(b))) {
            *found.days.entry(day(&run[0])).or_default() += run.len() as u64;
        }
        Ok((batch.sorted(), rejects, found))
    }
}

pub(crate) fn sort(script: &Script, shaping: &Shaping) -> Result<Sorted, Error> {
    let zones = script.houses.iter().map(|(_, zone)| TimeZone::get(zone).map_err(Error::failed));
    let sorter = Sorter { script, shaping, zones: zones.collect::<Result<_, _>>()? };
    let (mut spool, mut days, mut samples) = (Spool::new(), BTreeMap::<_, u64>::new(), 0);
    for (number, input) in script.inputs.iter().enumerate() {
        let mut found = Findings::default();
        in_parallel(
            blocks(&input.path)?,
            |_, block| sorter.block(input, block),
            |(run, rejects, more)| {
                found.add(more);
                spool.add(number, run, &rejects)
            },
        )?;
        spool.add(number, found.decided(), &[])?;
        if let Some(fault) = found.mixed_units().or(found.nights.repeated(found.direction).map(autumn::complaint)) {
            return Err(failure(&input.path, fault));
        }
        found.days.into_iter().for_each(|(day, count)| *days.entry(day).or_default() += count);
        samples += found.samples;
    }
    if let Some(input) = script.inputs.first().filter(|_| samples == 0) {
        let first = spool.rejects(0)?.first().map(|own| format!("; at {}, {}", own.origin, own.reason));
        return Err(failure(&input.path, format!("it has no value of any field{}", first.unwrap_or_default())));
    }
    let of_house = |house| days.range((house, Time::START)..(house, Time::END)).map(|((_, day), count)| (*day, *count));
    let sort_out = |house| {
        let wild = wild_spans(&of_house(house).collect::<Vec<_>>());
        let tame = of_house(house).filter(|(day, _)| !wild.iter().any(|span| span.contains(day)));
        let tame: u64 = tame.map(|(_, count)| count).sum();
        (wild, tame)
    };
    let (wild, tame) = (0..script.houses.len() as u32).map(sort_out).unzip();
    Ok(Sorted { spool, entries: days.values().sum(), wild, tame })
}
