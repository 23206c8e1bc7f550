//! Outside systems, a module each, and the live gateway that reads from them.

pub mod download;
pub mod exec;
pub mod home_assistant;
mod live;
mod message;
pub mod mlflow;
pub mod mqtt;
pub mod sql;
mod stdin;
pub mod store;
mod zenoh;

use flow::plan::Kind;
pub use live::{Discovered, discover};

pub const KINDS: [Kind; 9] = [
    live::KIND,
    home_assistant::KIND,
    Kind::of::<exec::Exec>(),
    Kind::of::<stdin::Stdin>(),
    exec::TRAINER,
    Kind::of::<mqtt::Source>(),
    Kind::of::<mqtt::Sink>(),
    Kind::of::<zenoh::Source>(),
    Kind::of::<zenoh::Sink>(),
];
