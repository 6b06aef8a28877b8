//! `gradfuse.report` and its result.

use std::path::PathBuf;

use pyo3::prelude::*;
use pyo3::types::PyDict;

use super::error::{fail, pass_error};
use super::graph::Graph;
use super::passes::{Buckets, make_plan};
use super::plan::Plan;
use super::records::{self, Record};
use super::settings::Settings;
use crate::report::Report as Pictures;
use crate::{Options, formats, ir};

/// Fuses `graph` as `fuse` does, and shows its step before and after.
#[pyfunction]
#[pyo3(signature = (graph, *, buckets = None, **options))]
pub fn report(
    py: Python<'_>,
    graph: Py<Graph>,
    buckets: Option<Buckets>,
    options: Option<&Bound<'_, PyDict>>,
) -> PyResult<Report> {
    let settings = Settings::parse(options)?;
    let (plan, after, options) = py.detach(|| {
        let (plan, options) = make_plan(graph.get(), buckets, &settings)?;
        let after = plan.apply(&graph.get().0).map_err(pass_error)?;
        PyResult::Ok((plan, after, options))
    })?;
    Ok(Report {
        before: graph,
        after,
        plan: Py::new(py, Plan::from(plan))?,
        options,
    })
}

/// One step, simulated before and after its plan. A notebook shows it as a picture.
#[pyclass(module = "gradfuse", frozen)]
pub struct Report {
    before: Py<Graph>,
    after: ir::Graph,
    /// The plan that it shows.
    #[pyo3(get)]
    plan: Py<Plan>,
    options: Options,
}

impl Report {
    fn pictures(&self) -> Pictures<'_> {
        let (before, plan) = (&self.before.get().0, &self.plan.get().plan);
        Pictures::new(before, &self.after, plan, &self.options)
    }
}

#[pymethods]
impl Report {
    /// What limits the step. To find out, the graph is planned again a few times.
    fn verdict<'py>(&self, py: Python<'py>) -> Record<'py> {
        records::verdict(py, &py.detach(|| self.pictures().verdict()))
    }

    /// One self-contained page: the verdict, timelines, memory, link, buckets and refused merges.
    fn to_html(&self, py: Python<'_>) -> String {
        py.detach(|| self.pictures().html())
    }

    /// Both timelines in the Trace Event format, which Perfetto opens.
    fn to_trace(&self, py: Python<'_>) -> String {
        py.detach(|| self.pictures().trace())
    }

    /// Both timelines as one small picture.
    fn to_svg(&self, py: Python<'_>) -> String {
        py.detach(|| self.pictures().svg())
    }

    /// Writes the page (`.html`), the picture (`.svg`) or the trace (`.json`, `.json.gz`).
    fn save(&self, py: Python<'_>, path: PathBuf) -> PyResult<()> {
        let name = path.to_string_lossy().to_lowercase();
        let text = match name.trim_end_matches(".gz").rsplit('.').next() {
            Some("html" | "htm") => self.to_html(py),
            Some("svg") => self.to_svg(py),
            Some("json") => self.to_trace(py),
            _ => {
                return Err(fail(format_args!(
                    "{}: end the name in .html for the page, .svg for the picture or .json for the trace",
                    path.display()
                )));
            }
        };
        Ok(py.detach(|| formats::write_file(path, text.as_bytes()))?)
    }

    fn _repr_svg_(&self, py: Python<'_>) -> String {
        self.to_svg(py)
    }
}
