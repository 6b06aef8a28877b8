//! A given number of buckets.

use super::{cut_each_key, require};
use crate::analysis::AllreduceGraph;
use crate::partition::{Partition, Strategy};
use crate::{Error, Options};

/// Cuts the collectives that may merge into buckets whose member counts differ by at most one.
///
/// They are sorted by their `index` attribute where they have one, and otherwise stay in
/// execution order. With more groups than collectives, each travels alone.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct EqualGroups {
    /// The number of buckets, 1 or more.
    pub groups: usize,
}

impl Strategy for EqualGroups {
    fn name(&self) -> &str {
        "equal-groups"
    }

    fn partition(&self, allreduces: &AllreduceGraph, _: &Options) -> Result<Partition, Error> {
        require(self.groups > 0, "groups", self.groups, "1 or more")?;
        Ok(cut_each_key(allreduces.transfers(), |count| {
            let groups = self.groups.min(count);
            (1..groups).map(move |group| group * count / groups)
        }))
    }
}
