//! Which model serves one key: its own champion, or the shared one until its own has proved better.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use flow::{Error, Key, Value};
use serde::{Deserialize, Serialize};

use super::contest::Entrant;
use crate::outputs::loss;
use crate::predictor::{Part, Predictor};
use crate::round::{Case, Round, SHARED};
use crate::watch::Watch;

/// Standard deviations by which the live loss must exceed its usual level.
const FALL: f64 = 2.5;

#[derive(Default, Serialize, Deserialize)]
pub struct Seat {
    pub champion: Option<Predictor>,
    /// That of the champion's batch.
    pub prior: Vec<f32>,
    /// The best score of any contest.
    pub record: Option<f64>,
    /// The shared model, while it serves the house.
    #[serde(skip)]
    pub borrowed: Option<Arc<Predictor>>,
    /// How much lower the champion's loss has been than the shared model's, summed over their days.
    pub lead: f64,
    live: Watch,
}

/// All seats between their rounds.
#[derive(Default, Serialize, Deserialize)]
pub struct Seats {
    /// Each is packed, since a model that has predicted may be twice as large. Beside it is the round of the shared
    /// model that it has borrowed.
    packed: BTreeMap<Key, (Value, Option<u32>)>,
    /// By round, the latest shared model and any that still serves a house.
    shared: BTreeMap<u32, Arc<Predictor>>,
}

impl Seats {
    pub fn take(&mut self, key: &Key) -> Result<Seat, Error> {
        let Some((seat, loan)) = self.packed.remove(key) else { return Ok(Seat::default()) };
        Ok(Seat { borrowed: loan.and_then(|round| self.shared.get(&round).cloned()), ..seat.unpack()? })
    }

    pub fn put(&mut self, key: &Key, seat: Seat) -> Result<(), Error> {
        self.packed.insert(key.clone(), (Value::pack(&seat)?, seat.borrowed.map(|shared| shared.round)));
        if let Some(champion) = seat.champion.filter(|_| key.as_str() == SHARED) {
            let loans: BTreeSet<_> = self.packed.values().filter_map(|(_, loan)| *loan).collect();
            self.shared.retain(|round, _| loans.contains(round));
            self.shared.insert(champion.round, champion.into());
        }
        Ok(())
    }

    pub fn shared(&self) -> Option<Arc<Predictor>> {
        self.shared.values().next_back().cloned()
    }
}

fn mean_loss(predictor: &Predictor, cases: &[Case]) -> Option<f64> {
    let loss = |case: &Case| {
        case.weight * loss(predictor.target, &predictor.outputs(&case.features, case.minute_of_week), case.label)
    };
    let total: f32 = cases.iter().map(|case| case.weight).sum();
    (total > 0.0).then(|| f64::from(cases.iter().map(loss).sum::<f32>() / total))
}

impl Seat {
    pub fn serving(&self) -> Option<&Predictor> {
        self.borrowed.as_deref().or(self.champion.as_ref())
    }

    /// Scores the models on rows that neither has learnt from. Gives the loss of the one that served them, and
    /// whether the champion's was unusually high. A lead counts only once the house has a day's `hours` of labels.
    pub fn review(&mut self, fresh: &[Case], hours: f32) -> (Option<f64>, bool) {
        let [own, borrowed] =
            [self.champion.as_ref(), self.borrowed.as_deref()].map(|predictor| mean_loss(predictor?, fresh));
        self.lead += own.zip(borrowed).filter(|_| hours >= 24.0).map_or(0.0, |(own, borrowed)| borrowed - own);
        (borrowed.or(own), own.is_some_and(|own| self.live.surprise(own) > FALL))
    }

    /// The champion with freshly trained models, if all of them answered.
    pub fn refitted(&self, round: &Round, entrants: &[Entrant]) -> Option<Predictor> {
        let old = self.champion.as_ref()?;
        let renew = |part: &Part| {
            let entrant = entrants.iter().find(|entrant| entrant.trainer == part.trainer)?;
            Some(Part { trainer: part.trainer.clone(), weight: part.weight, model: entrant.entry.model.clone() })
        };
        // The odds of presence have moved with the new rows, and the threshold keeps its place among them.
        let shift = |at: usize| round.prior[at] - self.prior[at];
        Some(Predictor {
            name: old.name.clone(),
            round: round.number,
            parts: old.parts.iter().map(renew).collect::<Option<_>>()?,
            routine: old.routine.as_ref().and_then(|(weight, _)| Some((*weight, round.routine.clone()?.into()))),
            offsets: old.offsets.iter().enumerate().map(|(at, offset)| offset + shift(at)).collect(),
            threshold: old.threshold + shift(0),
            ..*old
        })
    }
}

/// How far the outputs move when a feature takes its value from another row, as shares that add up to one.
pub fn importance(predictor: &Predictor, probes: &[Case], names: &[String]) -> BTreeMap<String, f32> {
    let mut moved = vec![0.0; names.len() + 1];
    for (at, probe) in probes.iter().enumerate() {
        let (other, mut row) = (&probes[(at + probes.len() / 3 + 1) % probes.len()], probe.features.to_vec());
        let usual = predictor.outputs(&row, probe.minute_of_week);
        let distance = |row: &[f32], minute| -> f32 {
            predictor.outputs(row, minute).iter().zip(&usual).map(|(output, usual)| (output - usual).abs()).sum()
        };
        for column in 0..names.len() {
            row[column] = other.features[column];
            moved[column] += distance(&row, probe.minute_of_week);
            row[column] = probe.features[column];
        }
        moved[names.len()] += distance(&row, other.minute_of_week);
    }
    let (total, names) = (moved.iter().sum::<f32>(), names.iter().map(String::as_str).chain(["routine"]));
    names
        .zip(moved)
        .filter(|(_, moved)| *moved > 0.0 && total.is_finite())
        .map(|(name, moved)| (name.into(), moved / total))
        .collect()
}
