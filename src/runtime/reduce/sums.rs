//! The sums of a sorted gradient, made as they are read.

use std::ops::Range;

use super::Entry;
use crate::runtime::error::{Error, check_length};
use crate::runtime::real::{self, Real, prefetch, vectorized};
use crate::server::SparseGradient;

/// Rows are summed this many values at a time, on the stack.
const PIECE: usize = 256;
/// Rows lie anywhere in memory. Asking for each this many turns early hides the wait for it.
const LOOKAHEAD: usize = 8;
/// Arrays up to this size stay in the cache, and are not worth asking for.
const CACHED_BYTES: usize = 128 << 10;

/// A sparse gradient whose rows are distinct, ascending and inside their table: what the sparse
/// optimizers take.
#[derive(Clone, Copy, Debug)]
pub struct Reduced<'a, T> {
    pub(super) entries: &'a [Entry],
    pub(super) distinct: usize,
    pub(super) gradient: SparseGradient<'a, T>,
    pub(super) table_rows: usize,
    /// What each sum is divided by.
    pub(super) count: usize,
}

/// A weight and its optimizer's state, or the same stretch of each.
pub(in crate::runtime) type Tables<'a, T> = [&'a mut [T]; 3];

impl<'a, T: Real> Reduced<'a, T> {
    /// The rows touched, counted from the first row of the table or shard.
    pub fn rows(self) -> impl ExactSizeIterator<Item = usize> + 'a {
        let mut runs = self.entries.chunk_by(same_row);
        (0..self.distinct).map(move |_| runs.next().expect("they were counted")[0].row)
    }

    /// Writes the rows' values to `out`, end to end.
    pub fn write(self, out: &mut [T]) -> Result<(), Error> {
        check_length("the output", self.length(), out.len())?;
        self.fill(out);
        Ok(())
    }

    /// The rows' values, end to end.
    pub fn to_vec(self) -> Vec<T> {
        let mut values = vec![T::zero(); self.length()];
        self.fill(&mut values);
        values
    }

    /// Sweeps once through the tables called `names`. It calls `touch` on each stretch that has a
    /// gradient, and `pass` on each stretch before, between and after those.
    #[inline(always)]
    pub(in crate::runtime) fn sweep(
        self,
        names: [&'static str; 3],
        mut tables: Tables<T>,
        touch: impl Fn(Tables<T>, &[T]),
        pass: impl Fn(Tables<T>),
    ) -> Result<(), Error> {
        let width = self.gradient.width();
        let length = self.table_rows.saturating_mul(width);
        for (name, table) in names.into_iter().zip(&tables) {
            check_length(name, length, table.len())?;
        }
        let (mut sums, mut done) = ([T::zero(); PIECE], 0);
        for (run, coming) in self.runs(length) {
            for later in coming.chunk_by(same_row) {
                for table in &tables {
                    prefetch(&table[later[0].row * width..][..width]);
                }
            }
            let start = run[0].row * width;
            pass(stretch(&mut tables, done..start));
            done = start + width;
            for first in (0..width).step_by(PIECE) {
                let sums = &mut sums[..PIECE.min(width - first)];
                self.sum(run, coming, first, sums);
                let first = start + first;
                touch(stretch(&mut tables, first..first + sums.len()), sums);
            }
        }
        pass(stretch(&mut tables, done..length));
        Ok(())
    }

    fn length(self) -> usize {
        self.distinct * self.gradient.width()
    }

    fn fill(self, out: &mut [T]) {
        // A short row of known width is copied in place, where any other costs a call.
        vectorized!(match self.gradient.width() {
            1 => self.fill_rows(out, 1),
            4 => self.fill_rows(out, 4),
            8 => self.fill_rows(out, 8),
            16 => self.fill_rows(out, 16),
            32 => self.fill_rows(out, 32),
            width => self.fill_rows(out, width),
        });
    }

    #[inline(always)]
    fn fill_rows(self, out: &mut [T], width: usize) {
        for (sums, (run, coming)) in out.chunks_exact_mut(width).zip(self.runs(0)) {
            self.sum(run, coming, 0, sums);
        }
    }

    /// The entries of each row, and as many entries from [`LOOKAHEAD`] places further on, unless
    /// both the gradient and tables of `table_length` values are small.
    #[inline(always)]
    fn runs(self, table_length: usize) -> impl Iterator<Item = (&'a [Entry], &'a [Entry])> {
        let is_large =
            table_length.max(self.gradient.values().len()) > CACHED_BYTES / size_of::<T>();
        let mut later = self
            .entries
            .get(LOOKAHEAD..)
            .filter(|_| is_large)
            .unwrap_or_default();
        self.entries.chunk_by(same_row).map(move |run| {
            let coming;
            (coming, later) = later.split_at(run.len().min(later.len()));
            (run, coming)
        })
    }

    /// Fills `sums` with one row's values, from column `first` on.
    #[inline(always)]
    fn sum(self, run: &[Entry], coming: &[Entry], first: usize, sums: &mut [T]) {
        let (width, length) = (self.gradient.width(), sums.len());
        let terms =
            |entry: &Entry| &self.gradient.values()[entry.position * width + first..][..length];
        for (turn, entry) in run.iter().enumerate() {
            if let Some(coming) = coming.get(turn) {
                prefetch(terms(coming));
            }
            let terms = terms(entry);
            if turn == 0 {
                sums.copy_from_slice(terms);
            } else {
                real::add(sums, terms);
            }
        }
        if self.count > 1 {
            real::divide(sums, self.count);
        }
    }
}

#[inline(always)]
fn same_row(a: &Entry, b: &Entry) -> bool {
    a.row == b.row
}

#[inline(always)]
fn stretch<'t, T>([a, b, c]: &'t mut Tables<T>, span: Range<usize>) -> Tables<'t, T> {
    [&mut a[span.clone()], &mut b[span.clone()], &mut c[span]]
}
