//! Training gives the same numbers however the gradients travel.

#[path = "../../examples/train/network.rs"]
mod network;
#[path = "../../examples/train/strategies.rs"]
mod strategies;

use gradfuse::partition::{Auto, Fewest};
use gradfuse::runtime::Executor;
use gradfuse::{Fused, Options, fuse};
use itertools::iproduct;
use network::{Exchange, Job, Outcome};

const EXCHANGES: [Exchange; 3] = [Exchange::AllReduce, Exchange::Sharded, Exchange::Server];

fn unfused(job: Job, steps: usize) -> Outcome {
    job.train(Executor::new(&job.graph(), job.ranks).unwrap(), steps)
        .unwrap()
}

fn bits(job: Job, fused: &Fused) -> Vec<u32> {
    job.train(Executor::fused(fused, job.ranks).unwrap(), 3)
        .unwrap()
        .bits()
}

#[test]
fn the_loss_falls_and_every_exchange_agrees_with_one_process() {
    let alone = unfused(
        Job {
            exchange: Exchange::AllReduce,
            ranks: 1,
        },
        20,
    );
    assert!(
        alone.losses[19] < alone.losses[0] / 4.0,
        "{:?}",
        alone.losses
    );
    for (exchange, ranks) in iproduct!(EXCHANGES, [2, 3]) {
        let gap = unfused(Job { exchange, ranks }, 20).distance(&alone);
        assert!(gap < 1e-5, "{exchange:?} on {ranks} ranks is {gap} away");
    }
}

#[test]
fn every_strategy_trains_to_the_same_bits() {
    for (exchange, ranks) in iproduct!(EXCHANGES, [2, 3]) {
        let job = Job { exchange, ranks };
        let (graph, expected) = (job.graph(), unfused(job, 3).bits());
        for strategy in strategies::all() {
            let (name, fused) = (
                strategy.name(),
                fuse(&graph, &*strategy, &strategies::options()).unwrap(),
            );
            assert!(bits(job, &fused) == expected, "{name} changed {job:?}");
            let merged = fused
                .plan
                .buckets
                .iter()
                .any(|bucket| bucket.members.len() > 1);
            assert!(
                exchange != Exchange::AllReduce || merged == (name != "unfused"),
                "{name} on {job:?}"
            );
        }
    }
}

#[test]
fn neither_padding_nor_limits_nor_fusing_again_change_a_bit() {
    for (exchange, alignment) in iproduct!(EXCHANGES, [1, 256]) {
        let job = Job { exchange, ranks: 3 };
        let expected = unfused(job, 3).bits();
        let loose = Options {
            alignment,
            max_operands: Some(3),
            ..strategies::options()
        };
        let once = fuse(&job.graph(), &Fewest, &loose).unwrap();
        let twice = fuse(
            &once.graph,
            &Auto,
            &Options {
                memory_limit: None,
                max_operands: None,
                ..loose
            },
        )
        .unwrap();
        assert!(
            bits(job, &once) == expected && bits(job, &twice) == expected,
            "{job:?} at {alignment}"
        );
        let unplanned = job
            .train(Executor::new(&once.graph, job.ranks).unwrap(), 3)
            .unwrap();
        assert!(unplanned.bits() == expected, "{job:?} without its plan");
    }
}

#[test]
fn a_layout_that_cannot_hold_its_members_is_refused() {
    let job = Job {
        exchange: Exchange::Sharded,
        ranks: 2,
    };
    let fused = fuse(&job.graph(), &Fewest, &strategies::options()).unwrap();
    let spoilers: [fn(&mut gradfuse::Bucket); 4] = [
        |bucket| bucket.members[1].offset -= 16,
        |bucket| bucket.members[0].bytes *= 2,
        |bucket| bucket.segment_bytes -= 16,
        |bucket| bucket.segments = 1,
    ];
    for spoil in spoilers {
        let mut spoiled = fused.clone();
        spoil(&mut spoiled.plan.buckets[0]);
        let error = Executor::fused(&spoiled, 2).unwrap_err();
        assert_eq!(
            error.cause().to_string(),
            "its bucket in the plan cannot hold its members"
        );
    }
}
