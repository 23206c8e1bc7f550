//! The vocabulary of the engine: records and schemas, stages and sources, the plan that joins them,
//! and the protocol that links processes. Nothing here touches a clock, a socket or a file.

pub mod batch;
pub mod dataflow;
mod error;
pub mod format;
pub mod link;
mod output;
pub mod plan;
mod record;
mod schema;
mod seed;
mod stage;
mod time;

pub use error::Error;
pub use output::{Effect, Output, Reject};
pub use record::{Key, Record, Value};
pub use schema::{Column, Schema, Type};
pub use seed::Seed;
pub use stage::{Listener, Operator, Source, Stage};
pub use time::{Span, Time};
