//! Other programs as stages.

mod program;
mod stage;

pub use program::Program;
pub(crate) use stage::Exec;
