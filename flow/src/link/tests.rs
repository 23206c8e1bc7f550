//! Both ends of a link on a faulty network, in virtual time.

use std::convert::Infallible;
use std::time::Duration;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};

use super::*;
use crate::Time;

/// A log whose record `n` is the number `n` at time `n`.
struct Numbers {
    entries: Vec<Entry>,
    start: u64,
    total: u64,
}

impl Numbers {
    fn grow(&mut self, count: u64, padding: usize) {
        let first = self.head().0;
        let end = self.total.min(first + count);
        if end > first {
            let mut bytes = postcard::to_vec(&(first..end).collect::<Vec<_>>()).unwrap();
            bytes.extend((0..padding).map(|at| (at as u64 ^ end) as u8));
            self.entries.push(Entry { first, count: (end - first) as u32, bytes });
        }
    }
}

impl Log for Numbers {
    type Error = Infallible;

    fn head(&self) -> (u64, Time) {
        let head = self.entries.last().map_or(0, Entry::end);
        (head, if head == self.total { Time::END } else { Time(head as i64) })
    }

    fn entry(&mut self, record: u64) -> Result<Entry, Infallible> {
        assert!(record >= self.start, "record {record} was deleted");
        Ok(self.entries.iter().find(|entry| record < entry.end()).unwrap().clone())
    }
}

#[derive(Clone, Copy, Debug, Default)]
struct Faults {
    loss: f64,
    repeats: f64,
    most_delay_ms: u64,
    restarts: f64,
}

/// Runs a link to its end, and returns what the consumer took and what the sender counted.
fn transfer(seed: u64, total: u64, faults: Faults) -> (Vec<u64>, Traffic) {
    let mut rng = Xoshiro256PlusPlus::seed_from_u64(seed);
    let mut log = Numbers { entries: Vec::new(), start: 0, total };
    let (mut sender, mut receiver) = (Sender::new(0), Receiver::new(0));
    let (mut taken, mut checkpoint) = (Vec::new(), 0);
    let mut network: Vec<(u64, Vec<u8>)> = Vec::new();

    for tick in 0..2_000_000 {
        let now = Duration::from_millis(tick);
        let padding = if rng.random_bool(0.05) { rng.random_range(0..12 * CHUNK) } else { 0 };
        log.grow(rng.random_range(0..9), padding);
        log.start = log.start.max(sender.durable().min(log.head().0));
        if rng.random_bool(faults.restarts) {
            let deleted = log.entries.partition_point(|entry| entry.first < log.start);
            log.entries.truncate(rng.random_range(deleted..=log.entries.len()));
            sender = Sender::new(log.start);
        }
        if rng.random_bool(faults.restarts) {
            taken.truncate(checkpoint);
            receiver = Receiver::new(checkpoint as u64);
        }
        if rng.random_bool(0.1) {
            checkpoint = taken.len();
            receiver.checkpointed(checkpoint as u64);
        }

        let mut frames: Vec<_> = std::iter::from_fn(|| sender.poll(&mut log, now).unwrap()).collect();
        frames.extend(receiver.poll());
        for frame in frames {
            for _ in 0..usize::from(!rng.random_bool(faults.loss)) + usize::from(rng.random_bool(faults.repeats)) {
                network.push((tick + 1 + rng.random_range(0..=faults.most_delay_ms), frame.clone()));
            }
        }
        for (_, bytes) in network.extract_if(.., |(due, _)| *due <= tick) {
            match Frame::decode(&bytes).unwrap() {
                ack @ Frame::Ack(_) => sender.receive(ack, now),
                frame => receiver.receive(frame),
            }
        }

        match receiver.take() {
            Delivery::Batch { skip, bytes } => taken.extend(&postcard::from_bytes::<Vec<u64>>(&bytes).unwrap()[skip..]),
            Delivery::Watermark(Time::END) => return (taken, sender.take_traffic()),
            Delivery::Watermark(time) => assert!(time.0 <= taken.len() as i64, "a watermark overtook a record"),
        }
    }
    panic!("the link stalled after {} of {total} records", taken.len());
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(2), failure_persistence: None, ..Default::default() })]

    #[test]
    fn every_record_arrives_once_and_in_order(
        seed: u64,
        total in 0..400u64,
        loss in 0.0..0.4,
        repeats in 0.0..0.3,
        most_delay_ms in prop_oneof![Just(0u64), 0..10u64, 0..300u64],
        restarts in prop_oneof![Just(0.0), 0.0..0.001],
    ) {
        let (taken, _) = transfer(seed, total, Faults { loss, repeats, most_delay_ms, restarts });
        prop_assert_eq!(taken, (0..total).collect::<Vec<_>>());
    }

    #[test]
    fn arbitrary_bytes_deliver_nothing(frames in prop::collection::vec(prop::collection::vec(0..4u8, 0..24), 0..40)) {
        let (mut sender, mut receiver) = (Sender::new(0), Receiver::new(0));
        let mut log = Numbers { entries: Vec::new(), start: 0, total: 9 };
        log.grow(9, 0);
        for frame in frames.iter().filter_map(|bytes| Frame::decode(bytes).ok()) {
            sender.receive(frame.clone(), Duration::ZERO);
            sender.poll(&mut log, Duration::ZERO).unwrap();
            receiver.receive(frame);
        }
        // The empty string is the only one whose checksum such small bytes can spell.
        let is_forged = matches!(receiver.take(), Delivery::Batch { bytes, .. } if !bytes.is_empty());
        prop_assert!(!is_forged);
    }
}

#[test]
fn a_round_trip_is_timed_from_probe_to_answer() {
    let (_, traffic) = transfer(1, 4000, Faults::default());
    // One tick out, one until the receiver is polled, and one back.
    assert!(traffic.round_trips_us.len() > 5);
    assert_eq!(traffic.round_trips_us.iter().min(), Some(&3000));
}

#[test]
fn a_consumer_that_takes_nothing_stops_the_sender_and_nothing_is_sent_twice() {
    let mut log = Numbers { entries: Vec::new(), start: 0, total: 1000 };
    (0..1000).for_each(|_| log.grow(1, 0));
    let (mut sender, mut receiver) = (Sender::new(0), Receiver::new(0));
    for second in 0..10 {
        let now = Duration::from_secs(second);
        while let Some(frame) = sender.poll(&mut log, now).unwrap() {
            receiver.receive(Frame::decode(&frame).unwrap());
        }
        sender.receive(Frame::decode(&receiver.poll().unwrap()).unwrap(), now);
    }
    assert_eq!((sender.received(), sender.take_traffic().messages), (256, 256));
}

#[test]
fn a_sparing_link_sends_a_watermark_that_follows_the_clock_once_a_second() {
    struct Silent(Time);
    impl Log for Silent {
        type Error = Infallible;

        fn head(&self) -> (u64, Time) {
            (0, self.0)
        }

        fn entry(&mut self, _: u64) -> Result<Entry, Infallible> {
            unreachable!()
        }
    }
    // The probes of ten seconds, and how far the receiver's watermark was ever behind.
    let watch = |is_sparing, tick: i64| {
        let (mut sender, mut receiver) = (Sender::new(0).sparing(is_sparing), Receiver::new(0));
        let (mut probes, mut known, mut lag) = (0, 0, 0);
        for step in 600..800 {
            let (now, mut log) = (Duration::from_millis(100 * step as u64), Silent(Time(step / tick * tick)));
            while let Some(frame) = sender.poll(&mut log, now).unwrap() {
                probes += usize::from(step >= 700);
                receiver.receive(Frame::decode(&frame).unwrap());
                sender.receive(Frame::decode(&receiver.poll().unwrap()).unwrap(), now);
            }
            if let Delivery::Watermark(watermark) = receiver.take() {
                known = watermark.0;
            }
            lag = lag.max(log.0.0 - known);
        }
        (probes, lag)
    };
    assert_eq!([watch(false, 1), watch(true, 1), watch(true, 20)], [(100, 0), (10, 9), (10, 0)]);
}
