//! List scheduling: the input's order, changed only as far as the buckets demand.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use super::{Groups, Schedule, Slot};
use crate::analysis::Transfers;
use crate::analysis::tasks::TaskId;

/// When a bucket whose inputs all exist is issued.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Issue {
    /// At once, except that a gather, which takes memory, waits for its first member's place.
    Early,
    /// No earlier than its first member's place.
    InPlace,
    /// Like `Early`, but never before the group that is listed ahead of it.
    InTurn,
}

/// Orders the step around `groups`. A task that needs a bucket not yet issued moves behind it.
///
/// Gives none if the groups depend on each other in a cycle.
pub(crate) fn list_schedule(
    transfers: &Transfers,
    groups: &Groups,
    issue: Issue,
) -> Option<Schedule> {
    let (tasks, dependencies) = (&transfers.work.tasks, &transfers.dependencies);
    // A bucket is scheduled in the name of its earliest member.
    let mut leader: Vec<TaskId> = tasks.ids().collect();
    let mut group_of = vec![0; transfers.len()];
    for (group, members) in groups.iter().enumerate() {
        let first = transfers[*members.iter().min()?].task;
        for &member in members {
            leader[transfers[member].task] = first;
            group_of[member] = group;
        }
    }
    let mut missing = vec![0u32; tasks.len()];
    tasks
        .ids()
        .for_each(|task| missing[leader[task]] += dependencies.before[task].len() as u32);
    let next_in_turn = |group: usize| {
        (issue == Issue::InTurn && group + 1 < groups.len())
            .then(|| transfers[groups[group + 1][0]].task)
    };
    (0..groups.len())
        .filter_map(next_in_turn)
        .for_each(|next| missing[leader[next]] += 1);
    let goes_at_once = |task: TaskId| {
        issue != Issue::InPlace && tasks.transfer[task].is_some_and(|id| !transfers[id].is_fetch())
    };

    let mut schedule = Schedule {
        steps: Vec::with_capacity(tasks.len()),
        ..Schedule::default()
    };
    let mut ready = BinaryHeap::new();
    for cursor in tasks.ids() {
        if leader[cursor] == cursor && missing[cursor] == 0 && !goes_at_once(cursor) {
            ready.push(Reverse((true, cursor)));
        }
        while let Some(Reverse((_, task))) = ready.pop() {
            let mut release = |followers: &[TaskId]| {
                for next in followers.iter().map(|&next| leader[next]) {
                    missing[next] -= 1;
                    if missing[next] == 0 && (next <= cursor || goes_at_once(next)) {
                        ready.push(Reverse((!goes_at_once(next), next)));
                    }
                }
            };
            if let Some(transfer) = tasks.transfer[task] {
                let members = &groups[group_of[transfer]];
                members
                    .iter()
                    .for_each(|&member| release(&dependencies.after[transfers[member].task]));
                release(next_in_turn(group_of[transfer]).as_slice());
                schedule.issue(members.iter().copied());
            } else {
                release(&dependencies.after[task]);
                schedule.steps.push(Slot::Op(task));
            }
        }
    }
    (schedule.buckets.len() == groups.len()).then_some(schedule)
}
