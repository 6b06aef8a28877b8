//! A plan as the `comm_fusion` ids of data-parallel mode.

use super::FusionIdMap;
use crate::ir::CommKind;
use crate::{Error, Plan};

/// The `comm_fusion` id of each parameter whose gradient `plan` all-reduces.
///
/// Buckets are numbered from 1 in the order they are issued. One with a single member gets an id
/// too: MindSpore takes ids that are all 0 to mean one bucket for everything. Only membership can
/// be handed over, since MindSpore orders members and buckets itself.
pub fn comm_fusion_ids(plan: &Plan) -> Result<FusionIdMap, Error> {
    let all_reduces = plan
        .buckets
        .iter()
        .filter(|bucket| bucket.kind == CommKind::AllReduce);
    let of_gradients = all_reduces.filter(|bucket| {
        bucket
            .members
            .iter()
            .any(|member| member.parameter.is_some())
    });
    let mut ids = FusionIdMap::new();
    for (bucket, id) in of_gradients.zip(1..) {
        for parameter in bucket
            .members
            .iter()
            .filter_map(|member| member.parameter.as_ref())
        {
            if ids
                .insert(parameter.clone(), id)
                .is_some_and(|other| other != id)
            {
                let parameter = parameter.escape_debug();
                return Err(Error::InvalidPlan(format!(
                    "`{parameter}` is in two buckets, but can have only one comm_fusion id"
                )));
            }
        }
    }
    if ids.is_empty() {
        return Err(Error::InvalidPlan(
            "none of its all-reduces has a `parameter` attribute to give a comm_fusion id to"
                .into(),
        ));
    }
    Ok(ids)
}
