//! The vocabulary of the engine: records and schemas, stages and sources, the plan that joins them,
//! and the protocol that links processes. Nothing here touches a clock, a socket or a file.

pub mod batch;
mod connector;
pub mod dataflow;
mod error;
mod fields;
pub mod format;
mod json_text;
pub mod link;
mod output;
pub mod plan;
mod record;
mod replica;
mod schema;
mod seed;
mod stage;
mod stamp;
mod time;
mod wiring;
mod words;

pub use connector::{Call, Listener, Service, Source, Start};
pub use error::Error;
pub use fields::Fields;
pub use json_text::JsonText;
pub use output::{Effect, Output, Reject};
pub use record::{Key, Record, Value, state_of};
pub use replica::{Replica, Spread};
pub use schema::{Column, Encoding, Schema, Type};
pub use seed::Seed;
pub use stage::{Operator, Stage};
pub use stamp::Stamp;
pub use time::{Span, Time};
pub use wiring::Merge;
pub use words::{counted, excerpt};

/// A lock whose holder panicked is still usable, since the process is about to end anyway.
pub fn lock<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
}
