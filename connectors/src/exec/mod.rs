//! Other programs as stages.

mod program;
mod stage;
mod trainer;

use program::Program;
pub(crate) use stage::Exec;
pub(crate) use trainer::TRAINER;
