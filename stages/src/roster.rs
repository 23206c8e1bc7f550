//! Which model serves each key. One that serves many is held once.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;

use flow::{Error, Key, Value};
use serde::{Deserialize, Serialize};
use twox_hash::XxHash3_128;

use crate::predictor::Predictor;

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Roster {
    /// The hash of each key's model.
    keys: BTreeMap<Key, u128>,
    /// By hash, each with the number of keys that it serves.
    models: BTreeMap<u128, (Predictor, usize)>,
}

impl Roster {
    pub fn get(&self, key: &str) -> Option<&Predictor> {
        self.models.get(self.keys.get(key)?).map(|(model, _)| model)
    }

    pub fn iter(&self) -> impl Iterator<Item = (&Key, &Predictor)> {
        self.keys.iter().map(|(key, hash)| (key, &self.models[hash].0))
    }

    /// Has the key served by the model in a verdict, and returns whether there was one.
    pub fn appoint(&mut self, key: &Key, verdict: &Value) -> Result<bool, Error> {
        let hash = if let Value::Bytes(bytes) = verdict { XxHash3_128::oneshot(bytes) } else { 0 };
        match self.models.entry(hash) {
            Entry::Occupied(known) => known.into_mut().1 += 1,
            Entry::Vacant(place) => {
                let Some(model) = verdict.unpack()? else { return Ok(false) };
                place.insert((model, 1));
            }
        }
        self.keys.insert(key.clone(), hash).inspect(|former| self.release(*former));
        Ok(true)
    }

    pub fn retain(&mut self, stays: impl Fn(&Key) -> bool) {
        let gone: Vec<_> = self.keys.extract_if(.., |key, _| !stays(key)).collect();
        gone.into_iter().for_each(|(_, hash)| self.release(hash));
    }

    /// Takes over the models of those keys in `other` that it `owns` and does not have yet.
    pub fn adopt(&mut self, other: &Self, owns: impl Fn(&Key) -> bool) {
        for (key, hash) in other.keys.iter().filter(|(key, _)| owns(key)) {
            if let Entry::Vacant(place) = self.keys.entry(key.clone()) {
                self.models.entry(*place.insert(*hash)).or_insert_with(|| (other.models[hash].0.clone(), 0)).1 += 1;
            }
        }
    }

    fn release(&mut self, hash: u128) {
        if let Entry::Occupied(mut held) = self.models.entry(hash) {
            held.get_mut().1 -= 1;
            if held.get().1 == 0 {
                held.remove();
            }
        }
    }
}
