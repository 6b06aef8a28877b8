//! The text dump.

use std::fmt::{self, Display, Formatter};

use itertools::Itertools;

use crate::ir::{Effect, Graph, Node, NodeId, Op};

/// One line a node, in execution order.
///
/// ```
/// use gradfuse_passes::ir::GraphBuilder;
///
/// let mut b = GraphBuilder::new("tiny");
/// let x = b.input("x", "f32[4]").id();
/// let dw = b.op("dw", "square", &[x], "f32[4]").time_us(3.5).id();
/// b.all_reduce("w.grad", dw).attr("reduce", "mean").output();
///
/// assert_eq!(b.finish()?.to_string(), r#"graph tiny {
///   x: f32[4] = Input
///   dw: f32[4] = square(x) 3.5us
///   w.grad: f32[4] = AllReduce(dw) {reduce="mean"}
///   return w.grad
/// }
/// "#);
/// # Ok::<(), gradfuse_passes::ir::VerifyError>(())
/// ```
impl Display for Graph {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        writeln!(f, "graph {} {{", Word(self.name()))?;
        for node in self.nodes() {
            write!(f, "  {}: {} = ", Word(&node.name), node.ty)?;
            write_call(f, self, node)?;
            write_details(f, self, node)?;
            writeln!(f)?;
        }
        if let Some(loss) = self.loss() {
            writeln!(f, "  loss {}", Word(&self[loss].name))?;
        }
        if !self.outputs().is_empty() {
            writeln!(f, "  return {}", names(self, self.outputs()))?;
        }
        writeln!(f, "}}")
    }
}

fn write_call(f: &mut Formatter<'_>, graph: &Graph, node: &Node) -> fmt::Result {
    let (op, inputs) = (Word(node.op_name()), names(graph, &node.inputs));
    match node.op {
        Op::TupleGetItem(index) => write!(f, "{op}({inputs}, {index})"),
        _ if node.inputs.is_empty() => write!(f, "{op}"),
        _ => write!(f, "{op}({inputs})"),
    }
}

fn write_details(f: &mut Formatter<'_>, graph: &Graph, node: &Node) -> fmt::Result {
    if let Some(time_us) = node.time_us {
        write!(f, " {time_us}us")?;
    }
    if node.view {
        f.write_str(" view")?;
    }
    match node.effect {
        Effect::None => {}
        Effect::Random => f.write_str(" random")?,
        Effect::Barrier => f.write_str(" barrier")?,
    }
    if !node.after.is_empty() {
        write!(f, " after({})", names(graph, &node.after))?;
    }
    if !node.attrs.is_empty() {
        let entries = node.attrs.iter().format_with(", ", |(name, value), write| {
            write(&format_args!(
                "{}={}",
                Word(name),
                printable(&value.to_string())
            ))
        });
        write!(f, " {{{entries}}}")?;
    }
    Ok(())
}

fn names<'g>(graph: &'g Graph, ids: &'g [NodeId]) -> impl Display + 'g {
    ids.iter().map(|&id| Word(&graph[id].name)).format(", ")
}

/// JSON escapes only the control characters of ASCII.
fn printable(json: &str) -> impl Display + '_ {
    json.chars().format_with("", |c, write| match c {
        ' '..='~' => write(&c),
        _ => write(&c.escape_debug()),
    })
}

/// A name: bare if it reads as one word, otherwise quoted and escaped.
pub(crate) struct Word<'a>(pub &'a str);

impl Display for Word<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let is_bare = !self.0.is_empty()
            && self
                .0
                .chars()
                .all(|c| c.is_alphanumeric() || "_.-/".contains(c));
        if is_bare {
            f.write_str(self.0)
        } else {
            write!(f, "{:?}", self.0)
        }
    }
}
