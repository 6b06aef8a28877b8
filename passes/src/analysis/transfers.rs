//! The members of a graph's collectives: the things that strategies put into buckets.

use std::ops::Index;
use std::sync::OnceLock;

use indexmap::IndexSet;
use rustc_hash::{FxBuildHasher, FxHashMap};

use super::dependencies::Dependencies;
use super::tasks::{TaskId, Tasks};
use super::{FusionKey, KeyId};
use crate::Options;
use crate::cost::{Charge, CostModel, Tariff, bound, memory};
use crate::id::{Lists, define_id};
use crate::ir::{CommKind, Effect, Graph, Name, NodeId, Value};
use crate::schedule::Schedule;

define_id! {
    /// A transfer's place among those of its graph, in execution order.
    pub struct TransferId;
}

/// One tensor that a collective carries. A fused op of the input has one for each operand,
/// unless it must stay whole.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Transfer {
    /// The communication op.
    pub node: NodeId,
    /// Which of its operands.
    pub operand: usize,
    /// The kind of communication.
    pub kind: CommKind,
    /// Only equal keys merge.
    pub key: KeyId,
    /// The size of the whole buffer: the input or the result, whichever is larger.
    pub bytes: u64,
    /// When its input exists, if the compute runs in the given order and never waits.
    pub ready_us: f64,
    /// False if the op has an effect, is a view, or is a fused op whose tuple is used whole.
    pub fusable: bool,
    /// How many operands it stands for: more than one in a fused op that stays whole.
    pub(crate) operands: usize,
    /// How many barriers stand before it.
    pub(crate) era: u32,
    pub(crate) task: TaskId,
}

impl Transfer {
    /// Whether it brings a weight in, and so takes memory from the moment it is issued.
    pub(crate) fn is_fetch(&self) -> bool {
        matches!(self.kind, CommKind::AllGather | CommKind::PullWeight)
    }
}

/// A graph flattened for simulation: its tasks, of which some are transfers, and their prices.
#[derive(Debug)]
pub(crate) struct Workload {
    pub tasks: Tasks,
    pub transfers: Vec<Transfer>,
    pub keys: IndexSet<FusionKey, FxBuildHasher>,
    pub tariffs: Vec<Tariff>,
}

impl Workload {
    pub fn new(graph: &Graph, costs: &CostModel, tasks: Tasks) -> Self {
        let mut keys = IndexSet::default();
        let mut transfers = Vec::new();
        let (mut clock_us, mut era) = (0.0, 0);
        let mut done_us = Vec::with_capacity(tasks.len());
        for (task, &id) in tasks.ids().zip(&tasks.node) {
            let node = &graph[id];
            clock_us += tasks.time_us[task];
            let Some(kind) = node.comm() else {
                done_us.push(if node.inputs.is_empty() && tasks.time_us[task] == 0.0 {
                    0.0
                } else {
                    clock_us
                });
                era += u32::from(node.effect == Effect::Barrier);
                continue;
            };
            let operands = tasks.operands(graph, task);
            let inputs = || node.inputs[operands.clone()].iter();
            let results = operands
                .clone()
                .map(|operand| node.member_type(operand).bytes())
                .sum();
            let ready_us = inputs()
                .map(|&input| done_us[tasks.first_of[input]])
                .fold(0.0, f64::max);
            transfers.push(Transfer {
                node: id,
                operand: operands.start,
                kind,
                key: KeyId::new(
                    keys.insert_full(FusionKey::of(graph, node, operands.start))
                        .0,
                ),
                bytes: inputs()
                    .map(|&input| graph[input].ty.bytes())
                    .sum::<u64>()
                    .max(results),
                ready_us,
                fusable: node.effect == Effect::None
                    && !node.view
                    && (!node.is_fused() || tasks.is_split(id)),
                operands: operands.len(),
                era,
                task,
            });
            done_us.push(ready_us);
            era += u32::from(node.effect == Effect::Barrier);
        }
        let tariffs = keys
            .iter()
            .map(|key: &FusionKey| costs.tariff(key.kind, &key.group))
            .collect();
        Self {
            tasks,
            transfers,
            keys,
            tariffs,
        }
    }

    pub fn bytes_of(&self, members: &[TransferId]) -> u64 {
        members
            .iter()
            .map(|&member| self.transfers[member].bytes)
            .sum()
    }

    pub fn charge(&self, members: &[TransferId]) -> Charge {
        let first = &self.transfers[members[0]];
        self.tariffs[first.key].charge(self.bytes_of(members), members.len().max(first.operands))
    }

    pub fn staging_bytes(&self, members: &[TransferId]) -> u64 {
        let first = &self.transfers[members[0]];
        self.tariffs[first.key]
            .staging_bytes(self.bytes_of(members), members.len().max(first.operands))
    }
}

/// Every member of every collective of a graph, in execution order.
#[derive(Debug)]
pub struct Transfers<'g> {
    graph: &'g Graph,
    pub(crate) work: Workload,
    pub(crate) dependencies: Dependencies,
    by_key: Lists<TransferId>,
    independent: bool,
    input_peak: OnceLock<u64>,
    lower_bound_us: OnceLock<f64>,
    owners: OnceLock<Vec<Option<TaskId>>>,
}

impl<'g> Transfers<'g> {
    /// Finds the transfers of `graph`.
    pub fn new(graph: &'g Graph, options: &Options) -> Self {
        let work = Workload::new(
            graph,
            &options.costs,
            Tasks::regroupable(graph, &options.costs),
        );
        let dependencies = Dependencies::new(graph, &work.tasks, options.keep_compute_order);
        let keyed = work
            .transfers
            .iter()
            .enumerate()
            .map(|(at, transfer)| (transfer.key.index() as u32, TransferId::new(at)));
        let by_key = Lists::from_pairs(work.keys.len(), &keyed.collect::<Vec<_>>());
        let leads = dependencies.leading_to(|task| work.tasks.transfer[task].is_some());
        let independent = work.transfers.iter().all(|transfer| {
            dependencies.after[transfer.task]
                .iter()
                .all(|&next| !leads[next])
        });
        Self {
            graph,
            work,
            dependencies,
            by_key,
            independent,
            input_peak: OnceLock::new(),
            lower_bound_us: OnceLock::new(),
            owners: OnceLock::new(),
        }
    }

    /// The graph they belong to.
    pub fn graph(&self) -> &'g Graph {
        self.graph
    }

    /// How many there are.
    pub fn len(&self) -> usize {
        self.work.transfers.len()
    }

    /// Whether the graph has no collectives.
    pub fn is_empty(&self) -> bool {
        self.work.transfers.is_empty()
    }

    /// All of them, in execution order.
    pub fn iter(
        &self,
    ) -> impl DoubleEndedIterator<Item = (TransferId, &Transfer)> + ExactSizeIterator {
        self.work
            .transfers
            .iter()
            .enumerate()
            .map(|(at, transfer)| (TransferId::new(at), transfer))
    }

    /// The transfers of each key, in execution order.
    pub fn by_key(&self) -> impl ExactSizeIterator<Item = &[TransferId]> {
        self.by_key.iter()
    }

    /// What the transfers with this key have in common.
    pub fn key(&self, key: KeyId) -> &FusionKey {
        &self.work.keys[key.index()]
    }

    /// The name of the node that gives the transfer's result.
    pub fn name(&self, id: TransferId) -> &'g Name {
        let transfer = &self[id];
        &self.graph[self
            .work
            .tasks
            .item_of(transfer.task)
            .unwrap_or(transfer.node)]
        .name
    }

    /// One of the transfer's attributes, such as `parameter`, `fusion` or `index`.
    pub fn attr(&self, id: TransferId, name: &str) -> Option<&'g Value> {
        self.graph[self[id].node].member_attr(self[id].operand, name)
    }

    /// Whether `task` is a transfer that sends a result out, rather than bring a weight in.
    pub(crate) fn is_reduction(&self, task: TaskId) -> bool {
        self.work.tasks.transfer[task].is_some_and(|id| !self[id].is_fetch())
    }

    pub(crate) fn tariff(&self, id: TransferId) -> &Tariff {
        &self.work.tariffs[self[id].key]
    }

    /// The sum of the op times.
    pub fn compute_us(&self) -> f64 {
        self.work.tasks.compute_us
    }

    pub(crate) fn lower_bound_us(&self) -> f64 {
        *self
            .lower_bound_us
            .get_or_init(|| bound::lower_bound_us(self))
    }

    /// The limit in `options`, or else 1.05 times the input's peak.
    pub(crate) fn memory_limit(&self, options: &Options) -> u64 {
        options.memory_limit.unwrap_or_else(|| {
            let peak = *self
                .input_peak
                .get_or_init(|| memory::peak(&self.work, &Schedule::of_input(&self.work)));
            peak + peak / 20
        })
    }

    /// Whether no transfer leads to another, so that any grouping is free of cycles.
    pub(crate) fn are_independent(&self) -> bool {
        self.independent
    }

    /// By task: the transfer, or the op with no followers, that every path from it meets first.
    /// The ops of one owner can be postponed together, and nothing else notices.
    pub(crate) fn owners(&self) -> &[Option<TaskId>] {
        self.owners
            .get_or_init(|| self.dependencies.owners(&self.work.tasks))
    }

    /// For each transfer, the first that does the same to the same value with no barrier between.
    pub(crate) fn originals(&self) -> Vec<TransferId> {
        let tasks = &self.work.tasks;
        let mut first = FxHashMap::with_capacity_and_hasher(self.len(), FxBuildHasher);
        let mut originals: Vec<TransferId> = Vec::with_capacity(self.len());
        for (id, transfer) in self.iter() {
            let input = tasks.first_of[self.graph[transfer.node].inputs[transfer.operand]];
            let value =
                tasks.transfer[input].map_or(input, |earlier| self[originals[earlier]].task);
            let may_repeat = transfer.fusable && !transfer.kind.is_server_op();
            originals.push(if may_repeat {
                *first
                    .entry((value, transfer.key, transfer.era))
                    .or_insert(id)
            } else {
                id
            });
        }
        originals
    }
}

impl Index<TransferId> for Transfers<'_> {
    type Output = Transfer;

    #[inline]
    fn index(&self, id: TransferId) -> &Transfer {
        &self.work.transfers[id]
    }
}
