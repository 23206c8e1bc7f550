//! Which columns of a file give the time, the house and the names of the readings.

use std::collections::BTreeSet;

use flow::Span;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::catalogue::Dataset;
use crate::cell::{Decimal, is_among, is_named, mentions};
use crate::preview::{Holds, Sampled};
use crate::stamp::{Dates, Stamp, Unread};
use crate::table::TIME_WORDS;
use crate::{Names, slug};

const PLACES: &str =
    "house home household dwelling apartment flat building site room location zone office area station";
const DEVICES: &str = "device dev node sensor host mac meter source logger subject";
const ENTITIES: &str = "entity statistic series metric variable parameter topic tag field key measurement measure \
    quantity property signal point item feed channel name type sensor device register";
pub(crate) const VALUES: &str = "value _value val state reading payload wert messwert waarde valor valeur valore";
const UNITS: &str = "unit units uom eenheid einheit";
const REMARKS: &str = "status quality comment* note* remark* validat*";
/// InfluxDB's own columns. Its others are tags.
const INFLUX: &str = "result table _start _stop _time _value _field _measurement";
const JITTER: Span = Span::seconds(2);

/// What each file in a folder is.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Files {
    /// A house, which is named after it.
    Houses,
    /// Some of the sensors of one house.
    Sensors,
    /// A stretch of time.
    Periods,
}

pub(crate) const KEYS: [&str; 8] = ["files", "time", "dates", "jitter", "decimal", "house", "entity", "value"];

/// How a gateway's files are laid out. Whatever is left out is inferred from them.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Layout {
    /// What each file in a folder is. Subfolders are houses.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub files: Option<Files>,
    /// The column of times, or those of the date and the time of day.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub time: Option<Names>,
    /// Which comes first in a date such as 01/02/2024.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub dates: Option<Dates>,
    /// A time this close before a whole minute counts as that minute.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub jitter: Option<Span>,
    /// The mark before a number's fraction.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub decimal: Option<Decimal>,
    /// The columns that name each row's house, or `[]` for none.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub house: Option<Names>,
    /// The columns that name each row's sensor, or `[]` for none. Their cells are joined with points.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub entity: Option<Names>,
    /// The column that holds the value of each row's `entity`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub value: Option<String>,
}

/// The layout of one file.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Roles {
    pub time: Vec<String>,
    /// Whether times without an offset are UTC, whatever the house's zone.
    pub is_utc: bool,
    pub jitter: Span,
    pub house: Vec<String>,
    pub entity: Vec<String>,
    pub value: Option<String>,
    pub unit: Option<String>,
    /// A column of JSON objects, whose keys are readings.
    pub message: Option<String>,
    /// Columns that are not read, each with the reason.
    pub passed_over: Vec<(String, String)>,
    /// The public set whose headings these are.
    pub dataset: Option<String>,
    /// Whether these are Home Assistant's states, which hold until they change.
    pub is_logged: bool,
}

/// Whether a heading is one of these words, or its id or its name.
fn is_one_of(heading: &str, words: &str) -> bool {
    let heading = heading.rsplit('.').next().unwrap_or(heading).to_lowercase();
    let bare = ["id", "name", "identifier"]
        .iter()
        .find_map(|ending| heading.strip_suffix(ending))
        .filter(|bare| !bare.is_empty());
    is_among(bare.unwrap_or(&heading).trim_matches(['_', ' ', '-']), words)
}

pub(crate) fn is_place(heading: &str) -> bool {
    is_one_of(heading, PLACES)
}

/// InfluxDB's tags vary from table to table, so the columns that name a series follow from each header.
pub(crate) fn influx_entity(headings: &[String], house: &[String]) -> Option<Vec<String>> {
    let has = |name: &str| headings.iter().any(|heading| heading == name);
    let tags = headings.iter().filter(|name| !name.is_empty() && !is_among(name, INFLUX) && !house.contains(name));
    let names: Vec<_> = match has("domain") && has("entity_id") {
        true => vec!["domain", "entity_id"],
        false => ["_measurement"].into_iter().chain(tags.map(String::as_str).collect::<BTreeSet<_>>()).collect(),
    };
    (has("_field") && has("_value")).then(|| names.into_iter().chain(["_field"]).map(String::from).collect())
}

fn time_columns(columns: &[Sampled]) -> Option<Vec<&Sampled>> {
    let is_read = |text: &str| Stamp::read(text, None) != Err(Unread::NoTime);
    let is_called = |column: &Sampled| mentions(&column.name, TIME_WORDS);
    let is_counted = |column: &Sampled| {
        let is_epoch = |text: &str| matches!(Stamp::read(text, None), Ok(Stamp::Exact(_)));
        column.holds == Holds::Numbers
            && if is_called(column) { column.mostly(is_read) } else { column.varies() && column.mostly(is_epoch) }
    };
    let with_clock = |at: usize| {
        let date = &columns[at];
        let is_date = date
            .filled()
            .all(|text| Stamp::read(&format!("{text} 01:02"), None) != Err(Unread::NoTime) || !is_read(text));
        let is_clock = |other: &&Sampled| {
            other.holds == Holds::Clocks || (other.holds == Holds::Numbers && is_among(&other.name, "hour time"))
        };
        let clock = columns[at + 1..].iter().chain(&columns[..at]).find(is_clock).filter(|_| is_date);
        let rank = (
            !(date.name == "_time" || slug(&date.name) == "last_changed"),
            date.holds != Holds::Times && !is_called(date),
            is_date && clock.is_none(),
            date.cells.iter().filter(|text| text.is_empty()).count() * 2 > date.cells.len(),
            !date.varies() && clock.is_none(),
            !mentions(&date.name, "utc"),
        );
        (rank, [date].into_iter().chain(clock).collect())
    };
    let part = |words: &&str| columns.iter().find(|column| is_among(&column.name, words));
    let parts: Vec<_> = ["year", "month", "day", "hour", "minute min", "second sec"].iter().map_while(part).collect();
    let dated = (0..columns.len()).filter(|at| columns[*at].holds == Holds::Times || is_counted(&columns[*at]));
    dated.map(with_clock).min_by_key(|(rank, _)| *rank).map(|(_, found)| found).or((parts.len() >= 3).then_some(parts))
}

/// Some loggers write a part of their whole minutes as second 59 of the minute before.
fn jitters(times: &Sampled) -> bool {
    let stamps = times.filled().filter_map(|text| Stamp::read(text, Some(Dates::DayFirst)).ok());
    let within: Vec<_> = stamps.map(|stamp| stamp.face() - stamp.face().floor(Span::minutes(1))).collect();
    let early = within.iter().filter(|span| span.0 >= Span::minutes(1).0 - JITTER.0).count();
    early > 0 && early < within.len() && early + within.iter().filter(|span| **span <= JITTER).count() == within.len()
}

/// How many rows these columns tell apart.
fn told_apart(columns: &[&Sampled]) -> usize {
    let row = |at: usize| columns.iter().map(|column| &column.cells[at]).collect::<Vec<_>>();
    (0..columns[0].cells.len()).map(row).collect::<BTreeSet<_>>().len()
}

impl Roles {
    pub fn of(columns: &[Sampled], layout: &Layout) -> Result<Self, String> {
        let all = || {
            flow::excerpt(&columns.iter().map(|own| own.name.as_str()).collect::<Vec<_>>().join(", "), 600).to_owned()
        };
        let find = |key: &str, name: &String| {
            let found = columns.iter().find(|column| is_named(&column.name, name));
            found.ok_or_else(|| format!("it has no column `{name}` for `{key}`, only {}", all()))
        };
        let given = |key, headings: &Option<Names>| {
            headings
                .as_ref()
                .map(|own| own.all().iter().map(|name| find(key, name)).collect::<Result<Vec<_>, _>>())
                .transpose()
        };
        let time = given("time", &layout.time)?.or_else(|| time_columns(columns)).filter(|time| !time.is_empty());
        let time = time.ok_or_else(|| {
            let example =
                columns.iter().find(|own| mentions(&own.name, TIME_WORDS)).and_then(|own| own.filled().next());
            let why = example.map_or(String::new(), |text| format!(" ({})", Unread::NoTime.reason(text)));
            format!("none of its columns holds dates and times{why}; name one with `time`. It has {}", all())
        })?;
        let (house, entity) = (given("house", &layout.house)?, given("entity", &layout.entity)?);
        let value = layout.value.as_ref().map(|name| find("value", name)).transpose()?;
        let is_in = |column: &Sampled, list: &[&Sampled]| list.iter().any(|other| std::ptr::eq(*other, column));
        let taken = [&time[..], house.as_deref().unwrap_or_default(), entity.as_deref().unwrap_or_default()].concat();
        let mut free: Vec<_> = columns.iter().filter(|own| !is_in(own, &taken) && !own.name.is_empty()).collect();
        let names = |list: &[&Sampled]| list.iter().map(|column| column.name.clone()).collect::<Vec<_>>();
        let headings = names(&free);

        let is_id = |own: &Sampled| {
            own.holds == Holds::Text
                || (own.holds == Holds::Numbers
                    && (mentions(&own.name, "id") || is_place(&own.name))
                    && own.filled().all(|text| text.parse::<u64>().is_ok())
                    && (mentions(&own.name, "id")
                        || told_apart(&[&time[..], &[own]].concat()) > told_apart(&time)
                        || !own.varies()))
        };
        let is_influx = influx_entity(&headings, &[]).is_some();
        let place =
            free.iter().copied().filter(|own| is_id(own) && is_place(&own.name)).min_by_key(|own| !own.varies());
        let mut house = house.or(place.map(|place| vec![place]));
        free.retain(|own| !is_in(own, house.as_deref().unwrap_or_default()));
        let measured: Vec<_> = free
            .iter()
            .copied()
            .filter(|own| {
                matches!(own.holds, Holds::Numbers | Holds::Flags) && own.varies() && !mentions(&own.name, "id index")
            })
            .collect();
        let is_logged = free.iter().any(|own| slug(&own.name) == "entity_id");
        let called = free.iter().copied().find(|own| is_among(&own.name, VALUES));
        let called = called.filter(|value| {
            is_influx
                || is_logged
                || !is_named(&value.name, "state")
                || measured.iter().all(|own| own.name == value.name)
        });
        let message = free.iter().copied().find(|own| own.holds == Holds::Messages && !is_logged);
        let labels: Vec<_> = free
            .iter()
            .copied()
            .filter(|own| {
                is_id(own)
                    && !is_in(own, value.or(called).as_slice())
                    && !mentions(&own.name, UNITS)
                    && !mentions(&own.name, REMARKS)
            })
            .collect();
        // Rows that share a time belong to different sensors or houses, and some column says which.
        let known = [&time[..], house.as_deref().unwrap_or_default(), entity.as_deref().unwrap_or_default()].concat();
        let parting = labels
            .iter()
            .rev()
            .map(|own| (told_apart(&[&known[..], &[own]].concat()), *own))
            .filter(|(_, own)| own.holds == Holds::Text)
            .max_by_key(|(count, _)| *count);
        let parting = parting.filter(|(count, _)| *count * 2 > told_apart(&known) * 3).map(|(_, own)| own);

        let value = value.or(called).or(Some(&measured)
            .filter(|all| all.len() == 1 && (parting.is_some() || entity.is_some()))
            .map(|all| all[0]));
        let entity = entity.unwrap_or_else(|| match labels.iter().find(|own| slug(&own.name) == "entity_id") {
            _ if is_influx => Vec::new(),
            Some(id) => vec![id],
            None if value.is_none() && message.is_none() => Vec::new(),
            None => {
                let named: Vec<_> = labels
                    .iter()
                    .copied()
                    .filter(|own| is_one_of(&own.name, ENTITIES) || is_one_of(&own.name, DEVICES))
                    .collect();
                if named.is_empty() { parting.into_iter().collect() } else { named }
            }
        });
        if entity.is_empty() && !is_influx {
            let device = labels
                .iter()
                .copied()
                .filter(|own| is_one_of(&own.name, DEVICES))
                .min_by_key(|own| (own.holds != Holds::Text, mentions(&own.name, "id")));
            house = house.or(device.or(parting).map(|own| vec![own]));
        }
        let (house, is_long) = (house.unwrap_or_default(), is_influx || !entity.is_empty());
        let value = value.filter(|value| is_long && !is_in(value, message.as_slice()));
        free.retain(|own| {
            ![&house[..], &entity, value.as_slice(), message.as_slice()].iter().any(|list| is_in(own, list))
        });
        let unit = free.iter().find(|own| is_long && mentions(&own.name, UNITS)).map(|own| own.name.clone());
        let reason = |own: &Sampled| match own.holds {
            _ if is_influx || unit.as_ref() == Some(&own.name) => None,
            Holds::Times | Holds::Clocks => Some("another time"),
            _ if mentions(&own.name, TIME_WORDS) && own.mostly(|text| Stamp::read(text, None).is_ok()) => {
                Some("another time")
            }
            Holds::Numbers if own.mostly(|text| text.len() > 11 && text.bytes().all(|byte| byte.is_ascii_digit())) => {
                Some("an id")
            }
            Holds::Text | Holds::Messages if value.is_some() => Some("a remark on the value"),
            _ => None,
        };
        let dataset = Dataset::recognise(&columns.iter().map(|column| column.name.as_str()).collect::<Vec<_>>());
        Ok(Self {
            is_utc: time.iter().any(|own| mentions(&own.name, "utc gmt") && !own.name.contains(['+', '-']))
                || dataset.is_some_and(Dataset::is_log),
            jitter: layout.jitter.unwrap_or(if jitters(time[0]) { JITTER } else { Span::ZERO }),
            is_logged: columns.iter().any(|own| slug(&own.name) == "entity_id") && value.is_some(),
            time: names(&time),
            house: names(&house),
            entity: names(&entity),
            value: value.map(|own| own.name.clone()),
            unit: unit.clone(),
            message: message.map(|own| own.name.clone()),
            passed_over: free.iter().filter_map(|own| Some((own.name.clone(), reason(own)?.into()))).collect(),
            dataset: dataset.map(|set| set.name.into()),
        })
    }
}
