//! A hash of all records that a sink has taken, in constant memory.

use std::fmt;

use serde::{Deserialize, Serialize};
use twox_hash::XxHash3_128;

use crate::Record;

/// The sum of each record's hash, which covers its key and time. So it does not depend on how keys interleave.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Digest {
    sum: u128,
    #[serde(skip)]
    scratch: Vec<u8>,
}

impl Digest {
    pub fn add(&mut self, Record { key, time, values, .. }: &Record) {
        self.scratch.clear();
        postcard::to_extend(&(key, time, values), &mut self.scratch).expect("a record fits into memory");
        self.sum = self.sum.wrapping_add(XxHash3_128::oneshot(&self.scratch));
    }

    pub fn include(&mut self, other: &Self) {
        self.sum = self.sum.wrapping_add(other.sum);
    }
}

/// What one sink would show as its digest, from those of its replicas.
pub fn joint_digest<'a>(shown: impl Iterator<Item = &'a str>) -> String {
    let sum = shown.filter_map(|own| u128::from_str_radix(own, 16).ok()).fold(0, u128::wrapping_add);
    Digest { sum, ..Digest::default() }.to_string()
}

impl fmt::Display for Digest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:032x}", self.sum)
    }
}
