//! The checker.

use crate::ir::Graph;

/// Why a rewrite is not legal.
#[derive(Debug, thiserror::Error)]
#[error("the checker is not written yet")]
pub struct CheckError;

/// Not written yet: accepts every rewrite.
pub fn check(_before: &Graph, _after: &Graph) -> Result<(), CheckError> {
    Ok(())
}
