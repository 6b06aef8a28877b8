//! Training gives the same numbers however the gradients travel.

#[path = "../../examples/train/network.rs"]
mod network;
#[path = "../../examples/train/strategies.rs"]
mod strategies;
#[path = "../../examples/train/training.rs"]
mod training_loop;

use gradfuse::ir::Graph;
use gradfuse::partition::{Auto, Fewest};
use gradfuse::runtime::Executor;
use gradfuse::{Bucket, Fused, Options, fuse};
use itertools::iproduct;
use network::{Exchange, Job};
use training_loop::{Outcome, train};

const EXCHANGES: [Exchange; 3] = [Exchange::AllReduce, Exchange::Sharded, Exchange::Server];

fn outcome(job: Job, graph: &Graph, steps: usize) -> Outcome {
    train(job, Executor::new(graph, job.ranks).unwrap(), steps).unwrap()
}

fn bits(job: Job, fused: &Fused) -> Vec<u32> {
    let executor = Executor::fused(fused, job.ranks).unwrap();
    train(job, executor, 3).unwrap().bits()
}

#[test]
fn the_loss_falls_and_every_exchange_agrees_with_one_process() {
    let alone = outcome(Job::ALONE, &Job::ALONE.graph(), 20);
    let losses = &alone.losses;
    assert!(losses[19] < losses[0] / 4.0, "{losses:?}");
    for (exchange, ranks) in iproduct!(EXCHANGES, [2, 3]) {
        let job = Job { exchange, ranks };
        let gap = outcome(job, &job.graph(), 20).distance(&alone);
        assert!(gap < 1e-5, "{job:?} is {gap} away");
    }
}

#[test]
fn every_strategy_trains_to_the_same_bits() {
    for (exchange, ranks) in iproduct!(EXCHANGES, [2, 3]) {
        let job = Job { exchange, ranks };
        let graph = job.graph();
        let expected = outcome(job, &graph, 3).bits();
        for strategy in strategies::all() {
            let name = strategy.name();
            let fused = fuse(&graph, &*strategy, &strategies::options()).unwrap();
            assert!(bits(job, &fused) == expected, "{name} changed {job:?}");
            if exchange == Exchange::AllReduce {
                let merged = fused.graph.nodes().iter().any(|node| node.is_fused());
                assert_eq!(merged, name != "unfused", "{name} on {job:?}");
            }
        }
    }
}

#[test]
fn neither_padding_nor_limits_nor_fusing_again_change_a_bit() {
    for (exchange, alignment) in iproduct!(EXCHANGES, [1, 256]) {
        let job = Job { exchange, ranks: 3 };
        let expected = outcome(job, &job.graph(), 3).bits();
        let mut options = Options {
            alignment,
            ..strategies::options()
        };
        options.max_operands = Some(3);
        let once = fuse(&job.graph(), &Fewest, &options).unwrap();
        (options.max_operands, options.memory_limit) = (None, None);
        let twice = fuse(&once.graph, &Auto, &options).unwrap();
        let unplanned = outcome(job, &once.graph, 3).bits();
        let got = [bits(job, &once), bits(job, &twice), unplanned];
        assert_eq!(got.map(|got| got == expected), [true; 3], "{job:?}");
    }
}

#[test]
fn a_layout_that_cannot_hold_its_members_is_refused() {
    let (exchange, ranks) = (Exchange::Sharded, 2);
    let graph = Job { exchange, ranks }.graph();
    let fused = fuse(&graph, &Fewest, &strategies::options()).unwrap();
    let spoilers: [fn(&mut Bucket); 4] = [
        |bucket| bucket.members[1].offset -= 16,
        |bucket| bucket.members[0].bytes *= 2,
        |bucket| bucket.segment_bytes -= 16,
        |bucket| bucket.segments = 1,
    ];
    for spoil in spoilers {
        let mut spoiled = fused.clone();
        spoil(&mut spoiled.plan.buckets[0]);
        let error = Executor::fused(&spoiled, ranks).unwrap_err();
        assert_eq!(
            error.cause().to_string(),
            "its bucket in the plan cannot hold its members"
        );
    }
}
