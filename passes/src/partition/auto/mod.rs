//! The default strategy.

use super::{BestCap, Partition, Strategy};
use crate::analysis::AllreduceGraph;
use crate::{Error, Options};

/// Plans from the costs of the ops and the link.
#[derive(Clone, Copy, Debug, Default)]
pub struct Auto;

impl Strategy for Auto {
    fn name(&self) -> &str {
        "auto"
    }

    fn partition(&self, graph: &AllreduceGraph, options: &Options) -> Result<Partition, Error> {
        BestCap.partition(graph, options)
    }
}
