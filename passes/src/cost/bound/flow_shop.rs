//! At any stage of the path, each transfer has either been computed or is still to be sent, as in
//! a two-machine flow shop. That costs time before the stage, or time after it.

use itertools::Itertools;

use super::{Demand, Path, accumulate};
use crate::analysis::{TransferId, Transfers};

/// Each stage costs a pass over the transfers, so only the likeliest of each run of stages is
/// tried, for about this many visits in all.
const WORK: usize = 20_000;

pub(super) fn bound_us(
    transfers: &Transfers,
    demand: &Demand,
    path: &Path,
    stage_us: &[f64],
) -> f64 {
    let estimates_us = at_best_rates(transfers, demand, path);
    let stages = (0..estimates_us.len()).collect_vec();
    let runs = (WORK / transfers.len().max(1)).clamp(4, 32);
    let likeliest = stages
        .chunks(stages.len().div_ceil(runs))
        .filter_map(|run| {
            run.iter()
                .copied()
                .max_by(|&a, &b| estimates_us[a].total_cmp(&estimates_us[b]))
        });
    let bounds_us = likeliest.map(|stage| {
        let lanes = demand
            .lanes
            .iter()
            .map(|lane| lane_us(transfers, demand, path, lane, stage as u32));
        let (forced_us, chosen_us) =
            lanes.fold((0.0, 0.0), |sum, lane| (sum.0 + lane.0, sum.1 + lane.1));
        (stage_us[stage] + forced_us).max(demand.before_us[stage] + chosen_us)
    });
    bounds_us.fold(0.0, f64::max)
}

/// By stage: the bound, less a constant, if every byte went at the best rate of any bucket, which is quick to sum.
fn at_best_rates(transfers: &Transfers, demand: &Demand, path: &Path) -> Vec<f64> {
    let mut change_us = vec![0.0; path.ops.len() + 2];
    for lane in &demand.lanes {
        let rate = transfers
            .tariff(lane[0])
            .curve
            .best_rate(transfers.work.bytes_of(lane));
        for &id in lane {
            let (task, send_us) = (transfers[id].task, transfers[id].bytes as f64 * rate);
            let either_us = send_us.min(demand.own_us[id]);
            change_us[path.starts_from[task] as usize + 1] += either_us - send_us;
            change_us[path.needed_by[task] as usize] -= either_us;
        }
    }
    change_us.pop();
    accumulate(change_us.iter_mut());
    change_us
        .iter()
        .zip(&demand.before_us)
        .map(|(change_us, before_us)| before_us + change_us)
        .collect()
}

/// The least time to send what cannot start before `stage`; and the least time if, besides, each
/// transfer that could go either way is computed before it or sent after it.
fn lane_us(
    transfers: &Transfers,
    demand: &Demand,
    path: &Path,
    lane: &[TransferId],
    stage: u32,
) -> (f64, f64) {
    let curve = &transfers.tariff(lane[0]).curve;
    let is_late = |id: TransferId| path.starts_from[transfers[id].task] >= stage;
    let open = lane
        .iter()
        .copied()
        .filter(|&id| !is_late(id) && path.needed_by[transfers[id].task] > stage);
    let mut bytes: u64 = lane
        .iter()
        .filter(|&&id| is_late(id))
        .map(|&id| transfers[id].bytes)
        .sum();
    let mut compute_us: f64 = open.clone().map(|id| demand.own_us[id]).sum();
    let forced_us = curve.least_us(bytes);

    // Leaving the dearest first is best if they could be divided, so any share of each is covered.
    let (mut send_us, mut least_us) = (forced_us, compute_us + forced_us);
    for id in open.rev() {
        let (more_bytes, less_us) = (bytes + transfers[id].bytes, compute_us - demand.own_us[id]);
        let rate = curve.best_rate(more_bytes);
        let at_that_rate_us =
            (compute_us + bytes as f64 * rate).min(less_us + more_bytes as f64 * rate);
        least_us = least_us.min(at_that_rate_us.max(less_us + send_us));
        (bytes, compute_us, send_us) = (more_bytes, less_us, more_bytes as f64 * rate);
    }
    (forced_us, least_us)
}
