//! Where a parameter server keeps each row, and how a sparse gradient gets there.
//!
//! `PullWeight` and `PushWeight` need no pass of their own: they are planned, fused and checked
//! with the collectives.

mod sharding;
mod sparse;

pub use sharding::Sharding;
pub use sparse::{OutOfRange, SparseBuf, SparseGradient};

use std::ops::Range;

/// Why rows could not be sharded or routed.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "the messages say what the fields are")]
pub enum ShardError {
    #[error("cannot deal {rows} rows to {servers} servers: there must be at least one of each")]
    Empty { rows: usize, servers: usize },
    #[error("there is no server {server}: they are numbered 0..{servers}")]
    NoSuchServer { server: usize, servers: usize },
    #[error("the rows of a table must hold at least one value")]
    NoWidth,
    #[error("{values} values do not make {indices} rows of {width}")]
    Ragged {
        values: usize,
        indices: usize,
        width: usize,
    },
    #[error("index {index}, at position {position}, is outside rows {rows:?}")]
    OutOfRange {
        index: i64,
        position: usize,
        rows: Range<usize>,
    },
}
