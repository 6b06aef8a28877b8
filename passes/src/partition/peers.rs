//! The bucket rules of PyTorch and XLA, and the best that tuning their cap can do.

use itertools::Itertools;

use super::{Partition, Proposal, Strategy};
use crate::analysis::{AllreduceGraph, TransferId, Transfers};
use crate::cost::simulator::step_us;
use crate::{Error, Options};

const MIB: u64 = 1 << 20;

/// The rule of PyTorch's `DistributedDataParallel`: a bucket closes once it has reached its cap.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Ddp {
    /// The cap of the first bucket of each key; 1 MiB by default.
    pub first_bytes: u64,
    /// The cap of the others; 25 MiB by default.
    pub cap_bytes: u64,
}

impl Default for Ddp {
    fn default() -> Self {
        Self {
            first_bytes: MIB,
            cap_bytes: 25 * MIB,
        }
    }
}

impl Ddp {
    /// One cap for all buckets, as when `bucket_cap_mb` is given.
    pub fn with_cap(cap_bytes: u64) -> Self {
        Self {
            first_bytes: cap_bytes,
            cap_bytes,
        }
    }

    fn groups<'t>(self, transfers: &'t Transfers) -> impl Iterator<Item = &'t [TransferId]> {
        transfers.by_key().flat_map(move |alike| {
            let (mut bytes, mut cap) = (0, self.first_bytes);
            alike.split_inclusive(move |&id| {
                bytes += transfers[id].bytes;
                let is_full = bytes >= cap;
                if is_full {
                    (bytes, cap) = (0, self.cap_bytes);
                }
                is_full
            })
        })
    }
}

impl Strategy for Ddp {
    fn name(&self) -> &str {
        "ddp"
    }

    fn partition(&self, graph: &AllreduceGraph, _: &Options) -> Result<Partition, Error> {
        Ok(self
            .groups(graph.transfers())
            .map(|group| group.iter().copied())
            .collect())
    }
}

/// The rule of XLA's combiners: a bucket closes before it would pass the threshold, and a tensor
/// above the threshold travels alone.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Xla {
    /// The combine threshold; by default XLA's, 7 bytes over 30 MiB.
    pub threshold_bytes: u64,
    /// The most members of a bucket; 256 by default.
    pub max_operands: usize,
}

impl Default for Xla {
    fn default() -> Self {
        Self {
            threshold_bytes: 30 * MIB + 7,
            max_operands: 256,
        }
    }
}

impl Strategy for Xla {
    fn name(&self) -> &str {
        "xla"
    }

    fn partition(&self, graph: &AllreduceGraph, _: &Options) -> Result<Partition, Error> {
        let transfers = graph.transfers();
        let mut groups = Vec::new();
        for alike in transfers.by_key() {
            let (mut open, mut bytes) = (Vec::new(), 0);
            for &id in alike
                .iter()
                .filter(|&&id| transfers[id].bytes <= self.threshold_bytes)
            {
                if bytes + transfers[id].bytes > self.threshold_bytes
                    || open.len() >= self.max_operands
                {
                    groups.push(std::mem::take(&mut open));
                    bytes = 0;
                }
                open.push(id);
                bytes += transfers[id].bytes;
            }
            groups.push(open);
        }
        Ok(groups.into_iter().collect())
    }
}

/// DDP's rule at the best of 145 caps from 16 KiB to 4 GiB, or a peer's default if that is better.
#[derive(Clone, Copy, Debug, Default)]
pub struct BestCap;

/// Where the quick score is not exact, the best caps are scheduled in full, for this many tasks.
const FULL_SCHEDULE_TASKS: usize = 60_000;

impl BestCap {
    /// The caps of the sweep: eight for each doubling.
    pub fn caps() -> impl Iterator<Item = u64> {
        // Square roots are the same on every machine, which powers are not.
        let ratio = 2f64.sqrt().sqrt().sqrt();
        let within_doubling = move |base: u64| {
            std::iter::successors(Some(base as f64), move |cap| Some(cap * ratio)).take(8)
        };
        (14..32)
            .flat_map(move |power| within_doubling(1 << power))
            .map(|cap| cap.ceil() as u64)
            .chain([1 << 32])
    }

    /// The caps worth scheduling in full, the most promising first.
    pub(super) fn shortlist(transfers: &Transfers) -> Vec<Ddp> {
        let tasks = &transfers.work.tasks;
        let nothing_waits =
            transfers.are_independent() && tasks.ids().all(|task| tasks.awaits[task].is_empty());
        let count = if nothing_waits {
            1
        } else {
            (FULL_SCHEDULE_TASKS / tasks.len().max(1)).max(2)
        };
        // Where the score is only a guess and few caps can be tried, one for each doubling will do.
        let stride = if count == 2 { 8 } else { 1 };
        let scored = Self::caps()
            .step_by(stride)
            .map(Ddp::with_cap)
            .map(|rule| (quick_score(transfers, rule), rule));
        let distinct = scored.dedup_by(|a, b| a.0 == b.0).collect_vec();
        // The score knows nothing of waits, so half of the list is spread over all sizes.
        let spread = distinct
            .iter()
            .step_by(distinct.len().div_ceil((count / 2).max(1)))
            .take(count / 2);
        let best = distinct
            .iter()
            .sorted_by(|a, b| a.0.0.total_cmp(&b.0.0).then(a.0.1.cmp(&b.0.1)));
        best.take(count - count / 2)
            .chain(spread)
            .map(|&(_, rule)| rule)
            .unique_by(|rule| rule.cap_bytes)
            .collect()
    }
}

/// The step and the number of buckets, if nothing waits for a collective.
fn quick_score(transfers: &Transfers, rule: Ddp) -> (f64, usize) {
    let ready_us = |group: &[TransferId]| {
        group
            .iter()
            .map(|&id| transfers[id].ready_us)
            .fold(0.0, f64::max)
    };
    let mut buckets = rule
        .groups(transfers)
        .map(|group| (ready_us(group), transfers.work.charge(group)))
        .collect_vec();
    buckets.sort_by(|a, b| a.0.total_cmp(&b.0));
    let (mut lost_us, mut network_us) = (0.0, 0.0f64);
    for (ready_us, charge) in &buckets {
        network_us = network_us.max(ready_us + lost_us + charge.setup_us) + charge.network_us;
        lost_us += charge.setup_us + charge.drag_us;
    }
    (
        network_us.max(transfers.compute_us() + lost_us),
        buckets.len(),
    )
}

impl Strategy for BestCap {
    fn name(&self) -> &str {
        "best-cap"
    }

    fn partition(&self, graph: &AllreduceGraph, options: &Options) -> Result<Partition, Error> {
        let transfers = graph.transfers();
        let caps = Self::shortlist(transfers);
        let defaults: [&dyn Strategy; 3] = [&Ddp::default(), &Xla::default(), &super::Unfused];
        let rules = caps
            .iter()
            .map(|rule| rule as &dyn Strategy)
            .chain(defaults);
        let (schedules, mut errors): (Vec<_>, Vec<_>) = rules
            .map(|rule| rule.partition(graph, options)?.schedule(transfers, options))
            .partition_result();
        let timed = schedules
            .into_iter()
            .map(|schedule| (step_us(&transfers.work, &schedule, 1.0), schedule));
        match timed.min_by(|a, b| a.0.total_cmp(&b.0)) {
            Some((_, schedule)) => Ok(Partition(Proposal::Scheduled {
                schedule,
                best_cuts_us: None,
            })),
            None => Err(errors.swap_remove(0)),
        }
    }
}
