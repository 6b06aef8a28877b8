//! Free memory by slot, for moves that hold a buffer longer.

use std::ops::Range;

/// More than any verified graph can hold, and safe to add to.
const PLENTY: i64 = 1 << 61;

/// A segment tree with range updates, which finds the nearest slot that is short of memory.
pub(crate) struct Headroom {
    leaves: usize,
    /// By tree node: the least free bytes below it, not counting what its ancestors add.
    least: Vec<i64>,
    /// By tree node: what is added to all the slots below it.
    added: Vec<i64>,
}

impl Headroom {
    pub fn new(free: impl ExactSizeIterator<Item = u64>) -> Self {
        let leaves = free.len().next_power_of_two();
        let mut least = vec![PLENTY; 2 * leaves];
        least[leaves..]
            .iter_mut()
            .zip(free)
            .for_each(|(leaf, free)| *leaf = free.min(PLENTY as u64) as i64);
        for node in (1..leaves).rev() {
            least[node] = least[2 * node].min(least[2 * node + 1]);
        }
        Self {
            leaves,
            least,
            added: vec![0; 2 * leaves],
        }
    }

    /// Takes `bytes` from each of `slots`; a negative count gives some back.
    pub fn hold(&mut self, slots: Range<u32>, bytes: i64) {
        if slots.is_empty() || bytes == 0 {
            return;
        }
        let (first, last) = (
            self.leaves + slots.start as usize,
            self.leaves + slots.end as usize - 1,
        );
        let (mut left, mut right) = (first, last + 1);
        while left < right {
            for node in [
                (left % 2 == 1).then_some(left),
                (right % 2 == 1).then(|| right - 1),
            ]
            .into_iter()
            .flatten()
            {
                self.least[node] -= bytes;
                self.added[node] -= bytes;
            }
            (left, right) = (left.div_ceil(2), right / 2);
        }
        for level in 1..=self.leaves.ilog2() {
            for node in [first >> level, last >> level] {
                self.least[node] =
                    self.least[2 * node].min(self.least[2 * node + 1]) + self.added[node];
            }
        }
    }

    /// The first of `slots` with less than `bytes` free.
    pub fn first_short(&self, slots: Range<u32>, bytes: i64) -> Option<u32> {
        self.find(1, 0..self.leaves as u32, &slots, bytes, false)
    }

    /// The earliest slot of `slots` from which `bytes` are free up to their end.
    pub fn free_since(&self, slots: Range<u32>, bytes: i64) -> u32 {
        self.find(1, 0..self.leaves as u32, &slots, bytes, true)
            .map_or(slots.start, |short| short + 1)
    }

    fn find(
        &self,
        node: usize,
        span: Range<u32>,
        slots: &Range<u32>,
        bytes: i64,
        from_end: bool,
    ) -> Option<u32> {
        if self.least[node] >= bytes
            || span.end <= slots.start
            || slots.end <= span.start
            || slots.is_empty()
        {
            return None;
        }
        if node >= self.leaves {
            return Some(span.start);
        }
        let middle = span.start.midpoint(span.end);
        let mut halves = [
            (2 * node, span.start..middle),
            (2 * node + 1, middle..span.end),
        ];
        if from_end {
            halves.reverse();
        }
        halves.into_iter().find_map(|(child, span)| {
            self.find(child, span, slots, bytes - self.added[node], from_end)
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn agrees_with_a_plain_list() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut free: Vec<i64> = (0..37).map(|_| random.i64(0..100)).collect();
        let mut tree = Headroom::new(free.iter().map(|&bytes| bytes as u64));
        for _ in 0..2000 {
            let (slots, bytes) = (random.u32(0..37)..random.u32(0..=37), random.i64(-50..=50));
            let short = || slots.clone().filter(|&slot| free[slot as usize] < bytes);
            assert_eq!(tree.first_short(slots.clone(), bytes), short().next());
            assert_eq!(
                tree.free_since(slots.clone(), bytes),
                short().next_back().map_or(slots.start, |slot| slot + 1)
            );
            tree.hold(slots.clone(), bytes);
            slots.for_each(|slot| free[slot as usize] -= bytes);
        }
    }
}
