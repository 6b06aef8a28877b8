//! Makes the named tuples of `gradfuse._records`, whose fields stand in the same order there.

use pyo3::IntoPyObjectExt;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::{PyDict, PyTuple, PyType};
use pythonize::pythonize;

use super::graph::Graph;
use super::plan::Plan;
use crate::compare::{Outcome, PlainSetting};
use crate::cost::Simulation;
use crate::hlo::{FusedComputation, FusedModule};
use crate::ir::{Effect, Node, NodeId, Op, Type};
use crate::report::Verdict;
use crate::{Bucket, Fused, Member, Operand, Prediction, Refusal};

pub type Record<'py> = PyResult<Bound<'py, PyAny>>;

macro_rules! record {
    ($py:ident, $class:ident($($field:expr),* $(,)?)) => {{
        static CLASS: PyOnceLock<Py<PyType>> = PyOnceLock::new();
        CLASS.import($py, "gradfuse._records", stringify!($class))?.call1(($($field,)*))
    }};
}

/// A tuple with the record of each item.
pub fn each<'py, T>(
    py: Python<'py>,
    items: &[T],
    record: impl Fn(Python<'py>, &T) -> Record<'py>,
) -> PyResult<Bound<'py, PyTuple>> {
    let records = items.iter().map(|item| record(py, item));
    PyTuple::new(py, records.collect::<PyResult<Vec<_>>>()?)
}

pub fn ids<'py>(py: Python<'py>, ids: &[NodeId]) -> PyResult<Bound<'py, PyTuple>> {
    PyTuple::new(py, ids.iter().map(|id| id.index()))
}

pub fn node<'py>(py: Python<'py>, node: &Node) -> Record<'py> {
    let attrs = PyDict::new(py);
    if let Op::TupleGetItem(index) = node.op {
        attrs.set_item("index", index)?;
    }
    for (name, value) in node.attrs.iter() {
        attrs.set_item(name.as_str(), pythonize(py, value)?)?;
    }
    let effect = match node.effect {
        Effect::Random => "random".into_bound_py_any(py)?,
        effect => (effect == Effect::Barrier).into_bound_py_any(py)?,
    };
    record!(
        py,
        Node(
            node.name.as_str(),
            node.op_name(),
            type_of(py, &node.ty)?,
            ids(py, &node.inputs)?,
            node.time_us,
            node.view,
            effect,
            ids(py, &node.after)?,
            attrs,
        )
    )
}

fn type_of<'py>(py: Python<'py>, ty: &Type) -> Record<'py> {
    match ty {
        Type::Tensor(tensor) => tensor.to_string().into_bound_py_any(py),
        Type::Tuple(parts) => each(py, parts, type_of).map(Bound::into_any),
    }
}

pub fn bucket<'py>(py: Python<'py>, bucket: &Bucket) -> Record<'py> {
    record!(
        py,
        Bucket(
            bucket.kind.name(),
            each(py, &bucket.members, member)?,
            bucket.bytes,
            bucket.segments,
            bucket.segment_bytes,
            bucket.span.start_us,
            bucket.span.end_us,
        )
    )
}

fn member<'py>(py: Python<'py>, member: &Member) -> Record<'py> {
    record!(
        py,
        Member(
            member.name.as_str(),
            member.parameter.as_deref(),
            member.node.index(),
            member.operand,
            member.offset,
            member.bytes,
            each(py, &member.repeats, operand)?,
        )
    )
}

fn operand<'py>(py: Python<'py>, operand: &Operand) -> Record<'py> {
    record!(py, Operand(operand.node.index(), operand.operand))
}

pub fn refusal<'py>(py: Python<'py>, refusal: &Refusal) -> Record<'py> {
    record!(
        py,
        Refusal(
            refusal.member.as_str(),
            refusal.other.as_deref(),
            refusal.reason.to_string(),
        )
    )
}

pub fn prediction<'py>(py: Python<'py>, prediction: &Prediction) -> Record<'py> {
    record!(
        py,
        Prediction(
            prediction.step_us,
            prediction.compute_us,
            prediction.exposed_us(),
            prediction.collectives,
            prediction.peak_bytes,
            prediction.memory_limit_bytes,
            prediction.estimated_times,
        )
    )
}

pub fn simulation<'py>(py: Python<'py>, simulation: &Simulation) -> Record<'py> {
    let spans = || simulation.spans.iter();
    record!(
        py,
        Simulation(
            simulation.step_us,
            simulation.compute_us,
            simulation.exposed_us(),
            simulation.peak_bytes,
            PyTuple::new(py, spans().map(|span| span.start_us))?,
            PyTuple::new(py, spans().map(|span| span.end_us))?,
            PyTuple::new(py, &simulation.live_bytes)?,
        )
    )
}

pub fn fused(py: Python<'_>, fused: Fused) -> Record<'_> {
    record!(py, Fused(Graph::from(fused.graph), Plan::from(fused.plan)))
}

pub fn fused_module(py: Python<'_>, module: FusedModule) -> Record<'_> {
    let computations = module
        .computations
        .into_iter()
        .map(|FusedComputation { before, fused }| {
            record!(
                py,
                Computation(
                    before.name,
                    before.runs,
                    Graph::from(before.graph),
                    Plan::from(fused.plan)
                )
            )
        });
    let computations = PyTuple::new(py, computations.collect::<PyResult<Vec<_>>>()?)?;
    record!(
        py,
        FusedModule(module.text, computations, PyTuple::new(py, module.notes)?)
    )
}

pub fn outcome<'py>(py: Python<'py>, outcome: &Outcome) -> Record<'py> {
    let step = outcome.prediction.map(|step| prediction(py, &step));
    record!(
        py,
        Outcome(&outcome.strategy, step.transpose()?, &outcome.failure)
    )
}

pub fn plain_setting<'py>(py: Python<'py>, plain: &PlainSetting) -> Record<'py> {
    record!(
        py,
        PlainSetting(
            plain.framework,
            &plain.setting,
            prediction(py, &plain.prediction)?,
            plain.gives_up_us,
        )
    )
}

pub fn verdict<'py>(py: Python<'py>, verdict: &Verdict) -> Record<'py> {
    let what_ifs = PyDict::new(py);
    for what_if in &verdict.what_ifs {
        what_ifs.set_item(pythonize(py, &what_if.change)?, what_if.step_us)?;
    }
    record!(
        py,
        Verdict(pythonize(py, &verdict.limit)?, &verdict.sentence, what_ifs)
    )
}
