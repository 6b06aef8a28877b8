//! Writing a graph file, one node a line, so that files can be searched and compared.

use std::io::{self, Write};

use rustc_hash::FxHashMap;
use serde::ser::{Serialize, SerializeMap, Serializer};
use serde_json::value::{RawValue, to_raw_value};

use super::record::{EffectRecord, GraphRecord, NodeRecord, Text, TypeRecord};
use crate::formats::json::VERSION;
use crate::ir::{Graph, Node, NodeId, Op, Type};

/// Small enough to stay in the cache, large enough to make system calls rare.
const CHUNK_BYTES: usize = 1 << 18;

pub(crate) fn stream_graph(graph: &Graph, out: &mut dyn Write) -> io::Result<()> {
    let mut chunk = serde_json::to_vec(&without_nodes(graph))?;
    let ending = chunk.split_off(chunk.len() - "]}".len());
    let mut types = FxHashMap::<&Type, Box<RawValue>>::default();
    for (at, node) in graph.nodes().iter().enumerate() {
        chunk.extend_from_slice(if at == 0 { b"\n" } else { b",\n" });
        let ty = types
            .entry(&node.ty)
            .or_insert_with(|| to_raw_value(&type_record(&node.ty)).expect("types are plain JSON"));
        serde_json::to_writer(&mut chunk, &node_record(graph, node, ty))?;
        if chunk.len() >= CHUNK_BYTES {
            out.write_all(&chunk)?;
            chunk.clear();
        }
    }
    chunk.extend([b"\n", &ending[..], b"\n"].concat());
    out.write_all(&chunk)
}

fn without_nodes(graph: &Graph) -> GraphRecord<'_, [(); 0]> {
    let header = graph.header();
    GraphRecord {
        gradfuse: VERSION.into(),
        name: (!graph.name().is_empty()).then(|| graph.name().into()),
        about: header.about.as_deref().map(Text::from),
        loss: header.loss.map(|id| graph[id].name.as_str().into()),
        outputs: names(graph, &header.outputs).collect(),
        extra: header.extra.clone(),
        nodes: [],
    }
}

fn node_record<'a>(
    graph: &'a Graph,
    node: &'a Node,
    ty: &'a RawValue,
) -> NodeRecord<'a, AttrsOf<'a>> {
    let has_attrs = matches!(node.op, Op::TupleGetItem(_)) || !node.attrs.is_empty();
    NodeRecord {
        name: node.name.as_str().into(),
        op: node.op_name().into(),
        inputs: names(graph, &node.inputs).collect(),
        ty,
        time_us: node.time_us,
        view: node.view,
        effect: EffectRecord::of(node.effect),
        after: names(graph, &node.after).collect(),
        attrs: has_attrs.then_some(AttrsOf(node)),
        extra: node.extra.clone(),
    }
}

fn names<'a>(graph: &'a Graph, ids: &'a [NodeId]) -> impl Iterator<Item = Text<'a>> {
    ids.iter().map(|&id| graph[id].name.as_str().into())
}

fn type_record(ty: &Type) -> TypeRecord {
    match ty {
        Type::Tensor(tensor) => TypeRecord::Tensor(tensor.to_string()),
        Type::Tuple(parts) => TypeRecord::Tuple(parts.iter().map(type_record).collect()),
    }
}

/// A node's attrs as a file holds them: with the index of a `TupleGetItem`.
struct AttrsOf<'a>(&'a Node);

impl Serialize for AttrsOf<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let Op::TupleGetItem(index) = self.0.op else {
            return self.0.attrs.serialize(serializer);
        };
        let mut map = serializer.serialize_map(None)?;
        map.serialize_entry("index", &index)?;
        for (name, value) in self.0.attrs.iter().filter(|(name, _)| *name != "index") {
            map.serialize_entry(name, value)?;
        }
        map.end()
    }
}
