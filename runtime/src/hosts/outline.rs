//! What two hosts' plans must agree on, and which edits a host's stored state can follow.

use flow::Seed;
use flow::plan::{Node, Plan};
use serde::{Deserialize, Serialize};
use serde_json::{Value as Json, json};

/// Of what hosts send each other.
const FORMAT: u16 = 1;

/// Each part of a plan that concerns one host, by its name for users, with a hash.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Outline(Vec<(String, u64)>);

/// The texts of a source or a sink are paths, addresses and logins, which differ from host to host.
fn without_texts(json: &Json) -> Json {
    match json {
        Json::String(_) => Json::Null,
        Json::Array(items) => items.iter().map(without_texts).collect(),
        Json::Object(keys) => keys.values().map(without_texts).collect(),
        other => other.clone(),
    }
}

/// A node's place in the graph, in terms that hold whatever other nodes there are.
fn wiring(plan: &Plan, node: &Node) -> Json {
    let inputs = node.inputs.iter().map(|own| (&plan.nodes[own.from.node].name, own.from.outlet, own.feedback));
    json!([node.name, node.kind, node.host, node.process, inputs.collect::<Vec<_>>()])
}

impl Outline {
    /// A home is not concerned with other homes, and so needs no new file when one is added.
    pub fn of(plan: &Plan, host: &str, speed: Option<f64>) -> Self {
        let lane = plan.host(host).filter(|own| own.is_home()).map(|_| plan.lane(host).plan);
        let plan = lane.as_ref().unwrap_or(plan);
        let mut outline = Self::default();
        outline.add("the version of mlflow-iot".into(), json!(FORMAT));
        outline.add("`--speed`".into(), json!(speed));
        outline.add("the `seed`".into(), json!(plan.seed));
        let hosts = plan.hosts.iter();
        outline.add("the `hosts`".into(), hosts.map(|own| json!([own.name, own.houses, own.private])).collect());
        let nodes = || plan.nodes.iter();
        for node in nodes() {
            let is_edge = node.labels.is_empty() || node.outlets.is_empty();
            for (key, value) in node.settings.as_object().into_iter().flatten().filter(|_| !node.helper) {
                let value = if is_edge { without_texts(value) } else { value.clone() };
                outline.add(format!("`{key}` of `{}`", node.stage), value);
            }
        }
        nodes().for_each(|node| {
            outline.add(format!("the stage `{}`", node.stage), json!([wiring(plan, node), node.outlets]))
        });
        outline
    }

    fn add(&mut self, part: String, value: Json) {
        let at = self.0.iter().rposition(|(name, _)| *name == part).unwrap_or_else(|| {
            self.0.push((part, 0));
            self.0.len() - 1
        });
        self.0[at].1 = Seed(self.0[at].1).named(&value.to_string()).0;
    }

    pub fn hash(&self) -> u64 {
        self.0.iter().fold(Seed(0), |seed, (part, hash)| seed.named(part).numbered(*hash)).0
    }

    /// The first part in which they differ.
    pub fn difference<'a>(&'a self, other: &'a Self) -> Option<&'a str> {
        let only_in = |a: &'a Self, b: &'a Self| a.0.iter().find(|part| !b.0.contains(part));
        only_in(self, other).or(only_in(other, self)).map(|(part, _)| part.as_str())
    }
}

/// Why a host's folder cannot go on with a `new` plan. Records may wait in any host's logs, so each of its processes
/// must stay as it is, but for those of homes that come or go, and for where its sources and sinks connect to.
pub(crate) fn obstacle_to_edit(old: &Plan, new: &Plan) -> Option<String> {
    let shape = |plan: &Plan, process: &str| -> Vec<_> {
        let describe = |id: usize| {
            let (node, own) = (&plan.nodes[id], plan.outlets().filter(|outlet| outlet.node == id));
            let readers = own.flat_map(|outlet| plan.readers(outlet)).map(|(node, _)| &plan.nodes[node].process);
            let is_source = node.live
                || node
                    .inputs
                    .iter()
                    .any(|input| plan.nodes[input.from.node].inputs.is_empty() && plan.nodes[input.from.node].helper);
            let settings = if is_source || node.outlets.is_empty() { node.basis.json() } else { node.settings.clone() };
            (node.stage.clone(), json!([wiring(plan, node), readers.collect::<Vec<_>>(), node.outlets, settings]))
        };
        plan.group(process).into_iter().map(describe).collect()
    };
    let stays = |plan: &Plan, process: &str| {
        let home = plan.nodes.iter().find(|node| node.process == process).and_then(|node| node.home.as_ref());
        home.is_none_or(|home| old.host(home).is_some() && new.host(home).is_some())
    };
    let changed = [old, new].into_iter().find_map(|plan| {
        plan.processes().into_iter().filter(|process| stays(plan, process)).find_map(|process| {
            let (before, after) = (shape(old, process), shape(new, process));
            let mut parts = before.iter().chain(&after);
            let odd = parts.find(|part| !before.contains(part) || !after.contains(part));
            odd.or(before.first().filter(|_| before != after)).map(|(stage, _)| stage.clone())
        })
    });
    let seed = (old.seed != new.seed).then(|| "the seed".to_owned());
    seed.or(changed.map(|stage| format!("`{stage}`")))
}
