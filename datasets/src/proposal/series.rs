//! What kind of reading a series is, and how often it comes.

use std::collections::BTreeMap;

use flow::{Span, Time};

use crate::cell::{is_among, mentions};
use crate::survey::{MAX_STATES, STEPS, Series};

pub(super) const UPKEEP: &str = "batt* linkquality lqi rssi snr uptime firmware heap";
const NUMBERINGS: &str = "id index idx row no nr seq sequence entry unnamed record";
const POSITIONS: &str = "latitude longitude elevation lat lon lng";
const QUANTITIES: &str =
    "wh kwh mwh energy energie* consum* verbrauch* verbruik* usage volume m³ m3 litre* liter* rain* precip*";
const TOTALS: &str = "total counter cumul* meter zähler*";
const LEVELS: &str = "temp* hum* co2 pressure rate power price";
/// A column restates the label if it gives it away in this share of the rows of each class.
const RESTATED: f64 = 0.99;

pub(super) fn is_tracker(name: &str) -> bool {
    name.starts_with("person.") || name.starts_with("device_tracker.")
}

impl Series {
    pub(super) fn is_numeric(&self) -> bool {
        self.numbers > self.texts
    }

    pub(super) fn is_flag(&self) -> bool {
        // A slip or two in a long column are rejects, and no states of their own.
        self.beyond_one == 0 && (self.is_numeric() || self.other_words <= (self.texts / 100).min(2))
    }

    pub(super) fn is_count(&self) -> bool {
        self.is_numeric() && self.uncountable == 0 && self.largest <= 1000.0
    }

    /// Whether it is written only when it changes, at no steady rate.
    fn is_on_change(&self) -> bool {
        let gaps: u64 = self.gaps.iter().sum();
        self.is_flag() && gaps >= 4 && (self.rises + self.falls) * 10 >= gaps * 9 && self.gap(0.1) != self.gap(0.9)
    }

    /// Whether its words stand for whole series that follow each other in the file, over the same time.
    pub(super) fn is_grouping(&self) -> bool {
        let extents: Vec<_> = self.words.values().collect();
        extents.len() > 1
            && self.switches < extents.len() as u64
            && extents.windows(2).all(|pair| pair[0].length() > Span::ZERO && pair[0].overlaps(*pair[1]))
    }

    pub(super) fn restates(&self, label: &BTreeMap<(u64, Time), bool>) -> bool {
        let mut classes = BTreeMap::<u64, [u64; 2]>::new();
        for (house, time, value) in &self.points {
            let state = if self.is_numeric() { u64::from(*value != 0.0) } else { value.to_bits() };
            label.get(&(*house, *time)).inspect(|class| classes.entry(state).or_default()[usize::from(**class)] += 1);
        }
        let is_given_away = |class: usize| {
            let all: u64 = classes.values().map(|counts| counts[class]).sum();
            let right: u64 =
                classes.values().filter(|counts| counts[class] > counts[1 - class]).map(|counts| counts[class]).sum();
            all >= 10 && right as f64 >= all as f64 * RESTATED
        };
        is_given_away(0) && is_given_away(1)
    }
}

/// The list in which a series belongs, or why it is left out.
pub(super) fn kind(name: &str, series: &Series) -> Result<&'static str, &'static str> {
    let (hint, changes) = (format!("{name} {}", series.unit), series.rises + series.falls);
    let is_quantity = mentions(&hint, QUANTITIES) && !mentions(name, LEVELS) && !series.unit.contains('/');
    let is_growing = series.rises > series.falls * 6 && (series.falls - series.falls_by_half) * 50 <= series.rises;
    let gaps: u64 = series.gaps.iter().sum();
    let counts_rows = series.uncountable == 0 && series.is_numeric() && gaps > 2 && !is_quantity;
    Ok(match () {
        () if series.numbers + series.texts == 0 => return Err("empty"),
        () if mentions(name, UPKEEP) || name.contains(crate::OWN_ENTITIES) => return Err("about the device itself"),
        () if is_among(name, POSITIONS) && changes == 0 => return Err("a position"),
        () if counts_rows && series.rises_by_one * 20 >= gaps * 19 && !mentions(name, LEVELS) => {
            return Err("a row number");
        }
        () if series.is_numeric()
            && series.uncountable == 0
            && name.split(['.', '_', ' ', ':']).all(|word| {
                word.parse::<u8>().is_ok() || word.is_empty() || is_among(word, NUMBERINGS) || word == "#"
            })
            && !name.starts_with(|first: char| first.is_ascii_digit()) =>
        {
            return Err("a row number");
        }
        () if name.to_lowercase().ends_with("_id") => return Err("an id"),
        () if is_tracker(name) || (series.is_flag() && !is_quantity && (series.texts > 0 || series.largest > 0.0)) => {
            "flags"
        }
        () if !series.is_numeric() && series.words.len() > MAX_STATES => return Err("text with many different values"),
        () if !series.is_numeric() && changes == 0 => return Err("text that never changes"),
        () if !series.is_numeric() => "states",
        () if is_growing
            && !mentions(name, LEVELS)
            && (is_quantity || mentions(name, TOTALS) || series.rises >= 100 * (1 + series.falls)) =>
        {
            "counters"
        }
        () if is_quantity && changes == 0 && series.largest > 0.0 && gaps > 2 => "counters",
        () if is_quantity => "amounts",
        () => "readings",
    })
}

/// The step at which most series come, but a minute for faster ones if that leaves enough rows.
pub(super) fn step_of(used: &[&Series], length: Span) -> Span {
    let mut gaps: Vec<_> =
        used.iter().filter(|series| !series.is_on_change()).filter_map(|series| series.gap(0.5)).collect();
    gaps.sort();
    let mut steps = STEPS.into_iter().map(Span::seconds);
    let finest =
        steps.rfind(|step| *step <= Span::minutes(1) && length.per(*step) >= 100.0).unwrap_or(Span::seconds(1));
    gaps.get(gaps.len().saturating_sub(1) / 2).copied().unwrap_or(finest).max(finest)
}

/// Silence means "unchanged" only for sensors that report on change, or more slowly than the step.
pub(super) fn hold_of(used: &[&Series], step: Span, is_logged: bool) -> String {
    match used.iter().filter_map(|series| series.gap(0.8)).max() {
        _ if is_logged || used.iter().any(|series| series.is_on_change()) => "forever".into(),
        Some(gap) if gap > step => Span(gap.0 * 2).to_string(),
        _ => "0s".into(),
    }
}
