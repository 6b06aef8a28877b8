//! The verified graph.

use std::ops::Index;
use std::sync::OnceLock;

use rustc_hash::FxHashMap;

use super::verify::verify;
use super::{Attrs, Digest, Fingerprint, Name, Node, NodeId, Op, ParamId, VerifyError};
use crate::id::Lists;

/// What a graph holds besides its nodes.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Header {
    /// The graph's name.
    pub name: Name,
    /// Free text.
    pub about: Option<String>,
    /// The head of the forward graph.
    pub loss: Option<NodeId>,
    /// The results of the step.
    pub outputs: Vec<NodeId>,
    /// Fields of a graph file that gradfuse does not know, and writes back unchanged.
    pub extra: Attrs,
}

/// One training step: verified nodes in execution order. Make one with a
/// [`GraphBuilder`](super::GraphBuilder), or from parts with [`Graph::new`].
#[derive(Clone, Debug)]
pub struct Graph {
    nodes: Vec<Node>,
    header: Header,
    users: OnceLock<Lists<NodeId>>,
    by_name: OnceLock<FxHashMap<Name, NodeId>>,
    fingerprint: OnceLock<Fingerprint>,
}

impl Graph {
    /// Verifies `nodes`, which are in execution order. [`Fault`](super::Fault) lists the checks.
    pub fn new(nodes: Vec<Node>, header: Header) -> Result<Self, VerifyError> {
        verify(&nodes, &header)?;
        Ok(Self {
            nodes,
            header,
            users: OnceLock::new(),
            by_name: OnceLock::new(),
            fingerprint: OnceLock::new(),
        })
    }

    /// Takes the graph apart, to make a changed one.
    pub fn into_parts(self) -> (Vec<Node>, Header) {
        (self.nodes, self.header)
    }

    /// The nodes in execution order.
    pub fn nodes(&self) -> &[Node] {
        &self.nodes
    }

    /// The nodes in execution order, with their ids.
    pub fn iter(&self) -> impl DoubleEndedIterator<Item = (NodeId, &Node)> + ExactSizeIterator {
        self.nodes
            .iter()
            .enumerate()
            .map(|(index, node)| (NodeId::new(index), node))
    }

    /// The number of nodes.
    pub fn len(&self) -> usize {
        self.nodes.len()
    }

    /// Whether there are no nodes.
    pub fn is_empty(&self) -> bool {
        self.nodes.is_empty()
    }

    /// The name, outputs and loss.
    pub fn header(&self) -> &Header {
        &self.header
    }

    /// The graph's name.
    pub fn name(&self) -> &str {
        &self.header.name
    }

    /// The results of the step.
    pub fn outputs(&self) -> &[NodeId] {
        &self.header.outputs
    }

    /// The head of the forward graph.
    pub fn loss(&self) -> Option<NodeId> {
        self.header.loss
    }

    /// The trainable parameters, in order.
    pub fn parameters(&self) -> impl Iterator<Item = ParamId> + '_ {
        self.iter().filter_map(|(id, _)| self.as_parameter(id))
    }

    /// `id` as a parameter, if it is one.
    pub fn as_parameter(&self, id: NodeId) -> Option<ParamId> {
        (self[id].op == Op::Parameter).then_some(ParamId(id))
    }

    /// The node with this name.
    pub fn find(&self, name: &str) -> Option<NodeId> {
        let index = || {
            self.iter()
                .map(|(id, node)| (node.name.clone(), id))
                .collect()
        };
        self.by_name.get_or_init(index).get(name).copied()
    }

    /// The nodes that read `id`, in order, once for each time they read it.
    pub fn users(&self, id: NodeId) -> &[NodeId] {
        let index = || {
            let reads = self.iter().flat_map(|(user, node)| {
                node.inputs
                    .iter()
                    .map(move |input| (input.index() as u32, user))
            });
            Lists::from_pairs(self.len(), &reads.collect::<Vec<_>>())
        };
        &self.users.get_or_init(index)[id.index()]
    }

    /// A digest of the graph's structure: names, ops, types, edges, flags and the attributes of
    /// communication. Op times are left out, so ranks that measured different ones still agree.
    pub fn fingerprint(&self) -> Fingerprint {
        *self.fingerprint.get_or_init(|| {
            let mut digest = Digest::default();
            for node in &self.nodes {
                digest.node(node);
            }
            digest.ids(self.outputs());
            digest.ids(self.loss().as_slice());
            digest.finish()
        })
    }
}

impl PartialEq for Graph {
    fn eq(&self, other: &Self) -> bool {
        self.header == other.header && self.nodes == other.nodes
    }
}

impl Index<NodeId> for Graph {
    type Output = Node;

    #[inline]
    fn index(&self, id: NodeId) -> &Node {
        &self.nodes[id.index()]
    }
}

impl Index<ParamId> for Graph {
    type Output = Node;

    fn index(&self, id: ParamId) -> &Node {
        &self[id.node()]
    }
}
