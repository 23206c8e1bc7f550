//! Where a stage puts what it makes.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::Record;

/// Input that could not be used.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Reject {
    /// Where it came from, such as a file and a line.
    pub origin: String,
    pub reason: String,
    pub text: String,
}

/// A change to the run's folder, which the runtime makes exactly once. Paths are relative to it.
#[derive(Clone, Debug, PartialEq)]
pub enum Effect {
    Reject(Reject),
    /// Adds to a file that only this stage writes.
    Append(PathBuf, Vec<u8>),
    Store(PathBuf, Vec<u8>),
    Remove(PathBuf),
}

/// A stage's records by port, and its effects.
#[derive(Debug, Default)]
pub struct Output {
    pub records: Vec<(usize, Record)>,
    pub effects: Vec<Effect>,
}

impl Output {
    /// Sends a record on the outlet with this index. Unless a port is
    /// [split](crate::plan::Port::split), its outlet has the port's own index.
    #[inline]
    pub fn send(&mut self, outlet: usize, record: Record) {
        self.records.push((outlet, record));
    }

    pub fn reject(&mut self, reject: Reject) {
        self.effect(Effect::Reject(reject));
    }

    pub fn effect(&mut self, effect: Effect) {
        self.effects.push(effect);
    }
}
