//! Hands the state of a plan's nodes on to an edited plan, which may have other numbers of replicas.

use std::collections::BTreeMap;

use super::desk::Ledger;
use super::{Dataflow, Node, Snapshot};
use crate::plan::{Outlet, Plan};
use crate::replica::Order;
use crate::stage::Running;
use crate::wiring::GATHER;
use crate::{Error, Record, Replica, Time};

/// What a node of an edited plan inherits.
pub struct Heritage<'a> {
    /// The first of the replicas that stood for its own in the old plan.
    pub forebear: usize,
    /// One for each of those.
    pub snapshots: Vec<&'a Snapshot>,
    /// If its basis has changed, those from an earlier plan in which it had the new one.
    pub shelved: Option<&'a [Snapshot]>,
}

impl Heritage<'_> {
    /// What waits at an input of any replica, as it came to the stage.
    fn waiting(&self, old: &Plan, input: usize) -> Vec<Record> {
        let (deal, mut waiting) = (old.deal(&old.nodes[self.forebear].inputs[input]), Vec::new());
        for (index, snapshot) in self.snapshots.iter().enumerate() {
            for mut record in snapshot.inboxes[input].queue.iter().cloned() {
                let order = deal.as_ref().and_then(|deal| deal.numbered.and_then(|_| Order::take_from(&mut record)));
                let is_copy = index > 0 && deal.as_ref().is_some_and(|deal| deal.is_for_all(&record.key));
                waiting.extend((!is_copy && !order.is_some_and(Order::is_tick)).then_some((order, record)));
            }
        }
        waiting.sort_by_key(|(order, record)| (record.time, *order));
        waiting.into_iter().map(|(_, record)| record).collect()
    }

    fn ledger(&self, replica: &Replica, is_kept: bool) -> Result<Ledger, Error> {
        let mut heir = Ledger::default();
        let is_same = self.snapshots.len() == replica.count;
        for snapshot in if is_same { &self.snapshots[replica.index..=replica.index] } else { &self.snapshots } {
            let Ledger { handled, position, .. } = postcard::from_bytes(&snapshot.state)?;
            // No number is used twice, whichever replica had this one's name before.
            heir.handled.resize(handled.len(), 0);
            heir.handled.iter_mut().zip(handled).for_each(|(own, other)| *own = other.max(*own));
            heir.position = if is_kept && is_same { position } else { String::new() };
        }
        Ok(heir)
    }
}

impl Node {
    /// What still waits is a verdict for a later row, a record in a loop, or one for a sink that is down.
    fn inherit_waiting(&mut self, new: &Plan, old: &Plan, heritage: &Heritage) -> Result<(), Error> {
        let (planned, before) = (&new.nodes[self.id], &old.nodes[heritage.forebear]);
        let (is_owed, replica) = (matches!(self.running, Running::Service(_)), planned.replica());
        let mut free: Vec<_> = self.inboxes.iter_mut().zip(&planned.inputs).collect();
        for (at, input) in before.inputs.iter().enumerate() {
            let (was, waiting) = (old.brings(input), heritage.waiting(old, at));
            let is_alike = |outlet: &Outlet| outlet.port == was.port && outlet.schema.columns == was.schema.columns;
            let heir = free.iter().position(|(_, input)| is_alike(new.brings(input))).map(|at| free.remove(at));
            // A record may have been delivered with no answer, which only its own replica can find out.
            if is_owed && !waiting.is_empty() && (heir.is_none() || heritage.snapshots.len() != replica.count) {
                let (whose, what) = if heir.is_none() { ("their", "fields") } else { ("its", "replicas") };
                return Err(Error::failed(format!(
                    "{} records still wait for `{}`, and the edit changes {whose} {what}; \
                     let the pipeline deliver them with its old {what} first",
                    waiting.len(),
                    planned.stage
                )));
            }
            let Some((inbox, input)) = heir.filter(|_| is_owed || before.basis == planned.basis) else { continue };
            let deal = new.deal(input);
            for (number, mut record) in (0..).zip(waiting) {
                if replica.owns(&record.key) || deal.as_ref().is_some_and(|deal| deal.is_for_all(&record.key)) {
                    let numbered = deal.as_ref().and_then(|deal| deal.numbered);
                    numbered.inspect(|input| Order::new(*input, number).put_on(&mut record));
                    inbox.push(record);
                }
            }
            inbox.inherited = inbox.queue.len() as u64;
        }
        Ok(())
    }
}

impl Dataflow {
    /// Has the gatherers send on what they hold, without waiting for a replica that has nothing. That is for an edit,
    /// once nothing more can reach them.
    pub fn release(&mut self) {
        self.nodes.iter_mut().for_each(|node| node.is_released = true);
    }

    /// Ends a source if it cannot be read, and gives the reason. That is for an edit, which may mend it.
    pub fn end_if_broken(&mut self, node: usize) -> Option<Error> {
        let at = self.position(node);
        let Running::Source(source) = &mut self.nodes[at].running else { return None };
        let trouble = source.next_time(&mut self.scratch).err();
        self.route(at);
        trouble.inspect(|_| _ = self.promise(at, Time::END))
    }

    /// Takes over what still applies from the nodes of the `old` plan, which has no record left on any link or in any
    /// gatherer. Every link of the `new` plan counts from zero.
    pub fn inherit(&mut self, new: &Plan, old: &Plan, heritages: &BTreeMap<usize, Heritage>) -> Result<(), Error> {
        for node in self.nodes.iter_mut().filter(|node| new.nodes[node.id].kind != GATHER) {
            let Some(heritage) = heritages.get(&node.id) else { continue };
            let (planned, before) = (&new.nodes[node.id], &old.nodes[heritage.forebear]);
            let (is_kept, replica, first) = (before.basis == planned.basis, planned.replica(), heritage.snapshots[0]);
            if before.replica().lasting && replica.count < before.replica().count {
                return Err(Error::failed(format!(
                    "`{}` cannot have fewer than its {} replicas in this run, since the broker would go on keeping \
                     messages for those that are gone",
                    planned.stage,
                    before.replica().count
                )));
            }
            node.stamp = first.stamp;
            heritage.snapshots.iter().filter(|_| replica.is_first()).for_each(|own| node.digest.include(&own.digest));
            match &mut node.running {
                Running::Stage(machine) => {
                    let latest: Vec<_> = heritage.snapshots.iter().map(|own| &own.state[..]).collect();
                    let shelved: Vec<_> = heritage.shelved.into_iter().flatten().map(|own| &own.state[..]).collect();
                    machine.carry(if is_kept { &latest } else { &shelved }, &latest, replica)?;
                }
                Running::Source(source) if is_kept => source.seek(&first.state)?,
                Running::Source(source) if let Some([shelved, ..]) = heritage.shelved => source.seek(&shelved.state)?,
                Running::Service(desk) => desk.ledger = heritage.ledger(replica, is_kept)?,
                Running::Journal(_) => node.watermark = first.watermark,
                Running::Source(_) | Running::Delay(_) => {}
            }
            node.inherit_waiting(new, old, heritage)?;
        }
        Ok(())
    }
}
