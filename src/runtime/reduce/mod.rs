//! Sums the repeated rows of a sparse gradient.
//!
//! Only the indices are sorted. The values are summed on the way to where they are needed, so they
//! cross the memory bus once.

mod sums;

pub use sums::Reduced;
pub(super) use sums::Tables;

use std::ops::Range;

use super::Error;
use crate::server::{OutOfRange, SparseGradient};

/// Reduces sparse gradients, keeping its working memory from one to the next.
///
/// The order is defined: rows come out ascending, and equal rows are summed in the order given.
///
/// ```
/// use gradfuse::runtime::Reducer;
/// use gradfuse::server::{OutOfRange, SparseGradient};
///
/// let gradient = SparseGradient::new(&[3, 0, 3], &[1.0, 2.0, 4.0], 1)?;
/// let mut reducer = Reducer::default();
/// let reduced = reducer.reduce(gradient, 0..5, OutOfRange::Refuse)?;
/// assert!(reduced.rows().eq([0, 3]));
/// assert_eq!(reduced.to_vec(), [2.0, 5.0]);
/// # Ok::<(), gradfuse::runtime::Error>(())
/// ```
#[derive(Clone, Debug, Default)]
pub struct Reducer {
    entries: Vec<Entry>,
    spare: Vec<Entry>,
}

/// A table row, and the position in the gradient of some values for it.
#[derive(Clone, Copy, Debug, Default)]
struct Entry {
    row: usize,
    position: usize,
}

impl Reducer {
    /// Reduces the gradient of a table, or of the shard of one that holds `rows`.
    pub fn reduce<'a, T>(
        &'a mut self,
        gradient: SparseGradient<'a, T>,
        rows: Range<usize>,
        out_of_range: OutOfRange,
    ) -> Result<Reduced<'a, T>, Error> {
        let indices = gradient.indices();
        out_of_range.check(indices, &rows)?;
        self.sort(indices, 0..indices.len(), &rows);
        Ok(self.mean(gradient, rows.len(), 1))
    }

    /// Sorts `positions` by their index, stably, and drops those outside `rows`.
    pub(super) fn sort(
        &mut self,
        indices: &[i64],
        positions: impl Iterator<Item = usize>,
        rows: &Range<usize>,
    ) {
        self.entries.clear();
        self.entries.reserve(indices.len());
        self.entries.extend(positions.filter_map(|position| {
            let row = local_row(indices[position], rows)?;
            Some(Entry { row, position })
        }));
        sort_by_row(&mut self.entries, &mut self.spare, rows.len());
    }

    /// The sums of the gradient that was last sorted, each divided by `count`.
    pub(super) fn mean<'a, T>(
        &'a self,
        gradient: SparseGradient<'a, T>,
        table_rows: usize,
        count: usize,
    ) -> Reduced<'a, T> {
        Reduced {
            entries: &self.entries,
            gradient,
            table_rows,
            count,
        }
    }
}

/// Where the row at `index` of a whole table stands among `rows`, if it is one of them.
pub(super) fn local_row(index: i64, rows: &Range<usize>) -> Option<usize> {
    let row = usize::try_from(index).ok()?;
    rows.contains(&row).then(|| row - rows.start)
}

/// A stable sort that allocates nothing once `spare` has grown: radix, least digit first.
fn sort_by_row(entries: &mut Vec<Entry>, spare: &mut Vec<Entry>, rows: usize) {
    // Up to here the standard sort is the faster, and works on the stack.
    const SHORT: usize = 128;
    const MAX_DIGIT_BITS: u32 = 11;
    if entries.len() <= SHORT {
        return entries.sort_by_key(|entry| entry.row);
    }
    let row_bits = (rows - 1).max(1).ilog2() + 1;
    let digit_bits = row_bits.div_ceil(row_bits.div_ceil(MAX_DIGIT_BITS));
    let next = &mut [0; 1 << MAX_DIGIT_BITS][..1 << digit_bits];
    spare.resize(entries.len(), Entry::default());
    for shift in (0..row_bits).step_by(digit_bits as usize) {
        let digit = |entry: &Entry| (entry.row >> shift) & ((1 << digit_bits) - 1);
        next.fill(0);
        entries.iter().for_each(|entry| next[digit(entry)] += 1);
        next.iter_mut()
            .fold(0, |start, count| start + std::mem::replace(count, start));
        for entry in entries.iter() {
            let place = &mut next[digit(entry)];
            spare[*place] = *entry;
            *place += 1;
        }
        std::mem::swap(entries, spare);
    }
}
