//! The stages of the presence pipeline, one file each. All are pure: records in, records out.

mod aggregator;
mod filler;
pub mod gateway;
mod stream;
#[cfg(test)]
mod testing;

pub use stream::{FieldKind, MAX_FIELDS, Stream};

/// Every kind but the gateway, whose kind is defined beside the sources that feed it.
pub const KINDS: [flow::plan::Kind; 2] = [aggregator::KIND, filler::KIND];
