//! What may fuse, when it is ready, and what depends on it.

mod allreduce_graph;
pub(crate) mod dependencies;
mod key;
pub(crate) mod tasks;
mod transfers;

pub use allreduce_graph::*;
pub use key::{FusionKey, KeyId};
pub(crate) use transfers::Workload;
pub use transfers::{Transfer, TransferId, Transfers};
