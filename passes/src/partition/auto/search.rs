//! The stages of the search, and the work that each may do.

use super::choice::Candidates;
use super::draft::Draft;
use super::polish::Goal;
use super::recipe::{Orders, Recipe, Unusable};
use super::rivals::rivals;
use super::timeline::Timeline;
use crate::analysis::{AllreduceGraph, Transfers};
use crate::planner::TIE;
use crate::schedule::moves::{fill_stalls, hoist_relays};
use crate::schedule::{Schedule, Spine};
use crate::{Error, Options};

/// Each stage tries orders until they have cost this many task visits, but at least one.
const VARY_WORK: usize = 130_000;
const RIVAL_WORK: usize = 15_000;
const RELAY_WORK: usize = 30_000;
const FILL_WORK: usize = 60_000;
/// Buckets timed in polishing: each order a little, the best few at length, then for robustness.
const SKETCH_WORK: usize = 15_000;
const FINAL_WORK: usize = 250_000;
const ROBUST_WORK: usize = 60_000;
const FINALISTS: usize = 2;

pub(super) struct Search<'a> {
    graph: &'a AllreduceGraph<'a>,
    transfers: &'a Transfers<'a>,
    options: &'a Options,
    /// The orders that can be made from the input's.
    orders: Orders<'a>,
    /// The recipe of the best of them so far, and its cost.
    best: (Recipe, f64),
    /// Whether no cuts of the transfers as they are listed can beat a candidate.
    has_best_cuts: bool,
    /// Whether the result of a reduction leads to a further transfer.
    has_relays: bool,
    /// The best few, best first.
    drafts: Vec<Draft<'a>>,
    candidates: Candidates<'a>,
}

impl<'a> Search<'a> {
    pub fn new(graph: &'a AllreduceGraph<'a>, options: &'a Options) -> Self {
        let transfers = graph.transfers();
        let candidates = Candidates::new(transfers, transfers.memory_limit(options));
        let orders = Orders::new(transfers, options, Spine::of_input(transfers));

        let best = (Recipe::default(), f64::INFINITY);
        Self {
            graph,
            transfers,
            options,
            orders,
            best,
            has_best_cuts: false,
            has_relays: false,
            drafts: Vec::new(),
            candidates,
        }
    }

    /// Plans with the least change of order. Gives the step of the input's best cuts, if proven.
    pub fn cut_input_order(&mut self) -> Option<f64> {
        let timeline = self.orders.timeline(self.best.0);
        let mut draft = self.draft(timeline)?;
        draft.solve_exactly();
        let best_cuts_us = draft
            .exact_us
            .filter(|_| self.orders.leave_input_as_it_is());
        let is_as_listed = draft
            .timeline
            .lanes
            .iter()
            .all(|lane| draft.timeline.members[lane.range.clone()].is_sorted());
        self.best.1 = self.keep(draft);
        self.has_best_cuts = best_cuts_us.is_some() && is_as_listed && self.best.1.is_finite();
        best_cuts_us
    }

    /// Changes one choice of the recipe at a time, and keeps what helps.
    pub fn vary_order(&mut self) {
        let mut tried = vec![self.best.0];
        for choice in (0..Recipe::CHOICES).cycle().take(2 * Recipe::CHOICES) {
            for recipe in self.orders.variations(self.best.0, choice) {
                if tried.len() > self.affordable(VARY_WORK)
                    || self.candidates.leave_nothing_to_gain()
                {
                    return;
                }
                if !tried.contains(&recipe) {
                    tried.push(recipe);
                    let timeline = self.orders.timeline(recipe);
                    let cost = self
                        .draft(timeline)
                        .map_or(f64::INFINITY, |draft| self.keep(draft));
                    if cost < self.best.1 {
                        self.best = (recipe, cost);
                    }
                }
            }
        }
    }

    /// Where a reduction's result is sent on, starts that while other gradients are computed.
    pub fn hoist_relays(&mut self) {
        let transfers = self.transfers;
        if self.options.keep_compute_order || transfers.are_independent() {
            return;
        }
        let input = Spine::of_input(transfers);
        for parts in [8.0, 4.0, 24.0, 2.5, 64.0, f64::INFINITY]
            .into_iter()
            .take(self.affordable(RELAY_WORK))
        {
            let Some(spine) = hoist_relays(transfers, &input, transfers.compute_us() / parts)
            else {
                return;
            };
            self.has_relays = true;
            self.try_order(spine, self.best.0);
        }
    }

    /// Enters the input and the plans of the other strategies. The ops that they had to move for their buckets
    /// make further orders to plan for.
    pub fn enter_rivals(&mut self) {
        let (transfers, options) = (self.transfers, self.options);
        if let Some(input) = Schedule::of_input_within_caps(transfers, options) {
            self.candidates.offer(input, 0);
        }
        let mut reordered = Vec::new();
        for (turn, rival) in rivals(transfers, self.has_best_cuts)
            .into_iter()
            .enumerate()
        {
            // Where dependencies split buckets, the first may still win a tie by having fewer.
            let breaks_ties =
                turn == 0 && !transfers.are_independent() && self.affordable(VARY_WORK) > 1;
            if !breaks_ties && self.candidates.meet_the_bound() {
                break;
            }
            match rival
                .partition(self.graph, options)
                .and_then(|partition| partition.schedule(transfers, options))
            {
                Ok(schedule) => {
                    if turn < 2 && !transfers.are_independent() && !options.keep_compute_order {
                        reordered.push(schedule.clone());
                    }
                    self.candidates.offer(schedule, 0);
                }
                Err(Error::MemoryLimit {
                    least_peak_bytes, ..
                }) => drop(self.candidates.fits(least_peak_bytes)),
                // The graph does not suit that rule.
                Err(_) => {}
            }
        }

        if self.affordable(RIVAL_WORK) > 1 || self.candidates.best_us() < self.drafted_us() {
            for schedule in reordered {
                self.try_order(Spine::of(transfers, &schedule), self.best.0);
            }
        }
    }

    /// Where ops wait for collectives in mid-step, lets other work go first, for as long as it pays.
    pub fn fill_stalls(&mut self) {
        let (recipe, kept) = (self.best.0, self.best.0.as_it_stands());
        let rounds = [(256, kept), (usize::MAX, recipe), (32, kept)];
        // Sinking has placed the waits that lead nowhere, so on a huge graph only relays are worth it.
        if !self.has_relays && self.affordable(FILL_WORK) == 1 {
            return;
        }
        let mut fruitless = 0;
        for (patience, recipe) in rounds.into_iter().cycle().take(self.affordable(FILL_WORK)) {
            let may_gain = fruitless < rounds.len()
                && !self.options.keep_compute_order
                && !self.candidates.leave_nothing_to_gain();
            let Some(draft) = self
                .drafts
                .first()
                .filter(|draft| may_gain && !draft.timeline.is_free_of_waits())
            else {
                return;
            };
            let before_us = self.drafted_us();
            self.try_order(
                fill_stalls(self.transfers, &draft.schedule(), patience),
                recipe,
            );
            fruitless = if self.drafted_us() * (1.0 + TIE / 10.0) < before_us {
                0
            } else {
                fruitless + 1
            };
        }
    }

    /// Polishes the best drafts at length, and chooses.
    pub fn finish(mut self) -> Result<Schedule, Error> {
        for (rank, draft) in self.drafts.iter_mut().enumerate() {
            let solved = rank == 0 && !self.candidates.meet_the_bound() && draft.solve_exactly();
            let polished = draft.exact_us.is_none() && draft.polish(Goal::FASTEST, FINAL_WORK);
            if solved || polished {
                self.candidates.offer(draft.schedule(), draft.moves());
            }
        }
        let ceiling_us = self.candidates.ceiling_us();
        for draft in self
            .drafts
            .iter_mut()
            .filter(|draft| draft.best.times.step_us <= ceiling_us)
        {
            let robust = Goal {
                slow_weight: 1.0,
                ceiling_us,
            };
            if draft.polish(robust, ROBUST_WORK) {
                self.candidates.offer(draft.schedule(), draft.moves());
            }
        }
        self.candidates.choose()
    }

    fn drafted_us(&self) -> f64 {
        self.drafts
            .first()
            .map_or(f64::INFINITY, |draft| draft.best.times.step_us)
    }

    /// How many orders fit into `work`.
    fn affordable(&self, work: usize) -> usize {
        (work / (self.transfers.work.tasks.len() + 4 * self.transfers.len() + 1)).max(1)
    }

    fn try_order(&mut self, spine: Spine, recipe: Recipe) {
        let timeline = Orders::new(self.transfers, self.options, spine).timeline(recipe);
        if let Some(draft) = self.draft(timeline) {
            self.keep(draft);
        }
    }

    fn draft(&mut self, timeline: Result<Timeline<'a>, Unusable>) -> Option<Draft<'a>> {
        if let Err(Unusable::Peak(bytes)) = timeline {
            self.candidates.fits(bytes);
        }
        timeline
            .ok()
            .filter(|timeline| !timeline.members.is_empty())
            .map(Draft::new)
    }

    /// Polishes a draft a little, and keeps it if it is among the best. Gives its cost.
    fn keep(&mut self, mut draft: Draft<'a>) -> f64 {
        if draft.exact_us.is_none() {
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
}
