//! `gradfuse.compare` and its result.

use pyo3::prelude::*;
use pyo3::types::{PyDict, PyTuple};

use super::error::{fail, pass_error};
use super::graph::Graph;
use super::records;
use super::settings::Settings;
use crate::cli::comparison_table;

/// Simulates every strategy on `graph`, and finds the best plain setting of each framework.
#[pyfunction]
#[pyo3(signature = (graph, **options))]
pub fn compare(
    py: Python<'_>,
    graph: &Graph,
    options: Option<&Bound<'_, PyDict>>,
) -> PyResult<Comparison> {
    let settings = Settings::parse(options)?.without_strategy("compare")?;
    py.detach(|| {
        let comparison = crate::compare::compare(&graph.0, &settings.options()?);
        comparison.map(Comparison).map_err(pass_error)
    })
}

/// The simulated steps of one graph under every strategy. `print` shows them as a table.
#[pyclass(module = "gradfuse", frozen)]
pub struct Comparison(crate::compare::Comparison);

#[pymethods]
impl Comparison {
    /// How each strategy fares, `auto` first. One that needs settings has the best of a few.
    #[getter]
    fn strategies<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyTuple>> {
        records::each(py, &self.0.strategies, records::outcome)
    }

    /// The best setting found for each framework that could run the graph.
    #[getter]
    fn settings<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyTuple>> {
        records::each(py, &self.0.settings, records::plain_setting)
    }

    /// No legal plan has a shorter simulated step than this.
    #[getter]
    fn lower_bound_us(&self) -> f64 {
        self.0.lower_bound_us
    }

    /// The same as JSON, as `gradfuse compare --json` gives it for one graph.
    fn to_json(&self) -> PyResult<String> {
        serde_json::to_string(&self.0).map_err(fail)
    }

    fn __str__(&self) -> String {
        comparison_table(&self.0).trim_end().into()
    }

    fn __repr__(&self) -> String {
        format!("<Comparison of {:?} on {:?}>", self.0.graph, self.0.link)
    }
}
