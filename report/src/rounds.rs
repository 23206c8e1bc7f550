//! Sums up the comparator's decisions.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{BufRead, BufReader};

use runtime::{Error, RunFolder};
use serde::Serialize;
use stages::comparator::{Decision, ROUNDS};

/// One model across all contests.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Entrant {
    pub contests: u32,
    /// The contests after which it was the champion, or part of it.
    pub wins: u32,
    /// The mean of its validation scores.
    pub mcc: Option<f64>,
    /// The CPU time of its trainer's process.
    pub seconds: Option<f64>,
}

/// What was last decided for a house, or for the shared model.
#[derive(Default)]
pub struct Latest {
    pub model: Option<String>,
    pub shared: bool,
    pub importance: BTreeMap<String, f32>,
}

#[derive(Default)]
pub struct Rounds {
    pub rounds: u32,
    pub contests: u32,
    pub promotions: u32,
    pub models: BTreeMap<String, Entrant>,
    pub latest: BTreeMap<Option<String>, Latest>,
}

impl Rounds {
    pub fn read(run: &RunFolder) -> Result<Self, Error> {
        let (mut rounds, mut line) = (Self::default(), Vec::new());
        for path in run.parts(ROUNDS.as_ref())? {
            let unreadable = |cause| Error::file(&path, cause);
            let mut file = BufReader::new(File::open(&path).map_err(unreadable)?);
            // A last line without its end is still being written.
            while file.read_until(b'\n', &mut line).map_err(unreadable)? > 0 && line.ends_with(b"\n") {
                let damaged = |cause: serde_json::Error| Error::Content { path: path.clone(), cause: cause.into() };
                rounds.add(serde_json::from_slice(&line).map_err(damaged)?);
                line.clear();
            }
        }
        Ok(rounds)
    }

    fn add(&mut self, decision: Decision) {
        self.rounds += u32::from(decision.round.is_some());
        self.contests += u32::from(!decision.scores.is_empty());
        self.promotions += u32::from(decision.promoted);
        for (name, score) in decision.scores {
            let has_won = decision.champion.as_ref() == Some(&name) || decision.weights.contains_key(&name);
            let entrant = self.models.entry(name).or_default();
            (entrant.contests, entrant.wins) = (entrant.contests + 1, entrant.wins + u32::from(has_won));
            let mean = entrant.mcc.unwrap_or(0.0);
            entrant.mcc = Some(mean + (score.mcc - mean) / f64::from(entrant.contests));
        }
        let latest = self.latest.entry(decision.house).or_default();
        (latest.model, latest.shared) = (decision.champion, decision.shared);
        if !decision.importance.is_empty() {
            latest.importance = decision.importance;
        }
    }
}
