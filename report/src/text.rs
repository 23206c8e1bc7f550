//! The summary as it is printed.

use std::fmt::{self, Display, Formatter};

use indicatif::DecimalBytes;
use stages::Target;

use crate::summary::{JUDGED, Judgement, LinkSummary};
use crate::tally::{Scores, headline_name};
use crate::{Summary, grouped, table};

pub fn figure(value: Option<f64>, digits: usize) -> String {
    value.map_or("-".into(), |value| format!("{value:.digits$}"))
}

/// The scores that stand beside the headline, each with its heading.
fn lesser(target: &Target, scores: &Scores) -> Vec<(&'static str, Option<f64>)> {
    match target {
        Target::Presence => {
            vec![(">precision", scores.precision), (">recall", scores.recall), (">Brier", scores.brier)]
        }
        Target::Classes(_) => vec![(">accuracy", scores.accuracy)],
        Target::Number => vec![(">MAE", scores.mae)],
    }
}

fn score_cells(target: &Target, name: &str, result: &Judgement, note: String) -> Vec<String> {
    let scores = &result.scores;
    let interval = scores.mcc_interval.or(scores.rmse_interval);
    let interval = interval.map_or("-".into(), |[low, high]| format!("{low:.2} to {high:.2}"));
    let baselines = [&result.clock_baseline].into_iter().chain(&result.same_as_now).map(Scores::headline);
    let others = lesser(target, scores).into_iter().map(|(_, score)| score).chain(baselines);
    [name.into(), grouped(scores.scored_rows), figure(scores.headline(), 3), interval]
        .into_iter()
        .chain(others.map(|score| figure(score, 3)))
        .chain([note])
        .collect()
}

fn link_cells(link: &LinkSummary) -> Vec<String> {
    let overhead = (link.payload_bytes > 0).then(|| 100.0 * (link.wire_bytes as f64 / link.payload_bytes as f64 - 1.0));
    let [p50, p99] = [link.rtt_us.p50, link.rtt_us.p99].map(|time| time.map_or("-".into(), grouped));
    let [payload, wire] = [link.payload_bytes, link.wire_bytes].map(|bytes| DecimalBytes(bytes).to_string());
    vec![format!("{} → {}", link.from, link.to), grouped(link.records), payload, wire, figure(overhead, 1), p50, p99]
}

/// Lays out headings and rows, for the terminal or for a page.
pub(crate) type Layout = fn(&[&str], Vec<Vec<String>>) -> String;

impl Summary {
    pub(crate) fn score_name(&self) -> &'static str {
        headline_name(self.target.learnt())
    }

    pub(crate) fn house_table(&self, layout: Layout) -> String {
        let [own, clock, now] = ["", "clock ", "same-as-now "].map(|whose| format!(">{whose}{}", self.score_name()));
        let mut headings = vec!["house", ">scored", &own, ">95% interval"];
        headings.extend(lesser(&self.target, &self.result.scores).iter().map(|(heading, _)| heading));
        headings.extend([clock.as_str()].into_iter().chain(self.horizon.map(|_| now.as_str())).chain(["served by"]));
        let houses = self.houses.iter().map(|(name, house)| {
            let model = format!(
                "{}{}",
                if house.shared { "shared " } else { "" },
                house.model.as_deref().unwrap_or("no model")
            );
            score_cells(
                &self.target,
                name,
                &house.result,
                if house.status == JUDGED { model } else { format!("{model}; {}", house.status) },
            )
        });
        let all = (self.houses.len() > 1).then(|| score_cells(&self.target, "all", &self.result, String::new()));
        layout(&headings, houses.chain(all).collect())
    }

    pub(crate) fn model_table(&self, layout: Layout) -> String {
        let models = self.models.iter().map(|(name, model)| {
            vec![
                name.clone(),
                model.contests.to_string(),
                model.wins.to_string(),
                figure(model.mcc.or(model.rmse), 3),
                figure(model.seconds, 2),
            ]
        });
        let score = format!(">validation {}", self.score_name());
        layout(&["model", ">contests", ">won or blended", &score, ">CPU s"], models.collect())
    }

    pub(crate) fn link_table(&self, layout: Layout) -> String {
        let headings = ["link", ">records", ">payload", ">wire", ">overhead %", ">RTT p50 µs", ">p99 µs"];
        layout(&headings, self.links.iter().map(link_cells).collect())
    }
}

impl Summary {
    fn write_scores(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let features = self
            .result
            .features
            .iter()
            .take(6)
            .map(|feature| format!("{} {:.0}%", feature.name, 100.0 * feature.importance));
        if features.len() > 0 {
            writeln!(f, "Features that matter most: {}\n", features.collect::<Vec<_>>().join(", "))?;
        }

        let counts = [self.counts.rows, self.counts.labelled_rows, self.counts.positive_rows].map(grouped);
        let [rows, labelled, positive] = counts;
        let positive = if self.target == Target::Presence { format!(", {positive} positive") } else { String::new() };
        let (state, data) =
            (if self.complete { "Finished" } else { "So far" }, if self.simulated { "simulated rows" } else { "rows" });
        writeln!(
            f,
            "{state}: {rows} {data} ({labelled} labelled{positive}) in {:.1} s over {}",
            self.seconds, self.transport
        )?;
        writeln!(f, "Rounds: {}, contests: {}, promotions: {}", self.rounds, self.contests, self.promotions)?;
        let ahead = self.horizon.map_or(String::new(), |horizon| format!(", {horizon} ahead"));
        let score = figure(self.result.scores.headline(), 3);
        writeln!(f, "Out-of-sample {}{ahead}: {score}. {}", self.score_name(), self.verdict)
    }
}

impl Display for Summary {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let last = if self.predicts { self.house_table(table) } else { self.stages.table(table) };
        let tables = [self.model_table(table), self.link_table(table), crate::hosts::table(&self.hosts, table), last];
        tables.iter().filter(|table| table.lines().count() > 1).try_for_each(|table| writeln!(f, "{table}"))?;
        if self.predicts {
            self.write_scores(f)?;
        } else {
            let state = if self.complete { "Finished in" } else { "So far:" };
            writeln!(f, "{state} {:.1} s over {}", self.seconds, self.transport)?;
        }
        if !self.unused.is_empty() {
            let more = if self.unused.len() > 10 { ", and more in summary.json" } else { "" };
            writeln!(f, "Not used: {}{more}", self.unused[..self.unused.len().min(10)].join(", ").escape_debug())?;
        }
        let place = if self.rejected > 0 { " (see rejects.jsonl)" } else { "" };
        writeln!(f, "Lost: {}, rejected: {}{place}, restarts: {}", self.lost, grouped(self.rejected), self.restarts)?;
        for (name, error) in self.processes.iter().filter_map(|(name, process)| Some((name, process.retired.as_ref()?)))
        {
            writeln!(f, "`{name}` kept failing and left the contest: {error}")?;
        }
        if !self.digest.is_empty() {
            writeln!(f, "Digest: {}", self.digest)?;
        }
        self.credits.iter().try_for_each(|credit| writeln!(f, "Data: {credit}"))
    }
}
