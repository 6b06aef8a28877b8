//! A step time that no legal plan can beat, whatever its buckets, order and memory.
//!
//! It is the largest of several arguments. Most follow the longest path of ops: when one of them
//! ends, all that it depends on has run, and all that depends on it has yet to.

mod chains;
mod demand;
mod flow_shop;
mod path;
mod ramp;

use chains::Earliest;
use demand::Demand;
use path::Path;

use crate::analysis::{TransferId, Transfers};

pub(crate) fn lower_bound_us(transfers: &Transfers) -> f64 {
    let originals = transfers.originals();
    let path = Path::longest(transfers);
    let awaited_by = path.awaited_by(transfers, &originals);
    let whole = Demand::new(transfers, &path, &originals, 0, 0.0);
    let gathered = ramp::gathers_us(transfers, &whole, &path, &awaited_by);
    let Earliest { stage_us, step_us } =
        Earliest::new(transfers, &whole, &path, &awaited_by, gathered);
    // What the gathers have cost cannot be made up for by the work behind them.
    let rest = gathered.map(|(stage, _)| {
        Demand::new(
            transfers,
            &path,
            &originals,
            stage,
            stage_us[stage as usize],
        )
    });
    let along_path_us = rest.iter().chain([&whole]).flat_map(|demand| {
        [
            flow_shop::bound_us(transfers, demand, &path, &stage_us),
            ramp::reductions_us(transfers, demand, &path, &stage_us),
        ]
    });
    along_path_us
        .chain([
            busiest_stream_us(transfers, &whole),
            last_transfer_us(transfers),
        ])
        .fold(step_us, f64::max)
}

/// The work of each stream, as if it never had to wait for the other.
fn busiest_stream_us(transfers: &Transfers, demand: &Demand) -> f64 {
    let (mut network_us, mut compute_us) = (0.0, transfers.compute_us());
    for lane in &demand.lanes {
        let tariff = transfers.tariff(lane[0]);
        let send_us = tariff.curve.least_us(transfers.work.bytes_of(lane));
        network_us += send_us;
        compute_us += tariff.launch_us + send_us * tariff.contention;
    }
    network_us.max(compute_us)
}

/// Some transfer starts after every op that leads to a transfer.
fn last_transfer_us(transfers: &Transfers) -> f64 {
    let tasks = &transfers.work.tasks;
    let leads = transfers
        .dependencies
        .leading_to(|task| tasks.transfer[task].is_some());
    let compute_us: f64 = tasks
        .ids()
        .filter(|&task| leads[task])
        .map(|task| tasks.time_us[task])
        .sum();
    let quickest = transfers
        .iter()
        .map(|(id, _)| alone_us(transfers, id))
        .reduce(f64::min);
    compute_us + quickest.unwrap_or(0.0)
}

fn alone_us(transfers: &Transfers, id: TransferId) -> f64 {
    transfers.tariff(id).curve.time_us(transfers[id].bytes)
}

/// Turns terms into their running sums.
fn accumulate<'a>(terms: impl Iterator<Item = &'a mut f64>) {
    terms.fold(0.0, |sum, term| {
        *term += sum;
        *term
    });
}
