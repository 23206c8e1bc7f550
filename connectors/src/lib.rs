//! Outside systems, a module each, and the live gateway that reads from them.

mod gateway;
mod houses;
pub mod mqtt;

pub use gateway::KIND as GATEWAY;
