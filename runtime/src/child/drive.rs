//! The loop that decides when a worker takes a turn, sends, checkpoints, reports and rests.

use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use flow::Time;
use flow::link::PROBE_INTERVAL;
use flow::plan::Plan;

use super::Control;
use super::orders::{Duty, Progress, Report, report};
use crate::latency::sightings;
use crate::memory::Housekeeping;
use crate::worker::Worker;
use crate::{Error, deliveries};

/// Under load, records gather for this long before they are logged and sent.
const GATHERING: Duration = Duration::from_millis(10);
/// Each new time moves the watermarks, so a process would never come to rest if it took one more often.
const FRESH: Duration = Duration::from_micros(500);
/// Of records that each take less than this, up to so many pass between two readings of the clock.
const QUICK: Duration = Duration::from_micros(5);
const LONGEST_STRIDE: u32 = 16;
/// A checkpoint is due when this much work would have to be repeated, or ten times its own cost.
const WORK_AT_RISK: Duration = Duration::from_millis(250);
/// However little work there is, it is checkpointed after this long.
const LONGEST_WAIT: Duration = Duration::from_secs(3600);

/// Runs the stages until the process is told to stop.
pub(super) fn drive(
    plan: &Plan,
    worker: &mut Worker,
    control: &Control,
    epoch: Instant,
    paced: bool,
    duty: Duty,
) -> Result<(), Error> {
    let handled = |worker: &Worker| {
        let standings = worker.dataflow.standings();
        standings.iter().flat_map(|standing| standing.taken.iter().chain(&standing.sent)).sum()
    };
    let mut progress = Progress { checkpointed: handled(worker), ..Progress::default() };
    let (mut flushed, mut checkpointed, mut reported) = (epoch, epoch, None::<Instant>);
    let (mut at_risk, mut checkpoint_cost, mut unreported) = (Duration::ZERO, Duration::ZERO, true);
    let (mut seen, mut clock) = (Vec::new(), (Time::START, None));
    // Trainers work in a pool of threads.
    let has_pool = worker.dataflow.standings().iter().any(|own| plan.nodes[own.node].dispensable);
    let mut housekeeping = Housekeeping::new(plan, has_pool);
    loop {
        let (began, stop) = (Instant::now(), control.stop.load(Ordering::Relaxed));
        if clock.1.is_none_or(|read: Instant| began - read >= FRESH) {
            clock = (crate::clock(), Some(began));
            worker.dataflow.until = if paced { control.until() } else { Time::END };
        }
        // Reading the clock costs as much as a light stage does, so it is read less often while records are quick.
        let (mut stride, mut left, mut read) = (1u32, 1, began);
        let more = || {
            left -= 1;
            if left == 0 {
                let since = std::mem::replace(&mut read, Instant::now());
                stride = if read - since < QUICK * stride { (2 * stride).min(LONGEST_STRIDE) } else { 1 };
                left = stride;
            }
            duty != Duty::Careful && read - began < GATHERING
        };
        worker.dataflow.sunk = deliveries::have_begun().then(Vec::new);
        let moved = !stop && worker.turn(epoch.elapsed(), clock.0, more)?;
        deliveries::note(worker.dataflow.sunk.take().into_iter().flatten());
        if !moved || worker.has_batch() || worker.dataflow.has_ended() || flushed.elapsed() >= GATHERING {
            let exits = worker.dataflow.exits.iter();
            seen.extend(exits.flat_map(|exit| sightings(plan, exit.outlet, &exit.records, crate::clock())));
            worker.flush()?;
            flushed = Instant::now();
            worker.links.tick(epoch.elapsed());
        }
        if moved {
            (at_risk, unreported) = (at_risk + began.elapsed(), true);
        }
        housekeeping.after_turn(began, moved);

        let has_ended = !progress.done && worker.dataflow.has_ended();
        let is_due = at_risk >= WORK_AT_RISK.max(10 * checkpoint_cost) || checkpointed.elapsed() >= LONGEST_WAIT;
        let is_wanted = is_due || stop || duty == Duty::Careful;
        if has_ended || (is_wanted && handled(worker) != progress.checkpointed) {
            let began = Instant::now();
            worker.checkpoint()?;
            (at_risk, checkpoint_cost, checkpointed) = (Duration::ZERO, began.elapsed(), Instant::now());
            (progress.checkpointed, progress.done) = (handled(worker), worker.dataflow.has_ended());
            (unreported, reported) = (true, None);
        }
        if unreported && (stop || reported.is_none_or(|time| time.elapsed() >= PROBE_INTERVAL)) {
            progress.next_time = worker.dataflow.next_time()?;
            (progress.standings, progress.rejected) = (worker.dataflow.standings(), worker.rejected());
            if !seen.is_empty() {
                report(&Report::Sightings(std::mem::take(&mut seen)));
            }
            let delivered = deliveries::take(|time| control.pace.get().map_or(time, |pace| pace.due(time)));
            if !delivered.is_empty() {
                report(&Report::Deliveries(delivered));
            }
            report(&Report::Progress(progress.clone()));
            (unreported, reported) = (false, Some(Instant::now()));
        }
        if stop {
            return Ok(());
        }
        if !moved {
            clock.1 = None;
            let awaits_clock = paced && progress.next_time != Time::END;
            let due = match control.pace.get().zip(awaits_clock.then(|| worker.dataflow.next_time()).transpose()?) {
                Some((pace, next)) if next > worker.dataflow.until => pace.due(next).min(worker.due()),
                _ => worker.due(),
            };
            let until_due = Duration::from_micros((due - crate::clock()).0.max(200) as u64);
            worker.links.wait(until_due.min(if awaits_clock { GATHERING } else { PROBE_INTERVAL }));
        }
    }
}
