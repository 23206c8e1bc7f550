//! A plan as text, DOT and Mermaid.

use std::fmt::Write;

use super::Plan;

/// (from, to, port, whether it is feedback)
type Arrow<'a> = (usize, usize, &'a str, bool);

impl Plan {
    /// The node that users know by name: this one, or the member that it is a helper of.
    fn owner(&self, id: usize) -> usize {
        (id..self.nodes.len()).find(|later| !self.nodes[*later].helper).unwrap_or(id)
    }

    fn shown(&self) -> Vec<usize> {
        (0..self.nodes.len()).filter(|&id| self.owner(id) == id).collect()
    }

    fn arrows(&self) -> Vec<Arrow<'_>> {
        let between_stages = self.edges().filter(|(_, _, input)| !self.nodes[input.from.node].helper);
        between_stages
            .map(|(to, _, input)| {
                (input.from.node, self.owner(to), self.outlet(input.from).port.as_str(), input.feedback)
            })
            .collect()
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
            let names: Vec<_> = members.iter().filter_map(|&id| self.nodes[id].member.as_deref()).collect();
            let mut parts = Vec::new();
            parts.extend((!reads.is_empty()).then(|| format!("← {}", reads.join(", "))));
            parts.extend((!names.is_empty()).then(|| format!("×{}: {}", names.len(), names.join(", "))));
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
