//! Other programs as stages.

mod program;
mod stage;
mod trainer;

pub use program::Program;
pub(crate) use stage::Exec;
pub(crate) use trainer::TRAINER;
