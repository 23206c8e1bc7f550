//! Outside systems, a module each, and the live gateway that reads from them.

pub mod download;
mod live;
mod message;
pub mod mlflow;
pub mod mqtt;
pub mod sql;
pub mod store;
mod zenoh;

pub use live::KIND as GATEWAY;
pub use live::{Discovered, discover};
