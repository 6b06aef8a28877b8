//! Strategies that follow a rule or the user's word rather than the link.

mod cost;
mod equal_groups;
mod fusion_ids;
mod para_size;
mod size_cap;
mod split_indices;

use std::fmt::Debug;
use std::hash::Hash;

use indexmap::IndexMap;
use itertools::Itertools;

pub use self::cost::Cost;
pub use self::equal_groups::EqualGroups;
pub use self::fusion_ids::FusionIds;
pub use self::para_size::ParaSize;
pub use self::size_cap::SizeCap;
pub use self::split_indices::SplitIndices;
use super::Partition;
use crate::Error;
use crate::analysis::{AllreduceGraph, TransferId, Transfers};
use crate::mindspore::FusionRule;

/// `members` sorted by their `index` attribute. Those without one follow, in the order given.
fn by_index(transfers: &Transfers, members: &[TransferId]) -> Vec<TransferId> {
    let index = |&id: &TransferId| {
        transfers
            .attr(id, "index")
            .and_then(|index| index.as_i64())
            .unwrap_or(i64::MAX)
    };
    members
        .iter()
        .copied()
        .sorted_by_cached_key(index)
        .collect()
}

/// Cuts the transfers of each key, sorted by `index`, before the positions that `starts` gives
/// for their number.
fn cut_each_key<I: Iterator<Item = usize>>(
    transfers: &Transfers,
    starts: impl Fn(usize) -> I,
) -> Partition {
    let groups = transfers.by_key().flat_map(|lane| {
        let lane = by_index(transfers, lane);
        let bounds = [0]
            .into_iter()
            .chain(starts(lane.len()))
            .chain([lane.len()])
            .dedup();
        bounds
            .tuple_windows()
            .map(move |(start, end)| lane[start..end].to_vec())
    });
    groups.collect()
}

/// Groups the reductions whose parameters get the same id from `rule`, and that may merge.
fn group_by_rule(rule: &dyn FusionRule, allreduces: &AllreduceGraph) -> Result<Partition, Error> {
    let ids = rule.fusion_ids(allreduces)?;
    let labelled = allreduces.transfers().iter().filter_map(|(id, transfer)| {
        let fusion = ids.get(&allreduces.graph()[allreduces.parameter_of(id)?].name)?;
        Some(((*fusion, transfer.key), id))
    });
    Ok(group_by_label(labelled).collect())
}

fn group_by_label<L: Hash + Eq>(
    labelled: impl IntoIterator<Item = (L, TransferId)>,
) -> impl Iterator<Item = Vec<TransferId>> {
    let mut groups = IndexMap::<L, Vec<TransferId>>::new();
    for (label, id) in labelled {
        groups.entry(label).or_default().push(id);
    }
    groups.into_values()
}

/// Refuses a setting unless `holds`.
fn require(holds: bool, name: &str, value: impl Debug, expected: &str) -> Result<(), Error> {
    if holds {
        Ok(())
    } else {
        Err(Error::Setting(format!(
            "{name} must be {expected}, but is {value:?}"
        )))
    }
}
