//! A parameter server's kernels, and an executor that trains through them.
//!
//! From the bottom up:
//!
//! - [`Reducer`] sums the repeated rows of a sparse gradient.
//! - [`Sgd`], [`Momentum`], [`Adam`] and [`Ftrl`] update borrowed weights in place.
//! - [`DenseMean`], [`SparseMean`] and [`FedAvg`] gather one round of contributions.
//! - [`OptimizerState`] joins an aggregator to an optimizer, and [`Shard`] serves many of those to
//!   many threads.
//! - [`Executor`] runs a graph, fused or not, on several ranks in one process.
//!
//! Nothing here opens a socket: transport belongs to the host. A kernel that fails changes nothing,
//! and once its buffers have grown to size a round allocates nothing.

mod aggregate;
mod error;
mod executor;
mod init;
mod optimizer;
mod power;
mod push;
mod real;
mod reduce;
mod role;
mod shard;
mod state;

pub use aggregate::{DenseMean, FedAvg, PartialSum, Phase, SparseMean};
pub use error::Error;
pub use executor::{Executor, Tensor};
pub use init::Init;
pub use optimizer::{
    Adam, FirstStep, Ftrl, Momentum, Operand, Optimizer, OptimizerKind, Sgd, Slot,
};
pub use push::{Gradient, Push};
pub use real::Real;
pub use reduce::{Reduced, Reducer};
pub use role::Role;
pub use shard::Shard;
pub use state::{OptimizerState, Table};
