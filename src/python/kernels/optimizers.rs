//! The update rules. Each object holds only settings; the state is the caller's arrays.

use pyo3::prelude::*;

use super::arrays::{Float, Loans, Object, by_dtype, row_shape, table};
use super::sparse::with_reducer;
use crate::python::error::fail;
use crate::runtime::{self, FirstStep, Optimizer, Reducer};

/// SGD with momentum, dampening, weight decay and Nesterov's correction, as in PyTorch.
#[pyclass(frozen, name = "SGD", module = "gradfuse.server")]
pub struct Sgd(runtime::Sgd);

#[pymethods]
impl Sgd {
    #[new]
    #[pyo3(signature = (lr, *, momentum = 0.0, dampening = 0.0, weight_decay = 0.0, nesterov = false))]
    fn new(
        lr: f64,
        momentum: f64,
        dampening: f64,
        weight_decay: f64,
        nesterov: bool,
    ) -> PyResult<Self> {
        let sgd = runtime::Sgd {
            lr,
            momentum,
            dampening,
            weight_decay,
            nesterov,
        };
        Optimizer::Sgd(sgd).check::<f64>()?;
        Ok(Self(sgd))
    }

    /// Updates `weight` in place. Momentum needs `accum`, which the `first` step overwrites with
    /// the undampened gradient.
    #[pyo3(signature = (weight, grad, accum = None, *, first = false))]
    fn step(
        &self,
        weight: &Object,
        grad: &Object,
        accum: Option<&Object>,
        first: bool,
    ) -> PyResult<()> {
        if self.0.momentum > 0.0 && accum.is_none() {
            return Err(fail(
                "SGD with momentum needs accum, an array like the weight",
            ));
        }
        by_dtype!(
            weight,
            dense_step(Optimizer::Sgd(self.0), weight, grad, accum, first)
        )
    }
}

/// MindSpore's Momentum: `accum = accum * momentum + grad`, then `weight -= accum * lr`.
#[pyclass(frozen, module = "gradfuse.server")]
pub struct Momentum(runtime::Momentum);

#[pymethods]
impl Momentum {
    #[new]
    #[pyo3(signature = (lr, momentum, *, gradient_scale = 1.0, nesterov = false))]
    fn new(lr: f64, momentum: f64, gradient_scale: f64, nesterov: bool) -> PyResult<Self> {
        let rule = runtime::Momentum {
            lr,
            momentum,
            gradient_scale,
            nesterov,
        };
        Optimizer::Momentum(rule).check::<f64>()?;
        Ok(Self(rule))
    }

    /// Updates `weight` and `accum`, which starts as zeros, in place.
    fn step(&self, weight: &Object, grad: &Object, accum: &Object) -> PyResult<()> {
        let rule = Optimizer::Momentum(self.0);
        by_dtype!(weight, dense_step(rule, weight, grad, Some(accum), false))
    }
}

/// Adam on sparse gradients. Rows with no gradient move as if it were zero; if `lazy` they are left
/// alone, as by PyTorch's SparseAdam.
#[pyclass(frozen, module = "gradfuse.server")]
pub struct Adam(runtime::Adam);

#[pymethods]
impl Adam {
    #[new]
    #[pyo3(signature = (lr, *, beta1 = 0.9, beta2 = 0.999, epsilon = 1e-8, nesterov = false, lazy = false))]
    fn new(
        lr: f64,
        beta1: f64,
        beta2: f64,
        epsilon: f64,
        nesterov: bool,
        lazy: bool,
    ) -> PyResult<Self> {
        let adam = runtime::Adam {
            epsilon,
            nesterov,
            lazy,
            ..runtime::Adam::with_betas(lr, beta1, beta2)
        };
        Optimizer::Adam(adam).check::<f64>()?;
        Ok(Self(adam))
    }

    /// Takes step number `step`, counted from 1, on `weight` and its moments, which start as zeros.
    /// If they are a shard, `first_row` is the index of their first row.
    #[pyo3(signature = (weight, indices, values, m, v, *, step, first_row = 0, drop_out_of_range = false))]
    #[allow(clippy::too_many_arguments, reason = "they are Python's keywords")]
    fn step(
        &self,
        weight: &Object,
        indices: &Object,
        values: &Object,
        m: &Object,
        v: &Object,
        step: u64,
        first_row: usize,
        drop_out_of_range: bool,
    ) -> PyResult<()> {
        if step == 0 {
            return Err(fail("step is 0, but steps are counted from 1"));
        }
        let [beta1_power, beta2_power] =
            [self.0.beta1, self.0.beta2].map(|beta| beta.powf(step as f64));
        let adam = Optimizer::Adam(runtime::Adam {
            beta1_power,
            beta2_power,
            ..self.0
        });
        let (state, place) = ([("m", m), ("v", v)], (first_row, drop_out_of_range));
        by_dtype!(
            weight,
            sparse_step(adam, weight, (indices, values), state, place)
        )
    }
}

/// FTRL-Proximal on the touched rows of a sparse gradient. A `Shard` starts its `accum` at
/// `initial_accum`.
#[pyclass(frozen, name = "FTRL", module = "gradfuse.server")]
pub struct Ftrl(runtime::Ftrl);

#[pymethods]
impl Ftrl {
    #[new]
    #[pyo3(
        signature = (lr, *, l1 = 0.0, l2 = 0.0, lr_power = -0.5, initial_accum = 0.1),
        text_signature = "(lr, *, l1=0.0, l2=0.0, lr_power=-0.5, initial_accum=0.1)"
    )]
    fn new(lr: f64, l1: f64, l2: f64, lr_power: f64, initial_accum: f64) -> PyResult<Self> {
        let ftrl = runtime::Ftrl {
            lr,
            l1,
            l2,
            lr_power,
            initial_accum,
        };
        Optimizer::Ftrl(ftrl).check::<f64>()?;
        Ok(Self(ftrl))
    }

    /// Updates `weight`, `accum` and `linear`, which starts as zeros, in place. If they are a
    /// shard, `first_row` is the index of their first row.
    #[pyo3(signature = (weight, indices, values, accum, linear, *, first_row = 0, drop_out_of_range = false))]
    #[allow(clippy::too_many_arguments, reason = "they are Python's keywords")]
    fn step(
        &self,
        weight: &Object,
        indices: &Object,
        values: &Object,
        accum: &Object,
        linear: &Object,
        first_row: usize,
        drop_out_of_range: bool,
    ) -> PyResult<()> {
        let (ftrl, state) = (
            Optimizer::Ftrl(self.0),
            [("accum", accum), ("linear", linear)],
        );
        let place = (first_row, drop_out_of_range);
        by_dtype!(
            weight,
            sparse_step(ftrl, weight, (indices, values), state, place)
        )
    }
}

/// An object of any of the classes above.
#[derive(FromPyObject)]
pub enum AnyOptimizer {
    #[pyo3(annotation = "SGD")]
    Sgd(Py<Sgd>),
    Momentum(Py<Momentum>),
    Adam(Py<Adam>),
    #[pyo3(annotation = "FTRL")]
    Ftrl(Py<Ftrl>),
}

impl From<AnyOptimizer> for Optimizer {
    fn from(any: AnyOptimizer) -> Self {
        match any {
            AnyOptimizer::Sgd(sgd) => Self::Sgd(sgd.get().0),
            AnyOptimizer::Momentum(momentum) => Self::Momentum(momentum.get().0),
            AnyOptimizer::Adam(adam) => Self::Adam(adam.get().0),
            AnyOptimizer::Ftrl(ftrl) => Self::Ftrl(ftrl.get().0),
        }
    }
}

fn dense_step<T: Float>(
    optimizer: Optimizer,
    weight: &Object,
    grad: &Object,
    accum: Option<&Object>,
    first: bool,
) -> PyResult<()> {
    let (py, mut loans) = (weight.py(), Loans::default());
    let mut weight = loans.write::<T>("weight", weight, None)?;
    let shape = Some(weight.shape());
    let grad = loans.read("grad", grad, shape)?;
    let mut accum = accum
        .map(|accum| loans.write("accum", accum, shape))
        .transpose()?;

    let (weight, grad) = (weight.values(), grad.values());
    let accum = accum
        .as_mut()
        .map(|accum| accum.values())
        .unwrap_or_default();
    let first = if first { FirstStep::Yes } else { FirstStep::No };
    Ok(py.detach(|| optimizer.step_dense(weight, accum, first, grad))?)
}

fn sparse_step<T: Float>(
    optimizer: Optimizer,
    weight: &Object,
    (indices, values): (&Object, &Object),
    state: [(&'static str, &Object); 2],
    (first_row, drop_out_of_range): (usize, bool),
) -> PyResult<()> {
    let (py, mut loans) = (weight.py(), Loans::default());
    let mut weight = loans.write::<T>("weight", weight, None)?;
    let shape = weight.shape();
    let table = table(shape, first_row, drop_out_of_range)?;
    let rows = loans.rows(indices, values, Some(row_shape(shape)))?;
    let [first, second] = state.map(|(name, array)| loans.write(name, array, Some(shape)));
    let (mut first, mut second, gradient) = (first?, second?, rows.gradient()?);

    let tables = [weight.values(), first.values(), second.values()];
    let step = |reducer: &mut Reducer| {
        let reduced = reducer.reduce(gradient, table.rows, table.out_of_range)?;
        optimizer.step_sparse(tables, reduced)
    };
    Ok(py.detach(|| with_reducer(step))?)
}
