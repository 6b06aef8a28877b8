//! Choosing among finished schedules.

use super::timeline::{SLOWDOWN, Times};
use crate::Error;
use crate::analysis::Transfers;
use crate::cost::memory;
use crate::cost::simulator::step_us;
use crate::planner::TIE;
use crate::schedule::Schedule;

/// Whether `step_us` ties with the lower bound.
pub(super) fn is_near_bound(transfers: &Transfers, step_us: f64) -> bool {
    step_us <= transfers.lower_bound_us() * (1.0 + TIE)
}

struct Candidate {
    schedule: Schedule,
    times: Times,
    /// How many places in the order of the ops were broken by choice.
    moves: usize,
}

/// The schedules found so far that fit, as the step model itself judges them.
pub(super) struct Candidates<'a> {
    transfers: &'a Transfers<'a>,
    limit_bytes: u64,
    least_peak_bytes: u64,
    fitting: Vec<Candidate>,
}

impl<'a> Candidates<'a> {
    pub fn new(transfers: &'a Transfers<'a>, limit_bytes: u64) -> Self {
        Self {
            transfers,
            limit_bytes,
            least_peak_bytes: u64::MAX,
            fitting: Vec::new(),
        }
    }

    /// Records a peak, and tells whether it is within the limit.
    pub fn fits(&mut self, peak_bytes: u64) -> bool {
        self.least_peak_bytes = self.least_peak_bytes.min(peak_bytes);
        peak_bytes <= self.limit_bytes
    }

    /// Takes `schedule` in, unless it is too slow to matter. Tells whether it may be within the limit.
    pub fn offer(&mut self, schedule: Schedule, moves: usize) -> bool {
        let work = &self.transfers.work;
        let nominal_us = step_us(work, &schedule, 1.0);
        if nominal_us > self.ceiling_us() {
            return true;
        }
        let fits = self.fits(memory::peak(work, &schedule));
        if fits {
            let times = Times {
                step_us: nominal_us,
                slow_us: step_us(work, &schedule, SLOWDOWN),
            };

            self.fitting.push(Candidate {
                schedule,
                times,
                moves,
            });
            let ceiling_us = self.ceiling_us();
            self.fitting
                .retain(|other| other.times.step_us <= ceiling_us);
        }
        fits
    }

    pub fn best_us(&self) -> f64 {
        let steps_us = self.fitting.iter().map(|candidate| candidate.times.step_us);
        steps_us.fold(f64::INFINITY, f64::min)
    }

    /// Whether no other plan could be faster than the choice by more than a tie.
    pub fn meet_the_bound(&self) -> bool {
        self.best_us() <= self.transfers.lower_bound_us() * (1.0 + 0.3 * TIE)
    }

    /// The slowest step that ties with the best: a little inside what is promised, for rounding.
    /// Near the bound, no rival is tried, so the promise is kept to the bound itself.
    pub fn ceiling_us(&self) -> f64 {
        let best_us = if self.meet_the_bound() {
            self.transfers.lower_bound_us()
        } else {
            self.best_us()
        };
        best_us * (1.0 + 0.9 * TIE)
    }

    /// Whether some plan meets the bound even on the slower link.
    pub fn leave_nothing_to_gain(&self) -> bool {
        self.fitting
            .iter()
            .any(|candidate| is_near_bound(self.transfers, candidate.times.slow_us))
    }

    /// Times are never exact. So of those that tie, this is the best on a slower link; then the one
    /// that moves least; then the one with the fewest collectives.
    pub fn choose(self) -> Result<Schedule, Error> {
        let slow_us = self
            .fitting
            .iter()
            .map(|candidate| candidate.times.slow_us)
            .fold(f64::INFINITY, f64::min);
        let robust = self
            .fitting
            .into_iter()
            .filter(|candidate| candidate.times.slow_us <= slow_us * (1.0 + TIE / 10.0));
        let chosen =
            robust.min_by_key(|candidate| (candidate.moves, candidate.schedule.buckets.len()));
        let error = Error::MemoryLimit {
            limit_bytes: self.limit_bytes,
            least_peak_bytes: self.least_peak_bytes,
        };
        chosen.map(|candidate| candidate.schedule).ok_or(error)
    }
}
