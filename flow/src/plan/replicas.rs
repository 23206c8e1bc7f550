//! Gives a stage its replicas, with the helpers that share its records out and bring them together again.

use serde::Deserialize;
use serde_json::json;

use super::compile::Compiler;
use super::placement::Place;
use super::wires::Wire;
use super::{Draft, Input, Member, Node, Outlet, OutletId, Plan, Port, Spot};
use crate::replica::{Deal, Gather, Order};
use crate::wiring::{DEAL, GATHER, MERGE};
use crate::{Column, Replica, Spread, Type};

const MOST_REPLICAS: usize = 64;

/// An outlet between a stage's own nodes.
fn inner(outlet: &Outlet, is_numbered: bool) -> Outlet {
    let mut schema = outlet.schema.clone();
    schema.columns.extend(is_numbered.then(|| Column { name: Order::COLUMN.into(), holds: Type::Integer }));
    Outlet { port: outlet.port.clone(), schema, kept: false, recorded: false }
}

fn from(node: usize, outlet: usize) -> Input {
    Input { from: OutletId { node, outlet }, feedback: false }
}

impl Draft<'_, '_> {
    pub(super) fn check_replicas(&mut self, count: usize, members: &[Member]) {
        self.require((1..=MOST_REPLICAS).contains(&count), "replicas", "from 1 to 64");
        if let Some(Member { spread: Spread::Never(reason), .. }) = members.first().filter(|_| count > 1) {
            let message = format!("stage `{}` cannot have replicas, since {reason}", self.stage);
            self.problem(Spot::Value(&["replicas"]), message, "");
        }
    }
}

impl Compiler<'_> {
    /// The name and the process of a member's node. Unless the `part` of the member is empty, both end with it.
    pub(super) fn names(&self, stage: usize, place: Place, member: &Member, part: &str) -> (String, String) {
        let declared = &self.stages[stage];
        let name = member.name.as_ref().map_or(declared.name.into(), |member| format!("{}.{member}", declared.name));
        let process = declared.wiring.process.as_deref().unwrap_or(if member.apart { &name } else { declared.name });
        let part = |whole: &str| if part.is_empty() { whole.into() } else { format!("{whole}.{part}") };
        (place.node(&part(&name)), place.process(&part(process)))
    }

    /// Adds a member's nodes, and gives those that other stages read.
    pub(super) fn add_replicas(
        &mut self,
        stage: usize,
        kind: &str,
        place: Place,
        member: Member,
        wires: &[Wire],
    ) -> Vec<(usize, Vec<Port>)> {
        let count = self.stages[stage].wiring.replicas.filter(|count| *count <= MOST_REPLICAS).unwrap_or(1);
        let names = |part: &str| self.names(stage, place, &member, part);
        let (first, between) = (names(""), names("helpers").1);
        if count <= 1 || matches!(member.spread, Spread::Never(_)) {
            return vec![self.add(stage, kind, place, first, member, wires)];
        }
        let names: Vec<_> = [first].into_iter().chain((2..=count).map(|number| names(&number.to_string()))).collect();
        let lasting = member.spread == Spread::Outside { lasting: true };
        let replica = |index| Some(Replica { of: names[0].0.clone(), index, count, lasting });

        if let Spread::Asked | Spread::Outside { .. } = member.spread {
            let add = |index: usize| {
                let added = self.add(stage, kind, place, names[index].clone(), member.clone(), wires);
                self.nodes[added.0].replica = replica(index);
                added
            };
            let added: Vec<_> = (0..count).map(add).collect();
            if member.spread == Spread::Asked {
                return added;
            }
            let whole = self.nodes[added[0].0].clone();
            added.iter().for_each(|(node, _)| self.nodes[*node].outlets[0].recorded = false);
            let inputs = added.iter().map(|(node, _)| from(*node, 0)).collect();
            self.nodes.push(Node {
                inputs,
                outlets: whole.outlets.clone(),
                ..whole.between(MERGE, "merged", &between)
            });
            return vec![(self.nodes.len() - 1, member.ports)];
        }

        // The node that it would be alone gives way to its replicas, and leaves them its helpers.
        let (spread, known) = (member.spread, self.nodes.len());
        let (_, ports) = self.add(stage, kind, place, names[0].clone(), member, wires);
        let whole = self.nodes.remove(self.nodes.len() - 1);
        let helpers = self.nodes[known..].iter_mut().filter(|helper| helper.stage == whole.stage);
        helpers.for_each(|helper| helper.process.clone_from(&between));
        let dealers: Vec<_> =
            (0..whole.inputs.len()).map(|at| self.add_dealer(&whole, at, spread, count, &between)).collect();
        let first = self.nodes.len();
        for (index, (name, process)) in names.iter().cloned().enumerate() {
            let inputs = dealers.iter().map(|dealer| from(*dealer, index)).collect();
            let outlets = whole.outlets.iter().map(|outlet| inner(outlet, true)).collect();
            self.nodes.push(Node { name, process, replica: replica(index), inputs, outlets, ..whole.clone() });
        }
        if !whole.outlets.is_empty() {
            let inputs = (0..whole.outlets.len()).flat_map(|port| (0..count).map(move |at| from(first + at, port)));
            self.nodes.push(Node {
                settings: json!(Gather { replicas: count }),
                inputs: inputs.collect(),
                outlets: whole.outlets.clone(),
                ..whole.between(GATHER, "gathered", &between)
            });
        }
        vec![(self.nodes.len() - 1, ports)]
    }

    fn add_dealer(&mut self, whole: &Node, at: usize, spread: Spread, replicas: usize, process: &str) -> usize {
        let input = whole.inputs[at];
        let outlet = &self.nodes[input.from.node].outlets[input.from.outlet];
        let informs = if let Spread::Informed(port) = spread { Some(port == outlet.port) } else { None };
        let deal = Deal {
            replicas,
            numbered: (!whole.outlets.is_empty() && informs != Some(true)).then_some(at),
            columns: outlet.schema.columns.len(),
            steps: spread == Spread::Steps,
            passes_unkeyed: informs.is_some(),
        };
        let outlets = vec![inner(outlet, deal.numbered.is_some()); replicas];
        let dealer = whole.between(DEAL, &format!("dealt-{at}"), process);
        self.nodes.push(Node { settings: json!(deal), inputs: vec![input], outlets, ..dealer });
        self.nodes.len() - 1
    }
}

impl Node {
    /// The start of a helper of all of this node's replicas.
    fn between(&self, kind: &str, name: &str, process: &str) -> Self {
        Self { name: format!("{}.{name}", self.name), kind: kind.into(), process: process.into(), ..self.helper() }
    }

    /// What it would be called if it had no replicas.
    pub fn whole_name(&self) -> &str {
        self.replica.as_ref().map_or(&self.name, |replica| &replica.of)
    }

    pub fn replica(&self) -> &Replica {
        static WHOLE: Replica = Replica::WHOLE;
        self.replica.as_ref().unwrap_or(&WHOLE)
    }
}

impl Plan {
    /// All replicas that this node is one of, in order.
    pub fn replicas(&self, node: usize) -> Vec<usize> {
        (0..self.nodes.len()).filter(|id| self.nodes[*id].whole_name() == self.nodes[node].whole_name()).collect()
    }

    /// How an input is shared out, if it is.
    pub(crate) fn deal(&self, input: &Input) -> Option<Deal> {
        Some(&self.nodes[input.from.node])
            .filter(|own| own.kind == DEAL)
            .and_then(|own| Deal::deserialize(&own.settings).ok())
    }

    /// The node through which an input comes to a replica.
    pub fn dealer(&self, input: &Input) -> Option<usize> {
        Some(input.from.node).filter(|node| self.nodes[*node].kind == DEAL)
    }

    /// The node that sends on what this replica and the others send.
    pub fn gatherer(&self, node: usize) -> Option<usize> {
        let mut readers = self.readers(OutletId { node, outlet: 0 });
        readers.next().map(|(reader, _)| reader).filter(|reader| self.nodes[*reader].kind == GATHER)
    }

    /// What an input brings, as its stage sees it.
    pub(crate) fn brings(&self, input: &Input) -> &Outlet {
        self.outlet(self.dealer(input).map_or(input.from, |dealer| self.nodes[dealer].inputs[0].from))
    }
}
