//! The parameter server's pieces, and training through them.

mod aggregators;
mod allocation;
mod executor;
mod optimizers;
mod push_pull;
mod shard;
mod sparse;
mod state;
mod tables;
mod training;

use gradfuse::Options;
use gradfuse::cost::{CostModel, Curve, Link};
use gradfuse::server::SparseGradient;
use serde::de::DeserializeOwned;

/// Reads a file of `fixtures/` when the test runs, so that new cases need no rebuild.
fn fixture<T: DeserializeOwned>(name: &str) -> T {
    let path = format!("{}/fixtures/{name}", env!("CARGO_MANIFEST_DIR"));
    serde_json::from_slice(&std::fs::read(path).unwrap()).unwrap()
}

fn sparse<'a, T>(indices: &'a [i64], values: &'a [T], width: usize) -> SparseGradient<'a, T> {
    SparseGradient::new(indices, values, width).unwrap()
}

/// Options with one link, to the ranks and the servers, that takes this long for each byte.
fn on_link(us_per_byte: f64) -> Options {
    let link = Link::new("test", Curve::linear(1e6 / us_per_byte, 10.0).unwrap());
    let mut options = Options::for_link(link.clone());
    options.costs.group_links = [(CostModel::SERVER.into(), link)].into();
    options
}

fn seeded(cases: u32) -> proptest::test_runner::Config {
    proptest::test_runner::Config {
        cases,
        rng_seed: proptest::test_runner::RngSeed::Fixed(4),
        failure_persistence: None,
        ..Default::default()
    }
}
