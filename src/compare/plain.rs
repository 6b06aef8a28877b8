//! The best value of each framework's own bucketing flag.

use itertools::Itertools;
use serde::Serialize;

use super::three_digits;
use crate::analysis::{AllreduceGraph, TransferId};
use crate::ir::CommKind;
use crate::partition::{BestCap, Ddp, Xla};
use crate::{Error, Options, Partition, Planner, Prediction, Strategy};

const MIB: f64 = (1 << 20) as f64;
/// One search schedules about this many nodes in all, so a huge graph gets a coarser one.
const SEARCH_NODES: usize = 1_000_000;
const COARSEST_STRIDE: usize = 16;

/// A setting of a stock framework.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct PlainSetting {
    /// `PyTorch DDP`, `XLA` or `MindSpore`.
    pub framework: &'static str,
    /// The argument or flags, as that framework spells them.
    pub setting: String,
    /// The simulated step with it.
    pub prediction: Prediction,
    /// How much longer that step is than `auto`'s.
    pub gives_up_us: f64,
}

/// A setting as it is spelled, and its step.
type Tried = (String, Prediction);

pub(super) fn best_settings(planner: &Planner<'_>, auto_step_us: f64) -> Vec<PlainSetting> {
    let transfers = planner.allreduce_graph().transfers();
    let kinds = transfers
        .iter()
        .map(|(_, transfer)| transfer.kind)
        .unique()
        .sorted()
        .collect_vec();
    let data_parallel = kinds == [CommKind::AllReduce];
    let found = [
        ("PyTorch DDP", data_parallel.then(|| ddp(planner)).flatten()),
        ("XLA", xla(planner, &kinds)),
        (
            "MindSpore",
            data_parallel.then(|| mindspore(planner)).flatten(),
        ),
    ];
    let setting = |(framework, tried): (_, Option<Tried>)| {
        tried.map(|(setting, prediction)| PlainSetting {
            framework,
            setting,
            prediction,
            gives_up_us: prediction.step_us - auto_step_us,
        })
    };
    found.into_iter().filter_map(setting).collect()
}

fn ddp(planner: &Planner<'_>) -> Option<Tried> {
    let default = attempt(planner, &Ddp::default(), "bucket_cap_mb=None".into());
    let tuned = best_cap(planner, |cap| {
        attempt(
            planner,
            &Ddp::with_cap(cap),
            format!("bucket_cap_mb={}", mebibytes(cap)),
        )
    });
    fastest(default.into_iter().chain(tuned))
}

fn xla(planner: &Planner<'_>, kinds: &[CommKind]) -> Option<Tried> {
    let flag_names = kinds.iter().map(|kind| match kind {
        CommKind::AllReduce => Some("all_reduce"),
        CommKind::AllGather => Some("all_gather"),
        CommKind::ReduceScatter => Some("reduce_scatter"),
        CommKind::PullWeight | CommKind::PushWeight => None,
    });
    let flag_names = flag_names
        .collect::<Option<Vec<_>>>()
        .filter(|names| !names.is_empty())?;
    let with_threshold = |threshold_bytes| {
        let mut flags = flag_names
            .iter()
            .map(|kind| format!("--xla_gpu_{kind}_combine_threshold_bytes={threshold_bytes}"));
        attempt(
            planner,
            &Xla {
                threshold_bytes,
                ..Xla::default()
            },
            flags.join(" "),
        )
    };
    let default = with_threshold(Xla::default().threshold_bytes);
    fastest(default.into_iter().chain(best_cap(planner, with_threshold)))
}

/// MindSpore cuts the list of parameters, whose gradients come roughly from its end to its start.
/// The search starts from the best cuts by size, then moves or drops one cut at a time.
fn mindspore(planner: &Planner<'_>) -> Option<Tried> {
    let graph = planner.allreduce_graph();
    let by_parameter = graph
        .transfers()
        .iter()
        .filter_map(|(id, _)| Some((graph.parameter_of(id)?, id)));
    let (parameters, gradients): (Vec<_>, Vec<_>) = by_parameter.sorted().unzip();
    if parameters.windows(2).any(|pair| pair[0] == pair[1]) {
        return None;
    }
    let last = gradients.len().checked_sub(1)?;
    let with_ends = |ends: Vec<usize>| {
        let prediction = planner
            .predict(&ParameterCuts {
                gradients: &gradients,
                ends: &ends,
            })
            .ok()?;
        Some((ends, prediction))
    };
    let mut best = best_cap(planner, |cap| {
        let mut bytes = 0;
        let fills_bucket = |&at: &usize| {
            bytes += graph.transfers()[gradients[at]].bytes;
            bytes >= cap && std::mem::take(&mut bytes) > 0
        };
        with_ends((0..last).filter(fills_bucket).collect())
    })?;
    let moves = (0..best.0.len()).cartesian_product([0, -16, 16, -8, 8, -4, 4, -2, 2, -1, 1]);
    for (cut, shift) in moves
        .cycle()
        .take(SEARCH_NODES.min(1000 * graph.graph().len()) / graph.graph().len())
    {
        let moved = moved(&best.0, cut, shift, last).and_then(with_ends);
        best = fastest([best].into_iter().chain(moved))?;
    }
    // An empty list would leave the choice to MindSpore.
    let ends = if best.0.is_empty() {
        vec![last]
    } else {
        best.0
    };
    Some((format!("all_reduce_fusion_config={ends:?}"), best.1))
}

/// `ends` with one of them shifted, or dropped if `shift` is 0; none if they would be out of order.
fn moved(ends: &[usize], cut: usize, shift: isize, last: usize) -> Option<Vec<usize>> {
    let end = ends
        .get(cut)?
        .checked_add_signed(shift)
        .filter(|&end| end < last)?;
    let mut ends = ends.to_vec();
    ends.splice(cut..=cut, (shift != 0).then_some(end));
    ends.is_sorted_by(|a, b| a < b).then_some(ends)
}

/// Buckets that end after these positions among `gradients`.
struct ParameterCuts<'a> {
    gradients: &'a [TransferId],
    ends: &'a [usize],
}

impl Strategy for ParameterCuts<'_> {
    fn name(&self) -> &str {
        "all_reduce_fusion_config"
    }

    fn partition(&self, graph: &AllreduceGraph, _: &Options) -> Result<Partition, Error> {
        let bounds = [0]
            .into_iter()
            .chain(self.ends.iter().map(|end| end + 1))
            .chain([self.gradients.len()]);
        let by_key = |(from, to)| {
            let members = self.gradients[from..to]
                .iter()
                .map(|&id| (graph.transfers()[id].key, id))
                .sorted()
                .collect_vec();
            members
                .chunk_by(|a, b| a.0 == b.0)
                .map(|alike| alike.iter().map(|&(_, id)| id).collect_vec())
                .collect_vec()
        };
        Ok(bounds.tuple_windows().flat_map(by_key).collect())
    }
}

fn attempt(planner: &Planner<'_>, strategy: &dyn Strategy, setting: String) -> Option<Tried> {
    Some((setting, planner.predict(strategy).ok()?))
}

/// The best of [`BestCap`]'s caps: of all on a small graph, and by halving a stride on a huge one.
fn best_cap<T>(
    planner: &Planner<'_>,
    attempt: impl Fn(u64) -> Option<(T, Prediction)>,
) -> Option<(T, Prediction)> {
    let caps = BestCap::caps()
        .map(|cap| (mebibytes(cap) * MIB) as u64)
        .collect_vec();
    let nodes = planner.allreduce_graph().graph().len();
    let mut stride = (caps.len() * nodes / SEARCH_NODES)
        .next_power_of_two()
        .min(COARSEST_STRIDE);
    let at = |index: usize| {
        attempt(*caps.get(index)?).map(|(setting, prediction)| ((index, setting), prediction))
    };
    let mut best = fastest((0..caps.len()).step_by(stride).filter_map(at))?;
    while stride > 1 {
        stride /= 2;
        let beside = [best.0.0.wrapping_sub(stride), best.0.0 + stride];
        best = fastest([best].into_iter().chain(beside.into_iter().filter_map(at)))?;
    }
    Some((best.0.1, best.1))
}

/// Of equal steps, the first with the fewest collectives.
fn fastest<T>(tried: impl Iterator<Item = (T, Prediction)>) -> Option<(T, Prediction)> {
    tried.min_by(|(_, a), (_, b)| {
        a.step_us
            .total_cmp(&b.step_us)
            .then(a.collectives.cmp(&b.collectives))
    })
}

fn mebibytes(bytes: u64) -> f64 {
    three_digits(bytes as f64 / MIB)
}
