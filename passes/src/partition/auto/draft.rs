//! The best sequence found so far for one order of the compute.

use super::choice::is_near_bound;
use super::polish::{Goal, Timed, polish};
use super::seeds::{joint_cuts, separate_cuts};
use super::timeline::{Cut, SLOWDOWN, Timeline};
use crate::cost::cuts::Lattice;
use crate::schedule::Schedule;

/// The most states for which several lanes are cut jointly.
const MAX_JOINT_STATES: usize = 50_000;

/// Seeds are made until they have cut this many transfers.
const SEED_WORK: usize = 20_000;

pub(super) struct Draft<'a> {
    pub timeline: Timeline<'a>,
    pub best: Timed,
    /// The step of the best cuts, if they were found exactly.
    pub exact_us: Option<f64>,
}

impl<'a> Draft<'a> {
    /// Starts from the best of a few cuts of the lanes.
    pub fn new(timeline: Timeline<'a>) -> Self {
        let total_bytes = timeline.bytes(0..timeline.members.len());
        let shapes: &[(f64, u64)] = match (timeline.is_free_of_waits(), timeline.lanes.len()) {
            (true, 1) => &[],
            (true, _) => &[(1.0, 1), (SLOWDOWN, 1), (2.0, 1)],
            (false, _) => &[(2.0, 1), (1.0, 1), (1.0, 16), (2.0, 48)],
        };
        let seed = |(slowdown, parts)| {
            timed(
                &timeline,
                separate_cuts(&timeline, slowdown, total_bytes / parts),
            )
        };
        let (mut best, exact_us) = match shapes.first() {
            Some(&shape) => (seed(shape), None),
            None => jointly(&timeline),
        };
        let affordable = (SEED_WORK / timeline.members.len()).max(2);
        for &shape in shapes.iter().take(affordable).skip(1) {
            if is_near_bound(timeline.transfers, best.times.slow_us) {
                break;
            }
            best = std::cmp::min_by(best, seed(shape), |a, b| cost(a).total_cmp(&cost(b)));
        }
        Self {
            timeline,
            best,
            exact_us,
        }
    }

    /// Cuts all lanes jointly, where that is exact, affordable and not yet done.
    /// Tells whether it found a better sequence.
    pub fn solve_exactly(&mut self) -> bool {
        let states = Lattice::states(self.timeline.lanes.iter().map(|lane| lane.range.len()));
        let applies = self.exact_us.is_none()
            && self.timeline.lanes.len() > 1
            && self.timeline.is_free_of_waits()
            && states <= MAX_JOINT_STATES;
        if !applies {
            return false;
        }
        let exact;
        (exact, self.exact_us) = jointly(&self.timeline);
        let is_better = exact.times.step_us < self.best.times.step_us;
        if is_better {
            self.best = exact;
        }
        is_better
    }

    /// Searches on for at most `work`, and no longer than a timeline of this size can use.
    /// Tells whether it found a better sequence.
    pub fn polish(&mut self, goal: Goal, work: usize) -> bool {
        let members = self.timeline.members.len();
        let useful = 20 * members.saturating_mul(members + 8);
        // With nothing left to gain but fewer buckets, a few tries at each are enough.
        let buckets = self.best.sequence.len();
        let useful = if is_near_bound(self.timeline.transfers, self.best.times.slow_us) {
            useful.min(100 * buckets * (buckets + 8))
        } else {
            useful
        };
        let Some(better) = polish(&self.timeline, &self.best, goal, work.min(useful)) else {
            return false;
        };
        self.best = better;
        true
    }

    pub fn cost(&self) -> f64 {
        cost(&self.best)
    }

    pub fn schedule(&self) -> Schedule {
        self.timeline.schedule(&self.best.sequence)
    }

    /// How often an op does not follow the one that it followed in the input.
    pub fn moves(&self) -> usize {
        self.timeline
            .spine
            .ops
            .windows(2)
            .filter(|pair| pair[1] < pair[0])
            .count()
    }
}

/// The joint cuts of all lanes, and their step where they are proven best.
fn jointly(timeline: &Timeline) -> (Timed, Option<f64>) {
    let (sequence, step_us) = joint_cuts(timeline);
    (
        timed(timeline, sequence),
        timeline.is_priced_by_link().then_some(step_us),
    )
}

fn timed(timeline: &Timeline, sequence: Vec<Cut>) -> Timed {
    Timed {
        times: timeline
            .time(&sequence, &mut Default::default())
            .expect("seeds are legal"),
        sequence,
    }
}

fn cost(timed: &Timed) -> f64 {
    Goal::FASTEST.cost(timed.times, timed.sequence.len())
}
