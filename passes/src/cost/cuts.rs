//! The cuts that get queues of tensors through one link soonest.
//!
//! For one queue, the earliest finish of the first `j` tensors obeys
//! `f(j) = min over i < j of max(f(i), ready(j)) + link(bytes(i..j))`. As `f` never falls and the
//! link is piecewise linear, a sliding-window minimum for each piece finds it in O(n x pieces).
//! For several queues, the same holds along each axis of the lattice of their prefixes.

use std::collections::VecDeque;
use std::ops::Range;

use super::Curve;

/// Tensors that may be merged with their neighbours.
pub(crate) struct Queue {
    /// When each is ready; rising.
    pub ready_us: Vec<f64>,
    /// The bytes before each, and of all.
    pub bytes_before: Vec<u64>,
    /// For each, the first that may share its bucket; rising.
    pub first_partner: Vec<usize>,
    /// The time of one tensor alone.
    pub alone: Curve,
    /// The time of several; no less.
    pub packed: Curve,
}

impl Queue {
    fn time_us(&self, tensors: Range<usize>) -> f64 {
        let curve = if tensors.len() == 1 {
            &self.alone
        } else {
            &self.packed
        };
        curve.time_us(self.bytes_before[tensors.end] - self.bytes_before[tensors.start])
    }
}

/// The earliest finish of every combination of the queues' prefixes.
pub(crate) struct Lattice<'q> {
    queues: &'q [Queue],
    strides: Vec<usize>,
    finish_us: Vec<f64>,
    /// By state: the queue of its last bucket, and where that bucket starts.
    last: Vec<(u32, u32)>,
}

impl<'q> Lattice<'q> {
    /// The number of states for queues of these lengths.
    pub fn states(lengths: impl Iterator<Item = usize>) -> usize {
        lengths.fold(1, |states: usize, length| states.saturating_mul(length + 1))
    }

    pub fn solve(queues: &'q [Queue]) -> Self {
        let lengths = || queues.iter().map(|queue| queue.ready_us.len());
        let strides: Vec<_> = (0..queues.len())
            .map(|axis| Self::states(lengths().take(axis)))
            .collect();
        let states = Self::states(lengths());
        let mut lattice = Self {
            queues,
            strides,
            finish_us: vec![f64::INFINITY; states],
            last: vec![(0, 0); states],
        };
        lattice.finish_us[0] = f64::NEG_INFINITY;
        // An axis has one line in progress for each state of the axes below it.
        let mut lines: Vec<Vec<Line>> = lattice
            .strides
            .iter()
            .map(|&stride| vec![Line::default(); stride])
            .collect();
        for state in 1..states {
            for (axis, queue) in queues.iter().enumerate() {
                let (stride, end) = (lattice.strides[axis], lattice.prefix(state, axis));
                if end > 0 {
                    let finish_us =
                        |prefix: usize| lattice.finish_us[state - (end - prefix) * stride];
                    let (best_us, start) =
                        lines[axis][state % stride].extend(queue, end, finish_us);
                    if best_us < lattice.finish_us[state] {
                        (lattice.finish_us[state], lattice.last[state]) =
                            (best_us, (axis as u32, start as u32));
                    }
                }
            }
        }
        lattice
    }

    fn prefix(&self, state: usize, axis: usize) -> usize {
        state / self.strides[axis] % (self.queues[axis].ready_us.len() + 1)
    }

    /// The earliest finish of all the tensors.
    pub fn finish_us(&self) -> f64 {
        self.finish_us[self.finish_us.len() - 1]
    }

    /// Buckets in sending order that finish by `deadline_us`, or else as early as any can.
    ///
    /// Where there is time to spare, even for a link `margin` times slower, buckets grow.
    pub fn buckets(&self, deadline_us: f64, margin: f64) -> Vec<(usize, Range<usize>)> {
        let mut buckets = Vec::new();
        let (mut state, mut deadline_us) = (self.finish_us.len() - 1, deadline_us);
        while state > 0 {
            let (axis, mut start) = (self.last[state].0 as usize, self.last[state].1 as usize);
            let (queue, end) = (&self.queues[axis], self.prefix(state, axis));
            let state_at = |start: usize| state - (end - start) * self.strides[axis];
            let latest_start_us = |start: usize| deadline_us - margin * queue.time_us(start..end);
            let has_time = |start| {
                self.finish_us[state_at(start)].max(queue.ready_us[end - 1])
                    <= latest_start_us(start)
            };
            while start > queue.first_partner[end - 1] && has_time(start - 1) {
                start -= 1;
            }
            let needed_us = self.finish_us[state_at(start)];
            (state, deadline_us) = (state_at(start), latest_start_us(start).max(needed_us));
            buckets.push((axis, start..end));
        }
        buckets.reverse();
        buckets
    }
}

/// The sliding windows along one line of the lattice.
#[derive(Clone, Default)]
struct Line {
    /// The prefixes before this one are done by the time the newest tensor is ready.
    first_busy: usize,
    pieces: Vec<Window>,
}

/// The prefixes from which the last bucket's size would lie on one piece of the link.
#[derive(Clone, Default)]
struct Window {
    /// The first prefix that has not entered yet.
    next: usize,
    /// Prefixes with their scores, both rising.
    best: VecDeque<(usize, f64)>,
}

impl Line {
    /// The earliest finish of the first `end` tensors, and the start of its last bucket.
    fn extend(
        &mut self,
        queue: &Queue,
        end: usize,
        finish_us: impl Fn(usize) -> f64,
    ) -> (f64, usize) {
        let (ready_us, first) = (queue.ready_us[end - 1], queue.first_partner[end - 1]);
        if end == 1 {
            self.first_busy = 0;
            self.pieces
                .iter_mut()
                .for_each(|window| (window.next, _) = (0, window.best.clear()));
        }
        while self.first_busy < end && finish_us(self.first_busy) <= ready_us {
            self.first_busy += 1;
        }
        let from = |start: usize| {
            (
                finish_us(start).max(ready_us) + queue.time_us(start..end),
                start,
            )
        };
        let earlier = |a: (f64, usize), b: (f64, usize)| {
            if b.0 < a.0 || (b.0 == a.0 && b.1 < a.1) {
                b
            } else {
                a
            }
        };
        // Of the prefixes that leave the link idle, the longest makes the smallest bucket.
        let mut best = earlier(
            from(end - 1),
            from(self.first_busy.saturating_sub(1).max(first)),
        );

        let oldest = self.first_busy.max(first);
        let bytes_from = |start: usize| queue.bytes_before[end] - queue.bytes_before[start];
        let pieces = queue.packed.pieces();
        let reached =
            pieces.partition_point(|piece| oldest < end && piece.from_bytes <= bytes_from(oldest));
        self.pieces
            .resize_with(reached.max(self.pieces.len()), Window::default);
        let mut expired = oldest;
        for (piece, window) in pieces[..reached].iter().zip(&mut self.pieces).rev() {
            window.next = window.next.max(expired);
            while window.next < end && bytes_from(window.next) >= piece.from_bytes {
                let score = finish_us(window.next)
                    - queue.bytes_before[window.next] as f64 * piece.us_per_byte;
                while window
                    .best
                    .pop_back_if(|&mut (_, other)| other > score)
                    .is_some()
                {}
                window.best.push_back((window.next, score));
                window.next += 1;
            }
            while window
                .best
                .pop_front_if(|&mut (start, _)| start < expired)
                .is_some()
            {}
            if let Some(&(start, _)) = window.best.front() {
                best = earlier(
                    best,
                    (finish_us(start) + piece.time_us(bytes_from(start)), start),
                );
            }
            expired = window.next;
            if expired == end {
                break;
            }
        }
        best
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn random_queue(random: &mut fastrand::Rng) -> Queue {
        let curve =
            Curve::new((0..random.usize(1..6)).map(|_| (random.u64(1..400), random.f64() * 50.0)))
                .unwrap();
        let (count, reach) = (random.usize(1..7), random.usize(0..7));
        let mut ready_us: Vec<f64> = (0..count).map(|_| random.u8(0..8) as f64 * 10.0).collect();
        ready_us.sort_by(f64::total_cmp);
        let mut bytes_before: Vec<u64> = (0..=count).map(|_| random.u64(0..600)).collect();
        bytes_before.sort();
        let first_partner = (0..count).map(|at| at.saturating_sub(reach)).collect();
        Queue {
            ready_us,
            bytes_before,
            first_partner,
            alone: curve.clone(),
            packed: curve,
        }
    }

    fn brute_force(queues: &[Queue], sent: &mut [usize], free_us: f64) -> f64 {
        let mut best_us = f64::INFINITY;
        for (axis, queue) in queues.iter().enumerate() {
            let start = sent[axis];
            for end in (start + 1..=queue.ready_us.len())
                .filter(|&end| queue.first_partner[end - 1] <= start)
            {
                sent[axis] = end;
                best_us = best_us.min(brute_force(
                    queues,
                    sent,
                    free_us.max(queue.ready_us[end - 1]) + queue.time_us(start..end),
                ));
            }
            sent[axis] = start;
        }
        if best_us.is_finite() {
            best_us
        } else {
            free_us
        }
    }

    #[test]
    fn cuts_equal_brute_force() {
        let mut random = fastrand::Rng::with_seed(7);
        for case in 0..300 {
            let queues: Vec<_> = (0..1 + case % 2)
                .map(|_| random_queue(&mut random))
                .collect();
            let buckets = Lattice::solve(&queues).buckets(0.0, 1.25);
            let finish_us = buckets
                .into_iter()
                .fold(0.0f64, |free_us, (axis, tensors)| {
                    free_us.max(queues[axis].ready_us[tensors.end - 1])
                        + queues[axis].time_us(tensors)
                });
            assert!(
                (finish_us - brute_force(&queues, &mut [0; 2], 0.0)).abs() < 1e-9,
                "case {case}"
            );
        }
    }
}
