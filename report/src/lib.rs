//! What people see of a run: its progress, its summary and its predictions.

mod baseline;
mod predictions;
mod progress;
mod rounds;
mod summary;
mod table;
mod tally;
mod text;

pub use predictions::{prediction_columns, prediction_values};
pub use progress::Progress;
pub use summary::Summary;
pub use table::{grouped, table};
