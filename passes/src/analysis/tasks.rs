//! A graph as flat tables, so that one plan after another can be simulated without a rewrite.
//!
//! Each node is one task, except a fused op that may be regrouped: each of its operands is a
//! task, which also stands for the `TupleGetItem` that reads its result.

use std::ops::Range;

use rustc_hash::FxHashMap;

use super::TransferId;
use crate::cost::CostModel;
use crate::cost::memory::Buffers;
use crate::id::{Lists, define_id};
use crate::ir::{Effect, Graph, NodeId, Op};

define_id! {
    /// A task's place in the execution order of the input.
    pub(crate) struct TaskId;
}

/// Splitting a fused op copies its ordering edges to each member; past this it stays whole.
const MAX_EDGES_PER_MEMBER: usize = 256;

/// The fused ops that may be regrouped, each with the `TupleGetItem` of each operand.
pub(crate) type Regroupable = FxHashMap<NodeId, Vec<Option<NodeId>>>;

pub(crate) fn regroupable(graph: &Graph) -> Regroupable {
    let open = graph
        .iter()
        .filter(|(_, node)| node.is_fused() && node.effect == Effect::None && !node.view);
    let mut found: Regroupable = open
        .map(|(id, node)| (id, vec![None; node.inputs.len()]))
        .collect();
    if found.is_empty() {
        return found;
    }
    let mut edges = vec![0; graph.len()];
    for (id, node) in graph.iter() {
        edges[id] += node.after.len();
        node.after.iter().for_each(|&earlier| edges[earlier] += 1);
        for input in &node.inputs {
            let Some(items) = found.get_mut(input) else {
                continue;
            };
            match node.op {
                Op::TupleGetItem(index)
                    if node.after.is_empty()
                        && node.effect == Effect::None
                        && items[index as usize].is_none() =>
                {
                    items[index as usize] = Some(id);
                }
                _ => drop(found.remove(input)),
            }
        }
    }
    for whole in graph.outputs().iter().chain(&graph.loss()) {
        found.remove(whole);
    }
    found.retain(|&id, _| edges[id] <= MAX_EDGES_PER_MEMBER);
    found
}

#[derive(Debug, Default)]
pub(crate) struct Tasks {
    pub node: Vec<NodeId>,
    pub time_us: Vec<f64>,
    pub transfer: Vec<Option<TransferId>>,
    /// The transfers whose results a task must wait for.
    pub awaits: Lists<TransferId>,
    pub buffers: Buffers,
    /// By node: its task, or the first of them.
    pub first_of: Vec<TaskId>,
    pub compute_us: f64,
    split: Regroupable,
}

impl Tasks {
    /// The tasks of a graph that is to be planned.
    pub fn regroupable(graph: &Graph, costs: &CostModel) -> Self {
        Self::new(graph, costs, regroupable(graph))
    }

    /// One task for each node.
    pub fn as_given(graph: &Graph, costs: &CostModel) -> Self {
        Self::new(graph, costs, Regroupable::default())
    }

    fn new(graph: &Graph, costs: &CostModel, split: Regroupable) -> Self {
        let mut tasks = Self {
            split,
            ..Self::default()
        };
        // The transfer that a task's value comes from, seen through tuple items.
        let mut source: Vec<Option<TransferId>> = Vec::with_capacity(graph.len());
        let mut transfers = (0..).map(TransferId::new);
        for ((id, node), time_us) in graph.iter().zip(costs.op_times_us(graph)) {
            if let Op::TupleGetItem(index) = node.op
                && tasks.is_split(node.inputs[0])
            {
                tasks.first_of.push(TaskId::new(
                    tasks.first_of[node.inputs[0]].index() + index as usize,
                ));
                continue;
            }
            tasks.first_of.push(TaskId::new(tasks.len()));
            for task in tasks.of(graph, id) {
                let transfer = node.comm().and_then(|_| transfers.next());
                tasks.node.push(id);
                tasks.time_us.push(time_us);
                tasks.transfer.push(transfer);
                let inputs = &node.inputs[tasks.operands(graph, task)];
                let mut sources = inputs
                    .iter()
                    .filter_map(|&input| source[tasks.first_of[input]]);
                let own = if matches!(node.op, Op::TupleGetItem(_)) {
                    sources.next()
                } else {
                    transfer
                };
                tasks.awaits.push(sources);
                source.push(own);
            }
            tasks.compute_us += time_us;
        }
        tasks.buffers = Buffers::new(graph, &tasks);
        tasks
    }

    pub fn len(&self) -> usize {
        self.node.len()
    }

    pub fn ids(&self) -> impl DoubleEndedIterator<Item = TaskId> + ExactSizeIterator + use<> {
        (0..self.len()).map(TaskId::new)
    }

    /// Whether `node` is a fused op with a task for each operand.
    pub fn is_split(&self, node: NodeId) -> bool {
        !self.split.is_empty() && self.split.contains_key(&node)
    }

    /// The tasks that stand for `node`.
    pub fn of(&self, graph: &Graph, node: NodeId) -> impl Iterator<Item = TaskId> + use<> {
        let first = self.first_of[node].index();
        let count = if self.is_split(node) {
            graph[node].inputs.len()
        } else {
            1
        };
        (first..first + count).map(TaskId::new)
    }

    /// Which inputs of its node a task reads.
    pub fn operands(&self, graph: &Graph, task: TaskId) -> Range<usize> {
        let node = self.node[task];
        let operand = task.index() - self.first_of[node].index();
        if self.is_split(node) {
            operand..operand + 1
        } else {
            0..graph[node].inputs.len()
        }
    }

    /// The `TupleGetItem` that an operand of a split op also stands for.
    pub fn item_of(&self, task: TaskId) -> Option<NodeId> {
        let node = self.node[task];
        self.split.get(&node)?[task.index() - self.first_of[node].index()]
    }
}
