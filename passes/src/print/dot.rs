//! Graphviz.

use std::fmt::{self, Display, Formatter};

use itertools::Itertools;

use super::Word;
use crate::ir::{Effect, Graph, Node, Op};

/// Shows a graph in Graphviz's DOT language.
///
/// Communication is blue, barriers are red, outputs have a double border and `after` edges are
/// dashed.
///
/// ```
/// use gradfuse_passes::ir::GraphBuilder;
/// use gradfuse_passes::print::Dot;
///
/// let mut b = GraphBuilder::new("tiny");
/// let dw = b.input("dw", "f32[4]").id();
/// b.all_reduce("w.grad", dw).output();
///
/// assert!(Dot(&b.finish()?).to_string().contains("n0 -> n1"));
/// # Ok::<(), gradfuse_passes::ir::VerifyError>(())
/// ```
#[derive(Clone, Copy, Debug)]
pub struct Dot<'g>(pub &'g Graph);

impl Display for Dot<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let graph = self.0;
        writeln!(f, "digraph {{\n  node [shape=box]")?;
        if !graph.name().is_empty() {
            writeln!(f, "  label={}", label([Word(graph.name())]))?;
        }
        for (id, node) in graph.iter() {
            let at = id.index();
            writeln!(
                f,
                "  n{at} [label={}{}]",
                label(lines_of(node)),
                style_of(node)
            )?;
            for input in &node.inputs {
                writeln!(f, "  n{} -> n{at}", input.index())?;
            }
            for leader in &node.after {
                writeln!(f, "  n{} -> n{at} [style=dashed]", leader.index())?;
            }
        }
        for output in graph.outputs() {
            writeln!(f, "  n{} [peripheries=2]", output.index())?;
        }
        writeln!(f, "}}")
    }
}

fn lines_of(node: &Node) -> [String; 3] {
    // A bucket's type would be wider than the drawing.
    const MAX_PARTS: usize = 4;
    let op = match node.op {
        Op::TupleGetItem(index) => format!("TupleGetItem {index}"),
        _ => Word(node.op_name()).to_string(),
    };
    let ty = match node.ty.parts().len() {
        ..=MAX_PARTS => node.ty.to_string(),
        parts => format!("{parts} tensors, {} bytes", node.ty.bytes()),
    };
    [Word(&node.name).to_string(), op, ty]
}

fn style_of(node: &Node) -> &'static str {
    match node.op {
        _ if node.effect == Effect::Barrier => ", style=filled, fillcolor=mistyrose",
        Op::Comm(_) => ", style=filled, fillcolor=lightblue",
        Op::Parameter | Op::Input | Op::Constant => ", shape=ellipse",
        _ => "",
    }
}

/// A quoted label with these lines. Graphviz expands backslashes and HTML entities in one.
pub(crate) fn label(lines: impl IntoIterator<Item: Display>) -> String {
    let escape = |line: String| {
        line.replace('\\', "\\\\")
            .replace('"', "\\\"")
            .replace('&', "&amp;")
    };
    format!(
        "\"{}\"",
        lines
            .into_iter()
            .map(|line| escape(line.to_string()))
            .format("\\n")
    )
}
