//! Sharding, routing and reducing sparse gradients.

use std::cell::Cell;
use std::ops::Range;

use numpy::IntoPyArray;
use numpy::prelude::*;
use pyo3::prelude::*;
use pyo3::types::{PyRange, PySlice};

use super::arrays::{Float, Loans, Object, by_dtype, out_of_range};
use super::row_error;
use crate::runtime::{Reduced, Reducer};
use crate::server::{self, OutOfRange, SparseBuf};

/// Indices, and a row of values for each.
pub type Sparse<'py> = (Object<'py>, Object<'py>);

/// Lends this thread's reducer. A fresh one would spend longer on page faults than on its sort.
pub fn with_reducer<R>(work: impl FnOnce(&mut Reducer) -> R) -> R {
    thread_local!(static KEPT: Cell<Reducer> = Cell::default());
    let mut reducer = KEPT.take();
    let result = work(&mut reducer);
    KEPT.set(reducer);
    result
}

/// A table's rows cut into one contiguous range for each server, the longer ones first.
#[pyclass(frozen, module = "gradfuse.server")]
pub struct Sharding(server::Sharding);

#[pymethods]
impl Sharding {
    #[new]
    fn new(rows: usize, servers: usize) -> PyResult<Self> {
        server::Sharding::new(rows, servers)
            .map(Self)
            .map_err(row_error)
    }

    /// The rows of one server.
    fn shard<'py>(&self, py: Python<'py>, server: usize) -> PyResult<Bound<'py, PyRange>> {
        range(py, self.0.shard(server).map_err(row_error)?)
    }

    /// The rows of every server.
    fn shards<'py>(&self, py: Python<'py>) -> PyResult<Vec<Bound<'py, PyRange>>> {
        self.0.shards().map(|rows| range(py, rows)).collect()
    }

    /// The server that holds `row`, or None if the table has no such row.
    fn owner(&self, row: i64) -> Option<usize> {
        self.0.owner(row.try_into().ok()?)
    }

    /// Splits a sparse gradient into `(indices, values)` for each server. Rows keep their order,
    /// and their indices in the whole table.
    #[pyo3(signature = (indices, values, *, drop_out_of_range = false))]
    fn route<'py>(
        &self,
        indices: &Object<'py>,
        values: &Object<'py>,
        drop_out_of_range: bool,
    ) -> PyResult<Vec<Sparse<'py>>> {
        let out_of_range = out_of_range(drop_out_of_range);
        by_dtype!(values, route(self.0, indices, values, out_of_range))
    }
}

fn range(py: Python<'_>, rows: Range<usize>) -> PyResult<Bound<'_, PyRange>> {
    PyRange::new(py, rows.start.try_into()?, rows.end.try_into()?)
}

fn route<'py, T: Float>(
    sharding: server::Sharding,
    indices: &Object<'py>,
    values: &Object<'py>,
    out_of_range: OutOfRange,
) -> PyResult<Vec<Sparse<'py>>> {
    let (py, rows) = (
        values.py(),
        Loans::default().rows::<T>(indices, values, None)?,
    );
    let (gradient, mut parts) = (rows.gradient()?, Vec::new());
    let routed = py.detach(|| sharding.route(gradient, out_of_range, &mut parts));
    routed.map_err(row_error)?;
    let arrays = parts
        .into_iter()
        .map(SparseBuf::into_parts)
        .map(|(indices, values)| {
            let shape = [&[indices.len()], rows.row_shape()].concat();
            let values = values.into_pyarray(py).reshape(shape)?;
            Ok((indices.into_pyarray(py).into_any(), values.into_any()))
        });
    arrays.collect()
}

/// Sums the repeated rows of the gradient of a table with `rows` rows, in the order given.
///
/// Returns the distinct indices, ascending, and their sums. With `out`, an array with room for
/// them, the sums are its first rows.
#[pyfunction]
#[pyo3(signature = (indices, values, rows, *, drop_out_of_range = false, out = None))]
pub fn reduce_sparse<'py>(
    indices: &Object<'py>,
    values: &Object<'py>,
    rows: usize,
    drop_out_of_range: bool,
    out: Option<&Object<'py>>,
) -> PyResult<Sparse<'py>> {
    let out_of_range = out_of_range(drop_out_of_range);
    by_dtype!(values, reduce(indices, values, rows, out_of_range, out))
}

fn reduce<'py, T: Float>(
    indices: &Object<'py>,
    values: &Object<'py>,
    table_rows: usize,
    out_of_range: OutOfRange,
    out: Option<&Object<'py>>,
) -> PyResult<Sparse<'py>> {
    let (py, mut loans) = (values.py(), Loans::default());
    let rows = loans.rows::<T>(indices, values, None)?;
    let gradient = rows.gradient()?;
    with_reducer(|reducer| {
        let reduced = py.detach(|| reducer.reduce(gradient, 0..table_rows, out_of_range))?;
        to_arrays(py, reduced, 0, rows.row_shape(), out, loans)
    })
}

/// A reduced gradient as arrays, with its rows counted from `first_row`.
pub fn to_arrays<'py, T: Float>(
    py: Python<'py>,
    reduced: Reduced<T>,
    first_row: usize,
    row_shape: &[usize],
    out: Option<&Object<'py>>,
    mut loans: Loans,
) -> PyResult<Sparse<'py>> {
    let indices: Vec<_> = reduced.rows().map(|row| (first_row + row) as i64).collect();
    let first_rows =
        |out: &Object<'py>| out.get_item(PySlice::new(py, 0, indices.len() as isize, 1));
    let out = out.map(first_rows).transpose()?;
    let shape = [&[indices.len()], row_shape].concat();
    let mut sums = loans.result::<T>(py, out.as_ref(), &shape)?;
    let values = sums.values();
    py.detach(|| reduced.write(values))?;
    Ok((indices.into_pyarray(py).into_any(), sums.into_array()))
}
