//! The memory accounts of running ops later: their inputs live longer, their results start later.

use std::ops::Range;

use itertools::Itertools;
use smallvec::SmallVec;

use crate::analysis::Transfers;
use crate::analysis::tasks::TaskId;
use crate::cost::memory::BufferId;
use crate::schedule::{Footprint, Headroom, Spine, held_by};

/// All slots are those of the old spine.
pub(super) struct Sinker<'a> {
    transfers: &'a Transfers<'a>,
    spine: &'a Spine,
    headroom: Headroom,
    dies: Vec<u32>,
    /// By task: the slot that it moves to; for a transfer, the last that it could.
    pub target: Vec<u32>,
}

impl<'a> Sinker<'a> {
    pub fn new(
        transfers: &'a Transfers<'a>,
        spine: &'a Spine,
        footprint: &Footprint,
        headroom: Headroom,
    ) -> Self {
        Self {
            transfers,
            spine,
            headroom,
            dies: footprint.dies.clone(),
            target: spine.slot.clone(),
        }
    }

    /// Moves `op` as far towards slot `limit` as memory allows.
    pub fn sink_op(&mut self, op: TaskId, limit: u32) {
        if limit > self.spine.slot[op] + 1 || limit == self.spine.end() {
            let held = self.held(&[op]);
            let to = self
                .first_short(self.changes(&[op], &held, limit))
                .unwrap_or(limit);
            self.commit(&[op], &held, to);
        }
    }

    /// Moves all of the sorted `ops` to slot `to`, or none of them.
    pub fn sink_together(&mut self, ops: &[TaskId], to: u32) -> bool {
        let held = self.held(ops);
        let fits = self.first_short(self.changes(ops, &held, to)).is_none();
        if fits {
            self.commit(ops, &held, to);
        }
        fits
    }

    /// The buffers of other ops that `ops` keep alive.
    fn held(&self, ops: &[TaskId]) -> SmallVec<[BufferId; 8]> {
        let maker = &self.transfers.work.tasks.buffers.maker;
        let read = ops.iter().flat_map(|&op| held_by(self.transfers, op));
        let mut held: SmallVec<_> = read
            .filter(|&buffer| ops.binary_search(&maker[buffer]).is_err())
            .collect();
        held.sort_unstable();
        held.dedup();
        held
    }

    /// The bytes that moving `ops` to slot `to` takes from slots; negative where it frees some.
    fn changes(&self, ops: &[TaskId], held: &[BufferId], to: u32) -> Changes {
        let buffers = &self.transfers.work.tasks.buffers;
        let bytes = |buffer: BufferId| buffers.bytes[buffer] as i64;
        let longer = held
            .iter()
            .map(|&buffer| (self.dies[buffer] + 1..to, bytes(buffer)));
        let made = ops
            .iter()
            .flat_map(|&op| buffers.made[op].iter().map(move |&buffer| (op, buffer)));
        let later = made.map(|(op, buffer)| {
            (
                self.spine.slot[op] + 1..to.min(self.dies[buffer] + 1),
                -bytes(buffer),
            )
        });
        let changes = longer.chain(later).filter(|(slots, _)| !slots.is_empty());
        // An update holds its input as long as it spares its result, and the two cancel.
        let net = changes.coalesce(|a, b| {
            if a.0 == b.0 {
                Ok((a.0, a.1 + b.1))
            } else {
                Err((a, b))
            }
        });
        net.filter(|&(_, bytes)| bytes != 0).collect()
    }

    fn first_short(&self, changes: Changes) -> Option<u32> {
        let steps = changes
            .into_iter()
            .flat_map(|(slots, bytes)| [(slots.start, bytes), (slots.end, -bytes)]);
        let mut steps: SmallVec<[_; 16]> = steps.collect();
        steps.sort_unstable();
        let mut bytes = 0;
        steps.windows(2).find_map(|pair| {
            bytes += pair[0].1;
            (bytes > 0).then(|| self.headroom.first_short(pair[0].0..pair[1].0, bytes))?
        })
    }

    fn commit(&mut self, ops: &[TaskId], held: &[BufferId], to: u32) {
        for (slots, bytes) in self.changes(ops, held, to) {
            self.headroom.hold(slots, bytes);
        }
        let last = to.saturating_sub(u32::from(to < self.spine.end()));
        held.iter()
            .for_each(|&buffer| self.dies[buffer] = self.dies[buffer].max(last));
        ops.iter()
            .for_each(|&op| self.target[op] = self.target[op].max(to));
    }
}

type Changes = SmallVec<[(Range<u32>, i64); 8]>;
