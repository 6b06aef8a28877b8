//! Which task must stand before which. Any order that keeps these edges is legal.

use rustc_hash::FxHashMap;

use super::tasks::{TaskId, Tasks};
use crate::id::Lists;
use crate::ir::{CommKind, Effect, Graph, NodeId, Op};

/// Edges for data, ordering, effects and barriers. Each leads from a lower id to a higher one.
#[derive(Debug)]
pub(crate) struct Dependencies {
    pub before: Lists<TaskId>,
    pub after: Lists<TaskId>,
}

impl Dependencies {
    pub fn new(graph: &Graph, tasks: &Tasks, keep_compute_order: bool) -> Self {
        let mut before = Lists::default();
        let mut has_follower = vec![false; tasks.len()];
        let (mut last_barrier, mut last_effect, mut last_op) = (None::<TaskId>, None, None);
        let mut server_order = ServerOrder::default();
        let item_edges = item_edges(graph);
        let mut edges = Vec::new();
        for task in tasks.ids() {
            let node = &graph[tasks.node[task]];
            let operands = tasks.operands(graph, task);
            edges.extend(
                node.inputs[operands.clone()]
                    .iter()
                    .map(|&input| tasks.first_of[input]),
            );
            edges.extend(
                node.after
                    .iter()
                    .flat_map(|&earlier| tasks.of(graph, earlier)),
            );
            if node.is_fused() {
                edges.extend(
                    item_edges
                        .get(&tasks.node[task])
                        .into_iter()
                        .flatten()
                        .flat_map(|&earlier| tasks.of(graph, earlier)),
                );
            }
            if node.effect != Effect::None {
                edges.extend(last_effect.replace(task));
            }
            // A free view of a collective's result is no compute, only a place to wait for it.
            let is_wait = node.view && tasks.time_us[task] == 0.0 && !tasks.awaits[task].is_empty();
            if keep_compute_order && matches!(node.op, Op::Opaque(_) | Op::Mirror) && !is_wait {
                edges.extend(last_op.replace(task));
            }
            if let Some(kind) = node.comm().filter(|kind| kind.is_server_op()) {
                for operand in operands {
                    let name = node
                        .member_attr(operand, "name")
                        .and_then(|name| name.as_str());
                    let weight = name.unwrap_or(&graph[node.inputs[operand]].name);
                    let node_start = tasks.first_of[tasks.node[task]];
                    edges.extend(
                        server_order
                            .follow(weight, kind, task)
                            .filter(|&earlier| earlier < node_start),
                    );
                }
            }
            // The other edges of the era imply the rest of a barrier's.
            edges.extend(last_barrier.filter(|&barrier| edges.iter().all(|&edge| edge < barrier)));
            if node.effect == Effect::Barrier {
                let era = last_barrier.replace(task).map_or(0, TaskId::index)..task.index();
                edges.extend(
                    era.map(TaskId::new)
                        .filter(|&earlier| !has_follower[earlier]),
                );
            }
            edges.iter().for_each(|&edge| has_follower[edge] = true);
            before.push(edges.drain(..));
        }
        let reversed = tasks.ids().flat_map(|task| {
            before[task]
                .iter()
                .map(move |edge: &TaskId| (edge.index() as u32, task))
        });
        let after = Lists::from_pairs(tasks.len(), &reversed.collect::<Vec<_>>());
        Self { before, after }
    }

    /// By task: whether it is a goal, or one depends on it.
    pub fn leading_to(&self, is_goal: impl Fn(TaskId) -> bool) -> Vec<bool> {
        let mut leads = vec![false; self.after.len()];
        for task in (0..leads.len()).rev().map(TaskId::new) {
            leads[task] = is_goal(task) || self.after[task].iter().any(|&next| leads[next]);
        }
        leads
    }

    pub(super) fn owners(&self, tasks: &Tasks) -> Vec<Option<TaskId>> {
        let mut owner = vec![None; tasks.len()];
        for task in tasks.ids().rev() {
            owner[task] = match &self.after[task] {
                [first, rest @ ..] if tasks.transfer[task].is_none() => {
                    owner[*first].filter(|&only| rest.iter().all(|&next| owner[next] == Some(only)))
                }
                _ => Some(task),
            };
        }
        owner
    }
}

/// By fused op: the earlier nodes that one of its items must follow. The edge may be meant for the
/// member, so the op keeps it too.
fn item_edges(graph: &Graph) -> FxHashMap<NodeId, Vec<NodeId>> {
    let mut edges: FxHashMap<_, Vec<_>> = FxHashMap::default();
    for item in graph
        .nodes()
        .iter()
        .filter(|node| !node.after.is_empty() && matches!(node.op, Op::TupleGetItem(_)))
    {
        let tuple = item.inputs[0];
        edges
            .entry(tuple)
            .or_default()
            .extend(item.after.iter().filter(|&&earlier| earlier < tuple));
    }
    edges
}

/// The server holds state: a push changes what later pulls of that weight get.
#[derive(Default)]
struct ServerOrder<'g> {
    /// By weight: the last push, then the pulls since.
    recent: FxHashMap<&'g str, (Option<TaskId>, Vec<TaskId>)>,
}

impl<'g> ServerOrder<'g> {
    /// Records an access, and gives the earlier ones that it must follow.
    fn follow(
        &mut self,
        weight: &'g str,
        kind: CommKind,
        task: TaskId,
    ) -> impl Iterator<Item = TaskId> + use<> {
        let (push, pulls) = self.recent.entry(weight).or_default();
        if kind == CommKind::PushWeight {
            std::mem::take(pulls).into_iter().chain(push.replace(task))
        } else {
            pulls.push(task);
            Vec::new().into_iter().chain(*push)
        }
    }
}
