//! Buckets cut at given positions.

use super::{cut_each_key, require};
use crate::analysis::AllreduceGraph;
use crate::partition::{Partition, Strategy};
use crate::{Error, Options};

/// Ends a bucket after each given position: MindSpore's `all_reduce_fusion_config`.
///
/// Positions count from 0 among the collectives that may merge with each other, sorted by their
/// `index` attribute where they have one and otherwise in execution order. `[1, 3]` cuts six into
/// 0–1, 2–3 and 4–5. Positions past the last have no effect.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SplitIndices {
    /// The last position of each bucket, strictly increasing.
    pub ends: Vec<usize>,
}

impl Strategy for SplitIndices {
    fn name(&self) -> &str {
        "split-indices"
    }

    fn partition(&self, allreduces: &AllreduceGraph, _: &Options) -> Result<Partition, Error> {
        let increases = self.ends.is_sorted_by(|a, b| a < b);
        require(
            increases,
            "the list of split indices",
            &self.ends,
            "strictly increasing",
        )?;
        let starts = |count| {
            self.ends
                .iter()
                .take_while(move |&&end| end < count)
                .map(|end| end + 1)
        };
        Ok(cut_each_key(allreduces.transfers(), starts))
    }
}
