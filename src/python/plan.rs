//! `gradfuse.Plan`.

use std::path::PathBuf;

use pyo3::IntoPyObjectExt;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::PyTuple;
use pythonize::pythonize;

use super::error::{fail, pass_error};
use super::graph::Graph;
use super::records::{self, Record};
use super::text::{Reduced, reduce, without_bom};
use crate::Step;
use crate::cli::plan_table;
use crate::formats::{self, Micros};

/// Which collectives of one graph travel together, and the order of everything.
///
/// It never changes. `print` shows its buckets and its simulated step.
#[pyclass(module = "gradfuse", frozen)]
pub struct Plan {
    pub plan: crate::Plan,
    // Each is made once, so that `plan.buckets[i]` in a loop stays cheap.
    buckets: Kept,
    order: Kept,
    refusals: Kept,
}

type Kept = PyOnceLock<Py<PyTuple>>;

impl From<crate::Plan> for Plan {
    fn from(plan: crate::Plan) -> Self {
        Self {
            plan,
            buckets: Kept::new(),
            order: Kept::new(),
            refusals: Kept::new(),
        }
    }
}

#[pymethods]
impl Plan {
    /// Reads a plan file.
    #[staticmethod]
    fn load(py: Python<'_>, path: PathBuf) -> PyResult<Self> {
        Ok(py.detach(|| formats::read_plan(path))?.into())
    }

    /// Parses the text of a plan file.
    #[staticmethod]
    fn from_json(py: Python<'_>, text: &str) -> PyResult<Self> {
        Ok(py.detach(|| formats::parse_plan(without_bom(text)))?.into())
    }

    /// Writes a plan file, whole or not at all.
    fn save(&self, py: Python<'_>, path: PathBuf) -> PyResult<()> {
        Ok(py.detach(|| formats::write_plan(path, &self.plan))?)
    }

    /// The text of a plan file.
    fn to_json(&self, py: Python<'_>) -> String {
        py.detach(|| formats::plan_to_json(&self.plan))
    }

    /// Rewrites `graph` by this plan and checks the result. Any other graph is refused.
    fn apply(&self, py: Python<'_>, graph: &Graph) -> PyResult<Graph> {
        let rewritten = py.detach(|| self.plan.apply(&graph.0));
        rewritten.map(Graph).map_err(pass_error)
    }

    /// The buckets, in the order they are issued.
    #[getter]
    fn buckets(&self, py: Python<'_>) -> PyResult<&Py<PyTuple>> {
        let make = || records::each(py, &self.plan.buckets, records::bucket);
        self.buckets.get_or_try_init(py, || Ok(make()?.unbind()))
    }

    /// Each bucket, and the id of each node that is not a collective, in execution order.
    #[getter]
    fn order(&self, py: Python<'_>) -> PyResult<&Py<PyTuple>> {
        let buckets = self.buckets(py)?.bind(py);
        let step = |py, step: &Step| match *step {
            Step::Node(node) => node.index().into_bound_py_any(py),
            Step::Bucket(bucket) => buckets
                .get_item(bucket.index())
                .map_err(|_| fail("the plan's order names a bucket that it lacks")),
        };
        let make = || records::each(py, &self.plan.order, step);
        self.order.get_or_try_init(py, || Ok(make()?.unbind()))
    }

    /// Merges that were not made, and why.
    #[getter]
    fn refusals(&self, py: Python<'_>) -> PyResult<&Py<PyTuple>> {
        let make = || records::each(py, &self.plan.refusals, records::refusal);
        self.refusals.get_or_try_init(py, || Ok(make()?.unbind()))
    }

    /// The simulated step.
    #[getter]
    fn prediction<'py>(&self, py: Python<'py>) -> Record<'py> {
        records::prediction(py, &self.plan.prediction)
    }

    /// No legal plan has a shorter simulated step than this.
    #[getter]
    fn lower_bound_us(&self) -> f64 {
        self.plan.lower_bound_us
    }

    /// What is proven, to within 0.1%: `optimal`, `best-cuts` or `unproven`.
    #[getter]
    fn optimality<'py>(&self, py: Python<'py>) -> Record<'py> {
        Ok(pythonize(py, &self.plan.optimality)?)
    }

    /// The name of the strategy that made it.
    #[getter]
    fn strategy(&self) -> &str {
        &self.plan.strategy
    }

    /// A digest of its graph, buckets, layout and order, but not of its times. Ranks that compare
    /// it before the first collective cannot sum crosswise.
    #[getter]
    fn fingerprint(&self) -> String {
        self.plan.fingerprint().to_string()
    }

    /// The fingerprint of the graph that it was made for.
    #[getter]
    fn graph_fingerprint(&self) -> String {
        self.plan.graph.to_string()
    }

    fn __eq__(&self, other: &Self) -> bool {
        self.plan == other.plan
    }

    fn __str__(&self) -> String {
        plan_table(&self.plan).trim_end().into()
    }

    fn __repr__(&self) -> String {
        format!(
            "<Plan {:?} of {} buckets, with a step of {}>",
            self.strategy(),
            self.plan.buckets.len(),
            Micros(self.plan.prediction.step_us)
        )
    }

    fn __reduce__<'py>(&self, py: Python<'py>) -> PyResult<Reduced<'py>> {
        reduce::<Self>(py, self.to_json(py))
    }
}
