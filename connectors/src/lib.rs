//! Outside systems, a module each, and the live gateway that reads from them.

mod gateway;
mod houses;
pub mod mlflow;
pub mod mqtt;

pub use gateway::KIND as GATEWAY;
