//! What every plan must compute and send, from some stage of the path on.

use super::{Path, accumulate};
use crate::analysis::{TransferId, Transfers};

pub(super) struct Demand {
    /// The transfers that may share buckets, those with the least compute of their own per byte first.
    pub lanes: Vec<Vec<TransferId>>,
    /// By transfer: the time of the ops that serve only it, and that the path needs no sooner.
    pub own_us: Vec<f64>,
    /// By stage: when it can be reached, if no op but those that it needs is run.
    pub before_us: Vec<f64>,
}

impl Demand {
    /// Counts only the ops behind `stage`, which is not reached before `reached_us`.
    pub fn new(
        transfers: &Transfers,
        path: &Path,
        originals: &[TransferId],
        stage: u32,
        reached_us: f64,
    ) -> Self {
        let tasks = &transfers.work.tasks;
        let mut own_us = vec![0.0; transfers.len()];
        let mut before_us = vec![0.0; path.ops.len() + 2];
        before_us[stage as usize] = reached_us;
        for (task, owner) in tasks
            .ids()
            .zip(transfers.owners())
            .filter(|&(task, _)| path.starts_from[task] >= stage)
        {
            before_us[path.needed_by[task] as usize] += tasks.time_us[task];
            let owner = owner.filter(|&owner| path.needed_by[owner] == path.needed_by[task]);
            if let Some(transfer) = owner.and_then(|owner| tasks.transfer[owner]) {
                own_us[transfer] += tasks.time_us[task];
            }
        }
        accumulate(before_us.iter_mut());
        let mut demand = Self {
            lanes: Vec::new(),
            own_us,
            before_us,
        };
        let eras = transfers
            .by_key()
            .flat_map(|alike| alike.chunk_by(|&a, &b| transfers[a].era == transfers[b].era));
        for lane in eras {
            // A transfer that repeats another may be dropped.
            let needed = lane
                .iter()
                .copied()
                .filter(|&id| originals[id.index()] == id);
            demand
                .lanes
                .push(demand.cheapest_first(transfers, needed.collect()));
        }
        demand
    }

    pub fn cheapest_first(
        &self,
        transfers: &Transfers,
        mut ids: Vec<TransferId>,
    ) -> Vec<TransferId> {
        let us_per_byte =
            |id: TransferId| self.own_us[id] / (transfers[id].bytes as f64).max(f64::MIN_POSITIVE);
        // Floats that are not negative sort as their bits do.
        ids.sort_by_cached_key(|&id| us_per_byte(id).to_bits());
        ids
    }
}
