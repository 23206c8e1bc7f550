//! State per key, each with a time at which it is due. It bounds a stage's memory by a time to live.

use std::collections::BTreeSet;

use flow::{Key, Time};
use serde::{Deserialize, Serialize};

#[expect(clippy::disallowed_types, reason = "entries are only looked up, so their order shows nowhere")]
pub(crate) type Lookup<K, V> = std::collections::HashMap<K, V, foldhash::fast::RandomState>;

#[derive(Serialize, Deserialize)]
pub struct Keyed<T> {
    entries: Lookup<Key, (Time, T)>,
    /// One for each entry, at or before its time. Putting a time off costs nothing until its timer is reached.
    timers: BTreeSet<(Time, Key)>,
}

impl<T> Default for Keyed<T> {
    fn default() -> Self {
        Self { entries: Lookup::default(), timers: BTreeSet::new() }
    }
}

impl<T: Default> Keyed<T> {
    /// Changes a key's state, or a new one, and its time. That starts as `due`, and may only be put off.
    pub fn update<R>(&mut self, key: &Key, mut due: Time, change: impl FnOnce(&mut T, &mut Time) -> R) -> R {
        if let Some((due, state)) = self.entries.get_mut(key) {
            return change(state, due);
        }
        let mut state = T::default();
        let result = change(&mut state, &mut due);
        self.timers.insert((due, key.clone()));
        self.entries.insert(key.clone(), (due, state));
        result
    }

    /// Gives `fire` each state that is due by `until`, in the order of time and key. It answers with the state's next
    /// time, or with none to forget it.
    pub fn expire(&mut self, until: Time, mut fire: impl FnMut(&Key, Time, &mut T) -> Option<Time>) {
        while self.timers.first().is_some_and(|(time, _)| *time <= until) {
            let Some((time, key)) = self.timers.pop_first() else { return };
            let Some((due, state)) = self.entries.get_mut(&key) else { continue };
            match if *due > time { Some(*due) } else { fire(&key, time, state) } {
                Some(next) => {
                    *due = next;
                    self.timers.insert((next, key));
                }
                None => _ = self.entries.remove(&key),
            }
        }
    }

    /// Forgets each state that is due by `until`.
    pub fn forget(&mut self, until: Time) {
        self.expire(until, |_, _, _| None);
    }

    /// Takes over the states of `other` whose keys it `owns`. Of two for one key, the one that is due later stays.
    pub fn adopt(&mut self, other: Self, owns: impl Fn(&Key) -> bool) {
        let Self { mut entries, timers } = other;
        for (_, key) in timers.into_iter().filter(|(_, key)| owns(key)) {
            let Some((due, state)) = entries.remove(&key) else { continue };
            let is_new = !self.entries.contains_key(&key);
            self.update(&key, due, |own, own_due| {
                if is_new || *own_due < due {
                    (*own, *own_due) = (state, due);
                }
            });
        }
    }

    /// No state is due before this.
    pub fn earliest(&self) -> Time {
        self.timers.first().map_or(Time::END, |(time, _)| *time)
    }

    pub fn keys(&self) -> usize {
        self.entries.len()
    }
}
