//! Event time.

use std::fmt;
use std::ops::{Add, Sub};
use std::str::FromStr;
use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

/// Microseconds since 1970, UTC. Arithmetic saturates, so `START` and `END` stay what they are.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Time(pub i64);

impl Time {
    /// The watermark of a stream that has promised nothing yet.
    pub const START: Self = Self(i64::MIN);
    /// The watermark of a stream that has ended.
    pub const END: Self = Self(i64::MAX);

    /// The start of the step that holds this time. Steps are counted from 1970.
    #[inline]
    pub fn floor(self, step: Span) -> Self {
        Self(self.0.saturating_sub(self.0.rem_euclid(step.0)))
    }

    pub fn timestamp(self) -> Timestamp {
        Timestamp::from_microsecond(self.0).unwrap_or(if self.0 < 0 { Timestamp::MIN } else { Timestamp::MAX })
    }
}

impl From<Timestamp> for Time {
    fn from(timestamp: Timestamp) -> Self {
        Self(timestamp.as_microsecond())
    }
}

impl fmt::Display for Time {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.timestamp().fmt(f)
    }
}

impl Add<Span> for Time {
    type Output = Self;
    #[inline]
    fn add(self, span: Span) -> Self {
        Self(self.0.saturating_add(span.0))
    }
}

impl Sub<Span> for Time {
    type Output = Self;
    #[inline]
    fn sub(self, span: Span) -> Self {
        Self(self.0.saturating_sub(span.0))
    }
}

impl Sub for Time {
    type Output = Span;
    #[inline]
    fn sub(self, earlier: Self) -> Span {
        Span(self.0.saturating_sub(earlier.0))
    }
}

/// A length of event time in microseconds, written `"90s"`, `"30m"`, `"2h"` or `"7d"`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Span(pub i64);

impl Span {
    pub const ZERO: Self = Self(0);
    /// The longest that can be written, also as `"forever"`.
    pub const FOREVER: Self = Self::days(36_525);

    pub const fn seconds(count: i64) -> Self {
        Self(count * 1_000_000)
    }

    pub const fn minutes(count: i64) -> Self {
        Self::seconds(count * 60)
    }

    pub const fn hours(count: i64) -> Self {
        Self::minutes(count * 60)
    }

    pub const fn days(count: i64) -> Self {
        Self::hours(count * 24)
    }

    /// How many times `unit` fits into this span, fraction included.
    pub fn per(self, unit: Self) -> f64 {
        self.0 as f64 / unit.0 as f64
    }
}

impl FromStr for Span {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        if text == "forever" {
            return Ok(Self::FOREVER);
        }
        // The parser reads a capital M as months, which nobody who types "5M" here means.
        let parsed = humantime::parse_duration(&text.to_ascii_lowercase())
            .map_err(|_| format!("`{text}` is not a length of time such as \"30s\", \"5m\", \"2h\" or \"7d\""))?;
        let span = i64::try_from(parsed.as_micros()).ok().map(Self).filter(|span| *span <= Self::FOREVER);
        span.ok_or_else(|| format!("`{text}` is longer than 100 years"))
    }
}

impl fmt::Display for Span {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let units = [(Self::days(1), "d"), (Self::hours(1), "h"), (Self::minutes(1), "m"), (Self::seconds(1), "s")];
        match units.iter().find(|(unit, _)| self.0 % unit.0 == 0) {
            _ if *self == Self::FOREVER => f.write_str("forever"),
            Some((unit, name)) => write!(f, "{}{name}", self.0 / unit.0),
            None => humantime::format_duration(Duration::from_micros(self.0.unsigned_abs())).fmt(f),
        }
    }
}

impl schemars::JsonSchema for Span {
    fn schema_name() -> std::borrow::Cow<'static, str> {
        "Span".into()
    }

    fn inline_schema() -> bool {
        true
    }

    fn json_schema(_: &mut schemars::SchemaGenerator) -> schemars::Schema {
        schemars::json_schema!({ "type": "string", "title": "length of time" })
    }
}

impl Serialize for Span {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for Span {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Text;
        impl de::Visitor<'_> for Text {
            type Value = Span;
            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("a length of time such as \"5m\"")
            }
            fn visit_str<E: de::Error>(self, text: &str) -> Result<Span, E> {
                text.parse().map_err(E::custom)
            }
        }
        deserializer.deserialize_str(Text)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn spans_read_and_print_in_whole_units() {
        for (text, span, printed) in [
            ("1m", Span::minutes(1), "1m"),
            ("5M", Span::minutes(5), "5m"),
            ("1h 30min", Span::minutes(90), "90m"),
            ("24h", Span::days(1), "1d"),
            ("250ms", Span(250_000), "250ms"),
        ] {
            assert_eq!(text.parse(), Ok(span));
            assert_eq!(span.to_string(), printed);
        }
        assert!("5".parse::<Span>().is_err() && "-5m".parse::<Span>().is_err() && "900y".parse::<Span>().is_err());
    }

    #[test]
    fn a_time_before_1970_floors_downwards() {
        assert_eq!(Time(-1).floor(Span::minutes(1)), Time(-60_000_000));
    }
}
