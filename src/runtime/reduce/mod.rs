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
    /// By digit: where its next entry goes.
    places: Vec<usize>,
    distinct: usize,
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
        self.entries.resize(indices.len(), Entry::default());
        let (entries, mut kept) = (self.entries.as_mut_slice(), 0);
        for position in positions {
            if let Some(row) = local_row(indices[position], rows) {
                entries[kept] = Entry { row, position };
                kept += 1;
            }
        }
        self.entries.truncate(kept);
        self.sort_by_row(rows.len());
        let repeats = self.entries.array_windows().filter(|[a, b]| a.row == b.row);
        self.distinct = self.entries.len() - repeats.count();
    }

    /// A stable sort that allocates nothing once its buffers have grown: radix, least digit first.
    fn sort_by_row(&mut self, rows: usize) {
        // Up to here the standard sort is the faster, and works on the stack.
        const SHORT: usize = 128;
        const MAX_DIGIT_BITS: u32 = 12;
        let (entries, spare) = (&mut self.entries, &mut self.spare);
        if entries.len() <= SHORT {
            return entries.sort_by_key(|entry| entry.row);
        }
        let row_bits = (rows - 1).max(1).ilog2() + 1;
        let passes = row_bits.div_ceil(MAX_DIGIT_BITS.min(entries.len().ilog2() + 3));
        let digit_bits = row_bits.div_ceil(passes);
        self.places.resize(1 << MAX_DIGIT_BITS, 0);
        let places = &mut self.places[..1 << digit_bits];
        spare.resize(entries.len(), Entry::default());
        for shift in (0..row_bits).step_by(digit_bits as usize) {
            let digit = |entry: &Entry| (entry.row >> shift) & ((1 << digit_bits) - 1);
            places.fill(0);
            entries.iter().for_each(|entry| places[digit(entry)] += 1);
            let mut start = 0;
            for place in &mut *places {
                start += std::mem::replace(place, start);
            }
            let sorted = spare.as_mut_slice();
            for entry in entries.iter() {
                let place = &mut places[digit(entry)];
                sorted[*place] = *entry;
                *place += 1;
            }
            std::mem::swap(entries, spare);
        }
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
            distinct: self.distinct,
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
