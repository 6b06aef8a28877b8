//! Why a module could not be read, fused or accepted as a rewrite.

use super::SyntaxError;
use crate::ir::Name;

/// Why a module could not be read, fused or accepted as a rewrite.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The text is not valid HLO.
    #[error(transparent)]
    Syntax(#[from] SyntaxError),
    /// The planner or the checker failed on one computation.
    #[error("computation `{computation:.200}`: {cause}")]
    Pass {
        /// The computation's name.
        computation: Name,
        /// The failure.
        cause: Box<crate::Error>,
    },
    /// A rewrite breaks a rule of HLO's own.
    #[error("{0}")]
    Illegal(String),
}

impl Error {
    pub(super) fn in_computation(name: &str, cause: impl Into<crate::Error>) -> Self {
        Self::Pass {
            computation: name.into(),
            cause: Box::new(cause.into()),
        }
    }
}
