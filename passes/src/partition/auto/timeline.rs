//! The network's side of a step whose compute order is fixed.
//!
//! Transfers that may merge form a lane, in the order of their homes. A bucket is a range of a
//! lane, and a plan is a sequence of buckets, each issued as early as it may be. Memory has become
//! a release slot for each gather, so a sequence is timed without looking at the ops.

use std::ops::Range;

use indexmap::IndexMap;
use rustc_hash::FxBuildHasher;

use super::clock::Clock;
use crate::Options;
use crate::analysis::{KeyId, TransferId, Transfers};
use crate::cost::{Charge, Tariff};
use crate::id::running_sums;
use crate::schedule::{Headroom, Schedule, Spine, Window, prefetch};

/// The slower link on which plans that tie are compared.
pub(super) const SLOWDOWN: f64 = 1.25;

pub(super) struct Lane {
    pub key: KeyId,
    /// Its part of the timeline's members.
    pub range: Range<usize>,
}

/// One bucket of a sequence.
#[derive(Clone, Copy, Debug)]
pub(super) struct Cut {
    pub lane: usize,
    pub start: usize,
    pub end: usize,
    pub window: Window,
    pub charge: Charge,
}

/// The step of a plan on the link, and on a slower one.
#[derive(Clone, Copy, Debug)]
pub(super) struct Times {
    pub step_us: f64,
    pub slow_us: f64,
}

pub(super) struct Timeline<'a> {
    pub transfers: &'a Transfers<'a>,
    options: &'a Options,
    pub spine: Spine,
    /// By slot: the sum of the op times before it.
    pub slot_us: Vec<f64>,
    pub lanes: Vec<Lane>,
    /// Lane after lane.
    pub members: Vec<TransferId>,
    /// By transfer: its place in `members`.
    pub place: Vec<usize>,
    /// By member, and rising along a lane, as a lane is sent in order.
    pub windows: Vec<Window>,
    pub bytes_before: Vec<u64>,
    /// `(member, earlier)` wherever a transfer follows another with no op between; sorted.
    pub chained: Vec<(usize, usize)>,
}

impl<'a> Timeline<'a> {
    /// With `by_urgency`, transfers that are needed at once and those that can wait for the end of
    /// their lane go separate ways, so that the first kind does not cut the second into pieces.
    pub fn new(
        transfers: &'a Transfers<'a>,
        options: &'a Options,
        spine: Spine,
        headroom: Option<Headroom>,
        by_urgency: bool,
    ) -> Self {
        let own_windows = prefetch(transfers, &spine, headroom);
        let mut last_release = vec![0; transfers.by_key().len()];
        spine
            .sent
            .iter()
            .for_each(|&id| last_release[transfers[id].key] = own_windows[id].release);
        let mut grouped: IndexMap<_, Vec<TransferId>, FxBuildHasher> = IndexMap::default();
        for &id in &spine.sent {
            let transfer = &transfers[id];
            let is_urgent = by_urgency && own_windows[id].issue_by < last_release[transfer.key];
            grouped
                .entry((
                    transfer.key,
                    transfer.era,
                    is_urgent,
                    (!transfer.fusable).then_some(id),
                ))
                .or_default()
                .push(id);
        }

        let (mut lanes, mut members, mut windows) = (Vec::new(), Vec::new(), Vec::new());
        for ((key, ..), lane) in grouped {
            let range = members.len()..members.len() + lane.len();
            windows.extend(lane.iter().map(|&id| own_windows[id]));
            make_rising(&mut windows[range.clone()]);
            members.extend(lane);
            lanes.push(Lane { key, range });
        }
        let mut place = vec![0; transfers.len()];
        members
            .iter()
            .enumerate()
            .for_each(|(at, &id)| place[id] = at);
        let tasks = &transfers.work.tasks;
        let chained = members.iter().enumerate().flat_map(|(at, &id)| {
            let earlier = transfers.dependencies.before[transfers[id].task]
                .iter()
                .filter_map(|&task| tasks.transfer[task]);
            earlier.map(move |earlier| (at, earlier))
        });
        let chained = chained
            .map(|(at, earlier)| (at, place[spine.served_by[earlier]]))
            .collect();
        let slot_us = spine.slot_us(transfers);
        let bytes_before = running_sums(members.iter().map(|&id| transfers[id].bytes));
        Self {
            transfers,
            options,
            spine,
            slot_us,
            lanes,
            members,
            place,
            windows,
            bytes_before,
            chained,
        }
    }

    pub fn tariff(&self, lane: usize) -> &Tariff {
        &self.transfers.work.tariffs[self.lanes[lane].key]
    }

    pub fn bytes(&self, members: Range<usize>) -> u64 {
        self.bytes_before[members.end] - self.bytes_before[members.start]
    }

    /// Whether the members have a slot in common and are within the caps.
    pub fn can_merge(&self, members: Range<usize>) -> bool {
        self.windows[members.end - 1].release <= self.windows[members.start].issue_by
            && self
                .options
                .allows(self.bytes(members.clone()), members.len())
    }

    /// Whether buckets cost nothing but their time on the link, as the exact cuts assume.
    pub fn is_priced_by_link(&self) -> bool {
        self.options.costs.is_link_only()
    }

    /// Whether nothing is waited for, or ordered behind a transfer, before all ops have run.
    pub fn is_free_of_waits(&self) -> bool {
        self.chained.is_empty()
            && self
                .windows
                .iter()
                .all(|window| window.issue_by == self.spine.end())
    }

    pub fn cut(&self, lane: usize, Range { start, end }: Range<usize>) -> Cut {
        let operands = (end - start).max(self.transfers[self.members[start]].operands);
        let window = Window {
            release: self.windows[end - 1].release,
            ..self.windows[start]
        };
        Cut {
            lane,
            start,
            end,
            window,
            charge: self.tariff(lane).charge(self.bytes(start..end), operands),
        }
    }

    /// The times of `sequence`, or none if its order is not legal. The clocks are scratch space.
    pub fn time(&self, sequence: &[Cut], clocks: &mut [Clock; 2]) -> Option<Times> {
        let [nominal, slow] = clocks;
        nominal.reset();
        slow.reset();
        let mut slot = 0;
        for cut in sequence {
            slot = cut.window.release.max(slot);
            if slot > cut.window.issue_by {
                return None;
            }
            nominal.send(&self.slot_us, slot, cut, 1.0);
            slow.send(&self.slot_us, slot, cut, SLOWDOWN);
        }
        let times = Times {
            step_us: nominal.end_us(&self.slot_us),
            slow_us: slow.end_us(&self.slot_us),
        };
        (self.chained.is_empty() || self.keeps_chains(sequence)).then_some(times)
    }

    fn keeps_chains(&self, sequence: &[Cut]) -> bool {
        let mut turn = vec![0; self.members.len()];
        sequence
            .iter()
            .enumerate()
            .for_each(|(at, cut)| turn[cut.start..cut.end].fill(at));
        self.chained
            .iter()
            .all(|&(member, earlier)| turn[earlier] < turn[member])
    }

    pub fn schedule(&self, sequence: &[Cut]) -> Schedule {
        self.spine.weave(sequence.iter().scan(0, |slot, cut| {
            *slot = cut.window.release.max(*slot);
            Some((*slot, &self.members[cut.start..cut.end]))
        }))
    }
}

fn make_rising(windows: &mut [Window]) {
    for at in 1..windows.len() {
        windows[at].release = windows[at].release.max(windows[at - 1].release);
    }
    for at in (1..windows.len()).rev() {
        windows[at - 1].issue_by = windows[at - 1].issue_by.min(windows[at].issue_by);
        windows[at - 1].wait = windows[at - 1].wait.min(windows[at].wait);
    }
}
