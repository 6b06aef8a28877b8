//! Numbers the values of a graph by what they compute.

use indexmap::IndexSet;
use rustc_hash::{FxBuildHasher, FxHashMap};

use super::signature::Signature;
use crate::ir::{CommKind, Effect, Graph, Name, Node, NodeId, Op, Value};

/// What a node's result stands for. Equal numbers are equal values, in either graph.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Number {
    /// The result of this plain op of the original. Plain is all but communication and its items.
    Plain(NodeId),
    /// One result of communication.
    Result(u32),
    /// All the results of a fused op.
    Tuple(u32),
}

/// The numbers that the two graphs share.
#[derive(Default)]
pub(super) struct Numbering<'g> {
    results: IndexSet<Signature<'g>, FxBuildHasher>,
    tuples: IndexSet<Vec<usize>, FxBuildHasher>,
}

impl<'g> Numbering<'g> {
    pub fn results(&self) -> usize {
        self.results.len()
    }

    pub fn signature(&self, made: Made) -> &Signature<'g> {
        &self.results[made.result]
    }

    /// The results of communication that `number` consists of.
    pub fn parts(&self, number: Number) -> Vec<usize> {
        match number {
            Number::Plain(_) => Vec::new(),
            Number::Result(result) => vec![result as usize],
            Number::Tuple(tuple) => self.tuples[tuple as usize].clone(),
        }
    }
}

/// One operand of one communication op, and the result that it yields.
#[derive(Clone, Copy)]
pub(super) struct Made {
    pub node: NodeId,
    pub operand: usize,
    pub result: usize,
}

/// The numbers of one graph, read node by node.
pub(super) struct Meaning<'g> {
    pub graph: &'g Graph,
    pub made: Vec<Made>,
    /// The ops with effects, in order.
    pub effects: Vec<NodeId>,
    /// The ops with `after` edges.
    pub ordered: Vec<NodeId>,
    barriers: Vec<NodeId>,
    numbers: Vec<Number>,
    /// An era is the number of barriers passed.
    eras: Vec<u32>,
    /// How often each weight has been pushed.
    pushes: FxHashMap<&'g str, u32>,
    tuples_known: usize,
}

impl<'g> Meaning<'g> {
    pub fn empty(graph: &'g Graph) -> Self {
        Self {
            graph,
            made: Vec::new(),
            effects: Vec::new(),
            ordered: Vec::new(),
            barriers: Vec::new(),
            numbers: Vec::with_capacity(graph.len()),
            eras: Vec::with_capacity(graph.len()),
            pushes: FxHashMap::default(),
            tuples_known: 0,
        }
    }

    /// Reads the original, whose plain ops stand for themselves.
    pub fn of(graph: &'g Graph, numbering: &mut Numbering<'g>) -> Self {
        let mut meaning = Self::empty(graph);
        for (id, node) in graph.iter() {
            if meaning.is_plain(node) {
                meaning.read_plain(id, id);
            } else {
                meaning.read_communication(id, numbering);
            }
        }
        meaning.tuples_known = numbering.tuples.len();
        meaning
    }

    pub fn is_plain(&self, node: &Node) -> bool {
        match node.op {
            Op::Comm(_) => false,
            Op::TupleGetItem(_) => !matches!(self.value(node.inputs[0]), Number::Tuple(_)),
            _ => true,
        }
    }

    pub fn read_plain(&mut self, id: NodeId, original: NodeId) {
        self.advance(id, Number::Plain(original));
    }

    /// Reads a communication op, or an item of a fused one.
    pub fn read_communication(&mut self, id: NodeId, numbering: &mut Numbering<'g>) {
        let node = &self.graph[id];
        let number = match (&node.op, self.value(node.inputs[0])) {
            (&Op::TupleGetItem(index), Number::Tuple(tuple)) => {
                Number::Result(numbering.tuples[tuple as usize][index as usize] as u32)
            }
            _ if node.is_fused() => {
                let results = (0..node.inputs.len())
                    .map(|operand| self.read_member(id, operand, numbering))
                    .collect();
                Number::Tuple(numbering.tuples.insert_full(results).0 as u32)
            }
            _ => Number::Result(self.read_member(id, 0, numbering) as u32),
        };
        self.advance(id, number);
    }

    fn read_member(&mut self, id: NodeId, operand: usize, numbering: &mut Numbering<'g>) -> usize {
        let node = &self.graph[id];
        let mut signature =
            Signature::of(node, operand, self.value(node.inputs[operand]), self.era());
        if node.comm().is_some_and(CommKind::is_server_op) {
            let pushes = self.pushes.entry(self.weight_of(id, operand)).or_default();
            signature.pushes_before = *pushes;
            *pushes += u32::from(node.comm() == Some(CommKind::PushWeight));
        }
        let (result, _) = numbering.results.insert_full(signature);
        self.made.push(Made {
            node: id,
            operand,
            result,
        });
        result
    }

    /// The weight that a push or pull is about: its `name`, or else its operand.
    pub fn weight_of(&self, id: NodeId, operand: usize) -> &'g str {
        let node = &self.graph[id];
        let name = node.member_attr(operand, "name").and_then(Value::as_str);
        name.unwrap_or(&self.graph[node.inputs[operand]].name)
    }

    fn advance(&mut self, id: NodeId, number: Number) {
        self.numbers.push(number);
        self.eras.push(self.era());
        let node = &self.graph[id];
        if !node.after.is_empty() {
            self.ordered.push(id);
        }
        if node.effect != Effect::None {
            self.effects.push(id);
        }
        if node.effect == Effect::Barrier {
            self.barriers.push(id);
        }
    }

    pub fn value(&self, id: NodeId) -> Number {
        self.numbers[id.index()]
    }

    /// Whether `number` is the tuple of a fused op of the original.
    pub fn has_tuple(&self, number: Number) -> bool {
        matches!(number, Number::Tuple(tuple) if (tuple as usize) < self.tuples_known)
    }

    pub fn plain_ops(&self) -> impl Iterator<Item = NodeId> + '_ {
        self.numbers.iter().filter_map(|number| match *number {
            Number::Plain(id) => Some(id),
            _ => None,
        })
    }

    /// The era of the next node to be read.
    pub fn era(&self) -> u32 {
        self.barriers.len() as u32
    }

    pub fn era_of(&self, id: NodeId) -> u32 {
        self.eras[id.index()]
    }

    /// A barrier that separates two different eras.
    pub fn barrier_between(&self, one: u32, other: u32) -> Name {
        self.graph[self.barriers[one.min(other) as usize]]
            .name
            .clone()
    }

    /// The op and its operand.
    pub fn names_of(&self, made: Made) -> (Name, Name) {
        let node = &self.graph[made.node];
        (
            node.name.clone(),
            self.graph[node.inputs[made.operand]].name.clone(),
        )
    }

    /// The op that does the work behind `id`: an item's fused op, or else the node itself.
    pub fn site_of(&self, id: NodeId) -> NodeId {
        let node = &self.graph[id];
        if node.comm().is_none() && !self.is_plain(node) {
            node.inputs[0]
        } else {
            id
        }
    }
}
