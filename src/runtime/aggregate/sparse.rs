//! The mean of sparse gradients.

use std::ops::Range;

use super::{Phase, Round};
use crate::runtime::error::{Error, check_length};
use crate::runtime::{Real, Reduced, Reducer};
use crate::server::{OutOfRange, SparseBuf, SparseGradient};

/// The mean of `done_count` sparse gradients. Every row is divided by that count, however many
/// senders touched it. Rows are summed by ascending sender, so their order of arrival is no matter.
#[derive(Clone, Debug)]
pub struct SparseMean<T> {
    round: Round,
    rows: Range<usize>,
    out_of_range: OutOfRange,
    pending: SparseBuf<T>,
    /// Each sender, and where its rows stand in `pending`.
    spans: Vec<(usize, Range<usize>)>,
    reducer: Reducer,
}

impl<T: Real> SparseMean<T> {
    /// An aggregator for the table, or the shard of one, that holds `rows` of `width` values.
    pub fn new(
        rows: Range<usize>,
        width: usize,
        done_count: usize,
        out_of_range: OutOfRange,
    ) -> Result<Self, Error> {
        Ok(Self {
            round: Round::new(done_count)?,
            rows,
            out_of_range,
            pending: SparseBuf::new(width)?,
            spans: Vec::new(),
            reducer: Reducer::default(),
        })
    }

    /// How far the round has come.
    pub fn phase(&self) -> Phase {
        self.round.phase()
    }

    /// The number of indices taken since the last reset.
    pub fn index_count(&self) -> usize {
        self.pending.view().indices().len()
    }

    /// Takes the gradient of `sender`, indexed by rows of the whole table. It may be empty.
    pub fn add(&mut self, sender: usize, gradient: SparseGradient<T>) -> Result<Phase, Error> {
        let width = self.pending.view().width();
        check_length("a row of the gradient", width, gradient.width())?;
        self.out_of_range.check(gradient.indices(), &self.rows)?;
        let phase = self.round.admit(&[sender])?;
        let start = self.index_count();
        self.pending.append(gradient)?;
        self.spans.push((sender, start..self.index_count()));
        if phase == Phase::Done {
            self.spans.sort_unstable_by_key(|(sender, _)| *sender);
            let positions = self.spans.iter().flat_map(|(_, span)| span.clone());
            let indices = self.pending.view().indices();
            self.reducer.sort(indices, positions, &self.rows);
        }
        Ok(phase)
    }

    /// Counts `sender` as having sent no rows.
    pub fn skip(&mut self, sender: usize) -> Result<Phase, Error> {
        let nothing = SparseGradient::new(&[], &[], self.pending.view().width())?;
        self.add(sender, nothing)
    }

    /// The mean, once the round is done.
    pub fn mean(&self) -> Result<Reduced<'_, T>, Error> {
        self.round.check_done()?;
        let (rows, count) = (self.rows.len(), self.round.done_count);
        Ok(self.reducer.mean(self.pending.view(), rows, count))
    }

    /// Starts a new round, whether or not this one is done.
    pub fn reset(&mut self) {
        self.round.reset();
        self.pending.clear();
        self.spans.clear();
    }
}
