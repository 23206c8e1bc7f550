//! Runs a plan: a supervisor starts one worker per process, and each worker drives its stages, logs
//! what they send, checkpoints, and moves frames over Zenoh or MQTT.

pub mod child;
pub mod disk;
mod error;
mod folder;
pub mod links;
pub mod log;
mod measures;
pub mod supervisor;
pub mod transport;
pub mod worker;

pub use error::Error;
pub use folder::RunFolder;
pub use measures::{LinkMeasures, Measures, ProcessMeasures};
