//! Checks that every `after` edge survives.
//!
//! Keeping the order alone would not do: a host may schedule the graph again, and then only the
//! edge holds the two ops apart.

use indexmap::IndexSet;
use itertools::{Itertools, iproduct};
use rustc_hash::{FxBuildHasher, FxHashMap, FxHashSet};

use super::meaning::Number;
use super::{CheckError, Checker};
use crate::id::Lists;
use crate::ir::NodeId;

pub(super) fn edges_survive(checker: &Checker<'_>) -> Result<(), CheckError> {
    let (old, new) = (&checker.old, &checker.new);
    if old.ordered.is_empty() {
        return Ok(());
    }
    let made = new.made.iter().map(|made| (made.result as u32, made.node));
    let made_by = Lists::from_pairs(checker.times_made.len(), &made.collect_vec());
    let makers = Makers::of(checker, &made_by);
    let edges = Edges::of(checker);

    let mut joined = FxHashSet::default();
    for &follower in &old.ordered {
        let item = item_that_may_carry(checker, follower);
        for &leader in &old.graph[follower].after {
            let holds = |(&from, &to): (&usize, &usize)| {
                let leaders = makers.sets[from];
                joined.contains(&(from, to))
                    || (edges.join(leaders, makers.sets[to]) && joined.insert((from, to)))
                    || edges.join(leaders, item.as_slice())
            };
            if !iproduct!(&makers.of_end[&leader], &makers.of_end[&follower]).all(holds) {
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

/// Which ops of the new graph do the work of each end of an old edge.
struct Makers<'c> {
    /// The ops that make one value, in order. Identical collectives are several.
    sets: IndexSet<&'c [NodeId], FxBuildHasher>,
    /// A set for each part of the end's value. Parts that stay together count once.
    of_end: FxHashMap<NodeId, Vec<usize>>,
}

impl<'c> Makers<'c> {
    fn of(checker: &'c Checker<'_>, made_by: &'c Lists<NodeId>) -> Self {
        let old = &checker.old;
        let mut sets = IndexSet::default();
        let of_result = made_by.iter().map(|ops| sets.insert_full(ops).0);
        let of_result = of_result.collect_vec();
        let ends = old.ordered.iter().copied();
        let ends = ends.flat_map(|id| old.graph[id].after.iter().copied().chain([id]));
        let sets_of = |id: NodeId| match old.value(id) {
            Number::Plain(_) => (
                id,
                vec![sets.insert_full(checker.moved_to[id].as_slice()).0],
            ),
            number => {
                let parts = checker.numbering.parts(number).into_iter();
                (id, parts.map(|result| of_result[result]).unique().collect())
            }
        };
        let of_end = ends.unique().map(sets_of).collect();
        Self { sets, of_end }
    }
}

/// The ordering edges of the new graph, as sorted lists. One from an item counts as one from its
/// fused op.
struct Edges {
    followers: Lists<NodeId>,
    leaders: Lists<NodeId>,
}

impl Edges {
    fn of(Checker { new, .. }: &Checker<'_>) -> Self {
        let edges = new.ordered.iter().flat_map(|&id| {
            let leaders = new.graph[id].after.iter();
            leaders.map(move |&leader| [new.site_of(leader), id])
        });
        let edges = edges.sorted_unstable().collect_vec();
        let by_end = |end: usize| {
            let pairs = edges
                .iter()
                .map(|edge| (edge[end].index() as u32, edge[1 - end]));
            Lists::from_pairs(new.graph.len(), &pairs.collect_vec())
        };
        Self {
            followers: by_end(0),
            leaders: by_end(1),
        }
    }

    /// Whether an edge leads from one sorted set to the other. It looks from the smaller.
    fn join(&self, leaders: &[NodeId], followers: &[NodeId]) -> bool {
        if leaders.len() <= followers.len() {
            leaders
                .iter()
                .any(|&id| meet(&self.followers[id], followers))
        } else {
            followers.iter().any(|&id| meet(&self.leaders[id], leaders))
        }
    }
}

fn meet(one: &[NodeId], other: &[NodeId]) -> bool {
    let [short, long] = if one.len() <= other.len() {
        [one, other]
    } else {
        [other, one]
    };
    short.iter().any(|id| long.binary_search(id).is_ok())
}

/// An item of a fused op that had an edge of its own may keep it.
fn item_that_may_carry(checker: &Checker<'_>, follower: NodeId) -> Option<NodeId> {
    let (old, new) = (&checker.old, &checker.new);
    let item = Some(follower).filter(|&id| old.site_of(id) != id)?;
    let namesake = new.graph.find(&old.graph[item].name);
    namesake.filter(|&id| checker.same_value(item, id))
}
