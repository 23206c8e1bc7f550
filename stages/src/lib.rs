//! The stages of the presence pipeline, one module each, and the general ones. All are pure: records in, records out.

mod aggregator;
mod batcher;
pub mod blob;
pub mod comparator;
mod each;
mod evaluator;
mod example;
mod expression;
mod federated;
pub mod field;
mod filler;
pub mod gateway;
pub mod general;
mod keyed;
pub mod learning;
mod ordered;
mod outputs;
pub mod payload;
mod predictor;
mod preprocessor;
mod roster;
mod round;
mod routine;
pub mod sensors;
mod status;
mod stream;
mod target;
mod template;
#[cfg(test)]
mod testing;
mod trainer;
mod watch;

pub use each::each;
pub use example::{Example, Prediction, Served, prediction_columns, prediction_values};
pub use expression::{Expression, Outcome};
pub use keyed::Keyed;
pub use ordered::Ordered;
pub use predictor::{SavedModel, Serving};
pub use round::Occasion;
pub use status::Status;
pub use stream::{FieldKind, MAX_FIELDS, Stream};
pub use target::{Target, TargetKind};
pub use template::Template;
pub use trainer::Lesson;

/// Every kind but the gateway, whose kind is defined beside the sources that feed it.
pub const KINDS: [flow::plan::Kind; 9] = [
    aggregator::KIND,
    filler::KIND,
    preprocessor::KIND,
    batcher::KIND,
    trainer::KIND,
    comparator::KIND,
    evaluator::KIND,
    federated::TRAINER,
    federated::AVERAGER,
];
