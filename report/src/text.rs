//! The summary as it is printed.

use std::fmt::{self, Display, Formatter};

use indicatif::DecimalBytes;

use crate::summary::{JUDGED, Judgement, LinkSummary};
use crate::{Summary, grouped, table};

pub fn figure(value: Option<f64>, digits: usize) -> String {
    value.map_or("-".into(), |value| format!("{value:.digits$}"))
}

fn score_cells(name: &str, result: &Judgement, note: String) -> Vec<String> {
    let scores = &result.scores;
    let interval = scores.mcc_interval.map_or("-".into(), |[low, high]| format!("{low:.2} to {high:.2}"));
    let baselines = [&result.clock_baseline].into_iter().chain(&result.same_as_now).map(|baseline| baseline.mcc);
    let others =
        [scores.precision, scores.recall, scores.brier].into_iter().chain(baselines).map(|score| figure(score, 3));
    [name.into(), grouped(scores.scored_rows), figure(scores.mcc, 3), interval]
        .into_iter()
        .chain(others)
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
type Layout = fn(&[&str], Vec<Vec<String>>) -> String;

impl Summary {
    pub(crate) fn house_table(&self, layout: Layout) -> String {
        let mut headings =
            vec!["house", ">scored", ">MCC", ">95% interval", ">precision", ">recall", ">Brier", ">clock MCC"];
        headings.extend(self.horizon.map(|_| ">same-as-now MCC").into_iter().chain(["served by"]));
        let houses = self.houses.iter().map(|(name, house)| {
            let model = format!(
                "{}{}",
                if house.shared { "shared " } else { "" },
                house.model.as_deref().unwrap_or("no model")
            );
            score_cells(
                name,
                &house.result,
                if house.status == JUDGED { model } else { format!("{model}; {}", house.status) },
            )
        });
        let all = (self.houses.len() > 1).then(|| score_cells("all", &self.result, String::new()));
        layout(&headings, houses.chain(all).collect())
    }

    pub(crate) fn model_table(&self, layout: Layout) -> String {
        let models = self.models.iter().map(|(name, model)| {
            vec![
                name.clone(),
                model.contests.to_string(),
                model.wins.to_string(),
                figure(model.mcc, 3),
                figure(model.seconds, 2),
            ]
        });
        layout(&["model", ">contests", ">won or blended", ">validation MCC", ">CPU s"], models.collect())
    }

    pub(crate) fn link_table(&self, layout: Layout) -> String {
        let headings = ["link", ">records", ">payload", ">wire", ">overhead %", ">RTT p50 µs", ">p99 µs"];
        layout(&headings, self.links.iter().map(link_cells).collect())
    }
}

impl Display for Summary {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let tables = [self.model_table(table), self.link_table(table), self.house_table(table)];
        tables.iter().filter(|table| table.lines().count() > 1).try_for_each(|table| writeln!(f, "{table}"))?;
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
        let (state, data) =
            (if self.complete { "Finished" } else { "So far" }, if self.simulated { "simulated rows" } else { "rows" });
        writeln!(
            f,
            "{state}: {rows} {data} ({labelled} labelled, {positive} positive) in {:.1} s over {}",
            self.seconds, self.transport
        )?;
        writeln!(
            f,
            "Rounds: {}, of which {} contests, with {} promotions",
            self.rounds, self.contests, self.promotions
        )?;
        let ahead = self.horizon.map_or(String::new(), |horizon| format!(", {horizon} ahead"));
        writeln!(f, "Out-of-sample MCC{ahead}: {}. {}", figure(self.result.scores.mcc, 3), self.verdict)?;
        let place = if self.rejected > 0 { " (see rejects.jsonl)" } else { "" };
        writeln!(f, "Lost: {}, rejected: {}{place}, restarts: {}", self.lost, grouped(self.rejected), self.restarts)?;
        for (name, error) in self.processes.iter().filter_map(|(name, process)| Some((name, process.retired.as_ref()?)))
        {
            writeln!(f, "`{name}` kept failing and left the contest: {error}")?;
        }
        writeln!(f, "Digest: {}", self.digest)?;
        self.credits.iter().try_for_each(|credit| writeln!(f, "Data: {credit}"))
    }
}
