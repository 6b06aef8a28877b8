//! `gradfuse.Link`.

use std::path::PathBuf;

use pyo3::prelude::*;
use serde::Deserialize;
use serde_json::{Value, json};

use super::error::{fail, located};
use super::text::{Reduced, reduce, without_bom};
use super::value::to_value;
use crate::cost::{self, Curve, Preset};
use crate::formats;
use crate::ir::CommKind;

const UNNAMED: &str = "given link";

/// The times of collectives on one network, from `(bytes, microseconds)` points.
///
/// `points` are all-reduce times. Without tables of their own, all-gathers and reduce-scatters
/// take half as long. Each time is lowered to the least at any larger size.
#[pyclass(module = "gradfuse", frozen, eq)]
#[derive(PartialEq)]
pub struct Link(pub cost::Link);

type Points<'a> = &'a [(u64, f64)];

/// Any iterable of points, as a link file has them.
fn pairs(points: &Bound<'_, PyAny>) -> PyResult<Value> {
    let pair = |point: PyResult<Bound<'_, PyAny>>| match to_value(&point?)? {
        Value::Array(pair) if matches!(pair[..], [Value::Number(_), Value::Number(_)]) => Ok(pair),
        other => Err(fail(format_args!(
            "{other} is not a point; give (bytes, microseconds)"
        ))),
    };
    points.try_iter()?.map(pair).collect()
}

#[pymethods]
impl Link {
    #[new]
    #[pyo3(signature = (ranks, points, *, name = None, all_gather = None, reduce_scatter = None))]
    fn new(
        ranks: Option<u32>,
        points: &Bound<'_, PyAny>,
        name: Option<&str>,
        all_gather: Option<&Bound<'_, PyAny>>,
        reduce_scatter: Option<&Bound<'_, PyAny>>,
    ) -> PyResult<Self> {
        let mut file = json!({"name": name, "ranks": ranks});
        for (field, table) in [
            ("points", Some(points)),
            ("all_gather", all_gather),
            ("reduce_scatter", reduce_scatter),
        ] {
            let in_field = |error| located(points.py(), format_args!("`{field}`"), error);
            file[field] = table.map_or(Ok(Value::Null), pairs).map_err(in_field)?;
        }
        Self::from_json(&file.to_string())
    }

    /// The link of a link file, an nccl-tests log, a preset, or a rate like `100Gbit/s,20us`.
    #[staticmethod]
    fn load(py: Python<'_>, source: PathBuf) -> PyResult<Self> {
        let link = py.detach(|| formats::read_link(&source.to_string_lossy()))?;
        Ok(Self(link))
    }

    /// Parses the text of a link file, or of an nccl-tests log.
    #[staticmethod]
    fn from_json(text: &str) -> PyResult<Self> {
        Ok(Self(formats::parse_link(without_bom(text), UNNAMED)?))
    }

    /// The names of the published measurements that `load` knows.
    #[staticmethod]
    fn presets() -> Vec<&'static str> {
        Preset::ALL.iter().map(|preset| preset.name).collect()
    }

    /// Writes a link file, whole or not at all.
    fn save(&self, py: Python<'_>, path: PathBuf) -> PyResult<()> {
        Ok(py.detach(|| formats::write_file(path, self.to_json().as_bytes()))?)
    }

    /// The text of a link file.
    fn to_json(&self) -> String {
        formats::link_to_json(&self.0)
    }

    /// What reports call it.
    #[getter]
    fn name(&self) -> &str {
        &self.0.name
    }

    /// How many ranks it was measured on, if known.
    #[getter]
    fn ranks(&self) -> Option<u32> {
        self.0.ranks
    }

    /// The all-reduce times, by rising size.
    #[getter]
    fn points(&self) -> Points<'_> {
        self.0.all_reduce.points()
    }

    /// The all-gather times, if they were measured.
    #[getter]
    fn all_gather(&self) -> Option<Points<'_>> {
        self.0.all_gather.as_ref().map(Curve::points)
    }

    /// The reduce-scatter times, if they were measured.
    #[getter]
    fn reduce_scatter(&self) -> Option<Points<'_>> {
        self.0.reduce_scatter.as_ref().map(Curve::points)
    }

    /// The time of one collective whose whole buffer has `size` bytes.
    #[pyo3(signature = (size, kind = "AllReduce"))]
    fn time_us(&self, size: u64, kind: &str) -> PyResult<f64> {
        let kind = CommKind::deserialize(Value::from(kind));
        let kind = kind.map_err(|error| fail(format_args!("`kind`: {error}")))?;
        Ok(self.0.curve(kind).time_us(size))
    }

    /// This link with every time multiplied by `factor`.
    fn scaled(&self, factor: f64) -> PyResult<Self> {
        if !(0.0..=1e9).contains(&factor) {
            return Err(fail("the factor must lie between 0 and 1e9"));
        }
        Ok(Self(self.0.scaled(factor)))
    }

    fn __repr__(&self) -> String {
        format!("<Link {:?} of {} points>", self.name(), self.points().len())
    }

    fn __reduce__<'py>(&self, py: Python<'py>) -> PyResult<Reduced<'py>> {
        reduce::<Self>(py, self.to_json())
    }
}
