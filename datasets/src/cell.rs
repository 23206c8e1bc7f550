//! Numbers and times as people and their programs write them in a cell.

use std::borrow::Cow;

use flow::Time;
pub(crate) use flow::excerpt;
use jiff::fmt::temporal::Pieces;
use jiff::tz::TimeZone;

/// The characters that may separate cells, most usual first.
pub(crate) const SEPARATORS: [u8; 4] = [b',', b';', b'\t', b'|'];

const NO_VALUE: [&str; 9] = ["", "na", "n/a", "#n/a", "nan", "null", "none", "-", "?"];
const ON: [&str; 3] = ["true", "yes", "on"];
const OFF: [&str; 3] = ["false", "no", "off"];

/// This many bytes at the start of a file show how it is written.
pub(crate) const SAMPLE: u64 = 1 << 20;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Decimal {
    Point,
    /// Thousands may then be grouped by points or spaces.
    Comma,
}

impl Decimal {
    /// Programs that write decimal commas separate their cells with something else.
    pub fn of(sample: &[u8], separator: u8) -> Self {
        let is_mark = |at: &[u8]| at[0].is_ascii_digit() && at[1] == b',' && at[2].is_ascii_digit();
        if separator == b';' && sample.windows(3).any(is_mark) { Self::Comma } else { Self::Point }
    }
}

fn with_point(text: &str) -> String {
    let (whole, fraction) = text.split_at(text.find(',').unwrap_or(text.len()));
    let groups: Vec<_> = whole.split(|letter: char| letter == '.' || letter.is_whitespace()).collect();
    let leads = groups[0].parse::<i16>().is_ok_and(|first| (1..1000).contains(&first.unsigned_abs()));
    let is_grouped = leads && groups[1..].iter().all(|group| group.len() == 3);
    (if is_grouped { groups.concat() } else { whole.into() }) + &fraction.replace(',', ".")
}

/// The number in a cell, or `None` if it says that there is none.
pub(crate) fn number(text: &str, decimal: Decimal) -> Result<Option<f64>, String> {
    let text = text.trim();
    let signed = text.strip_prefix('−').map_or(Cow::Borrowed(text), |rest| format!("-{rest}").into());
    let plain = if decimal == Decimal::Comma { with_point(&signed).into() } else { signed };
    let is = |words: &[&str]| words.iter().any(|word| word.eq_ignore_ascii_case(text));
    match plain.parse::<f64>() {
        // Models compute in single precision.
        Ok(number) if (number as f32).is_finite() => Ok(Some(number)),
        _ if is(&NO_VALUE) => Ok(None),
        _ if is(&ON) => Ok(Some(1.0)),
        _ if is(&OFF) => Ok(Some(0.0)),
        _ => Err(format!("`{}` is not a plain number such as 1234.5", excerpt(text, 40))),
    }
}

/// A time with the year first. Without an offset, it is a time in `zone`.
pub fn time(text: &str, zone: &TimeZone) -> Result<Time, String> {
    let text = text.trim();
    let iso = if text.get(4..5) == Some("/") { Cow::Owned(text.replacen('/', "-", 2)) } else { Cow::Borrowed(text) };
    let read = || {
        let pieces = Pieces::parse(iso.as_ref()).ok()?;
        let civil = pieces.date().to_datetime(pieces.time().unwrap_or_default());
        pieces.to_numeric_offset().map_or_else(|| zone.to_timestamp(civil), |offset| offset.to_timestamp(civil)).ok()
    };
    read().map(Time::from).ok_or_else(|| format!("`{}` is not a time such as 2024-01-31 14:05:00", excerpt(text, 40)))
}

/// Whether a heading has this name, whatever its case and the spaces around it.
pub(crate) fn is_named(heading: &str, name: &str) -> bool {
    heading.trim().eq_ignore_ascii_case(name.trim())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_comma_is_a_decimal_mark_only_between_semicolons() {
        let [comma, point, between_commas] = [("1;2,5", b';'), ("1;2.5", b';'), ("1,2", b',')]
            .map(|(sample, separator)| Decimal::of(sample.as_bytes(), separator));
        for (text, value) in
            [(" 1,25 ", 1.25), ("1.001", 1001.0), ("−1\u{a0}009,5", -1009.5), ("0.005", 0.005), ("1.5", 1.5)]
        {
            assert_eq!(number(text, comma), Ok(Some(value)), "{text}");
        }
        assert_eq!(["1.001", "N/A", "TRUE"].map(|text| number(text, point)), [Some(1.001), None, Some(1.0)].map(Ok));
        assert!(["1,250", "inf", "1e39", "12 C"].iter().all(|text| number(text, between_commas).is_err()));
    }

    #[test]
    fn a_time_is_local_unless_it_has_an_offset_and_never_guessed() {
        let lisbon = TimeZone::get("Europe/Lisbon").unwrap();
        for text in ["2019-07-10 11:00:00+00:00", "2019-07-10T11:00Z", "2019/07/10 12:00:00", "2019-07-10 13:00+02"] {
            assert_eq!(time(text, &lisbon).unwrap().to_string(), "2019-07-10T11:00:00Z", "{text}");
        }
        assert!(time("01/02/2024 10:00", &lisbon).is_err());
    }
}
