//! The hour that clocks show twice when they go back.

use std::collections::{BTreeMap, BTreeSet};

use flow::{Span, Time};
use jiff::civil::Weekday;

use crate::stamp::civil;

const HOUR: Span = Span::hours(1);

/// Which way a file's times run.
#[derive(Clone, Copy, Default)]
pub(crate) struct Direction {
    last: Option<Time>,
    rises: i64,
}

impl Direction {
    pub fn see(&mut self, time: Time) {
        self.rises += self.last.replace(time).map_or(0, |last| time.cmp(&last) as i64);
    }

    pub fn add(&mut self, other: Self) {
        self.rises += other.rises;
    }

    /// Puts what was gathered in the file's order into the order in which it happened.
    pub fn oldest_first<T>(self, rows: &mut [T]) {
        if self.rises < 0 {
            rows.reverse();
        }
    }
}

fn after_jump(times: &[Time]) -> Option<Vec<bool>> {
    let mut jumps = (1..times.len()).filter(|at| times[*at] < times[at - 1]);
    let only = jumps.next().filter(|_| jumps.next().is_none())?;
    Some((0..times.len()).map(|at| at >= only).collect())
}

fn repeats(times: &[Time]) -> Option<Vec<bool>> {
    let mut seen = BTreeSet::new();
    Some(times.iter().map(|time| !seen.insert(time)).collect::<Vec<_>>()).filter(|repeats| repeats.contains(&true))
}

/// Whether each of these rows, given by its series and its time on the wall, is of the second pass. That begins where
/// a series' times jump back. Where a file interleaves the passes, it has the second row of each time.
pub(crate) fn second_pass(rows: &[(u64, Time)]) -> Vec<bool> {
    let mut second = vec![false; rows.len()];
    let mut groups = BTreeMap::<_, Vec<usize>>::new();
    for (at, (series, time)) in rows.iter().enumerate() {
        // A series with too few rows to show a jump goes by the jump of the whole file.
        for series in [None, Some(series)] {
            groups.entry((time.floor(Span::days(1)), series)).or_default().push(at);
        }
    }
    for ((_, series), members) in groups {
        let times: Vec<_> = members.iter().map(|at| rows[*at].1).collect();
        let found = after_jump(&times).or_else(|| series.and_then(|_| repeats(&times)));
        members.iter().zip(found.unwrap_or_default()).for_each(|(at, is_second)| second[*at] = is_second);
    }
    second
}

/// Notices a repeated hour in a file whose time zone is not known.
#[derive(Default)]
pub(crate) struct Nights {
    rows: Vec<(u64, Time)>,
    day: Option<(Time, bool)>,
}

impl Nights {
    pub fn see(&mut self, wall: Time, series: impl FnOnce() -> u64) {
        let day = wall.floor(Span::days(1));
        if self.day.is_none_or(|(known, _)| known != day) {
            let date = civil(day);
            let may_change = matches!((date.month(), date.day()), (10, 25..) | (11 | 4, ..=7));
            self.day = Some((day, may_change && date.weekday() == Weekday::Sunday));
        }
        if self.day == Some((day, true)) && wall - day < Span::hours(5) {
            self.rows.push((series(), wall));
        }
    }

    pub fn add(&mut self, later: Self) {
        self.rows.extend(later.rows);
    }

    /// The start of an hour that comes twice, while the other hours of its night come once.
    pub fn repeated(mut self, direction: Direction) -> Option<Time> {
        direction.oldest_first(&mut self.rows);
        let mut hours = BTreeMap::<_, Vec<Time>>::new();
        self.rows.iter().for_each(|(series, time)| hours.entry((time.floor(HOUR), series)).or_default().push(*time));
        let is_twice = |times: &[Time]| {
            let is_far = |pair: &[Time]| pair[0] - pair[1] >= Span::minutes(30);
            let is_double = times.iter().collect::<BTreeSet<_>>().len() * 2 == times.len();
            is_double || (times.len() > 3 && after_jump(times).is_some() && times.windows(2).any(is_far))
        };
        let mut twice: Vec<_> = hours.iter().filter(|(_, times)| is_twice(times)).map(|((hour, _), _)| *hour).collect();
        twice.dedup();
        let alone = twice.chunk_by(|a, b| *b - *a < Span::days(1)).filter(|night| night.len() == 1);
        alone
            .map(|night| night[0])
            .find(|hour| matches!((civil(*hour).month(), civil(*hour).hour()), (10, 1..=3) | (11, 1) | (4, 2)))
    }
}

/// The European zone in which this hour comes twice. Elsewhere, several zones share such an hour.
pub(crate) fn zone_of(hour: Time) -> Option<&'static str> {
    let zones = ["Europe/London", "Europe/Brussels", "Europe/Helsinki"];
    zones.get((civil(hour).hour() as usize).checked_sub(1)?).copied().filter(|_| civil(hour).month() == 10)
}

pub(crate) fn complaint(hour: Time) -> String {
    let (hour, example) = (civil(hour).strftime("%H:%M on %F"), zone_of(hour).unwrap_or("America/New_York"));
    format!("the hour from {hour} comes twice, so its times are local; set `timezone`, as in \"{example}\"")
}
