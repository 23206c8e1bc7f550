//! Runs a plan: a supervisor starts one worker per process, and each worker drives its stages, logs
//! what they send, checkpoints, and moves frames over Zenoh or MQTT.

mod allocator;
pub mod bench;
mod checkpoint;
pub mod child;
mod deliveries;
pub mod disk;
pub mod edit;
mod effects;
mod errand;
mod error;
mod folder;
mod hosts;
mod journal;
mod latency;
mod layout;
pub mod links;
pub mod log;
mod measures;
pub mod memory;
mod own_broker;
mod recording;
mod status;
pub mod stopwatch;
mod streams;
pub mod supervisor;
mod timings;
pub mod transport;
pub mod worker;

pub use allocator::Allocator;
pub use deliveries::Delivery;
pub use error::Error;
pub use folder::RunFolder;
pub use hosts::LIVE_INTERVAL;
pub use measures::{HostMeasures, LinkMeasures, Measures, ProcessMeasures};
pub use own_broker::OwnBroker;
pub use recording::KIND as REPLAY;
pub use timings::Timings;

/// The date and time, which only live plans depend on.
fn clock() -> flow::Time {
    flow::Time(std::time::UNIX_EPOCH.elapsed().unwrap_or_default().as_micros() as i64)
}
