//! Trains one network on three ranks in every way that gradfuse can fuse, and compares the weights.
//!
//! ```sh
//! cargo run --example train
//! ```

mod network;
mod strategies;

use std::error::Error;

use gradfuse::fuse;
use gradfuse::runtime::Executor;
use network::{Exchange, Job};

const STEPS: usize = 20;

fn main() -> Result<(), Box<dyn Error>> {
    let alone = Job {
        exchange: Exchange::AllReduce,
        ranks: 1,
    };
    let reference = alone.train(Executor::new(&alone.graph(), 1)?, STEPS)?;
    println!(
        "one process: loss {:.4} -> {:.4}",
        reference.losses[0],
        reference.losses[STEPS - 1]
    );

    for exchange in [Exchange::AllReduce, Exchange::Sharded, Exchange::Server] {
        let job = Job { exchange, ranks: 3 };
        let graph = job.graph();
        let unfused = job.train(Executor::new(&graph, job.ranks)?, STEPS)?;
        let (loss, gap) = (unfused.losses[STEPS - 1], unfused.distance(&reference));
        println!(
            "\n{exchange:?} on {} ranks: loss {loss:.4}, within {gap:.0e} of one process",
            job.ranks
        );

        for strategy in strategies::all() {
            let fused = fuse(&graph, &*strategy, &strategies::options())?;
            if job
                .train(Executor::fused(&fused, job.ranks)?, STEPS)?
                .bits()
                != unfused.bits()
            {
                return Err(format!("{} changed the result", strategy.name()).into());
            }
            println!(
                "  {:<14}{:>3} collectives, the same bits",
                strategy.name(),
                fused.plan.buckets.len()
            );
        }
    }
    Ok(())
}
