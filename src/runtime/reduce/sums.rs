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

/// A sparse gradient whose rows are distinct, ascending and inside their table: what the sparse
/// optimizers take.
#[derive(Clone, Copy, Debug)]
pub struct Reduced<'a, T> {
    pub(super) entries: &'a [Entry],
    pub(super) gradient: SparseGradient<'a, T>,
    pub(super) table_rows: usize,
    /// What each sum is divided by.
    pub(super) count: usize,
}

/// A weight and its optimizer's state, or the same stretch of each.
pub(in crate::runtime) type Tables<'a, T> = [&'a mut [T]; 3];

impl<'a, T: Real> Reduced<'a, T> {
    /// The rows touched, counted from the first row of the table or shard.
    pub fn rows(self) -> impl Iterator<Item = usize> + 'a {
        self.runs().map(|(run, _)| run[0].row)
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
        for (run, coming) in self.runs() {
            if let Some(Entry { row, .. }) = coming.last() {
                for table in &tables {
                    prefetch(&table[row * width..][..width]);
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
        self.rows().count() * self.gradient.width()
    }

    fn fill(self, out: &mut [T]) {
        let rows = out.chunks_exact_mut(self.gradient.width());
        vectorized!(for (sums, (run, coming)) in rows.zip(self.runs()) {
            self.sum(run, coming, 0, sums);
        });
    }

    /// The entries of each row, and as many entries from [`LOOKAHEAD`] places further on.
    #[inline(always)]
    fn runs(self) -> impl Iterator<Item = (&'a [Entry], &'a [Entry])> {
        let mut later = self.entries.get(LOOKAHEAD..).unwrap_or_default();
        self.entries
            .chunk_by(|a, b| a.row == b.row)
            .map(move |run| {
                let coming;
                (coming, later) = later.split_at(run.len().min(later.len()));
                (run, coming)
            })
    }

    /// Fills `sums` with one row's values, from column `first` on.
    #[inline(always)]
    fn sum(self, run: &[Entry], coming: &[Entry], first: usize, sums: &mut [T]) {
        let columns = first..first + sums.len();
        for (turn, entry) in run.iter().enumerate() {
            if let Some(coming) = coming.get(turn) {
                prefetch(&self.gradient.row(coming.position)[columns.clone()]);
            }
            let terms = &self.gradient.row(entry.position)[columns.clone()];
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
fn stretch<'t, T>([a, b, c]: &'t mut Tables<T>, span: Range<usize>) -> Tables<'t, T> {
    [&mut a[span.clone()], &mut b[span.clone()], &mut c[span]]
}
