//! The default strategy: buckets, issue points, waits and compute order, chosen together.
//!
//! An order of the compute ops ([`recipe`]) gives each transfer a window ([`timeline`]). Buckets
//! start from exact cuts ([`cuts`], [`seeds`]) and improve by local search ([`polish`]). The step
//! model itself then judges these plans beside those of the other strategies ([`choice`]).
//! Effort is counted in work done, never read off a clock.

mod choice;
mod cuts;
mod draft;
mod polish;
mod recipe;
mod seeds;
mod timeline;

use choice::{Candidates, tie_ceiling_us};
use draft::Draft;
use polish::Goal;
use recipe::{Orders, Recipe};

use super::{BestCap, Fewest, Partition, Proposal, Strategy};
use crate::analysis::{AllreduceGraph, Transfers};
use crate::plan::Reason;
use crate::schedule::moves::fill_stalls;
use crate::schedule::{Schedule, Spine};
use crate::{Error, Options};

/// Plans from the costs of the ops and the link.
///
/// Its simulated step is never more than 0.1% above that of the input, of [`BestCap`], of the
/// peers' defaults or of [`Fewest`], where those fit the memory limit.
#[derive(Clone, Copy, Debug, Default)]
pub struct Auto;

/// Orders are tried until they have cost this many task visits, but at least a few.
const ORDER_WORK: usize = 160_000;
const MIN_ORDERS: usize = 3;
/// Buckets timed in polishing: each order a little, the best few at length, then for robustness.
const SKETCH_WORK: usize = 40_000;
const FINAL_WORK: usize = 500_000;
const FINALISTS: usize = 2;
const ROBUST_WORK: usize = 150_000;

impl Strategy for Auto {
    fn name(&self) -> &str {
        "auto"
    }

    fn partition(&self, graph: &AllreduceGraph, options: &Options) -> Result<Partition, Error> {
        let transfers = graph.transfers();
        let mut search = Search::new(transfers, options);
        let rivals = search.enter_rivals(graph)?;
        let best_cuts_us = if transfers.is_empty() {
            None
        } else {
            search.explore(&rivals)
        };
        search.finish_drafts();
        let mut schedule = search.candidates.choose()?;
        // What held even `fewest` back holds here too.
        let bucket_of = schedule.bucket_of(&transfers.work);
        let splits = rivals
            .iter()
            .flat_map(|rival| &rival.splits)
            .filter(|split| split.reason == Reason::Dependency);
        schedule
            .splits
            .extend(splits.filter(|split| bucket_of[split.member] != bucket_of[split.other]));
        Ok(Partition(Proposal::Scheduled {
            schedule,
            best_cuts_us,
        }))
    }
}

struct Search<'a> {
    transfers: &'a Transfers<'a>,
    options: &'a Options,
    candidates: Candidates<'a>,
    /// The best few, best first.
    drafts: Vec<Draft<'a>>,
    orders_left: usize,
}

impl<'a> Search<'a> {
    fn new(transfers: &'a Transfers<'a>, options: &'a Options) -> Self {
        let candidates = Candidates::new(transfers, transfers.memory_limit(options));
        let orders_left = (ORDER_WORK / (transfers.work.tasks.len() + 4 * transfers.len()).max(1))
            .max(MIN_ORDERS);
        Self {
            transfers,
            options,
            candidates,
            drafts: Vec::new(),
            orders_left,
        }
    }

    /// Enters the input and the plans of the other strategies. Gives those of them that had to
    /// reorder the ops, as orders to start from.
    fn enter_rivals(&mut self, graph: &AllreduceGraph) -> Result<Vec<Schedule>, Error> {
        let mut reordered = Vec::new();
        for rival in [&Fewest as &dyn Strategy, &BestCap] {
            match rival
                .partition(graph, self.options)
                .and_then(|partition| partition.schedule(self.transfers, self.options))
            {
                Ok(schedule) => {
                    reordered.extend((!self.transfers.are_independent()).then(|| schedule.clone()));
                    self.candidates.offer(schedule, 0);
                }
                Err(Error::MemoryLimit {
                    least_peak_bytes, ..
                }) => drop(self.candidates.fits(least_peak_bytes)),
                Err(other) => return Err(other),
            }
        }
        if let Some(input) = Schedule::of_input_within_caps(self.transfers, self.options) {
            self.candidates.offer(input, 0);
        }
        Ok(reordered)
    }

    /// Drafts plans for a range of orders. Gives the step of the input order's best cuts, if proven.
    fn explore(&mut self, rivals: &[Schedule]) -> Option<f64> {
        let (transfers, options) = (self.transfers, self.options);
        let input = Spine::of(transfers, &Schedule::of_input(&transfers.work));
        let mut orders = Orders::new(transfers, options, input);
        let mut best = (f64::INFINITY, Recipe::default());
        let mut best_cuts_us = None;
        if let Some(mut draft) = self.draft(&mut orders, best.1) {
            draft.solve_exactly();
            best_cuts_us = draft
                .exact_us
                .filter(|_| options.costs.is_link_only() && orders.keeps_input_order(best.1));
            best.0 = self.keep(draft);
        }
        // One choice at a time, keeping what helps.
        let mut tried = vec![best.1];
        for _round in 0..2 {
            for choice in 0..Recipe::CHOICES {
                for recipe in orders.variations(best.1, choice) {
                    if self.orders_left > 0 && !tried.contains(&recipe) {
                        tried.push(recipe);
                        let cost = self
                            .draft(&mut orders, recipe)
                            .map_or(f64::INFINITY, |draft| self.keep(draft));
                        best = if cost < best.0 { (cost, recipe) } else { best };
                    }
                }
            }
        }
        if !options.keep_compute_order {
            self.explore_waits(rivals, best.1);
        }
        best_cuts_us
    }

    /// Where ops wait for collectives in mid-step, other work can go first.
    fn explore_waits(&mut self, rivals: &[Schedule], recipe: Recipe) {
        let (transfers, options) = (self.transfers, self.options);
        let try_order = |search: &mut Self, spine: Spine, recipe: Recipe| {
            if let Some(draft) = search.draft(&mut Orders::new(transfers, options, spine), recipe) {
                search.keep(draft);
            }
        };
        for rival in rivals {
            try_order(self, Spine::of(transfers, rival), recipe);
        }
        let rounds = if transfers.work.tasks.len() < ORDER_WORK {
            &[usize::MAX, 32, 256][..]
        } else {
            &[256]
        };
        for &patience in rounds {
            let Some(draft) = self
                .drafts
                .first()
                .filter(|draft| !draft.timeline.is_free_of_waits())
            else {
                break;
            };
            try_order(
                self,
                fill_stalls(transfers, &draft.schedule(), patience),
                recipe.as_it_stands(),
            );
        }
    }

    fn draft(&mut self, orders: &mut Orders<'a>, recipe: Recipe) -> Option<Draft<'a>> {
        self.orders_left = self.orders_left.saturating_sub(1);
        match orders.timeline(recipe) {
            Ok(timeline) => Some(Draft::new(timeline)),
            Err(peak_bytes) => {
                self.candidates.fits(peak_bytes);
                None
            }
        }
    }

    /// Polishes a draft a little, and keeps it if it is among the best. Gives its cost.
    fn keep(&mut self, mut draft: Draft<'a>) -> f64 {
        if draft.exact_us.is_none() || !self.options.costs.is_link_only() {
            draft.polish(Goal::FASTEST, SKETCH_WORK);
        }
        if !self.candidates.offer(draft.schedule(), draft.moves()) {
            self.candidates
                .offer(draft.timeline.spine.at_home(self.transfers), draft.moves());
            return f64::INFINITY;
        }
        let cost = draft.cost();
        self.drafts.insert(
            self.drafts.partition_point(|other| other.cost() <= cost),
            draft,
        );
        self.drafts.truncate(FINALISTS);
        cost
    }

    fn finish_drafts(&mut self) {
        let mut drafts = std::mem::take(&mut self.drafts);
        for (rank, draft) in drafts.iter_mut().enumerate() {
            if rank == 0 {
                draft.solve_exactly();
            }
            if draft.exact_us.is_none() || !self.options.costs.is_link_only() {
                draft.polish(Goal::FASTEST, FINAL_WORK);
            }
            self.candidates.offer(draft.schedule(), draft.moves());
        }
        let ceiling_us = tie_ceiling_us(self.candidates.best_us());
        for draft in drafts
            .iter_mut()
            .filter(|draft| draft.best.times.step_us <= ceiling_us)
        {
            draft.polish(
                Goal {
                    slow_weight: 1.0,
                    ceiling_us,
                },
                ROBUST_WORK,
            );
            self.candidates.offer(draft.schedule(), draft.moves());
        }
    }
}
