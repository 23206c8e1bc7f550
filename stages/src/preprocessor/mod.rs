//! Turns a row into features and a label.

mod features;

use std::collections::BTreeMap;

use flow::plan::{Draft, Kind, Member, Opening, Port, Spot};
use flow::{Error, Key, Operator, Output, Record, Replica, Span, Spread, Stage, Time, state_of};
use jiff::tz::TimeZone;
use serde::{Deserialize, Serialize};

use self::features::{CLOCK_NAMES, Feature, Make, Track, clock};
use crate::filler::was_filled;
use crate::{Example, FieldKind, Stream, Target};

pub const KIND: Kind = Kind::new::<Settings>("preprocessor", plan, open).reads(&["rows"]);

const MAX_FEATURES: usize = 10_000;
const MAX_HORIZON_STEPS: f64 = 10_080.0;

/// Turns a row into features and a label.
#[derive(Serialize, Deserialize, schemars::JsonSchema)]
#[serde(default, deny_unknown_fields)]
struct Settings {
    /// The features to make. By default, they follow from each field's kind.
    features: Vec<Declaration>,
    /// How far ahead the label is predicted. Above zero, the label so far is one more column.
    horizon: Span,
}

/// One way of making features, for every column of a kind, for named columns, or else for all.
#[derive(Serialize, Deserialize, schemars::JsonSchema)]
#[serde(deny_unknown_fields)]
struct Declaration {
    /// What is made of each column.
    make: Make,
    /// Only for the columns of this kind.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    kind: Option<FieldKind>,
    /// Only for the columns with these names.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    columns: Option<Vec<String>>,
    /// The times over which the past fades by a factor of e. Each gives a feature.
    #[serde(default)]
    over: Vec<Span>,
}

impl Default for Settings {
    fn default() -> Self {
        use FieldKind::{Amount, Counter, Flag, Reading};
        let usual: [(_, _, &[i64]); 17] = [
            (Make::Clock, None, &[]),
            (Make::Value, Some(Reading), &[]),
            (Make::Departure, Some(Reading), &[10, 30, 120, 1440]),
            (Make::Activity, Some(Reading), &[5, 30]),
            (Make::Moves, Some(Reading), &[30]),
            (Make::SinceMove, Some(Reading), &[]),
            (Make::SinceRise, Some(Reading), &[]),
            (Make::Value, Some(Flag), &[]),
            (Make::Moves, Some(Flag), &[10, 60, 360]),
            (Make::SinceMove, Some(Flag), &[]),
            (Make::Activity, Some(Counter), &[5, 30, 120]),
            (Make::SinceMove, Some(Counter), &[]),
            (Make::Value, Some(Counter), &[]),
            (Make::Departure, Some(Counter), &[120]),
            (Make::Value, Some(Amount), &[]),
            (Make::Activity, Some(Amount), &[30, 120]),
            (Make::Departure, Some(Amount), &[120]),
        ];
        let declare = |(make, kind, minutes): (_, _, &[i64])| Declaration {
            make,
            kind,
            columns: None,
            over: minutes.iter().copied().map(Span::minutes).collect(),
        };
        Self { features: usual.map(declare).into(), horizon: Span::ZERO }
    }
}

fn plan(draft: &mut Draft) -> Option<Vec<Member>> {
    let settings: Settings = draft.settings()?;
    for Declaration { make, over, .. } in &settings.features {
        let is_sound = make.has_window() != over.is_empty() && !over.contains(&Span::ZERO);
        let rule = "given times in `over` for `departure`, `spread`, `activity` and `moves`, and for no others";
        draft.require(is_sound, "features", rule);
    }
    let (_, stream): (_, Stream) = draft.only("rows")?;
    let is_whole = settings.horizon.0 % stream.step.0 == 0 && settings.horizon.per(stream.step) <= MAX_HORIZON_STEPS;
    draft.require(is_whole, "horizon", &format!("a whole number of steps of {}, up to 10,080", stream.step));
    let columns = columns(&settings, &stream);
    let known: Vec<_> = columns.iter().map(|(name, _)| name).collect();
    for name in settings.features.iter().flat_map(|declared| declared.columns.iter().flatten()) {
        if *name == stream.label && settings.horizon == Span::ZERO {
            draft.problem(
                Spot::Value(&["features"]),
                format!("`{name}` is the label"),
                "it is an input only with a `horizon`",
            );
        } else {
            draft.among(Spot::Value(&["features"]), "column", name, &known);
        }
    }
    let features = Preprocessor::new(&settings, &stream).ok()?.names;
    draft.require((1..=MAX_FEATURES).contains(&features.len()), "features", "such that 1 to 10,000 are made");
    let stream = Stream { features, horizon: settings.horizon, ..stream.through(KIND.name, &settings) };
    let member = Member::new(&settings, [Port::new("examples", Example::schema(&stream))]);
    Some(vec![member.based_on(stream.basis()).spread(Spread::Keys)])
}

fn open(opening: &Opening) -> Result<Operator, Error> {
    Ok(Operator::stage(Preprocessor::new(&opening.settings()?, &opening.about("rows")?)?))
}

/// The cells of a row that features may use.
fn columns(settings: &Settings, stream: &Stream) -> Vec<(String, FieldKind)> {
    let kind = if stream.label_kind == FieldKind::Class { FieldKind::Reading } else { stream.label_kind };
    let label = (settings.horizon > Span::ZERO).then(|| (stream.label.clone(), kind));
    stream.fields.iter().cloned().chain(label).collect()
}

struct Preprocessor {
    step: Span,
    horizon: Span,
    fields: usize,
    target: Target,
    kinds: Vec<FieldKind>,
    zones: BTreeMap<Key, TimeZone>,
    zone: TimeZone,
    features: Vec<Feature>,
    has_clock: bool,
    names: Vec<String>,
}

#[derive(Clone, Default, Serialize, Deserialize)]
struct House {
    latest: Option<Time>,
    tracks: Vec<Track>,
    memories: Vec<[f64; 2]>,
}

impl Preprocessor {
    fn new(settings: &Settings, stream: &Stream) -> Result<Self, Error> {
        let (columns, mut features, mut names) = (columns(settings, stream), Vec::new(), Vec::new());
        for declared in settings.features.iter().filter(|declared| declared.make != Make::Clock) {
            let is_chosen = |(_, (name, kind)): &(usize, &(String, FieldKind))| {
                declared.kind.is_none_or(|chosen| chosen == *kind)
                    && declared.columns.as_ref().is_none_or(|chosen| chosen.contains(name))
            };
            let (make, word) = (declared.make, serde_json::json!(declared.make));
            let word = word.as_str().unwrap_or_default();
            for (column, (name, _)) in columns.iter().enumerate().filter(is_chosen) {
                let windows = if make.has_window() { &declared.over[..] } else { &[stream.step] };
                for &over in windows.iter().take((MAX_FEATURES + 1).saturating_sub(names.len())) {
                    features.push(Feature { column, make, over, left_after_step: (-stream.step.per(over)).exp() });
                    names.push(match make {
                        Make::Value => name.clone(),
                        _ if make.has_window() => format!("{name}.{word}.{over}"),
                        _ => format!("{name}.{word}"),
                    });
                }
            }
        }
        if let Some(name) = (Stream { horizon: settings.horizon, ..stream.clone() }).anchor_name() {
            features.push(Feature {
                column: stream.fields.len(),
                make: Make::Latest,
                over: stream.step,
                left_after_step: 0.0,
            });
            names.push(name);
        }
        let has_clock = settings.features.iter().any(|declared| declared.make == Make::Clock);
        names.extend(CLOCK_NAMES.iter().filter(|_| has_clock).map(|name| name.to_string()));
        let (kinds, fields) = (columns.into_iter().map(|(_, kind)| kind).collect(), stream.fields.len());
        Ok(Self {
            step: stream.step,
            horizon: settings.horizon,
            fields,
            target: stream.target.clone(),
            kinds,
            zones: stream.zones()?,
            zone: TimeZone::get(&stream.zone).map_err(Error::failed)?,
            features,
            has_clock,
            names,
        })
    }

    fn advance(&self, house: &mut House, row: &Record) -> Vec<f32> {
        house.tracks.resize(self.kinds.len(), Track::default());
        house.memories.resize(self.features.len(), [0.0; 2]);
        let elapsed = house.latest.replace(row.time).map_or(self.step, |latest| row.time - latest);
        let observe = |(at, track): (usize, &mut Track)| {
            let value = if at == self.fields { self.target.label(&row.values[at]) } else { row.values[at].number() };
            track.observe(self.kinds[at], row.time, value, was_filled(&row.values, self.fields, at))
        };
        let seen: Vec<_> = house.tracks.iter_mut().enumerate().map(observe).collect();
        let mut values = Vec::with_capacity(self.names.len());
        values.extend(self.features.iter().zip(&mut house.memories).map(|(feature, memory)| {
            feature.next(memory, &seen[feature.column], elapsed, self.step).map_or(f32::NAN, |value| value as f32)
        }));
        values
    }
}

impl Stage for Preprocessor {
    type State = BTreeMap<Key, House>;

    fn record(&self, houses: &mut Self::State, _: usize, row: Record, out: &mut Output) -> Result<(), Error> {
        let is_measured = |at: usize| !row.values[at].is_null() && !was_filled(&row.values, self.fields, at);
        let (measured, house) = ((0..self.kinds.len()).any(is_measured), state_of(houses, &row.key));
        // A row may exist only because the motion sensor spoke, and later rows must not be able to tell.
        let mut features = if measured { self.advance(house, &row) } else { self.advance(&mut house.clone(), &row) };

        let local = self.zones.get(&row.key).unwrap_or(&self.zone).to_datetime((row.time + self.horizon).timestamp());
        let [weekday, hour, minute] =
            [local.weekday().to_monday_zero_offset(), local.hour(), local.minute()].map(|part| part as u16);
        let minute_of_week = (weekday * 24 + hour) * 60 + minute;
        if self.has_clock {
            features.extend(clock(minute_of_week));
        }
        let label = self.target.label(&row.values[self.fields]);
        out.send(0, Example { features: features.into(), label, minute_of_week, measured }.record(row.key, row.time));
        Ok(())
    }

    fn adopt(&self, houses: &mut Self::State, other: Self::State, replica: &Replica) -> Result<(), Error> {
        houses.extend(other.into_iter().filter(|(key, _)| replica.owns(key)));
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::{conform, row, stream};

    fn made(settings: &str, rows: Vec<Record>) -> (Vec<String>, Vec<Example>) {
        let stage = Preprocessor::new(&toml::from_str(settings).unwrap(), &stream()).unwrap();
        let records = conform(&stage, rows.into_iter().map(|row| (0, row)).collect()).remove(0);
        (stage.names, records.iter().map(|record| Example::read(record).unwrap()).collect())
    }

    #[test]
    fn running_features_equal_sums_over_the_whole_past() {
        let series = [(0, 20.0), (1, 21.0), (2, 21.0), (7, 19.5), (8, 20.0), (11, 20.0)];
        let declared = ["departure", "spread", "activity", "moves"]
            .map(|make| format!("{{make='{make}', kind='reading', over=['4m']}}"));
        let settings = format!("features = [{}, {{make='since_rise', columns=['temperature']}}]", declared.join(","));
        let (names, examples) =
            made(&settings, series.map(|(at, value)| row("a", at, [Some(value), None, None])).into());
        assert_eq!(names[0], "temperature.departure.4m");

        let left = |at: usize| (-(11 - series[at].0) as f64 / 4.0).exp();
        let weight = |at: usize| if at == 0 { left(0) } else { left(at) - left(at - 1) };
        let mean: f64 = (0..6).map(|at| weight(at) * series[at].1).sum();
        let variance: f64 = (0..6).map(|at| weight(at) * (series[at].1 - mean).powi(2)).sum();
        let activity: f64 = (1..6).map(|at| left(at) * (series[at].1 - series[at - 1].1).abs()).sum();
        let expected = [20.0 - mean, variance.sqrt(), activity.sqrt(), (left(1) + left(3) + left(4)).sqrt(), 4f64.ln()];
        for (made, expected) in examples[5].features.iter().zip(expected) {
            assert!((f64::from(*made) - expected).abs() < 1e-6, "{made} against {expected}");
        }
    }

    #[test]
    fn neither_a_label_nor_its_row_changes_later_features() {
        let reading = |at, value, label| row("a", at, [Some(value), Some(0.0), label]);
        let (_, quiet) = made("", vec![reading(0, 20.0, None), reading(1, 21.0, None), reading(9, 22.0, None)]);
        let motion = row("a", 5, [None, None, Some(1.0)]);
        let (_, busy) = made(
            "",
            vec![reading(0, 20.0, Some(1.0)), reading(1, 21.0, Some(0.0)), motion, reading(9, 22.0, Some(1.0))],
        );
        assert_eq!(quiet[2].features, busy[3].features);
        assert!(!busy[2].measured);
    }

    #[test]
    fn the_clock_follows_daylight_saving() {
        let minutes = |text: &str| text.parse::<jiff::Timestamp>().unwrap().as_second() / 60;
        let rows =
            ["2025-03-29T08:00Z", "2025-03-30T07:00Z"].map(|time| row("a", minutes(time), [Some(20.0), None, None]));
        let (_, examples) = made("features = [{make='clock'}]", rows.into());
        let hour_and_day = |example: &Example| (example.features[0], example.features[3]);
        assert_eq!([hour_and_day(&examples[0]), hour_and_day(&examples[1])], [(8.0, 5.0), (8.0, 6.0)]);
    }

    #[test]
    fn a_forecast_may_use_the_label_so_far() {
        let (names, examples) =
            made("horizon = '30m'\nfeatures = [{make='value'}]", vec![row("b", 0, [None, None, Some(1.0)])]);
        assert_eq!((names[2].as_str(), examples[0].features[2]), ("present", 1.0));
        assert_eq!(examples[0].minute_of_week, 3 * 1440 + 30, "1970 began on a Thursday");
    }
}
