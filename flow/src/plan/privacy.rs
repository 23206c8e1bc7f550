//! Keeps the records that lead to a [private](super::Member::private) member inside its home.

use std::collections::BTreeSet;

use super::compile::Compiler;
use super::{Host, Node, Spot};

impl Compiler<'_> {
    pub(super) fn is_private(&self, host: &Host) -> bool {
        host.private || self.private.iter().any(|node| self.nodes[*node].home.as_ref() == Some(&host.name))
    }

    /// A node that would have the readings of this one's home on another host.
    fn leak(&self, private: usize) -> Option<&Node> {
        let writers = |node: usize| self.nodes[node].inputs.iter().filter(|own| !own.feedback).map(|own| own.from.node);
        let (mut before, mut open) = (BTreeSet::new(), vec![private]);
        while let Some(node) = open.pop() {
            open.extend(writers(node).filter(|writer| before.insert(*writer)));
        }
        let is_reader = |node: &&Node| node.inputs.iter().any(|input| before.contains(&input.from.node));
        let mut holders = before.iter().map(|node| &self.nodes[*node]).chain(self.nodes.iter().filter(is_reader));
        holders.find(|node| node.host != self.nodes[private].home)
    }

    /// Reports the first leak, since the other homes would only repeat it.
    pub(super) fn check_privacy(&mut self) {
        let leak = self.private.iter().find_map(|own| Some((&self.nodes[*own], self.leak(*own)?)));
        let Some((Node { stage: keeper, home, .. }, Node { stage, host, .. })) = leak else { return };
        let [home, host] = [home, host].map(|name| name.as_deref().unwrap_or_default());
        let message = format!(
            "`{stage}` would have the readings of `{home}` on `{host}`, though with `{keeper}` they must stay at home"
        );
        if let Some(declared) = self.stages.iter().find(|own| own.name == stage) {
            let key = if declared.wiring.host.is_some() { "host" } else { "per_home" };
            self.problems.add(
                Spot::Value(&[key]).locate(declared.table),
                message,
                "give it `per_home = true` and no `host`",
            );
        }
    }
}
