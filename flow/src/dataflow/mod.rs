//! Drives a group of nodes that hand records to each other in memory: one process's share of a plan.

mod desk;
mod digest;
mod heritage;
mod inbox;
mod live;
mod loops;
mod snapshot;

use serde::{Deserialize, Serialize};

pub use self::desk::Answer;
pub(crate) use self::desk::Desk;
use self::digest::Digest;
pub use self::digest::joint_digest;
pub use self::heritage::Heritage;
pub use self::inbox::Inbox;
pub(crate) use self::loops::Delay;
pub(crate) use self::snapshot::Pieces;
pub use self::snapshot::Snapshot;
use crate::plan::{OutletId, Plan, Registry};
use crate::replica::{Numbering, Order};
use crate::stage::Running;
use crate::stamp::Clock;
use crate::{Effect, Error, Output, Record, Stamp, Time};

/// A node pauses while this many of its records wait in one place.
const BACKLOG: usize = 1024;
/// A node handles this many before the next has its turn, which then finds them in the processor's cache.
const TURN: usize = 64;

/// The records that wait to leave the group through one outlet.
#[derive(Debug)]
pub struct Exit {
    pub outlet: OutletId,
    pub records: Vec<Record>,
    /// While set, the node behind it pauses.
    pub full: bool,
}

/// How far one node has come.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Standing {
    pub node: usize,
    /// Records taken, by input.
    pub taken: Vec<u64>,
    /// Records sent, by outlet.
    pub sent: Vec<u64>,
    /// For a source, the share that it has read.
    pub read: Option<f64>,
    pub ended: bool,
    pub figures: serde_json::Value,
    /// For a sink, a hash of all that it has taken.
    pub digest: Option<String>,
}

impl Standing {
    /// The records that it has taken, or for a source, sent.
    pub fn records(&self) -> u64 {
        if self.taken.is_empty() { &self.sent } else { &self.taken }.iter().sum()
    }
}

/// Where one outlet's records go.
#[derive(Default)]
struct Route {
    /// (position in the group, input)
    inboxes: Vec<(usize, usize)>,
    exit: Option<usize>,
}

struct Node {
    id: usize,
    name: String,
    running: Running,
    inboxes: Vec<Inbox>,
    /// Inputs from this index on are feedback, which holds back neither watermarks nor the end.
    forward: usize,
    /// Forward inputs from this index on close a loop.
    outside: usize,
    /// Whether two of its inputs have a common origin, so that holding up one may starve the other.
    rejoins: bool,
    /// If it is a replica whose records are gathered.
    numbering: Option<Numbering>,
    /// Whether it is the node that gathers them.
    gathers: bool,
    /// See [`Dataflow::release`].
    is_released: bool,
    routes: Vec<Route>,
    sent: Vec<u64>,
    watermark: Time,
    /// That of the last record which it took or stamped.
    stamp: Stamp,
    digest: Digest,
}

impl Node {
    #[inline]
    fn take(&mut self, input: usize) -> Option<Record> {
        let record = self.inboxes[input].take()?;
        self.stamp = record.stamp;
        if self.sent.is_empty() {
            self.digest.add(&record);
        }
        Some(record)
    }

    /// The input whose record is next: the one asked for, or else the earliest, with ties going to the first.
    /// If that input is empty, the stage waits, since its next record may still come before the others'.
    fn next_input<'a>(&'a self) -> Option<usize> {
        let Running::Stage(machine) = &self.running else { return None };
        if self.inboxes.len() == 1 {
            return Some(0);
        }
        if self.gathers || machine.by_key() {
            let place = |record: &'a Record| (Order::of(record).filter(|_| self.gathers), &record.key);
            let next = |inbox: &'a Inbox| (inbox.earliest(), inbox.queue.front().map(place));
            let counts = |input: &usize| !(self.gathers && self.is_released && self.inboxes[*input].queue.is_empty());
            return (0..self.forward).filter(counts).min_by_key(|&input| next(&self.inboxes[input]));
        }
        machine.wants().or_else(|| (0..self.forward).min_by_key(|&input| self.inboxes[input].earliest()))
    }

    /// The time of the latest record that it has taken.
    fn last(&self) -> Time {
        self.inboxes.iter().map(|inbox| inbox.last).max().unwrap_or(Time::START)
    }

    /// Whether the writer of this input must pause.
    #[inline]
    fn holds_up(&self, input: usize) -> bool {
        let merges = || matches!(&self.running, Running::Stage(machine) if machine.wants().is_none());
        let starves = || merges() && self.next_input().is_some_and(|next| self.inboxes[next].queue.is_empty());
        input < self.forward && self.inboxes[input].is_full() && !(self.rejoins && starves())
    }
}

pub struct Dataflow {
    nodes: Vec<Node>,
    pub exits: Vec<Exit>,
    /// Each with the node that asked for it.
    pub effects: Vec<(usize, Effect)>,
    /// Sources hold back records later than this.
    pub until: Time,
    /// The date and time, for stamps and deadlines.
    pub clock: Time,
    /// If it is set, each record that a sink with no service takes adds its node and its time.
    pub sunk: Option<Vec<(usize, Time)>>,
    stamps: Clock,
    is_endless: bool,
    scratch: Output,
}

impl Dataflow {
    /// Opens the nodes in `group`, which must be in the plan's order. The outlets in `exits` leave it.
    pub fn open(plan: &Plan, registry: &Registry, group: &[usize], exits: &[OutletId]) -> Result<Self, Error> {
        let mut nodes = Vec::new();
        for &id in group {
            let planned = &plan.nodes[id];
            let route = |outlet| {
                let outlet = OutletId { node: id, outlet };
                let inside = |(node, input)| Some((group.iter().position(|member| *member == node)?, input));
                let inboxes = plan.readers(outlet).filter_map(inside).collect();
                Route { inboxes, exit: exits.iter().position(|exit| *exit == outlet) }
            };
            let running = registry.open(plan, id)?.0;
            let empty = Inbox::new(if matches!(running, Running::Service(_)) { desk::ROOM } else { BACKLOG });
            let forward = || planned.inputs.iter().filter(|input| !input.feedback);
            let origins = || forward().map(|input| plan.leading_to(&[input.from]));
            let numbering = plan.gatherer(id).map(|gatherer| Numbering {
                inputs: planned
                    .inputs
                    .iter()
                    .map(|own| plan.deal(own).is_some_and(|deal| deal.numbered.is_some()))
                    .collect(),
                columns: plan.nodes[gatherer].outlets.iter().map(|outlet| outlet.schema.columns.len()).collect(),
            });
            nodes.push(Node {
                numbering,
                gathers: planned.kind == crate::wiring::GATHER,
                is_released: false,
                id,
                name: planned.name.clone(),
                running,
                inboxes: vec![empty; planned.inputs.len()],
                forward: forward().count(),
                outside: forward().filter(|input| plan.nodes[input.from.node].kind != crate::wiring::DELAY).count(),
                rejoins: forward().count() > 1
                    && origins().map(|nodes| nodes.len()).sum::<usize>()
                        > plan.leading_to(&forward().map(|input| input.from).collect::<Vec<_>>()).len(),
                stamp: Stamp::default(),
                digest: Digest::default(),
                routes: (0..planned.outlets.len()).map(route).collect(),
                sent: vec![0; planned.outlets.len()],
                watermark: Time::START,
            });
        }
        let exits = exits.iter().map(|&outlet| Exit { outlet, records: Vec::new(), full: false }).collect();
        Ok(Self {
            nodes,
            exits,
            effects: Vec::new(),
            until: Time::END,
            clock: Time(0),
            sunk: None,
            stamps: Clock::default(),
            is_endless: plan.is_live(),
            scratch: Output::default(),
        })
    }

    /// Runs all that leads to `outlets` in this thread, and hands over their records and all effects as they come.
    pub fn drain<E: From<Error>>(
        plan: &Plan,
        registry: &Registry,
        outlets: &[OutletId],
        mut take: impl FnMut(Vec<Record>, Vec<Effect>) -> Result<(), E>,
    ) -> Result<(), E> {
        let group = plan.leading_to(outlets);
        if group.iter().any(|node| plan.nodes[*node].live) {
            return Err(Error::failed("this pipeline is live, so its data has no end; name a file with --data").into());
        }
        let mut dataflow = Self::open(plan, registry, &group, outlets)?;
        let mut services = dataflow.start_services()?;
        while dataflow.step(&mut || true)? | dataflow.call_services(&mut services)? {
            let records = dataflow.exits.iter_mut().flat_map(|exit| exit.records.drain(..)).collect();
            take(records, dataflow.effects.drain(..).map(|(_, effect)| effect).collect())?;
        }
        if dataflow.has_ended() { Ok(()) } else { Err(Error::failed("the stages wait for each other").into()) }
    }

    fn position(&self, node: usize) -> usize {
        self.nodes.iter().position(|member| member.id == node).expect("the node is in this group")
    }

    pub fn inbox(&mut self, node: usize, input: usize) -> &mut Inbox {
        let at = self.position(node);
        &mut self.nodes[at].inboxes[input]
    }

    /// The promise that holds for a node's output, after the records that it has sent.
    pub fn watermark(&self, node: usize) -> Time {
        self.nodes[self.position(node)].watermark
    }

    /// Whether every node has sent its last record and taken the last one sent to it.
    pub fn has_ended(&self) -> bool {
        let drained = |inbox: &Inbox| inbox.earliest() == Time::END;
        self.nodes.iter().all(|node| node.watermark == Time::END && node.inboxes.iter().all(drained))
    }

    /// The time of the earliest record that a source holds back.
    pub fn next_time(&mut self) -> Result<Time, Error> {
        let mut earliest = Time::END;
        for at in 0..self.nodes.len() {
            if let Running::Source(source) = &mut self.nodes[at].running {
                earliest = earliest.min(source.next_time(&mut self.scratch)?);
                self.route(at);
            }
        }
        Ok(earliest)
    }

    /// Gives each node turns while it has work and `more` agrees, up to a limit. Returns whether any moved.
    ///
    /// It is not generic, so that it is built with this crate, for speed, and not with its caller.
    pub fn step(&mut self, more: &mut dyn FnMut() -> bool) -> Result<bool, Error> {
        let (mut moved, mut goes_on) = (false, true);
        for _ in 0..BACKLOG / TURN {
            let mut busiest = 0;
            for at in 0..self.nodes.len() {
                let turn = self.turn(at, &mut || {
                    let agrees = more();
                    goes_on &= agrees;
                    agrees
                });
                let (fired, has_news) = turn.map_err(|error| error.in_stage(&self.nodes[at].name))?;
                (moved, busiest) = (moved || has_news || fired > 0, busiest.max(fired));
            }
            if busiest < TURN || !goes_on {
                break;
            }
        }
        Ok(moved)
    }

    /// Gives how many records the node handled, and whether anything else changed.
    fn turn(&mut self, at: usize, more: &mut impl FnMut() -> bool) -> Result<(usize, bool), Error> {
        if self.nodes[at].watermark == Time::END {
            // Feedback comes too late to matter.
            return Ok((0, self.nodes[at].inboxes.iter_mut().fold(false, |any, inbox| inbox.discard() | any)));
        }
        let mut fired = 0;
        while fired < TURN && !self.is_blocked(at) && self.fire(at)? {
            fired += 1;
            self.route(at);
            if !more() {
                break;
            }
        }
        Ok((fired, self.advance(at)?))
    }

    #[inline]
    fn is_blocked(&self, at: usize) -> bool {
        let backed_up = |&(node, input): &(usize, usize)| self.nodes[node].holds_up(input);
        let full = |route: &Route| route.exit.is_some_and(|exit| self.exits[exit].full);
        self.nodes[at].routes.iter().any(|route| full(route) || route.inboxes.iter().any(backed_up))
    }

    /// Lets the node handle one record, if one is due.
    fn fire(&mut self, at: usize) -> Result<bool, Error> {
        let node = &mut self.nodes[at];
        let input = match &mut node.running {
            Running::Source(source) => {
                let next = source.next_time(&mut self.scratch)?;
                if next == Time::END || next > self.until {
                    return Ok(false);
                }
                return source.send_next(&mut self.scratch).map(|()| true);
            }
            Running::Stage(_) => node.next_input().filter(|input| self.is_endless || !node.awaits_outside(*input)),
            Running::Delay(_) => Some(0),
            Running::Journal(_) | Running::Service(_) => None,
        };
        let last = node.numbering.as_ref().map(|_| node.last());
        let Some((input, record)) = input.and_then(|input| Some((input, node.take(input)?))) else { return Ok(false) };
        self.stamps.witness(record.stamp);
        self.sunk.iter_mut().filter(|_| node.sent.is_empty()).for_each(|sunk| sunk.push((node.id, record.time)));
        match &mut node.running {
            Running::Stage(machine) => match node.numbering.as_ref().zip(last) {
                Some((numbering, last)) => {
                    numbering.record(&mut **machine, (input, record), last, &mut self.scratch)?
                }
                None => machine.record(input, record, &mut self.scratch)?,
            },
            Running::Delay(delay) => self.scratch.send(0, delay.apply(record)),
            _ => {}
        }
        Ok(true)
    }

    /// Moves the node's watermark on, and returns whether that changed anything.
    fn advance(&mut self, at: usize) -> Result<bool, Error> {
        let earliest = self.nodes[at].earliest();
        let Node { running, forward, .. } = &mut self.nodes[at];
        let promised = match running {
            Running::Source(source) => match source.next_time(&mut self.scratch)? {
                Time::END => Time::END,
                next => next.min(self.until),
            },
            Running::Stage(machine) => {
                let awaits_feedback = machine.wants().is_some_and(|input| input >= *forward);
                if awaits_feedback || earliest == Time::START {
                    return Ok(false);
                }
                machine.watermark(earliest, &mut self.scratch)?
            }
            Running::Service(desk) if earliest < Time::END || desk.is_closed() => earliest,
            Running::Delay(_) => self.loop_watermark(at),
            Running::Journal(_) | Running::Service(_) => return Ok(false),
        };
        if self.nodes[at].numbering.is_some() {
            Numbering::number(&mut self.scratch, 0, None, self.nodes[at].last());
        }
        let sent = self.route(at);
        Ok(self.promise(at, promised) || sent)
    }

    /// Passes a node's watermark on, and returns whether it was news.
    fn promise(&mut self, at: usize, promised: Time) -> bool {
        if promised <= self.nodes[at].watermark {
            return false;
        }
        self.nodes[at].watermark = promised;
        let routes = std::mem::take(&mut self.nodes[at].routes);
        for &(node, input) in routes.iter().flat_map(|route| &route.inboxes) {
            self.nodes[node].inboxes[input].promise(promised);
        }
        self.nodes[at].routes = routes;
        true
    }

    /// Delivers what the node just made, and returns whether there was anything.
    fn route(&mut self, at: usize) -> bool {
        let any = !(self.scratch.records.is_empty() && self.scratch.effects.is_empty());
        let (id, routes) = (self.nodes[at].id, std::mem::take(&mut self.nodes[at].routes));
        if !self.scratch.effects.is_empty() {
            self.effects.extend(self.scratch.effects.drain(..).map(|effect| (id, effect)));
        }
        for (outlet, mut record) in self.scratch.records.drain(..) {
            let node = &mut self.nodes[at];
            if matches!(node.running, Running::Source(_)) {
                node.stamp = self.stamps.stamp(self.clock, id);
            }
            record.stamp = if record.stamp.nanos == 0 { node.stamp } else { record.stamp }.sent_at(self.clock);
            node.sent[outlet] += 1;
            let Route { inboxes, exit } = &routes[outlet];
            let (others, last) = inboxes.split_at(inboxes.len().saturating_sub(usize::from(exit.is_none())));
            others.iter().for_each(|&(node, input)| self.nodes[node].inboxes[input].push(record.clone()));
            match (exit, last) {
                (Some(exit), _) => self.exits[*exit].records.push(record),
                (None, &[(node, input)]) => self.nodes[node].inboxes[input].push(record),
                _ => {}
            }
        }
        self.nodes[at].routes = routes;
        any
    }

    /// Retires every stage of the group. See [`Stage::retire`](crate::Stage::retire).
    pub fn retire(&mut self) {
        for node in &mut self.nodes {
            if let Running::Stage(machine) = &mut node.running {
                machine.retire();
            }
        }
    }

    pub fn standings(&self) -> Vec<Standing> {
        let standing = |node: &Node| {
            let (read, figures) = match &node.running {
                Running::Source(source) => (Some(source.progress()), source.figures()),
                Running::Stage(machine) => (None, machine.figures()),
                Running::Service(desk) => (None, desk.figures()),
                Running::Delay(_) => (None, serde_json::Value::Null),
                Running::Journal(listener) => {
                    (None, serde_json::json!({ "connected": listener.as_ref().map(|own| own.is_connected()) }))
                }
            };
            let taken = node.inboxes.iter().map(|inbox| inbox.taken).collect();
            Standing {
                node: node.id,
                taken,
                sent: node.sent.clone(),
                read,
                ended: node.watermark == Time::END,
                figures,
                digest: node.sent.is_empty().then(|| node.digest.to_string()),
            }
        };
        self.nodes.iter().map(standing).collect()
    }
}
