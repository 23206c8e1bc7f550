//! The link protocol: every record of a log reaches one consumer once and in order, over a transport
//! that may lose, repeat and reorder frames, while either end may restart.
//!
//! The sender streams the log's entries in chunks, as far as the receiver's credit allows, and sends
//! probes at intervals. A probe says how far the sender has come, which reveals a lost tail,
//! and its answer gives the round-trip time. On a gap the receiver asks for a rewind.
//!
//! Positions count records. A restarted producer makes the same records again but may batch them
//! differently, so a half-received entry is recognised by its checksum.

mod frame;
mod receiver;
mod sender;
#[cfg(test)]
mod tests;

use serde::{Deserialize, Serialize};

pub use frame::Frame;
pub use receiver::{Delivery, Receiver};
pub use sender::{GREETING_INTERVAL, Log, PROBE_INTERVAL, Sender, Traffic};

/// A frame carries at most this much of an entry, which fits one Zenoh batch and any broker's limit.
pub const CHUNK: usize = 60 << 10;
/// The bytes that a receiver lets wait for its stage.
pub const WINDOW: i64 = 256 << 10;

/// What a frame takes from the credit. The floor keeps at most 256 frames in flight, since brokers
/// drop messages when 1,000 are queued.
fn cost(bytes: usize) -> i64 {
    (bytes as i64).max(WINDOW / 256)
}

/// One encoded batch in a log.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Entry {
    /// The sequence number of its first record.
    pub first: u64,
    pub count: u32,
    #[serde(with = "serde_bytes")]
    pub bytes: Vec<u8>,
}

impl Entry {
    /// The sequence number after its last record.
    pub fn end(&self) -> u64 {
        self.first.saturating_add(u64::from(self.count))
    }
}
