//! Printable views.

use std::fmt::{self, Display, Formatter};

use itertools::Itertools;

use super::{AllreduceGraph, AllreduceId};
use crate::ir::NodeId;
use crate::print::{Word, label};

/// One line a node, the deepest first: its depth, its op and its parameters with their sizes.
impl Display for AllreduceGraph<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let depth = |node| format!("{:.1}", self.depth(node));
        let width = depth(self.sorted()[0]).len();
        self.sorted().iter().try_for_each(|&node| {
            writeln!(
                f,
                "{:>width$}  {}",
                depth(node),
                self.words(node).format("  ")
            )
        })
    }
}

impl AllreduceGraph<'_> {
    /// The nodes and edges in Graphviz's DOT language.
    pub fn dot(&self) -> impl Display {
        fmt::from_fn(|f| {
            writeln!(f, "digraph {{\n  node [shape=box]")?;
            for &node in self.sorted().iter().rev() {
                let lines = self
                    .words(node)
                    .chain([format!("depth {:.1}", self.depth(node))]);
                writeln!(f, "  n{} [label={}]", node.index(), label(lines))?;
            }
            for (from, to, distance) in self.edges() {
                writeln!(
                    f,
                    "  n{} -> n{} [label=\"{distance:.1}\"]",
                    from.index(),
                    to.index()
                )?;
            }
            writeln!(f, "}}")
        })
    }

    fn words(&self, id: AllreduceId) -> impl Iterator<Item = String> {
        let (graph, node) = (self.graph(), self.node(id));
        let op = node
            .op()
            .map_or("(head)".into(), |op| Word(&graph[op].name).to_string());
        let parameter =
            move |id: NodeId| format!("{} ({} bytes)", Word(&graph[id].name), self.size_of(id));
        [op].into_iter().chain(node.parameters().map(parameter))
    }
}
