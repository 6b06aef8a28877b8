//! A server's shard, and the first values of its tables.

use std::time::{Duration, Instant};

use numpy::IntoPyArray;
use numpy::prelude::*;
use pyo3::prelude::*;
use rustc_hash::FxHashMap;

use super::arrays::{Loans, Object, row_shape, table};
use super::optimizers::AnyOptimizer;
use super::phase_name;
use crate::python::error::fail;
use crate::runtime::{self, Error, Gradient, Init, Push, Slot};

/// How often a waiting pull looks for Ctrl-C.
const SIGNAL_INTERVAL: Duration = Duration::from_millis(100);

/// A parameter server's shard, on `float32`, for workers numbered from 0 and any number of threads.
///
/// Each worker alternates between pushing a parameter and pulling it. A round's last push runs the
/// update. A pull waits for that, and after `timeout` seconds names the workers that are missing.
#[pyclass(module = "gradfuse.server")]
pub struct Shard {
    shard: runtime::Shard,
    timeout: Duration,
    shapes: FxHashMap<String, Vec<usize>>,
}

#[pymethods]
impl Shard {
    #[new]
    #[pyo3(signature = (workers, *, timeout = 300.0))]
    fn new(workers: usize, timeout: f64) -> PyResult<Self> {
        let refuse = |_| {
            fail(format_args!(
                "timeout is {timeout}, but must be finite and at least 0"
            ))
        };
        Ok(Self {
            shard: runtime::Shard::new(workers)?,
            timeout: Duration::try_from_secs_f64(timeout).map_err(refuse)?,
            shapes: FxHashMap::default(),
        })
    }

    /// Adds a copy of `weight`, for `optimizer` to update from the mean gradient. If it is some
    /// rows of a larger table, `first_row` is the index of the first.
    #[pyo3(signature = (name, weight, optimizer, *, first_row = 0, drop_out_of_range = false))]
    fn add(
        &mut self,
        name: &str,
        weight: &Object,
        optimizer: AnyOptimizer,
        first_row: usize,
        drop_out_of_range: bool,
    ) -> PyResult<()> {
        let weight = Loans::default().read("weight", weight, None)?;
        let table = table(weight.shape(), first_row, drop_out_of_range)?;
        self.shard
            .add(name, table, weight.values().into(), optimizer.into())?;
        self.shapes.insert(name.into(), weight.shape().into());
        Ok(())
    }

    /// Adds a copy of `weight`, which each round replaces with the workers' `FedAvg`.
    fn add_federated(&mut self, name: &str, weight: &Object) -> PyResult<()> {
        let weight = Loans::default().read("weight", weight, None)?;
        let table = table(weight.shape(), 0, false)?;
        self.shard
            .add_federated(name, table, weight.values().into())?;
        self.shapes.insert(name.into(), weight.shape().into());
        Ok(())
    }

    /// Takes a worker's dense gradient, or None for zeros, and returns the phase. `lr` replaces the
    /// learning rate from this round on.
    #[pyo3(signature = (name, worker, grad, *, lr = None))]
    fn push(
        &self,
        py: Python<'_>,
        name: &str,
        worker: usize,
        grad: Option<&Object>,
        lr: Option<f64>,
    ) -> PyResult<&'static str> {
        let shape = self.shape(name)?;
        let read = |grad| Loans::default().read("grad", grad, Some(shape));
        match grad.map(read).transpose()? {
            Some(grad) => self.send(py, name, worker, Gradient::Dense(grad.values()), lr),
            None => self.send(py, name, worker, Gradient::None, lr),
        }
    }

    /// Like `push`, for a sparse gradient indexed in the whole table.
    #[pyo3(signature = (name, worker, indices, values, *, lr = None))]
    fn push_rows(
        &self,
        name: &str,
        worker: usize,
        indices: &Object,
        values: &Object,
        lr: Option<f64>,
    ) -> PyResult<&'static str> {
        let rows = Loans::default().rows(indices, values, Some(row_shape(self.shape(name)?)))?;
        self.send(
            values.py(),
            name,
            worker,
            Gradient::Sparse(rows.gradient()?),
            lr,
        )
    }

    /// Like `push`, for a federated parameter: the worker's weights, multiplied by `samples`.
    fn push_weighted(
        &self,
        name: &str,
        worker: usize,
        weighted: &Object,
        samples: u64,
    ) -> PyResult<&'static str> {
        let py = weighted.py();
        let weighted = Loans::default().read("weighted", weighted, Some(self.shape(name)?))?;
        let weighted = weighted.values();
        let phase = py.detach(|| self.shard.push_weighted(name, worker, weighted, samples));
        Ok(phase_name(phase?))
    }

    /// The weight, once the worker's last push has been applied; in `out` if that is given.
    #[pyo3(signature = (name, worker, *, out = None))]
    fn pull<'py>(
        &self,
        py: Python<'py>,
        name: &str,
        worker: usize,
        out: Option<&Object<'py>>,
    ) -> PyResult<Object<'py>> {
        let mut out = Loans::default().result(py, out, self.shape(name)?)?;
        self.wait(py, name, worker)?;
        let values = out.values();
        py.detach(|| self.shard.pull(name, worker, values))?;
        Ok(out.into_array())
    }

    /// Like `pull`, for the rows at `indices`. Those that the table drops come out as zeros.
    #[pyo3(signature = (name, worker, indices, *, out = None))]
    fn pull_rows<'py>(
        &self,
        name: &str,
        worker: usize,
        indices: &Object<'py>,
        out: Option<&Object<'py>>,
    ) -> PyResult<Object<'py>> {
        let (py, mut loans) = (indices.py(), Loans::default());
        let indices = loans.indices(indices)?;
        let shape = [indices.shape(), row_shape(self.shape(name)?)].concat();
        let mut out = loans.result(py, out, &shape)?;
        self.wait(py, name, worker)?;
        let (indices, values) = (indices.values(), out.values());
        py.detach(|| self.shard.pull_rows(name, worker, indices, values))?;
        Ok(out.into_array())
    }

    /// Fails every waiting pull and every later push.
    fn close(&self, py: Python<'_>) {
        py.detach(|| self.shard.close());
    }
}

impl Shard {
    fn shape(&self, name: &str) -> PyResult<&[usize]> {
        self.shard.table(name)?;
        Ok(&self.shapes[name])
    }

    fn send(
        &self,
        py: Python<'_>,
        name: &str,
        worker: usize,
        gradient: Gradient,
        lr: Option<f64>,
    ) -> PyResult<&'static str> {
        let phase = py.detach(|| {
            let mut push = Push::from(gradient);
            if let Some(lr) = lr {
                let settings = push.optimizer.insert(self.shard.optimizer(name)?);
                *settings
                    .scalar_mut(Slot::LearningRate)
                    .expect("every rule has one") = lr;
            }
            self.shard.push(name, worker, push)
        });
        Ok(phase_name(phase?))
    }

    /// Waits for the worker's last push to be applied, in spells, so that Ctrl-C is heard.
    fn wait(&self, py: Python<'_>, name: &str, worker: usize) -> PyResult<()> {
        let (start, waited) = (Instant::now(), self.timeout);
        loop {
            let spell = SIGNAL_INTERVAL.min(waited.saturating_sub(start.elapsed()));
            let Err(error) = py.detach(|| self.shard.wait(name, worker, spell)) else {
                return Ok(());
            };
            match error.cause().clone() {
                Error::Timeout { .. } if start.elapsed() < waited => py.check_signals()?,
                Error::Timeout { missing, .. } => {
                    return Err(Error::Timeout { missing, waited }.about(name).into());
                }
                _ => return Err(error.into()),
            }
        }
    }
}

/// Normal samples of `float32` with mean 0. Each row follows from the seeds and its index alone, so
/// a shard that starts at `first_row` gets the rows that the whole table would have.
#[pyfunction]
#[pyo3(signature = (shape, *, first_row = 0, deviation = 0.01, global_seed = 0, op_seed = 0))]
pub fn normal_rows(
    py: Python<'_>,
    shape: Vec<usize>,
    first_row: usize,
    deviation: f32,
    global_seed: u64,
    op_seed: u64,
) -> PyResult<Object<'_>> {
    let table = table(&shape, first_row, false)?;
    let init = Init::Normal {
        deviation,
        global_seed,
        op_seed,
    };
    let values = py.detach(|| init.values(&table))?;
    Ok(values.into_pyarray(py).reshape(shape)?.into_any())
}
