//! Turns readings into one row per house and step.

use std::collections::BTreeMap;

use flow::{Key, Output, Record, Span, Time, Value};
use serde::{Deserialize, Serialize};

use crate::{FieldKind, Stream, Target};

/// Repeats are looked for among this many values with the same time.
const SAME_TIME: usize = 64;
/// A field follows this many sources in one house. A further one displaces the one that was silent for longest.
const MAX_SOURCES: usize = 256;

/// One value of a reading.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Sample {
    /// Its place in a row. The label comes after the fields.
    pub field: u16,
    /// Whether it stands until its source says otherwise, whatever the hold.
    pub lasting: bool,
    /// Tells the sensors or columns of one field apart.
    pub source: u32,
    /// NaN says that the source has become unavailable.
    pub value: f64,
}

pub struct Steps {
    step: Span,
    /// The fields' kinds, then the label's.
    kinds: Vec<FieldKind>,
    target: Target,
    hold: Span,
    presence_hold: Span,
    /// A house that has said nothing for this long has no rows.
    pub silence: Span,
}

/// What a gateway has sent.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Counts {
    pub rows: u64,
    pub labelled_rows: u64,
    pub positive_rows: u64,
}

impl Counts {
    pub fn add(&mut self, row: &[Value]) {
        let label = row.last().filter(|label| !label.is_null());
        self.rows += 1;
        self.labelled_rows += u64::from(label.is_some());
        self.positive_rows += u64::from(label == Some(&Value::Flag(true)));
    }
}

impl std::ops::AddAssign for Counts {
    fn add_assign(&mut self, other: Self) {
        self.rows += other.rows;
        self.labelled_rows += other.labelled_rows;
        self.positive_rows += other.positive_rows;
    }
}

/// One source of one field.
#[derive(Clone, Default, Serialize, Deserialize)]
struct Cell {
    source: u32,
    lasting: bool,
    /// The open step's readings.
    count: u32,
    sum: f64,
    lost_digits: f64,
    any_on: bool,
    /// The latest value, or NaN, with its time and the others of that time.
    last: f64,
    time: Time,
    others: Vec<f64>,
    meter: Meter,
}

/// Turns a counter's totals into increases.
#[derive(Clone, Default, Serialize, Deserialize)]
struct Meter {
    total: Option<f64>,
    increase: f64,
    /// The total before a fall to zero that no other reading has followed yet.
    before_zero: Option<f64>,
}

#[derive(Default, Serialize, Deserialize)]
struct House {
    fields: Vec<Vec<Cell>>,
    heard: Time,
    counts: Counts,
}

#[derive(Default, Serialize, Deserialize)]
pub struct State {
    /// The first step that has not been sent.
    open: Option<Time>,
    /// The houses in which a reading may stand, and the others.
    awake: BTreeMap<Key, House>,
    asleep: BTreeMap<Key, House>,
}

impl State {
    /// What each house has sent.
    pub fn counts(&self) -> BTreeMap<&str, Counts> {
        self.awake.iter().chain(&self.asleep).map(|(key, house)| (key.as_str(), house.counts)).collect()
    }

    /// Keeps only the counts of the houses that `stay` does not name.
    pub fn forget(&mut self, stays: impl Fn(&Key) -> bool) {
        let houses = self.awake.iter_mut().chain(&mut self.asleep);
        houses.filter(|(key, _)| !stays(key)).for_each(|(_, house)| house.fields.clear());
    }

    /// The first step that has not been sent, once there has been a reading.
    pub fn open(&self) -> Option<Time> {
        self.open
    }

    /// Lets earlier steps be sent again.
    pub fn reopen(&mut self) {
        self.open = None;
    }
}

impl Meter {
    fn read(&mut self, total: f64) -> Option<f64> {
        let last = self.total.replace(total)?;
        let increase = match self.before_zero.take() {
            // A sensor that restarts may say 0 once, and then go on from where it was.
            Some(before) if total >= before && before > 100.0 * self.increase => total - before,
            before if total == 0.0 => {
                self.before_zero = before.or((last > 0.0).then_some(last));
                0.0
            }
            _ if total >= last => total - last,
            // As in Home Assistant, a fall by under a tenth is noise and no reset.
            _ if total >= 0.9 * last => {
                self.total = Some(last);
                0.0
            }
            _ => total,
        };
        self.increase = if increase > 0.0 { increase } else { self.increase };
        // Totals are decimals, so the last digits of their difference are only those of binary fractions.
        let scale = 10f64.powi(13 - total.abs().max(1.0).log10() as i32);
        Some((increase * scale).round() / scale)
    }
}

impl Cell {
    fn has(&self, time: Time, value: f64) -> bool {
        self.time == time && (self.last == value || self.others.contains(&value))
    }

    fn add(&mut self, kind: FieldKind, time: Time, sample: &Sample) {
        match self.time == time {
            true if self.others.len() < SAME_TIME => self.others.push(self.last),
            _ => self.others.clear(),
        }
        (self.last, self.time, self.lasting) = (sample.value, time, sample.lasting);
        let known = Some(sample.value).filter(|value| !value.is_nan());
        let Some(value) = known.and_then(|own| if kind == FieldKind::Counter { self.meter.read(own) } else { known })
        else {
            return;
        };
        // Compensated summation, so that a mean equals pandas' to the last bit.
        let corrected = value - self.lost_digits;
        let sum = self.sum + corrected;
        (self.lost_digits, self.sum) = ((sum - self.sum) - corrected, sum);
        self.count += 1;
        self.any_on |= value != 0.0;
    }
}

impl Steps {
    /// A reading stands for `hold` after its step, and one that says "present" for at most `presence_hold`.
    pub fn new(stream: &Stream, hold: Span, presence_hold: Span) -> Self {
        let kinds = stream.fields.iter().map(|(_, kind)| *kind).chain([stream.label_kind]).collect();
        let target = stream.target.clone();
        Self { step: stream.step, kinds, target, hold, presence_hold: presence_hold.min(hold), silence: Span::FOREVER }
    }

    /// One source's value in the step that starts at `step`.
    fn close_cell(&self, at: usize, cell: &mut Cell, step: Time) -> Option<f64> {
        let Cell { count, sum, any_on, last, .. } = *cell;
        (cell.count, cell.sum, cell.lost_digits, cell.any_on) = (0, 0.0, 0.0, false);
        let is_presence = at + 1 == self.kinds.len() && self.kinds[at] == FieldKind::Flag && last != 0.0;
        let hold = if is_presence { self.presence_hold } else { self.hold };
        match self.kinds[at] {
            FieldKind::Flag if count > 0 => Some(any_on.into()),
            FieldKind::Reading | FieldKind::Context if count > 0 => Some(sum / f64::from(count)),
            FieldKind::Counter | FieldKind::Amount if count > 0 => Some(sum),
            _ if last.is_nan() || (!cell.lasting && step - cell.time.floor(self.step) > hold) => None,
            FieldKind::Amount => None,
            FieldKind::Counter => (cell.time < step).then_some(0.0),
            _ => Some(last),
        }
    }

    /// A house's row, or nothing if no reading stands.
    fn row(&self, house: &mut House, step: Time) -> Option<Vec<Value>> {
        let cell = |(at, sources): (usize, &mut Vec<Cell>)| {
            let values = sources.iter_mut().filter_map(|cell| self.close_cell(at, cell, step));
            let (count, sum, largest) =
                values.fold((0, -0.0, 0.0), |(count, sum, largest), x| (count + 1, sum + x, x.abs().max(largest)));
            match self.kinds[at] {
                _ if count == 0 => Value::Null,
                FieldKind::Flag => Value::Flag(largest != 0.0),
                FieldKind::Class => self.target.cell(Some(largest)),
                FieldKind::Reading | FieldKind::Context => Value::Number(sum / f64::from(count)),
                FieldKind::Counter | FieldKind::Amount => Value::Number(sum),
            }
        };
        let values: Vec<_> = house.fields.iter_mut().enumerate().map(cell).collect();
        (step - house.heard <= self.silence && !values.iter().all(Value::is_null)).then_some(values)
    }

    /// Sends the rows of the open step on outlet 0, and returns false instead if that does not start before `end`.
    pub fn close_next(&self, state: &mut State, end: Time, out: &mut Output) -> bool {
        let Some(step) = state.open.filter(|open| *open < end) else { return false };
        let falls_asleep = |key: &Key, house: &mut House| {
            // A counter's first reading gives no row, but it stands.
            let Some(values) = self.row(house, step) else { return house.heard < step };
            house.counts.add(&values);
            out.send(0, Record::new(key.clone(), step, values));
            false
        };
        state.asleep.extend(state.awake.extract_if(.., falls_asleep));
        state.open = Some(if state.awake.is_empty() { end } else { step + self.step });
        true
    }

    /// Sends the rows of all steps that start before `end`, which must itself be the start of one.
    pub fn close(&self, state: &mut State, end: Time, out: &mut Output) {
        while self.close_next(state, end, out) {}
    }

    /// Takes a reading, which must be no earlier than the open step. One with no samples shows that the house is alive.
    pub fn add(&self, state: &mut State, key: &Key, time: Time, samples: &[Sample], out: &mut Output) {
        if state.open.is_none_or(|open| time >= open + self.step) {
            self.close(state, time.floor(self.step), out);
            state.open = Some(time.floor(self.step));
        }
        let house = match state.awake.get_mut(key) {
            Some(house) => house,
            None => state.awake.entry(key.clone()).or_insert(state.asleep.remove(key).unwrap_or_default()),
        };
        house.fields.resize(self.kinds.len(), Vec::new());
        let is_known = |sample: &Sample| {
            let mut cells = house.fields[usize::from(sample.field)].iter();
            cells.any(|cell| cell.source == sample.source && cell.has(time, sample.value))
        };
        if std::mem::replace(&mut house.heard, time) == time && samples.iter().all(is_known) {
            return;
        }
        for sample in samples {
            let cells = &mut house.fields[usize::from(sample.field)];
            let at = cells.iter().position(|cell| cell.source == sample.source).unwrap_or_else(|| {
                if cells.len() == MAX_SOURCES {
                    cells.remove((0..MAX_SOURCES).min_by_key(|at| cells[*at].time).unwrap_or(0));
                }
                cells.push(Cell { source: sample.source, time: Time::START, ..Cell::default() });
                cells.len() - 1
            });
            cells[at].add(self.kinds[usize::from(sample.field)], time, sample);
        }
    }

    /// Sends the rows of the last reading's step. Nothing is held past the end of a log.
    pub fn finish(&self, state: &mut State, out: &mut Output) {
        if let Some(open) = state.open {
            self.close(state, open + self.step, out);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::{minute, row, stream};

    /// From (second, field, source, value). The state is saved and restored before each.
    fn rows_of(stream: &Stream, readings: &[(i64, u16, u32, f64)]) -> Vec<Record> {
        let (steps, mut state) = (Steps::new(stream, Span::minutes(3), Span::minutes(1)), State::default());
        let mut out = Output::default();
        for &(second, field, source, value) in readings {
            state = postcard::from_bytes(&postcard::to_vec(&state).unwrap()).unwrap();
            let sample = Sample { field, source, value, lasting: source == 9 };
            steps.add(&mut state, &"a".into(), Time(0) + Span::seconds(second), &[sample], &mut out);
        }
        steps.finish(&mut state, &mut out);
        out.records.into_iter().map(|(_, row)| row).collect()
    }

    fn column(kind: FieldKind, field: u16, readings: &[(i64, u32, f64)]) -> Vec<(i64, f64)> {
        let stream = Stream { fields: vec![("x".into(), kind)], ..stream() };
        let readings: Vec<_> = readings.iter().map(|&(second, source, value)| (second, field, source, value)).collect();
        let cell = |row: Record| Some((row.time.0 / 60_000_000, row.values[usize::from(field)].number()?));
        rows_of(&stream, &readings).into_iter().filter_map(cell).collect()
    }

    #[test]
    fn a_step_holds_the_mean_and_any_flag_and_later_steps_the_last_reading() {
        let readings = [(5, 0, 0, 20.0), (5, 1, 0, 1.0), (50, 0, 0, 21.0), (50, 1, 0, 0.0), (70, 2, 0, f64::NAN)];
        let expected = [row("a", 0, [Some(20.5), Some(1.0), None]), row("a", 1, [Some(21.0), Some(0.0), None])];
        assert_eq!(rows_of(&stream(), &readings), expected);
    }

    #[test]
    fn presence_expires_before_other_readings_and_an_outage_has_no_rows() {
        let rows = rows_of(&stream(), &[(0, 0, 0, 20.0), (0, 2, 0, 1.0), (4_000_000_020, 2, 0, 0.0)]);
        let labels: Vec<_> = rows.iter().map(|row| (row.time, row.values[2].flag())).collect();
        let expected = [(0, Some(true)), (1, Some(true)), (2, None), (3, None), (66_666_667, Some(false))];
        assert_eq!(labels, expected.map(|(at, label)| (minute(at), label)));
    }

    #[test]
    fn a_repeated_message_counts_once() {
        assert_eq!(column(FieldKind::Amount, 0, &[(1, 0, 20.0), (1, 0, 23.0), (1, 0, 20.0)]), [(0, 43.0)]);
    }

    #[test]
    fn each_sensor_counts_once_and_one_that_sees_nobody_does_not_silence_another() {
        assert_eq!(column(FieldKind::Reading, 0, &[(0, 1, 10.0), (1, 1, 12.0), (2, 2, 21.0)]), [(0, 16.0)]);
        let motion = column(FieldKind::Flag, 1, &[(0, 9, 1.0), (70, 2, 0.0), (310, 9, f64::NAN), (320, 2, 0.0)]);
        assert_eq!(motion, [(0, 1.0), (1, 1.0), (2, 1.0), (3, 1.0), (4, 1.0), (5, 0.0)]);
    }

    #[test]
    fn a_counter_gives_its_increases_through_resets_noise_and_a_stray_zero() {
        let totals = [28477.6, 28478.1, 0.0, 28478.4, 28478.3, 28478.9, 0.2, 0.7, 0.0, 0.9];
        let readings: Vec<_> = (0..).zip(totals).map(|(at, total)| (60 * at, 0, total)).collect();
        let increases: Vec<_> = column(FieldKind::Counter, 0, &readings).into_iter().map(|(_, x)| x).collect();
        assert_eq!(increases, [0.5, 0.0, 0.3, 0.0, 0.5, 0.2, 0.5, 0.0, 0.9]);
    }
}
