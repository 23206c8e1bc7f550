//! Federated learning: a trainer in each home, and one stage that averages their weights at fixed times.
//!
//! In a replay, a trainer that lacks the average for its batch's time says so and waits. The averager takes its inputs
//! in time order, so it comes to the earliest such question once every other home has got as far, and no home can be
//! held before that time without having asked itself. Live, nobody asks or waits.

mod averager;
#[cfg(test)]
mod tests;
mod trainer;

use flow::{Error, Schema, Time, Type};
use models::federated::{Federation, Weights};
use serde::{Deserialize, Serialize};

pub use self::averager::KIND as AVERAGER;
pub use self::trainer::KIND as TRAINER;
use crate::Stream;

/// What a trainer's `updates` say about themselves in the plan.
#[derive(Serialize, Deserialize)]
struct Party {
    home: String,
    model: models::Settings,
    #[serde(flatten)]
    stream: Stream,
}

impl Party {
    fn name(&self) -> &'static str {
        self.model.kind().name()
    }

    fn federation(&self, seed: u64) -> Result<Federation, Error> {
        Federation::new(self.model.clone(), self.stream.features.len(), self.stream.target.learnt(), seed)
            .map_err(Error::failed)
    }

    /// What the meaning of its weights depends on.
    fn basis(&self) -> serde_json::Value {
        let hidden = if let models::Settings::Mlp(mlp) = &self.model { mlp.hidden } else { 0 };
        serde_json::json!([
            self.name(),
            hidden,
            self.stream.step,
            self.stream.features,
            self.stream.horizon,
            self.stream.target
        ])
    }
}

/// From a trainer to the averager. It is all that leaves a home.
#[derive(Serialize, Deserialize)]
enum Update {
    /// The trainer waits for the [`Bulletin`] that holds at this record's time.
    Waiting,
    Trained(Weights),
}

/// From the averager to the trainers of one model, in all homes alike.
#[derive(Serialize, Deserialize)]
struct Bulletin {
    /// If there is a new one.
    average: Option<Weights>,
    /// No other comes before this time.
    until: Time,
}

fn messages() -> Schema {
    Schema::new([("message", Type::Bytes)])
}
