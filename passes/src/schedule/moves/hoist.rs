//! Running ops earlier.

use crate::analysis::Transfers;
use crate::analysis::tasks::TaskId;
use crate::ir::Effect;
use crate::schedule::{Footprint, Spine, held_by};

/// An op's new slot, and whether it is the op that was there: hoisted ones go in front of that.
type Place = (u32, bool);

/// Moves the ops that only prepare a gather (a parameter, a cast of its shard) up as far as memory
/// allows, so that they do not hold its prefetch back.
pub(crate) fn hoist_gather_inputs(
    transfers: &Transfers,
    spine: &Spine,
    limit_bytes: u64,
) -> Option<Spine> {
    let (tasks, dependencies) = (&transfers.work.tasks, &transfers.dependencies);
    let mut prepares = vec![false; tasks.len()];
    for task in tasks.ids().rev() {
        let node = &transfers.graph()[tasks.node[task]];
        let followers = &dependencies.after[task];
        prepares[task] = match tasks.transfer[task] {
            Some(id) => transfers[id].is_fetch(),
            None if node.effect != Effect::None || !tasks.awaits[task].is_empty() => false,
            None if node.inputs.is_empty() && tasks.time_us[task] == 0.0 => {
                followers.iter().any(|&next| prepares[next])
            }
            None => !followers.is_empty() && followers.iter().all(|&next| prepares[next]),
        };
    }
    if !spine.ops.iter().any(|&op| prepares[op]) {
        return None;
    }
    let mut headroom = spine.footprint(transfers).headroom(limit_bytes, 0.5);
    Some(hoist(transfers, spine, |op, earliest| {
        let (slot, bytes) = (spine.slot[op], tasks.buffers.made_bytes(op) as i64);
        prepares[op].then(|| {
            let to = headroom.free_since(earliest..slot, bytes);
            headroom.hold(to..slot, bytes);
            to
        })
    }))
}

/// Moves the ops between a reduction and a further transfer, such as the update between ZeRO's
/// scatter and gather, up to `lag_us` of compute behind that reduction.
pub(crate) fn hoist_relays(transfers: &Transfers, spine: &Spine, lag_us: f64) -> Option<Spine> {
    let (tasks, dependencies) = (&transfers.work.tasks, &transfers.dependencies);

    let mut follows_reduction = vec![false; tasks.len()];
    for task in tasks.ids() {
        follows_reduction[task] = dependencies.before[task]
            .iter()
            .any(|&earlier| follows_reduction[earlier] || transfers.is_reduction(earlier));
    }
    let leads_to_any = dependencies.leading_to(|task| tasks.transfer[task].is_some());
    let leads_to_first =
        dependencies.leading_to(|task| transfers.is_reduction(task) && !follows_reduction[task]);
    let is_relay = |op: TaskId| leads_to_any[op] && !leads_to_first[op];
    if !spine
        .ops
        .iter()
        .any(|&op| is_relay(op) && follows_reduction[op])
    {
        return None;
    }
    let slot_us = spine.slot_us(transfers);
    Some(hoist(transfers, spine, |op, earliest| {
        let lag_us = if tasks.awaits[op].is_empty() {
            0.0
        } else {
            lag_us
        };
        is_relay(op).then(|| {
            slot_us
                .partition_point(|&at_us| at_us < slot_us[earliest as usize] + lag_us)
                .max(earliest as usize) as u32
        })
    }))
}

/// Moves each chosen op that frees more than it allocates up to where it can first do so.
pub(crate) fn hoist_shrinking_ops(
    transfers: &Transfers,
    spine: &Spine,
    footprint: &Footprint,
    chosen: impl Fn(TaskId) -> bool,
) -> Spine {
    let buffers = &transfers.work.tasks.buffers;
    let mut alias: Vec<_> = (0..buffers.bytes.len()).collect();
    for reuse in &spine.reuses {
        let [dropped, kept] =
            [reuse.dropped, reuse.kept].map(|id| buffers.made[transfers[id].task][0]);
        alias[dropped] = kept.index();
    }
    let mut free_from = vec![0; buffers.bytes.len()];
    hoist(transfers, spine, |op, earliest| {
        let slot = spine.slot[op];
        let held = || held_by(transfers, op).map(|buffer| alias[buffer]);
        let freed = || held().filter(|&buffer| footprint.dies[buffer] == slot);
        let shrinks = chosen(op)
            && freed()
                .map(|buffer| buffers.bytes[buffer])
                .fold(0, u64::saturating_add)
                > buffers.made_bytes(op);
        let to = shrinks.then(|| {
            freed()
                .map(|buffer| free_from[buffer])
                .fold(earliest, u32::max)
        });
        held().for_each(|buffer| free_from[buffer] = free_from[buffer].max(to.unwrap_or(slot + 1)));
        to
    })
}

/// Asks `target` for each op's new slot, given the earliest that its dependencies allow.
fn hoist(
    transfers: &Transfers,
    spine: &Spine,
    mut target: impl FnMut(TaskId, u32) -> Option<u32>,
) -> Spine {
    let mut place: Vec<Place> = spine.slot.iter().map(|&slot| (slot, false)).collect();
    for &op in &spine.ops {
        let behind = transfers.dependencies.before[op]
            .iter()
            .map(|&earlier| place[earlier].0 + u32::from(place[earlier].1));
        let slot = spine.slot[op];
        place[op] = target(op, behind.max().unwrap_or(0))
            .filter(|&to| to < slot)
            .map_or((slot, true), |to| (to, false));
    }
    spine.reordered(transfers, |op| place[op])
}
