//! From a computation to a graph, with one node for each instruction.

use super::calls::{self, Effects};
use super::collective::{Collectives, Obstacle, kind_of};
use super::estimate::Estimator;
use super::syntax::{Body, Instruction, Module};
use super::{Error, storage};
use crate::cost::Device;
use crate::ir::{Effect, Graph, Header, Node, NodeId, Op};

/// A computation of a module, as the planner sees it.
#[derive(Clone, Debug)]
pub struct Computation {
    /// Its name.
    pub name: String,
    /// How often a step runs it. A loop of unknown length counts once.
    pub runs: u64,
    /// One node for each instruction, in the order of the text, with estimated times.
    pub graph: Graph,
}

impl Module<'_> {
    /// The computations that have collectives, with op times estimated for `device`.
    pub fn computations(&self, device: &Device) -> Result<Vec<Computation>, Error> {
        Ok(lower_all(self, device)?
            .into_iter()
            .map(|lowered| lowered.computation)
            .collect())
    }
}

pub(super) struct Lowered {
    /// Its place in the module.
    pub at: usize,
    pub computation: Computation,
    pub left_alone: LeftAlone,
}

pub(super) type LeftAlone = Vec<(NodeId, Obstacle)>;

pub(super) fn lower_all(module: &Module<'_>, device: &Device) -> Result<Vec<Lowered>, Error> {
    let runs = calls::runs(module);
    let estimator = Estimator::new(module, &runs, device);
    let mut lowering = Lowering::new(module);
    let running = module
        .bodies
        .iter()
        .zip(runs)
        .enumerate()
        .filter_map(|(at, (body, runs))| Some((at, body, runs?)));
    let lowered = running
        .filter(|(_, body, _)| {
            body.instructions
                .iter()
                .any(|instruction| kind_of(instruction.opcode).is_some())
        })
        .map(|(at, body, runs)| {
            let (graph, left_alone) =
                lowering.graph(at, storage::hazards(module, at), |instruction, node| {
                    node.time_us = Some(estimator.time_us(body, instruction))
                })?;
            Ok(Lowered {
                at,
                computation: Computation {
                    name: body.name.into(),
                    runs,
                    graph,
                },
                left_alone,
            })
        });
    lowered.collect()
}

pub(super) struct Lowering<'m, 't> {
    module: &'m Module<'t>,
    effects: Effects,
    collectives: Collectives<'m, 't>,
}

impl<'m, 't> Lowering<'m, 't> {
    pub fn new(module: &'m Module<'t>) -> Self {
        Self {
            module,
            effects: Effects::new(module),
            collectives: Collectives::new(module),
        }
    }

    /// The graph of the computation `at`, with an edge for each of the `hazards`. `annotate` sees
    /// each node but the collectives and tuple items.
    pub fn graph(
        &mut self,
        at: usize,
        hazards: Vec<(usize, usize)>,
        annotate: impl Fn(&Instruction<'t>, &mut Node),
    ) -> Result<(Graph, LeftAlone), Error> {
        let body = &self.module.bodies[at];
        let mut left_alone = Vec::new();
        let mut nodes = Vec::with_capacity(body.instructions.len());
        for instruction in &body.instructions {
            let (mut node, obstacle) = self.node(body, instruction, at == self.module.entry);
            if !matches!(node.op, Op::Comm(_) | Op::TupleGetItem(_)) {
                annotate(instruction, &mut node);
            }
            left_alone.extend(obstacle.map(|obstacle| (NodeId::new(nodes.len()), obstacle)));
            nodes.push(node);
        }
        for (earlier, writer) in hazards {
            nodes[writer].after.push(NodeId::new(earlier));
        }

        // A view holds only its first input's memory, so the parts of a result are outputs too.
        let root = &nodes[body.root];
        let parts = root
            .inputs
            .iter()
            .copied()
            .filter(|_| root.op_name() == "tuple");
        let header = Header {
            name: body.name.into(),
            outputs: parts.chain([NodeId::new(body.root)]).collect(),
            ..Header::default()
        };
        let graph = Graph::new(nodes, header).map_err(|error| {
            let faulty = body
                .instructions
                .iter()
                .find(|instruction| error.node.as_deref() == Some(instruction.name));
            self.module.error_in(
                faulty.map_or(body.name, |instruction| instruction.name),
                format!("{:.400}", error.fault.to_string()),
            )
        })?;
        Ok((graph, left_alone))
    }

    fn node(
        &mut self,
        body: &Body<'t>,
        instruction: &Instruction<'t>,
        in_entry: bool,
    ) -> (Node, Option<Obstacle>) {
        let ids = |positions: &[u32]| {
            positions
                .iter()
                .map(|&position| NodeId::new(position as usize))
                .collect()
        };
        let op = match (instruction.opcode, instruction.tuple_index()) {
            ("parameter", _) if in_entry => Op::Parameter,
            ("parameter", _) => Op::Input,
            ("constant", _) => Op::Constant,
            (_, Some(index)) => Op::TupleGetItem(index),
            (opcode, None) => Op::Opaque(opcode.into()),
        };
        let mut node = Node {
            inputs: ids(&instruction.operands),
            after: ids(&instruction.control_predecessors),
            view: matches!(op, Op::Opaque(_)) && instruction.is_view(),
            effect: self.effects.of(instruction),
            ..Node::new(instruction.name, op, instruction.shape.ty.clone())
        };
        let Some(kind) = kind_of(instruction.opcode) else {
            return (node, None);
        };
        let description = self.collectives.describe(body, instruction);
        if description.obstacle != Some(Obstacle::Shape) {
            (node.op, node.attrs) = (Op::Comm(kind), description.attrs);
        }
        // One that keeps its effect is not fused.
        if description.obstacle.is_none() && node.effect == Effect::Random {
            node.effect = Effect::None;
        }
        (node, description.obstacle)
    }
}
