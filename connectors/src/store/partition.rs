//! The folders into which files are sorted by time. They are named as Hive names them, in UTC.

use std::ops::Range;

use flow::{Span, Time};
use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub(super) enum Partition {
    /// `date=2024-01-31`
    #[default]
    Day,
    /// `date=2024-01-31/hour=14`
    Hour,
}

impl Partition {
    /// The length of one, and the format of its folder.
    fn shape(self) -> (Span, &'static str) {
        match self {
            Self::Day => (Span::days(1), "date=%F"),
            Self::Hour => (Span::hours(1), "date=%F/hour=%H"),
        }
    }

    pub fn start(self, time: Time) -> Time {
        time.floor(self.shape().0)
    }

    pub fn folder(self, time: Time) -> String {
        time.timestamp().strftime(self.shape().1).to_string()
    }
}

/// The times that a file can hold, going by its folders.
pub(super) fn span_of(name: &str) -> Range<Time> {
    let value = |key| name.split('/').find_map(|part| part.strip_prefix(key));
    let Some(day) = value("date=").and_then(|day| format!("{day}T00:00Z").parse::<Timestamp>().ok()) else {
        return Time::START..Time::END;
    };
    let hours = value("hour=")
        .and_then(|hour| hour.parse::<u8>().ok())
        .map_or([0, 24], |hour| [0, 1].map(|more| i64::from(hour) + more));
    Time::from(day) + Span::hours(hours[0])..Time::from(day) + Span::hours(hours[1])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_folder_covers_exactly_the_times_that_go_into_it() {
        for partition in [Partition::Day, Partition::Hour] {
            for time in [-1, 0, 1_706_745_599_999_999, 1_706_745_600_000_000].map(Time) {
                let start = partition.start(time);
                assert_eq!(
                    span_of(&format!("a/{}/b.jsonl", partition.folder(time))),
                    start..start + partition.shape().0
                );
            }
        }
        assert_eq!(span_of("date=soon/a.csv"), Time::START..Time::END);
    }
}
