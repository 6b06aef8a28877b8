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
use crate::analysis::AllreduceGraph;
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
        let schedule = search.finish()?;
        Ok(Partition(Proposal::Scheduled {
            schedule,
            best_cuts_us,
        }))
    }
}
