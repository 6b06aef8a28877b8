//! The aggregators, on `float32`. Threads may share one: they take turns.

use std::sync::{Mutex, MutexGuard};

use pyo3::prelude::*;
use pyo3::sync::MutexExt;

use super::arrays::{Loans, Object, row_shape, table};
use super::phase_name;
use super::sparse::{Sparse, to_arrays};
use crate::runtime;

/// An aggregator, and the shape of what it aggregates.
struct Shaped<A> {
    shape: Vec<usize>,
    aggregator: Mutex<A>,
}

impl<A: Send> Shaped<A> {
    fn new(shape: Vec<usize>, aggregator: A) -> Self {
        let aggregator = Mutex::new(aggregator);
        Self { shape, aggregator }
    }

    fn lock(&self, py: Python<'_>) -> MutexGuard<'_, A> {
        let locked = self.aggregator.lock_py_attached(py);
        locked.expect("aggregators check their input, and do not panic")
    }

    /// Does some long work on the aggregator, without the GIL.
    fn with<R: Send>(&self, py: Python<'_>, work: impl FnOnce(&mut A) -> R + Send) -> R {
        let aggregator = &mut *self.lock(py);
        py.detach(|| work(aggregator))
    }
}

/// The mean of `done_count` dense gradients of one shape, summed in the order they arrive.
#[pyclass(frozen, module = "gradfuse.server")]
pub struct DenseMean(Shaped<runtime::DenseMean<f32>>);

#[pymethods]
impl DenseMean {
    #[new]
    fn new(shape: Vec<usize>, done_count: usize) -> PyResult<Self> {
        let mean = runtime::DenseMean::new(table(&shape, 0, false)?.length(), done_count)?;
        Ok(Self(Shaped::new(shape, mean)))
    }

    /// How far the round has come.
    #[getter]
    fn phase(&self, py: Python<'_>) -> &'static str {
        phase_name(self.0.lock(py).phase())
    }

    /// Takes the gradient of `sender`, and returns the phase. None counts as zeros.
    #[pyo3(signature = (sender, grad))]
    fn add(&self, py: Python<'_>, sender: usize, grad: Option<&Object>) -> PyResult<&'static str> {
        let read = |grad| Loans::default().read("grad", grad, Some(&self.0.shape));
        let grad = grad.map(read).transpose()?;
        let grad = grad.as_ref().map(|grad| grad.values());
        let phase = self.0.with(py, |mean| match grad {
            Some(grad) => mean.add(sender, grad),
            None => mean.skip(sender),
        });
        Ok(phase_name(phase?))
    }

    /// The mean, in `out` if that is given. It lasts until the next round's first gradient.
    #[pyo3(signature = (*, out = None))]
    fn mean<'py>(&self, py: Python<'py>, out: Option<&Object<'py>>) -> PyResult<Object<'py>> {
        let mut out = Loans::default().result(py, out, &self.0.shape)?;
        let values = out.values();
        self.0.with(py, |mean| {
            mean.mean().map(|mean| values.copy_from_slice(mean))
        })?;
        Ok(out.into_array())
    }

    /// Starts a new round, whether or not this one is done.
    fn reset(&self, py: Python<'_>) {
        self.0.lock(py).reset();
    }
}

/// The mean of `done_count` sparse gradients of a table, or of the shard of one that starts at
/// `first_row`. Rows are summed by ascending sender, and each is divided by `done_count`.
#[pyclass(frozen, module = "gradfuse.server")]
pub struct SparseMean {
    mean: Shaped<runtime::SparseMean<f32>>,
    first_row: usize,
}

#[pymethods]
impl SparseMean {
    #[new]
    #[pyo3(signature = (shape, done_count, *, first_row = 0, drop_out_of_range = false))]
    fn new(
        shape: Vec<usize>,
        done_count: usize,
        first_row: usize,
        drop_out_of_range: bool,
    ) -> PyResult<Self> {
        let table = table(&shape, first_row, drop_out_of_range)?;
        let mean =
            runtime::SparseMean::new(table.rows, table.width, done_count, table.out_of_range);
        let mean = Shaped::new(shape, mean?);
        Ok(Self { mean, first_row })
    }

    /// How far the round has come.
    #[getter]
    fn phase(&self, py: Python<'_>) -> &'static str {
        phase_name(self.mean.lock(py).phase())
    }

    /// Takes the gradient of `sender`, which may be empty, and returns the phase.
    fn add(&self, sender: usize, indices: &Object, values: &Object) -> PyResult<&'static str> {
        let rows = Loans::default().rows(indices, values, Some(row_shape(&self.mean.shape)))?;
        let gradient = rows.gradient()?;
        let phase = self
            .mean
            .with(values.py(), |mean| mean.add(sender, gradient));
        Ok(phase_name(phase?))
    }

    /// The mean of a round that is done, in the form that `reduce_sparse` returns.
    #[pyo3(signature = (*, out = None))]
    fn mean<'py>(&self, py: Python<'py>, out: Option<&Object<'py>>) -> PyResult<Sparse<'py>> {
        let (mean, row_shape) = (self.mean.lock(py), row_shape(&self.mean.shape));
        to_arrays(
            py,
            mean.mean()?,
            self.first_row,
            row_shape,
            out,
            Loans::default(),
        )
    }

    /// Starts a new round, whether or not this one is done.
    fn reset(&self, py: Python<'_>) {
        self.mean.lock(py).reset();
    }
}

/// The average of `done_count` clients' weights, each counted by its number of samples.
#[pyclass(frozen, module = "gradfuse.server")]
pub struct FedAvg(Shaped<runtime::FedAvg<f32>>);

#[pymethods]
impl FedAvg {
    #[new]
    fn new(shape: Vec<usize>, done_count: usize) -> PyResult<Self> {
        let average = runtime::FedAvg::new(table(&shape, 0, false)?.length(), done_count)?;
        Ok(Self(Shaped::new(shape, average)))
    }

    /// How far the round has come.
    #[getter]
    fn phase(&self, py: Python<'_>) -> &'static str {
        phase_name(self.0.lock(py).phase())
    }

    /// Takes a client's weights, already multiplied by `samples`, and returns the phase.
    fn add(&self, client: usize, weighted: &Object, samples: u64) -> PyResult<&'static str> {
        let py = weighted.py();
        let weighted = Loans::default().read("weighted", weighted, Some(&self.0.shape))?;
        let weighted = weighted.values();
        let phase = self
            .0
            .with(py, |average| average.add(client, weighted, samples));
        Ok(phase_name(phase?))
    }

    /// The average of a round that is done, in `out` if that is given.
    #[pyo3(signature = (*, out = None))]
    fn average<'py>(&self, py: Python<'py>, out: Option<&Object<'py>>) -> PyResult<Object<'py>> {
        let mut out = Loans::default().result(py, out, &self.0.shape)?;
        let values = out.values();
        self.0.with(py, |average| average.write_average(values))?;
        Ok(out.into_array())
    }

    /// Starts a new round, whether or not this one is done.
    fn reset(&self, py: Python<'_>) {
        self.0.with(py, runtime::FedAvg::reset);
    }
}
