//! Faults that other bucketing passes have shipped, where the right plan depends on the costs.
//! Those with one right answer are fixtures, under `golden/pitfalls`.

use gradfuse_passes::cost::{Curve, Link, simulate};
use gradfuse_passes::ir::Graph;
use gradfuse_passes::partition::{Auto, BestCap, Ddp, Fewest, Unfused};
use gradfuse_passes::{Error, Options, Plan, Strategy, fuse};
use itertools::Itertools;

use crate::support::{TIE, graph, is_close, roomy};

fn on_link(bytes_per_us: f64, latency_us: f64) -> Options {
    let mut options = roomy();
    options.costs.link = Link::new(
        "test",
        Curve::linear(bytes_per_us * 1e6, latency_us).unwrap(),
    );
    options
}

fn planned(graph: &Graph, strategy: &dyn Strategy, options: &Options) -> Plan {
    fuse(graph, strategy, options).unwrap().plan
}

/// `layer(at)` for each `at` from 1, behind the input `h0`.
fn layers(count: usize, layer: impl Fn(usize) -> String) -> Graph {
    graph(&format!(
        "h0 = Input; {}",
        (1..=count).map(layer).format("; ")
    ))
}

/// Gradients of 1 MB, one each `time_us`.
fn backward_pass(count: usize, time_us: f64) -> Graph {
    layers(count, |at| {
        format!(
            "h{at}: u8[1000000] = f(h{}) {time_us}us; r{at} = AllReduce(h{at})",
            at - 1
        )
    })
}

#[test]
fn ranks_that_measured_other_times_can_tell_whether_their_plans_differ() {
    let options = on_link(1e4, 300.0);
    let [ours, theirs] = [200.0, 202.0].map(|time_us| backward_pass(8, time_us));
    let fingerprint = |graph, strategy| planned(graph, strategy, &options).fingerprint();
    assert_eq!(fingerprint(&ours, &Fewest), fingerprint(&theirs, &Fewest));
    assert_ne!(fingerprint(&ours, &Fewest), fingerprint(&theirs, &Auto));

    let shared = planned(&ours, &Auto, &options);
    let [ours, theirs] = [ours, theirs].map(|graph| shared.apply(&graph).unwrap());
    assert_eq!(ours.fingerprint(), theirs.fingerprint());
}

#[test]
fn prefetching_stays_within_the_memory_limit() {
    const WEIGHT: u64 = 1 << 20;
    let graph = layers(60, |at| {
        let gather = format!("w{at}: u8[1024] = Parameter; g{at}: u8[{WEIGHT}] = AllGather(w{at})");
        format!("{gather}; h{at} = matmul(h{}, g{at}) 100us", at - 1)
    });
    let mut options = on_link(1e4, 50.0);
    let input = simulate(&graph, &options.costs);
    let room_for_three = input.peak_bytes + 2 * WEIGHT;
    options.memory_limit = Some(room_for_three);
    let prefetched = planned(&graph, &Auto, &options).prediction;
    assert!(prefetched.exposed_us() < input.exposed_us() / 10.0);

    for packing in [None, Some(1e12)] {
        options.costs.packing_bytes_per_second = packing;
        for strategy in [&Auto as &dyn Strategy, &Fewest] {
            let fused = fuse(&graph, strategy, &options).unwrap().graph;
            assert!(simulate(&fused, &options.costs).peak_bytes <= room_for_three);
        }
    }

    options.memory_limit = Some(WEIGHT);
    let error = fuse(&graph, &Auto, &options).unwrap_err();
    assert!(
        matches!(error, Error::MemoryLimit { least_peak_bytes, .. } if least_peak_bytes == input.peak_bytes),
        "{error}"
    );
}

#[test]
fn a_flat_buffer_counts_as_memory_where_packing_is_modelled() {
    let (graph, mut options) = (backward_pass(2, 1.0), roomy());
    let free = planned(&graph, &Fewest, &options).prediction.peak_bytes;
    options.costs.packing_bytes_per_second = Some(1e12);
    let packed = planned(&graph, &Fewest, &options).prediction.peak_bytes;
    assert_eq!(packed - free, 2_000_000);
}

#[test]
fn early_gradients_do_not_wait_for_the_last() {
    let (graph, options) = (backward_pass(8, 1000.0), on_link(1e4, 10.0));
    let exposed_us = |strategy| planned(&graph, strategy, &options).prediction.exposed_us();
    assert!(is_close(exposed_us(&Fewest), 810.0));
    assert!(is_close(exposed_us(&Auto), 110.0));
}

#[test]
fn a_small_collective_queues_behind_a_big_one_unless_it_goes_first() {
    let graph = graph(
        "w: u8[1000000] = Parameter; x: u8[1000] = Input
        big: u8[2000000] = AllGather(w); small = AllReduce(x)
        u = matmul(small) 1000us; v = f(u, big) 1us",
    );
    let options = on_link(1000.0, 0.0);
    assert!(is_close(simulate(&graph, &options.costs).step_us, 2002.0));
    assert!(is_close(
        planned(&graph, &Auto, &options).prediction.step_us,
        1002.0
    ));
}

#[test]
fn huge_tensors_stay_apart_when_copying_costs_more_than_merging_saves() {
    let graph = layers(2, |at| {
        format!("g{at}: u8[1073741824] = Input; r{at} = AllReduce(g{at})")
    });
    let mut options = on_link(2e5, 500.0);
    assert_eq!(planned(&graph, &Auto, &options).buckets.len(), 1);
    options.costs.packing_bytes_per_second = Some(1e12);
    assert_eq!(planned(&graph, &Auto, &options).buckets.len(), 2);
}

#[test]
fn a_launch_overhead_makes_merging_pay_on_a_link_with_no_latency() {
    let (graph, mut options) = (backward_pass(8, 100.0), on_link(1e4, 0.0));
    assert_eq!(planned(&graph, &Auto, &options).buckets.len(), 8);
    options.costs.launch_us = 1000.0;
    assert_eq!(planned(&graph, &Auto, &options).buckets.len(), 1);
}

#[test]
fn bucket_sizes_follow_the_link_and_beat_any_one_cap() {
    let graph = backward_pass(40, 100.0);
    let [fast, slow] = [on_link(2e4, 60.0), on_link(4e3, 500.0)].map(|options| {
        let [auto, capped] =
            [&Auto as &dyn Strategy, &BestCap].map(|it| planned(&graph, it, &options));
        assert!(auto.prediction.step_us <= capped.prediction.step_us * TIE);
        auto.buckets.iter().map(|bucket| bucket.bytes).collect_vec()
    });
    assert!(fast.len() > slow.len());
    assert!(!slow.iter().all_equal());
}

#[test]
fn a_slow_outlier_does_not_steer_the_plan() {
    let graph = backward_pass(8, 100.0);
    let [clean, noisy] = [50.0, 9000.0].map(|first_us| {
        let points = [(8, first_us), (1 << 10, 50.0), (1 << 24, 1700.0)];
        let options = Options::for_link(Link::new("test", Curve::new(points).unwrap()));
        planned(&graph, &Auto, &options)
    });
    assert_eq!(noisy, clean);
}

/// Work for each pair of collectives would take minutes here, and recursion would overflow.
#[test]
fn ten_thousand_collectives_with_long_consumer_chains_need_little_stack() {
    let graph = layers(10_000, |at| {
        let before = at - 1;
        let consumed = if at == 1 {
            "h0".into()
        } else {
            format!("c{before}")
        };
        format!(
            "h{at} = f(h{before}) 5us; r{at} = AllReduce(h{at}); c{at} = f({consumed}, r{at}) 1us"
        )
    });
    let plan_all = move || {
        let strategies: [&dyn Strategy; 3] = [&Auto, &Ddp::default(), &Unfused];
        strategies.map(|it| planned(&graph, it, &on_link(1e3, 50.0)).prediction.step_us)
    };
    let thread = std::thread::Builder::new().stack_size(256 << 10);
    let [auto_us, ddp_us, unfused_us] = thread.spawn(plan_all).unwrap().join().unwrap();
    assert!(auto_us < ddp_us && ddp_us < unfused_us);
}
