//! Local search on a sequence: move a cut, merge, split, or change a bucket's turn.
//!
//! It is threshold accepting with a fixed seed and only exact arithmetic, so that every machine
//! finds the same plan.

use fastrand::Rng;

use super::clock::Clock;
use super::timeline::{Cut, Timeline, Times};

/// A legal sequence and its times.
#[derive(Clone)]
pub(super) struct Timed {
    pub sequence: Vec<Cut>,
    pub times: Times,
}

/// What the search minimises.
#[derive(Clone, Copy)]
pub(super) struct Goal {
    /// The weight of the step on the slower link, beside the step itself.
    pub slow_weight: f64,
    /// A step above this is never taken.
    pub ceiling_us: f64,
}

impl Goal {
    /// The slower link still counts a little: it shows a way where the step is flat.
    pub const FASTEST: Self = Self {
        slow_weight: 0.03,
        ceiling_us: f64::INFINITY,
    };

    /// A bucket must save this share of the step to be worth having.
    const BUCKET: f64 = 2e-6;

    pub fn cost(self, times: Times, buckets: usize) -> f64 {
        if times.step_us > self.ceiling_us {
            return f64::INFINITY;
        }
        (times.step_us + self.slow_weight * times.slow_us) * (1.0 + Self::BUCKET * buckets as f64)
    }
}

/// Trying one change costs about as much as timing this many more buckets.
const CHANGE_WORK: usize = 8;

/// The best sequence that is found to beat `start` within `work`, counted in buckets timed.
pub(super) fn polish(timeline: &Timeline, start: &Timed, goal: Goal, work: usize) -> Option<Timed> {
    let mut random = Rng::with_seed(0);
    let mut clocks = <[Clock; 2]>::default();
    let mut cost = goal.cost(start.times, start.sequence.len());
    let exposed_us = (start.times.step_us - timeline.transfers.compute_us()).max(0.0);
    let heat_us = exposed_us * 0.2 / start.sequence.len().max(20) as f64;
    let chain_work = if timeline.chained.is_empty() {
        0
    } else {
        timeline.members.len() / 4
    };
    let (mut current, mut trial) = (start.sequence.clone(), Vec::new());
    let mut best = (cost, None);
    let mut spent = 0;
    while spent < work {
        spent += current.len() + chain_work + CHANGE_WORK;
        trial.clone_from(&current);
        let Some(times) = change(timeline, &mut trial, &mut random)
            .and_then(|()| timeline.time(&trial, &mut clocks))
        else {
            continue;
        };
        let left = 1.0 - (spent as f64 / work as f64).min(1.0);
        let trial_cost = goal.cost(times, trial.len());
        if trial_cost <= cost + heat_us * left * left * left * random.f64() {
            std::mem::swap(&mut current, &mut trial);
            cost = trial_cost;
            if cost < best.0 {
                best = (
                    cost,
                    Some(Timed {
                        sequence: current.clone(),
                        times,
                    }),
                );
            }
        }
    }
    best.1
}

/// Makes one random change, or gives none if the one drawn does not apply.
fn change(timeline: &Timeline, sequence: &mut Vec<Cut>, random: &mut Rng) -> Option<()> {
    let at = draw(random, sequence.len());
    let cut = sequence[at];
    let of = |members: std::ops::Range<usize>| {
        timeline
            .can_merge(members.clone())
            .then(|| timeline.cut(cut.lane, members))
    };
    let next_in_lane = || (at + 1..sequence.len()).find(|&next| sequence[next].lane == cut.lane);
    match random.u8(0..8) {
        0..4 => {
            let next = next_in_lane()?;
            let (end, stride) = (sequence[next].end, stride(random));
            let border = if random.bool() {
                cut.end + stride
            } else {
                cut.end.saturating_sub(stride)
            };
            if border <= cut.start || border >= end {
                let (kept, dropped) = if border >= end {
                    (at, next)
                } else {
                    (next, at)
                };
                sequence[kept] = of(cut.start..end)?;
                sequence.remove(dropped);
            } else {
                (sequence[at], sequence[next]) = (of(cut.start..border)?, of(border..end)?);
            }
        }
        4 => {
            let next = next_in_lane()?;
            let merged = of(cut.start..sequence[next].end)?;
            sequence.remove(next);
            sequence.remove(at);
            sequence.insert(at + draw(random, next - at), merged);
        }
        5 | 6 if cut.end - cut.start > 1 => {
            let border = cut.start + 1 + draw(random, cut.end - cut.start - 1);
            sequence[at] = of(cut.start..border)?;
            sequence.insert(at + 1, of(border..cut.end)?);
            let is_later = random.bool();
            if random.bool() {
                change_turn(
                    sequence,
                    at + usize::from(is_later),
                    is_later,
                    stride(random),
                );
            }
        }
        _ => change_turn(sequence, at, random.bool(), stride(random))?,
    }
    Some(())
}

/// Moves a bucket past up to `count` buckets of other lanes.
fn change_turn(sequence: &mut [Cut], at: usize, is_later: bool, count: usize) -> Option<()> {
    let lane = sequence[at].lane;
    let is_other = |cut: &&Cut| cut.lane != lane;
    let passed = if is_later {
        let passed = sequence[at + 1..]
            .iter()
            .take(count)
            .take_while(is_other)
            .count();
        sequence[at..=at + passed].rotate_left(1);
        passed
    } else {
        let passed = sequence[..at]
            .iter()
            .rev()
            .take(count)
            .take_while(is_other)
            .count();
        sequence[at - passed..=at].rotate_right(1);
        passed
    };
    (passed > 0).then_some(())
}

/// A number below `bound`, drawn alike whatever the width of `usize`.
fn draw(random: &mut Rng, bound: usize) -> usize {
    random.u32(..bound as u32) as usize
}

/// Mostly 1, sometimes up to 32.
fn stride(random: &mut Rng) -> usize {
    let scale = 1 << random.u8(0..6);
    1 + draw(random, scale)
}
