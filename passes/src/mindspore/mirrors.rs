//! Putting ids on the Mirrors of a forward graph.

use super::{FusionIdMap, FusionRule};
use crate::analysis::AllreduceGraph;
use crate::ir::{CommKind, Graph, Node, NodeId, Op};
use crate::{Error, Options};

/// A forward graph whose Mirrors have their ids.
#[derive(Clone, Debug, PartialEq)]
pub struct Labelled {
    /// The graph, with the attributes `fusion` and `parameter` on its Mirrors.
    pub graph: Graph,
    /// The id of each parameter that has a Mirror, in the order of the Mirrors.
    pub ids: FusionIdMap,
}

/// Whether `graph` has Mirrors, and not yet the all-reduces that they stand for.
///
/// All-reduces that name no `parameter`, such as those of a cross-replica batch norm, belong to
/// the forward pass and do not count.
pub fn is_forward_graph(graph: &Graph) -> bool {
    let reduces_a_gradient = |node: &Node| {
        node.comm() == Some(CommKind::AllReduce) && node.member_attr(0, "parameter").is_some()
    };
    graph.nodes().iter().any(|node| node.op == Op::Mirror)
        && !graph.nodes().iter().any(reduces_a_gradient)
}

/// Gives every Mirror the id that `rule` picks for its parameter, in the place of any it had.
///
/// A Mirror may stand behind casts or views of its parameter, and a parameter may have any number.
///
/// ```
/// use gradfuse_passes::Options;
/// use gradfuse_passes::ir::GraphBuilder;
/// use gradfuse_passes::mindspore::label_mirrors;
/// use gradfuse_passes::partition::Cost;
///
/// let mut b = GraphBuilder::new("forward");
/// let mut x = b.input("x", "f32[8,8]").id();
/// for layer in ["fc1", "fc2"] {
///     let weight = b.parameter(layer, "f32[8,8]").id();
///     let mirror = b.op(format!("{layer}.mirror"), "Mirror", &[weight], "f32[8,8]").id();
///     x = b.op(format!("{layer}.out"), "MatMul", &[x, mirror], "f32[8,8]").loss().id();
/// }
///
/// let labelled = label_mirrors(&b.finish()?, &Cost::default(), &Options::default())?;
/// assert_eq!((labelled.ids["fc1"], labelled.ids["fc2"]), (1, 2));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub fn label_mirrors(
    graph: &Graph,
    rule: &dyn FusionRule,
    options: &Options,
) -> Result<Labelled, Error> {
    let offered = rule.fusion_ids(&AllreduceGraph::build(graph, options))?;
    let mut nodes = graph.nodes().to_vec();
    let mut ids = FusionIdMap::new();
    for (mirror, parameter) in mirrors(graph) {
        let name = &graph[parameter].name;
        let Some(&id) = offered.get(name) else {
            continue;
        };
        let attrs = &mut nodes[mirror.index()].attrs;
        attrs.set("fusion", id);
        attrs.set("parameter", name.as_str());
        ids.insert(name.clone(), id);
    }
    Ok(Labelled {
        graph: Graph::new(nodes, graph.header().clone())?,
        ids,
    })
}

/// Each Mirror with its parameter, which it reaches through views and ops of one input.
fn mirrors(graph: &Graph) -> impl Iterator<Item = (NodeId, NodeId)> {
    let mut origins: Vec<Option<NodeId>> = Vec::with_capacity(graph.len());
    graph.iter().filter_map(move |(id, node)| {
        let origin = match node.op {
            Op::Parameter => Some(id),
            _ if node.view || node.inputs.len() == 1 => origins[node.inputs[0].index()],
            _ => None,
        };
        origins.push(origin);
        origin
            .filter(|_| node.op == Op::Mirror)
            .map(|parameter| (id, parameter))
    })
}
