//! Reading a graph file in one pass: each node becomes IR as soon as it is parsed.

use std::collections::hash_map::Entry;
use std::sync::mpsc;
use std::{fmt, mem, thread};

use indexmap::IndexSet;
use rustc_hash::{FxBuildHasher, FxHashMap};
use serde::de::{
    Deserialize, DeserializeSeed, Deserializer, Error as _, MapAccess, SeqAccess, Visitor,
};
use serde_json::value::RawValue;
use serde_json::{Map, Value};

use super::diagnose;
use super::record::{EffectRecord, GraphRecord, NodeRecord, Text, TypeRecord};
use crate::formats::{Error, json};
use crate::ir::{Attrs, Fault, Graph, Header, Node, NodeId, Op, Type, TypeError};

const SHORTEST_NODE: &str = r#"{"name":"a","op":"","type":[]}"#;
/// Enough to make handing them to another thread cheap, and few enough to stay in the cache.
const BATCH_NODES: usize = 512;

/// Parses and verifies the text of a graph file.
///
/// ```
/// let graph = gradfuse::formats::parse_graph(r#"{"gradfuse": 1, "outputs": ["sum"], "nodes": [
///     {"name": "x", "op": "Input", "type": "f32[8]"},
///     {"name": "sum", "op": "AllReduce", "inputs": ["x"], "type": "f32[8]"}]}"#)?;
/// assert_eq!(graph.len(), 2);
/// # Ok::<(), gradfuse::formats::Error>(())
/// ```
pub fn parse_graph(text: &str) -> Result<Graph, Error> {
    json::require_object("graph", text)?;
    let malformed = |error| diagnose::malformed(text, &error);
    let mut reader = NodeReader::sized_for(text);
    let mut json = serde_json::Deserializer::from_str(text);
    let fields = json
        .deserialize_map(Fields(&mut reader))
        .and_then(|fields| json.end().map(|()| fields))
        .map_err(malformed)?;
    let record = GraphRecord::<()>::deserialize(&fields).map_err(malformed)?;
    json::check_version("graph", "gradfuse", Some(&record.gradfuse))?;
    reader.finish()?;
    let find = |field: &str, name: &Text<'_>| {
        reader
            .find(name)
            .ok_or_else(|| Error::new(format_args!("`{field}`: no node is called `{}`", name.0)))
    };
    let header = Header {
        name: record.name.map(|name| name.0.into()).unwrap_or_default(),
        about: record.about.map(|about| about.0.into()),
        loss: record.loss.map(|name| find("loss", &name)).transpose()?,
        outputs: record
            .outputs
            .iter()
            .map(|name| find("outputs", name))
            .collect::<Result<_, _>>()?,
        extra: record.extra,
    };
    let nodes = mem::take(&mut reader.nodes);
    drop(reader);
    Ok(Graph::new(nodes, header)?)
}

/// Hands `nodes` to the reader, which a derived `Deserialize` cannot, and collects the other fields.
struct Fields<'r, 'a>(&'r mut NodeReader<'a>);

impl<'de> Visitor<'de> for Fields<'_, 'de> {
    type Value = Value;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a graph")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Value, A::Error> {
        let mut fields = Map::new();
        while let Some(name) = map.next_key::<String>()? {
            if fields.contains_key(&name) {
                return Err(A::Error::custom(format_args!("duplicate field `{name}`")));
            }
            let value = if name == "nodes" {
                map.next_value_seed(&mut *self.0)?.into()
            } else {
                map.next_value()?
            };
            fields.insert(name, value);
        }
        Ok(fields.into())
    }
}

/// The nodes read so far. Types and attrs repeat, so each spelling is parsed once and then shared.
#[derive(Default)]
struct NodeReader<'a> {
    nodes: Vec<Node>,
    names: IndexSet<Text<'a>, FxBuildHasher>,
    types: FxHashMap<&'a str, Type>,
    attrs: FxHashMap<&'a str, Attrs>,
    /// Edges to names that had not been seen yet, by the place of the node they start from.
    forward_edges: Vec<(usize, Text<'a>)>,
    fault: Option<Error>,
}

impl<'a> NodeReader<'a> {
    /// Counting the nodes first is much cheaper than growing the tables.
    fn sized_for(text: &str) -> Self {
        let count = memchr::memmem::find_iter(text.as_bytes(), r#""op""#)
            .count()
            .min(text.len() / SHORTEST_NODE.len());
        Self {
            nodes: Vec::with_capacity(count),
            names: IndexSet::with_capacity_and_hasher(count, FxBuildHasher),
            ..Self::default()
        }
    }

    fn push(&mut self, record: NodeRecord<'a, &'a RawValue>) -> Result<(), Error> {
        let name = &*record.name.0;
        if name.is_empty() {
            return Err(Error::new(format_args!(
                "`nodes[{}]`: {}",
                self.nodes.len(),
                Fault::EmptyName
            )));
        }
        let ty = interned(&mut self.types, record.ty, parse_type)
            .map_err(|cause| Error::at_node(name, cause))?;
        let mut node = Node::new(name, Op::from_name(&record.op.0), ty);
        if let Some(attrs) = record.attrs {
            node.attrs = interned(&mut self.attrs, attrs, parse_attrs)
                .map_err(|cause| Error::at_node(name, cause))?;
        }
        if let Op::TupleGetItem(index) = &mut node.op {
            *index = take_index(&mut node.attrs).map_err(|fault| Error::at_node(name, fault))?;
        }
        node.inputs.extend(
            record
                .inputs
                .into_iter()
                .filter_map(|name| self.edge_to(name)),
        );
        node.after.extend(
            record
                .after
                .into_iter()
                .filter_map(|name| self.edge_to(name)),
        );
        node.time_us = record.time_us;
        node.view = record.view;
        node.effect = record.effect.map(EffectRecord::effect).unwrap_or_default();
        node.extra = record.extra;
        if !self.names.insert(record.name) {
            return Err(Error::at_node(&node.name, Fault::RepeatedName));
        }
        self.nodes.push(node);
        Ok(())
    }

    fn find(&self, name: &Text<'_>) -> Option<NodeId> {
        self.names.get_index_of(name).map(NodeId::new)
    }

    fn edge_to(&mut self, name: Text<'a>) -> Option<NodeId> {
        let found = self.find(&name);
        if found.is_none() {
            self.forward_edges.push((self.nodes.len(), name));
        }
        found
    }

    /// Reports the first fault, if there was one.
    fn finish(&mut self) -> Result<(), Error> {
        if let Some(fault) = self.fault.take() {
            return Err(fault);
        }
        for (at, name) in &self.forward_edges {
            let unknown = || {
                Error::at_node(
                    &self.nodes[*at].name,
                    format_args!("it needs `{}`, but no node has that name", name.0),
                )
            };
            let later = self.find(name).ok_or_else(unknown)?;
            self.nodes[*at].after.push(later);
        }
        match self.forward_edges.first() {
            Some((at, name)) => Err(diagnose::out_of_order(&self.nodes, *at, &name.0)),
            None => Ok(()),
        }
    }
}

impl<'de> DeserializeSeed<'de> for &mut NodeReader<'de> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<(), D::Error> {
        deserializer.deserialize_seq(self)
    }
}

impl<'de> Visitor<'de> for &mut NodeReader<'de> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a list of nodes")
    }

    /// Another thread makes the IR meanwhile. A fault there does not stop the parsing: an unknown
    /// version, which may come last, is the better explanation.
    fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<(), A::Error> {
        thread::scope(|scope| {
            let (parsed, batches) = mpsc::sync_channel::<Vec<_>>(4);
            scope.spawn(move || {
                let mut records = batches.into_iter().flatten();
                self.fault = records.try_for_each(|record| self.push(record)).err();
            });
            let mut batch = Vec::with_capacity(BATCH_NODES);
            while let Some(record) = list.next_element()? {
                batch.push(record);
                if batch.len() == BATCH_NODES {
                    parsed
                        .send(mem::replace(&mut batch, Vec::with_capacity(BATCH_NODES)))
                        .ok();
                }
            }
            parsed.send(batch).ok();
            Ok(())
        })
    }
}

fn interned<'a, T: Clone>(
    known: &mut FxHashMap<&'a str, T>,
    json: &'a RawValue,
    parse: impl FnOnce(&str) -> Result<T, String>,
) -> Result<T, String> {
    Ok(match known.entry(json.get()) {
        Entry::Occupied(entry) => entry.get().clone(),
        Entry::Vacant(entry) => entry.insert(parse(json.get())?).clone(),
    })
}

fn parse_type(text: &str) -> Result<Type, String> {
    fn convert(record: &TypeRecord) -> Result<Type, TypeError> {
        match record {
            TypeRecord::Tensor(text) => text.parse(),
            TypeRecord::Tuple(parts) => parts
                .iter()
                .map(convert)
                .collect::<Result<_, _>>()
                .map(Type::Tuple),
        }
    }
    let record =
        serde_json::from_str(text).map_err(|error| format!("`type`: {}", json::cause(&error)))?;
    convert(&record).map_err(|error| error.to_string())
}

fn parse_attrs(text: &str) -> Result<Attrs, String> {
    serde_json::from_str(text).map_err(|error| format!("`attrs`: {}", json::cause(&error)))
}

/// A file holds a `TupleGetItem`'s index among its attrs; the IR holds it in the op.
pub(crate) fn take_index(attrs: &mut Attrs) -> Result<u32, Fault> {
    let index = attrs
        .integer("index")
        .and_then(|index| index.try_into().ok());
    *attrs = attrs
        .iter()
        .filter(|(name, _)| *name != "index")
        .map(|(name, value)| (name.clone(), value.clone()))
        .collect();
    index.ok_or(Fault::BadAttr {
        name: "index",
        expected: "the number of an element of the tuple, from 0",
    })
}
