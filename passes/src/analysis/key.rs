//! What must be equal for two collectives to share a bucket.

use crate::id::define_id;
use crate::ir::{CommKind, DType, Graph, Name, Node, Value};
use crate::plan::Property;

define_id! {
    /// One of the distinct [`FusionKey`]s of a graph, numbered by first appearance.
    pub struct KeyId;
}

/// What must be equal for two collectives to share a bucket.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct FusionKey {
    /// The kind of communication.
    pub kind: CommKind,
    /// The element type; none for pushes and pulls, which may mix them.
    pub dtype: Option<DType>,
    /// The attribute `reduce`.
    pub reduce: Name,
    /// The attribute `group`.
    pub group: Name,
    /// The attribute `dim`.
    pub dim: usize,
    /// The shards that an all-gather joins or a reduce-scatter makes; 1 for other kinds.
    pub shards: u64,
    /// The attribute `key`, in which a host states merge rules of its own.
    pub host_key: Option<Name>,
}

impl FusionKey {
    /// The key of one operand of the communication op `node`.
    pub(crate) fn of(graph: &Graph, node: &Node, operand: usize) -> Self {
        let kind = node.comm().expect("only communication has a key");
        let input = graph[node.inputs[operand]]
            .ty
            .as_tensor()
            .expect("verified: operands are tensors");
        let dim = node.attrs.integer("dim").unwrap_or(0) as usize;
        let shards = match (kind, node.member_type(operand).as_tensor()) {
            (CommKind::AllGather | CommKind::ReduceScatter, Some(result)) => {
                let (from, to) = (input.dims()[dim], result.dims()[dim]);
                from.max(to).checked_div(from.min(to)).unwrap_or(1)
            }
            _ => 1,
        };
        let attr = |name| node.attrs.get(name).map(spelling);
        Self {
            kind,
            dtype: (!kind.is_server_op()).then_some(input.dtype()),
            reduce: attr("reduce").unwrap_or(Name::new_static("sum")),
            group: attr("group").unwrap_or(Name::new_static("world")),
            dim,
            shards,
            host_key: attr("key"),
        }
    }

    /// The first property in which the two differ.
    pub(crate) fn difference(&self, other: &Self) -> Option<Property> {
        let properties = [
            (Property::Kind, self.kind == other.kind),
            (Property::Dtype, self.dtype == other.dtype),
            (Property::Reduce, self.reduce == other.reduce),
            (
                Property::Group,
                self.group == other.group && self.shards == other.shards,
            ),
            (Property::Dim, self.dim == other.dim),
            (Property::Key, self.host_key == other.host_key),
        ];
        properties
            .into_iter()
            .find(|&(_, equal)| !equal)
            .map(|(property, _)| property)
    }
}

/// Text stands for itself. Other values are marked, so that the group `1` is not the group `"1"`.
fn spelling(value: &Value) -> Name {
    value
        .as_str()
        .map_or_else(|| smol_str::format_smolstr!("\0{value}"), Name::new)
}
