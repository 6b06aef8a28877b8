//! The two streams of the step model, with the ops between two slots taken in one stride.

use super::timeline::Cut;
use crate::schedule::Window;

#[derive(Default)]
pub(super) struct Clock {
    /// How far the compute stream is behind the sum of its op times.
    lag_us: f64,
    pub network_us: f64,
    /// From `passed` on, the waits still ahead: a slot, and the lag that it forces. Both rise.
    waits: Vec<(u32, f64)>,
    passed: usize,
}

impl Clock {
    pub fn reset(&mut self) {
        (self.lag_us, self.network_us, self.passed) = (0.0, 0.0, 0);
        self.waits.clear();
    }

    /// When the compute stream gets to `slot`.
    pub fn reaches_us(&self, slot_us: &[f64], slot: u32) -> f64 {
        let ahead = &self.waits[self.passed..];
        let forced = ahead[..ahead.partition_point(|&(wait, _)| wait < slot)].last();
        slot_us[slot as usize] + forced.map_or(self.lag_us, |&(_, lag_us)| lag_us.max(self.lag_us))
    }

    #[inline]
    pub fn send(&mut self, slot_us: &[f64], slot: u32, cut: &Cut, slowdown: f64) {
        while let Some(&(_, lag_us)) = self
            .waits
            .get(self.passed)
            .filter(|&&(wait, _)| wait < slot)
        {
            self.lag_us = later(self.lag_us, lag_us);
            self.passed += 1;
        }
        let Cut {
            window: Window { wait, .. },
            charge,
            ..
        } = *cut;
        let issued_us = slot_us[slot as usize] + self.lag_us + charge.setup_us;
        self.network_us = later(self.network_us, issued_us) + charge.network_us * slowdown;
        self.lag_us += charge.setup_us + charge.drag_us;

        // This bucket ends last, so no wait from its own on can force a greater lag.
        let lag_us = self.network_us - slot_us[wait as usize];
        if lag_us > self.lag_us {
            while self.waits.len() > self.passed
                && self.waits.pop_if(|&mut (other, _)| other >= wait).is_some()
            {}
            if self.waits[self.passed..]
                .last()
                .is_none_or(|&(_, forced_us)| forced_us < lag_us)
            {
                self.waits.push((wait, lag_us));
            }
        }
    }

    pub fn end_us(&self, slot_us: &[f64]) -> f64 {
        let forced_us = self.waits.last().map_or(0.0, |&(_, lag_us)| lag_us);
        slot_us[slot_us.len() - 1] + self.lag_us.max(forced_us)
    }
}

/// `f64::max` without its care for NaN, which slows the search's inner loop.
#[inline]
fn later(a_us: f64, b_us: f64) -> f64 {
    if a_us > b_us { a_us } else { b_us }
}
