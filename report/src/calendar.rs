//! One house's predictions by local day and hour, their calibration, and its gaps.

use std::collections::BTreeMap;

use flow::{Span, Time};
use models::Target;

use crate::tally::of_day;

/// Silence for longer than this is a gap.
const GAP: Span = Span::hours(1);

/// A number of rows, and the sum of their labels or predictions.
pub type Sum = [f32; 2];

#[derive(Clone, Copy, Default)]
pub struct Hour {
    pub labels: Sum,
    pub predictions: Sum,
}

#[derive(Default)]
pub struct Calendar {
    /// By days since 1970.
    pub days: BTreeMap<i64, [Hour; 24]>,
    /// For each tenth of probability: the rows, the sum of their probabilities, and those that bore them out.
    pub calibration: [[f64; 3]; 10],
    /// When each gap began, and its length.
    pub gaps: Vec<(Time, Span)>,
    latest: Option<Time>,
}

impl Calendar {
    /// Takes a row that is about `time`, with its probability and answer if a model served it.
    pub fn add(
        &mut self,
        target: Target,
        time: Time,
        minute_of_week: u16,
        served: Option<(f32, f64)>,
        label: Option<f64>,
        step: Span,
    ) {
        let silence = self.latest.replace(time).map(|latest| (latest + step, time - (latest + step)));
        self.gaps.extend(silence.filter(|(_, length)| *length > GAP));
        // The local day is the one whose weekday is given, of the three that it can be.
        let (day, weekday) = (time.0.div_euclid(Span::days(1).0), i64::from(minute_of_week / 1440));
        let day = day + (weekday - (day + 3) + 1).rem_euclid(7) - 1;
        let hour = &mut of_day(&mut self.days, day)[usize::from(minute_of_week) / 60 % 24];
        let add =
            |[rows, sum]: Sum, value: Option<f64>| value.map_or([rows, sum], |value| [rows + 1.0, sum + value as f32]);
        (hour.labels, hour.predictions) =
            (add(hour.labels, label), add(hour.predictions, served.map(|served| served.1)));
        if let Some(((probability, predicted), label)) = served.zip(label) {
            let is_borne_out = label == if target == Target::Binary { 1.0 } else { predicted };
            let [rows, sum, present] = &mut self.calibration[((10.0 * probability) as usize).min(9)];
            (*rows, *sum, *present) = (*rows + 1.0, *sum + f64::from(probability), *present + f64::from(is_borne_out));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_row_falls_on_its_local_day_and_a_long_silence_is_a_gap() {
        let (mut calendar, step) = (Calendar::default(), Span::minutes(1));
        // Thursday at 23:00 UTC is Friday at 12:00 in Auckland, and 01:00 on Sunday is Saturday evening in New York.
        calendar.add(Target::Binary, Time(0) + Span::hours(23), 4 * 1440 + 720, None, Some(1.0), step);
        calendar.add(Target::Binary, Time(0) + Span::hours(73), 5 * 1440 + 1200, Some((1.0, 1.0)), Some(0.0), step);
        assert_eq!((calendar.days[&1][12].labels, calendar.days[&2][20].predictions), ([1.0; 2], [1.0; 2]));
        assert_eq!((calendar.gaps[0].1, calendar.calibration[9]), (Span::minutes(2999), [1.0, 1.0, 0.0]));
    }
}
