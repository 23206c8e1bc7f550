//! The services of a group. Records wait in their inboxes, and so in checkpoints, until a service has answered for them.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::Value as Json;

use super::{Dataflow, Digest, Inbox};
use crate::batch::USUAL_BYTES;
use crate::stage::Running;
use crate::{Call, Effect, Error, Output, Record, Reject, Service, Span, Start, Time};

/// Each call ends with a sync, so under load it is large. Larger ones only cost memory.
const LARGEST_CALL: usize = 4096;
/// One call is being answered, and the next is ready.
const OPEN_CALLS: usize = 2;
pub(super) const ROOM: usize = (OPEN_CALLS + 1) * LARGEST_CALL;

/// A node, and its service.
type Started = (usize, Box<dyn Service>);

/// What a service made of one call.
#[derive(Serialize, Deserialize)]
pub struct Answer {
    input: usize,
    count: usize,
    is_last: bool,
    records: Vec<(usize, Record)>,
    rejects: Vec<Reject>,
    /// Of the call's records. Working it out here spares the stages' thread.
    digest: Digest,
    /// As JSON.
    position: String,
}

impl Answer {
    pub fn ask(service: &mut dyn Service, call: &Call) -> Result<Self, Error> {
        let mut out = Output::default();
        service.call(call, &mut out)?;
        let reject = |effect| if let Effect::Reject(reject) = effect { Some(reject) } else { None };
        let mut digest = Digest::default();
        call.records.iter().for_each(|record| digest.add(record));
        Ok(Self {
            digest,
            input: call.input,
            count: call.records.len(),
            is_last: call.is_last,
            records: out.records,
            rejects: out.effects.into_iter().filter_map(reject).collect(),
            position: service.position().to_string(),
        })
    }

    pub fn position(&self) -> Json {
        serde_json::from_str(&self.position).unwrap_or_default()
    }
}

/// What a checkpoint holds of a service.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct Ledger {
    /// The answers that this edition of the plan has had.
    pub answers: u64,
    /// By input, the records that all editions have had answers for.
    pub handled: Vec<u64>,
    pub position: String,
    is_closed: bool,
}

pub(crate) struct Desk {
    service: Option<Box<dyn Service>>,
    pub(super) ledger: Ledger,
    /// The input and the count of each call that is not answered yet.
    open: Vec<(usize, usize)>,
    is_connected: bool,
    patience: Span,
    /// Since when records wait for the next call.
    gathering: Option<Time>,
}

impl Desk {
    pub fn new(service: Box<dyn Service>) -> Self {
        let (patience, ledger) = (service.patience(), Ledger::default());
        Self { service: Some(service), ledger, open: Vec::new(), is_connected: true, patience, gathering: None }
    }

    pub(super) fn is_closed(&self) -> bool {
        self.ledger.is_closed
    }

    fn position(&self) -> Json {
        serde_json::from_str(&self.ledger.position).unwrap_or_default()
    }

    pub(super) fn figures(&self) -> Json {
        serde_json::json!({ "connected": self.is_connected, "position": self.position() })
    }
}

impl Dataflow {
    fn desk(&mut self, node: usize) -> Option<&mut Desk> {
        let at = self.position(node);
        if let Running::Service(desk) = &mut self.nodes[at].running { Some(desk) } else { None }
    }

    /// Hands over a node's service, if it is one, with its position.
    pub fn take_service(&mut self, node: usize) -> Option<(Box<dyn Service>, Json)> {
        self.desk(node).and_then(|desk| Some((desk.service.take()?, desk.position())))
    }

    /// How many answers a service's node has had.
    pub fn answers(&mut self, node: usize) -> u64 {
        self.desk(node).map_or(0, |desk| desk.ledger.answers)
    }

    /// Notes whether a service is reaching its system, and returns whether that is news.
    pub fn set_connected(&mut self, node: usize, is_connected: bool) -> bool {
        self.desk(node).is_some_and(|desk| std::mem::replace(&mut desk.is_connected, is_connected) != is_connected)
    }

    /// Lets any number of records wait for each node, so that none holds up another or leaves a record on a link.
    pub fn make_room(&mut self) {
        self.nodes.iter_mut().flat_map(|node| &mut node.inboxes).for_each(|inbox| inbox.room = usize::MAX);
    }

    /// The next call to make to a service. Its records stay until it is [settled](Self::settle).
    pub fn next_call(&mut self, node: usize) -> Option<Call> {
        let at = self.position(node);
        let (is_blocked, is_last) = (self.is_blocked(at), self.nodes[at].earliest() == Time::END);
        let super::Node { running: Running::Service(desk), inboxes, .. } = &mut self.nodes[at] else { return None };
        desk.ledger.handled.resize(inboxes.len(), 0);
        let offered = |input| desk.open.iter().filter(|(own, _)| *own == input).map(|(_, count)| count).sum::<usize>();
        let next = |input: usize| Some((inboxes[input].queue.get(offered(input))?.time, input));
        let input = (0..inboxes.len()).filter_map(next).min().map(|(_, input)| input).or(is_last.then_some(0))?;
        let waiting = inboxes[input].queue.range(offered(input)..);
        // A few records wait for the open call's answer, and gather meanwhile.
        let most_open = if waiting.len() >= LARGEST_CALL / 4 { OPEN_CALLS } else { 1 };
        if is_blocked || desk.ledger.is_closed || desk.open.len() >= most_open {
            return None;
        }
        let Inbox { watermark, room, .. } = inboxes[input];
        let is_enough = waiting.len() >= LARGEST_CALL || inboxes[input].is_full();
        let may_grow = !is_enough && watermark < Time::END && room < usize::MAX;
        if may_grow && (self.clock - *desk.gathering.get_or_insert(self.clock)).0.abs() < desk.patience.0 {
            return None;
        }
        desk.gathering = None;
        let mut bytes = 0;
        let fits = |record: &&Record| {
            let before = bytes;
            bytes += record.weight();
            before < USUAL_BYTES
        };
        let records: Vec<_> = waiting.take(LARGEST_CALL).take_while(fits).cloned().collect();
        let first = desk.ledger.handled[input] + offered(input) as u64;
        desk.open.push((input, records.len()));
        Some(Call { input, first, records, clock: self.clock, is_last })
    }

    /// Acts on a service's next answer. One from before a restart is given back until its records have come again.
    pub fn settle(&mut self, node: usize, answer: Answer) -> Option<Answer> {
        let at = self.position(node);
        let (node, count) = (&mut self.nodes[at], answer.count);
        let inputs = node.inboxes.len();
        if node.inboxes.get(answer.input).is_none_or(|inbox| inbox.queue.len() < count) {
            return Some(answer);
        }
        let taken = std::iter::from_fn(|| node.inboxes[answer.input].take()).take(count);
        node.stamp = taken.last().map_or(node.stamp, |last| last.stamp);
        node.digest.include(&answer.digest);
        if let Running::Service(Desk { ledger, open, .. }) = &mut node.running {
            open.drain(..open.len().min(1));
            ledger.handled.resize(inputs, 0);
            ledger.handled[answer.input] += count as u64;
            (ledger.answers, ledger.position, ledger.is_closed) = (ledger.answers + 1, answer.position, answer.is_last);
        }
        self.scratch.records = answer.records;
        answer.rejects.into_iter().for_each(|reject| self.scratch.reject(reject));
        self.route(at);
        None
    }

    /// Starts every service, to be called in this thread.
    pub(super) fn start_services(&mut self) -> Result<Vec<Started>, Error> {
        let (mut services, ids): (_, Vec<_>) = (Vec::new(), self.nodes.iter().map(|node| node.id).collect());
        for id in ids {
            let Some((mut service, position)) = self.take_service(id) else { continue };
            service
                .start(Start { name: format!("once{id}"), wake: Arc::new(|| ()), tell: Arc::new(drop) }, &position)?;
            services.push((id, service));
        }
        Ok(services)
    }

    pub(super) fn call_services(&mut self, services: &mut [Started]) -> Result<bool, Error> {
        let mut moved = false;
        for (id, service) in services {
            if let Some(call) = self.next_call(*id) {
                moved |= self.settle(*id, Answer::ask(service.as_mut(), &call)?).is_none();
            }
        }
        Ok(moved)
    }
}
