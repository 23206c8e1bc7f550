//! Numbers and words as people and their programs write them in a cell.

use flow::excerpt;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

// Every cell of text is compared with these, so they are split already.
#[rustfmt::skip]
const NO_VALUE: &[&str] = &[
    "na", "n/a", "#n/a", "#nv", "nan", "nat", "null", "none", "nil", "undefined", "-", "--", "---", "–", "—", "?", "\\n",
];
const UNAVAILABLE: &[&str] = &["unavailable", "unknown"];
#[rustfmt::skip]
const ON: &[&str] = &[
    "true", "yes", "on", "y", "wahr", "vrai", "waar", "verdadero", "verdadeiro", "ja",
    "home", "open", "detected", "occupied", "present", "active", "motion",
];
#[rustfmt::skip]
const OFF: &[&str] = &[
    "false", "no", "off", "n", "falsch", "faux", "onwaar", "falso", "nein",
    "away", "closed", "clear", "unoccupied", "vacant", "empty", "absent", "inactive",
];
/// Any other text after a number may change its meaning, as the `k` of `1.2k` does.
const UNITS: &str = "°c °f ℃ ºc ° c f % %h %rh ppm ppb lx lux pa hpa kpa mbar bar psi inhg mmhg w kw mw wh kwh mwh va \
    var v mv a ma hz db dba dbm l l/min m3 m³ m³/h mm cm m km kg g m/s km/h mph µg/m³ μg/m³ ug/m3 mg/m³ g/m³ w/m² s ms min";

/// The mark before a number's fraction. It matters only where the other mark could group thousands, as in `1,234`.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Decimal {
    Point,
    Comma,
}

/// Whether a text is one of these words, which are separated by spaces.
pub(crate) fn is_among(text: &str, words: &str) -> bool {
    words.as_bytes().split(|byte| *byte == b' ').any(|word| word.eq_ignore_ascii_case(text.as_bytes()))
}

pub(crate) fn is_one_of(text: &str, words: &[&str]) -> bool {
    words.iter().any(|word| word.eq_ignore_ascii_case(text))
}

/// Whether a cell says that its sensor is out of reach, which ends the hold of its last reading.
pub(crate) fn is_unavailable(text: &str) -> bool {
    is_one_of(text.trim(), UNAVAILABLE)
}

/// What a word for on or off says.
pub fn flag(text: &str) -> Option<bool> {
    let is_denial = |(first, rest)| is_among(first, "not no") && is_one_of(rest, ON);
    let is_off = || is_one_of(text, OFF) || text.split_once([' ', '_']).is_some_and(is_denial);
    if is_one_of(text, ON) { Some(true) } else { is_off().then_some(false) }
}

/// Whether a cell says that it has no value, or that its sensor has none.
pub fn is_blank(text: &str) -> bool {
    text.is_empty() || is_one_of(text, NO_VALUE) || is_one_of(text, UNAVAILABLE)
}

/// The number in a cell that holds nothing else, as nearly all do.
#[inline]
pub(crate) fn plain(text: &str, decimal: Decimal) -> Option<f64> {
    const POWERS: [f64; 16] = [1e0, 1e1, 1e2, 1e3, 1e4, 1e5, 1e6, 1e7, 1e8, 1e9, 1e10, 1e11, 1e12, 1e13, 1e14, 1e15];
    let mark = if decimal == Decimal::Point { b'.' } else { b',' };
    let (sign, digits) = text.as_bytes().strip_prefix(b"-").map_or((1.0, text.as_bytes()), |rest| (-1.0, rest));
    // Up to 15 digits and their power of ten are exact, so one division rounds correctly.
    if digits.len() <= 15 && digits.last()?.is_ascii_digit() {
        let (mut whole, mut places) = (0, 0);
        let is_simple = digits.iter().enumerate().all(|(at, &byte)| {
            if byte.is_ascii_digit() {
                whole = whole * 10 + i64::from(byte - b'0');
                return true;
            }
            byte == mark && std::mem::replace(&mut places, digits.len() - at - 1) == 0
        });
        if is_simple {
            return Some(sign * (whole as f64 / POWERS[places]));
        }
    }
    if decimal == Decimal::Point { finite(text) } else { None }
}

/// Models compute in single precision.
fn finite(text: &str) -> Option<f64> {
    fast_float2::parse::<f64, _>(text).ok().filter(|number| (*number as f32).is_finite())
}

/// A number's digits without its unit, and that unit.
fn split_unit(text: &str) -> Option<(&str, &str)> {
    let (digits, unit) = text.split_at(text.rfind(|letter: char| letter.is_ascii_digit())? + 1);
    let (digits, unit) = match text.strip_suffix("m3") {
        Some(rest) => (rest.trim_end_matches("ug/").trim_end(), "m³"),
        None => (digits, unit.trim_start()),
    };
    (unit.is_empty() || is_among(unit, UNITS)).then_some((digits, unit))
}

fn read_as(digits: &str, decimal: Decimal) -> Option<f64> {
    let (mark, other) = if decimal == Decimal::Point { ('.', ',') } else { (',', '.') };
    let (sign, digits) = digits.strip_prefix(['-', '−', '–']).map_or((1.0, digits), |rest| (-1.0, rest));
    let (whole, fraction) = digits.split_at(digits.find(mark).unwrap_or(digits.len()));
    let groups: Vec<_> =
        whole.split(|letter: char| letter == other || letter.is_whitespace() || "'’".contains(letter)).collect();
    let leads = !groups[0].starts_with('0') && groups[0].parse::<u16>().is_ok_and(|first| first < 1000);
    let is_group = |group: &&str| group.len() == 3 && group.bytes().all(|byte| byte.is_ascii_digit());
    let is_sound = groups.len() == 1 || (leads && groups[1..].iter().all(is_group));
    let number = is_sound.then(|| finite(&(groups.concat() + fraction.replacen(mark, ".", 1).as_str())))??;
    (sign > 0.0 || number >= 0.0).then_some(sign * number)
}

/// A number and its unit, which may be empty.
pub(crate) fn quantity(text: &str, decimal: Decimal) -> Option<(f64, &str)> {
    if !text.starts_with(|first: char| first.is_ascii_digit() || "+-−–.,".contains(first)) {
        return None;
    }
    let (digits, unit) = split_unit(text)?;
    let other = if decimal == Decimal::Point { Decimal::Comma } else { Decimal::Point };
    Some((read_as(digits, decimal).or_else(|| read_as(digits, other))?, unit))
}

/// What a cell shows about its file's decimal mark: `Some(None)` if it is a different number with each.
pub(crate) fn evidence(text: &str) -> Option<Option<Decimal>> {
    let (digits, _) = split_unit(text).filter(|(digits, _)| digits.len() < 30 && digits.contains(['.', ',']))?;
    match (read_as(digits, Decimal::Point), read_as(digits, Decimal::Comma)) {
        (Some(_), Some(_)) => Some(None),
        (Some(_), None) => Some(Some(Decimal::Point)),
        // Points alone may be those of an address.
        (None, Some(_)) if digits.contains(',') => Some(Some(Decimal::Comma)),
        _ => None,
    }
}

/// The number in a cell, or `None` if it says that there is none. On is 1 and off is 0.
pub fn number(text: &str, decimal: Decimal) -> Result<Option<f64>, String> {
    let text = text.trim();
    let read = plain(text, decimal).or_else(|| Some(quantity(text, decimal)?.0));
    match read.or_else(|| flag(text).map(f64::from)) {
        None if !is_blank(text) => Err(format!("`{}` is not a plain number such as 1234.5", excerpt(text, 40))),
        read => Ok(read),
    }
}

/// Whether a heading has this name, whatever its case and the spaces around it.
pub(crate) fn is_named(heading: &str, name: &str) -> bool {
    heading.trim().eq_ignore_ascii_case(name.trim())
}

/// Whether a name has one of these words. One that ends in `*` stands for all that start with it.
pub(crate) fn mentions(name: &str, words: &str) -> bool {
    let (mut spaced, mut after_small) = (String::new(), false);
    for letter in name.chars() {
        spaced.extend((after_small && letter.is_uppercase()).then_some(' '));
        spaced.push(letter);
        after_small = letter.is_lowercase();
    }
    // Both ways, since `kWh` is one word and `roomTemp` is two.
    let both = format!("{name} {spaced}").to_lowercase();
    both.split(|letter: char| !letter.is_alphanumeric()).any(|own| {
        let bare = own.trim_end_matches(|letter: char| letter.is_ascii_digit());
        words
            .split(' ')
            .any(|word| word.strip_suffix('*').map_or(word == own || word == bare, |stem| own.starts_with(stem)))
    })
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::Decimal::{Comma, Point};
    use super::*;

    #[test]
    fn the_decimal_mark_decides_only_what_could_be_thousands() {
        for (text, with_point, with_comma) in [
            (" 1,25 ", 1.25, 1.25),
            ("1.001", 1.001, 1001.0),
            ("1,001", 1001.0, 1.001),
            ("−1\u{a0}009,5", -1009.5, -1009.5),
            ("1,721,992.28", 1_721_992.28, 1_721_992.28),
            ("0.005", 0.005, 0.005),
            ("21.5 °C", 21.5, 21.5),
            ("1,5E-03", 0.0015, 0.0015),
            ("TRUE", 1.0, 1.0),
            ("Not occupied", 0.0, 0.0),
        ] {
            assert_eq!([Point, Comma].map(|mark| number(text, mark)), [Ok(Some(with_point)), Ok(Some(with_comma))]);
        }
        assert_eq!(["N/A", "unavailable", ""].map(|text| number(text, Point).unwrap()), [None; 3]);
        for text in ["inf", "1e39", "1.2k", "1.2.3", "12 34", "--5", "01.02.2024", "10:30"] {
            assert!(number(text, Point).is_err() && number(text, Comma).is_err(), "{text}");
        }
    }

    proptest! {
        #![proptest_config(crate::seeded(2000))]

        #[test]
        fn a_number_is_read_to_the_last_bit(text in "-?[0-9]{1,10}(\\.[0-9]{1,12})?") {
            let expected = Ok(text.parse().ok());
            prop_assert_eq!(&number(&text, Point), &expected);
            prop_assert_eq!(&number(&text.replace('.', ","), Comma), &expected);
        }

        #[test]
        fn no_text_causes_a_panic(text in "[-−0-9.,: /TZ+°m³ap]{0,24}|\\PC{0,12}") {
            let _ = (number(&text, Comma), evidence(&text), crate::stamp::Stamp::read(&text, None));
        }
    }
}
