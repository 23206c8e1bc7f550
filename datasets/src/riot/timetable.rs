//! When each message of a stream is due.

use flow::{Span, Time};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Shape {
    /// It stays the same.
    #[default]
    Even,
    /// Half of the messages come in the first tenth of each period.
    Bursty,
    /// It is low at night, with peaks in the morning and the evening.
    Daily,
    /// The gaps are those of the file, scaled to the rate.
    Recorded,
}

const BURSTY: [f64; 10] = [9., 1., 1., 1., 1., 1., 1., 1., 1., 1.];
/// By hour. Their mean is 10.
const DAILY: [f64; 24] =
    [5., 3., 2., 2., 2., 4., 9., 15., 18., 14., 11., 10., 11., 10., 10., 11., 13., 17., 20., 16., 12., 10., 8., 7.];

pub struct Timetable {
    /// Shares of a period's messages, each with the share of its time that has passed by then, from (0, 0) to (1, 1).
    corners: Vec<(f64, f64)>,
    /// Those of one period.
    messages: f64,
    rate: f64,
}

fn stepwise(rates: &[f64]) -> Vec<(f64, f64)> {
    let total: f64 = rates.iter().sum();
    (0..=rates.len()).map(|at| (rates[..at].iter().sum::<f64>() / total, at as f64 / rates.len() as f64)).collect()
}

/// The gap from the last message to the next turn's first is the mean of those above zero.
fn recorded(times: &[Time]) -> Vec<(f64, f64)> {
    let (since, gaps) =
        (|time: &Time| (*time - times[0]).0 as f64, times.windows(2).filter(|two| two[0] < two[1]).count());
    let whole = times.last().map_or(0.0, since) * (gaps + 1) as f64 / gaps as f64;
    let corners = times.iter().enumerate().map(|(at, time)| (at as f64 / times.len() as f64, since(time) / whole));
    if gaps == 0 { stepwise(&[1.0]) } else { corners.chain([(1.0, 1.0)]).collect() }
}

impl Timetable {
    /// `times` are those of the recording, in order.
    pub fn new(shape: Shape, rate: f64, period: Option<Span>, times: &[Time]) -> Self {
        let within = |usual| rate * period.unwrap_or(usual).per(Span::seconds(1));
        let (corners, messages) = match shape {
            Shape::Even => (Vec::new(), 1.0),
            Shape::Bursty => (stepwise(&BURSTY), within(Span::seconds(1))),
            Shape::Daily => (stepwise(&DAILY), within(Span::days(1))),
            Shape::Recorded => (recorded(times), times.len() as f64),
        };
        Self { corners, messages, rate }
    }

    /// How long after the first message this one is due.
    pub fn offset(&self, number: u64) -> Span {
        let mut place = number as f64;
        if !self.corners.is_empty() {
            let rest = place % self.messages;
            let share = rest / self.messages;
            let next = self.corners.partition_point(|corner| corner.0 <= share).min(self.corners.len() - 1);
            let (from, to) = (self.corners[next - 1], self.corners[next]);
            place += self.messages * (from.1 + (to.1 - from.1) * (share - from.0) / (to.0 - from.0)) - rest;
        }
        Span((place * 1e6 / self.rate + 0.5) as i64)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The messages in each of `steps` equal parts of the third period.
    fn counts(shape: Shape, rate: f64, period: Span, steps: i64) -> Vec<usize> {
        let timetable = Timetable::new(shape, rate, Some(period), &[]);
        let offsets: Vec<_> = (0..100_000).map(|number| timetable.offset(number).0).collect();
        assert!(offsets.is_sorted());
        let before = |step| offsets.partition_point(|offset| *offset < 2 * period.0 + step * period.0 / steps);
        (0..steps).map(|step| before(step + 1) - before(step)).collect()
    }

    #[test]
    fn each_shape_keeps_the_mean_rate() {
        assert_eq!(counts(Shape::Even, 500.0, Span::seconds(1), 5), [100; 5]);
        assert_eq!(counts(Shape::Bursty, 9000.0, Span::seconds(2), 10), BURSTY.map(|rate| 1000 * rate as usize));
        assert_eq!(counts(Shape::Daily, 10_000.0, Span(2_400_000), 24), DAILY.map(|rate| 100 * rate as usize));
    }

    #[test]
    fn recorded_gaps_are_scaled_to_the_rate() {
        let offsets = |times: &[i64]| {
            let times: Vec<_> = times.iter().copied().map(Time).collect();
            [0, 1, 2, 3, 4, 6].map(|number| Timetable::new(Shape::Recorded, 1e5 / 3.0, None, &times).offset(number).0)
        };
        assert_eq!(offsets(&[5, 5, 6, 9]), [0, 0, 20, 80, 120, 140]);
        assert_eq!(offsets(&[7, 7]), [0, 30, 60, 90, 120, 180]);
    }
}
