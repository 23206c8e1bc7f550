//! The kind `periodic`.

use flow::plan::{Blueprint, Fault, Site, Takes};
use flow::{Error, Key, Listener, Operator, Output, Record, Schema, Source, Span, Start, Time, Type, Value};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// The most ticks of the clock that are made up for at once. After a longer pause, the rest are left out.
const MOST_BEHIND: i64 = 1000;

/// Sends a record at even times, with its number from 0 as the field `n`.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Periodic {
    /// The time from one tick to the next.
    every: Span,
    /// After how many ticks it ends. By default it never does.
    count: Option<u64>,
    /// The time of the first tick, such as `"2025-01-01T00:00:00Z"`. The ticks are then replayed, and need a `count`.
    /// By default they follow the clock.
    #[schemars(with = "Option<String>")]
    start: Option<jiff::Timestamp>,
    /// How many records a tick has. Their keys are `0`, `1` and so on.
    #[serde(default = "one")]
    keys: u32,
}

fn one() -> u32 {
    1
}

struct Ticks {
    every: Span,
    count: u64,
    keys: Vec<Key>,
    /// The time of the next tick.
    next: Time,
    /// The records so far.
    sent: u64,
}

impl Blueprint for Periodic {
    const NAME: &'static str = "periodic";
    const TAKES: Takes = Takes::Nothing;

    fn build(self, site: &mut Site) -> Result<Operator, Fault> {
        Fault::unless(self.every > Span::ZERO, "every", "longer than nothing")?;
        Fault::unless((1..=1_000_000).contains(&self.keys), "keys", "from 1 to 1,000,000")?;
        Fault::unless(self.start.is_none() || self.count.is_some(), "count", "given with `start`")?;
        site.output(Schema::new([("n", Type::Integer)]).keyed("key"));
        let keys = (0..self.keys).map(|key| key.to_string().as_str().into()).collect();
        let (count, next) = (self.count.unwrap_or(u64::MAX), self.start.map_or(Time::START, Time::from));
        let ticks = Ticks { every: self.every, count, keys, next, sent: 0 };
        Ok(if self.start.is_some() { Operator::source(ticks) } else { Operator::listener(ticks) })
    }
}

impl Ticks {
    fn number(&self) -> u64 {
        self.sent / self.keys.len() as u64
    }

    fn take(&mut self) -> Record {
        let at = (self.sent % self.keys.len() as u64) as usize;
        // A later stage that adds a field or two then needs no new allocation.
        let mut values = Vec::with_capacity(4);
        values.push(Value::Integer(self.number() as i64));
        let record = Record::new(self.keys[at].clone(), self.next, values);
        self.sent += 1;
        if at + 1 == self.keys.len() {
            self.next = self.next + self.every;
        }
        record
    }
}

impl Source for Ticks {
    fn next_time(&mut self, _: &mut Output) -> Result<Time, Error> {
        Ok(self.due())
    }

    fn send_next(&mut self, out: &mut Output) -> Result<(), Error> {
        out.send(0, self.take());
        Ok(())
    }

    fn progress(&self) -> f64 {
        self.number() as f64 / self.count.max(1) as f64
    }

    fn position(&self) -> Result<Vec<u8>, Error> {
        Ok(postcard::to_vec(&(self.next, self.sent))?)
    }

    fn seek(&mut self, position: &[u8]) -> Result<(), Error> {
        (self.next, self.sent) = postcard::from_bytes(position)?;
        Ok(())
    }
}

impl Listener for Ticks {
    fn start(&mut self, _: Start, last: Option<&Record>) -> Result<(), Error> {
        let place =
            last.and_then(|last| Some((last.values.first()?.integer()?, last.key.as_str().parse::<u64>().ok()?)));
        self.sent = place.map_or(0, |(number, key)| number.unsigned_abs() * self.keys.len() as u64 + key + 1);
        Ok(())
    }

    fn poll(&mut self, now: Time) -> Result<Vec<Record>, Error> {
        if (now - self.next).0 / self.every.0 > MOST_BEHIND || self.next == Time::START {
            self.next = now.floor(self.every) + self.every;
        }
        let records = std::iter::from_fn(|| (self.due() <= now).then(|| Record { time: now, ..self.take() }));
        Ok(records.take(1 << 16).collect())
    }

    fn due(&self) -> Time {
        if self.has_ended() { Time::END } else { self.next }
    }

    fn is_finite(&self) -> bool {
        self.count < u64::MAX
    }

    fn has_ended(&self) -> bool {
        self.number() >= self.count
    }
}
