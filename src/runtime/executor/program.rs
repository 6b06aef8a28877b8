//! Turns a graph into instructions, refusing up front whatever could not run.

use super::collective::Collective;
use super::compute::Kernel;
use super::layout::Layout;
use super::server::Exchange;
use super::update::Update;
use super::{at, unrunnable};
use crate::ir::{Graph, Node, Op};
use crate::runtime::{Error, OptimizerKind};
use crate::{Bucket, Plan};

/// How one node runs.
#[derive(Debug)]
pub(super) enum Instruction {
    Given,
    /// An element of the first input, which if it is a tensor is its own element 0.
    Item(usize),
    Compute(Kernel),
    Update(Update),
    Collective(Collective),
    Server(Exchange),
}

/// One instruction for each node. A plan's buckets are the rewritten graph's collectives, in order.
pub(super) fn compile(graph: &Graph, plan: Option<&Plan>) -> Result<Vec<Instruction>, Error> {
    let collectives = graph.nodes().iter().filter_map(Node::comm);
    if plan.is_some_and(|plan| !collectives.eq(plan.buckets.iter().map(|bucket| bucket.kind))) {
        return Err(unrunnable(
            "the plan's buckets are not the collectives of the graph",
        ));
    }
    let mut buckets = plan.into_iter().flat_map(|plan| &plan.buckets);
    let nodes = graph.nodes().iter();
    nodes
        .map(|node| instruction(graph, node, &mut buckets).map_err(|cause| at(node, cause)))
        .collect()
}

fn instruction<'p>(
    graph: &Graph,
    node: &Node,
    buckets: &mut impl Iterator<Item = &'p Bucket>,
) -> Result<Instruction, Error> {
    Ok(match &node.op {
        Op::Parameter | Op::Input => Instruction::Given,
        Op::TupleGetItem(index) => Instruction::Item(*index as usize),
        Op::Mirror if node.ty.as_tensor().is_some() && node.ty == graph[node.inputs[0]].ty => {
            Instruction::Item(0)
        }
        Op::Mirror => {
            return Err(unrunnable(
                "a Mirror must have the tensor type of its input",
            ));
        }
        Op::Comm(kind) => {
            let layout = Layout::new(graph, node, buckets.next())?;
            if kind.is_server_op() {
                Instruction::Server(Exchange::new(graph, node, layout)?)
            } else {
                Instruction::Collective(Collective::new(node, *kind, layout)?)
            }
        }
        Op::Constant | Op::Opaque(_) => {
            let named =
                |kind: &OptimizerKind| [kind.name(), kind.node_name()].contains(&node.op_name());
            match OptimizerKind::ALL.into_iter().find(named) {
                Some(kind) => Instruction::Update(Update::new(graph, node, kind)?),
                None => Instruction::Compute(Kernel::new(graph, node)?),
            }
        }
    })
}
