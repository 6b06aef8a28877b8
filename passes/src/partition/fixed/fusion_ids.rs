//! Buckets named by the user.

use itertools::Itertools;

use super::{by_index, group_by_label};
use crate::analysis::{AllreduceGraph, Transfer, TransferId, Transfers};
use crate::ir::{Fault, VerifyError};
use crate::partition::{Partition, Strategy};
use crate::{Error, Options};

/// Merges the collectives of one kind that have the same `fusion` attribute.
///
/// An id of 0, or none, leaves a collective alone. A bucket's members are sorted by their `index`
/// attribute where they have one. Those that share an id but may not merge are kept apart, and
/// the plan says why.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct FusionIds;

impl Strategy for FusionIds {
    fn name(&self) -> &str {
        "fusion-ids"
    }

    fn partition(&self, allreduces: &AllreduceGraph, _: &Options) -> Result<Partition, Error> {
        let transfers = allreduces.transfers();
        let label = |(id, transfer): (_, &Transfer)| {
            Ok::<_, Error>(((transfer.kind, fusion_id(transfers, id)?), id))
        };
        let labelled: Vec<_> = transfers
            .iter()
            .map(label)
            .filter_ok(|&((_, fusion), _)| fusion != 0)
            .try_collect()?;
        Ok(group_by_label(labelled)
            .map(|group| by_index(transfers, &group))
            .collect())
    }
}

fn fusion_id(transfers: &Transfers, id: TransferId) -> Result<u64, Error> {
    let Some(value) = transfers.attr(id, "fusion") else {
        return Ok(0);
    };
    value.as_u64().ok_or_else(|| {
        let fault = Fault::BadAttr {
            name: "fusion",
            expected: "a whole number, 0 or more",
        };
        VerifyError {
            node: Some(transfers.name(id).clone()),
            fault,
        }
        .into()
    })
}
