//! MindSpore's algorithm 2.

use super::{group_by_rule, require};
use crate::analysis::{AllreduceGraph, Measure};
use crate::mindspore::{FusionIdMap, FusionRule, numbered};
use crate::partition::{Partition, Strategy};
use crate::{Error, Options};

/// Sizes each bucket to hide behind the work of the next: MindSpore's algorithm 2.
///
/// Buckets are filled from the deepest gradient up. The first, with id 1, gets what can be sent
/// in `tail_time`; each further one what can be sent during the work that the one before spans.
/// A bucket takes whole depths until it has that much, and at least one depth.
/// All times are in one unit of your choice.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct ParaSize {
    /// The time that the last bucket may take after the backward pass; above `inherent_time`.
    pub tail_time: f64,
    /// The time that every all-reduce takes, whatever its size.
    pub inherent_time: f64,
    /// The time that each byte adds.
    pub time_per_byte: f64,
    /// The time that one unit of `measure` takes to compute.
    pub time_per_cost: f64,
    /// What work is counted in.
    pub measure: Measure,
}

impl ParaSize {
    /// The rule with these times, counting work in input bytes.
    pub fn new(tail_time: f64, inherent_time: f64, time_per_byte: f64, time_per_cost: f64) -> Self {
        Self {
            tail_time,
            inherent_time,
            time_per_byte,
            time_per_cost,
            measure: Measure::default(),
        }
    }

    fn validate(&self) -> Result<(), Error> {
        let times = [
            ("tail_time", self.tail_time),
            ("inherent_time", self.inherent_time),
            ("time_per_byte", self.time_per_byte),
            ("time_per_cost", self.time_per_cost),
        ];
        for (name, time) in times {
            require(
                time > 0.0 && time.is_finite(),
                name,
                time,
                "finite and above 0",
            )?;
        }
        require(
            self.tail_time > self.inherent_time,
            "tail_time",
            self.tail_time,
            "above inherent_time",
        )
    }

    fn bytes_sent_in(&self, time: f64) -> f64 {
        (time - self.inherent_time) / self.time_per_byte
    }
}

impl FusionRule for ParaSize {
    fn fusion_ids(&self, allreduces: &AllreduceGraph) -> Result<FusionIdMap, Error> {
        self.validate()?;
        let mut allreduces = allreduces.measured_by(self.measure);
        allreduces.remove_extra_parameters();
        let (mut below, mut time) = (f64::INFINITY, self.tail_time);
        let buckets = std::iter::from_fn(|| {
            let (bucket, reached) = allreduces.parameters_by_size(below, self.bytes_sent_in(time));
            time = (below.min(allreduces.max_depth()) - reached) * self.time_per_cost;
            below = reached;
            (!bucket.is_empty()).then_some(bucket)
        });
        Ok(numbered(allreduces.graph(), buckets))
    }
}

impl Strategy for ParaSize {
    fn name(&self) -> &str {
        "para-size"
    }

    fn partition(&self, allreduces: &AllreduceGraph, _: &Options) -> Result<Partition, Error> {
        group_by_rule(self, allreduces)
    }
}
