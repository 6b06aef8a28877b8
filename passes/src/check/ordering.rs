//! Checks that every `after` edge survives.
//!
//! Keeping the order alone would not do: a host may schedule the graph again, and then only the
//! edge holds the two ops apart.

use itertools::{Itertools, iproduct};
use rustc_hash::{FxHashMap, FxHashSet};

use super::meaning::Number;
use super::{CheckError, Checker};
use crate::id::Lists;
use crate::ir::NodeId;

/// The ops of the new graph that make one part of a value; identical collectives are several.
type Makers<'c> = &'c [NodeId];

pub(super) fn edges_survive(checker: &Checker<'_>) -> Result<(), CheckError> {
    let (old, new) = (&checker.old, &checker.new);
    if old.ordered.is_empty() {
        return Ok(());
    }
    let edges = Edges::of(checker);
    let made: Vec<_> = new
        .made
        .iter()
        .map(|made| (made.result as u32, made.node))
        .collect();
    let made_by = Lists::from_pairs(checker.times_made.len(), &made);
    let ends = old
        .ordered
        .iter()
        .flat_map(|&id| old.graph[id].after.iter().copied().chain([id]));
    let makers: FxHashMap<_, _> = ends
        .unique()
        .map(|id| (id, makers_of(checker, &made_by, id)))
        .collect();

    for &follower in &old.ordered {
        let item = item_that_may_carry(checker, follower);
        for &leader in &old.graph[follower].after {
            let holds = |(leaders, followers): (&Makers<'_>, &Makers<'_>)| {
                edges.join(leaders, followers)
                    || item.is_some_and(|item| edges.join(leaders, &[item]))
            };
            if !iproduct!(&makers[&leader], &makers[&follower]).all(holds) {
                let name = |id: NodeId| old.graph[id].name.clone();
                return Err(CheckError::EdgeLost {
                    node: name(follower),
                    earlier: name(leader),
                });
            }
        }
    }
    Ok(())
}

/// The ordering edges of the new graph. One from an item counts as one from its fused op.
struct Edges(FxHashSet<(NodeId, NodeId)>);

impl Edges {
    fn of(Checker { new, .. }: &Checker<'_>) -> Self {
        let into = |&id: &NodeId| {
            new.graph[id]
                .after
                .iter()
                .map(move |&leader| (new.site_of(leader), id))
        };
        Self(new.ordered.iter().flat_map(into).collect())
    }

    fn join(&self, leaders: Makers<'_>, followers: Makers<'_>) -> bool {
        iproduct!(leaders, followers)
            .any(|(&leader, &follower)| self.0.contains(&(leader, follower)))
    }
}

/// The makers of each part of what the old node `id` made. Parts that stay together count once.
fn makers_of<'c>(
    checker: &'c Checker<'_>,
    made_by: &'c Lists<NodeId>,
    id: NodeId,
) -> Vec<Makers<'c>> {
    match checker.old.value(id) {
        Number::Plain(_) => vec![checker.moved_to[id.index()].as_slice()],
        number => checker
            .numbering
            .parts(number)
            .into_iter()
            .map(|result| &made_by[result])
            .unique()
            .collect(),
    }
}

/// An item of a fused op that had an edge of its own may keep it.
fn item_that_may_carry(checker: &Checker<'_>, follower: NodeId) -> Option<NodeId> {
    let (old, new) = (&checker.old, &checker.new);
    let item = Some(follower).filter(|&id| old.site_of(id) != id)?;
    let namesake = new.graph.find(&old.graph[item].name);
    namesake.filter(|&id| checker.same_value(item, id))
}
