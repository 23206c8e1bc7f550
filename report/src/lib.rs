//! What people see of a run: its progress, its summary, its predictions and its report, here or in MLflow.

mod baseline;
mod calendar;
mod chart;
mod compare;
mod flows;
mod hosts;
mod html;
mod plot;
mod predictions;
mod progress;
pub mod riot;
mod rounds;
mod serve;
mod summary;
mod table;
mod tally;
mod text;
mod top;
mod tracking;

pub use compare::{Comparison, Trial, environment};
pub use progress::Progress;
pub use serve::Server;
pub use summary::Summary;
pub use table::{grouped, table};
pub use top::top;
pub use tracking::Tracker;

/// The stage kind that draws the reports' charts of any records.
pub const PLOT: flow::plan::Kind = flow::plan::Kind::of::<plot::Plot>();
