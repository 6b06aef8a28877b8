//! The other strategies that a plan is measured against.

use std::iter::successors;

use crate::Strategy;
use crate::analysis::Transfers;
use crate::partition::{BestCap, Cost, EqualGroups, Fewest, FusionIds, SizeCap, Xla};

/// Rules that have a free setting are tried until they have cost this many task visits.
const SWEEP_WORK: usize = 8_000;

/// The rivals that could still win, [`Fewest`] first. With `has_best_cuts`, a rule that only cuts
/// the listed order cannot.
pub(super) fn rivals(transfers: &Transfers, has_best_cuts: bool) -> Vec<Box<dyn Strategy>> {
    let mut rivals: Vec<Box<dyn Strategy>> = if has_best_cuts {
        vec![Box::new(Xla::default())]
    } else {
        vec![Box::new(Fewest), Box::new(BestCap)]
    };
    if transfers
        .iter()
        .any(|(id, _)| transfers.attr(id, "fusion").is_some())
    {
        rivals.push(Box::new(FusionIds));
    }
    rivals.push(Box::new(Cost::default()));
    if !has_best_cuts {
        let sizes = || transfers.iter().map(|(_, transfer)| transfer.bytes);
        let caps = successors(Some(sizes().sum::<u64>().next_power_of_two() / 2), |cap| {
            Some(cap / 2)
        });
        let least_cap = sizes().min().unwrap_or(0).max(1);
        let caps = caps
            .take_while(|&cap| cap > least_cap)
            .map(|bytes| Box::new(SizeCap { bytes }) as Box<dyn Strategy>);
        let groups = (2..transfers.len().min(5))
            .map(|groups| Box::new(EqualGroups { groups }) as Box<dyn Strategy>);
        rivals.extend(
            groups
                .chain(caps)
                .take(SWEEP_WORK / transfers.work.tasks.len().max(1)),
        );
    }
    rivals
}
