//! `gradfuse.plan`, `fuse`, `simulate` and `check`.

use itertools::Itertools;
use pyo3::prelude::*;
use pyo3::types::PyDict;

use super::error::{CheckError, fail, pass_error};
use super::graph::{Graph, NodeKey};
use super::plan::Plan;
use super::records::{self, Record};
use super::settings::Settings;
use crate::analysis::AllreduceGraph;
use crate::ir::{NodeId, Op};
use crate::{Error, Fused, Options, Partition, Strategy};

pub type Buckets = Vec<Vec<NodeKey>>;

/// Plans `graph`, and leaves applying the plan to the caller.
///
/// `buckets` takes the place of the strategy. It demands exactly these buckets in this order,
/// each as a list of collectives by id or name.
#[pyfunction]
#[pyo3(signature = (graph, *, buckets = None, **options))]
pub fn plan(
    py: Python<'_>,
    graph: &Graph,
    buckets: Option<Buckets>,
    options: Option<&Bound<'_, PyDict>>,
) -> PyResult<Plan> {
    let settings = Settings::parse(options)?;
    let (plan, _) = py.detach(|| make_plan(graph, buckets, &settings))?;
    Ok(plan.into())
}

/// Plans, rewrites and checks `graph`. It takes the arguments of `plan`.
#[pyfunction]
#[pyo3(signature = (graph, *, buckets = None, **options))]
pub fn fuse<'py>(
    py: Python<'py>,
    graph: &Graph,
    buckets: Option<Buckets>,
    options: Option<&Bound<'_, PyDict>>,
) -> Record<'py> {
    let settings = Settings::parse(options)?;
    let fused = py.detach(|| {
        let (plan, _) = make_plan(graph, buckets, &settings)?;
        let graph = plan.apply(&graph.0).map_err(pass_error)?;
        PyResult::Ok(Fused { graph, plan })
    })?;
    records::fused(py, fused)
}

/// Simulates one step of `graph` as it stands. Of the options, only the costs matter.
#[pyfunction]
#[pyo3(signature = (graph, **options))]
pub fn simulate<'py>(
    py: Python<'py>,
    graph: &Graph,
    options: Option<&Bound<'_, PyDict>>,
) -> Record<'py> {
    let settings = Settings::parse(options)?.without_strategy("simulate")?;
    let simulation = py.detach(|| {
        let costs = settings.options()?.costs;
        PyResult::Ok(crate::cost::simulate(&graph.0, &costs))
    })?;
    records::simulation(py, &simulation)
}

/// Raises a `CheckError` unless `after` computes what `before` does.
#[pyfunction]
pub fn check(py: Python<'_>, before: &Graph, after: &Graph) -> PyResult<()> {
    py.detach(|| crate::check(&before.0, &after.0))
        .map_err(|fault| CheckError::new_err(fault.to_string()))
}

/// The plan, and the options that it was made with.
pub fn make_plan(
    graph: &Graph,
    buckets: Option<Buckets>,
    settings: &Settings,
) -> PyResult<(crate::Plan, Options)> {
    let strategy = match buckets {
        Some(buckets) => Box::new(GivenBuckets::find(graph, &buckets)?),
        None => settings.strategy()?,
    };
    let options = settings.options()?;
    let plan = crate::plan(&graph.0, strategy.as_ref(), &options).map_err(pass_error)?;
    Ok((plan, options))
}

/// The collectives of each bucket.
struct GivenBuckets(Vec<Vec<NodeId>>);

impl GivenBuckets {
    fn find(graph: &Graph, buckets: &Buckets) -> PyResult<Self> {
        let collective = |key| {
            let found = graph.find(key).ok();
            let unknown = || {
                fail(format_args!(
                    "`buckets`: {key} is no collective of the graph"
                ))
            };
            found
                .filter(|&id| matches!(graph.0[id].op, Op::Comm(_)))
                .ok_or_else(unknown)
        };
        let buckets = buckets
            .iter()
            .map(|keys| keys.iter().map(collective).collect());
        buckets.collect::<PyResult<_>>().map(Self)
    }
}

impl Strategy for GivenBuckets {
    fn name(&self) -> &str {
        "given"
    }

    fn partition(&self, graph: &AllreduceGraph<'_>, _: &Options) -> Result<Partition, Error> {
        let transfers = graph.transfers().iter();
        let by_node = transfers.map(|(id, it)| (it.node, id)).into_group_map();
        let operands = |node| by_node.get(node).into_iter().flatten().copied();
        let buckets = self.0.iter().map(|nodes| nodes.iter().flat_map(operands));
        Ok(Partition::exactly(buckets))
    }
}
