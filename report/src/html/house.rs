//! One house's figures.

use base64::prelude::{BASE64_STANDARD, Engine};
use flow::{Span, Time, Type};
use models::{Confusion, Scorecard};
use stages::Target;

use super::page::{bars, figures, table};
use crate::calendar::{Calendar, Hour, Sum};
use crate::chart::{Axis, Series, Style, chart, date};
use crate::grouped;
use crate::predictions::House;
use crate::rounds::Latest;
use crate::summary::Judgement;
use crate::tally::{Tally, has_variety, headline, headline_name, sum};

const WEEK: Span = Span::days(7);

fn day(time: Time) -> f64 {
    (time - Time(0)).per(Span::days(1))
}

/// For each day, the score of the week up to it. The line breaks where there is nothing to score.
fn weekly(name: &str, tally: &Tally) -> Series {
    let point = |end: &Time| {
        let week = sum(tally.days.range(*end - WEEK + Span(1)..=*end).map(|(_, counts)| counts));
        let is_before_gap = tally.days.range(*end + Span(1)..=*end + Span::days(2)).next().is_none();
        [(day(*end), if has_variety(&week, 1) { headline(&week) } else { f64::NAN })]
            .into_iter()
            .chain(is_before_gap.then_some((day(*end), f64::NAN)))
    };
    Series::new(name, Style::Line, tally.days.keys().flat_map(point))
}

/// The lowest and the highest mean label of any hour.
fn extremes(calendar: &Calendar) -> [f64; 2] {
    let means = calendar.days.values().flatten().map(|hour| f64::from(hour.labels[1] / hour.labels[0]));
    means.fold([f64::NAN; 2], |[low, high], mean| [low.min(mean), high.max(mean)])
}

/// A column per day and a row per hour, as a PNG, which keeps a year of houses small.
fn heat(calendar: &Calendar, pick: fn(&Hour) -> Sum, depth: &dyn Fn(f64) -> f64) -> String {
    let Some((first, last)) = calendar.days.keys().next().zip(calendar.days.keys().last()) else {
        return String::new();
    };
    let colour = |day: i64, hour: usize| match calendar.days.get(&day).map(|hours| pick(&hours[hour])) {
        None | Some([0.0, _]) => [214, 214, 214],
        Some([rows, sum]) => {
            let depth = depth(f64::from(sum) / f64::from(rows)).clamp(0.0, 1.0);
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
        "<div class=\"heat\"><div>{hours}</div><img alt=\"by day and hour\" src=\"data:image/png;base64,{source}\"><div>{days}</div></div>"
    )
}

pub fn contests(target: &Target, rounds: &Latest) -> String {
    let scores = |(model, scores): (&String, &Vec<(Time, f64)>)| {
        Series::new(model, Style::Dotted, scores.iter().map(|(time, score)| (day(*time), *score)))
    };
    let title = format!("validation {}", headline_name(target.learnt()));
    chart(Axis::Date, ["", &title], &rounds.scores.iter().map(scores).collect::<Vec<_>>())
}

pub fn importance(result: &Judgement) -> String {
    let shares = result.features.iter().take(10).map(|own| (own.name.as_str(), own.importance));
    bars(&shares.map(|(name, share)| (name, f64::from(share), format!("{:.0}%", 100.0 * share))).collect::<Vec<_>>())
}

fn confusion(target: &Target, whole: &Scorecard) -> String {
    let Confusion { tp, fp, tn, fn_ } = whole.binary;
    let (names, cells) = match target {
        Target::Presence => (vec!["present".into(), "absent".into()], vec![vec![tp, fn_], vec![fp, tn]]),
        _ => (
            target.spellings(),
            whole.classes.cells().iter().map(|row| row.iter().map(|n| *n as u64).collect()).collect(),
        ),
    };
    let headings: Vec<_> = names.iter().take(cells.len()).map(|name| format!(">predicted {name}")).collect();
    let headings: Vec<_> = [""].into_iter().chain(headings.iter().map(String::as_str)).collect();
    let row = |(name, cells): (&String, Vec<u64>)| {
        [format!("was {name}")].into_iter().chain(cells.into_iter().map(grouped)).collect()
    };
    table(&headings, names.iter().zip(cells).map(row))
}

pub fn figures_of(target: &Target, house: &House, rounds: Option<&Latest>, result: &Judgement) -> String {
    let rules = |name, times: fn(&Latest) -> &Vec<Time>| {
        Series::new(name, Style::Rules, rounds.into_iter().flat_map(times).map(|time| (day(*time), f64::NAN)))
    };
    let over_time = [
        weekly("model", &house.tallies.model),
        weekly("clock", &house.tallies.clock),
        rules("promotion", |rounds| &rounds.promotions),
        rules("drift", |rounds| &rounds.drifts),
        if result.same_as_now.is_some() {
            weekly("same as now", &house.tallies.same_as_now)
        } else {
            weekly("", &Tally::default())
        },
    ];
    let bins = house.calendar.calibration.iter().filter(|[rows, ..]| *rows >= 20.0);
    let observed =
        Series::new("observed", Style::Dotted, bins.map(|[rows, sum, present]| (sum / rows, present / rows)));
    let calibration = [observed, Series::new("perfect", Style::Line, [(0.0, 0.0), (1.0, 1.0)])];
    let ([low, high], score) = (extremes(&house.calendar), headline_name(target.learnt()));
    let is_presence = *target == Target::Presence;
    let depth = |mean: f64| if is_presence { mean.sqrt() } else { (mean - low) / (high - low) };
    let (actual, predicted, share) = match target {
        Target::Presence => ("Actual presence (grey: unknown)".into(), "Predicted presence", "share present"),
        Target::Classes(_) => {
            ("Actual class (darker: later in the list; grey: unknown)".into(), "Predicted class", "share right")
        }
        Target::Number => {
            (format!("Actual value, from {low:.2} (pale) to {high:.2} (grey: unknown)"), "Predicted value", "")
        }
    };
    // Words have no mean.
    let (is_scored, has_mean) = (result.scores.scored_rows > 0, target.holds() != Type::Text);
    let (has_classes, weeks) =
        (is_scored && *target != Target::Number, format!("Out-of-sample {score} over the past week"));
    let all = [
        (has_mean, actual.as_str(), heat(&house.calendar, |hour| hour.labels, &depth)),
        (has_mean, predicted, heat(&house.calendar, |hour| hour.predictions, &depth)),
        (is_scored, &weeks, chart(Axis::Date, ["", score], &over_time)),
        (
            rounds.is_some_and(|rounds| !rounds.scores.is_empty()),
            "Each model in each contest",
            rounds.map(|rounds| contests(target, rounds)).unwrap_or_default(),
        ),
        (has_classes, "Calibration", chart(Axis::Number, ["predicted probability", share], &calibration)),
        (!result.features.is_empty(), "Features that matter", importance(result)),
        (has_classes, "Confusion matrix", confusion(target, &house.tallies.model.whole())),
    ];
    figures(all.into_iter().filter(|(is_shown, ..)| *is_shown).map(|(_, caption, html)| (caption, html)))
}
