//! The default strategy: buckets, issue points, waits and compute order, chosen together.
//!
//! An order of the compute ops ([`recipe`]) gives each transfer a window ([`timeline`]). Buckets
//! start from exact cuts ([`seeds`]) and improve by local search ([`polish`]). The step model
//! itself then judges these plans ([`choice`]) beside those of other strategies ([`rivals`]).
//! Effort is counted in work done, never read off a clock.

mod choice;
mod clock;
mod draft;
mod polish;
mod recipe;
mod rivals;
mod search;
mod seeds;
mod timeline;

use search::Search;

use super::{Partition, Proposal, Strategy};
use crate::analysis::{AllreduceGraph, Transfers};
use crate::plan::Reason;
use crate::schedule::{Schedule, legalize};
use crate::{Error, Options};

/// Plans from the costs of the ops and the link.
///
/// Its simulated step is never more than 0.1% above that of the input, or of any other strategy
/// at its default settings that fits the memory limit.
#[derive(Clone, Copy, Debug, Default)]
pub struct Auto;

impl Strategy for Auto {
    fn name(&self) -> &str {
        "auto"
    }

    fn partition(&self, graph: &AllreduceGraph, options: &Options) -> Result<Partition, Error> {
        let mut search = Search::new(graph, options);
        let best_cuts_us = search.cut_input_order();
        search.vary_order();
        search.hoist_relays();
        search.enter_rivals();
        search.fill_stalls();
        let mut schedule = search.finish()?;
        explain_dependencies(graph.transfers(), options, &mut schedule)?;
        Ok(Partition(Proposal::Scheduled {
            schedule,
            best_cuts_us,
        }))
    }
}

/// Records the merges that dependencies would deny even a plan of the fewest buckets.
fn explain_dependencies(
    transfers: &Transfers,
    options: &Options,
    schedule: &mut Schedule,
) -> Result<(), Error> {
    if !transfers.are_independent() {
        let whole_lanes = transfers
            .by_key()
            .map(|lane| lane.iter().copied())
            .collect();
        let mut splits = Vec::new();
        legalize(transfers, &whole_lanes, options, &mut splits)?;
        let bucket_of = schedule.bucket_of(&transfers.work);
        splits.retain(|split| {
            split.reason == Reason::Dependency && bucket_of[split.member] != bucket_of[split.other]
        });
        schedule.splits.extend(splits);
    }
    Ok(())
}
