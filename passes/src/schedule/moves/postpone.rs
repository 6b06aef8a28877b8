//! Running ops later: the users of reductions, and weight gradients.
//!
//! A gradient that takes longer to compute than to send is best left to the end of the step, where
//! it hides the transfer of the others (Johnson's rule for a two-machine flow shop). Whatever is
//! moved keeps its inputs alive, so it goes only as far as memory allows.

use std::cmp::Reverse;

use super::sinker::Sinker;

use crate::analysis::tasks::TaskId;
use crate::analysis::{TransferId, Transfers};

use crate::id::Lists;
use crate::ir::Effect;
use crate::schedule::{Footprint, Headroom, Spine};

/// A transfer this small, such as a gradient norm, holds up nothing that is worth hurrying for.
const SCALAR_BYTES: u64 = 64;

/// How much to postpone, beyond the users of reductions.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Postponement {
    /// Postpone a gradient if computing it takes this many times longer than sending it.
    pub ratio: f64,
    /// Stop once this much compute has been gained to hide transfers behind.
    pub goal_us: f64,
}

/// What could be postponed in a graph, whatever its order.
pub(crate) struct Postponable {
    /// By task: it feeds no transfer worth hurrying for.
    is_leaf: Vec<bool>,
    follows_reduction: Vec<bool>,
    /// By transfer: the ops that serve only it.
    cones: Lists<TaskId>,

    /// By transfer: its cone's time, and its own time at the link's best rate.
    times_us: Vec<(f64, f64)>,
}

impl Postponable {
    pub fn new(transfers: &Transfers) -> Self {
        let (work, dependencies) = (&transfers.work, &transfers.dependencies);
        let tasks = &work.tasks;
        let is_barrier =
            |task: TaskId| transfers.graph()[tasks.node[task]].effect == Effect::Barrier;
        let mut is_leaf = vec![false; tasks.len()];
        for task in tasks.ids().rev() {
            let is_minor =
                tasks.transfer[task].is_none_or(|id| transfers[id].bytes <= SCALAR_BYTES);
            is_leaf[task] = is_minor
                && !is_barrier(task)
                && dependencies.after[task]
                    .iter()
                    .all(|&next| is_leaf[next] || is_barrier(next));
        }
        let mut follows_reduction = vec![false; tasks.len()];
        for task in tasks.ids().filter(|&task| !is_barrier(task)) {
            follows_reduction[task] = transfers.is_reduction(task)
                || dependencies.before[task]
                    .iter()
                    .any(|&earlier| follows_reduction[earlier]);
        }
        let owner = transfers.owners();
        let ops = tasks
            .ids()
            .filter(|&task| tasks.transfer[task].is_none() && !is_leaf[task]);
        let owned =
            ops.filter_map(|op| Some((tasks.transfer[owner[op.index()]?]?.index() as u32, op)));
        let cones = Lists::from_pairs(transfers.len(), &owned.collect::<Vec<_>>());
        let rates: Vec<_> = transfers
            .by_key()
            .zip(&work.tariffs)
            .map(|(lane, tariff)| tariff.curve.best_rate(work.bytes_of(lane)))
            .collect();
        let times_us = transfers.iter().map(|(id, transfer)| {
            let is_stuck = transfer.is_fetch() || cones[id].iter().any(|&op| is_barrier(op));
            let compute_us = if is_stuck {
                0.0
            } else {
                cones[id].iter().map(|&op| tasks.time_us[op]).sum()
            };
            (compute_us, transfer.bytes as f64 * rates[transfer.key])
        });
        Self {
            is_leaf,
            follows_reduction,
            times_us: times_us.collect(),
            cones,
        }
    }

    /// Sinks the users of reductions, and with `more` the gradients too, within `headroom`.
    pub fn apply(
        &self,
        transfers: &Transfers,
        spine: &Spine,
        footprint: &Footprint,
        headroom: Headroom,
        more: Option<Postponement>,
    ) -> Spine {
        let tasks = &transfers.work.tasks;
        let mut sinker = Sinker::new(transfers, spine, footprint, headroom);
        let mut wanted_us = more.map_or(0.0, |more| more.goal_us);
        let mut postponed = Vec::new();
        let mut era_end = spine.end();
        for task in tasks.ids().rev() {
            let limit = transfers.dependencies.after[task]
                .iter()
                .map(|&next| sinker.target[next])
                .fold(spine.end(), u32::min);
            if let Some(id) = tasks.transfer[task] {
                sinker.target[task] = limit;
                let (compute_us, send_us) = self.times_us[id];
                let Some(more) = more.filter(|_| compute_us > 0.0) else {
                    continue;
                };
                let pays = wanted_us > 0.0 && compute_us > more.ratio * send_us && limit >= era_end;
                if pays && sinker.sink_together(&self.cones[id], limit) {
                    wanted_us -= compute_us - send_us.min(compute_us / 2.0);
                    postponed.push(id);
                } else if compute_us > least_useful_move_us(transfers) {
                    // Its early parts, such as the head's share of a tied weight, hold others up.
                    let last = self.cones[id].iter().map(|&op| spine.slot[op]).max();
                    sinker.sink_together(&self.cones[id], last.unwrap_or(0));
                }
            } else if self.is_leaf[task] && (self.follows_reduction[task] || more.is_some()) {
                if !transfers.graph()[tasks.node[task]].inputs.is_empty() {
                    sinker.sink_op(task, limit);
                }
            } else if transfers.graph()[tasks.node[task]].effect == Effect::Barrier {
                era_end = spine.slot[task];
            }
        }
        postponed.sort_by_key(|&id| (Reverse(transfers[id].bytes), id));
        let places = self.places(transfers, spine, &sinker.target, &postponed);
        spine.reordered(transfers, |op| places[op])
    }

    /// By task: its new slot, then its turn among the ops moved there. Gradients go first, the
    /// largest in front; then other work; then what waits, in the order its transfers are ready.
    fn places(
        &self,
        transfers: &Transfers,
        spine: &Spine,
        target: &[u32],
        postponed: &[TransferId],
    ) -> Vec<(u32, u64)> {
        let tasks = &transfers.work.tasks;
        let round = 2 * tasks.len() as u64;
        let mut turn = vec![0; tasks.len()];
        for (rank, &id) in (tasks.len() as u64..).zip(postponed) {
            self.cones[id].iter().for_each(|&op| turn[op] = rank);
        }
        let mut places = vec![(0, 0); tasks.len()];
        for task in tasks.ids() {
            let before = &transfers.dependencies.before[task];
            let is_transfer = tasks.transfer[task].is_some();
            let moved = target[task.index()] > spine.slot[task] && !is_transfer;
            let own = if is_transfer {
                u64::from(spine.slot[task])
            } else if moved && self.is_leaf[task] {
                round
            } else {
                turn[task]
            };
            let waited = tasks.awaits[task]
                .iter()
                .filter(|&&read| !transfers[read].is_fetch())
                .map(|&read| turn[transfers[read].task] + round)
                .filter(|_| moved);
            let inherited = before
                .iter()
                .map(|&earlier| turn[earlier])
                .filter(|_| moved || is_transfer);
            turn[task] = waited.chain(inherited).fold(own, u64::max);
            let place = if moved {
                (target[task.index()], turn[task])
            } else if is_transfer {
                (0, 0)
            } else {
                (spine.slot[task], u64::MAX)
            };
            places[task] = before
                .iter()
                .map(|&earlier| places[earlier])
                .fold(place, Ord::max);
        }
        places
    }
}

/// Moving less compute than this gains less than plans tie by.
fn least_useful_move_us(transfers: &Transfers) -> f64 {
    transfers.compute_us() * crate::planner::TIE * 5.0
}
