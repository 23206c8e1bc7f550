//! Every connector against its real server. Each passes [`conformance`], and has a module for what is peculiar to it.

mod conformance;
mod databases;
mod mqtt;
mod promises;
mod sql;
mod stores;
mod zenoh;
