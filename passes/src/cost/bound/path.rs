//! The path of ops with the most compute time, and where each task lies along it.

use std::iter::successors;

use super::accumulate;
use crate::analysis::tasks::TaskId;
use crate::analysis::{TransferId, Transfers};

/// Places are counted in stages: at stage `s`, the first `s` ops of the path have ended.
pub(super) struct Path {
    pub ops: Vec<TaskId>,
    /// By task: the last stage that it must wait for.
    pub starts_from: Vec<u32>,
    /// By task: the first stage that must wait for it; one past the last if none does.
    pub needed_by: Vec<u32>,

    /// By stage: the time of the ops that cannot have started by then.
    pub after_us: Vec<f64>,
}

impl Path {
    pub fn longest(transfers: &Transfers) -> Self {
        let (tasks, dependencies) = (&transfers.work.tasks, &transfers.dependencies);
        let ops = longest_ops(transfers);
        let last = ops.len() as u32;
        let (mut starts_from, mut needed_by) = (vec![0; tasks.len()], vec![last + 1; tasks.len()]);
        for (stage, &op) in (1..).zip(&ops) {
            needed_by[op] = stage;
        }
        let mut ends_from = vec![0; tasks.len()];
        for task in tasks.ids() {
            starts_from[task] = dependencies.before[task]
                .iter()
                .map(|&earlier| ends_from[earlier])
                .fold(0, u32::max);
            ends_from[task] = if needed_by[task] <= last {
                needed_by[task]
            } else {
                starts_from[task]
            };
        }
        let mut after_us = vec![0.0; ops.len() + 1];
        for task in tasks.ids().rev() {
            needed_by[task] = dependencies.after[task]
                .iter()
                .map(|&next| needed_by[next])
                .fold(needed_by[task], u32::min);

            after_us[starts_from[task] as usize] += tasks.time_us[task];
        }
        accumulate(after_us.iter_mut().rev());
        Self {
            ops,
            starts_from,
            needed_by,
            after_us,
        }
    }

    /// By transfer: the first stage that needs an op which waits for it, or for a repeat of it.
    pub fn awaited_by(&self, transfers: &Transfers, originals: &[TransferId]) -> Vec<u32> {
        let tasks = &transfers.work.tasks;
        let mut awaited_by = vec![self.ops.len() as u32 + 1; transfers.len()];
        for op in tasks.ids().filter(|&task| tasks.transfer[task].is_none()) {
            for read in &tasks.awaits[op] {
                let stage = &mut awaited_by[originals[read.index()]];
                *stage = self.needed_by[op].min(*stage);
            }
        }
        awaited_by
    }
}

fn longest_ops(transfers: &Transfers) -> Vec<TaskId> {
    let (tasks, before) = (&transfers.work.tasks, &transfers.dependencies.before);
    let mut length_us = vec![0.0; tasks.len()];
    for task in tasks.ids() {
        let lengths = before[task].iter().map(|&earlier| length_us[earlier]);
        length_us[task] = lengths.fold(0.0, f64::max) + tasks.time_us[task];
    }
    let by_length = |a: &TaskId, b: &TaskId| length_us[*a].total_cmp(&length_us[*b]);
    let backwards = successors(tasks.ids().max_by(by_length), |&task| {
        before[task].iter().copied().max_by(by_length)
    });
    let mut ops: Vec<_> = backwards
        .filter(|&task| tasks.transfer[task].is_none())
        .collect();
    ops.reverse();
    ops
}
