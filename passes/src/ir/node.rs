//! Nodes, their ops and their ids.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use super::{Attrs, Type, Value};
use crate::id::define_id;

/// The name of a node, an op or an attribute. Clones are cheap.
pub type Name = smol_str::SmolStr;

define_id! {
    /// A node's place in the execution order of its graph.
    pub struct NodeId;
}

/// The id of a node that is known to be a trainable parameter.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ParamId(pub(super) NodeId);

impl ParamId {
    /// The parameter's node.
    pub fn node(self) -> NodeId {
        self.0
    }
}

impl From<ParamId> for NodeId {
    fn from(parameter: ParamId) -> Self {
        parameter.0
    }
}

/// The kinds of communication that gradfuse fuses.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema,
)]
pub enum CommKind {
    /// Every rank gets the reduction of all ranks' tensors.
    AllReduce,
    /// Every rank gets all ranks' shards, joined along `dim`.
    AllGather,
    /// Every rank gets its own slice, along `dim`, of the reduction.
    ReduceScatter,
    /// A worker fetches a weight from the parameter server.
    PullWeight,
    /// A worker sends a weight to the parameter server.
    PushWeight,
}

impl CommKind {
    /// The op's name in a graph file.
    pub fn name(self) -> &'static str {
        match self {
            Self::AllReduce => "AllReduce",
            Self::AllGather => "AllGather",
            Self::ReduceScatter => "ReduceScatter",
            Self::PullWeight => "PullWeight",
            Self::PushWeight => "PushWeight",
        }
    }

    /// Whether the other end is a parameter server rather than the ranks of a group.
    pub fn is_server_op(self) -> bool {
        matches!(self, Self::PullWeight | Self::PushWeight)
    }
}

/// What a node does.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Op {
    /// A trainable weight.
    Parameter,
    /// Any other value that is given to the step.
    Input,
    /// A value fixed at compile time.
    Constant,
    /// One element of a tuple.
    TupleGetItem(u32),
    /// MindSpore's identity behind a replicated parameter, whose gradient is an all-reduce.
    Mirror,
    /// Communication. The fused form has a tuple type, with one element per input.
    Comm(CommKind),
    /// Compute that gradfuse carries through without knowing its meaning.
    Opaque(Name),
}

impl Op {
    /// The op with this name in a graph file. A `TupleGetItem` gets index 0.
    pub fn from_name(name: &str) -> Self {
        match name {
            "Parameter" => Self::Parameter,
            "Input" => Self::Input,
            "Constant" => Self::Constant,
            "TupleGetItem" => Self::TupleGetItem(0),
            "Mirror" => Self::Mirror,
            "AllReduce" => Self::Comm(CommKind::AllReduce),
            "AllGather" => Self::Comm(CommKind::AllGather),
            "ReduceScatter" => Self::Comm(CommKind::ReduceScatter),
            "PullWeight" | "FusedPullWeight" => Self::Comm(CommKind::PullWeight),
            "PushWeight" | "FusedPushWeight" => Self::Comm(CommKind::PushWeight),
            other => Self::Opaque(other.into()),
        }
    }
}

/// What a node does besides making its result.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Effect {
    /// Nothing.
    #[default]
    None,
    /// It draws random numbers, so it keeps its order among the ops with effects.
    Random,
    /// It mutates or communicates in unknown ways: nothing crosses it.
    Barrier,
}

/// A parameter, an input or a CNode (an op applied to the results of earlier nodes).
///
/// Collectives merge only if they agree in kind, dtype and the attrs `reduce` (default `sum`),
/// `group` (default `world`), `dim` (default 0) and `key`, which is free for a host's own rules.
#[derive(Clone, Debug, PartialEq)]
pub struct Node {
    /// Unique within the graph.
    pub name: Name,
    /// What the node does.
    pub op: Op,
    /// The type of its result.
    pub ty: Type,
    /// The earlier nodes whose results it reads.
    pub inputs: SmallVec<[NodeId; 4]>,
    /// Earlier nodes that it must follow, though it reads nothing from them.
    pub after: SmallVec<[NodeId; 4]>,
    /// Its time on the device. If no node has one, all are estimated; otherwise absent is zero.
    pub time_us: Option<f64>,
    /// The result shares the memory of the first input.
    pub view: bool,
    /// What it does besides making its result.
    pub effect: Effect,
    /// Its attributes. The index of a `TupleGetItem` is part of [`Op`], not of these.
    pub attrs: Attrs,
    /// Fields of a graph file that gradfuse does not know, and writes back unchanged.
    pub extra: Attrs,
}

impl Node {
    /// A node with no inputs, time, flags or attributes.
    pub fn new(name: impl Into<Name>, op: Op, ty: Type) -> Self {
        Self {
            name: name.into(),
            op,
            ty,
            inputs: SmallVec::new(),
            after: SmallVec::new(),
            time_us: None,
            view: false,
            effect: Effect::None,
            attrs: Attrs::default(),
            extra: Attrs::default(),
        }
    }

    /// The op's name in a graph file.
    pub fn op_name(&self) -> &str {
        match &self.op {
            Op::Parameter => "Parameter",
            Op::Input => "Input",
            Op::Constant => "Constant",
            Op::TupleGetItem(_) => "TupleGetItem",
            Op::Mirror => "Mirror",
            Op::Comm(CommKind::PullWeight) if self.is_fused() => "FusedPullWeight",
            Op::Comm(CommKind::PushWeight) if self.is_fused() => "FusedPushWeight",
            Op::Comm(kind) => kind.name(),
            Op::Opaque(name) => name,
        }
    }

    /// The kind of communication, if this node is one.
    pub fn comm(&self) -> Option<CommKind> {
        match self.op {
            Op::Comm(kind) => Some(kind),
            _ => None,
        }
    }

    /// Whether this is communication in its fused form.
    pub fn is_fused(&self) -> bool {
        self.comm().is_some() && self.ty.as_tuple().is_some_and(|parts| !parts.is_empty())
    }

    /// The result type that belongs to one operand of a communication op, fused or not.
    pub fn member_type(&self, operand: usize) -> &Type {
        if self.is_fused() {
            &self.ty.parts()[operand]
        } else {
            &self.ty
        }
    }

    /// An attribute of one operand of a communication op, fused or not.
    ///
    /// A fused op keeps what its members do not share in `members`, a list of attribute maps;
    /// a fused push or pull keeps `name` and `index` in the lists `names` and `indices`.
    pub fn member_attr(&self, operand: usize, name: &str) -> Option<&Value> {
        if !self.is_fused() {
            return self.attrs.get(name);
        }
        let listed = |list| {
            self.attrs
                .get(list)?
                .get(operand)
                .filter(|value| !value.is_null())
        };
        let own = match name {
            "name" => listed("names"),
            "index" => listed("indices"),
            _ => None,
        };
        own.or_else(|| listed("members")?.get(name))
            .or_else(|| self.attrs.get(name))
    }

    /// Every node that must stand before this one: its inputs, then its ordering edges.
    pub fn predecessors(&self) -> impl Iterator<Item = NodeId> + '_ {
        self.inputs.iter().chain(&self.after).copied()
    }
}
