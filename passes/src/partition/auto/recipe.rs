//! The choices that make an order of the compute out of a given one.

use std::cell::OnceCell;
use std::hash::BuildHasher;

use rustc_hash::{FxBuildHasher, FxHashSet};

use super::timeline::Timeline;
use crate::Options;
use crate::analysis::{TransferId, Transfers};
use crate::schedule::moves::{
    Postponable, Postponement, hoist_gather_inputs, hoist_shrinking_ops, keep_gathered,
    repeated_gathers,
};
use crate::schedule::{Footprint, Spine};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Recipe {
    /// The share of the memory free at the peak that goes to keeping gathered weights.
    keep_share: f64,
    /// The share of the memory then free that goes to late waits and postponed work.
    /// Prefetching gets the rest; with no gathers, it is half as large again.
    sink_share: f64,
    postponement: Option<Postponement>,
    by_urgency: bool,
}

impl Default for Recipe {
    fn default() -> Self {
        Self {
            keep_share: 0.9,
            sink_share: 0.6,
            postponement: None,
            by_urgency: false,
        }
    }
}

impl Recipe {
    pub const CHOICES: usize = 5;

    /// This recipe for an order that is not to be changed.
    pub fn as_it_stands(self) -> Self {
        Self {
            keep_share: 0.0,
            sink_share: 0.0,
            postponement: None,
            ..self
        }
    }
}

/// Why a recipe is not worth planning for.
#[derive(Clone, Copy)]
pub(super) enum Unusable {
    /// Another has given the same order.
    Repeated,
    /// Even with nothing fused, its peak is this far up, and over the limit.
    Peak(u64),
}

/// An order to start from, and what the moves need to know of the graph.
pub(super) struct Orders<'a> {
    transfers: &'a Transfers<'a>,
    options: &'a Options,
    limit_bytes: u64,
    start: (Spine, Footprint),
    is_input_order: bool,
    /// The last order with gathers kept, and its share.
    kept: Option<(f64, Spine, Footprint)>,
    repeats: OnceCell<Vec<Option<TransferId>>>,
    postponable: OnceCell<Postponable>,
    has_fetches: bool,
    has_waits: bool,
    /// Digests of the orders given so far.
    given: FxHashSet<u64>,
}

impl<'a> Orders<'a> {
    pub fn new(transfers: &'a Transfers<'a>, options: &'a Options, spine: Spine) -> Self {
        let limit_bytes = transfers.memory_limit(options);
        let has_fetches = transfers.iter().any(|(_, transfer)| transfer.is_fetch());
        let has_waits = transfers
            .iter()
            .any(|(id, transfer)| !transfer.is_fetch() && spine.windows[id].issue_by < spine.end());
        let hoisted = has_fetches
            .then(|| hoist_gather_inputs(transfers, &spine, limit_bytes))
            .flatten();
        let mut spine = hoisted.unwrap_or(spine);
        let mut footprint = spine.footprint(transfers);
        if footprint.peak() > limit_bytes {
            spine = hoist_shrinking_ops(transfers, &spine, &footprint, |_| true);
            footprint = spine.footprint(transfers);
        }
        let is_input_order = spine.ops.is_sorted();
        let start = (spine, footprint);
        Self {
            transfers,
            options,
            limit_bytes,
            start,
            is_input_order,
            kept: None,
            repeats: OnceCell::new(),
            postponable: OnceCell::new(),
            has_fetches,
            has_waits,
            given: FxHashSet::default(),
        }
    }

    /// Whether the default recipe gives the input's order.
    pub fn leave_input_as_it_is(&self) -> bool {
        self.is_input_order && !self.has_fetches && !self.has_waits
    }

    fn repeats(&self) -> &[Option<TransferId>] {
        self.repeats.get_or_init(|| {
            if self.options.keep_repeats || !self.has_fetches {
                Vec::new()
            } else {
                repeated_gathers(self.transfers)
            }
        })
    }

    /// The other values of one choice that could matter for this graph, likeliest first.
    pub fn variations(&self, recipe: Recipe, choice: usize) -> Vec<Recipe> {
        let may_move = !self.options.keep_compute_order;
        let postponing = |ratio, goal_us| Recipe {
            postponement: Some(Postponement { ratio, goal_us }),
            ..recipe
        };
        match (choice, recipe.postponement) {
            (0, _) if may_move => [1.0, 2.0, 0.7]
                .map(|ratio| postponing(ratio, f64::INFINITY))
                .into(),
            (1, _) if self.repeats().iter().any(Option::is_some) => [1.0, 0.7, 0.35, 0.0]
                .map(|keep_share| Recipe {
                    keep_share,
                    ..recipe
                })
                .into(),
            (2, _) if !self.transfers.are_independent() => vec![Recipe {
                by_urgency: !recipe.by_urgency,
                ..recipe
            }],
            (3, more) if self.has_waits || more.is_some() => [0.95, 0.3]
                .map(|sink_share| Recipe {
                    sink_share,
                    ..recipe
                })
                .into(),
            (4, Some(more)) if more.goal_us.is_infinite() => {
                let compute_us = self.transfers.compute_us();
                [compute_us / 16.0, compute_us / 64.0]
                    .map(|goal_us| postponing(more.ratio, goal_us))
                    .into()
            }
            _ => Vec::new(),
        }
    }

    pub fn timeline(&mut self, recipe: Recipe) -> Result<Timeline<'a>, Unusable> {
        let transfers = self.transfers;
        let keeps = recipe.keep_share > 0.0 && self.repeats().iter().any(Option::is_some);
        if keeps
            && self
                .kept
                .as_ref()
                .is_none_or(|kept| kept.0 != recipe.keep_share)
        {
            let spine = keep_gathered(
                transfers,
                &self.start.0,
                &self.start.1,
                self.repeats(),
                self.limit_bytes,
                recipe.keep_share,
            );
            let footprint = spine.footprint(transfers);
            self.kept = Some((recipe.keep_share, spine, footprint));
        }
        let (spine, footprint) = match &self.kept {
            Some((_, spine, footprint)) if keeps => (spine, footprint),
            _ => (&self.start.0, &self.start.1),
        };
        let sinks = recipe.sink_share > 0.0 && (self.has_waits || recipe.postponement.is_some());
        let spine = if sinks {
            let postponable = self.postponable.get_or_init(|| Postponable::new(transfers));
            let share = if self.has_fetches {
                recipe.sink_share
            } else {
                1.5 * recipe.sink_share
            };
            let headroom = footprint.headroom(self.limit_bytes, share);
            postponable.apply(transfers, spine, footprint, headroom, recipe.postponement)
        } else {
            spine.clone()
        };
        if !self.given.insert(FxBuildHasher.hash_one((
            &spine.ops,
            &spine.served_by,
            recipe.by_urgency,
        ))) {
            return Err(Unusable::Repeated);
        }
        let sunk_footprint = sinks.then(|| spine.footprint(transfers));
        let footprint = sunk_footprint.as_ref().unwrap_or(footprint);
        if footprint.peak() > self.limit_bytes {
            return Err(Unusable::Peak(footprint.peak()));
        }
        let headroom = self
            .has_fetches
            .then(|| footprint.headroom(self.limit_bytes, 1.0));
        Ok(Timeline::new(
            transfers,
            self.options,
            spine,
            headroom,
            recipe.by_urgency,
        ))
    }
}
