//! Keeps the readings of a private home inside it. Only a [private](super::Member::private) member's records and the
//! home's predictions may leave.

use std::collections::BTreeSet;

use super::compile::Compiler;
use super::{Host, Node, Spot};

impl Compiler<'_> {
    pub(super) fn is_private(&self, host: &Host) -> bool {
        host.private || self.private.iter().any(|node| self.nodes[*node].home.as_ref() == Some(&host.name))
    }

    /// A node that would have the readings of a private home on another host. `exits` may send to any.
    fn leak(&self, home: &Host, exits: &BTreeSet<usize>) -> Option<&Node> {
        let is_own = |node: &usize| self.nodes[*node].home.as_ref() == Some(&home.name);
        let writers = |node: usize| self.nodes[node].inputs.iter().filter(|own| !own.feedback).map(|own| own.from.node);
        let mut open: Vec<_> = exits.iter().copied().filter(is_own).collect();
        let mut holders: BTreeSet<_> =
            (0..self.nodes.len()).filter(is_own).filter(|own| writers(*own).count() == 0).collect();
        while let Some(node) = open.pop() {
            open.extend(writers(node).filter(|writer| !exits.contains(writer) && holders.insert(*writer)));
        }
        // Whatever reads them has them too. Each node comes after those that it reads.
        for node in 0..self.nodes.len() {
            let reads = writers(node).any(|writer| holders.contains(&writer) && !exits.contains(&writer));
            holders.extend(reads.then_some(node));
        }
        holders.into_iter().map(|node| &self.nodes[node]).find(|node| node.host.as_ref() != Some(&home.name))
    }

    /// Reports the first leak, since the other homes would only repeat it.
    pub(super) fn check_privacy(&mut self) {
        let has_result = |node: &&Node| node.outlets.iter().any(|outlet| outlet.kept);
        // Of replicas, it is their gatherer that has the result.
        let stages: BTreeSet<_> = self.nodes.iter().filter(has_result).map(|node| &node.stage).collect();
        let own = self.nodes.iter().filter(|node| !node.helper && stages.contains(&node.stage));
        let predicting: BTreeSet<_> = own.map(|node| &node.kind).collect();
        let predicts = |node: &usize| predicting.contains(&self.nodes[*node].kind) && !self.nodes[*node].helper;
        let exits = (0..self.nodes.len()).filter(predicts).chain(self.private.iter().copied()).collect();
        let mut homes = self.hosts.iter().filter(|host| self.is_private(host));
        let Some((home, Node { stage, host, .. })) = homes.find_map(|home| Some((home, self.leak(home, &exits)?)))
        else {
            return;
        };
        let reason = match self.private.first().filter(|_| !home.private) {
            Some(keeper) => format!("with `{}` they must stay at home", self.nodes[*keeper].stage),
            None => "that home is `private`".into(),
        };
        let (home, host) = (&home.name, host.as_deref().unwrap_or_default());
        let message = format!("`{stage}` would have the readings of `{home}` on `{host}`, though {reason}");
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
