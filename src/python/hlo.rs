//! HLO text, for `gradfuse.fuse_hlo` and the JAX adapter.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

use pyo3::prelude::*;
use pyo3::types::PyDict;

use super::error::{fail, pass_error};
use super::records::{self, Record};
use super::settings::Settings;
use crate::hlo::{self, FusedModule, Module};
use crate::{Options, Strategy};

/// Fuses the collectives of an XLA module, given as HLO text.
#[pyfunction]
#[pyo3(signature = (text, **options))]
pub fn fuse_hlo<'py>(
    py: Python<'py>,
    text: &str,
    options: Option<&Bound<'_, PyDict>>,
) -> Record<'py> {
    let HloPass {
        strategy, options, ..
    } = HloPass::new(py, options)?;
    let fuse = || Module::parse(&hlo::from_log(text)?)?.fuse(strategy.as_ref(), &options);
    finish(py, py.detach(fuse))
}

/// A strategy and its options, read once, for every module that a compiler is about to schedule.
#[pyclass(frozen, module = "gradfuse._native")]
pub struct HloPass {
    strategy: Box<dyn Strategy>,
    options: Options,
    /// Differs for passes that could plan differently.
    #[pyo3(get)]
    fingerprint: String,
}

#[pymethods]
impl HloPass {
    #[new]
    #[pyo3(signature = (**options))]
    fn new(py: Python<'_>, options: Option<&Bound<'_, PyDict>>) -> PyResult<Self> {
        let settings = Settings::parse(options)?;
        let (strategy, options) =
            py.detach(|| PyResult::Ok((settings.strategy()?, settings.options()?)))?;
        let identity = format!(
            "{} {:?} {options:?}",
            env!("CARGO_PKG_VERSION"),
            settings.strategy
        );
        let fingerprint = format!(
            "{:016x}",
            BuildHasherDefault::<DefaultHasher>::new().hash_one(identity)
        );
        Ok(Self {
            strategy,
            options,
            fingerprint,
        })
    }

    fn run<'py>(&self, py: Python<'py>, text: &str) -> Record<'py> {
        let fuse = || Module::parse(text)?.fuse_asynchronous(self.strategy.as_ref(), &self.options);
        finish(py, py.detach(fuse))
    }
}

fn finish(py: Python<'_>, fused: Result<FusedModule, hlo::Error>) -> Record<'_> {
    match fused {
        Ok(fused) => records::fused_module(py, fused),
        Err(hlo::Error::Pass { cause, .. }) => Err(pass_error(*cause)),
        Err(error) => Err(fail(error)),
    }
}
