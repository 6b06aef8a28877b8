//! The extension module `gradfuse._native`. `python/gradfuse/_native.pyi` gives its types.
//!
//! Graphs, links and plans are classes around the crate's own. Plain results are named tuples,
//! which `records` makes.

mod builder;
mod comparison;
mod error;
mod graph;
mod hlo;
mod kernels;
mod link;
mod mindspore;
mod passes;
mod plan;
mod records;
mod report;
mod settings;
mod text;
mod value;

#[pyo3::pymodule]
mod _native {
    use std::ffi::OsString;

    use pyo3::prelude::*;

    #[pymodule_export]
    use super::builder::GraphBuilder;
    #[pymodule_export]
    use super::comparison::{Comparison, compare};
    #[pymodule_export]
    use super::graph::Graph;
    #[pymodule_export]
    use super::hlo::{HloPass, fuse_hlo};
    #[pymodule_export]
    use super::kernels::{
        Adam, DenseMean, FedAvg, Ftrl, Momentum, Sgd, Shard, Sharding, SparseMean, normal_rows,
        reduce_sparse,
    };
    #[pymodule_export]
    use super::link::Link;
    #[pymodule_export]
    use super::mindspore::comm_fusion_ids;
    #[pymodule_export]
    use super::passes::{check, fuse, plan, simulate};
    #[pymodule_export]
    use super::plan::Plan;
    #[pymodule_export]
    use super::report::{Report, report};

    #[pymodule_export]
    const VERSION: &str = env!("CARGO_PKG_VERSION");

    /// Runs the `gradfuse` command, and returns its exit status.
    #[pyfunction]
    fn run_command(py: Python<'_>, arguments: Vec<OsString>) -> u8 {
        py.detach(|| crate::cli::run(arguments))
    }
}
