//! The stages from top to bottom, each with the figures of the links that lead into it.

use flow::plan::Plan;
use indicatif::DecimalBytes;
use runtime::{Measures, Timings};

use super::page::escape;
use crate::chart::duration;
use crate::grouped;

const LEFT: usize = 44;
const LINE: usize = 15;
const GAP: usize = 16;

pub fn graph(plan: &Plan, measures: &Measures) -> String {
    let stages: Vec<_> =
        plan.nodes.chunk_by(|a, b| a.stage == b.stage).filter(|nodes| nodes.iter().any(|node| !node.helper)).collect();
    let place = |node: usize| stages.iter().position(|nodes| nodes[0].stage == plan.nodes[node].stage).unwrap_or(0);
    let mut arrows: Vec<_> = plan
        .edges()
        .map(|(to, _, input)| (place(input.from.node), place(to)))
        .filter(|(from, to)| from != to)
        .collect();
    arrows.sort_unstable();
    arrows.dedup();

    let (links, mut svg, mut boxes) = (plan.links(), String::new(), Vec::<std::ops::Range<usize>>::new());
    for (at, nodes) in stages.iter().enumerate() {
        let describe = |(from, _): &(usize, usize)| {
            let own: Vec<_> = links
                .iter()
                .zip(&measures.links)
                .filter(|(link, _)| (place(link.from.node), place(link.to)) == (*from, at))
                .collect();
            let records = grouped(own.iter().map(|(link, _)| measures.standings[link.to].taken[link.input]).sum());
            let wire = DecimalBytes(own.iter().map(|(_, link)| link.wire_bytes).sum());
            let median = Timings::pooled(own.iter().map(|(_, link)| &link.round_trips)).quantile(0.5);
            let figures = median.map_or("no link measured".into(), |median| {
                format!("{}, {wire}, RTT {}", flow::counted(&records, "record"), duration(median as f64))
            });
            format!("from {}: {figures}", stages[*from][0].stage)
        };
        let lines: Vec<_> = arrows.iter().filter(|(_, to)| *to == at).map(describe).collect();
        let (top, height) = (boxes.last().map_or(1, |above| above.end + GAP), 26 + LINE * lines.len());
        let members = nodes.iter().filter(|node| node.member.is_some() && !node.helper).count();
        let title =
            escape(&nodes[0].stage) + if members > 1 { format!(" × {members}") } else { String::new() }.as_str();
        svg += &format!("<rect x=\"{LEFT}\" y=\"{top}\" width=\"395\" height=\"{height}\" rx=\"6\" fill=\"#f2f5f9\"/>");
        svg += &format!("<text x=\"54\" y=\"{}\" font-size=\"13\" font-weight=\"600\">{title}</text>", top + 17);
        for (line, text) in (1..).zip(lines) {
            svg += &format!(
                "<text x=\"54\" y=\"{}\" font-size=\"11.5\" fill=\"#464c56\">{}</text>",
                top + 17 + LINE * line,
                escape(&text)
            );
        }
        boxes.push(top..top + height);
    }
    for (from, to) in arrows {
        let (start, end, bend) = (boxes[from].end - 9, boxes[to].start + 12, if from < to { -4 } else { 14 });
        let path = if to == from + 1 {
            format!("M240 {}v{}", boxes[from].end, GAP - 1)
        } else {
            format!("M{LEFT} {start}C{bend} {start} {bend} {end} {LEFT} {end}")
        };
        let dashes = if from < to { "" } else { " stroke-dasharray=\"4\"" };
        svg += &format!(
            "<path d=\"{path}\" fill=\"none\" stroke=\"#0072b2\" stroke-width=\"1.5\" marker-end=\"url(#tip)\"{dashes}/>"
        );
    }
    let tip = "<marker id=\"tip\" refX=\"5\" refY=\"2.5\" markerWidth=\"5\" markerHeight=\"5\" orient=\"auto\"><path d=\"M0 0l5 2.5L0 5z\" fill=\"#0072b2\"/></marker>";
    format!("<svg viewBox=\"0 0 440 {}\" role=\"img\">{tip}{svg}</svg>", boxes.last().map_or(0, |last| last.end + 1))
}
