//! Turns one house's readings into one row per step.
//!
//! A reading has the columns of a row, with null for what it does not mention. One that mentions nothing
//! still shows that the house's log had not ended.

use flow::{Error, Key, Output, Record, Span, Stage, Time, Value};
use serde::{Deserialize, Serialize};

use crate::{FieldKind, Stream};

/// Repeats are looked for among this many readings with the same time.
const SAME_TIME: usize = 64;

pub struct Gateway {
    house: Key,
    step: Span,
    /// The fields' kinds, then the label's.
    kinds: Vec<FieldKind>,
    hold: Span,
    presence_hold: Span,
}

/// What a gateway has sent.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Counts {
    pub rows: u64,
    pub labelled_rows: u64,
    pub positive_rows: u64,
}

impl std::ops::AddAssign for Counts {
    fn add_assign(&mut self, other: Self) {
        self.rows += other.rows;
        self.labelled_rows += other.labelled_rows;
        self.positive_rows += other.positive_rows;
    }
}

#[derive(Clone, Default, Serialize, Deserialize)]
struct Cell {
    /// The open step's readings.
    count: u32,
    sum: f64,
    lost_digits: f64,
    any_on: bool,
    /// The latest reading, and its step.
    last: Option<(f64, Time)>,
}

#[derive(Default, Serialize, Deserialize)]
pub struct State {
    /// The first step that has not been sent.
    open: Option<Time>,
    cells: Vec<Cell>,
    latest: Vec<Record>,
    pub counts: Counts,
}

impl State {
    /// Only the counts.
    pub fn emptied(self) -> Self {
        Self { counts: self.counts, ..Self::default() }
    }
}

impl Cell {
    fn add(&mut self, value: f64, step: Time) {
        // Compensated summation, so that a mean equals pandas' to the last bit.
        let corrected = value - self.lost_digits;
        let sum = self.sum + corrected;
        (self.lost_digits, self.sum) = ((sum - self.sum) - corrected, sum);
        self.count += 1;
        self.any_on |= value != 0.0;
        self.last = Some((value, step));
    }
}

impl Gateway {
    /// A reading stands for `hold` after its step, and one that says "present" for at most `presence_hold`.
    pub fn new(house: Key, stream: &Stream, hold: Span, presence_hold: Span) -> Self {
        let kinds = stream.fields.iter().map(|(_, kind)| *kind).chain([FieldKind::Flag]).collect();
        Self { house, step: stream.step, kinds, hold, presence_hold: presence_hold.min(hold) }
    }

    fn close_cell(&self, at: usize, cell: &mut Cell, step: Time) -> Value {
        let Cell { count, sum, any_on, last, .. } =
            std::mem::replace(cell, Cell { last: cell.last, ..Cell::default() });
        let Some((last, since)) = last else { return Value::Null };
        let is_presence = at + 1 == self.kinds.len() && last != 0.0;
        match self.kinds[at] {
            _ if step - since > if is_presence { self.presence_hold } else { self.hold } => Value::Null,
            FieldKind::Flag => Value::Flag(if count > 0 { any_on } else { last != 0.0 }),
            FieldKind::Reading | FieldKind::Context if count > 0 => Value::Number(sum / f64::from(count)),
            _ => Value::Number(last),
        }
    }

    /// Sends the rows of the steps before `end`.
    fn close(&self, state: &mut State, end: Time, out: &mut Output) {
        while let Some(time) = state.open.filter(|open| *open < end) {
            let values: Vec<_> =
                state.cells.iter_mut().enumerate().map(|(at, cell)| self.close_cell(at, cell, time)).collect();
            if values.iter().all(Value::is_null) {
                state.open = Some(end);
                return;
            }
            let label = values.last().and_then(Value::flag);
            state.counts.rows += 1;
            state.counts.labelled_rows += u64::from(label.is_some());
            state.counts.positive_rows += u64::from(label == Some(true));
            out.send(0, Record { key: self.house.clone(), time, values });
            state.open = Some(time + self.step);
        }
    }
}

impl Stage for Gateway {
    type State = State;

    fn record(&self, state: &mut State, _: usize, reading: Record, out: &mut Output) -> Result<(), Error> {
        state.latest.retain(|other| other.time == reading.time);
        if state.latest.contains(&reading) {
            return Ok(());
        }
        let step = reading.time.floor(self.step);
        self.close(state, step, out);
        state.open = Some(step);
        state.cells.resize(self.kinds.len(), Cell::default());
        for (cell, value) in state.cells.iter_mut().zip(&reading.values) {
            value.number().inspect(|number| cell.add(*number, step));
        }
        if state.latest.len() < SAME_TIME {
            state.latest.push(reading);
        }
        Ok(())
    }

    fn watermark(&self, state: &mut State, time: Time, out: &mut Output) -> Result<Time, Error> {
        if time != Time::END {
            self.close(state, time.floor(self.step), out);
            return Ok(time.floor(self.step));
        }
        // Nothing is held past the end of the log.
        if let Some(last) = state.latest.first().map(|reading| reading.time.floor(self.step)) {
            self.close(state, last + self.step, out);
        }
        Ok(time)
    }

    fn figures(&self, state: &State) -> serde_json::Value {
        serde_json::json!({ self.house.as_str(): state.counts })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::{conform, minute, row, stream};

    fn rows(readings: &[(i64, [Option<f64>; 3])]) -> Vec<Record> {
        let gateway = Gateway::new("a".into(), &stream(), Span::minutes(3), Span::minutes(1));
        let reading =
            |(second, cells): &(i64, _)| Record { time: Time(0) + Span::seconds(*second), ..row("a", 0, *cells) };
        conform(&gateway, readings.iter().map(|cells| (0, reading(cells))).collect()).remove(0)
    }

    #[test]
    fn a_step_holds_the_mean_and_any_flag_and_later_steps_the_last_reading() {
        let rows = rows(&[(5, [Some(20.0), Some(1.0), None]), (50, [Some(21.0), Some(0.0), None]), (70, [None; 3])]);
        assert_eq!(rows, [row("a", 0, [Some(20.5), Some(1.0), None]), row("a", 1, [Some(21.0), Some(0.0), None])]);
    }

    #[test]
    fn presence_expires_before_other_readings_and_an_outage_has_no_rows() {
        let rows = rows(&[(0, [Some(20.0), None, Some(1.0)]), (4_000_000_020, [None, None, Some(0.0)])]);
        let labels: Vec<_> = rows.iter().map(|row| (row.time, row.values[2].flag())).collect();
        let expected = [(0, Some(true)), (1, Some(true)), (2, None), (3, None), (66_666_667, Some(false))];
        assert_eq!(labels, expected.map(|(at, label)| (minute(at), label)));
    }

    #[test]
    fn a_repeated_message_counts_once() {
        let (first, second) = ((1, [Some(20.0), None, None]), (1, [Some(23.0), None, None]));
        assert_eq!(rows(&[first, second, first]), [row("a", 0, [Some(21.5), None, None])]);
    }
}
