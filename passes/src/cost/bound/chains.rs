//! How soon each op can end, given the transfers that it and its ancestors wait for.

use itertools::Itertools;

use super::{Demand, Path, accumulate, alone_us};
use crate::analysis::Transfers;

pub(super) struct Earliest {
    /// By stage of the path: when it can be reached.
    pub stage_us: Vec<f64>,
    /// When the last task can end.
    pub step_us: f64,
}

impl Earliest {
    /// `known` is a stage and a time before which it cannot be reached.
    pub fn new(
        transfers: &Transfers,
        demand: &Demand,
        path: &Path,
        awaited_by: &[u32],
        known: Option<(u32, f64)>,
    ) -> Self {
        let (tasks, before) = (&transfers.work.tasks, &transfers.dependencies.before);
        let mut end_us = vec![0.0; tasks.len()];
        let awaited_us = awaited_us(transfers, path, awaited_by);
        for (stage, &op) in (1..).zip(&path.ops) {
            end_us[op] = demand.before_us[stage].max(awaited_us[stage] + tasks.time_us[op]);
        }
        if let Some((stage, known_us)) = known {
            let op = path.ops[stage as usize - 1];
            end_us[op] = end_us[op].max(known_us);
        }

        let mut done_us = vec![0.0; transfers.len()];
        let mut step_us = 0.0f64;
        for task in tasks.ids() {
            let reached_us = before[task]
                .iter()
                .map(|&earlier| end_us[earlier])
                .fold(0.0, f64::max);
            let start_us = tasks.awaits[task]
                .iter()
                .map(|&read| done_us[read])
                .fold(reached_us, f64::max);
            if let Some(id) = tasks.transfer[task] {
                // An ordering edge from a transfer waits only for its issue.
                end_us[task] = reached_us;
                done_us[id] = start_us + alone_us(transfers, id);
                step_us = step_us.max(done_us[id]);
            } else {
                end_us[task] = end_us[task].max(start_us + tasks.time_us[task]);
                step_us = step_us.max(end_us[task]);
            }
        }
        let stage_us: Vec<_> = [0.0]
            .into_iter()
            .chain(path.ops.iter().map(|&op| end_us[op]))
            .collect();
        let through_us = stage_us
            .iter()
            .zip(&path.after_us)
            .map(|(reached_us, rest_us)| reached_us + rest_us);
        Self {
            step_us: through_us.fold(step_us, f64::max),
            stage_us,
        }
    }
}

/// By stage: the least time to send all that has been waited for by then.
fn awaited_us(transfers: &Transfers, path: &Path, awaited_by: &[u32]) -> Vec<f64> {
    let tariffs = &transfers.work.tariffs;
    let waits = awaited_by
        .iter()
        .zip(&transfers.work.transfers)
        .filter(|&(&stage, _)| stage as usize <= path.ops.len());
    let mut bytes = vec![0; tariffs.len()];
    let mut awaited_us = vec![0.0; path.ops.len() + 1];
    for (&stage, transfer) in waits.sorted_by_key(|&(stage, _)| stage) {
        let (sent, curve) = (&mut bytes[transfer.key], &tariffs[transfer.key].curve);
        awaited_us[stage as usize] +=
            curve.least_us(*sent + transfer.bytes) - curve.least_us(*sent);
        *sent += transfer.bytes;
    }
    accumulate(awaited_us.iter_mut());
    awaited_us
}
