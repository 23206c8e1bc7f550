//! Which series are the label, and what is to be predicted of them.

use std::collections::BTreeSet;

use serde_json::{Value as Json, json};
use stages::{Target, TargetKind};

use super::Named;
use super::series::{UPKEEP, is_tracker};
use crate::cell::mentions;
use crate::survey::MAX_STATES;

/// What names a label, from the most to the least telling.
const LABELS: [&str; 4] = [
    "occupan* occupied presen* anwesen* belegt aanwezig* ocupa*",
    "label target people persons headcount attendance",
    "motion movement pir bewegung* beweging* movimento movimiento mouvement",
    "person tracker",
];

pub(super) fn labels<'a>(all: &'a [Named], wished: &[String]) -> Result<Vec<&'a Named>, String> {
    let is_usable = |(name, series): &Named| {
        series.numbers + series.texts > 0 && (is_tracker(name) || series.is_flag() || series.is_count())
    };
    if wished.is_empty() {
        let rank = |(name, series): &Named| {
            let words = LABELS.iter().position(|words| mentions(name, words)).filter(|_| !mentions(name, UPKEEP));
            // Home Assistant calls the same kind of sensor by either name.
            let words = words.map(|rank| if rank == 2 && name.starts_with("binary_sensor.") { 0 } else { rank });
            let is_setting = mentions(
                name,
                "timeout sensitivity delay duration distance illumin* lux temp* automation switch light",
            );
            let is_count = !series.is_flag() && !is_tracker(name);
            words
                .filter(|rank| !is_setting && (!is_count || *rank < 2))
                .map(|rank| (series.rises + series.falls == 0, rank, is_count))
        };
        let best = all.iter().filter(|named| is_usable(named)).filter_map(rank).min();
        return Ok(all.iter().filter(|named| is_usable(named) && best.is_some() && rank(named) == best).collect());
    }
    let mut found = Vec::new();
    for wish in wished {
        let before = found.len();
        found.extend(all.iter().filter(|(name, _)| crate::Name::column(name).fits(wish)));
        if found.len() == before {
            return Err(format!(
                "it has no `{wish}` to be the label, only {}",
                flow::excerpt(&all.iter().map(|(name, _)| name.as_str()).collect::<Vec<_>>().join(", "), 600)
            ));
        }
    }
    Ok(found)
}

/// What some labels are, unless the `wish` does not suit them.
pub(super) fn target(labels: &[&Named], wish: Option<TargetKind>) -> Result<Target, String> {
    let kind = |(name, series): &Named| match () {
        () if is_tracker(name) || series.is_flag() => TargetKind::Presence,
        () if series.is_count() && LABELS[..3].iter().chain(&["heads"]).any(|words| mentions(name, words)) => {
            TargetKind::Presence
        }
        () if series.is_numeric() => TargetKind::Number,
        () => TargetKind::Classes,
    };
    let (wish, mut classes) = (wish.or(labels.first().map(|label| kind(label))), Vec::new());
    for named @ (name, series) in labels {
        let rule = match wish {
            _ if series.numbers + series.texts == 0 => "have some values",
            Some(TargetKind::Presence) if kind(named) != TargetKind::Presence && !series.is_count() => {
                "be on or off, or a head count, unless the `target` is another than presence"
            }
            Some(TargetKind::Number) if !series.is_numeric() => "hold numbers",
            Some(TargetKind::Classes) if series.is_count() => {
                classes.extend((0..=series.largest as i64).map(Json::from));
                continue;
            }
            Some(TargetKind::Classes) if series.is_numeric() || series.words.len() > MAX_STATES => {
                "be a count, or have up to 30 different words"
            }
            _ => {
                classes.extend(series.words.keys().cloned().map(Json::from));
                continue;
            }
        };
        return Err(format!("the label `{name}` must {rule}"));
    }
    let mut seen = BTreeSet::new();
    classes.retain(|class| seen.insert(class.to_string()));
    match wish {
        Some(TargetKind::Classes) => Ok(Target::try_from(json!({ "classes": classes }))?),
        Some(TargetKind::Number) => Ok(Target::Number),
        _ => Ok(Target::Presence),
    }
}
