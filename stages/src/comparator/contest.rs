//! Scores every answer out of sample on the same rows, and picks the champion.

use std::collections::BTreeMap;

use models::{Folds, Target};

use super::decision::Score;
use super::scores::{Mix, Rows, lead};
use super::{Promote, Settings};
use crate::outputs::output;
use crate::predictor::{Part, Predictor};
use crate::round::{Entry, Round};

pub const BLEND: &str = "blend";
/// Every model in a blend is trained in each round and asked about each row, so it takes only the best few.
const BLENDED: usize = 3;
/// The routine's weight in a blend until the rows show better.
const ROUTINE_SHARE: f32 = 0.35;
/// A model's error on a number has no bound, and a few hours say little about other days. With fewer hours of labels
/// than this, no challenger takes the title. With this many, half of a forecast change is believed at first.
const TRIAL_HOURS: f32 = 48.0;

/// A trainer's answer.
pub struct Entrant {
    pub trainer: String,
    /// Its kind of model, or its trainer's whole name if two trainers share a kind.
    pub name: String,
    pub entry: Entry,
}

struct Candidate {
    name: String,
    /// Its entrants. In a blend, the routine follows them as the last member of the mix.
    entrants: Vec<usize>,
    mix: Mix,
    threshold: f32,
    losses: Vec<f64>,
    score: Score,
}

impl Candidate {
    /// The log loss, or the mean squared error.
    fn loss(&self) -> f64 {
        self.score.log_loss.or(self.score.rmse.map(|rmse| rmse * rmse)).unwrap_or(f64::INFINITY)
    }

    /// The MCC, or the RMSE with a minus.
    fn merit(&self) -> f64 {
        self.score.mcc.unwrap_or(-self.loss().sqrt())
    }
}

pub struct Outcome {
    pub scores: BTreeMap<String, Score>,
    /// What serves from now on, if anything changes.
    pub winner: Option<Predictor>,
    pub reason: String,
}

pub struct Contest<'a> {
    pub settings: &'a Settings,
    pub target: Target,
    pub anchor: Option<usize>,
    pub round: &'a Round,
    pub entrants: &'a [Entrant],
}

impl Contest<'_> {
    fn candidate(&self, name: &str, entrants: Vec<usize>) -> Candidate {
        let Self { round, target, .. } = *self;
        let (rows, all) = (Rows { target, labels: &round.labels, weights: &round.weights }, 0..round.labels.len());
        let column =
            |at: &usize| self.entrants[*at].entry.out_of_sample.iter().map(|own| output(target, *own)).collect();
        let columns: Vec<Vec<_>> = entrants.iter().map(column).collect();
        let routine = (name == BLEND && round.routine.is_some()).then_some(&round.routine_out_of_sample);
        let members: Vec<&[f32]> = columns.iter().chain(routine).map(Vec::as_slice).collect();
        let (mix, outputs, threshold) = if self.settings.promote == Promote::BestSoFar {
            let offsets = if target == Target::Binary { vec![0.0] } else { round.prior.clone() };
            let mix = Mix { weights: vec![1.0], offsets };
            let outputs = mix.outputs(&members, all);
            (mix, outputs, 0.0)
        } else {
            let routine_share = routine.map(|_| ROUTINE_SHARE);
            let belief = self.anchor.map_or(1.0, |_| round.hours / (round.hours + TRIAL_HOURS));
            let each = (belief - routine_share.unwrap_or(0.0)) / entrants.len() as f32;
            let weights = entrants.iter().map(|_| each).chain(routine_share).collect();
            let start = Mix { weights, offsets: round.prior.clone() };
            // An hour of rows tells about as much as one independent row would.
            let mix = |without| rows.mix(&members, &start, round.hours, without);
            let mut outputs = Vec::new();
            for fold in Folds::contiguous(rows.labels.len(), round.folds).ranges() {
                mix(fold.clone()).extend(&mut outputs, &members, fold);
            }
            let whole = mix(0..0);
            let threshold = if target == Target::Binary { rows.threshold(&whole.outputs(&members, all)) } else { 0.0 };
            (whole, outputs, threshold)
        };
        let losses = rows.losses(&outputs);
        let chosen =
            entrants.first().filter(|_| name != BLEND).and_then(|at| self.entrants[*at].entry.chosen.as_deref());
        let settings = chosen.and_then(|json| serde_json::from_str(json).ok());
        let (mcc, loss) = (rows.mcc(&outputs, threshold), losses.iter().sum::<f64>());
        let score = Score { mcc, log_loss: mcc.map(|_| loss), rmse: mcc.is_none().then(|| loss.sqrt()), settings };
        Candidate { name: name.into(), entrants, mix, threshold, losses, score }
    }

    fn predictor(&self, candidate: &Candidate) -> Predictor {
        let Candidate { entrants, mix, .. } = candidate;
        let part = |(at, weight): (&usize, &f32)| {
            let Entrant { trainer, entry, .. } = &self.entrants[*at];
            Part { trainer: trainer.clone(), weight: *weight, model: entry.model.clone() }
        };
        Predictor {
            name: candidate.name.as_str().into(),
            round: self.round.number,
            parts: entrants.iter().zip(&mix.weights).filter(|(_, weight)| **weight > 0.0).map(part).collect(),
            routine: mix
                .weights
                .get(entrants.len())
                .and_then(|weight| Some((*weight, self.round.routine.clone()?.into()))),
            target: self.target,
            offsets: mix.offsets.clone(),
            anchor: self.anchor,
            threshold: candidate.threshold,
            hysteresis: if self.settings.promote == Promote::BestSoFar { 0.0 } else { self.settings.hysteresis },
        }
    }

    /// Holds the contest, which needs an entrant. `record` is the best merit of earlier contests.
    pub fn hold(&self, champion: Option<&str>, record: &mut Option<f64>) -> Outcome {
        let single = |(at, entrant): (usize, &Entrant)| self.candidate(&entrant.name, vec![at]);
        let mut candidates: Vec<_> = self.entrants.iter().enumerate().map(single).collect();
        let (winner, reason) = match self.settings.promote {
            Promote::BestSoFar => best_so_far(&candidates, record),
            Promote::Challenge => {
                candidates.sort_by(|a, b| a.loss().total_cmp(&b.loss()));
                if self.settings.blend {
                    let best = candidates.iter().take(BLENDED).map(|candidate| candidate.entrants[0]).collect();
                    candidates.push(self.candidate(BLEND, best));
                }
                let is_early = self.target == Target::Number && self.round.hours < TRIAL_HOURS && self.settings.blend;
                challenge(&candidates, champion, (!is_early).then_some(self.settings.margin))
            }
        };
        let winner = winner.map(|winner| self.predictor(winner));
        Outcome {
            winner,
            reason,
            scores: candidates.into_iter().map(|candidate| (candidate.name, candidate.score)).collect(),
        }
    }
}

fn best_so_far<'a>(candidates: &'a [Candidate], record: &mut Option<f64>) -> (Option<&'a Candidate>, String) {
    let best =
        candidates.iter().fold(&candidates[0], |best, other| if other.merit() > best.merit() { other } else { best });
    let (name, merit) = (&best.name, best.merit());
    let (score, sign) = if best.score.mcc.is_some() { ("MCC", 1.0) } else { ("RMSE", -1.0) };
    match *record {
        Some(record) if merit <= record => {
            let (own, record) = (sign * merit, sign * record);
            (None, format!("{name} leads with an {score} of {own:.3}, short of the {record:.3} of an earlier batch"))
        }
        _ => {
            *record = Some(merit);
            (Some(best), format!("{name} has the best {score} so far, {:.3}", sign * merit))
        }
    }
}

/// Without a champion, the blend is the one to beat, since it is the safest choice on little data.
/// Without a margin, it is too early to beat it.
fn challenge<'a>(
    candidates: &'a [Candidate],
    champion: Option<&str>,
    margin: Option<f64>,
) -> (Option<&'a Candidate>, String) {
    let named = |name: &str| candidates.iter().find(|candidate| candidate.name == name);
    let holder = champion.and_then(named).or_else(|| named(BLEND)).unwrap_or(&candidates[0]);
    let others = candidates.iter().filter(|candidate| candidate.name != holder.name);
    let Some(best) = others.min_by(|a, b| a.loss().total_cmp(&b.loss())) else {
        return (Some(holder), format!("{} is the only candidate", holder.name));
    };
    let (lead, error) = lead(&best.losses, &holder.losses);
    let digits = holder.score.rmse.map_or(4, |_| (3.0 - holder.loss().log10()).clamp(0.0, 20.0) as usize);
    let against = |a: &Candidate, b: &Candidate| {
        let loss = if a.score.rmse.is_some() { "mean squared error" } else { "log loss" };
        format!("{} has a {loss} of {:.digits$} against {:.digits$} for {}", a.name, a.loss(), b.loss(), b.name)
    };
    match margin.map(|margin| margin * error) {
        _ if lead <= 0.0 => (Some(holder), against(holder, best)),
        Some(needed) if lead > needed => {
            (Some(best), format!("{}, beyond the margin of {needed:.digits$}", against(best, holder)))
        }
        Some(needed) => (Some(holder), format!("{}, within the margin of {needed:.digits$}", against(holder, best))),
        None => (Some(holder), format!("{}, on too few hours to tell", against(holder, best))),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn candidate(name: &str, mcc: f64, loss: impl Fn(usize) -> f64) -> Candidate {
        let losses: Vec<_> = (0..20).map(loss).collect();
        let score = Score { mcc: Some(mcc), log_loss: Some(losses.iter().sum()), rmse: None, settings: None };
        Candidate {
            name: name.into(),
            entrants: Vec::new(),
            mix: Mix { weights: Vec::new(), offsets: Vec::new() },
            threshold: 0.0,
            losses,
            score,
        }
    }

    #[test]
    fn a_steady_lead_takes_the_title_and_a_larger_lucky_one_does_not() {
        let winner = |loss: fn(usize) -> f64| {
            let candidates = [candidate("svm", 0.0, loss), candidate("lr", 0.0, |_| 1.0)];
            challenge(&candidates, Some("lr"), Some(1.0)).0.unwrap().name.clone()
        };
        assert_eq!(winner(|_| 0.99), "svm");
        assert_eq!(winner(|block| if block % 2 == 0 { 0.4 } else { 1.5 }), "lr");
    }

    #[test]
    fn the_published_rule_keeps_a_model_until_its_old_score_is_beaten() {
        let mut record = None;
        let promoted =
            [0.2, 0.1, 0.3].map(|mcc| best_so_far(&[candidate("lr", mcc, |_| 1.0)], &mut record).0.is_some());
        assert_eq!((promoted, record), ([true, false, true], Some(0.3)));
    }
}
