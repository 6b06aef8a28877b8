//! A step time that no legal plan can beat, whatever its buckets, order and memory.
//!
//! Follow the longest path of ops. When one of them ends, all that it depends on has run, and all
//! that depends on it has yet to. Any other transfer is either computed before that moment or sent
//! after it, as in a two-machine flow shop. Bytes are charged at the best rate that any bucket
//! could reach, and a transfer on a chain of dependencies at its own time on the link.

use std::iter::successors;

use crate::analysis::tasks::TaskId;
use crate::analysis::{TransferId, Transfers};
use crate::id::Lists;

/// The least that a set of tasks takes from each stream.
#[derive(Clone, Copy, Default)]
struct Load {
    compute_us: f64,
    network_us: f64,
    /// For each transfer, the lesser of the time to compute it and the time to send it.
    either_us: f64,
}

impl Load {
    fn plus(self, other: &Self) -> Self {
        Self {
            compute_us: self.compute_us + other.compute_us,
            network_us: self.network_us + other.network_us,
            either_us: self.either_us + other.either_us,
        }
    }
}

pub(crate) fn lower_bound_us(transfers: &Transfers) -> f64 {
    let (work, dependencies) = (&transfers.work, &transfers.dependencies);
    let originals = transfers.originals();
    let loads = loads(transfers, &originals);
    let total = loads.iter().fold(Load::default(), Load::plus);
    let path = longest_path(transfers);

    let mut after = Vec::with_capacity(path.len());
    let mut load = Load::default();
    let mut seen = vec![false; loads.len()];
    for &op in path.iter().rev() {
        visit(op, &dependencies.after, &mut seen, |task| {
            load = load.plus(&loads[task])
        });
        after.push(load);
    }

    let mut bound_us = total.network_us;
    let mut earliest_end_us = vec![0.0; loads.len()];
    let (mut before, mut awaited_us) = (Load::default(), 0.0);
    let mut awaited = vec![false; transfers.len()];
    seen.fill(false);
    for (&op, after) in path.iter().zip(after.iter().rev()) {
        visit(op, &dependencies.before, &mut seen, |task| {
            before = before.plus(&loads[task]);
            // Only an op that reads a transfer waits for it; an ordering edge does not.
            for &transfer in work.tasks.awaits[task]
                .iter()
                .filter(|_| work.tasks.transfer[task].is_none())
            {
                if !std::mem::replace(&mut awaited[originals[transfer]], true) {
                    awaited_us += loads[transfers[originals[transfer]].task].network_us;
                }
            }
        });
        earliest_end_us[op] = before.compute_us.max(awaited_us + loads[op].compute_us);
        let others_us = total.either_us - before.either_us - after.either_us;
        bound_us = bound_us.max(before.compute_us + others_us + after.network_us);
    }

    let chain_us = follow_chains(transfers, &mut earliest_end_us);
    for (&op, after) in path.iter().zip(after.iter().rev()) {
        let rest_us = after
            .network_us
            .max(after.compute_us - loads[op].compute_us);
        bound_us = bound_us.max(earliest_end_us[op] + rest_us);
    }
    let overhead = work
        .tariffs
        .iter()
        .map(|tariff| tariff.launch_us)
        .sum::<f64>();
    let contention = work.tariffs.first().map_or(0.0, |tariff| tariff.contention);
    let compute_stream_us = total.compute_us + overhead + total.network_us * contention;
    bound_us
        .max(chain_us)
        .max(compute_stream_us)
        .max(last_transfer_us(transfers))
}

/// By task. A transfer that repeats another may be dropped, so it counts for nothing.
fn loads(transfers: &Transfers, originals: &[TransferId]) -> Vec<Load> {
    let work = &transfers.work;
    let of_op = |&compute_us| Load {
        compute_us,
        ..Load::default()
    };
    let mut loads: Vec<Load> = work.tasks.time_us.iter().map(of_op).collect();
    let mut own_us = vec![0.0; transfers.len()];
    for (owner, time_us) in transfers
        .dependencies
        .owners(&work.tasks)
        .iter()
        .zip(&work.tasks.time_us)
    {
        if let Some(transfer) = owner.and_then(|owner| work.tasks.transfer[owner]) {
            own_us[transfer] += time_us;
        }
    }
    for (lane, tariff) in transfers.by_key().zip(&work.tariffs) {
        let rate = tariff.curve.best_rate(work.bytes_of(lane));
        for &id in lane.iter().filter(|&&id| originals[id.index()] == id) {
            let network_us = transfers[id].bytes as f64 * rate;
            loads[transfers[id].task] = Load {
                compute_us: 0.0,
                network_us,
                either_us: network_us.min(own_us[id]),
            };
        }
    }
    loads
}

/// The ops on the path with the most compute time, in order.
fn longest_path(transfers: &Transfers) -> Vec<TaskId> {
    let (tasks, before) = (&transfers.work.tasks, &transfers.dependencies.before);
    let mut length_us = vec![0.0; tasks.len()];
    let longest = |length_us: &Vec<f64>, among: &mut dyn Iterator<Item = TaskId>| {
        among.max_by(|&a, &b| length_us[a].total_cmp(&length_us[b]))
    };
    for task in tasks.ids() {
        let lengths = before[task].iter().map(|&earlier| length_us[earlier]);
        length_us[task] = lengths.fold(0.0, f64::max) + tasks.time_us[task];
    }
    let backwards = successors(longest(&length_us, &mut tasks.ids()), |&task| {
        longest(&length_us, &mut before[task].iter().copied())
    });
    let mut path: Vec<_> = backwards
        .filter(|&task| tasks.transfer[task].is_none())
        .collect();
    path.reverse();
    path
}

/// Calls `found` for each task not yet seen that `edges` lead to from `start`, itself included.
fn visit(
    start: TaskId,
    edges: &Lists<TaskId>,
    seen: &mut Vec<bool>,
    mut found: impl FnMut(TaskId),
) {
    let mut stack = smallvec::SmallVec::<[TaskId; 16]>::from_slice(&[start]);
    while let Some(task) = stack.pop() {
        if !std::mem::replace(&mut seen[task], true) {
            found(task);
            stack.extend_from_slice(&edges[task]);
        }
    }
}

/// Raises each op's earliest end along the dependencies, and gives the latest end of any task.
fn follow_chains(transfers: &Transfers, earliest_end_us: &mut Vec<f64>) -> f64 {
    let work = &transfers.work;
    let mut done_us = vec![0.0; transfers.len()];
    let mut latest_us = 0.0f64;
    for task in work.tasks.ids() {
        let reached = transfers.dependencies.before[task]
            .iter()
            .map(|&earlier| earliest_end_us[earlier]);
        let reached_us = reached.fold(0.0, f64::max);
        let start_us = work.tasks.awaits[task]
            .iter()
            .map(|&read| done_us[read])
            .fold(reached_us, f64::max);
        if let Some(id) = work.tasks.transfer[task] {
            earliest_end_us[task] = reached_us;
            done_us[id] = start_us + alone_us(transfers, id);
            latest_us = latest_us.max(done_us[id]);
        } else {
            earliest_end_us[task] = earliest_end_us[task].max(start_us + work.tasks.time_us[task]);
            latest_us = latest_us.max(earliest_end_us[task]);
        }
    }
    latest_us
}

fn alone_us(transfers: &Transfers, id: TransferId) -> f64 {
    transfers.work.tariffs[transfers[id].key]
        .curve
        .time_us(transfers[id].bytes)
}

/// Some transfer starts after every op that leads to a transfer.
fn last_transfer_us(transfers: &Transfers) -> f64 {
    let tasks = &transfers.work.tasks;
    let leads = transfers.dependencies.leading_to_transfers(tasks);
    let compute_us: f64 = tasks
        .ids()
        .filter(|&task| leads[task])
        .map(|task| tasks.time_us[task])
        .sum();
    let quickest = transfers
        .iter()
        .map(|(id, _)| alone_us(transfers, id))
        .reduce(f64::min);
    compute_us + quickest.unwrap_or(0.0)
}
