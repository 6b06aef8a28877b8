//! Federated averaging.

use super::{Phase, Round};
use crate::runtime::error::{Error, check_length, try_filled};
use crate::runtime::real::{self, Real, vectorized};

/// The average of `done_count` clients' weights, each counted by its number of samples.
///
/// The sums are kept apart from the live weights, which change only in [`Self::write_average`].
/// Where several servers share the clients, each sends the others its [`Self::partial_sum`] and
/// then [merges](Self::merge) theirs.
///
/// ```
/// use gradfuse::runtime::FedAvg;
///
/// let mut average = FedAvg::new(1, 2)?;
/// average.add(17, &[3.0 * 2.0], 3)?;
/// average.add(40, &[1.0 * 6.0], 1)?;
/// let mut weight = [0.0];
/// average.write_average(&mut weight)?;
/// assert_eq!(weight, [3.0]);
/// # Ok::<(), gradfuse::runtime::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct FedAvg<T> {
    round: Round,
    clients: Vec<usize>,
    weighted: Vec<T>,
    samples: u64,
}

/// What some clients have contributed to a [`FedAvg`] round.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct PartialSum<'a, T> {
    /// Who they are.
    pub clients: &'a [usize],
    /// The sum of their weights, each multiplied by its number of samples.
    pub weighted: &'a [T],
    /// The sum of their numbers of samples.
    pub samples: u64,
}

impl<T: Real> FedAvg<T> {
    /// An aggregator of weights that have `length` values.
    pub fn new(length: usize, done_count: usize) -> Result<Self, Error> {
        let weighted = try_filled("the weight", T::zero(), length)?;
        Ok(Self {
            round: Round::new(done_count)?,
            clients: Vec::new(),
            weighted,
            samples: 0,
        })
    }

    /// How far the round has come.
    pub fn phase(&self) -> Phase {
        self.round.phase()
    }

    /// Takes the weights of `client`, **already multiplied** by its number of `samples`.
    pub fn add(&mut self, client: usize, weighted: &[T], samples: u64) -> Result<Phase, Error> {
        self.merge(PartialSum {
            clients: &[client],
            weighted,
            samples,
        })
    }

    /// Takes what another server has gathered. One with no clients adds nothing.
    pub fn merge(&mut self, other: PartialSum<T>) -> Result<Phase, Error> {
        check_length("the weight", self.weighted.len(), other.weighted.len())?;
        if other.clients.is_empty() {
            return Ok(self.phase());
        }
        let samples = self.samples.checked_add(other.samples);
        let samples = samples.ok_or(Error::TooLarge {
            what: "the number of samples",
        })?;
        if samples == 0 && self.clients.len() + other.clients.len() == self.round.done_count {
            return Err(Error::NoSamples);
        }
        let phase = self.round.admit(other.clients)?;
        self.clients.extend(other.clients);
        self.samples = samples;
        vectorized!(real::add(&mut self.weighted, other.weighted));
        Ok(phase)
    }

    /// Everything taken since the last reset.
    pub fn partial_sum(&self) -> PartialSum<'_, T> {
        PartialSum {
            clients: &self.clients,
            weighted: &self.weighted,
            samples: self.samples,
        }
    }

    /// Overwrites `weight` with the average, once the round is done.
    pub fn write_average(&self, weight: &mut [T]) -> Result<(), Error> {
        self.round.check_done()?;
        check_length("the weight", self.weighted.len(), weight.len())?;
        let samples = T::of(self.samples as f64);
        vectorized!(
            for (weight, &sum) in weight.iter_mut().zip(&self.weighted) {
                *weight = sum / samples;
            }
        );
        Ok(())
    }

    /// Starts a new round, whether or not this one is done.
    pub fn reset(&mut self) {
        self.round.reset();
        self.clients.clear();
        self.weighted.fill(T::zero());
        self.samples = 0;
    }
}
