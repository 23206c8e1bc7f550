//! Every connector against its real server. Each passes [`conformance`], and has a module for what is peculiar to it.

mod conformance;
mod databases;
mod examples;
#[cfg(feature = "kafka")]
mod kafka;
mod mqtt;
mod peer;
mod promises;
mod ros;
#[cfg(feature = "ros2")]
mod ros2;
mod sql;
mod stores;
mod zenoh;
