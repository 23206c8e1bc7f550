//! Times as people and their programs write them in a cell.

use flow::{Span, Time, excerpt};
use jiff::civil::{Date, DateTime};
use jiff::tz::{AmbiguousOffset, Offset, TimeZone};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::cell::is_among;

const MONTHS: &str = "january february march april may june july august september october november december";
const WEEKDAYS: &str = "monday tuesday wednesday thursday friday saturday sunday";
/// Abbreviations that mean one offset only, in hours. Others, such as CST and IST, must be those of `timezone`.
const OFFSETS: [(&str, i32); 11] = [
    ("z utc gmt wet", 0),
    ("cet mez west bst", 1),
    ("cest mesz eet", 2),
    ("eest msk", 3),
    ("jst kst", 9),
    ("aest", 10),
    ("aedt", 11),
    ("edt", -4),
    ("est", -5),
    ("mdt", -6),
    ("pdt", -7),
];
/// A number is a count from 1970 if some unit puts it between 1980 and 2100.
const EPOCH_SECONDS: std::ops::Range<i128> = 315_532_800..4_102_444_800;

/// Which comes first in a date such as 01/02/2024.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Dates {
    DayFirst,
    MonthFirst,
}

/// A time as it is written.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Stamp<'a> {
    Exact(Time),
    /// What a clock on the wall showed, as if that were UTC, and any abbreviation of its zone.
    Wall(Time, &'a str),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Unread {
    NoTime,
    /// It is one time with the day first, and another with the month first.
    Ambiguous,
}

impl Unread {
    pub fn reason(self, text: &str) -> String {
        let text = excerpt(text.trim(), 40);
        match self {
            Self::NoTime => format!("`{text}` is not a time such as 2024-01-31 14:05:00"),
            Self::Ambiguous => {
                format!("`{text}` may have the day or the month first; set `dates` to \"day-first\" or \"month-first\"")
            }
        }
    }
}

fn wall([year, month, day, hour, minute, second]: [i64; 6], micros: i64) -> Option<Time> {
    let date = Date::new(year.try_into().ok()?, month.try_into().ok()?, day.try_into().ok()?).ok()?;
    // Meters end a day at 24:00.
    let is_sound = (hour < 24 || (hour, minute, second) == (24, 0, 0)) && minute < 60 && second <= 60;
    let midnight = Time::from(Offset::UTC.to_timestamp(date.into()).ok()?);
    (is_sound && (1..9000).contains(&year))
        .then(|| midnight + Span::seconds(hour * 3600 + minute * 60 + second) + Span(micros))
}

pub(crate) fn civil(wall: Time) -> DateTime {
    Offset::UTC.to_datetime(wall.timestamp())
}

fn whole(digits: &[u8]) -> Option<i64> {
    digits.iter().try_fold(0, |sum: i64, byte| byte.is_ascii_digit().then(|| sum * 10 + i64::from(byte - b'0')))
}

/// The leading digits of a text, and the rest.
fn digits(text: &str) -> (&str, &str) {
    text.split_at(text.bytes().take_while(u8::is_ascii_digit).count())
}

/// Any fraction of a second at the start of a text, in microseconds, and the rest.
fn fraction(text: &str) -> (i64, &str) {
    match text.strip_prefix(['.', ',']).map(digits) {
        Some((places, rest)) if !places.is_empty() => {
            let kept = &places.as_bytes()[..places.len().min(6)];
            (whole(kept).unwrap_or(0) * 10_i64.pow(6 - kept.len() as u32), rest)
        }
        _ => (0, text),
    }
}

/// Applies what follows the time of day: nothing, an offset or a zone's abbreviation.
fn zoned(wall: Time, rest: &str) -> Option<Stamp<'_>> {
    match rest {
        "" => return Some(Stamp::Wall(wall, "")),
        "Z" => return Some(Stamp::Exact(wall)),
        _ => {}
    }
    let rest = rest.trim_start();
    let (name, offset) = rest.split_at(rest.bytes().take_while(u8::is_ascii_alphabetic).count());
    let known = OFFSETS.iter().find(|(names, _)| !name.is_empty() && is_among(name, names)).map(|(_, hours)| *hours);
    if offset.is_empty() {
        let is_name = (3..=5).contains(&name.len()) && name.ends_with('T');
        let exact = known.map(|hours| Stamp::Exact(wall - Span::hours(hours.into())));
        return exact.or(is_name.then_some(Stamp::Wall(wall, name)));
    }
    let (first, rest) = digits(offset.strip_prefix(['+', '-']).filter(|_| name.is_empty() || known == Some(0))?);
    let ((hours, minutes), rest) = match (first.len(), rest.strip_prefix(':').map(digits)) {
        (1 | 2, Some((minutes, rest))) if minutes.len() == 2 => ((first, minutes), rest),
        (1 | 2, None) => ((first, ""), rest),
        (4, None) => (first.split_at(2), rest),
        _ => return None,
    };
    let shift = Span::minutes(whole(hours.as_bytes())? * 60 + whole(minutes.as_bytes())?);
    let is_sound = shift <= Span::hours(18) && (rest.is_empty() || rest.starts_with([' ', '[']));
    is_sound.then(|| Stamp::Exact(if offset.starts_with('-') { wall + shift } else { wall - shift }))
}

fn iso(text: &str) -> Option<Stamp<'_>> {
    let bytes = text.as_bytes().first_chunk::<19>()?;
    if !matches!([bytes[4], bytes[7], bytes[10], bytes[13], bytes[16]], [b'-', b'-', b' ' | b'T', b':', b':']) {
        return None;
    }
    let pair = |at: usize| whole(&bytes[at..at + 2]);
    let parts = [whole(&bytes[..4])?, pair(5)?, pair(8)?, pair(11)?, pair(14)?, pair(17)?];
    let (micros, rest) = fraction(&text[19..]);
    zoned(wall(parts, micros)?, rest)
}

/// A count from 1970, digits such as 20240131T1405, or a spreadsheet's count of days.
fn counted(text: &str) -> Option<Stamp<'_>> {
    let (count, rest) = digits(text);
    let (clock, after) = rest.strip_prefix(['T', '_', ' ']).map_or(("", rest), digits);
    if matches!((count.len(), clock.len()), (8, 0 | 4 | 6) | (12 | 14, 0)) && is_among(&count[..2], "19 20") {
        let all = format!("{:0<14}", [count, clock].concat());
        let pair = |at: usize| whole(&all.as_bytes()[at..at + 2]);
        let (micros, rest) = fraction(after);
        return zoned(
            wall([pair(0)? * 100 + pair(2)?, pair(4)?, pair(6)?, pair(8)?, pair(10)?, pair(12)?], micros)?,
            rest,
        );
    }
    let (millionths, after) = fraction(rest);
    if count.len() == 5 && after.is_empty() {
        let days: f64 = text.replace(',', ".").parse().ok().filter(|days| (29_221.0..73_051.0).contains(days))?;
        return Some(Stamp::Wall(Time(0) + Span::seconds(((days - 25_569.0) * 86_400.0).round() as i64), ""));
    }
    let count = if after.is_empty() {
        i128::from(count.parse::<u64>().ok()?) * 1_000_000 + i128::from(millionths)
    } else {
        // A spreadsheet that shows 1.70666E+12 has lost the minutes.
        (text.parse::<f64>().ok().filter(|count| text.len() >= 14 && *count < 1e19)? * 1e6) as i128
    };
    let mut micros = [1, 1000, 1_000_000, 1_000_000_000].into_iter().map(|unit| count / unit);
    micros.find(|micros| EPOCH_SECONDS.contains(&(micros / 1_000_000))).map(|micros| Stamp::Exact(Time(micros as i64)))
}

/// The time of day at the start of a text, with its microseconds, and the rest.
pub(crate) fn clock(text: &str) -> Option<([i64; 3], i64, &str)> {
    let (mut parts, mut count, mut rest) = ([0; 3], 0, text);
    let mark = digits(text).1.chars().next().filter(|mark| ":. ".contains(*mark)).unwrap_or(':');
    while let Some((part, after)) = if count == 0 { Some(digits(rest)) } else { rest.strip_prefix(mark).map(digits) }
        && count < 3
        && (1..=2).contains(&part.len())
    {
        (parts[count], count, rest) = (whole(part.as_bytes())?, count + 1, after);
    }
    let (micros, rest) = if count == 3 { fraction(rest) } else { (0, rest) };
    let (half, after) = rest.trim_start().split_once(' ').unwrap_or((rest.trim_start(), ""));
    if is_among(half, "am pm a.m. p.m.") {
        let hour = (1..=12).contains(&parts[0]).then_some(parts[0] % 12)?;
        parts[0] = hour + if half.starts_with(['p', 'P']) { 12 } else { 0 };
        return Some((parts, micros, after));
    }
    (count > 0).then_some((parts, micros, rest))
}

fn spelled(text: &str, dates: Option<Dates>) -> Option<Result<Stamp<'_>, Unread>> {
    let place = |word: &str, names: &str| {
        let starts = |name: &str| name.get(..word.len()).is_some_and(|start| start.eq_ignore_ascii_case(word));
        names.split(' ').position(starts).filter(|_| word.len() >= 3)
    };
    let (mut numbers, mut month, mut rest) = (Vec::with_capacity(3), None, text);
    while numbers.len() + usize::from(month.is_some()) < 3 {
        rest = rest.trim_start_matches([' ', '/', '-', '.', ',']);
        let (number, after) = digits(rest);
        if (1..=4).contains(&number.len()) {
            numbers.push((whole(number.as_bytes())?, number.len()));
            rest = ["st", "nd", "rd", "th"].iter().find_map(|ending| after.strip_prefix(ending)).unwrap_or(after);
            continue;
        }
        let (word, after) = rest.split_at(rest.bytes().take_while(u8::is_ascii_alphabetic).count());
        match place(word, MONTHS) {
            Some(at) => month = Some(at as i64 + 1),
            None => _ = place(word, WEEKDAYS)?,
        }
        rest = after;
    }
    let has_points = text[..text.len() - rest.len()].contains('.');
    let rest = rest.trim_start_matches([' ', 'T', ',', '_', '@', '-', '.']).trim_start_matches("at ");
    let ([hour, minute, second], micros, rest) = if rest.is_empty() { ([0; 3], 0, "") } else { clock(rest)? };
    let on = |(year, length), month, day| {
        let year = match length {
            2 => year + if year < 70 { 2000 } else { 1900 },
            4 => year,
            _ => return None,
        };
        zoned(wall([year, month, day, hour, minute, second], micros)?, rest)
    };
    match (month, &numbers[..]) {
        (Some(month), &[year @ (_, 4), (day, _)] | &[(day, _), year]) => on(year, month, day),
        (None, &[year @ (_, 4), (month, _), (day, _)]) => on(year, month, day),
        // No country writes the month first between points.
        (None, &[(first, _), (second, _), year]) => match dates.or(has_points.then_some(Dates::DayFirst)) {
            Some(Dates::DayFirst) => on(year, second, first),
            Some(Dates::MonthFirst) => on(year, first, second),
            None => match (on(year, second, first), on(year, first, second)) {
                (Some(one), Some(other)) if one != other => return Some(Err(Unread::Ambiguous)),
                (one, other) => one.or(other),
            },
        },
        _ => None,
    }
    .map(Ok)
}

impl<'a> Stamp<'a> {
    pub fn read(text: &'a str, dates: Option<Dates>) -> Result<Self, Unread> {
        let text = text.trim();
        let other = || counted(text).map(Ok).or_else(|| spelled(text, dates));
        iso(text).map(Ok).or_else(other).unwrap_or(Err(Unread::NoTime))
    }

    /// Whether a text is a date or a time that is more than a number.
    pub fn is_spelled(text: &str) -> bool {
        let is_number = text.bytes().all(|byte| byte.is_ascii_digit() || b".,eE+".contains(&byte))
            && text.matches(['.', ',']).count() < 2;
        !is_number && Stamp::read(text, None) != Err(Unread::NoTime)
    }

    /// The time, if every clock showed UTC.
    pub fn face(self) -> Time {
        let (Self::Exact(time) | Self::Wall(time, _)) = self;
        time
    }

    /// The earliest and the latest time that this can be in a zone. They differ in the hour that autumn repeats.
    pub fn within(self, zone: &TimeZone) -> Result<[Time; 2], String> {
        let Self::Wall(wall, name) = self else { return Ok([self.face(); 2]) };
        let zone_name = zone.iana_name().unwrap_or("UTC");
        let times = match zone.to_ambiguous_timestamp(civil(wall)).offset() {
            AmbiguousOffset::Unambiguous { offset } => [offset; 2],
            AmbiguousOffset::Fold { before, after } => [before, after],
            AmbiguousOffset::Gap { .. } => {
                return Err(format!("clocks in {zone_name} skipped {}; check `timezone`", civil(wall)));
            }
        }
        .map(|offset| wall - Span::seconds(offset.seconds().into()));
        if name.is_empty() {
            return Ok(times);
        }
        let named = times.into_iter().find(|time| zone.to_offset_info(time.timestamp()).abbreviation() == name);
        named.map(|time| [time; 2]).ok_or_else(|| format!("`{name}` is no time of {zone_name}; set `timezone`"))
    }
}

/// The time in a text. Without an offset it is a time in `zone`, and the first if clocks showed it twice.
pub fn time(text: &str, zone: &TimeZone, dates: Option<Dates>) -> Result<Time, String> {
    Ok(Stamp::read(text, dates).map_err(|unread| unread.reason(text))?.within(zone)?[0])
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn one_moment_is_read_however_it_is_written() {
        let lisbon = TimeZone::get("Europe/Lisbon").unwrap();
        for text in [
            "2019-07-20 12:00:00+00:00",
            "2019-07-20T12:00Z",
            "2019/07/20 13:00:00",
            "2019-07-20 14:00+02",
            "2019-07-20 14:00:00 CEST",
            "2019-07-20 07:00:00.000 -0500",
            "20.07.19 13.00",
            "7/20/2019 1:00:00\u{202f}PM",
            "Sat Jul 20 2019 14:00:00 GMT+0200 (Central European Summer Time)",
            "July 20th, 2019 at 1:00 pm",
            "20-Jul-19 13:00",
            "20190720T120000Z",
            "20190720130000",
            "1563624000",
            "1563624000000.0",
            "1.563624000e+09",
            "1563624000000000000",
            "43666.5416666667",
        ] {
            assert_eq!(
                time(text, &lisbon, None).map(|time| time.to_string()),
                Ok("2019-07-20T12:00:00Z".into()),
                "{text}"
            );
        }
    }

    #[test]
    fn what_could_be_two_times_or_none_is_never_guessed() {
        let lisbon = TimeZone::get("Europe/Lisbon").unwrap();
        for (text, expected) in [
            ("01/02/2024 10:00", "`dates`"),
            ("2024-01-31 10:00 CST", "`timezone`"),
            ("2024-03-31 01:30", "skipped"),
            ("1.70666E+12", "not a time"),
            ("2024-02-30 10:00:00", "not a time"),
            ("2024-01-31 13:00 PM", "not a time"),
            ("2024-01-31 10:00 or so", "not a time"),
        ] {
            assert!(time(text, &lisbon, None).unwrap_err().contains(expected), "{text}");
        }
    }

    proptest! {
        #![proptest_config(crate::seeded(500))]

        #[test]
        fn what_a_time_library_writes_is_read_back(second in 400_000_000..3_000_000_000_i64, quarters in -40..50) {
            let zone = TimeZone::fixed(Offset::from_seconds(quarters * 900).unwrap());
            let moment = jiff::Timestamp::from_second(second).unwrap();
            for format in ["%FT%T%:z", "%F %T", "%m/%d/%y %-I:%M:%S %p", "%a, %d %b %Y %T %z", "%s", "%s000"] {
                let text = moment.to_zoned_datetime(zone.clone()).strftime(format).to_string();
                prop_assert_eq!(time(&text, &zone, Some(Dates::MonthFirst)), Ok(moment.into()), "{}", text);
            }
        }
    }
}
