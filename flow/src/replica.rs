//! A stage as several replicas, each with a share of the keys, that together send exactly what one would.
//!
//! A dealer on each input numbers its records and sends each to the replica that owns its key. What a replica makes of
//! a record gets that record's number, and the gatherer merges by time and number. Ticks, which are numbered records
//! with no content, show it that a replica has nothing earlier to send.

use serde::{Deserialize, Serialize};
use twox_hash::XxHash3_64;

use crate::stage::Machine;
use crate::{Error, Key, Output, Record, Stage, Time, Value};

/// How a stage can have `replicas`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Spread {
    /// It cannot, for this reason.
    Never(&'static str),
    /// It is a sink, or a [`Stage`] that treats each key apart. What it sends for a record has that record's time, and
    /// what it sends of its own accord is in the order of time and key.
    Keys,
    /// The same, and it must learn of each time that [passes](Stage::pass) in the records of other keys.
    Steps,
    /// As `Keys`, but the port of this name only informs it, and a record with no key concerns every replica.
    Informed(&'static str),
    /// Its writer and its reader each turn to the replica that owns a key.
    Asked,
    /// An outside system shares messages out. If it keeps a `lasting` queue for each replica, none may go.
    Outside { lasting: bool },
}

impl Spread {
    pub const ACROSS_KEYS: Self = Self::Never("it does not treat each key apart from the others");
}

/// One of a stage's replicas.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Replica {
    /// The name of the first, which is what the node would be called alone.
    pub of: String,
    pub index: usize,
    pub count: usize,
    /// Whether an outside system keeps messages for it.
    pub lasting: bool,
}

impl Replica {
    /// Stands for a node that has all keys.
    pub const WHOLE: Self = Self { of: String::new(), index: 0, count: 1, lasting: false };

    /// Which of `count` replicas owns a key. That is the same on every machine.
    pub fn owner(key: &Key, count: usize) -> usize {
        (XxHash3_64::oneshot(key.as_str().as_bytes()) % count as u64) as usize
    }

    pub fn owns(&self, key: &Key) -> bool {
        Self::owner(key, self.count) == self.index
    }

    /// The first also takes over what belongs to no key, such as counts.
    pub fn is_first(&self) -> bool {
        self.index == 0
    }
}

/// A record's place among those of its time. It travels in a last column, and is odd for a tick.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Order(i64);

impl Order {
    pub const COLUMN: &str = "(order)";
    /// For what a stage sends of its own accord, before or after all records of that time.
    const BEFORE: Self = Self(-2);
    const AFTER: Self = Self(i64::MAX - 1);
    /// Lower numbers are left for the records that wait through an edit.
    const FIRST: u64 = 1 << 32;
    const LAST: u64 = (1 << 53) - 1;

    /// A stage takes the records of one time input by input.
    pub fn new(input: usize, number: u64) -> Self {
        Self((input as i64) << 54 | (number as i64) << 1)
    }

    pub fn of(record: &Record) -> Option<Self> {
        record.values.last()?.integer().map(Self)
    }

    pub fn take_from(record: &mut Record) -> Option<Self> {
        record.values.pop()?.integer().map(Self)
    }

    pub fn put_on(self, record: &mut Record) {
        record.values.push(Value::Integer(self.0));
    }

    pub fn is_tick(self) -> bool {
        self.0 & 1 == 1
    }

    fn tick(self, time: Time, columns: usize) -> Record {
        let mut tick = Record::new(Key::default(), time, vec![Value::Null; columns]);
        Self(self.0 | 1).put_on(&mut tick);
        tick
    }
}

/// Shares one input out, with an outlet for each replica.
#[derive(Serialize, Deserialize)]
pub(crate) struct Deal {
    pub replicas: usize,
    /// Which of the stage's inputs it is, unless nothing that is gathered comes of it, so that it needs no numbers.
    pub numbered: Option<usize>,
    pub columns: usize,
    /// Whether there is a tick before and after the records of each time.
    pub steps: bool,
    /// Whether a record with no key goes to every replica.
    pub passes_unkeyed: bool,
}

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Dealt {
    count: u64,
    /// About how many bytes have gone since the last tick.
    unticked: usize,
    /// The time whose closing tick is owed.
    open: Option<Time>,
}

impl Deal {
    /// Far less than a link holds, so that no replica can fill one while the gatherer waits for another.
    const TICK_BYTES: usize = 1 << 18;
    const RECORD_BYTES: usize = 512;

    pub fn is_for_all(&self, key: &Key) -> bool {
        self.passes_unkeyed && key.as_str().is_empty()
    }

    fn send_to_all(&self, record: &Record, out: &mut Output) {
        (0..self.replicas).for_each(|replica| out.send(replica, record.clone()));
    }
}

impl Stage for Deal {
    type State = Dealt;

    fn record(&self, dealt: &mut Dealt, _: usize, mut record: Record, out: &mut Output) -> Result<(), Error> {
        if let Some(input) = self.numbered {
            self.watermark(dealt, record.time, out)?;
            let opens = self.steps && dealt.open.replace(record.time).is_none();
            if opens || dealt.unticked >= Self::TICK_BYTES {
                self.send_to_all(&Order::new(input, Order::FIRST + dealt.count).tick(record.time, self.columns), out);
                dealt.unticked = 0;
            }
            (dealt.count, dealt.unticked) = (dealt.count + 1, dealt.unticked + Self::RECORD_BYTES + record.weight());
            Order::new(input, Order::FIRST + dealt.count).put_on(&mut record);
        }
        if self.is_for_all(&record.key) {
            self.send_to_all(&record, out);
        } else {
            out.send(Replica::owner(&record.key, self.replicas), record);
        }
        Ok(())
    }

    /// A replica that may still add to a step holds its watermark there. The closing tick lets the others' records pass.
    fn watermark(&self, dealt: &mut Dealt, time: Time, out: &mut Output) -> Result<Time, Error> {
        if let Some((open, input)) = dealt.open.take_if(|open| *open < time).zip(self.numbered) {
            self.send_to_all(&Order::new(input, Order::LAST).tick(open, self.columns), out);
        }
        Ok(time)
    }
}

/// Numbers what the stage of one replica sends.
pub(crate) struct Numbering {
    /// Whether each input's records have a number.
    pub inputs: Vec<bool>,
    /// How many columns each outlet has besides the number.
    pub columns: Vec<usize>,
}

impl Numbering {
    /// Numbers the records in `out` from `first` on. They have a `cause` if it has their time.
    /// `last` is the time of the record that the stage took before.
    pub fn number(out: &mut Output, first: usize, cause: Option<(Time, Order)>, last: Time) {
        for (_, record) in &mut out.records[first..] {
            let unprompted = if record.time <= last { Order::AFTER } else { Order::BEFORE };
            cause.filter(|(time, _)| *time == record.time).map_or(unprompted, |(_, order)| order).put_on(record);
        }
    }

    /// `out` must be empty.
    pub fn record(
        &self,
        machine: &mut dyn Machine,
        (input, mut record): (usize, Record),
        last: Time,
        out: &mut Output,
    ) -> Result<(), Error> {
        let (time, order) = (record.time, self.inputs[input].then(|| Order::take_from(&mut record)).flatten());
        machine.watermark(time, out)?;
        machine.pass(time, out);
        Self::number(out, 0, None, last);
        let first = out.records.len();
        match order {
            Some(tick) if tick.is_tick() => {
                out.records.extend(self.columns.iter().map(|columns| tick.tick(time, *columns)).enumerate());
            }
            _ => {
                machine.record(input, record, out)?;
                Self::number(out, first, order.map(|order| (time, order)), last);
            }
        }
        Ok(())
    }
}

/// Takes each port from every replica in turn. The engine merges its inputs by their [`Order`].
#[derive(Serialize, Deserialize)]
pub(crate) struct Gather {
    pub replicas: usize,
}

impl Stage for Gather {
    type State = ();

    fn record(&self, (): &mut (), input: usize, mut record: Record, out: &mut Output) -> Result<(), Error> {
        if Order::take_from(&mut record).is_some_and(|order| !order.is_tick()) {
            out.send(input / self.replicas, record);
        }
        Ok(())
    }
}
