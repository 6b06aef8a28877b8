//! Passes, and a driver that runs them in turn.

mod driver;
mod passes;

pub use driver::{PassError, PassReport, Pipeline};
pub use passes::{Apply, Fuse, LabelMirrors};

use crate::ir::Graph;

/// Why a pass failed: any error, so that a host's own passes fit in.
pub type Cause = Box<dyn std::error::Error + Send + Sync>;

/// A step from one graph to another. A [`Graph`] cannot be made without being verified, so each
/// pass can rely on its input.
pub trait Pass {
    /// What reports and errors call it.
    fn name(&self) -> &str;

    /// Makes the next graph.
    fn run(&self, graph: &Graph) -> Result<Graph, Cause>;

    /// Whether it only regroups communication and moves ops. The driver then has
    /// [`check`](crate::check()) confirm that it did.
    fn is_checkable(&self) -> bool {
        false
    }
}
