//! Sums up the comparator's decisions.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{BufRead, BufReader, Seek, SeekFrom};
use std::path::{Path, PathBuf};

use flow::Time;
use runtime::{Error, RunFolder};
use serde::{Deserialize, Serialize};
use stages::Occasion;
use stages::comparator::{Decision, ROUNDS, folder};

/// One model across all contests.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Entrant {
    pub contests: u32,
    /// The contests after which it was the champion, or part of it.
    pub wins: u32,
    /// The mean of its validation scores.
    pub mcc: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rmse: Option<f64>,
    /// The CPU time of its trainer's process.
    pub seconds: Option<f64>,
}

/// What has been decided for a house, or for the shared model.
#[derive(Default)]
pub struct Latest {
    pub model: Option<String>,
    pub shared: bool,
    pub importance: BTreeMap<String, f32>,
    /// Each model's validation MCC or RMSE at each contest.
    pub scores: BTreeMap<String, Vec<(Time, f64)>>,
    pub promotions: Vec<Time>,
    pub drifts: Vec<Time>,
}

#[derive(Default)]
pub struct Rounds {
    pub rounds: u32,
    pub contests: u32,
    pub promotions: u32,
    pub models: BTreeMap<String, Entrant>,
    pub latest: BTreeMap<Option<String>, Latest>,
}

/// How far the decisions have been read, in each of their files.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Cursor(BTreeMap<PathBuf, Place>);

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
struct Place {
    file: String,
    offset: u64,
}

/// Hands over the decisions after the `cursor`, of each copy of the first comparator, and moves it on.
pub fn decisions(run: &RunFolder, cursor: &mut Cursor, mut take: impl FnMut(Decision)) -> Result<(), Error> {
    run.plan.first_of_kind("comparator").try_for_each(|node| {
        let home = run.plan.nodes[node].home.as_deref();
        let (file, owner) = (folder(None, home).join(ROUNDS), home.and_then(|home| run.plan.host(home)));
        read(run, &file, cursor.0.entry(file.clone()).or_default(), |line| match line {
            _ if run.plan.is_here(node) => line.map(&mut take),
            // Another host speaks only for its own houses, and its models stay there.
            Ok(own) if owner.zip(own.house.as_ref()).is_none_or(|(home, house)| home.has(house)) => {
                take(Decision { file: None, ..own });
                Ok(())
            }
            _ => Ok(()),
        })
    })
}

fn read(
    run: &RunFolder,
    file: &Path,
    cursor: &mut Place,
    mut take: impl FnMut(serde_json::Result<Decision>) -> serde_json::Result<()>,
) -> Result<(), Error> {
    let (parts, mut line) = (run.parts(file)?, Vec::new());
    for path in
        &parts[parts.iter().position(|part| part.ends_with(&cursor.file)).filter(|_| cursor.offset > 0).unwrap_or(0)..]
    {
        let (unreadable, name) =
            (|cause| Error::file(path, cause), path.file_name().unwrap_or_default().display().to_string());
        *cursor = Place { offset: if name == cursor.file { cursor.offset } else { 0 }, file: name };
        let mut file = BufReader::new(File::open(path).map_err(unreadable)?);
        file.seek(SeekFrom::Start(cursor.offset)).map_err(unreadable)?;
        // A last line without its end is still being written.
        while file.read_until(b'\n', &mut line).map_err(unreadable)? > 0 && line.ends_with(b"\n") {
            take(serde_json::from_slice(&line))
                .map_err(|cause| Error::Content { path: path.clone(), cause: cause.into() })?;
            cursor.offset += std::mem::take(&mut line).len() as u64;
        }
    }
    Ok(())
}

impl Rounds {
    pub fn read(run: &RunFolder) -> Result<Self, Error> {
        let mut rounds = Self::default();
        decisions(run, &mut Cursor::default(), |decision| rounds.add(decision)).map(|()| rounds)
    }

    fn add(&mut self, decision: Decision) {
        self.rounds += u32::from(decision.round.is_some());
        self.contests += u32::from(!decision.scores.is_empty());
        self.promotions += u32::from(decision.promoted);
        let (latest, time) = (
            self.latest.entry(decision.house).or_default(),
            decision.time.parse::<jiff::Timestamp>().unwrap_or_default().into(),
        );
        latest.promotions.extend(decision.promoted.then_some(time));
        latest
            .drifts
            .extend(matches!(decision.occasion, Some(Occasion::Drift | Occasion::LiveScoreFell)).then_some(time));
        for (name, score) in decision.scores {
            latest.scores.entry(name.clone()).or_default().push((time, score.mcc.or(score.rmse).unwrap_or(f64::NAN)));
            let has_won = decision.champion.as_ref() == Some(&name) || decision.weights.contains_key(&name);
            let entrant = self.models.entry(name).or_default();
            (entrant.contests, entrant.wins) = (entrant.contests + 1, entrant.wins + u32::from(has_won));
            for (mean, score) in [(&mut entrant.mcc, score.mcc), (&mut entrant.rmse, score.rmse)] {
                let before = mean.unwrap_or(0.0);
                *mean = score.map(|score| before + (score - before) / f64::from(entrant.contests)).or(*mean);
            }
        }
        (latest.model, latest.shared) = (decision.champion, decision.shared);
        if !decision.importance.is_empty() {
            latest.importance = decision.importance;
        }
    }
}
