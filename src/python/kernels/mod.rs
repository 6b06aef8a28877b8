//! The parameter server's pieces on NumPy arrays, which `gradfuse.server` exports.
//!
//! Arrays are read and written where they lie, and the GIL is released meanwhile.

mod aggregators;
mod arrays;
mod optimizers;
mod shard;
mod sparse;

pub use aggregators::{DenseMean, FedAvg, SparseMean};
pub use optimizers::{Adam, Ftrl, Momentum, Sgd};
pub use shard::{Shard, normal_rows};
pub use sparse::{Sharding, reduce_sparse};

use pyo3::PyErr;

use super::error::fail;
use crate::runtime::{self, Phase};
use crate::server::ShardError;

impl From<runtime::Error> for PyErr {
    fn from(error: runtime::Error) -> Self {
        fail(error)
    }
}

fn row_error(error: ShardError) -> PyErr {
    fail(error)
}

fn phase_name(phase: Phase) -> &'static str {
    match phase {
        Phase::Initial => "initial",
        Phase::Aggregating => "aggregating",
        Phase::Done => "done",
    }
}
