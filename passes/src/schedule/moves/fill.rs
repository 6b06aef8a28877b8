//! Filling a wait with work that stands behind it.

use std::collections::VecDeque;

use crate::analysis::Transfers;
use crate::analysis::tasks::TaskId;
use crate::cost::simulator::Streams;
use crate::id::Lists;
use crate::schedule::{Schedule, Slot, Spine};

/// Replays `schedule`. Where an op would wait for a bucket, the next steps that can run go first,
/// until `patience` steps have been set aside or have overtaken it.
pub(crate) fn fill_stalls(transfers: &Transfers, schedule: &Schedule, patience: usize) -> Spine {
    let work = &transfers.work;
    let bucket_of = schedule.bucket_of(work);
    let served = transfers
        .iter()
        .map(|(id, transfer)| (bucket_of[id].index() as u32, transfer.task));
    let mut replay = Replay {
        transfers,
        schedule,
        served: Lists::from_pairs(schedule.buckets.len(), &served.collect::<Vec<_>>()),
        streams: Streams::new(work, schedule, 1.0),
        done: vec![false; work.tasks.len()],
        ops: Vec::new(),
    };

    let mut set_aside: VecDeque<(usize, Slot)> = VecDeque::new();
    for (at, &slot) in schedule.steps.iter().enumerate() {
        if replay.can_start(slot) {
            replay.run(slot);
        } else {
            set_aside.push_back((at, slot));
        }
        while let Some((_, slot)) = set_aside
            .pop_front_if(|&mut (since, slot)| at - since >= patience || replay.can_start(slot))
        {
            replay.run(slot);
        }
    }
    set_aside.into_iter().for_each(|(_, slot)| replay.run(slot));
    Spine::new(transfers, replay.ops, schedule.reuses.clone())
}

struct Replay<'a> {
    transfers: &'a Transfers<'a>,
    schedule: &'a Schedule,
    /// By bucket: the tasks of its members and of their dropped repeats.
    served: Lists<TaskId>,
    streams: Streams<'a>,
    done: Vec<bool>,
    ops: Vec<TaskId>,
}

impl Replay<'_> {
    fn can_start(&self, slot: Slot) -> bool {
        let is_free = |task: TaskId| {
            self.transfers.dependencies.before[task]
                .iter()
                .all(|&earlier| self.done[earlier])
        };
        match slot {
            Slot::Op(op) => is_free(op) && !self.streams.would_wait(op),
            Slot::Bucket(bucket) => self.schedule.buckets[bucket]
                .iter()
                .all(|&member| is_free(self.transfers[member].task)),
        }
    }

    fn run(&mut self, slot: Slot) {
        self.streams.run(slot);
        match slot {
            Slot::Op(op) => {
                self.done[op] = true;
                self.ops.push(op);
            }
            Slot::Bucket(bucket) => self.served[bucket]
                .iter()
                .for_each(|&task| self.done[task] = true),
        }
    }
}
