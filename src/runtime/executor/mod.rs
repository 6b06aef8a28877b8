//! A reference interpreter: it shows with real numbers that a rewrite changes nothing.

mod collective;
mod compute;
mod layout;
mod program;
mod server;
mod tensor;
mod update;

pub use tensor::Tensor;

use rustc_hash::FxHashMap;

use self::program::Instruction;
use super::error::{Error, check_some, try_filled};
use super::{Reducer, Shard};
use crate::ir::{Graph, Node, NodeId, Op};
use crate::{Fused, Plan};

/// Runs a graph on several ranks in one process, each with its own values.
///
/// It knows these ops, on `f32` tensors; any other is refused when the executor is made.
///
/// | op | inputs | result |
/// | --- | --- | --- |
/// | `Constant` | | `attrs.value` in every element |
/// | `MatMul` | two matrices, with `attrs.transpose_a` and `transpose_b` | their product |
/// | `BiasAdd`, `BiasAddGrad` | a matrix and a row; a matrix | the row added to each; the sum of the rows |
/// | `Add`, `ReLU`, `ReluGrad` | `a, b`; `x`; `dy, x` | elementwise |
/// | `SoftmaxCrossEntropy`, `SoftmaxCrossEntropyGrad` | logits, `s64` labels | the mean loss; its gradient |
/// | `SGD`, `Momentum`, `Adam`, `LazyAdam`, `FTRL` | [their inputs](super::OptimizerKind::inputs) | none: state changes in place |
/// | `Mirror`, `TupleGetItem` | a value; a tuple | the value; an element |
/// | `AllReduce`, `AllGather`, `ReduceScatter` | tensors | reduced in rank order by `sum`, `mean`, `prod`, `min` or `max` |
/// | `PushWeight` | a gradient for the servers' parameter `attrs.name` | the same, or none |
/// | `PullWeight` | a weight | the servers' value; with no result, the input is overwritten |
///
/// ```
/// use gradfuse::ir::GraphBuilder;
/// use gradfuse::partition::Fewest;
/// use gradfuse::runtime::Executor;
/// use gradfuse::{Options, fuse};
///
/// let mut b = GraphBuilder::new("two sums");
/// let (x, y) = (b.input("x", "f32[1]").id(), b.input("y", "f32[2]").id());
/// b.all_reduce("sum_x", x).output();
/// b.all_reduce("sum_y", y).output();
/// let fused = fuse(&b.finish()?, &Fewest, &Options::default())?;
///
/// let mut executor = Executor::fused(&fused, 2)?;
/// for (rank, value) in [1.0, 10.0].into_iter().enumerate() {
///     executor.set(rank, "x", vec![value])?;
///     executor.set(rank, "y", vec![2.0 * value, 3.0 * value])?;
/// }
/// executor.step()?;
/// assert_eq!(executor.get(0, "sum_y")?, [22.0, 33.0]);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Debug)]
pub struct Executor<'g> {
    graph: &'g Graph,
    program: Vec<Instruction>,
    ranks: Vec<Memory>,
    /// By name, the sets of ranks that communicate among themselves.
    groups: FxHashMap<String, Vec<Vec<usize>>>,
    servers: Vec<Shard>,
    reducer: Reducer,
}

/// One rank's values, by node. A tensor is a list of one, and a value not yet made is empty.
#[derive(Clone, Debug)]
struct Memory(Vec<Vec<Tensor>>);

impl Memory {
    fn tensor(&self, id: NodeId) -> &Tensor {
        &self.0[id.index()][0]
    }

    fn store(&mut self, id: NodeId, tensors: impl IntoIterator<Item = Tensor>) {
        self.0[id.index()] = tensors.into_iter().collect();
    }
}

impl<'g> Executor<'g> {
    /// Prepares `graph` for `ranks` ranks. Members of a fused op lie end to end in its buffer.
    pub fn new(graph: &'g Graph, ranks: usize) -> Result<Self, Error> {
        Self::prepare(graph, None, ranks)
    }

    /// Prepares a rewritten graph, whose buckets have the offsets and padding of its plan.
    pub fn fused(fused: &'g Fused, ranks: usize) -> Result<Self, Error> {
        Self::prepare(&fused.graph, Some(&fused.plan), ranks)
    }

    fn prepare(graph: &'g Graph, plan: Option<&Plan>, ranks: usize) -> Result<Self, Error> {
        check_some("ranks", ranks)?;
        let memory = Memory(vec![Vec::new(); graph.len()]);
        Ok(Self {
            graph,
            program: program::compile(graph, plan)?,
            ranks: try_filled("the number of ranks", memory, ranks)?,
            groups: FxHashMap::from_iter([("world".into(), vec![(0..ranks).collect()])]),
            servers: Vec::new(),
            reducer: Reducer::default(),
        })
    }

    /// Says what a `group` other than `world` means: sets of ranks, which hold each rank once.
    pub fn define_group(&mut self, name: &str, sets: Vec<Vec<usize>>) -> Result<(), Error> {
        let mut members = sets.concat();
        members.sort_unstable();
        let ranks = self.ranks.len();
        if sets.iter().any(Vec::is_empty) || !members.into_iter().eq(0..ranks) {
            return Err(unrunnable(format!(
                "group {name:?} must hold each of the {ranks} ranks once"
            )));
        }
        self.groups.insert(name.to_owned(), sets);
        Ok(())
    }

    /// Adds a server for pushes and pulls, with a worker for each rank. Together, in the order
    /// they are added, the servers must hold every row of a parameter.
    pub fn add_server(&mut self, shard: Shard) {
        self.servers.push(shard);
    }

    /// Gives a `Parameter` or an `Input` its value on one rank, for this step and later ones.
    pub fn set(&mut self, rank: usize, name: &str, tensor: impl Into<Tensor>) -> Result<(), Error> {
        let (id, tensor) = (self.find(rank, name)?, tensor.into());
        let node = &self.graph[id];
        if !is_given(node) {
            let cause = unrunnable("only a Parameter or an Input can be set");
            return Err(at(node, cause));
        }
        tensor.check(&node.ty).map_err(|cause| at(node, cause))?;
        self.ranks[rank].store(id, [tensor]);
        Ok(())
    }

    /// The `f32` tensor that a node now has on one rank.
    pub fn get(&self, rank: usize, name: &str) -> Result<&[f32], Error> {
        let id = self.find(rank, name)?;
        match &self.ranks[rank].0[id.index()][..] {
            [Tensor::F32(values)] => Ok(values),
            _ => Err(at(&self.graph[id], unrunnable("it holds no f32 tensor"))),
        }
    }

    /// Runs every node once, in order. After an error, the nodes before the failing one have run.
    pub fn step(&mut self) -> Result<(), Error> {
        for (id, node) in self.graph.iter().filter(|(_, node)| is_given(node)) {
            let is_unset = |memory: &Memory| memory.0[id.index()].is_empty();
            if let Some(rank) = self.ranks.iter().position(is_unset) {
                let cause = unrunnable(format!("it has not been set on rank {rank}"));
                return Err(at(node, cause));
            }
        }
        self.graph
            .iter()
            .try_for_each(|(id, node)| self.run(id, node).map_err(|cause| at(node, cause)))
    }

    fn run(&mut self, id: NodeId, node: &Node) -> Result<(), Error> {
        let mut ranks = self.ranks.iter_mut();
        match &self.program[id.index()] {
            Instruction::Given => Ok(()),
            Instruction::Item(index) => {
                ranks.for_each(|memory| {
                    memory.store(id, memory.0[node.inputs[0].index()].get(*index).cloned())
                });
                Ok(())
            }
            Instruction::Compute(kernel) => {
                ranks.try_for_each(|memory| kernel.run(id, node, memory))
            }
            Instruction::Update(update) => {
                ranks.try_for_each(|memory| update.run(node, memory, &mut self.reducer))
            }
            Instruction::Server(exchange) => exchange.run(id, node, &mut self.ranks, &self.servers),
            Instruction::Collective(collective) => {
                let group = &collective.group;
                let sets = self.groups.get(group);
                let sets = sets.ok_or_else(|| {
                    unrunnable(format!("its group {group:?} has not been defined"))
                })?;
                sets.iter()
                    .try_for_each(|set| collective.run(id, node, set, &mut self.ranks))
            }
        }
    }

    fn find(&self, rank: usize, name: &str) -> Result<NodeId, Error> {
        if rank >= self.ranks.len() {
            return Err(Error::NoSuchWorker {
                worker: rank,
                workers: self.ranks.len(),
            });
        }
        self.graph
            .find(name)
            .ok_or_else(|| unrunnable(format!("the graph has no node {name:?}")))
    }
}

/// Whether the caller gives the node its value, which then lasts from step to step.
fn is_given(node: &Node) -> bool {
    matches!(node.op, Op::Parameter | Op::Input)
}

fn unrunnable(why: impl Into<String>) -> Error {
    Error::Unrunnable(why.into())
}

fn at(node: &Node, cause: Error) -> Error {
    Error::Node {
        name: node.name.to_string(),
        cause: cause.into(),
    }
}
