//! Fills missing fields and short gaps from the past, and marks what it filled. It never fills a label.

use std::collections::BTreeMap;

use flow::plan::{Draft, Kind, Member, Opening, Port, Spot};
use flow::{Column, Error, Key, Operator, Output, Record, Replica, Span, Spread, Stage, Time, Type, Value, state_of};
use serde::{Deserialize, Serialize};

use crate::stream::Stream;

pub const KIND: Kind = Kind::new::<Settings>("filler", plan, open).reads(&["rows"]);

/// Fills missing fields and short gaps from the past only, and marks what it filled. It never fills a label.
#[derive(Serialize, Deserialize, schemars::JsonSchema)]
#[serde(default, deny_unknown_fields)]
struct Settings {
    /// For how long after a house's last measured row its missing rows are made up.
    gap: Span,
    /// The oldest value that may stand in for a missing one.
    reach: Span,
}

impl Default for Settings {
    fn default() -> Self {
        Self { gap: Span::minutes(5), reach: Span::hours(6) }
    }
}

fn plan(draft: &mut Draft) -> Option<Vec<Member>> {
    let settings: Settings = draft.settings()?;
    draft.require(settings.gap <= settings.reach.min(Span::days(1)), "gap", "at most `reach`, and at most a day");
    let (schema, stream): (_, Stream) = draft.only("rows")?;
    if schema.columns.len() > stream.fields.len() + 1 {
        draft.problem(Spot::Value(&["inputs"]), "these rows have been filled already", "");
    }
    let basis = stream.basis();
    let mut schema = stream.through(KIND.name, &settings).rows();
    schema.columns.push(Column { name: "filled".into(), holds: Type::Bytes });
    Some(vec![Member::new(&settings, [Port::new("rows", schema)]).based_on(basis).spread(Spread::Steps)])
}

fn open(opening: &Opening) -> Result<Operator, Error> {
    let stream: Stream = opening.about("rows")?;
    Ok(Operator::stage(Filler { settings: opening.settings()?, step: stream.step, fields: stream.fields.len() }))
}

/// Whether a row's field was filled. After the label comes one byte per field, or null if none was.
pub(crate) fn was_filled(row: &[Value], fields: usize, field: usize) -> bool {
    matches!(row.get(fields + 1), Some(Value::Bytes(marks)) if marks.get(field) == Some(&1))
}

struct Filler {
    settings: Settings,
    step: Span,
    fields: usize,
}

#[derive(Default, Serialize, Deserialize)]
struct House {
    /// Each field's last measured value, and its time.
    known: Vec<Option<(Value, Time)>>,
    /// The step after its latest row.
    next: Time,
    /// The last step for which a row may be made up.
    limit: Option<Time>,
}

#[derive(Default, Serialize, Deserialize)]
struct State {
    houses: BTreeMap<Key, House>,
    /// No row is owed before this.
    owed: Option<Time>,
}

impl House {
    fn owed(&self) -> Option<Time> {
        self.limit.filter(|limit| self.next <= *limit).map(|_| self.next)
    }
}

impl Filler {
    fn fill(&self, house: &mut House, mut row: Record, out: &mut Output) {
        house.known.resize(self.fields, None);
        let mut marks = Vec::new();
        for (at, (cell, known)) in row.values.iter_mut().zip(&mut house.known).enumerate() {
            match known {
                _ if !cell.is_null() => {
                    *known = Some((cell.clone(), row.time));
                    house.limit = Some(row.time + self.settings.gap);
                }
                Some((value, since)) if row.time - *since <= self.settings.reach => {
                    *cell = value.clone();
                    marks.resize(self.fields, 0);
                    marks[at] = 1;
                }
                _ => {}
            }
        }
        house.next = row.time + self.step;
        row.values.push(if marks.is_empty() { Value::Null } else { Value::Bytes(marks.into()) });
        out.send(0, row);
    }
}

impl Stage for Filler {
    type State = State;

    /// Only a later row shows that a step has passed and the data has not ended.
    fn pass(&self, state: &mut State, now: Time, out: &mut Output) {
        while let Some(time) = state.owed.filter(|owed| *owed < now) {
            for (key, house) in state.houses.iter_mut().filter(|(_, house)| house.owed() == Some(time)) {
                self.fill(house, Record::new(key.clone(), time, vec![Value::Null; self.fields + 1]), out);
            }
            state.owed = state.houses.values().filter_map(House::owed).min();
        }
    }

    fn record(&self, state: &mut State, _: usize, row: Record, out: &mut Output) -> Result<(), Error> {
        self.pass(state, row.time, out);
        let house = state_of(&mut state.houses, &row.key);
        self.fill(house, row, out);
        state.owed = state.owed.into_iter().chain(house.owed()).min();
        Ok(())
    }

    fn adopt(&self, state: &mut State, other: State, replica: &Replica) -> Result<(), Error> {
        state.houses.extend(other.houses.into_iter().filter(|(key, _)| replica.owns(key)));
        state.owed = state.houses.values().filter_map(House::owed).min();
        Ok(())
    }

    fn watermark(&self, state: &mut State, time: Time, _: &mut Output) -> Result<Time, Error> {
        Ok(state.owed.filter(|_| time != Time::END).map_or(time, |owed| owed.min(time)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::{conform, minute, row};

    fn filled(rows: Vec<Record>) -> Vec<Record> {
        let settings = Settings { gap: Span::minutes(2), reach: Span::minutes(10) };
        let filler = Filler { settings, step: Span::minutes(1), fields: 2 };
        conform(&filler, rows.into_iter().map(|row| (0, row)).collect()).remove(0)
    }

    #[test]
    fn a_gap_is_filled_for_a_short_while_and_without_labels() {
        let rows =
            filled(vec![row("a", 0, [Some(20.0), None, Some(1.0)]), row("b", 1, [None; 3]), row("b", 9, [None; 3])]);
        let order: Vec<_> = rows.iter().map(|row| (row.key.as_str(), row.time)).collect();
        assert_eq!(order, [("a", 0), ("b", 1), ("a", 1), ("a", 2), ("b", 9)].map(|(house, at)| (house, minute(at))));
        assert_eq!(rows[3].values, [Value::Number(20.0), Value::Null, Value::Null, Value::Bytes([1, 0].into())]);
    }

    #[test]
    fn a_field_is_filled_only_from_the_recent_past() {
        let doors = [10, 11].map(|at| row("a", at, [None, Some(0.0), None]));
        let rows = filled([row("a", 0, [Some(20.0), None, None])].into_iter().chain(doors).collect());
        let cell = |at: usize| (rows[at].values[0].number(), was_filled(&rows[at].values, 2, 0));
        assert_eq!([cell(0), cell(3), cell(4)], [(Some(20.0), false), (Some(20.0), true), (None, false)]);
        assert!(rows[0].values[1].is_null(), "nothing comes from the future");
    }

    #[test]
    fn a_row_with_only_a_label_prolongs_nothing() {
        let rows =
            [row("a", 0, [Some(20.0), None, None]), row("a", 2, [None, None, Some(1.0)]), row("a", 8, [None; 3])];
        assert_eq!(filled(rows.into()).iter().map(|row| row.time).collect::<Vec<_>>(), [0, 1, 2, 8].map(minute));
    }
}
