//! A plan as text, DOT and Mermaid.

use std::collections::BTreeSet;
use std::fmt::Write;

use super::{Input, Node, Plan};

/// (from, to, port, whether it is feedback)
type Arrow<'a> = (usize, usize, &'a str, bool);

impl Plan {
    fn shown(&self) -> Vec<usize> {
        (0..self.nodes.len()).filter(|&id| !self.nodes[id].helper).collect()
    }

    /// Between the nodes that users know, past any helpers.
    fn arrows(&self) -> Vec<Arrow<'_>> {
        let mut arrows = Vec::new();
        for to in self.shown() {
            let mut open: Vec<_> = self.nodes[to].inputs.iter().rev().copied().collect();
            while let Some(Input { from, feedback }) = open.pop() {
                let writer = &self.nodes[from.node];
                if writer.helper {
                    // A helper with several outlets gathers each from the same outlet of every replica.
                    let feeds = |own: &&Input| writer.kind != crate::wiring::GATHER || own.from.outlet == from.outlet;
                    open.extend(
                        writer
                            .inputs
                            .iter()
                            .rev()
                            .filter(feeds)
                            .map(|own| Input { feedback: own.feedback || feedback, ..*own }),
                    );
                } else {
                    arrows.push((from.node, to, self.outlet(from).port.as_str(), feedback));
                }
            }
        }
        arrows
    }

    /// A line per stage, with its members and what it reads.
    pub fn to_text(&self) -> String {
        let (shown, arrows, mut text) = (self.shown(), self.arrows(), String::new());
        let width = self.nodes.iter().map(|node| node.stage.chars().count()).max().unwrap_or(0);
        for members in shown.chunk_by(|a, b| self.nodes[*a].stage == self.nodes[*b].stage) {
            let describe = |&(from, _, port, feedback): &Arrow| {
                let port = if port == "out" { String::new() } else { format!("{port} ") };
                format!("{port}{}from {}", if feedback { "fed back " } else { "" }, self.nodes[from].stage)
            };
            let mut reads: Vec<_> = arrows.iter().filter(|arrow| arrow.1 == members[0]).map(describe).collect();
            reads.dedup();
            let distinct = |of: fn(&Node) -> &Option<String>| {
                let (mut seen, all) =
                    (BTreeSet::new(), members.iter().filter_map(|&id| of(&self.nodes[id]).as_deref()));
                all.filter(|name| seen.insert(*name)).collect::<Vec<_>>()
            };
            let [names, hosts, homes] =
                [distinct(|node| &node.member), distinct(|node| &node.host), distinct(|node| &node.home)];
            let mut parts = Vec::new();
            parts.extend((!reads.is_empty()).then(|| format!("← {}", reads.join(", "))));
            parts.extend((!names.is_empty()).then(|| format!("×{}: {}", names.len(), names.join(", "))));
            parts.extend(self.nodes[members[0]].replica.as_ref().map(|own| format!("{} replicas", own.count)));
            parts.extend((!hosts.is_empty()).then(|| format!("on {}", hosts.join(", "))));
            parts.extend((!homes.is_empty() && homes != hosts).then(|| format!("for {}", homes.join(", "))));
            let _ = writeln!(
                text,
                "{}",
                format!("{:width$}  {}", self.nodes[members[0]].stage, parts.join("  ")).trim_end()
            );
        }
        text
    }

    pub fn to_dot(&self) -> String {
        let mut dot = String::from("digraph pipeline {\n  rankdir=LR;\n  node [shape=box];\n");
        for id in self.shown() {
            let _ = writeln!(
                dot,
                "  n{id} [label=\"{}\"];",
                self.nodes[id].name.replace('\\', "\\\\").replace('"', "\\\"")
            );
        }
        for (from, to, port, feedback) in self.arrows() {
            let style = if feedback { ", style=dashed, constraint=false" } else { "" };
            let _ = writeln!(dot, "  n{from} -> n{to} [label=\"{port}\"{style}];");
        }
        dot + "}\n"
    }

    pub fn to_mermaid(&self) -> String {
        let escape =
            |c: char| if c.is_alphanumeric() || ".-_ ".contains(c) { c.into() } else { format!("#{};", c as u32) };
        let mut chart = String::from("flowchart LR\n");
        for id in self.shown() {
            let _ = writeln!(chart, "  n{id}[\"{}\"]", self.nodes[id].name.chars().map(escape).collect::<String>());
        }
        for (from, to, port, feedback) in self.arrows() {
            let _ = writeln!(chart, "  n{from} {}|{port}| n{to}", if feedback { "-.->" } else { "-->" });
        }
        chart
    }
}
