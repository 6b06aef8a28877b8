//! Aggregators: each gathers one round of contributions, `Initial -> Aggregating -> Done`, and
//! starts again when reset. A surplus, repeated or wrongly sized contribution changes nothing.

mod dense;
mod fedavg;
mod sparse;

pub use dense::DenseMean;
pub use fedavg::{FedAvg, PartialSum};
pub use sparse::SparseMean;

use indexmap::IndexSet;
use rustc_hash::FxBuildHasher;

use super::error::{Error, check_some};

/// How far a round has come.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Phase {
    /// Nobody has contributed.
    Initial,
    /// Some have, but fewer than the done count.
    Aggregating,
    /// The result is ready, and nothing more is taken until a reset.
    Done,
}

/// The state machine that every aggregator runs on.
#[derive(Clone, Debug)]
struct Round {
    done_count: usize,
    senders: IndexSet<usize, FxBuildHasher>,
}

impl Round {
    fn new(done_count: usize) -> Result<Self, Error> {
        check_some("done_count", done_count)?;
        Ok(Self {
            done_count,
            senders: IndexSet::default(),
        })
    }

    fn phase(&self) -> Phase {
        match self.senders.len() {
            0 => Phase::Initial,
            received if received < self.done_count => Phase::Aggregating,
            _ => Phase::Done,
        }
    }

    /// Counts all of `senders` or none. Check a contribution before this, and add it after.
    fn admit(&mut self, senders: &[usize]) -> Result<Phase, Error> {
        let (received, done_count, offered) = (self.senders.len(), self.done_count, senders.len());
        if offered > done_count - received {
            return Err(Error::Surplus {
                received,
                done_count,
                offered,
            });
        }
        if let Some(&sender) = senders.iter().find(|&&sender| !self.senders.insert(sender)) {
            self.senders.truncate(received);
            return Err(Error::Repeated(sender));
        }
        Ok(self.phase())
    }

    fn check_done(&self) -> Result<(), Error> {
        match self.phase() {
            Phase::Done => Ok(()),
            _ => Err(Error::Incomplete {
                received: self.senders.len(),
                done_count: self.done_count,
            }),
        }
    }

    fn reset(&mut self) {
        self.senders.clear();
    }
}
