//! Fusion ids, which is how MindSpore is told what to fuse.
//!
//! In its forward graph a Mirror stands behind each replicated parameter, and the all-reduce of
//! the gradient inherits the Mirror's `fusion` id: see [`label_mirrors`]. In data-parallel mode
//! the id is the parameter's `comm_fusion`: see [`comm_fusion_ids`].

mod comm_fusion;
mod mirrors;

use indexmap::IndexMap;

pub use self::comm_fusion::comm_fusion_ids;
pub use self::mirrors::{Labelled, is_forward_graph, label_mirrors};
use crate::Error;
use crate::analysis::AllreduceGraph;
use crate::ir::{Graph, Name, NodeId};

/// The fusion id of each parameter, by its name. Ids count from 1.
pub type FusionIdMap = IndexMap<Name, u32>;

/// A rule that needs only the forward graph to say which gradients travel together.
pub trait FusionRule {
    /// An id for each parameter that the loss depends on.
    fn fusion_ids(&self, allreduces: &AllreduceGraph) -> Result<FusionIdMap, Error>;
}

/// Gives the parameters of the first bucket id 1, those of the next id 2, and so on.
pub(crate) fn numbered(
    graph: &Graph,
    buckets: impl IntoIterator<Item = Vec<NodeId>>,
) -> FusionIdMap {
    let named = |(bucket, id): (Vec<NodeId>, u32)| {
        bucket
            .into_iter()
            .map(move |parameter| (graph[parameter].name.clone(), id))
    };
    buckets.into_iter().zip(1..).flat_map(named).collect()
}
