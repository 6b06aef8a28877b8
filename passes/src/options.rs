//! What a plan must respect.

use crate::Error;
use crate::cost::{CostModel, Link};

/// The costs and limits of planning.
///
/// ```
/// use gradfuse_passes::Options;
///
/// let options = Options { memory_limit: Some(8 << 30), ..Options::default() };
/// ```
#[derive(Clone, Debug, PartialEq)]
pub struct Options {
    /// What ops and collectives cost.
    pub costs: CostModel,
    /// The most bytes that may be alive at once; with none, 1.05 times the input's peak.
    /// `Some(u64::MAX)` sets no limit.
    pub memory_limit: Option<u64>,
    /// The largest bucket, by its members' whole buffers. A larger tensor travels alone.
    pub max_bucket_bytes: Option<u64>,
    /// The most members of a bucket.
    pub max_operands: Option<usize>,
    /// Each member starts at a multiple of this many bytes in its bucket's buffer.
    pub alignment: u64,
    /// Moves only collectives and the free views of their results, for hosts that cannot follow a
    /// new order of the compute ops.
    pub keep_compute_order: bool,
    /// Sends a gather again, rather than keep the result of an identical earlier one.
    pub keep_repeats: bool,
}

const MAX_ALIGNMENT: u64 = 1 << 24;

impl Default for Options {
    fn default() -> Self {
        Self {
            costs: CostModel::default(),
            memory_limit: None,
            max_bucket_bytes: None,
            max_operands: None,
            alignment: 16,
            keep_compute_order: false,
            keep_repeats: false,
        }
    }
}

impl Options {
    /// The defaults, on `link`.
    pub fn for_link(link: Link) -> Self {
        Self {
            costs: CostModel::new(link),
            ..Self::default()
        }
    }

    /// Whether one bucket may have this size and this many members.
    pub(crate) fn allows(&self, bytes: u64, members: usize) -> bool {
        members <= 1
            || (self.max_bucket_bytes.is_none_or(|cap| bytes <= cap)
                && self.max_operands.is_none_or(|cap| members <= cap))
    }

    /// Fails if a figure is out of range. Planning checks this by itself.
    pub fn validate(&self) -> Result<(), Error> {
        let costs = &self.costs;
        let rules = [
            (
                self.alignment.is_power_of_two() && self.alignment <= MAX_ALIGNMENT,
                "the alignment must be a power of two, 16 MiB at most",
            ),
            (
                self.max_operands != Some(0),
                "a bucket must be allowed at least one operand",
            ),
            (
                (0.0..=1e15).contains(&costs.launch_us),
                "the launch overhead must be a time of 0 or more",
            ),
            (
                (0.0..=1.0).contains(&costs.contention),
                "the contention must lie between 0 and 1",
            ),
            (
                costs
                    .packing_bytes_per_second
                    .is_none_or(|speed| speed >= 1.0),
                "the packing bandwidth must be at least one byte a second",
            ),
        ];
        match rules.into_iter().find(|&(holds, _)| !holds) {
            Some((_, rule)) => Err(Error::Setting(rule.into())),
            None => Ok(()),
        }
    }
}
