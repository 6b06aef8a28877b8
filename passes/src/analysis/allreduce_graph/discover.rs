//! Finds the nodes and edges in a graph.

use itertools::Itertools;
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::Measure;
use super::dag::{AllreduceId, Dag};
use crate::analysis::{TransferId, Transfers};
use crate::ir::{CommKind, Graph, Node, NodeId, Op};
use crate::mindspore::is_forward_graph;

/// Which parameter each reduction belongs to.
#[derive(Clone, Debug)]
pub(super) struct Owners {
    pub of_transfer: Vec<Option<NodeId>>,
    /// What each parameter sends. Empty in a forward graph.
    pub bytes: FxHashMap<NodeId, u64>,
    /// The reduced values stand for parameters, because the step does not name its own.
    by_place: bool,
}

impl Owners {
    pub fn of(transfers: &Transfers) -> Self {
        let graph = transfers.graph();
        let owners = |owner: &dyn Fn(TransferId) -> Option<NodeId>| -> Vec<_> {
            let reduces = |kind| matches!(kind, CommKind::AllReduce | CommKind::ReduceScatter);
            transfers
                .iter()
                .map(|(id, transfer)| reduces(transfer.kind).then(|| owner(id))?)
                .collect()
        };
        let named = owners(&|id| {
            let parameter = graph.find(transfers.attr(id, "parameter")?.as_str()?)?;
            graph.as_parameter(parameter).map(NodeId::from)
        });
        let reduced = owners(&|id| Some(graph[transfers[id].node].inputs[transfers[id].operand]));
        let any = |owners: &[Option<NodeId>]| owners.iter().any(Option::is_some);
        let has_head = (graph.loss().is_some() && any(&named)) || is_forward_graph(graph);
        let by_place = any(&reduced) && !has_head;
        let of_transfer = if by_place { reduced } else { named };

        let mut bytes = FxHashMap::default();
        for (owner, (_, transfer)) in of_transfer.iter().zip(transfers.iter()) {
            if let Some(owner) = owner {
                *bytes.entry(*owner).or_default() += transfer.bytes;
            }
        }
        Self {
            of_transfer,
            bytes,
            by_place,
        }
    }

    /// A whole step trains the parameters whose gradients it reduces; a forward graph, all.
    fn is_trained(&self, id: NodeId, node: &Node) -> bool {
        node.op == Op::Parameter && (self.bytes.is_empty() || self.bytes.contains_key(&id))
    }
}

fn computes(node: &Node) -> bool {
    matches!(node.op, Op::Opaque(_)) && !node.view
}

pub(super) fn dag(transfers: &Transfers, owners: &Owners, measure: Measure) -> Dag {
    let (graph, tasks) = (transfers.graph(), &transfers.work.tasks);
    let cost = |(id, node): (NodeId, &Node)| match measure {
        _ if !computes(node) => 0.0,
        Measure::InputBytes => node
            .inputs
            .iter()
            .map(|&input| graph[input].ty.bytes() as f64)
            .sum(),
        Measure::Time => tasks.time_us[tasks.first_of[id]],
    };
    let costs: Vec<f64> = graph.iter().map(cost).collect();
    if owners.by_place {
        chain_in_step_order(owners, &costs)
    } else {
        walk_back_from_head(graph, owners, &costs)
    }
}

fn chain_in_step_order(owners: &Owners, costs: &[f64]) -> Dag {
    let mut dag = Dag::default();
    let mut last: Option<(AllreduceId, NodeId)> = None;
    for gradient in owners
        .of_transfer
        .iter()
        .flatten()
        .copied()
        .sorted_unstable()
        .dedup()
    {
        let (from, start) = last.map_or((Dag::head(), gradient.index()), |(node, op)| {
            (node, op.index() + 1)
        });
        let node = dag.add_node(gradient, [gradient]);
        dag.connect(from, node, costs[start..=gradient.index()].iter().sum());
        last = Some((node, gradient));
    }
    dag
}

/// A way to an op: the last node passed, and the work done since.
type Route = (AllreduceId, f64);

/// Visits each op once, after all its users, and hands one route on to its inputs.
fn walk_back_from_head(graph: &Graph, owners: &Owners, costs: &[f64]) -> Dag {
    let flow = ParameterFlow::of(graph, owners);
    let mut dag = Dag::default();
    let mut routes = vec![SmallVec::<[Route; 1]>::new(); graph.len()];
    let loss = graph.loss();
    for end in if loss.is_some() {
        loss.as_slice()
    } else {
        graph.outputs()
    } {
        routes[end.index()].push((Dag::head(), 0.0));
    }
    for (id, node) in graph
        .iter()
        .rev()
        .filter(|(id, _)| flow.follows_a_holder[id.index()])
    {
        let mut arriving = std::mem::take(&mut routes[id.index()]);
        arriving.sort_by(|a, b| a.0.cmp(&b.0).then(b.1.total_cmp(&a.1)));
        arriving.dedup_by_key(|(from, _)| *from);
        let leaving = match arriving[..] {
            [] => continue,
            [(from, distance)] if flow.held_by(node).next().is_none() => {
                (from, distance + costs[id.index()])
            }
            _ => {
                let here = dag.add_node(id, flow.held_by(node));
                for &(from, distance) in &arriving {
                    dag.connect(from, here, distance + costs[id.index()]);
                }
                (here, 0.0)
            }
        };
        for source in sources(graph, node) {
            routes[source.index()].push(leaving);
        }
    }
    dag
}

/// Where the parameters go.
struct ParameterFlow {
    /// The parameter that an op's result still is, seen through ops that compute nothing.
    carried: Vec<Option<NodeId>>,
    /// Whether the op, or one that it depends on, computes with a parameter.
    follows_a_holder: Vec<bool>,
}

impl ParameterFlow {
    fn of(graph: &Graph, owners: &Owners) -> Self {
        let mut flow = Self {
            carried: Vec::with_capacity(graph.len()),
            follows_a_holder: Vec::with_capacity(graph.len()),
        };
        for (id, node) in graph.iter() {
            let sources = sources(graph, node);
            let passed_on = sources
                .first()
                .filter(|_| !computes(node))
                .and_then(|source| flow.carried[source.index()]);
            let follows = flow.held_by(node).next().is_some()
                || sources
                    .iter()
                    .any(|source| flow.follows_a_holder[source.index()]);
            flow.carried
                .push(owners.is_trained(id, node).then_some(id).or(passed_on));
            flow.follows_a_holder.push(follows);
        }
        flow
    }

    fn held_by(&self, node: &Node) -> impl Iterator<Item = NodeId> {
        let inputs = if computes(node) {
            &node.inputs[..]
        } else {
            &[]
        };
        inputs
            .iter()
            .filter_map(|input| self.carried[input.index()])
    }
}

/// What a node is made from. An item of a fused op has only its own operand, as it had unfused.
fn sources<'g>(graph: &'g Graph, node: &'g Node) -> &'g [NodeId] {
    match node.op {
        Op::TupleGetItem(index) if graph[node.inputs[0]].is_fused() => {
            std::slice::from_ref(&graph[node.inputs[0]].inputs[index as usize])
        }
        _ => &node.inputs,
    }
}
