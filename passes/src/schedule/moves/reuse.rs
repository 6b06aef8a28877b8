//! Keeping a gathered weight for its next use, instead of gathering it again.

use rustc_hash::FxHashSet;

use super::hoist_shrinking_ops;
use crate::analysis::{TransferId, Transfers};
use crate::ir::CommKind;
use crate::schedule::{Footprint, Reuse, Spine};

/// By transfer: the first gather that is identical to it, if it may stand in for it.
pub(crate) fn repeated_gathers(transfers: &Transfers) -> Vec<Option<TransferId>> {
    let tasks = &transfers.work.tasks;
    let graph = transfers.graph();
    let ordered: FxHashSet<_> = graph
        .nodes()
        .iter()
        .flat_map(|node| &node.after)
        .map(|&earlier| tasks.node[tasks.first_of[earlier]])
        .collect();
    // An output keeps its name, an ordering edge its ends, and a collective that reads the result
    // may work in place.
    let is_plain = |id: TransferId| {
        let task = transfers[id].task;
        transfers[id].kind == CommKind::AllGather
            && graph[transfers[id].node].after.is_empty()
            && !ordered.contains(&transfers[id].node)
            && tasks.awaits[task].is_empty()
            && !tasks.buffers.is_output[tasks.buffers.made[task][0]]
            && transfers.dependencies.after[task]
                .iter()
                .all(|&next| tasks.transfer[next].is_none())
    };
    let originals = transfers.iter().zip(transfers.originals());
    originals
        .map(|((id, _), original)| {
            (id != original && is_plain(id) && is_plain(original)).then_some(original)
        })
        .collect()
}

/// Drops repeated gathers, those with the shortest gaps first, while their results fit into
/// `share` of the memory that is free at the peak.
///
/// Where the repeat only feeds an op with a smaller result, such as a cast, that op moves up and
/// its result is kept instead.
pub(crate) fn keep_gathered(
    transfers: &Transfers,
    spine: &Spine,
    footprint: &Footprint,
    repeats: &[Option<TransferId>],
    limit_bytes: u64,
    share: f64,
) -> Spine {
    let (tasks, dependencies) = (&transfers.work.tasks, &transfers.dependencies);
    let home = |id: TransferId| spine.slot[transfers[id].task];
    let mut latest: Vec<_> = transfers.iter().map(|(id, _)| id).collect();
    let mut gaps = Vec::new();
    for (id, original) in (0..)
        .map(TransferId::new)
        .zip(repeats)
        .filter_map(|(id, original)| Some((id, (*original)?)))
    {
        let previous = std::mem::replace(&mut latest[original], id);
        let last_use = footprint.dies[tasks.buffers.made[transfers[previous].task][0]];
        gaps.push((last_use + 1..home(id), previous, id));
    }
    gaps.sort_by_key(|(gap, ..)| gap.len());

    let reserve = (limit_bytes.saturating_sub(footprint.peak()) as f64 * (1.0 - share)) as u64;
    let mut headroom = footprint.headroom(limit_bytes.saturating_sub(reserve), 1.0);
    let mut served_by = vec![None; transfers.len()];
    let mut moves_up = vec![false; tasks.len()];
    for (gap, previous, id) in gaps {
        let task = transfers[id].task;
        let whole = tasks.buffers.made_bytes(task);
        let shrinker = match dependencies.after[task] {
            [op] if dependencies.before[op] == [task]
                && latest[repeats[id.index()].unwrap_or(id)] == id =>
            {
                Some(op)
            }
            _ => None,
        };
        let shrinker = shrinker.filter(|&op| (1..whole).contains(&tasks.buffers.made_bytes(op)));
        let bytes = shrinker.map_or(whole, |op| tasks.buffers.made_bytes(op)) as i64;
        // The op that moves up runs while the weight and its first cast are both still there.
        let gap = gap.start - u32::from(shrinker.is_some())..gap.end;
        if headroom.first_short(gap.clone(), bytes).is_none() {
            headroom.hold(gap, bytes);
            served_by[id] = Some(previous);
            shrinker.into_iter().for_each(|op| moves_up[op] = true);
        }
    }

    let mut reuses = Vec::new();
    for (dropped, _) in transfers.iter() {
        if let Some(previous) = served_by[dropped] {
            let kept = served_by[previous].unwrap_or(previous);
            served_by[dropped] = Some(kept);
            reuses.push(Reuse { dropped, kept });
        }
    }
    let kept = Spine::new(transfers, spine.ops.clone(), reuses);
    if moves_up.contains(&true) {
        hoist_shrinking_ops(transfers, &kept, &kept.footprint(transfers), |op| {
            moves_up[op]
        })
    } else {
        kept
    }
}
