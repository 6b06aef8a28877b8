//! First sequences for a timeline, from the best cuts of its lanes.

use std::collections::BTreeSet;
use std::ops::Range;

use super::clock::Clock;
use super::timeline::{Cut, SLOWDOWN, Timeline};
use crate::cost::cuts::{Lattice, Queue};

/// The best of all cuts and interleavings of the lanes, for a timeline in which nothing waits,
/// with the time at which they finish.
pub(super) fn joint_cuts(timeline: &Timeline) -> (Vec<Cut>, f64) {
    let queues: Vec<_> = (0..timeline.lanes.len())
        .map(|lane| queue(timeline, lane, 1.0, u64::MAX))
        .collect();
    let lattice = Lattice::solve(&queues);
    let end_us = lattice.finish_us().max(timeline.transfers.compute_us());
    let cuts = lattice
        .buckets(end_us, SLOWDOWN)
        .into_iter()
        .map(|(lane, range)| {
            let first = timeline.lanes[lane].range.start;
            timeline.cut(lane, first + range.start..first + range.end)
        });
    (cuts.collect(), end_us)
}

/// Cuts each lane as if it had a link to itself that is `slowdown` times slower, then interleaves.
pub(super) fn separate_cuts(timeline: &Timeline, slowdown: f64, cap_bytes: u64) -> Vec<Cut> {
    let lanes = timeline.lanes.iter().enumerate().map(|(lane, own)| {
        let Range { start, end } = own.range;
        if end - start == 1 {
            return vec![timeline.cut(lane, start..end)];
        }
        let queue = queue(timeline, lane, slowdown, cap_bytes);
        let is_prefetched = timeline.transfers[timeline.members[start]].is_fetch()
            && timeline.windows[start].wait < timeline.windows[end - 1].wait;
        if is_prefetched {
            let queues = [reversed(timeline, lane, queue)];
            let buckets = Lattice::solve(&queues).buckets(0.0, SLOWDOWN);
            buckets
                .into_iter()
                .map(|(_, range)| timeline.cut(lane, end - range.end..end - range.start))
                .collect()
        } else {
            let deadline_us = timeline.slot_us[timeline.windows[start].wait as usize];
            let buckets = Lattice::solve(&[queue]).buckets(deadline_us, SLOWDOWN);
            buckets
                .into_iter()
                .rev()
                .map(|(_, range)| timeline.cut(lane, start + range.start..start + range.end))
                .collect()
        }
    });
    interleave(timeline, lanes.collect())
}

fn queue(timeline: &Timeline, lane: usize, slowdown: f64, cap_bytes: u64) -> Queue {
    let Range { start, end } = timeline.lanes[lane].range;
    let mut chained = timeline.chained[timeline
        .chained
        .partition_point(|&(member, _)| member < start)..]
        .iter()
        .peekable();
    let mut first = start;
    let first_partner = (start..end).map(|at| {
        while let Some(&(_, earlier)) = chained.next_if(|&&(member, _)| member == at) {
            first = if earlier < at {
                first.max(earlier + 1)
            } else {
                first
            };
        }
        while first < at
            && !(timeline.can_merge(first..at + 1) && timeline.bytes(first..at + 1) <= cap_bytes)
        {
            first += 1;
        }
        first - start
    });
    let tariff = timeline.tariff(lane);
    // Time on the compute stream is charged as if it were on the link; polishing corrects that.
    let curve = |copies: f64| {
        tariff.curve.map_times(|bytes, time_us| {
            time_us * slowdown + tariff.launch_us + copies * bytes as f64 * tariff.copy_us_per_byte
        })
    };
    Queue {
        ready_us: timeline.windows[start..end]
            .iter()
            .map(|window| timeline.slot_us[window.release as usize])
            .collect(),
        bytes_before: timeline.bytes_before[start..=end].to_vec(),
        first_partner: first_partner.collect(),
        alone: curve(0.0),
        packed: curve(2.0),
    }
}

/// With time running backwards, a gather's wait is when it becomes ready, and the best cuts are
/// those that start latest.
fn reversed(timeline: &Timeline, lane: usize, queue: Queue) -> Queue {
    let count = queue.ready_us.len();
    let windows = &timeline.windows[timeline.lanes[lane].range.clone()];
    let last_partner = |at: usize| queue.first_partner.partition_point(|&first| first <= at) - 1;
    Queue {
        ready_us: windows
            .iter()
            .rev()
            .map(|window| -timeline.slot_us[window.wait as usize])
            .collect(),
        bytes_before: queue
            .bytes_before
            .iter()
            .rev()
            .map(|bytes| queue.bytes_before[count] - bytes)
            .collect(),
        first_partner: (0..count)
            .rev()
            .map(|at| count - 1 - last_partner(at))
            .collect(),
        ..queue
    }
}

/// Merges lanes, each with its next bucket last, into one legal sequence. The most urgent bucket
/// goes first, unless the link would idle for it while another could go.
fn interleave(timeline: &Timeline, lanes: Vec<Vec<Cut>>) -> Vec<Cut> {
    let mut heads = Heads {
        lanes,
        by_urgency: BTreeSet::new(),
        by_release: BTreeSet::new(),
    };
    (0..timeline.lanes.len()).for_each(|lane| heads.enter(lane));
    let mut is_sent = vec![false; timeline.members.len()];
    let mut homes = timeline
        .spine
        .sent
        .iter()
        .map(|&id| timeline.place[id])
        .peekable();
    let (mut clock, mut slot, mut sequence) = (Clock::default(), 0, Vec::new());
    while let (Some(&(due, urgent)), Some(&(release, released))) =
        (heads.by_urgency.first(), heads.by_release.first())
    {
        let start_us = |release: u32| {
            clock
                .reaches_us(&timeline.slot_us, release.max(slot))
                .max(clock.network_us)
        };
        let mut cut = heads.head(
            if start_us(heads.head(urgent).window.release) <= start_us(release) {
                urgent
            } else {
                released
            },
        );
        if first_blocked(timeline, &cut, &is_sent).is_some() {
            // The first transfer by home can always go, and may take along those behind it.
            while homes.next_if(|&member| is_sent[member]).is_some() {}
            let first = *homes.peek().expect("a lane has a bucket left");
            cut = heads.head(
                timeline
                    .lanes
                    .partition_point(|lane| lane.range.end <= first),
            );
            let in_time = cut.start
                + timeline.windows[cut.start..cut.end]
                    .partition_point(|window| window.release <= due);
            cut = timeline.cut(
                cut.lane,
                cut.start
                    ..first_blocked(timeline, &cut, &is_sent)
                        .unwrap_or(cut.end)
                        .min(in_time),
            );
        }
        heads.take(timeline, &cut);
        is_sent[cut.start..cut.end].fill(true);
        slot = cut.window.release.max(slot);
        clock.send(&timeline.slot_us, slot, &cut, 1.0);
        sequence.push(cut);
    }
    sequence
}

/// The first member of `cut` that follows a transfer not yet sent.
fn first_blocked(timeline: &Timeline, cut: &Cut, is_sent: &[bool]) -> Option<usize> {
    let from = timeline
        .chained
        .partition_point(|&(member, _)| member < cut.start);
    let mut edges = timeline.chained[from..]
        .iter()
        .take_while(|&&(member, _)| member < cut.end);
    edges
        .find(|&&(_, earlier)| !is_sent[earlier])
        .map(|&(member, _)| member)
}

/// The next bucket of each lane.
struct Heads {
    lanes: Vec<Vec<Cut>>,
    by_urgency: BTreeSet<(u32, usize)>,
    by_release: BTreeSet<(u32, usize)>,
}

impl Heads {
    fn head(&self, lane: usize) -> Cut {
        self.lanes[lane][self.lanes[lane].len() - 1]
    }

    fn enter(&mut self, lane: usize) {
        if let Some(cut) = self.lanes[lane].last() {
            self.by_urgency.insert((cut.window.issue_by, lane));
            self.by_release.insert((cut.window.release, lane));
        }
    }

    /// Removes `cut`, which is all or the front of its lane's head.
    fn take(&mut self, timeline: &Timeline, cut: &Cut) {
        let head = self.head(cut.lane);
        self.by_urgency.remove(&(head.window.issue_by, cut.lane));
        self.by_release.remove(&(head.window.release, cut.lane));
        self.lanes[cut.lane].pop();
        self.lanes[cut.lane]
            .extend((cut.end < head.end).then(|| timeline.cut(cut.lane, cut.end..head.end)));
        self.enter(cut.lane);
    }
}
