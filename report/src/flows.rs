//! What went through each stage, for any pipeline.

use std::collections::BTreeMap;

use flow::Seed;
use flow::dataflow::joint_digest;
use flow::plan::Plan;
use runtime::Measures;
use serde::Serialize;

use crate::grouped;
use crate::text::Layout;

#[derive(Debug, Default, Serialize)]
pub struct Flow {
    pub taken: u64,
    pub sent: u64,
    /// What it counts itself, and the records that `missed` its deadline or were sent on a port that is `unread`.
    #[serde(flatten)]
    pub counts: BTreeMap<String, u64>,
    /// A sink's hash of all that it took.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub digest: Option<String>,
}

/// In the plan's order.
#[derive(Debug)]
pub struct Flows(Vec<(String, Flow)>);

impl Serialize for Flows {
    fn serialize<S: serde::Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        to.collect_map(self.0.iter().map(|(name, flow)| (name, flow)))
    }
}

impl Flows {
    pub(crate) fn of(plan: &Plan, measures: &Measures) -> Self {
        let mut flows: Vec<(String, Flow)> = Vec::new();
        for (node, standing) in plan.nodes.iter().zip(&measures.standings) {
            let at = flows.iter().position(|(name, _)| *name == node.stage).unwrap_or_else(|| {
                flows.push((node.stage.clone(), Flow::default()));
                flows.len() - 1
            });
            let Flow { taken, sent, counts, digest } = &mut flows[at].1;
            let figures = standing.figures.as_object().into_iter().flatten().filter(|_| !node.helper);
            let own = figures.filter_map(|(name, count)| Some((name.as_str(), count.as_u64()?)));
            let unread = plan.outlets().filter(|id| id.node == standing.node && !plan.outlet(*id).is_stored());
            let unread =
                unread.filter(|id| plan.readers(*id).next().is_none()).map(|id| standing.sent[id.outlet]).sum();
            let others = [
                ("missed", standing.figures["position"]["missed"].as_u64()),
                ("unread", (unread > 0).then_some(unread)),
            ];
            for (name, count) in own.chain(others.into_iter().filter_map(|(name, count)| Some((name, count?)))) {
                *counts.entry(name.into()).or_default() += count;
            }
            if !node.helper {
                // Ticks pass between a stage's replicas and their helpers, so only those count what the stage does.
                let dealers = node.inputs.iter().map(|input| plan.dealer(input)).collect::<Option<Vec<_>>>();
                let takers = dealers.filter(|dealers| !dealers.is_empty());
                let of = |node: usize| &measures.standings[node];
                if takers.is_none() || node.replica().is_first() {
                    *taken +=
                        takers.unwrap_or(vec![standing.node]).into_iter().flat_map(|own| &of(own).taken).sum::<u64>();
                    *sent += of(plan.gatherer(standing.node).unwrap_or(standing.node)).sent.iter().sum::<u64>();
                }
                let earlier = digest.as_deref();
                *digest = standing.digest.as_deref().map(|own| joint_digest([own].into_iter().chain(earlier)));
            }
        }
        Self(flows)
    }

    /// Of all that the sinks took, by their names. It is empty if there are none.
    pub(crate) fn digest(&self) -> String {
        let sinks: BTreeMap<_, _> =
            self.0.iter().filter_map(|(name, flow)| Some((name, flow.digest.as_ref()?))).collect();
        let half = |seed| sinks.values().fold(Seed(seed), |seed, digest| seed.named(digest)).0;
        if sinks.is_empty() { String::new() } else { format!("{:016x}{:016x}", half(0), half(1)) }
    }

    pub(crate) fn table(&self, layout: Layout) -> String {
        let row = |(name, flow): &(String, Flow)| {
            let counts = flow.counts.iter().filter(|(_, count)| **count > 0);
            let counts: Vec<_> = counts.map(|(name, count)| format!("{} {name}", grouped(*count))).collect();
            vec![name.clone(), grouped(flow.taken), grouped(flow.sent), counts.join(", ")]
        };
        layout(&["stage", ">took", ">sent", "counts"], self.0.iter().map(row).collect())
    }
}
