//! Reads SenML in JSON: that of RFC 8428, and the form of its earlier drafts.

mod entry;
mod layout;

use std::borrow::Cow;
use std::cell::RefCell;

use flow::plan::{Blueprint, Fault, Site};
use flow::{Key, Operator, Schema, Spread, Time, Type, Value};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use self::entry::{Entry, Pack, Reading};
use self::layout::Layout;
use crate::sensors::parsing::{Parsed, Parser, Parsing, from_text};
use crate::{MAX_FIELDS, Ordered};

/// A time below this many seconds counts from now.
const RELATIVE: f64 = (1 << 28) as f64;
/// In the older form, a time from here on is in milliseconds.
const MILLISECONDS: f64 = 1e11;
/// Of the messages that do not fit the layout, every so many gives a new one.
const RELEARNING: u64 = 64;

/// Reads SenML messages in JSON, as in RFC 8428 or in the older form `{"e": […]}`, with their base values applied.
/// Each record gets the field `time`, in seconds since 1970.
#[derive(Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Senml {
    /// The field that holds the message, if there are several.
    field: Option<String>,
    /// The names to keep, with or without their base name, and their types. Consecutive entries of one base name and
    /// time then make one record. By default, each entry is a record of `name`, `unit`, `value`, `text`, `flag` and `sum`.
    fields: Ordered<Type>,
    /// The field that becomes each record's key. By default, that is the base name, if there is one.
    key: Option<String>,
}

struct Reader {
    /// Its last column is the time.
    schema: Schema,
    is_wide: bool,
    /// With the number of messages that have not fitted. It changes no result.
    layout: RefCell<(Option<Layout>, u64)>,
}

impl Reader {
    fn new(Ordered(mut fields): Ordered<Type>) -> Result<Self, Fault> {
        let is_sound = fields.len() <= MAX_FIELDS && fields.iter().all(|(name, _)| name != "time");
        Fault::unless(is_sound, "fields", "up to 1,000 names, and none of them `time`")?;
        let (is_wide, [text, number]) = (!fields.is_empty(), [Type::Text, Type::Number]);
        let long =
            [("name", text), ("unit", text), ("value", number), ("text", text), ("flag", Type::Flag), ("sum", number)];
        fields.extend(
            long.into_iter().filter(|_| !is_wide).chain([("time", number)]).map(|(name, holds)| (name.into(), holds)),
        );
        Ok(Self { schema: Schema::new(fields), is_wide, layout: RefCell::default() })
    }

    /// The place of an entry's field. Entries tend to come in the order of the fields, so the search starts at `next`.
    fn place(&self, base: &str, name: &str, next: usize) -> Option<usize> {
        let is_named = |at: &usize| {
            let own = &self.schema.columns[*at].name;
            own == name || (!base.is_empty() && own.strip_prefix(base) == Some(name))
        };
        (next..self.schema.columns.len() - 1).chain(0..next).find(is_named)
    }
}

impl Blueprint for Senml {
    const NAME: &str = "senml";

    fn spread(&self) -> Spread {
        Spread::Keys
    }

    fn build(self, site: &mut Site) -> Result<Operator, Fault> {
        Parsing::at(site, Reader::new(self.fields)?, self.field.as_deref(), self.key.as_deref())
    }
}

fn key_of(base_name: &str) -> Option<Key> {
    Some(base_name.trim_end_matches([':', '/', '.'])).filter(|key| !key.is_empty()).map(Into::into)
}

/// Seconds since 1970, from the sum of a base time and a time.
fn resolve_time(time: f64, now: Time, is_older: bool) -> f64 {
    match time {
        time if time < RELATIVE => now.0 as f64 / 1e6 + time,
        time if is_older && time >= MILLISECONDS => time / 1e3,
        time => time,
    }
}

/// A record's cells but for its time. There is room for a few more, which later stages often add.
fn blank(schema: &Schema) -> Vec<Value> {
    let mut values = Vec::with_capacity(schema.columns.len() + 2);
    values.resize_with(schema.columns.len() - 1, Value::default);
    values
}

#[inline]
fn cell(reading: &Reading, holds: Type) -> Result<Value, String> {
    match reading {
        Reading::Number(number) if holds == Type::Number => Ok(Value::Number(*number)),
        Reading::Number(number) if number.fract() == 0.0 && number.abs() < 1e15 => {
            Value::from_json(&(*number as i64).into(), holds)
        }
        Reading::Number(number) => Value::from_json(&(*number).into(), holds),
        Reading::Flag(flag) => Value::from_json(&(*flag).into(), holds),
        Reading::Text(text) => from_text(text, holds),
    }
}

impl Parser for Reader {
    fn schema(&self) -> &Schema {
        &self.schema
    }

    fn parse(&self, text: &str, now: Time) -> Result<Vec<Parsed>, String> {
        let (layout, misfits) = &mut *self.layout.borrow_mut();
        if let Some(parsed) = layout.as_ref().and_then(|layout| layout.read(text, &self.schema, now)) {
            return Ok(vec![parsed]);
        }
        let Pack { entries, is_older } = Pack::read(text)?;
        let parsed = self.resolve(&entries, is_older, now)?;
        if self.is_wide && parsed.len() == 1 && misfits.is_multiple_of(RELEARNING) {
            *layout = Layout::of(text, &entries, is_older, &self.schema).or(layout.take());
        }
        *misfits += 1;
        Ok(parsed)
    }
}

impl Reader {
    /// Applies the base values, and makes records of the entries.
    fn resolve(&self, entries: &[Entry], is_older: bool, now: Time) -> Result<Vec<Parsed>, String> {
        let (mut parsed, mut open, mut next) = (Vec::<Parsed>::with_capacity(1), None, 0);
        let (mut base_name, mut base_unit, [mut base_time, mut base_value, mut base_sum]) = ("", None, [0.0; 3]);
        for entry in entries {
            let Entry { base, name, unit, reading, sum, time } = entry;
            if let Some(base) = base {
                (base_name, base_unit) = (base.name.as_deref().unwrap_or(base_name), base.unit.as_ref().or(base_unit));
                base_time = base.time.unwrap_or(base_time);
                (base_value, base_sum) = (base.value.unwrap_or(base_value), base.sum.unwrap_or(base_sum));
            }
            let (shifted, sum) = (reading.as_ref().and_then(|own| own.plus(base_value)), sum.map(|sum| sum + base_sum));
            let (reading, summed) = (shifted.as_ref().or(reading.as_ref()), sum.map(Reading::Number));
            let time = resolve_time(base_time + time, now, is_older);
            let Some(figure) = reading.or(summed.as_ref()) else {
                if base.is_some() && name.is_empty() {
                    continue;
                } else {
                    return Err(format!("`{base_name}{name}` has no value"));
                }
            };
            if base_name.is_empty() && name.is_empty() {
                return Err("an entry has no name".into());
            }
            let number = if let Reading::Number(number) = figure { *number } else { 0.0 };
            if ![time, number, sum.unwrap_or(0.0)].iter().all(|own| own.is_finite()) {
                return Err(format!("`{base_name}{name}` has a number that is too large"));
            }
            let key = || key_of(base_name);
            if !self.is_wide {
                let text = |text: &Cow<str>| Value::Text(text.as_ref().into());
                let mut values = vec![Value::Null; 7];
                values[0] = Value::Text([base_name, name].concat().into());
                values[1] = unit.as_ref().or(base_unit).map_or(Value::Null, text);
                match reading {
                    Some(Reading::Number(number)) => values[2] = Value::Number(*number),
                    Some(Reading::Text(own)) => values[3] = text(own),
                    Some(Reading::Flag(flag)) => values[4] = Value::Flag(*flag),
                    None => {}
                }
                (values[5], values[6]) = (sum.map_or(Value::Null, Value::Number), Value::Number(time));
                parsed.push((key(), values));
                continue;
            }
            let Some(at) = self.place(base_name, name, next) else { continue };
            let is_taken = parsed.last().is_none_or(|(_, values)| !values[at].is_null());
            if open.replace((base_name, time)) != open || is_taken {
                let mut values = blank(&self.schema);
                values.push(Value::Number(time));
                parsed.push((key(), values));
            }
            let (column, last) = (&self.schema.columns[at], parsed.len() - 1);
            parsed[last].1[at] = cell(figure, column.holds).map_err(|why| format!("in `{}`, {why}", column.name))?;
            next = at + 1;
        }
        let lack = if self.is_wide { "it has none of the `fields`" } else { "it has no entry" };
        if parsed.is_empty() { Err(lack.into()) } else { Ok(parsed) }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value as Json, json};

    use super::*;

    fn read(settings: &str, message: &str) -> Result<Json, String> {
        let Senml { fields, key, .. } = toml::from_str(settings).unwrap();
        crate::sensors::parsing::parsed(Reader::new(fields).unwrap(), key.as_deref(), message)
    }

    const PACK: &str = r#"[{"bn":"hall/","bt":1.6e9,"bu":"Cel","bv":20,"bver":10,"n":"t","v":1.5,"note":[{}]},
        {"n":"open","vb":true}, {"n":"t","t":-60,"v":-1}, {"bn":"l\u00f6ft:","bt":0,"bs":5,"n":"t","u":"J","s":2,"t":-1},
        {"n":"who","vs":"a\"b"}]"#;

    #[test]
    fn base_values_hold_until_they_are_replaced() {
        let expected = json!([
            ["hall", "hall/t", "Cel", 21.5, null, null, null, 1.6e9],
            ["hall", "hall/open", "Cel", null, null, true, null, 1.6e9],
            ["hall", "hall/t", "Cel", 19.0, null, null, null, 1.6e9 - 60.0],
            ["löft", "löft:t", "J", null, null, null, 7.0, 1.7e9 - 1.0],
            ["löft", "löft:who", "Cel", null, "a\"b", null, null, 1.7e9],
        ]);
        assert_eq!(read("", PACK), Ok(expected));
    }

    #[test]
    fn entries_of_one_device_and_time_share_a_record() {
        let rows =
            json!([["hall", true, 21.5, 1.6e9], ["hall", null, 19.0, 1.6e9 - 60.0], ["löft", null, 7.0, 1.7e9 - 1.0]]);
        assert_eq!(read("fields = { 'hall/open' = 'flag', t = 'number' }", PACK), Ok(rows));
    }

    #[test]
    fn the_older_form_has_its_base_last_and_numbers_in_quotes() {
        let message = r#"{"e":[{"n":"id","sv":"s7"},{"v":"8","n":"n"},{"sv":"-1.5","n":"x"},{"n":"on","bv":false}],"bt":"1422748800020"}"#;
        let settings = "key = 'id'\nfields = { id = 'text', x = 'number', n = 'integer', on = 'flag' }";
        assert_eq!(read(settings, message), Ok(json!([["s7", "s7", -1.5, 8, false, 1_422_748_800.02]])));
    }

    #[test]
    fn a_layout_from_an_earlier_message_changes_no_result() {
        let reader = || {
            Reader::new(toml::from_str("id = 'text'\nx = 'number'\nn = 'integer'\n'a:y' = 'number'").unwrap()).unwrap()
        };
        let parts = [
            "",
            "0",
            "7",
            "-",
            ".",
            "e",
            "e999",
            "\"",
            "\\",
            " ",
            ",",
            ":",
            "é",
            "\n",
            "12345678901234567",
            r#","t":1"#,
        ];
        let (mut fitted, mut tried) = (0, 0);
        for first in [
            r#"{"e":[{"n":"id","sv":"s7"},{"v":"8","u":"m\/s","n":"n"},{"sv":"-1.5","n":"x"}],"bt":"1422748800020"}"#,
            r#"[{"bn":"hall:","bt":1.6e9,"n":"x", "v": -0.25},{"n":"other","v":10},{"n":"id","vs":""}]"#,
            r#"[{"bn":"a","n":"x","v":1},{"n":"y","v":2}]"#,
            r#"[{"n":"x","v":1,"e":{"bt":5}},{"n":"n","v":2}]"#,
        ] {
            let places = (0..first.len()).flat_map(|at| [(at, at), (at, at + 1)]);
            for changed in places.flat_map(|(from, to)| parts.map(|part| [&first[..from], part, &first[to..]].concat()))
            {
                for [earlier, later] in [[first, &changed], [&changed, first]] {
                    let (taught, now) = (reader(), Time(1_700_000_000_000_000));
                    let _ = taught.parse(earlier, now);
                    let bits = |reader: &Reader| postcard::to_vec(&reader.parse(later, now)).unwrap();
                    fitted += usize::from(
                        taught.layout.borrow().0.iter().any(|own| own.read(later, &taught.schema, now).is_some()),
                    );
                    assert_eq!(bits(&taught), bits(&reader()), "{later} after {earlier}");
                    tried += 1;
                }
            }
        }
        assert!(fitted > tried / 50, "{fitted} of {tried}");
    }

    #[test]
    fn a_malformed_message_is_rejected_whole() {
        for (message, reason) in [
            (r#"[{"n":"t","v":1},{"n":"t"}]"#, "`t` has no value"),
            (r#"[{"v":1}]"#, "no name"),
            (r#"[{"n":"t","v":1,"vs":"1"}]"#, "two values"),
            (r#"[{"n":"t","v":"NaN"}]"#, "a number"),
            (r#"[{"n":"t","v":1e308,"bv":1e308}]"#, "too large"),
            (r#"[{"n":"t","vs":"warm"}]"#, "in `t`, `\"warm\"` is not of the type number"),
            (r#"[{"n":"t","v":1,"scale_":2}]"#, "`scale_` must be understood"),
            (r#"[{"n":"t","v":1,"bver":11}]"#, "version"),
            (r#"[{"n":"t","v":1}] x"#, "trailing"),
            (r#"[{"n":"other","v":1}]"#, "none of the `fields`"),
            (r#"{"n":"t","v":1}"#, "no list `e`"),
            (&r#"{"e":["#.repeat(100_000), "SenML"),
        ] {
            let error = read("fields.t = 'number'", message).unwrap_err();
            assert!(error.contains(reason), "{error}");
        }
    }
}
