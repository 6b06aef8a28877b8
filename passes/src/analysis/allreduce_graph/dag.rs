//! The nodes and edges, and the longest paths through them.

use std::sync::OnceLock;

use indexmap::IndexSet;
use itertools::Itertools;
use petgraph::Direction::{Incoming, Outgoing};
use petgraph::algo::{has_path_connecting, toposort};
use petgraph::graph::{DiGraph, NodeIndex};
use petgraph::visit::EdgeRef;
use rustc_hash::{FxBuildHasher, FxHashMap, FxHashSet};

use crate::id::define_id;
use crate::ir::NodeId;

define_id! {
    /// A node of an [`AllreduceGraph`](super::AllreduceGraph).
    pub struct AllreduceId;
}

/// An op of the step, and the parameters whose gradients its backward op yields.
#[derive(Clone, Debug, Default)]
pub struct AllreduceNode {
    op: Option<NodeId>,
    parameters: IndexSet<NodeId, FxBuildHasher>,
}

impl AllreduceNode {
    /// The op; none for the head.
    pub fn op(&self) -> Option<NodeId> {
        self.op
    }

    /// The parameters, in the order they were added.
    pub fn parameters(&self) -> impl ExactSizeIterator<Item = NodeId> + '_ {
        self.parameters.iter().copied()
    }
}

/// Why an edge was not added.
#[derive(Clone, Copy, Debug, PartialEq, thiserror::Error)]
#[non_exhaustive]
pub enum EdgeError {
    /// Both ends are nodes of this graph.
    #[error("there is no node number {}", .0.index())]
    UnknownNode(AllreduceId),
    /// Work is never negative.
    #[error("the distance is {0}, but must be finite and 0 or more")]
    BadDistance(f64),
    /// The backward pass starts at the head and never returns to a node.
    #[error("the edge would lead back to the head or close a cycle")]
    Cycle,
}

#[derive(Clone, Debug)]
pub(super) struct Dag {
    graph: DiGraph<AllreduceNode, f64>,
    by_op: FxHashMap<NodeId, AllreduceId>,
    /// Forgotten whenever a node or an edge is added.
    ranking: OnceLock<Ranking>,
}

#[derive(Clone, Debug)]
pub(super) struct Ranking {
    pub depths: Vec<f64>,
    pub deepest_first: Vec<AllreduceId>,
}

fn index(id: AllreduceId) -> NodeIndex {
    NodeIndex::new(id.index())
}

fn id(index: NodeIndex) -> AllreduceId {
    AllreduceId::new(index.index())
}

impl Default for Dag {
    fn default() -> Self {
        let mut graph = DiGraph::new();
        graph.add_node(AllreduceNode::default());
        Self {
            graph,
            by_op: FxHashMap::default(),
            ranking: OnceLock::new(),
        }
    }
}

impl Dag {
    pub fn head() -> AllreduceId {
        AllreduceId::new(0)
    }

    pub fn node_of(&self, op: NodeId) -> Option<AllreduceId> {
        self.by_op.get(&op).copied()
    }

    pub fn node(&self, id: AllreduceId) -> &AllreduceNode {
        &self.graph[index(id)]
    }

    pub fn edges(&self) -> impl ExactSizeIterator<Item = (AllreduceId, AllreduceId, f64)> + '_ {
        self.graph
            .raw_edges()
            .iter()
            .map(|edge| (id(edge.source()), id(edge.target()), edge.weight))
    }

    pub fn add_node(
        &mut self,
        op: NodeId,
        parameters: impl IntoIterator<Item = NodeId>,
    ) -> AllreduceId {
        self.ranking.take();
        let new = || {
            id(self.graph.add_node(AllreduceNode {
                op: Some(op),
                ..AllreduceNode::default()
            }))
        };
        let node = *self.by_op.entry(op).or_insert_with(new);
        self.graph[index(node)].parameters.extend(parameters);
        node
    }

    pub fn add_edge(
        &mut self,
        from: AllreduceId,
        to: AllreduceId,
        distance: f64,
    ) -> Result<(), EdgeError> {
        if let Some(end) = [from, to]
            .into_iter()
            .find(|end| end.index() >= self.graph.node_count())
        {
            return Err(EdgeError::UnknownNode(end));
        }
        if !(0.0..f64::INFINITY).contains(&distance) {
            return Err(EdgeError::BadDistance(distance));
        }
        if to == Self::head() || self.leads(index(to), index(from)) {
            return Err(EdgeError::Cycle);
        }
        match self.graph.find_edge(index(from), index(to)) {
            Some(edge) => self.graph[edge] = self.graph[edge].max(distance),
            None => self.connect(from, to, distance),
        }
        self.ranking.take();
        Ok(())
    }

    /// Quick at either end of what is built so far, so a chain can be added in either direction.
    fn leads(&self, start: NodeIndex, goal: NodeIndex) -> bool {
        let has_edges = |node, way| self.graph.edges_directed(node, way).next().is_some();
        start == goal
            || (has_edges(start, Outgoing)
                && has_edges(goal, Incoming)
                && has_path_connecting(&self.graph, start, goal, None))
    }

    /// Adds an edge to the node added last, which no path leaves yet.
    pub fn connect(&mut self, from: AllreduceId, to: AllreduceId, distance: f64) {
        self.graph.add_edge(index(from), index(to), distance);
    }

    pub fn remove_extra_parameters(&mut self) {
        let mut seen = FxHashSet::default();
        for node in self.ranking().deepest_first.clone() {
            self.graph[index(node)]
                .parameters
                .retain(|&parameter| seen.insert(parameter));
        }
    }

    pub fn ranking(&self) -> &Ranking {
        self.ranking.get_or_init(|| {
            let depths = self.longest_paths();
            let by_depth =
                |a: &AllreduceId, b: &AllreduceId| depths[b.index()].total_cmp(&depths[a.index()]);
            let deepest_first = self
                .graph
                .node_indices()
                .rev()
                .map(id)
                .sorted_by(by_depth)
                .collect();
            Ranking {
                depths,
                deepest_first,
            }
        })
    }

    fn longest_paths(&self) -> Vec<f64> {
        // No distance lifts a node that the head cannot reach above minus infinity.
        let mut depths = vec![f64::NEG_INFINITY; self.graph.node_count()];
        depths[Self::head().index()] = 0.0;
        for node in toposort(&self.graph, None).expect("no edge closes a cycle") {
            for edge in self.graph.edges(node) {
                let end = edge.target().index();
                depths[end] = depths[end].max(depths[node.index()] + edge.weight());
            }
        }
        depths.into_iter().map(|depth| depth.max(0.0)).collect()
    }
}
