//! The two extremes: no fusion, and all that the dependencies allow.

use super::{Partition, Proposal, Strategy};
use crate::analysis::AllreduceGraph;
use crate::schedule::{Groups, Issue};
use crate::{Error, Options};

/// Every tensor travels alone, from where it stands.
#[derive(Clone, Copy, Debug, Default)]
pub struct Unfused;

impl Strategy for Unfused {
    fn name(&self) -> &str {
        "unfused"
    }

    fn partition(&self, _: &AllreduceGraph, _: &Options) -> Result<Partition, Error> {
        Ok(Partition(Proposal::Groups(
            Groups::default(),
            Issue::InPlace,
        )))
    }
}

/// As few collectives as the dependencies and limits allow, for hosts that cannot overlap.
///
/// With one key and no limit in the way, the count is the least possible: the length of the
/// longest chain of collectives. With several keys that depend on each other, it is greedy.
#[derive(Clone, Copy, Debug, Default)]
pub struct Fewest;

impl Strategy for Fewest {
    fn name(&self) -> &str {
        "fewest"
    }

    fn partition(&self, graph: &AllreduceGraph, _: &Options) -> Result<Partition, Error> {
        Ok(graph
            .transfers()
            .by_key()
            .map(|alike| alike.iter().copied())
            .collect())
    }
}
