//! `summary.json`.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{BufRead, BufReader};
use std::path::PathBuf;

use datasets::TableWriter;
use flow::plan::{Link, Plan};
use flow::{Reject, Span};
use runtime::{Error, LinkMeasures, Measures, ProcessMeasures, RunFolder, Timings};
use serde::{Deserialize, Serialize};
use stages::comparator::{ROUNDS, model_name};
use stages::gateway::Counts;
use stages::{Stream, Target, prediction_columns};

use crate::flows::Flows;
use crate::hosts::{self, HostSummary};
use crate::html::{self, Details};
use crate::predictions::{Scorer, Tallies};
use crate::rounds::{Entrant, Latest, Rounds};
use crate::tally::Scores;

#[derive(Debug, Serialize)]
pub struct Summary {
    pub transport: String,
    pub seconds: f64,
    pub complete: bool,
    pub simulated: bool,
    pub credits: Vec<String>,
    #[serde(flatten)]
    pub counts: Counts,
    pub rounds: u32,
    pub contests: u32,
    pub promotions: u32,
    #[serde(flatten)]
    pub result: Judgement,
    /// Whether the model beats its baseline, in a sentence.
    pub verdict: String,
    pub target: Target,
    pub horizon: Option<Span>,
    pub digest: String,
    /// Records that were sent and never taken. Until the run is complete they are `pending`, not lost.
    pub lost: u64,
    pub pending: u64,
    pub rejected: u64,
    pub restarts: u64,
    pub models: BTreeMap<String, Entrant>,
    pub houses: BTreeMap<String, House>,
    pub stages: Flows,
    /// Whether the pipeline predicts anything.
    #[serde(skip)]
    pub predicts: bool,
    /// What a live gateway was sent and had no field for.
    pub unused: Vec<String>,
    pub links: Vec<LinkSummary>,
    /// From a row's leaving its gateway to its prediction's being logged.
    pub latency_us: Percentiles,
    pub processes: BTreeMap<String, ProcessMeasures>,
    /// Empty unless each ran its own share.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub hosts: Vec<HostSummary>,
}

#[derive(Debug, Serialize)]
pub struct Judgement {
    #[serde(flatten)]
    pub scores: Scores,
    pub clock_baseline: Scores,
    /// The baseline of a forecast.
    pub same_as_now: Option<Scores>,
    /// Most important first.
    pub features: Vec<Feature>,
}

#[derive(Debug, Serialize)]
pub struct Feature {
    pub name: String,
    pub importance: f32,
}

#[derive(Debug, Serialize)]
pub struct House {
    pub status: &'static str,
    #[serde(flatten)]
    pub counts: Counts,
    pub served_rows: u64,
    /// What served it last.
    pub model: Option<String>,
    pub shared: bool,
    #[serde(flatten)]
    pub result: Judgement,
}

const TABLE: &str = "predictions.parquet";
const PAGE: &str = "report.html";
pub(crate) const JUDGED: &str = "ok";

#[derive(Debug, Serialize)]
pub struct LinkSummary {
    pub from: String,
    pub to: String,
    pub port: String,
    pub records: u64,
    pub messages: u64,
    pub control_messages: u64,
    pub payload_bytes: u64,
    pub wire_bytes: u64,
    pub rtt_us: Percentiles,
}

#[derive(Debug, Serialize)]
pub struct Percentiles {
    pub p50: Option<u64>,
    pub p99: Option<u64>,
    pub samples: u64,
}

impl From<&Timings> for Percentiles {
    fn from(timings: &Timings) -> Self {
        Self { p50: timings.quantile(0.5), p99: timings.quantile(0.99), samples: timings.count() }
    }
}

/// A complete run's results cannot have a torn tail, so any that are missing have been damaged since.
fn expect(measures: &Measures, path: PathBuf, found: u64, made: u64) -> Result<(), Error> {
    let cause = flow::Error::damaged(format!("it holds {found} of the run's {made} records"));
    if measures.complete && found != made { Err(Error::Content { path, cause }) } else { Ok(()) }
}

fn judge(tallies: &Tallies, models: &[&Latest], horizon: Option<Span>) -> Judgement {
    let (models, mut means): (Vec<_>, BTreeMap<_, f32>) =
        (models.iter().filter(|model| !model.importance.is_empty()).collect(), BTreeMap::new());
    for (name, share) in models.iter().flat_map(|model| &model.importance) {
        *means.entry(name.clone()).or_default() += share / models.len() as f32;
    }
    let mut features: Vec<_> = means.into_iter().map(|(name, importance)| Feature { name, importance }).collect();
    features.sort_by(|a, b| b.importance.total_cmp(&a.importance));
    let same_as_now = horizon.map(|_| tallies.same_as_now.scores());
    Judgement { scores: tallies.model.scores(), clock_baseline: tallies.clock.scores(), same_as_now, features }
}

fn summarise_link(plan: &Plan, measures: &Measures, link: Link, measured: &LinkMeasures) -> LinkSummary {
    let [from, to] = plan.names(link).map(String::from);
    LinkSummary {
        from,
        to,
        port: plan.outlet(link.from).port.clone(),
        records: match plan.sees_all() {
            true => measures.standings[link.to].taken[link.input],
            false => measures.standings[link.from.node].sent[link.from.outlet],
        },
        messages: measured.messages,
        control_messages: measured.control_messages,
        payload_bytes: measured.payload_bytes,
        wire_bytes: measured.wire_bytes,
        rtt_us: (&measured.round_trips).into(),
    }
}

/// What each house's gateway has sent.
pub(crate) fn gateway_counts(plan: &Plan, measures: &Measures) -> BTreeMap<String, Counts> {
    let mut houses = BTreeMap::new();
    for node in plan.of_kind(datasets::GATEWAY.name).filter(|node| !plan.nodes[*node].helper) {
        let home = plan.nodes[node].home.as_ref().filter(|_| !plan.is_here(node)).and_then(|home| plan.host(home));
        let counts =
            BTreeMap::<String, Counts>::deserialize(&measures.standings[node].figures["houses"]).unwrap_or_default();
        houses.extend(counts.into_iter().filter(|(house, _)| home.is_none_or(|home| home.has(house))));
    }
    houses
}

impl Summary {
    /// Sums up a run as far as it has come. Writes the results that are missing, or all with `publish`.
    pub fn of(run: &RunFolder, publish: bool) -> Result<Self, Error> {
        let is_wanted = |name: &str| publish || !run.files.path(name).exists();
        let (summary, details) = Self::with_details(run, is_wanted(TABLE))?;
        run.gather_rejects()?;
        if is_wanted("summary.json") {
            run.files.replace("summary.json".as_ref(), &serde_json::to_vec_pretty(&summary).map_err(Error::failed)?)?;
        }
        if is_wanted(PAGE) {
            run.files.replace(PAGE.as_ref(), html::report(&run.plan, &summary, &details).as_bytes())?;
        }
        Ok(summary)
    }

    /// The report of a run as far as it has come.
    pub fn page(run: &RunFolder) -> Result<String, Error> {
        Self::with_details(run, false).map(|(summary, details)| html::report(&run.plan, &summary, &details))
    }

    fn with_details(run: &RunFolder, publish: bool) -> Result<(Self, Details), Error> {
        let (plan, measures, mut rounds) = (&run.plan, run.measures()?, Rounds::read(run)?);
        let streams =
            plan.outlets().filter(|outlet| plan.nodes[outlet.node].inputs.is_empty() || plan.outlet(*outlet).kept);
        let streams: Vec<_> =
            streams.filter_map(|outlet| plan.outlet(outlet).schema.about.read::<Stream>().ok()).collect();
        let mut credits: Vec<_> = streams.iter().flat_map(|stream| stream.credits.clone()).collect();
        credits.sort();
        credits.dedup();
        let horizon = streams.iter().map(|stream| stream.horizon).max().filter(|horizon| *horizon > Span::ZERO);

        let kept: Vec<_> = plan.outlets().filter(|own| plan.outlet(*own).kept && plan.is_here(own.node)).collect();
        let target =
            kept.first().and_then(|kept| Target::deserialize(&plan.outlet(*kept).schema.about.json()["target"]).ok());
        let (target, step) = (target.unwrap_or_default(), streams.first().map_or(Span::ZERO, |stream| stream.step));
        let mut scorer = Scorer { step, target: target.clone(), ..Scorer::default() };
        let create = || TableWriter::create(&run.files.path(TABLE), &prediction_columns(&target), &credits);
        scorer.writer = (publish && !kept.is_empty()).then(create).transpose()?;
        for &outlet in &kept {
            let found = scorer.read(run, outlet)?;
            expect(&measures, run.stored(outlet).0, found, measures.standings[outlet.node].sent[outlet.outlet])?;
        }
        if plan.first_of_kind("comparator").all(|node| plan.is_here(node)) && plan.sees_all() {
            let held = |node: usize| measures.standings[node].figures["rounds"].as_u64();
            let held = plan.first_of_kind("comparator").filter_map(held).sum();
            expect(&measures, run.files.path(ROUNDS), rounds.rounds.into(), held)?;
        }
        let digest = scorer.finish()?;

        let (mut houses, mut all_counts, mut all) = (BTreeMap::new(), Counts::default(), Tallies::default());
        for (name, counts) in gateway_counts(plan, &measures) {
            let unscored = Default::default();
            let scored = scorer.houses.get(name.as_str()).unwrap_or(&unscored);
            let own = rounds.latest.get(&Some(name.clone())).filter(|own| !own.shared);
            let latest = own.or(rounds.latest.get(&None)).filter(|_| scored.served_rows > 0);
            let status = match counts {
                Counts { labelled_rows: 0, .. } => "no labels",
                _ if target == Target::Presence && [0, counts.labelled_rows].contains(&counts.positive_rows) => {
                    "labels of one class only"
                }
                _ if scored.tallies.model.can_judge() => JUDGED,
                _ => "too few labels to judge",
            };
            all_counts += counts;
            all.model.merge(&scored.tallies.model);
            all.clock.merge(&scored.tallies.clock);
            all.same_as_now.merge(&scored.tallies.same_as_now);
            let (model, shared) = (latest.and_then(|latest| latest.model.clone()), latest.is_some() && own.is_none());
            let result = judge(&scored.tallies, latest.as_slice(), horizon);
            houses.insert(name, House { status, counts, served_rows: scored.served_rows, model, shared, result });
        }
        let result = judge(&all, &rounds.latest.values().collect::<Vec<_>>(), horizon);

        for comparator in plan.first_of_kind("comparator") {
            let answers = || plan.nodes[comparator].inputs.iter().map(|input| input.from);
            let trainers =
                || answers().filter(|from| plan.outlet(*from).port == "answers").map(|from| plan.writer(from));
            for trainer in trainers() {
                let is_alone = |_: &&ProcessMeasures| {
                    plan.group(&trainer.process).iter().filter(|own| !plan.nodes[**own].helper).count() == 1
                };
                let seconds = &mut rounds.models.entry(model_name(trainer, trainers()).into()).or_default().seconds;
                if let Some(process) = measures.processes.get(&trainer.process).filter(is_alone) {
                    *seconds.get_or_insert(0.0) += process.cpu_seconds;
                }
            }
        }
        let (outstanding, links) = (
            (0..plan.nodes.len()).map(|node| measures.outstanding(plan, node)).sum(),
            plan.links()
                .into_iter()
                .zip(&measures.links)
                .filter(|(link, _)| plan.sees_all() || plan.is_here(link.from.node)),
        );
        let (stages, predicts) = (Flows::of(plan, &measures), !kept.is_empty());
        let digest = if predicts { digest } else { stages.digest() };
        let unused = plan
            .of_kind(datasets::GATEWAY.name)
            .filter_map(|node| measures.standings[node].figures["unused"].as_object());
        let summary = Self {
            stages,
            predicts,
            unused: unused.flat_map(|names| names.keys().cloned()).collect(),
            links: links.map(|(link, measured)| summarise_link(plan, &measures, link, measured)).collect(),
            latency_us: (&measures.latencies).into(),
            verdict: if predicts {
                all.verdict(&target, horizon.is_some() && target != Target::Presence)
            } else {
                String::new()
            },
            target,
            transport: measures.transport.clone(),
            seconds: measures.seconds,
            complete: measures.complete,
            simulated: streams.iter().any(|stream| stream.simulated),
            credits,
            counts: all_counts,
            rounds: rounds.rounds,
            contests: rounds.contests,
            promotions: rounds.promotions,
            result,
            horizon,
            digest,
            lost: if measures.complete { outstanding } else { 0 },
            pending: if measures.complete { 0 } else { outstanding },
            rejected: measures.processes.values().map(|process| process.rejected).sum(),
            restarts: measures.processes.values().map(|process| process.restarts).sum(),
            models: std::mem::take(&mut rounds.models),
            houses,
            processes: measures.processes.clone(),
            hosts: hosts::summarise(plan, &measures),
        };
        let reject = |line: String| {
            let reject: Reject = serde_json::from_str(&line).ok()?;
            Some((reject.origin, reject.reason))
        };
        let files = run.rejects()?.into_iter().filter_map(|path| File::open(path).ok());
        let rejects = files
            .flat_map(|file| BufReader::new(file).lines().map_while(Result::ok))
            .filter_map(reject)
            .take(10)
            .collect();
        Ok((summary, Details { measures, houses: scorer.houses, rounds, rejects }))
    }
}
