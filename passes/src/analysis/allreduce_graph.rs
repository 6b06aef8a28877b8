//! The collectives of a step, as strategies see them.

use super::Transfers;
use crate::Options;
use crate::ir::Graph;

/// The collectives of a step, as strategies see them.
#[derive(Debug)]
pub struct AllreduceGraph<'g> {
    transfers: Transfers<'g>,
}

impl<'g> AllreduceGraph<'g> {
    /// Analyses `graph`.
    pub fn build(graph: &'g Graph, options: &Options) -> Self {
        Self {
            transfers: Transfers::new(graph, options),
        }
    }

    /// Every member of every collective.
    pub fn transfers(&self) -> &Transfers<'g> {
        &self.transfers
    }
}
