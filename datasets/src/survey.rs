//! What a whole file holds: its houses, its span of time, and how each series behaves.

use std::collections::{BTreeMap, BTreeSet};

use flow::{Error, Seed, Span, Time};

use crate::autumn::{Direction, Nights};
use crate::input::{Input, Numbered};
use crate::stamp::Stamp;
use crate::table::{Block, blocks, in_parallel};
use crate::{cell, failure};

/// The steps that may be proposed, in seconds.
pub(crate) const STEPS: [i64; 18] =
    [1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1200, 1800, 3600, 7200, 10_800, 21_600, 86_400];
/// A series with more different words or whole numbers than this is not one of states.
pub(crate) const MAX_STATES: usize = 30;
const MAX_SERIES: usize = 20_000;

/// From the first time to the last.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Extent(pub Time, pub Time);

impl Default for Extent {
    fn default() -> Self {
        Self(Time::END, Time::START)
    }
}

impl Extent {
    pub fn add(&mut self, other: Self) {
        *self = Self(self.0.min(other.0), self.1.max(other.1));
    }

    pub fn length(self) -> Span {
        self.1 - self.0
    }

    /// Whether most of the shorter lies within the other.
    pub fn overlaps(self, other: Self) -> bool {
        let shared = self.1.min(other.1) - self.0.max(other.0);
        shared >= Span::ZERO && shared.0 >= self.length().min(other.length()).0 / 2
    }
}

#[derive(Clone, Default)]
pub(crate) struct Series {
    pub extent: Extent,
    /// Cells with a number, those that are not 0 or 1, and those that are not a count.
    pub numbers: u64,
    pub beyond_one: u64,
    pub uncountable: u64,
    pub largest: f64,
    /// Cells with a word, and those with one that is neither on nor off.
    pub texts: u64,
    pub other_words: u64,
    /// In lower case, up to one more than [`MAX_STATES`].
    pub words: BTreeMap<String, Extent>,
    pub unit: String,
    /// From one value of a house to its next in time.
    pub rises: u64,
    pub rises_by_one: u64,
    pub falls: u64,
    pub falls_by_half: u64,
    /// How many gaps between values are nearest to each of [`STEPS`].
    pub gaps: [u64; STEPS.len()],
    /// How often a word differs from the one above it in the file.
    pub switches: u64,
    /// How many houses and files have it.
    pub houses: usize,
    /// Some of its values by house and time, if it has few different ones.
    pub points: Vec<(u64, Time, f64)>,
}

#[derive(Default)]
pub(crate) struct Survey {
    pub rows: u64,
    pub rejected: u64,
    pub first_fault: Option<String>,
    pub extent: Extent,
    /// The series of each house that a column names.
    pub houses: BTreeMap<String, BTreeSet<String>>,
    /// In the file's order.
    pub series: Vec<(String, Series)>,
    pub has_local_times: bool,
    pub repeated_hour: Option<Time>,
}

fn hash(text: &str) -> u64 {
    Seed(0).named(text).0
}

/// A number that stands for a word.
fn code(word: &str) -> f64 {
    cell::flag(word).map_or_else(|| (hash(word) >> 12) as f64, f64::from)
}

impl Series {
    pub fn add(&mut self, other: Self) {
        self.extent.add(other.extent);
        self.numbers += other.numbers;
        self.beyond_one += other.beyond_one;
        self.uncountable += other.uncountable;
        self.largest = self.largest.max(other.largest);
        self.texts += other.texts;
        self.other_words += other.other_words;
        self.rises += other.rises;
        self.rises_by_one += other.rises_by_one;
        self.falls += other.falls;
        self.falls_by_half += other.falls_by_half;
        self.switches += other.switches;
        self.houses += other.houses;
        self.gaps.iter_mut().zip(other.gaps).for_each(|(own, other)| *own += other);
        other.words.into_iter().for_each(|(word, extent)| self.note(word, extent));
        self.points.extend(other.points);
        if self.unit.is_empty() {
            self.unit = other.unit;
        }
    }

    fn note(&mut self, word: String, extent: Extent) {
        if self.words.len() <= MAX_STATES {
            self.words.entry(word).or_default().add(extent);
        }
    }

    /// The step within which this share of the gaps lies.
    pub fn gap(&self, share: f64) -> Option<Span> {
        let (all, mut below) = (self.gaps.iter().sum::<u64>(), 0);
        let reaches = |count: &u64| {
            below += count;
            all > 0 && below as f64 >= all as f64 * share
        };
        self.gaps.iter().position(reaches).map(|at| Span::seconds(STEPS[at]))
    }

    #[inline]
    fn count(&mut self, number: f64) -> f64 {
        self.numbers += 1;
        self.beyond_one += u64::from(number != 0.0 && number != 1.0);
        self.uncountable += u64::from(number as u32 as f64 != number);
        self.largest = if number > self.largest { number } else { self.largest };
        number
    }

    /// Takes a cell that is no plain number.
    fn spelled(&mut self, text: &str, time: Time, mark: cell::Decimal) -> Option<f64> {
        if let Some((number, unit)) = cell::quantity(text, mark) {
            unit.clone_into(&mut self.unit);
            return Some(self.count(number));
        }
        let word = Some(text).filter(|text| !cell::is_blank(text))?.to_lowercase();
        let code = code(&word);
        self.texts += 1;
        self.other_words += u64::from(code > 1.0);
        self.note(word, Extent(time, time));
        Some(code)
    }

    /// Takes one house's values, of which about one in `stride` is kept.
    fn follow(&mut self, house: u64, values: &mut [(Time, f64)], stride: u64) {
        if self.texts > 0 {
            self.switches += values.windows(2).filter(|pair| pair[0].1 != pair[1].1).count() as u64;
        }
        values.sort_by_key(|(time, _)| *time);
        self.extent.add(Extent(values[0].0, values[values.len() - 1].0));
        let mut known = (Span::ZERO, 0);
        for pair in values.windows(2).filter(|pair| pair[0].0 != pair[1].0) {
            let (gap, before, after) = (pair[1].0 - pair[0].0, pair[0].1, pair[1].1);
            if gap != known.0 {
                let seconds = gap.per(Span::seconds(1));
                known = (gap, STEPS[..STEPS.len() - 1].partition_point(|step| *step as f64 * 1.1 < seconds));
            }
            self.gaps[known.1] += 1;
            self.rises += u64::from(after > before);
            self.rises_by_one += u64::from(after == before + 1.0);
            self.falls += u64::from(after < before);
            self.falls_by_half += u64::from(after < before / 2.0);
        }
        if self.uncountable == 0 && self.largest <= 1000.0 && self.words.len() <= MAX_STATES {
            let is_kept = |(time, _): &&(Time, f64)| {
                ((time.0 as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 32).is_multiple_of(stride)
            };
            self.points.extend(values.iter().filter(is_kept).map(|(time, value)| (house, *time, *value)));
        }
    }
}

impl Survey {
    fn of_block(input: &Input, block: &Block, stride: u64) -> Result<(Self, Nights, Direction), Error> {
        let (mut found, mut nights, mut direction) = (Self::default(), Nights::default(), Direction::default());
        let (mut all, mut values, mark) = (Vec::<Series>::new(), Vec::<Vec<Vec<_>>>::new(), input.notation.mark());
        let names = input.read(block, |names, row, entry| {
            let entry = match entry {
                Ok(entry) => entry,
                Err(reason) => {
                    found.rejected += 1;
                    found.first_fault.get_or_insert_with(|| format!("on line {}, {reason}", row.line));
                    return;
                }
            };
            let time = entry.stamp.face();
            found.rows += 1;
            found.extent.add(Extent(time, time));
            direction.see(time);
            if let Stamp::Wall(..) = entry.stamp {
                found.has_local_times = true;
                nights.see(time, || names.key(&entry));
            }
            all.resize_with(names.series.texts.len(), Series::default);
            values.resize_with(names.houses.texts.len(), Vec::new);
            let of_house = &mut values[entry.house];
            of_house.resize_with(all.len(), Vec::new);
            for (at, text) in entry.cells() {
                let series = &mut all[at];
                let value = cell::plain(text, mark).map(|number| series.count(number));
                of_house[at].extend(value.or_else(|| series.spelled(text, time, mark)).map(|value| (time, value)));
                if !entry.unit.is_empty() && series.unit.is_empty() {
                    series.unit = entry.unit.into();
                }
            }
        })?;
        for (house, values) in names.houses.texts.iter().zip(&mut values) {
            let (own, key) = (found.houses.entry(house.clone()).or_default(), hash(house));
            for (at, values) in values.iter_mut().enumerate().filter(|(_, values)| !values.is_empty()) {
                own.insert(names.series.texts[at].clone());
                all[at].follow(key, values, stride);
            }
        }
        found.series = names.series.texts.into_iter().zip(all).collect();
        Ok((found, nights, direction))
    }

    /// `number` is the file's place in its folder. Later files and blocks keep fewer points, to bound the memory.
    pub fn of(input: &Input, number: usize) -> Result<Self, Error> {
        let (mut whole, mut nights, mut direction) = (Self::default(), Nights::default(), Direction::default());
        let (mut places, stride) =
            (Numbered::default(), |block: usize| ((1 + block * block) * (1 + number / 4).pow(2)) as u64);
        in_parallel(
            blocks(&input.path)?,
            |at, block| Self::of_block(input, block, stride(at)),
            |(part, its_nights, its_direction)| {
                whole.rows += part.rows;
                whole.rejected += part.rejected;
                whole.first_fault = whole.first_fault.take().or(part.first_fault);
                whole.extent.add(part.extent);
                whole.has_local_times |= part.has_local_times;
                part.houses
                    .into_iter()
                    .for_each(|(house, series)| whole.houses.entry(house).or_default().extend(series));
                for (name, series) in part.series {
                    match whole.series.get_mut(places.number(&name)) {
                        Some((_, known)) => known.add(series),
                        None => whole.series.push((name, series)),
                    }
                }
                nights.add(its_nights);
                direction.add(its_direction);
                if whole.series.len().max(whole.houses.len()) > MAX_SERIES {
                    return Err(failure(
                        &input.path,
                        "it has over 20,000 series or houses; check `entity` and `house`",
                    ));
                }
                Ok(())
            },
        )?;
        if whole.rows == 0 {
            return Err(failure(
                &input.path,
                format!("it has no usable line; {}", whole.first_fault.unwrap_or_default()),
            ));
        }
        for (name, series) in &mut whole.series {
            series.houses = whole.houses.values().filter(|own| own.contains(name)).count();
        }
        Ok(Self { repeated_hour: nights.repeated(direction), ..whole })
    }
}
