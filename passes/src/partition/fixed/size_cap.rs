//! Buckets of a largest size.

use itertools::Itertools;

use crate::analysis::{AllreduceGraph, TransferId};
use crate::mindspore::{FusionIdMap, FusionRule, numbered};
use crate::partition::{Partition, Strategy};
use crate::{Error, Options};

/// Fills buckets in the order that their members are ready, never past a size.
///
/// A member that is larger than the cap by itself travels alone. As a [`FusionRule`], it gives
/// id 1 to the bucket that is ready first.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SizeCap {
    /// The most bytes that a bucket of several members holds.
    pub bytes: u64,
}

impl SizeCap {
    fn fill<T>(
        &self,
        members: impl IntoIterator<Item = T>,
        bytes_of: impl Fn(&T) -> u64,
    ) -> Vec<Vec<T>> {
        let mut buckets: Vec<Vec<T>> = Vec::new();
        let mut filled = 0;
        for member in members {
            let bytes = bytes_of(&member);
            filled += bytes;
            match buckets.last_mut() {
                Some(open) if filled <= self.bytes => open.push(member),
                _ => {
                    buckets.push(vec![member]);
                    filled = bytes;
                }
            }
        }
        buckets
    }
}

impl FusionRule for SizeCap {
    fn fusion_ids(&self, allreduces: &AllreduceGraph) -> Result<FusionIdMap, Error> {
        let mut allreduces = allreduces.clone();
        allreduces.remove_extra_parameters();
        let parameters = allreduces
            .sorted()
            .iter()
            .rev()
            .flat_map(|&node| allreduces.node(node).parameters());
        Ok(numbered(
            allreduces.graph(),
            self.fill(parameters, |&parameter| allreduces.size_of(parameter)),
        ))
    }
}

impl Strategy for SizeCap {
    fn name(&self) -> &str {
        "size-cap"
    }

    fn partition(&self, allreduces: &AllreduceGraph, _: &Options) -> Result<Partition, Error> {
        let transfers = allreduces.transfers();
        let by_readiness = |a: &TransferId, b: &TransferId| {
            transfers[*a].ready_us.total_cmp(&transfers[*b].ready_us)
        };
        let fill = |lane: &[TransferId]| {
            self.fill(lane.iter().copied().sorted_by(by_readiness), |&id| {
                transfers[id].bytes
            })
        };
        Ok(transfers.by_key().flat_map(fill).collect())
    }
}
