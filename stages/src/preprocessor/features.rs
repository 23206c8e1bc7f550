//! Causal features, each updated in constant time and memory.

use std::f64::consts::TAU;

use flow::{Span, Time};
use serde::{Deserialize, Serialize};

use crate::FieldKind;

const DAY: u16 = 24 * 60;
/// Something that last happened earlier than this counts as having happened this long ago.
const LONG_AGO: Span = Span::days(1);
pub const CLOCK_NAMES: [&str; 5] = ["hour", "hour.sin", "hour.cos", "weekday", "weekend"];

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Make {
    /// The field itself.
    Value,
    /// The last value that was measured, however long ago.
    Latest,
    /// The value less its recent mean.
    Departure,
    /// The recent standard deviation.
    Spread,
    /// How far the value has recently moved, up and down.
    Activity,
    /// How often it has recently moved.
    Moves,
    /// How long ago it last moved.
    SinceMove,
    /// How long ago it last rose.
    SinceRise,
    /// The local hour and weekday.
    Clock,
}

impl Make {
    pub fn has_window(self) -> bool {
        matches!(self, Self::Departure | Self::Spread | Self::Activity | Self::Moves)
    }
}

/// One feature of one column.
pub struct Feature {
    pub column: usize,
    pub make: Make,
    /// The past fades by a factor of e in this time.
    pub over: Span,
    /// How much of it is left after one step.
    pub left_after_step: f64,
}

/// What is known of a column.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct Track {
    last: Option<(f64, Time)>,
    moved: Option<Time>,
    rose: Option<Time>,
}

/// A column in the present row.
#[derive(Clone, Copy)]
pub struct Observation {
    /// Measured or filled.
    value: Option<f64>,
    /// The measured value, and how long ago the one before it was.
    measured: Option<(f64, Option<Span>)>,
    movement: f64,
    since_move: Span,
    since_rise: Span,
}

impl Track {
    pub fn observe(&mut self, kind: FieldKind, time: Time, value: Option<f64>, is_filled: bool) -> Observation {
        let measured = value.filter(|_| !is_filled);
        let change = measured.zip(self.last).map_or(0.0, |(now, (before, _))| now - before);
        let is_amount = matches!(kind, FieldKind::Counter | FieldKind::Amount);
        let movement = if is_amount { measured.unwrap_or(0.0) } else { change }.abs();
        let silence = self.last.map(|(_, since)| time - since);
        self.last = measured.map(|value| (value, time)).or(self.last);
        self.moved = (movement > 0.0).then_some(time).or(self.moved);
        self.rose = (change > 0.0).then_some(time).or(self.rose);
        let since = |event: Option<Time>| event.map_or(LONG_AGO, |event| LONG_AGO.min(time - event));
        let (since_move, since_rise) = (since(self.moved), since(self.rose));
        Observation { value, measured: measured.map(|value| (value, silence)), movement, since_move, since_rise }
    }
}

impl Feature {
    /// Updates the feature's `memory` with a row that comes `elapsed` after the one before, and gives its value.
    pub fn next(&self, memory: &mut [f64; 2], seen: &Observation, elapsed: Span, step: Span) -> Option<f64> {
        let left = |after: Span| if after == step { self.left_after_step } else { (-after.per(self.over)).exp() };
        // Roots and logarithms tame the long tails that would mislead models which measure distances.
        let log_minutes = |span: Span| span.per(Span::minutes(1)).ln_1p();
        match self.make {
            Make::Value | Make::Clock => seen.value,
            Make::Latest => {
                seen.measured.inspect(|(value, _)| *memory = [*value, 1.0]);
                (memory[1] > 0.0).then_some(memory[0])
            }
            Make::SinceMove => Some(log_minutes(seen.since_move)),
            Make::SinceRise => Some(log_minutes(seen.since_rise)),
            Make::Activity | Make::Moves => {
                let added = if self.make == Make::Moves { f64::from(seen.movement > 0.0) } else { seen.movement };
                memory[0] = settle(memory[0] * left(elapsed) + added);
                Some(memory[0].sqrt())
            }
            Make::Departure | Make::Spread => {
                let (value, silence) = seen.measured?;
                let (left, [mean, variance]) = (silence.map_or(0.0, left), *memory);
                let departure = settle(left * (value - mean));
                *memory = [value - departure, settle(left * variance + (1.0 - left) * departure * (value - mean))];
                Some(if self.make == Make::Spread { memory[1].sqrt() } else { departure })
            }
        }
    }
}

/// Ends a fading number at zero, before it turns subnormal and slow. One that overflowed starts afresh too.
fn settle(number: f64) -> f64 {
    if (1e-20..1e100).contains(&number.abs()) { number } else { 0.0 }
}

/// The features in [`CLOCK_NAMES`]. The week starts on Monday.
pub fn clock(minute_of_week: u16) -> [f32; 5] {
    let (weekday, turn) = (minute_of_week / DAY, f64::from(minute_of_week % DAY) / f64::from(DAY));
    [24.0 * turn, (TAU * turn).sin(), (TAU * turn).cos(), weekday.into(), f64::from(weekday >= 5)].map(|x| x as f32)
}
