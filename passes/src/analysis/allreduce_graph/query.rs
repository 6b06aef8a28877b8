//! Depths, and parameters chosen by depth or by size.

use indexmap::IndexSet;
use itertools::Itertools;

use super::{AllreduceGraph, AllreduceId};
use crate::ir::NodeId;

impl AllreduceGraph<'_> {
    /// A node's depend-feature cost: the longest path from the head, or 0 if there is none.
    pub fn depth(&self, node: AllreduceId) -> f64 {
        self.dag().ranking().depths[node.index()]
    }

    /// The largest depth.
    pub fn max_depth(&self) -> f64 {
        self.depth(self.sorted()[0])
    }

    /// All nodes, the deepest first and the head last. Ties put the node added later first.
    pub fn sorted(&self) -> &[AllreduceId] {
        &self.dag().ranking().deepest_first
    }

    /// The parameters of the nodes with `from` < depth ≤ `to`, each once, the deepest first.
    pub fn parameters_by_cost(&self, from: f64, to: f64) -> Vec<NodeId> {
        let nodes = self
            .sorted_from(|depth| depth > to)
            .take_while(|&node| self.depth(node) > from);
        nodes
            .flat_map(|node| self.node(node).parameters())
            .unique()
            .collect()
    }

    /// Takes the deepest parameters whose depth is less than `below`
    /// until they fill `budget` bytes, and returns them with the depth it got to.
    ///
    /// The budget is a floor, not a cap: equal depths stay together, and at least one depth is
    /// taken. The depth returned is 0 if the parameters ran out first.
    pub fn parameters_by_size(&self, below: f64, budget: f64) -> (Vec<NodeId>, f64) {
        let holders = self
            .sorted_from(|depth| depth >= below)
            .filter(|&node| self.node(node).parameters().len() > 0);
        let (mut taken, mut bytes) = (IndexSet::new(), 0);
        for (depth, level) in &holders.chunk_by(|&node| self.depth(node)) {
            let parameters = level.flat_map(|node| self.node(node).parameters());
            bytes += parameters
                .filter(|&parameter| taken.insert(parameter))
                .map(|new| self.size_of(new))
                .sum::<u64>();
            if bytes as f64 >= budget {
                return (Vec::from_iter(taken), depth);
            }
        }
        (Vec::from_iter(taken), 0.0)
    }

    fn sorted_from(&self, is_too_deep: impl Fn(f64) -> bool) -> impl Iterator<Item = AllreduceId> {
        let first = self
            .sorted()
            .partition_point(|&node| is_too_deep(self.depth(node)));
        self.sorted()[first..].iter().copied()
    }
}
