//! Runs a plan, and times each record from when it was due to when a sink had it.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use flow::{Span, Time};

use crate::supervisor::{Ending, Watcher, supervise};
use crate::transport::Transport;
use crate::{Delivery, Error, Measures, RunFolder, Timings};

/// A run whose sinks get nothing for this long is given up.
const SILENCE: Duration = Duration::from_secs(30);
/// The share of a run that counts as its warming up.
const WARMING: f64 = 0.2;
/// Jitter compares the output in steps of this length.
const STEP: Span = Span(50_000);

struct Stopwatch {
    sinks: Vec<usize>,
    /// In a live run, how many records the sinks must have had in all.
    awaited: Option<u64>,
    deliveries: Vec<Delivery>,
    /// How many of the deliveries have been counted, and their records.
    counted: (usize, u64),
    /// How many records all stages have taken, and since when.
    taken: (u64, Instant),
    trouble: Option<String>,
}

impl Watcher for Stopwatch {
    fn progress(&mut self, measures: &Measures) {
        let new = self.deliveries[self.counted.0..].iter().filter(|own| self.sinks.contains(&own.node));
        self.counted = (self.deliveries.len(), self.counted.1 + new.map(|own| own.count).sum::<u64>());
        let taken = measures.standings.iter().flat_map(|standing| &standing.taken).sum();
        if taken != self.taken.0 {
            self.taken = (taken, Instant::now());
        } else if self.taken.1.elapsed() > SILENCE {
            self.trouble = Some(format!("nothing has moved for 30 s, after {} records reached a sink", self.counted.1));
        }
    }

    /// A restart would spoil the figures.
    fn event(&mut self, message: &str) {
        self.trouble = Some(message.into());
    }

    fn deliveries(&mut self) -> Option<&mut Vec<Delivery>> {
        Some(&mut self.deliveries)
    }

    fn has_seen_enough(&self) -> bool {
        self.trouble.is_some() || self.awaited.is_some_and(|awaited| self.counted.1 >= awaited)
    }
}

/// What the sinks of one run had, and when.
pub struct Timed {
    /// By the sink's stage.
    pub sinks: BTreeMap<String, Vec<Delivery>>,
    pub measures: Measures,
}

impl Timed {
    /// A replay goes at `speed`. A live run ends once each sink has had `count` records. Gives nothing after Ctrl-C.
    pub fn run(run: &RunFolder, transport: &Transport, speed: f64, count: u64) -> Result<Option<Self>, Error> {
        let nodes = &run.plan.nodes;
        let sinks: Vec<_> = (0..nodes.len()).filter(|node| nodes[*node].outlets.is_empty()).collect();
        let awaited = run.plan.is_live().then_some(count * sinks.len() as u64);
        let (deliveries, counted, trouble) = Default::default();
        let mut watch = Stopwatch { sinks, awaited, deliveries, counted, taken: (0, Instant::now()), trouble };
        if supervise(run, transport, awaited.is_none().then_some(speed), &mut watch)? == Ending::Interrupted {
            return Ok(None);
        }
        watch.trouble.map_or(Ok(()), |trouble| Err(Error::failed(trouble)))?;
        let of = |node: &usize| {
            (nodes[*node].stage.clone(), watch.deliveries.iter().filter(|own| own.node == *node).copied().collect())
        };
        Ok(Some(Self { sinks: watch.sinks.iter().map(of).collect(), measures: run.measures()? }))
    }

    /// Takes the sink `to` for the continuation of the sink `from`, whose messages come back to it in their order.
    pub fn chain(&mut self, from: &str, to: &str) {
        let singly = |own: Delivery| std::iter::repeat_n(Delivery { count: 1, ..own }, own.count as usize);
        let [sent, back] = [from, to].map(|name| self.sinks.remove(name).into_iter().flatten().flat_map(singly));
        self.sinks.insert(to.into(), sent.zip(back).map(|(sent, back)| Delivery { due: sent.due, ..back }).collect());
    }

    fn all(&self) -> impl Iterator<Item = &Delivery> {
        self.sinks.values().flatten()
    }

    pub fn records(&self) -> u64 {
        self.all().map(|own| own.count).sum()
    }

    fn began(&self) -> Time {
        self.all().map(|own| own.due.min(own.done)).min().unwrap_or_default()
    }

    /// From when the first record was due to when the last was delivered.
    pub fn seconds(&self) -> f64 {
        (self.all().map(|own| own.done).max().unwrap_or_default() - self.began()).per(Span::seconds(1))
    }

    /// The run after it has warmed up, and until its last record was due. What stages send early because their input
    /// has ended does not count.
    fn steady(&self) -> std::ops::RangeInclusive<Time> {
        let (began, dues) = (self.began(), self.all().filter(|own| own.due <= own.done).map(|own| own.due));
        let end = dues.max().unwrap_or(began);
        began + Span(((end - began).0 as f64 * WARMING) as i64)..=end
    }

    /// By sink.
    pub fn latencies(&self) -> BTreeMap<String, Timings> {
        let steady = self.steady();
        let timings = |deliveries: &[Delivery]| {
            let mut timings = Timings::default();
            for own in deliveries.iter().filter(|own| steady.contains(&own.due)) {
                (0..own.count).for_each(|_| timings.add((own.done - own.due).0.unsigned_abs()));
            }
            timings
        };
        self.sinks.iter().map(|(name, deliveries)| (name.clone(), timings(deliveries))).collect()
    }

    /// The mean gap between the records that were delivered in a step and those that were due in it, as a share of the
    /// mean of those that were due.
    pub fn jitter(&self) -> Option<f64> {
        let (from, until) = self.steady().into_inner();
        let mut steps = vec![[0; 2]; ((until - from).0 / STEP.0) as usize];
        for own in self.all() {
            for (side, time) in [own.due, own.done].into_iter().enumerate().filter(|(_, time)| *time >= from) {
                steps.get_mut(((time - from).0 / STEP.0) as usize).into_iter().for_each(|step| step[side] += own.count);
            }
        }
        let (gaps, due) = steps.iter().fold((0, 0), |(gaps, all), [due, done]| (gaps + due.abs_diff(*done), all + due));
        (due > 0).then(|| gaps as f64 / due as f64)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stall_shows_in_the_tail_and_in_the_jitter_and_warming_up_does_not() {
        let done = |due| match due {
            0..100 => 150,
            500..550 => 550,
            _ => due + 1,
        };
        let delivery = |due: i64| Delivery { node: 0, due: Time(due * 1000), done: Time(done(due) * 1000), count: 2 };
        let timed =
            Timed { sinks: [("a".into(), (0..=1000).map(delivery).collect())].into(), measures: Measures::default() };
        assert_eq!((timed.records(), timed.seconds()), (2002, 1.001));
        assert_eq!(
            [0.5, 0.99, 1.0].map(|share| timed.latencies()["a"].quantile(share).unwrap()),
            [1000, 42_000, 50_000]
        );
        // Of 16 steps with 100 records each, one lacks 98 and the next has them.
        assert_eq!(timed.jitter(), Some(196.0 / 1600.0));
    }
}
