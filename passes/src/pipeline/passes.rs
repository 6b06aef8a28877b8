//! The library's own passes.

use super::{Cause, Pass};
use crate::ir::Graph;
use crate::mindspore::{FusionRule, label_mirrors};
use crate::partition::Strategy;
use crate::{Options, Plan, plan, rewrite};

/// Plans buckets with a strategy, and rewrites the graph.
#[derive(Clone, Debug, Default)]
pub struct Fuse<S> {
    /// What proposes the buckets.
    pub strategy: S,
    /// The costs and limits.
    pub options: Options,
}

impl<S: Strategy> Pass for Fuse<S> {
    fn name(&self) -> &str {
        "fuse"
    }

    fn run(&self, graph: &Graph) -> Result<Graph, Cause> {
        Apply(plan(graph, &self.strategy, &self.options)?).run(graph)
    }

    fn is_checkable(&self) -> bool {
        true
    }
}

/// Rewrites the graph by a plan made earlier, and refuses a graph that it was not made for.
#[derive(Clone, Debug)]
pub struct Apply(pub Plan);

impl Pass for Apply {
    fn name(&self) -> &str {
        "apply"
    }

    fn run(&self, graph: &Graph) -> Result<Graph, Cause> {
        Ok(rewrite(graph, &self.0)?)
    }

    fn is_checkable(&self) -> bool {
        true
    }
}

/// Sets the `fusion` ids of a forward graph's Mirrors: see [`label_mirrors`].
#[derive(Clone, Debug, Default)]
pub struct LabelMirrors<R> {
    /// What picks the ids.
    pub rule: R,
    /// The costs, if the rule measures time.
    pub options: Options,
}

impl<R: FusionRule> Pass for LabelMirrors<R> {
    fn name(&self) -> &str {
        "label-mirrors"
    }

    fn run(&self, graph: &Graph) -> Result<Graph, Cause> {
        Ok(label_mirrors(graph, &self.rule, &self.options)?.graph)
    }
}
