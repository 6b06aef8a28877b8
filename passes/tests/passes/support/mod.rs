//! What the tests share: a notation for graphs, generators, and a second opinion on meaning.

mod execute;
mod exhaust;
mod notation;
mod settings;
mod tangle;
mod training;

use gradfuse_passes::Options;
use gradfuse_passes::ir::Graph;
use proptest::prelude::*;
use proptest::test_runner::{
    Config, RngSeed, TestCaseResult, TestError, TestRunner, contextualize_config,
};

pub use execute::execute;
pub use exhaust::for_each_rewrite;
pub use notation::graph;
pub use settings::{Lottery, curve, other_strategies, points, rivals, settings};
pub use tangle::tangle;
pub use training::training_step;

/// Steps within this factor count as equal. The last digit is for rounding.
pub const TIE: f64 = 1.001_000_001;

/// Whether two times differ by rounding at most.
pub fn is_close(a_us: f64, b_us: f64) -> bool {
    (a_us - b_us).abs() <= 1e-9 * a_us.max(b_us)
}

/// Training steps and shapeless graphs.
pub fn any_graph() -> impl Strategy<Value = Shown> {
    prop_oneof![tangle(24), training_step(6)].prop_map(Shown)
}

/// A graph that a failing property prints in the notation that [`graph`] reads.
#[derive(Clone)]
pub struct Shown(pub Graph);

impl std::fmt::Debug for Shown {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "\n{}", self.0)
    }
}

/// The default options with no memory limit.
pub fn roomy() -> Options {
    Options {
        memory_limit: Some(u64::MAX),
        ..Options::default()
    }
}

/// Tests `property` on the same `cases` inputs every run. For a deeper search, set proptest's
/// `PROPTEST_CASES` and `PROPTEST_RNG_SEED`.
pub fn seeded<S: Strategy>(cases: u32, inputs: S, property: impl Fn(S::Value) -> TestCaseResult) {
    let fixed = Config {
        cases,
        rng_seed: RngSeed::Fixed(2027),
        failure_persistence: None,
        max_shrink_iters: 4000,
        ..Config::default()
    };
    match TestRunner::new(contextualize_config(fixed)).run(&inputs, property) {
        Ok(()) => {}
        Err(TestError::Fail(reason, input)) => panic!("{reason}\nsmallest input: {input:?}"),
        Err(gave_up) => panic!("{gave_up}"),
    }
}
