//! Where random numbers come from.

use serde::{Deserialize, Serialize};

/// A seed that is narrowed by stage, key and round, so that no draw depends on any other.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Seed(pub u64);

impl Seed {
    pub fn named(self, name: &str) -> Self {
        self.numbered(u64::from(crc32fast::hash(name.as_bytes())))
    }

    /// One step of SplitMix64, which is fixed for good, unlike the standard library's hashers.
    pub fn numbered(self, number: u64) -> Self {
        let mixed = self.0.wrapping_add(number.wrapping_add(1).wrapping_mul(0x9E37_79B9_7F4A_7C15));
        let mixed = (mixed ^ (mixed >> 30)).wrapping_mul(0xBF58_476D_1CE4_E5B9);
        let mixed = (mixed ^ (mixed >> 27)).wrapping_mul(0x94D0_49BB_1331_11EB);
        Self(mixed ^ (mixed >> 31))
    }
}
