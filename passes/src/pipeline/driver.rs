//! The driver. Checking, timing and dumps are its business, not the passes'.

use std::time::{Duration, Instant};

use super::{Cause, Pass};
use crate::check;
use crate::ir::Graph;

/// What one pass did.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct PassReport<'r> {
    /// The pass's name.
    pub name: &'r str,
    /// The graph that it made, which `Display` dumps.
    pub graph: &'r Graph,
    /// How long it ran, not counting the check.
    pub elapsed: Duration,
}

/// A pass failed, or the checker refused what it made.
#[derive(Debug, thiserror::Error)]
#[error("pass `{}`: {cause}", .pass.escape_debug())]
pub struct PassError {
    /// The pass's name.
    pub pass: String,
    /// What went wrong.
    pub cause: Cause,
}

type Observer<'p> = Box<dyn FnMut(PassReport<'_>) + 'p>;

/// Passes to run in turn.
///
/// ```
/// use gradfuse_passes::Options;
/// use gradfuse_passes::ir::GraphBuilder;
/// use gradfuse_passes::partition::SizeCap;
/// use gradfuse_passes::pipeline::{Fuse, Pipeline};
///
/// let mut b = GraphBuilder::new("step");
/// for name in ["a", "b"] {
///     let gradient = b.input(name, "f32[4]").id();
///     b.all_reduce(format!("{name}.sum"), gradient).output();
/// }
///
/// let fused = Pipeline::new()
///     .then(Fuse { strategy: SizeCap { bytes: 1024 }, options: Options::default() })
///     .observe(|pass| println!("after {} ({:?}):\n{}", pass.name, pass.elapsed, pass.graph))
///     .run(&b.finish()?)?;
/// assert_eq!(fused.nodes().iter().filter(|node| node.comm().is_some()).count(), 1);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Default)]
pub struct Pipeline<'p> {
    passes: Vec<Box<dyn Pass + 'p>>,
    observers: Vec<Observer<'p>>,
}

impl<'p> Pipeline<'p> {
    /// A pipeline with no passes.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds a pass at the end.
    pub fn then(mut self, pass: impl Pass + 'p) -> Self {
        self.passes.push(Box::new(pass));
        self
    }

    /// Calls `observer` after each pass. It comes before the check, so that it sees a refused
    /// graph too.
    pub fn observe(mut self, observer: impl FnMut(PassReport<'_>) + 'p) -> Self {
        self.observers.push(Box::new(observer));
        self
    }

    /// Runs the passes, and stops at the first that fails.
    pub fn run(&mut self, graph: &Graph) -> Result<Graph, PassError> {
        let mut latest = None;
        for pass in &self.passes {
            let outcome = run_one(
                pass.as_ref(),
                latest.as_ref().unwrap_or(graph),
                &mut self.observers,
            );
            latest = Some(outcome.map_err(|cause| PassError {
                pass: pass.name().into(),
                cause,
            })?);
        }
        Ok(latest.unwrap_or_else(|| graph.clone()))
    }
}

fn run_one(
    pass: &dyn Pass,
    before: &Graph,
    observers: &mut [Observer<'_>],
) -> Result<Graph, Cause> {
    let start = Instant::now();
    let after = pass.run(before)?;
    let report = PassReport {
        name: pass.name(),
        graph: &after,
        elapsed: start.elapsed(),
    };
    observers.iter_mut().for_each(|observer| observer(report));
    if pass.is_checkable() {
        check(before, &after)?;
    }
    Ok(after)
}
