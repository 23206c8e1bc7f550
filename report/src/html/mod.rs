//! `report.html`: one file that opens offline.

mod graph;
mod house;
pub mod page;

use std::collections::BTreeMap;

use flow::plan::Plan;
use flow::{Key, Span};
use runtime::{Measures, Timings};
use stages::Target;

use self::page::{bars, escape, figures, note, page, section, table};
use crate::chart::{Axis, Series, chart};
use crate::predictions::House;
use crate::rounds::Rounds;
use crate::text::figure;
use crate::{Summary, grouped};

/// What the page shows beyond the summary.
pub struct Details {
    pub measures: Measures,
    pub houses: BTreeMap<Key, House>,
    pub rounds: Rounds,
    /// The first few, as (origin, reason).
    pub rejects: Vec<(String, String)>,
}

fn tiles(summary: &Summary) -> String {
    let (whose, baseline) = match summary.result.same_as_now.as_ref().filter(|_| summary.target != Target::Presence) {
        Some(same_as_now) => ("same-as-now", same_as_now),
        None => ("clock", &summary.result.clock_baseline),
    };
    let name = format!("{whose} {}", summary.score_name());
    let tiles = [
        (summary.score_name(), figure(summary.result.scores.headline(), 3)),
        (&name, figure(baseline.headline(), 3)),
        (if summary.simulated { "simulated rows" } else { "rows" }, grouped(summary.counts.rows)),
        ("rounds", grouped(summary.rounds.into())),
        ("seconds", figure(Some(summary.seconds), 1)),
        ("lost", grouped(summary.lost)),
    ];
    format!(
        "<div class=\"tiles\">{}</div>",
        tiles.map(|(name, value)| format!("<div><b>{value}</b>{name}</div>")).concat()
    )
}

fn houses(summary: &Summary, details: &Details) -> String {
    let mut html = summary.house_table(table);
    for (at, (name, own)) in summary.houses.iter().enumerate() {
        let rounds = details.rounds.latest.get(&Some(name.clone())).or(details.rounds.latest.get(&None));
        let figures = details
            .houses
            .get(name.as_str())
            .map_or(note("No rows yet."), |scored| house::figures_of(&summary.target, scored, rounds, &own.result));
        html += &format!(
            "<details{}><summary>{}</summary>{figures}</details>",
            if at == 0 { " open" } else { "" },
            escape(name)
        );
    }
    html
}

fn links(plan: &Plan, summary: &Summary, measures: &Measures) -> String {
    let round_trips = Timings::pooled(measures.links.iter().map(|link| &link.round_trips));
    let times = [
        Series::distribution("round trip", &round_trips),
        Series::distribution("row to prediction", &measures.latencies),
    ];
    let mut ports = BTreeMap::<&str, (u64, u64)>::new();
    for link in &summary.links {
        let (payload, wire) = ports.entry(&link.port).or_default();
        (*payload, *wire) = (*payload + link.payload_bytes, *wire + link.wire_bytes);
    }
    let overhead = |(port, (payload, wire)): (_, (u64, u64))| {
        let percent = 100.0 * (wire as f64 / payload as f64 - 1.0);
        (payload > 0).then(|| (port, percent, format!("{percent:.1}%")))
    };
    let overheads = bars(&ports.into_iter().filter_map(overhead).collect::<Vec<_>>());
    let right = chart(Axis::Duration, ["", "share within"], &times)
        + "<figcaption>Wire bytes beyond the payload</figcaption>"
        + overheads.as_str();
    figures([("The graph", graph::graph(plan, measures)), ("Distribution of times", right)])
        + format!("<details><summary>Every link</summary>{}</details>", summary.link_table(table)).as_str()
        + note(
            "At full speed every core is busy, so these times are mostly the wait for one. Replay with --speed to see the transport's own.",
        ).as_str()
}

fn data(summary: &Summary, details: &Details) -> String {
    let row = |(name, house): (&String, &crate::summary::House)| {
        let gaps = details.houses.get(name.as_str()).map_or(&[][..], |scored| &scored.calendar.gaps);
        let hours = |span: Span| format!("{:.1} h", span.per(Span::hours(1)));
        let longest = gaps
            .iter()
            .max_by_key(|gap| gap.1)
            .map(|(start, length)| format!("{} from {}", hours(*length), start.timestamp().strftime("%F %R UTC")));
        let counts = [house.counts.rows, house.counts.labelled_rows, gaps.len() as u64].map(grouped);
        [name.clone()]
            .into_iter()
            .chain(counts)
            .chain([hours(Span(gaps.iter().map(|gap| gap.1.0).sum())), longest.unwrap_or_default()])
            .collect()
    };
    let mut html =
        table(&["house", ">rows", ">labelled", ">gaps over 1 h", ">in all", "longest"], summary.houses.iter().map(row));
    if summary.houses.is_empty() {
        html.clear();
    }
    html += &note(&format!("Rejects: {}. Restarts: {}.", grouped(summary.rejected), summary.restarts));
    if !details.rejects.is_empty() {
        html += &table(
            &["first rejects", "reason"],
            details.rejects.iter().map(|(origin, reason)| vec![origin.clone(), reason.clone()]),
        );
    }
    html
}

pub fn report(plan: &Plan, summary: &Summary, details: &Details) -> String {
    let shared = details.rounds.latest.get(&None).filter(|_| summary.houses.len() > 1);
    let overall = shared.map(|shared| {
        [
            ("The shared model's contests", house::contests(&summary.target, shared)),
            ("Features that matter, over all houses", house::importance(&summary.result)),
        ]
    });
    let learning = [
        tiles(summary),
        section("Houses", &houses(summary, details)),
        section("Models", &(summary.model_table(table) + figures(overall.into_iter().flatten()).as_str())),
    ];
    let digest = if summary.digest.is_empty() { String::new() } else { format!(", digest {}", summary.digest) };
    let body = [
        if summary.predicts { learning.concat() } else { section("Stages", &summary.stages.table(table)) },
        if summary.hosts.is_empty() {
            String::new()
        } else {
            section("Hosts", &crate::hosts::table(&summary.hosts, table))
        },
        section("Links", &links(plan, summary, &details.measures)),
        section("Data", &data(summary, details)),
        summary.credits.iter().map(|credit| note(&format!("Data: {credit}"))).collect(),
        note(&format!("mlflow-iot {}{digest}", env!("CARGO_PKG_VERSION"))),
    ];
    let state = if summary.complete { "Run" } else { "Unfinished run" };
    let transport = if summary.transport.is_empty() { String::new() } else { format!(" over {}", summary.transport) };
    page(
        &format!("{state}{transport}{}", if summary.simulated { ", on simulated data" } else { "" }),
        &summary.verdict,
        &body.concat(),
    )
}
