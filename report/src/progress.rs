//! A run's progress on standard error: bars on a terminal, and plain lines elsewhere.

use std::io::{self, Write};
use std::time::{Duration, Instant};

use flow::counted;
use flow::plan::Plan;
use indicatif::{MultiProgress, ProgressBar, ProgressDrawTarget, ProgressStyle};
use runtime::Measures;
use runtime::supervisor::Watcher;

use crate::grouped;
use crate::summary::gateway_counts;

const LENGTH: f64 = 10_000.0;
const REDRAW: Duration = Duration::from_millis(100);
/// Plain lines come at least this far apart, and further as the run gets longer.
const LINE: Duration = Duration::from_secs(2);

pub struct Progress<'a> {
    plan: &'a Plan,
    screen: MultiProgress,
    reading: ProgressBar,
    predicting: ProgressBar,
    shown: Instant,
    moments: Option<Vec<Moment>>,
}

/// How far a run had come at one time.
pub struct Moment {
    pub seconds: f64,
    pub rows: u64,
    pub mcc: Option<f64>,
}

impl<'a> Progress<'a> {
    pub fn new(plan: &'a Plan) -> Self {
        // A live run has no end for a bar to approach.
        let screen = MultiProgress::with_draw_target(if plan.is_live() {
            ProgressDrawTarget::hidden()
        } else {
            ProgressDrawTarget::stderr()
        });
        let style = ProgressStyle::with_template("{prefix:10} {bar:24} {percent:>3}%  ETA {eta:>3}  {wide_msg}")
            .expect("the template is sound");
        let bar = |name| screen.add(ProgressBar::new(LENGTH as u64).with_style(style.clone()).with_prefix(name));
        Self {
            plan,
            reading: bar("reading"),
            predicting: if plan.sees_all() && plan.of_kind("evaluator").next().is_some() {
                bar("predicting")
            } else {
                ProgressBar::hidden()
            },
            screen,
            shown: Instant::now(),
            moments: None,
        }
    }

    /// Also keeps a [`Moment`] for each report of the evaluator.
    pub fn recording(mut self) -> Self {
        self.moments = Some(Vec::new());
        self
    }

    pub fn into_moments(mut self) -> Vec<Moment> {
        self.moments.take().unwrap_or_default()
    }
}

impl Watcher for Progress<'_> {
    fn progress(&mut self, measures: &Measures) {
        let plan = self.plan;
        let all = |kind| plan.first_of_kind(kind).map(|node| &measures.standings[node]);
        let predicts = plan.sees_all() && all("evaluator").next().is_some();
        let predicted = || all("evaluator").map(|evaluator| evaluator.sent[2]).sum::<u64>();
        // That of an evaluator with several copies is their mean.
        let score = |key: &str| {
            let scores: Vec<_> = all("evaluator").filter_map(|evaluator| evaluator.figures[key].as_f64()).collect();
            (!scores.is_empty()).then(|| scores.iter().sum::<f64>() / scores.len() as f64)
        };
        if let Some(moments) = self.moments.as_mut().filter(|_| predicts) {
            let moment = Moment { seconds: measures.seconds, rows: predicted(), mcc: score("mcc") };
            moments.extend(moments.last().is_none_or(|last| last.rows != moment.rows).then_some(moment));
        }
        if self.shown.elapsed() < if self.screen.is_hidden() { LINE.max(self.reading.elapsed() / 10) } else { REDRAW } {
            return;
        }
        self.shown = Instant::now();
        let is_seen = |node| plan.sees_all() || plan.is_here(node);
        let sources =
            || measures.standings.iter().filter(|standing| standing.taken.is_empty() && is_seen(standing.node));
        let read = sources().filter_map(|source| source.read).fold(0.0, |sum, own| sum + own)
            / sources().count().max(1) as f64;
        let rows: u64 = match predicts {
            true => gateway_counts(self.plan, measures).values().map(|counts| counts.rows).sum(),
            false if sources().count() == 0 => measures.standings.iter().flat_map(|own| &own.taken).sum(),
            false => sources().flat_map(|source| &source.sent).sum(),
        };
        let predicted = if predicts { predicted() } else { rows };
        let done = read * (predicted as f64 / rows.max(1) as f64).min(1.0);
        let rounds: u64 = all("comparator").filter_map(|comparator| comparator.figures["rounds"].as_u64()).sum();
        let score = |key: &str| Some(format!(", {} {:.3}", key.to_uppercase(), score(key)?));
        let score = score("mcc").or(score("rmse")).unwrap_or_default();
        let message = match predicts {
            true => format!("{}, {}{score}", counted(grouped(predicted), "row"), counted(rounds, "round")),
            false => counted(grouped(rows), "record"),
        };

        self.reading.set_position((read * LENGTH) as u64);
        self.reading.set_message(counted(grouped(rows), "row"));
        self.predicting.set_position((done * LENGTH) as u64);
        if self.screen.is_hidden() {
            let share = match () {
                () if plan.is_live() => "live".into(),
                () if sources().count() == 0 => "going".into(),
                () => format!("{:3.0}%", 100.0 * done),
            };
            self.event(&format!("{share} after {:.0} s: {message}", measures.seconds));
        }
        self.predicting.set_message(message);
    }

    fn event(&mut self, message: &str) {
        // A closed standard error is no reason to stop a run.
        self.screen.suspend(|| drop(writeln!(io::stderr(), "{message}")));
    }
}

impl Drop for Progress<'_> {
    fn drop(&mut self) {
        self.reading.finish_and_clear();
        self.predicting.finish_and_clear();
    }
}
