//! What the two ends of a link say to each other.

use serde::{Deserialize, Serialize};

use crate::{Error, Time};

/// A place in a stream: after `records` whole records, and `offset` bytes into the entry with the next.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Position {
    pub records: u64,
    pub offset: u32,
}

/// Tells one entry from another that covers the same records.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Heading {
    pub first: u64,
    pub count: u32,
    pub length: u32,
    #[serde(with = "postcard::fixint::le")]
    pub checksum: u32,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Ack {
    pub at: Position,
    /// The entry that `at.offset` counts into.
    pub partial: Option<Heading>,
    /// The records that the receiver has checkpointed and will never ask for again.
    pub durable: u64,
    /// The watermark that the receiver knows.
    pub watermark: Time,
    /// How many bytes may follow `at`.
    pub credit: i64,
    /// Whether frames after `at` were lost.
    pub rewind: bool,
    /// The stamp of the probe that this answers.
    pub echo: Option<u64>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Frame<'a> {
    Data {
        heading: Heading,
        offset: u32,
        /// Holds once the whole entry has arrived.
        watermark: Option<Time>,
        #[serde(with = "serde_bytes")]
        bytes: &'a [u8],
    },
    Probe {
        sent: Position,
        /// Holds once everything up to `sent` has arrived.
        watermark: Option<Time>,
        /// The sender's clock in microseconds.
        stamp: u64,
    },
    Ack(Ack),
}

impl<'a> Frame<'a> {
    pub fn encode(&self) -> Vec<u8> {
        let room = if let Self::Data { bytes, .. } = self { bytes.len() + 48 } else { 64 };
        let mut bytes = Vec::with_capacity(room);
        postcard::to_extend(self, &mut bytes).expect("a frame has no part that can fail to encode");
        bytes
    }

    pub fn decode(bytes: &'a [u8]) -> Result<Self, Error> {
        Ok(postcard::from_bytes(bytes)?)
    }
}
