//! Loops in event time. All nodes of a loop share a process, so the earliest time that can still come round is known.

use serde::{Deserialize, Serialize};

use super::{Dataflow, Inbox, Node};
use crate::stage::Running;
use crate::{Record, Span, Time};

/// The node that closes a loop.
#[derive(Serialize, Deserialize)]
pub(crate) struct Delay {
    pub span: Span,
    /// The columns that go round.
    pub columns: Vec<usize>,
    /// The nodes of the loop, each with its inputs from outside it.
    pub members: Vec<(usize, Vec<usize>)>,
}

impl Delay {
    pub(super) fn apply(&self, record: Record) -> Record {
        let values = self.columns.iter().map(|at| record.values[*at].clone()).collect();
        Record { time: record.time + self.span, values, ..record }
    }
}

impl Node {
    /// The earliest time of its next record. Its loops close once its other inputs have ended, after the time of their
    /// last record.
    pub(super) fn earliest(&self) -> Time {
        let earliest = |inboxes: &[Inbox]| inboxes.iter().map(Inbox::earliest).min().unwrap_or(Time::END);
        let next = earliest(&self.inboxes[..self.forward]);
        if earliest(&self.inboxes[..self.outside]) == Time::END && next > self.last_outside() {
            Time::END
        } else {
            next
        }
    }

    fn last_outside(&self) -> Time {
        self.inboxes[..self.outside].iter().map(|inbox| inbox.last).max().unwrap_or(Time::START)
    }

    /// A record that has come round is taken only if one from outside is at least as late, which no watermark can show.
    pub(super) fn awaits_outside(&self, input: usize) -> bool {
        (self.outside..self.forward).contains(&input)
            && self.inboxes[..self.outside].iter().all(|inbox| inbox.queue.is_empty())
            && self.inboxes[input].earliest() > self.last_outside()
    }
}

impl Dataflow {
    pub(super) fn loop_watermark(&self, at: usize) -> Time {
        let Running::Delay(Delay { span, members, .. }) = &self.nodes[at].running else { return Time::START };
        let pending = |(id, entrances): &(usize, Vec<usize>)| {
            let node = &self.nodes[self.position(*id)];
            let next = |(input, inbox): (usize, &Inbox)| {
                if entrances.contains(&input) || !inbox.queue.is_empty() { inbox.earliest() } else { Time::END }
            };
            let held = match &node.running {
                Running::Stage(machine) if node.watermark > Time::START => machine.holds().unwrap_or(node.watermark),
                _ => Time::END,
            };
            node.inboxes.iter().enumerate().map(next).fold(held.max(node.watermark), Time::min)
        };
        match members.iter().map(pending).min() {
            None | Some(Time::START) => Time::START,
            Some(earliest) => earliest + *span,
        }
    }
}
