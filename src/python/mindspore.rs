//! What `gradfuse.mindspore` needs from the crate.

use pyo3::prelude::*;

use super::error::pass_error;
use super::plan::Plan;
use crate::mindspore;

/// The name and the `comm_fusion` id of each parameter whose gradient `plan` all-reduces.
#[pyfunction]
pub fn comm_fusion_ids(plan: &Plan) -> PyResult<Vec<(String, u32)>> {
    let ids = mindspore::comm_fusion_ids(&plan.plan).map_err(pass_error)?;
    Ok(ids
        .into_iter()
        .map(|(name, id)| (name.into(), id))
        .collect())
}
