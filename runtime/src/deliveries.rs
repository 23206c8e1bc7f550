//! When each record was due, and when a sink had it. A process notes that only for a watcher that asks.

use std::sync::Mutex;

use flow::{Time, lock};
use serde::{Deserialize, Serialize};

/// Records that were due at one moment, and that a sink or a service had dealt with at another.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Delivery {
    pub node: usize,
    pub due: Time,
    pub done: Time,
    pub count: u64,
}

/// Each record's node, its own time, and the clock.
static NOTED: Mutex<Option<Vec<(usize, Time, Time)>>> = Mutex::new(None);

pub(crate) fn begin() {
    lock(&NOTED).get_or_insert_default();
}

pub(crate) fn have_begun() -> bool {
    lock(&NOTED).is_some()
}

/// Notes that these nodes have just dealt with records of these times.
pub(crate) fn note(records: impl Iterator<Item = (usize, Time)>) {
    if let Some(noted) = &mut *lock(&NOTED) {
        let done = crate::clock();
        noted.extend(records.map(|(node, time)| (node, time, done)));
    }
}

/// All since the last call. `due` tells when by the clock a record of some time is due.
pub(crate) fn take(due: impl Fn(Time) -> Time) -> Vec<Delivery> {
    let mut deliveries = Vec::<Delivery>::new();
    let noted = lock(&NOTED).as_mut().map(std::mem::take);
    for (node, due, done) in noted.into_iter().flatten().map(|(node, time, done)| (node, due(time), done)) {
        match deliveries.last_mut().filter(|last| (last.node, last.due, last.done) == (node, due, done)) {
            Some(last) => last.count += 1,
            None => deliveries.push(Delivery { node, due, done, count: 1 }),
        }
    }
    deliveries
}
