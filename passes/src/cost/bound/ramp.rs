//! Large buckets are cheap by the byte, but must wait for their bytes. If tensors could be cut
//! anywhere and came as early as any order can make them, the best cuts would end no later than
//! those of any plan. With time running backwards, the same holds for gathers and their waits.

use itertools::Itertools;

use super::{Demand, Path, accumulate};
use crate::analysis::{TransferId, Transfers};
use crate::cost::Curve;
use crate::cost::cuts::{Lattice, Queue};

/// The bytes are counted in this many cells. Rounding to them makes each bucket one cell cheaper.
const CELLS: u64 = 1024;

/// The earliest end of the last reduction.
pub(super) fn reductions_us(
    transfers: &Transfers,
    demand: &Demand,
    path: &Path,
    stage_us: &[f64],
) -> f64 {
    let Some(flow) = Flow::heaviest(transfers, demand, |id| !transfers[id].is_fetch()) else {
        return 0.0;
    };
    let stages = flow.stages(|id| path.starts_from[transfers[id].task]);
    let last_stage = stages.last().copied().unwrap_or(0);
    // The compute of a transfer that some stage needs may be counted in that stage.
    let is_extra = |id: TransferId| path.needed_by[transfers[id].task] > last_stage;
    let (extra, mut ids): (Vec<_>, Vec<_>) = flow.ids.iter().partition(|&&id| is_extra(id));
    ids.extend(demand.cheapest_first(transfers, extra));
    let mut sum_us = 0.0;
    let mut own_us = Vec::with_capacity(stages.len());
    flow.for_each(ids, |id, shares| {
        let whole_us = if is_extra(id) { demand.own_us[id] } else { 0.0 };
        own_us.extend(shares.map(|share| sum_us + share * whole_us));
        sum_us += whole_us;
    });
    let ready_us = stages.iter().zip(own_us).map(|(&stage, own_us)| {
        stage_us[stage as usize].max(demand.before_us[stage as usize] + own_us)
    });
    flow.finish_us(ready_us.collect())
}

/// The stage by which the path has waited for all its gathers, and when it can be reached.
pub(super) fn gathers_us(
    transfers: &Transfers,
    demand: &Demand,
    path: &Path,
    awaited_by: &[u32],
) -> Option<(u32, f64)> {
    let tasks = &transfers.work.tasks;
    let stage_of = |id: TransferId| awaited_by[id.index()];
    let flow = Flow::heaviest(transfers, demand, |id| {
        transfers[id].is_fetch() && stage_of(id) as usize <= path.ops.len()
    })?;
    let last = flow.ids.iter().map(|&id| stage_of(id)).max()?;
    // By stage, counted back from the last: the ops that must run in between.
    let mut between_us = vec![0.0; last as usize + 1];
    for task in tasks.ids().filter(|&task| path.needed_by[task] <= last) {
        between_us[(last - path.starts_from[task]) as usize] += tasks.time_us[task];
    }
    accumulate(between_us.iter_mut());
    let ready_us = flow
        .stages(|id| last - stage_of(id))
        .into_iter()
        .map(|back| between_us[back as usize]);
    Some((last, flow.finish_us(ready_us.collect())))
}

/// Transfers with one price, as a stream of bytes.
struct Flow<'a> {
    transfers: &'a Transfers<'a>,
    ids: Vec<TransferId>,
    curve: &'a Curve,
    cell_bytes: u64,
}

impl<'a> Flow<'a> {
    /// The chosen transfers of the lane that has the most bytes of them, and of all lanes priced alike.
    fn heaviest(
        transfers: &'a Transfers,
        demand: &Demand,
        chosen: impl Fn(TransferId) -> bool,
    ) -> Option<Self> {
        let work = &transfers.work;
        let lanes = demand
            .lanes
            .iter()
            .map(|lane| lane.iter().copied().filter(|&id| chosen(id)).collect_vec());
        let lanes = lanes.filter(|lane| !lane.is_empty()).collect_vec();
        let curve_of = |lane: &[TransferId]| &transfers.tariff(lane[0]).curve;
        let curve = curve_of(lanes.iter().max_by_key(|lane| work.bytes_of(lane))?);
        let ids = lanes
            .into_iter()
            .filter(|lane| curve_of(lane) == curve)
            .flatten()
            .collect_vec();
        let cell_bytes = work.bytes_of(&ids).div_ceil(CELLS).max(1);
        Some(Self {
            transfers,
            ids,
            curve,
            cell_bytes,
        })
    }

    /// Lines `ids` up, and gives each with the shares of it at which cells end.
    fn for_each(
        &self,
        ids: Vec<TransferId>,
        mut found: impl FnMut(TransferId, &mut dyn Iterator<Item = f64>),
    ) {
        let mut start = 0;
        for id in ids {
            let bytes = self.transfers[id].bytes;
            let cells = start / self.cell_bytes + 1..=(start + bytes) / self.cell_bytes;
            found(
                id,
                &mut cells.map(|cell| (cell * self.cell_bytes - start) as f64 / bytes as f64),
            );
            start += bytes;
        }
    }

    /// By cell: the first stage that has all the bytes up to its end.
    fn stages(&self, stage_of: impl Fn(TransferId) -> u32) -> Vec<u32> {
        let mut stages = Vec::new();
        let ids = self.ids.iter().copied().sorted_by_key(|&id| stage_of(id));
        self.for_each(ids.collect(), |id, shares| {
            stages.extend(shares.map(|_| stage_of(id)))
        });
        stages
    }

    fn finish_us(&self, ready_us: Vec<f64>) -> f64 {
        let curve = self.curve.discounted(self.cell_bytes);
        let queue = Queue {
            bytes_before: (0..=ready_us.len() as u64)
                .map(|cell| cell * self.cell_bytes)
                .collect(),
            first_partner: vec![0; ready_us.len()],
            ready_us,
            alone: curve.clone(),
            packed: curve,
        };
        Lattice::solve(&[queue]).finish_us().max(0.0)
    }
}
