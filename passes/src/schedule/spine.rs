//! An order of the compute ops, and the room that it leaves each transfer.
//!
//! Places are counted in slots: slot `s` lies just before op `s`, and the last after all ops.

use super::{Headroom, Reuse, Schedule, Slot};
use crate::analysis::tasks::TaskId;
use crate::analysis::{TransferId, Transfers};
use crate::cost::memory::{BufferId, Lifetimes};
use crate::id::running_sums;

/// The slots that bound a transfer.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Window {
    /// The first at which it may be issued.
    pub release: u32,
    /// The last at which it may be issued.
    pub issue_by: u32,
    /// Where the compute stream stops until it is done.
    pub wait: u32,
}

/// The compute ops in a legal order. Each transfer has a home in it, where it needs the least
/// memory: a gather just before its first user, any other just after its last input.
#[derive(Clone, Debug)]
pub(crate) struct Spine {
    pub ops: Vec<TaskId>,
    pub reuses: Vec<Reuse>,
    /// By task: an op's place, or a transfer's home.
    pub slot: Vec<u32>,
    pub windows: Vec<Window>,
    /// By transfer: itself, or the one that is kept in its place.
    pub served_by: Vec<TransferId>,
    /// The transfers that are not dropped, in the order of their homes.
    pub sent: Vec<TransferId>,
}

impl Spine {
    /// The order of the input.
    pub fn of_input(transfers: &Transfers) -> Self {
        let tasks = &transfers.work.tasks;
        Self::new(
            transfers,
            tasks
                .ids()
                .filter(|&task| tasks.transfer[task].is_none())
                .collect(),
            Vec::new(),
        )
    }

    /// The order that `schedule` runs its ops in.
    pub fn of(transfers: &Transfers, schedule: &Schedule) -> Self {
        let ops = schedule.steps.iter().filter_map(|&slot| match slot {
            Slot::Op(task) => Some(task),
            Slot::Bucket(_) => None,
        });
        Self::new(transfers, ops.collect(), schedule.reuses.clone())
    }

    pub fn new(transfers: &Transfers, ops: Vec<TaskId>, reuses: Vec<Reuse>) -> Self {
        let (tasks, dependencies) = (&transfers.work.tasks, &transfers.dependencies);
        let end = ops.len() as u32;
        let mut served_by: Vec<_> = transfers.iter().map(|(id, _)| id).collect();
        reuses
            .iter()
            .for_each(|reuse| served_by[reuse.dropped] = reuse.kept);
        let mut slot = vec![0; tasks.len()];
        let mut windows = vec![
            Window {
                release: 0,
                issue_by: end,
                wait: end
            };
            transfers.len()
        ];
        for (at, &op) in (0..end).zip(&ops).rev() {
            slot[op] = at;
            tasks.awaits[op]
                .iter()
                .for_each(|&read| windows[served_by[read]].wait = at);
        }
        for (id, transfer) in transfers.iter().rev() {
            let followers = dependencies.after[transfer.task].iter();
            let limits = followers.map(|&next| {
                tasks.transfer[next].map_or(slot[next], |next| windows[next].issue_by)
            });
            let issue_by = limits.fold(end, u32::min);
            let window = &mut windows[served_by[id]];
            window.issue_by = window.issue_by.min(issue_by);
        }
        for (id, transfer) in transfers.iter() {
            let (mut release, mut home) = (
                0,
                if transfer.is_fetch() {
                    windows[served_by[id]].issue_by
                } else {
                    0
                },
            );
            for &earlier in &dependencies.before[transfer.task] {
                let free_from = tasks.transfer[earlier]
                    .map_or(slot[earlier] + 1, |earlier| windows[earlier].release);
                release = release.max(free_from);
                home = home.max(free_from).max(slot[earlier]);
            }
            windows[id].release = release;
            slot[transfer.task] = home;
        }
        let mut sent: Vec<_> = transfers
            .iter()
            .map(|(id, _)| id)
            .filter(|&id| served_by[id] == id)
            .collect();
        sent.sort_by_key(|&id| (slot[transfers[id].task], windows[id].release));
        Self {
            ops,
            reuses,
            slot,
            windows,
            served_by,
            sent,
        }
    }

    /// The last slot.
    pub fn end(&self) -> u32 {
        self.ops.len() as u32
    }

    /// By slot: the sum of the op times before it.
    pub fn slot_us(&self, transfers: &Transfers) -> Vec<f64> {
        running_sums(self.ops.iter().map(|&op| transfers.work.tasks.time_us[op]))
    }

    /// These ops sorted by `place`; equal places keep their order.
    pub fn reordered<K: Ord>(&self, transfers: &Transfers, place: impl Fn(TaskId) -> K) -> Self {
        let mut ops = self.ops.clone();
        ops.sort_by_key(|&op| place(op));
        Self::new(transfers, ops, self.reuses.clone())
    }

    /// The schedule that issues each bucket at its slot. The slots must not fall.
    pub fn weave<'m>(&self, buckets: impl Iterator<Item = (u32, &'m [TransferId])>) -> Schedule {
        let steps = Vec::with_capacity(self.ops.len() + self.sent.len());
        let mut schedule = Schedule {
            steps,
            reuses: self.reuses.clone(),
            ..Schedule::default()
        };
        let mut done = 0;
        for (slot, members) in buckets {
            schedule
                .steps
                .extend(self.ops[done..slot as usize].iter().copied().map(Slot::Op));
            schedule.issue(members.iter().copied());
            done = slot as usize;
        }
        schedule
            .steps
            .extend(self.ops[done..].iter().copied().map(Slot::Op));
        schedule
    }

    /// The schedule with every transfer alone and at home.
    pub fn at_home(&self, transfers: &Transfers) -> Schedule {
        self.weave(
            self.sent
                .iter()
                .map(|id| (self.slot[transfers[*id].task], std::slice::from_ref(id))),
        )
    }

    /// The memory of that schedule.
    pub fn footprint(&self, transfers: &Transfers) -> Footprint {
        let schedule = self.at_home(transfers);
        let lifetimes = Lifetimes::new(&transfers.work, &schedule);
        let mut live = vec![0; self.ops.len() + 1];
        let mut slot_of = Vec::with_capacity(schedule.steps.len() + 1);
        let mut slot = 0;
        for (step, bytes) in schedule
            .steps
            .iter()
            .zip(lifetimes.profile(&transfers.work, &schedule))
        {
            live[slot] = bytes.max(live[slot]);
            slot_of.push(slot as u32);
            slot += usize::from(matches!(step, Slot::Op(_)));
        }
        slot_of.push(self.end());
        Footprint {
            live,
            dies: lifetimes
                .dies
                .iter()
                .map(|&step| slot_of[step as usize])
                .collect(),
        }
    }
}

/// The memory of a spine whose transfers are all at home.
#[derive(Clone)]
pub(crate) struct Footprint {
    /// By slot: the bytes alive at its op.
    pub live: Vec<u64>,
    /// By buffer: the last slot at which it is alive.
    pub dies: Vec<u32>,
}

impl Footprint {
    pub fn peak(&self) -> u64 {
        self.live.iter().copied().max().unwrap_or(0)
    }

    /// This `share` of the memory that each slot leaves free under the limit.
    pub fn headroom(&self, limit_bytes: u64, share: f64) -> Headroom {
        Headroom::new(
            self.live
                .iter()
                .map(|&live| (limit_bytes.saturating_sub(live) as f64 * share) as u64),
        )
    }
}

/// The buffers that `op` keeps alive: those it reads, and the inputs of the transfers it waits for.
pub(crate) fn held_by<'t>(
    transfers: &'t Transfers,
    op: TaskId,
) -> impl Iterator<Item = BufferId> + 't {
    let tasks = &transfers.work.tasks;
    let in_flight = tasks.awaits[op]
        .iter()
        .flat_map(|&read| &tasks.buffers.used[transfers[read].task]);
    tasks.buffers.used[op].iter().chain(in_flight).copied()
}
