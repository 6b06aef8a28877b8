//! MindSpore's algorithm 1.

use itertools::Itertools;

use super::{group_by_rule, require};
use crate::analysis::{AllreduceGraph, Measure};
use crate::mindspore::{FusionIdMap, FusionRule, numbered};
use crate::partition::{Partition, Strategy};
use crate::{Error, Options};

const MAX_TIMES: usize = 1 << 20;

/// Cuts the backward pass into stretches of equal work: MindSpore's algorithm 1.
///
/// The deepest `tail_percent` of the work forms the last bucket, which has id 1, and the rest is
/// divided evenly among the other `times` − 1. A stretch with no gradient makes no bucket.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Cost {
    /// The number of stretches, 2 or more.
    pub times: usize,
    /// The share of the work in the last stretch, from 0 up to but not including 1.
    pub tail_percent: f64,
    /// What work is counted in.
    pub measure: Measure,
}

impl Default for Cost {
    fn default() -> Self {
        Self {
            times: 2,
            tail_percent: 0.1,
            measure: Measure::default(),
        }
    }
}

impl FusionRule for Cost {
    fn fusion_ids(&self, allreduces: &AllreduceGraph) -> Result<FusionIdMap, Error> {
        require(
            (2..=MAX_TIMES).contains(&self.times),
            "times",
            self.times,
            "between 2 and 1048576",
        )?;
        let is_share = (0.0..1.0).contains(&self.tail_percent);
        require(
            is_share,
            "tail_percent",
            self.tail_percent,
            "a share, at least 0 and below 1",
        )?;

        let mut allreduces = allreduces.measured_by(self.measure);
        allreduces.remove_extra_parameters();
        let max = allreduces.max_depth();
        let tail = max * (1.0 - self.tail_percent);
        let stretch = tail / (self.times - 1) as f64;
        let inner = (1..self.times - 1)
            .rev()
            .map(|count| count as f64 * stretch);
        // An op that takes no time can lie at depth 0, and belongs to the first stretch.
        let bounds = [max, tail]
            .into_iter()
            .chain(inner)
            .chain([f64::NEG_INFINITY]);
        let buckets = bounds
            .tuple_windows()
            .map(|(to, from)| allreduces.parameters_by_cost(from, to));
        Ok(numbered(allreduces.graph(), buckets))
    }
}

impl Strategy for Cost {
    fn name(&self) -> &str {
        "cost"
    }

    fn partition(&self, allreduces: &AllreduceGraph, _: &Options) -> Result<Partition, Error> {
        group_by_rule(self, allreduces)
    }
}
