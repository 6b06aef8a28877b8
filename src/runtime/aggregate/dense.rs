//! The mean of dense gradients.

use super::{Phase, Round};
use crate::runtime::error::{Error, check_length, try_filled};
use crate::runtime::real::{self, Real, vectorized};

/// The mean of `done_count` dense gradients, summed in the order they arrive.
///
/// ```
/// use gradfuse::runtime::{DenseMean, Error, Phase};
///
/// let mut mean = DenseMean::new(2, 2)?;
/// assert_eq!(mean.add(0, &[1.0, 2.0])?, Phase::Aggregating);
/// assert_eq!(mean.add(0, &[1.0, 2.0]), Err(Error::Repeated(0)));
/// assert_eq!(mean.add(1, &[3.0, 6.0])?, Phase::Done);
/// assert_eq!(mean.mean()?, [2.0, 4.0]);
/// # Ok::<(), Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct DenseMean<T> {
    round: Round,
    values: Vec<T>,
    holds_mean: bool,
}

impl<T: Real> DenseMean<T> {
    /// An aggregator of gradients that have `length` values.
    pub fn new(length: usize, done_count: usize) -> Result<Self, Error> {
        let values = try_filled("the gradient", T::zero(), length)?;
        Ok(Self {
            round: Round::new(done_count)?,
            values,
            holds_mean: false,
        })
    }

    /// How far the round has come.
    pub fn phase(&self) -> Phase {
        self.round.phase()
    }

    /// Takes the gradient of `sender`.
    pub fn add(&mut self, sender: usize, gradient: &[T]) -> Result<Phase, Error> {
        check_length("the gradient", self.values.len(), gradient.len())?;
        let first = self.phase() == Phase::Initial;
        let phase = self.round.admit(&[sender])?;
        self.holds_mean = phase == Phase::Done;
        let count = T::of(self.round.done_count as f64);
        match (first, self.holds_mean) {
            (true, _) => self.values.copy_from_slice(gradient),
            (false, false) => vectorized!(real::add(&mut self.values, gradient)),
            (false, true) => {
                vectorized!(for (sum, &term) in self.values.iter_mut().zip(gradient) {
                    *sum = (*sum + term) / count;
                })
            }
        }
        Ok(phase)
    }

    /// Counts `sender` as having sent zeros.
    pub fn skip(&mut self, sender: usize) -> Result<Phase, Error> {
        let first = self.phase() == Phase::Initial;
        let phase = self.round.admit(&[sender])?;
        self.holds_mean = phase == Phase::Done;
        if first {
            self.values.fill(T::zero());
        } else if self.holds_mean {
            vectorized!(real::divide(&mut self.values, self.round.done_count));
        }
        Ok(phase)
    }

    /// The mean. It stays readable after a reset, until the next round's first contribution.
    pub fn mean(&self) -> Result<&[T], Error> {
        if self.holds_mean {
            Ok(&self.values)
        } else {
            self.finished_mean()
        }
    }

    /// The mean of this round, never that of the last.
    pub(crate) fn finished_mean(&self) -> Result<&[T], Error> {
        self.round.check_done()?;
        Ok(&self.values)
    }

    /// Starts a new round, whether or not this one is done.
    pub fn reset(&mut self) {
        self.round.reset();
    }
}
