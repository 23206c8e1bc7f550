//! One house's figures.

use base64::prelude::{BASE64_STANDARD, Engine};
use flow::{Span, Time};
use models::Confusion;

use super::page::{bars, figures, table};
use crate::calendar::{Calendar, Hour, Split};
use crate::chart::{Axis, Series, Style, chart, date};
use crate::grouped;
use crate::predictions::House;
use crate::rounds::Latest;
use crate::summary::Judgement;
use crate::tally::Tally;

const WEEK: Span = Span::days(7);

fn day(time: Time) -> f64 {
    (time - Time(0)).per(Span::days(1))
}

/// For each day, the MCC of the week up to it. The line breaks where there is nothing to score.
fn weekly(name: &str, tally: &Tally) -> Series {
    let point = |end: &Time| {
        let mut week = Confusion::default();
        tally.days.range(*end - WEEK + Span(1)..=*end).for_each(|(_, counts)| week += *counts);
        let has_both = week.tp + week.fn_ > 0 && week.tn + week.fp > 0;
        let is_before_gap = tally.days.range(*end + Span(1)..=*end + Span::days(2)).next().is_none();
        [(day(*end), if has_both { week.mcc() } else { f64::NAN })]
            .into_iter()
            .chain(is_before_gap.then_some((day(*end), f64::NAN)))
    };
    Series::new(name, Style::Line, tally.days.keys().flat_map(point))
}

/// A column per day and a row per hour, as a PNG, which keeps a year of houses small.
fn heat(calendar: &Calendar, split: fn(&Hour) -> Split) -> String {
    let Some((first, last)) = calendar.days.keys().next().zip(calendar.days.keys().last()) else {
        return String::new();
    };
    let colour = |day: i64, hour: usize| match calendar.days.get(&day).map(|hours| split(&hours[hour])) {
        None | Some([0, 0]) => [214, 214, 214],
        Some([absent, present]) => {
            let depth = (f64::from(present) / f64::from(absent + present)).sqrt();
            [(250.0, 0.0), (252.0, 74.0), (255.0, 140.0)].map(|(pale, deep)| (pale + depth * (deep - pale)) as u8)
        }
    };
    let pixels: Vec<u8> = (0..24).flat_map(|hour| (*first..=*last).flat_map(move |day| colour(day, hour))).collect();
    let mut image = Vec::new();
    let mut encoder = png::Encoder::new(&mut image, (last - first + 1) as u32, 24);
    encoder.set_color(png::ColorType::Rgb);
    encoder.write_header().and_then(|mut writer| writer.write_image_data(&pixels)).expect("the pixels fill the image");
    let spans = |labels: [String; 3]| labels.map(|label| format!("<span>{label}</span>")).concat();
    let hours = spans(["0 h", "12 h", "24 h"].map(String::from));
    let days =
        spans([*first, first.midpoint(*last), *last].map(|day| date(day as f64).strftime("%-d %b %Y").to_string()));
    let source = BASE64_STANDARD.encode(image);
    format!(
        "<div class=\"heat\"><div>{hours}</div><img alt=\"presence by day and hour\" src=\"data:image/png;base64,{source}\"><div>{days}</div></div>"
    )
}

pub fn contests(rounds: &Latest) -> String {
    let scores = |(model, scores): (&String, &Vec<(Time, f64)>)| {
        Series::new(model, Style::Dotted, scores.iter().map(|(time, mcc)| (day(*time), *mcc)))
    };
    chart(Axis::Date, ["", "validation MCC"], &rounds.scores.iter().map(scores).collect::<Vec<_>>())
}

pub fn importance(result: &Judgement) -> String {
    let bar = |feature: &'_ crate::summary::Feature| {
        (f64::from(feature.importance), format!("{:.0}%", 100.0 * feature.importance))
    };
    bars(
        &result
            .features
            .iter()
            .take(10)
            .map(|feature| (feature.name.as_str(), bar(feature).0, bar(feature).1))
            .collect::<Vec<_>>(),
    )
}

pub fn figures_of(house: &House, rounds: Option<&Latest>, result: &Judgement) -> String {
    let rules = |name, times: fn(&Latest) -> &Vec<Time>| {
        Series::new(name, Style::Rules, rounds.into_iter().flat_map(times).map(|time| (day(*time), f64::NAN)))
    };
    let over_time = [
        weekly("model", &house.tallies.model),
        weekly("clock", &house.tallies.clock),
        rules("promotion", |rounds| &rounds.promotions),
        rules("drift", |rounds| &rounds.drifts),
    ];
    let bins = house.calendar.calibration.iter().filter(|[rows, ..]| *rows >= 20.0);
    let observed =
        Series::new("observed", Style::Dotted, bins.map(|[rows, sum, present]| (sum / rows, present / rows)));
    let calibration = [observed, Series::new("perfect", Style::Line, [(0.0, 0.0), (1.0, 1.0)])];
    let Confusion { tp, fp, tn, fn_ } = house.tallies.model.whole();
    let row = |name: &str, present, absent| vec![name.into(), grouped(present), grouped(absent)];
    let confusion = table(
        &["", ">predicted present", ">predicted absent"],
        [row("was present", tp, fn_), row("was absent", fp, tn)],
    );

    let is_scored = result.scores.scored_rows > 0;
    let all = [
        (true, "Actual presence (grey: unknown)", heat(&house.calendar, |hour| hour.labels)),
        (true, "Predicted presence", heat(&house.calendar, |hour| hour.predictions)),
        (is_scored, "Out-of-sample MCC over the past week", chart(Axis::Date, ["", "MCC"], &over_time)),
        (
            rounds.is_some_and(|rounds| !rounds.scores.is_empty()),
            "Each model in each contest",
            rounds.map(contests).unwrap_or_default(),
        ),
        (is_scored, "Calibration", chart(Axis::Number, ["predicted probability", "share present"], &calibration)),
        (!result.features.is_empty(), "Features that matter", importance(result)),
        (is_scored, "Confusion matrix", confusion),
    ];
    figures(all.into_iter().filter(|(is_shown, ..)| *is_shown).map(|(_, caption, html)| (caption, html)))
}
