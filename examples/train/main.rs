//! Trains one network on three ranks in every way that gradfuse can fuse, and compares the weights.
//!
//! ```sh
//! cargo run --example train
//! ```

mod network;
mod strategies;
mod training;

use std::error::Error;

use gradfuse::fuse;
use gradfuse::runtime::Executor;
use network::{Exchange, Job};
use training::train;

const STEPS: usize = 20;

fn main() -> Result<(), Box<dyn Error>> {
    let alone = train(Job::ALONE, Executor::new(&Job::ALONE.graph(), 1)?, STEPS)?;
    let (first, last) = (alone.losses[0], alone.losses[STEPS - 1]);
    println!("one process: loss {first:.4} -> {last:.4}");

    for exchange in [Exchange::AllReduce, Exchange::Sharded, Exchange::Server] {
        let job = Job { exchange, ranks: 3 };
        let graph = job.graph();
        let unfused = train(job, Executor::new(&graph, job.ranks)?, STEPS)?;
        let (loss, gap) = (unfused.losses[STEPS - 1], unfused.distance(&alone));
        println!("\n{exchange:?}: loss {loss:.4}, within {gap:.0e} of one process");

        for strategy in strategies::all() {
            let fused = fuse(&graph, &*strategy, &strategies::options())?;
            let outcome = train(job, Executor::fused(&fused, job.ranks)?, STEPS)?;
            let (name, count) = (strategy.name(), fused.plan.buckets.len());
            if outcome.bits() != unfused.bits() {
                return Err(format!("{name} changed the result").into());
            }
            println!("  {name:<14} the same bits, collectives: {count}");
        }
    }
    Ok(())
}
