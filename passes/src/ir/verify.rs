//! The verifier. Every later pass relies on what it checks.

use std::fmt;

use rustc_hash::FxHashSet;

use super::{CommKind, Header, Name, Node, NodeId, Op, TensorType, Type, TypeError};

/// With every tensor of a graph summing to less, no sum of sizes in a pass can overflow.
const MAX_TOTAL_BYTES: u64 = 1 << 59;
const MAX_TIME_US: f64 = 1e15;
/// Reading a tuple whole costs a pass as much as reading each of its elements.
const MAX_ELEMENTS_READ: usize = 1 << 24;

/// A fault in a graph, and the node that has it.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub struct VerifyError {
    /// The node's name; none if the fault is in the outputs or the loss.
    pub node: Option<Name>,
    /// What is wrong.
    pub fault: Fault,
}

impl fmt::Display for VerifyError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.node {
            Some(name) => write!(f, "node `{}`: {}", name.escape_debug(), self.fault),
            None => write!(f, "outputs or loss: {}", self.fault),
        }
    }
}

/// What the verifier checks.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[non_exhaustive]
pub enum Fault {
    /// Every node has a name.
    #[error("its name is empty")]
    EmptyName,
    /// Names are unique.
    #[error("the name is used twice")]
    RepeatedName,
    /// Edges lead to nodes of the graph.
    #[error("there is no node number {}", .0.index())]
    UnknownNode(NodeId),
    /// Edges lead backwards, so there are no cycles.
    #[error("it needs `{}`, which does not stand before it", .0.escape_debug())]
    NotEarlier(Name),
    /// Ops that gradfuse knows have the inputs they need.
    #[error("it takes {expected}, but has {found}")]
    InputCount {
        /// What the op takes.
        expected: &'static str,
        /// How many inputs it has.
        found: usize,
    },
    /// A `TupleGetItem` names an element of a tuple.
    #[error("index {index} is out of range for its input of type {of}")]
    IndexOutOfRange {
        /// The index asked for.
        index: u32,
        /// The input's type.
        of: Type,
    },
    /// The type of a collective or a `TupleGetItem` follows from its input's.
    #[error("its type {found} does not fit its input's type {input}")]
    TypeMismatch {
        /// The type that the node declares.
        found: Type,
        /// The type of the input, or of the tuple's element.
        input: Type,
    },
    /// Attributes that gradfuse reads have the right form.
    #[error("attribute `{name}` must be {expected}")]
    BadAttr {
        /// The attribute's name.
        name: &'static str,
        /// What it must be.
        expected: &'static str,
    },
    /// Times are neither negative nor absurd.
    #[error("time_us is {0}, but must lie between 0 and {MAX_TIME_US:e}")]
    BadTime(f64),
    /// All sizes together stay far below 64 bits.
    #[error("its size takes the graph's tensors past 2^59 bytes, where sums would overflow")]
    TooLarge,
    /// Whole tuples are not read an absurd number of times.
    #[error(
        "the tuples that are read whole, up to here, have over {MAX_ELEMENTS_READ} elements in all; read single elements with `TupleGetItem`"
    )]
    TooManyTupleReads,
    /// Types given to a builder as text are valid.
    #[error(transparent)]
    BadType(#[from] TypeError),
}

pub(super) fn verify(nodes: &[Node], header: &Header) -> Result<(), VerifyError> {
    let mut names = FxHashSet::with_capacity_and_hasher(nodes.len(), Default::default());
    let (mut total_bytes, mut elements_read) = (0u64, 0);
    let mut read_whole = |values: &[NodeId]| {
        let tuples = values
            .iter()
            .filter_map(|id| nodes[id.index()].ty.as_tuple());
        elements_read += tuples.map(<[_]>::len).sum::<usize>();
        require(elements_read <= MAX_ELEMENTS_READ, || {
            Fault::TooManyTupleReads
        })
    };
    for (at, node) in nodes.iter().enumerate() {
        let mut check = || {
            require(!node.name.is_empty(), || Fault::EmptyName)?;
            require(names.insert(node.name.as_str()), || Fault::RepeatedName)?;
            edges(nodes, at)?;
            if !matches!(node.op, Op::TupleGetItem(_)) {
                read_whole(&node.inputs)?;
            }
            let time = node.time_us.unwrap_or(0.0);
            require((0.0..=MAX_TIME_US).contains(&time), || Fault::BadTime(time))?;
            total_bytes = total_bytes.saturating_add(bytes_handled(nodes, node));
            require(total_bytes <= MAX_TOTAL_BYTES, || Fault::TooLarge)?;
            op(nodes, node)
        };
        check().map_err(|fault| VerifyError {
            node: Some(node.name.clone()),
            fault,
        })?;
    }
    let mut ends = header.outputs.iter().chain(&header.loss);
    let checked = match ends.find(|id| id.index() >= nodes.len()) {
        Some(&id) => Err(Fault::UnknownNode(id)),
        None => read_whole(&header.outputs),
    };
    checked.map_err(|fault| VerifyError { node: None, fault })
}

fn require(holds: bool, fault: impl FnOnce() -> Fault) -> Result<(), Fault> {
    if holds { Ok(()) } else { Err(fault()) }
}

fn edges(nodes: &[Node], at: usize) -> Result<(), Fault> {
    let Some(id) = nodes[at].predecessors().find(|id| id.index() >= at) else {
        return Ok(());
    };
    Err(nodes
        .get(id.index())
        .map_or(Fault::UnknownNode(id), |late| {
            Fault::NotEarlier(late.name.clone())
        }))
}

/// The same for a graph and for any fusion of it, so that a rewrite never crosses the limit.
fn bytes_handled(nodes: &[Node], node: &Node) -> u64 {
    match node.op {
        Op::TupleGetItem(_) => 0,
        Op::Comm(_) => {
            let inputs = node
                .inputs
                .iter()
                .map(|input| nodes[input.index()].ty.bytes());
            inputs.fold(node.ty.bytes(), u64::saturating_add)
        }
        _ => node.ty.bytes(),
    }
}

fn op(nodes: &[Node], node: &Node) -> Result<(), Fault> {
    let found = node.inputs.len();
    let takes = |holds, expected| require(holds, || Fault::InputCount { expected, found });
    let input = |operand: usize| &nodes[node.inputs[operand].index()].ty;
    takes(!node.view || found > 0, "an input, being a view")?;
    match node.op {
        Op::Parameter | Op::Input => takes(found == 0, "no inputs"),
        Op::Mirror => takes(found == 1, "one input"),
        Op::TupleGetItem(index) => {
            takes(found == 1, "one input")?;
            let element = input(0)
                .as_tuple()
                .and_then(|parts| parts.get(index as usize));
            let element = element.ok_or_else(|| Fault::IndexOutOfRange {
                index,
                of: input(0).clone(),
            })?;
            require(*element == node.ty, || mismatch(&node.ty, element))
        }
        Op::Comm(kind) => {
            let members = if node.is_fused() {
                node.ty.parts().len()
            } else {
                1
            };
            takes(found == members, "one input for each result in its type")?;
            let dim = dim_of(node)?;
            (0..found).try_for_each(|operand| {
                let (input, result) = (input(operand), node.member_type(operand));
                require(fits(kind, dim, input, result), || mismatch(result, input))
            })
        }
        Op::Constant | Op::Opaque(_) => Ok(()),
    }
}

fn mismatch(found: &Type, input: &Type) -> Fault {
    Fault::TypeMismatch {
        found: found.clone(),
        input: input.clone(),
    }
}

fn dim_of(node: &Node) -> Result<u64, Fault> {
    let dim = node.attrs.get("dim").map_or(Some(0), |dim| dim.as_u64());
    dim.ok_or(Fault::BadAttr {
        name: "dim",
        expected: "a whole number, 0 or more",
    })
}

fn fits(kind: CommKind, dim: u64, input: &Type, result: &Type) -> bool {
    match (kind, input.as_tensor(), result.as_tensor()) {
        (CommKind::AllReduce, Some(input), Some(result)) => input == result,
        (CommKind::AllGather, Some(shard), Some(whole))
        | (CommKind::ReduceScatter, Some(whole), Some(shard)) => is_shard(shard, whole, dim),
        (CommKind::PullWeight | CommKind::PushWeight, Some(_), _) => {
            input == result || *result == Type::unit()
        }
        _ => false,
    }
}

/// Whether `whole` is a whole number of copies of `shard`, joined along `dim`.
fn is_shard(shard: &TensorType, whole: &TensorType, dim: u64) -> bool {
    let mut dims = (0..).zip(shard.dims().iter().zip(whole.dims()));
    shard.dtype() == whole.dtype()
        && shard.dims().len() == whole.dims().len()
        && dim < whole.dims().len() as u64
        && dims.all(|(at, (&part, &all))| {
            part == all || (at == dim && all > part && all.is_multiple_of(part))
        })
}
