//! Why a pass failed.

use crate::check::CheckError;
use crate::ir::{Fingerprint, VerifyError};

/// Why a pass failed. Its input is then as it was.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// An option or a strategy's setting is out of range.
    #[error("{0}")]
    Setting(String),
    /// No plan was found within the memory limit.
    #[error(
        "no plan found fits the memory limit of {limit_bytes} bytes; the least peak found is {least_peak_bytes} bytes"
    )]
    MemoryLimit {
        /// The limit.
        limit_bytes: u64,
        /// The lowest peak of any plan that was tried.
        least_peak_bytes: u64,
    },
    /// A plan was applied to another graph than its own.
    #[error(
        "the plan was made for the graph with fingerprint {planned}, but this graph has {found}; plan it again"
    )]
    WrongGraph {
        /// The fingerprint in the plan.
        planned: Fingerprint,
        /// The fingerprint of the graph.
        found: Fingerprint,
    },
    /// A plan or a partition contradicts itself.
    #[error("the plan is not valid: {0}")]
    InvalidPlan(String),
    /// A graph is not well formed.
    #[error(transparent)]
    Verify(#[from] VerifyError),
    /// A rewritten graph does not compute what its original does.
    #[error("the rewrite changes the graph's meaning: {0}")]
    Check(#[from] CheckError),
}
