//! Turning a partition into a legal order of the whole step.
//!
//! Strategies only propose groups. Here a group is split where its members are unlike, pass a cap,
//! depend on each other or need too much memory, so no strategy can make a wrong graph.

mod fit;
mod headroom;
mod legalize;
mod list;
pub(crate) mod moves;
mod prefetch;
mod spine;

pub(crate) use fit::{fit, in_turn};
pub(crate) use headroom::Headroom;
pub(crate) use legalize::legalize;
pub(crate) use list::{Issue, list_schedule};
pub(crate) use prefetch::prefetch;
pub(crate) use spine::{Footprint, Spine, Window, held_by};

use crate::Options;
use crate::analysis::tasks::TaskId;
use crate::analysis::{TransferId, Transfers, Workload};
use crate::id::Lists;
use crate::plan::{BucketId, Reason};

/// Transfers that are to travel together.
pub(crate) type Groups = Lists<TransferId>;

/// One entry of a schedule.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Slot {
    Op(TaskId),
    Bucket(BucketId),
}

/// A gather that is dropped, because the result of an identical one is kept for its users.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Reuse {
    pub dropped: TransferId,
    pub kept: TransferId,
}

/// Why `member` is not in the bucket of `other`.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Split {
    pub member: TransferId,
    pub other: TransferId,
    pub reason: Reason,
}

impl Split {
    /// What keeps two transfers apart in any order of the step.
    pub fn between(transfers: &Transfers, other: TransferId, member: TransferId) -> Option<Self> {
        let (a, b) = (&transfers[other], &transfers[member]);
        let unlike = (a.key != b.key)
            .then(|| transfers.key(a.key).difference(transfers.key(b.key)))
            .flatten();
        let reason = unlike
            .map(Reason::Differs)
            .or((a.era != b.era).then_some(Reason::Barrier))?;
        Some(Self {
            member,
            other,
            reason,
        })
    }
}

/// A plan in the planner's own ids, which is quick to simulate.
#[derive(Clone, Debug, Default)]
pub(crate) struct Schedule {
    pub steps: Vec<Slot>,
    /// In the order they are issued.
    pub buckets: Groups,
    pub reuses: Vec<Reuse>,
    pub splits: Vec<Split>,
}

impl Schedule {
    /// The graph as it stands.
    pub fn of_input(work: &Workload) -> Self {
        let tasks = &work.tasks;
        let mut schedule = Self::default();
        let mut rest = tasks.ids().peekable();
        while let Some(task) = rest.next() {
            if let Some(first) = tasks.transfer[task] {
                let same_node = std::iter::from_fn(|| {
                    rest.next_if(|&next| tasks.node[next] == tasks.node[task])
                });
                schedule.issue(
                    [first]
                        .into_iter()
                        .chain(same_node.filter_map(|next| tasks.transfer[next])),
                );
            } else {
                schedule.steps.push(Slot::Op(task));
            }
        }
        schedule
    }

    /// The graph as it stands, unless one of its fused ops would not be a legal bucket.
    pub fn of_input_within_caps(transfers: &Transfers, options: &Options) -> Option<Self> {
        let input = Self::of_input(&transfers.work);
        let is_legal = |members: &[TransferId]| {
            options.allows(transfers.work.bytes_of(members), members.len())
                && members
                    .iter()
                    .all(|&member| transfers[member].key == transfers[members[0]].key)
        };
        let all_legal = input.buckets.iter().all(is_legal);
        all_legal.then_some(input)
    }

    /// Appends a bucket.
    pub fn issue(&mut self, members: impl IntoIterator<Item = TransferId>) {
        self.steps
            .push(Slot::Bucket(BucketId::new(self.buckets.len())));
        self.buckets.push(members);
    }

    /// By transfer: the bucket that gives its result.
    pub fn bucket_of(&self, work: &Workload) -> Vec<BucketId> {
        let mut bucket_of = vec![BucketId::new(0); work.transfers.len()];
        for (bucket, members) in self.buckets.iter().enumerate() {
            members
                .iter()
                .for_each(|&member| bucket_of[member] = BucketId::new(bucket));
        }
        for reuse in &self.reuses {
            bucket_of[reuse.dropped] = bucket_of[reuse.kept];
        }
        bucket_of
    }

    /// Calls `found` for each transfer whose result `slot` reads.
    pub fn for_each_awaited(&self, work: &Workload, slot: Slot, mut found: impl FnMut(TransferId)) {
        let mut read_by =
            |task: TaskId| work.tasks.awaits[task].iter().copied().for_each(&mut found);
        match slot {
            Slot::Op(task) => read_by(task),
            Slot::Bucket(bucket) => self.buckets[bucket]
                .iter()
                .for_each(|&member| read_by(work.transfers[member].task)),
        }
    }
}
