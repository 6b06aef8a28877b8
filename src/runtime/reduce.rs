//! Sums the repeated rows of a sparse gradient.

use std::ops::Range;

use super::error::{Error, check_length};
use super::real::{self, Real, vectorized};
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
/// assert_eq!((reduced.rows(), reduced.values()), (&[0, 3][..], &[2.0, 5.0][..]));
/// # Ok::<(), gradfuse::runtime::Error>(())
/// ```
#[derive(Clone, Debug, Default)]
pub struct Reducer<T> {
    entries: Vec<Entry>,
    spare: Vec<Entry>,
    pub(super) reduced: Reduced<T>,
}

/// A table row, and the position in the gradient of some values for it.
#[derive(Clone, Copy, Debug, Default)]
struct Entry {
    row: usize,
    position: usize,
}

impl<T: Real> Reducer<T> {
    /// Reduces the gradient of a table, or of the shard of one that holds `rows`.
    pub fn reduce(
        &mut self,
        gradient: SparseGradient<T>,
        rows: Range<usize>,
        out_of_range: OutOfRange,
    ) -> Result<&Reduced<T>, Error> {
        out_of_range.check(gradient.indices(), &rows)?;
        self.reduce_in_order(gradient, 0..gradient.indices().len(), rows);
        Ok(&self.reduced)
    }

    /// The last result, to keep.
    pub fn into_reduced(self) -> Reduced<T> {
        self.reduced
    }

    /// Sums in the order of `positions`, dropping what is outside `rows`.
    pub(super) fn reduce_in_order(
        &mut self,
        gradient: SparseGradient<T>,
        positions: impl Iterator<Item = usize>,
        rows: Range<usize>,
    ) {
        self.entries.clear();
        self.entries.reserve(gradient.indices().len());
        self.entries.extend(positions.filter_map(|position| {
            let row = usize::try_from(gradient.indices()[position]).ok()?;
            rows.contains(&row).then(|| Entry {
                row: row - rows.start,
                position,
            })
        }));
        sort_by_row(&mut self.entries, &mut self.spare, rows.len());
        self.reduced.sum(&self.entries, gradient, rows.len());
    }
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

/// A sparse gradient whose rows are distinct, ascending and inside their table: what the sparse
/// optimizers take.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Reduced<T> {
    rows: Vec<usize>,
    values: Vec<T>,
    width: usize,
    table_rows: usize,
}

impl<T: Real> Reduced<T> {
    /// The rows touched, counted from the first row of the table or shard.
    pub fn rows(&self) -> &[usize] {
        &self.rows
    }

    /// Their sums, end to end.
    pub fn values(&self) -> &[T] {
        &self.values
    }

    /// The rows and the values.
    pub fn into_parts(self) -> (Vec<usize>, Vec<T>) {
        (self.rows, self.values)
    }

    fn sum(&mut self, sorted: &[Entry], gradient: SparseGradient<T>, table_rows: usize) {
        (self.width, self.table_rows) = (gradient.width(), table_rows);
        let Self { rows, values, .. } = self;
        // Room for the worst case, so that a later gradient of this length fits too.
        let most = sorted.len().min(table_rows);
        rows.clear();
        rows.reserve(most);
        values.clear();
        values.reserve(most * gradient.width());
        vectorized!(for entry in sorted {
            let terms = gradient.row(entry.position);
            if rows.last() == Some(&entry.row) {
                let last = values.len() - terms.len();
                real::add(&mut values[last..], terms);
            } else {
                rows.push(entry.row);
                values.extend_from_slice(terms);
            }
        });
    }

    pub(super) fn divide(&mut self, count: usize) {
        real::divide(&mut self.values, count);
    }

    /// Checks that each named buffer is as long as the table that this was reduced for.
    pub(super) fn check_tables(&self, tables: [(&'static str, &[T]); 3]) -> Result<(), Error> {
        let length = self.table_rows.saturating_mul(self.width);
        tables
            .into_iter()
            .try_for_each(|(what, table)| check_length(what, length, table.len()))
    }

    /// Each touched row's place in the table, with its gradient.
    #[inline(always)]
    pub(super) fn spans(&self) -> impl Iterator<Item = (Range<usize>, &[T])> {
        let width = self.width;
        let spans = self
            .rows
            .iter()
            .map(move |row| row * width..(row + 1) * width);
        spans.zip(self.values.chunks_exact(width.max(1)))
    }
}
