//! The lower bound and the cuts, against brute force.

use gradfuse_passes::cost::{Curve, Link, simulate};
use gradfuse_passes::ir::{Graph, Node};
use gradfuse_passes::partition::Auto;
use gradfuse_passes::{Optimality, Options, Planner, plan};
use itertools::Itertools;
use proptest::collection::vec;
use proptest::option::weighted;
use proptest::prelude::*;

use crate::support::{
    Shown, TIE, curve, for_each_rewrite, graph, is_close, points, roomy, seeded, settings, tangle,
    training_step,
};

#[test]
fn no_buckets_in_any_order_beat_the_bound() {
    let is_tiny = |graph: &Graph| {
        let movable = graph.nodes().iter().filter(|node| !node.inputs.is_empty());
        (3..=8).contains(&movable.count()) && !graph.nodes().iter().any(Node::is_fused)
    };
    let graphs = prop_oneof![4 => tangle(6), 1 => training_step(1)];
    let graphs = graphs.prop_filter("too large", is_tiny).prop_map(Shown);
    seeded(200, (graphs, settings()), |(Shown(graph), settings)| {
        let options = Options {
            keep_compute_order: false,
            keep_repeats: false,
            max_bucket_bytes: None,
            max_operands: None,
            memory_limit: Some(u64::MAX),
            ..settings.options_for(&graph)
        };
        let mut best = (f64::INFINITY, graph.clone());
        for_each_rewrite(&graph, &mut |rewritten| {
            let step_us = simulate(rewritten, &options.costs).step_us;
            if step_us < best.0 {
                best = (step_us, rewritten.clone());
            }
        });
        let (best_us, best) = best;
        let planner = Planner::new(&graph, &options)?;
        let (bound_us, auto_us) = (planner.lower_bound_us(), planner.predict(&Auto)?.step_us);
        let at_most = |a, b| a <= b || is_close(a, b);
        prop_assert!(
            at_most(bound_us, best_us),
            "{bound_us} > {best_us} of {best}"
        );
        prop_assert!(at_most(best_us, auto_us), "the search missed auto's plan");
        Ok(())
    });
}

/// One gradient of a backward pass in which each op needs the one before.
#[derive(Clone, Copy, Debug)]
struct Gradient {
    time_us: u8,
    bytes: u64,
    dtype: &'static str,
}

fn gradients(dtypes: &'static [&'static str]) -> impl Strategy<Value = Vec<Gradient>> {
    let gradient = (
        0..100u8,
        1..8u64,
        2..13u32,
        proptest::sample::select(dtypes),
    );
    let gradient = gradient.prop_map(|(time_us, factor, log, dtype)| Gradient {
        time_us,
        bytes: factor << log,
        dtype,
    });
    vec(gradient, 1..=9)
}

fn backward_pass(gradients: &[Gradient]) -> Graph {
    let lines = gradients.iter().zip(1..).map(|(gradient, at)| {
        let (ty, time_us) = (
            format!("{}[{}]", gradient.dtype, gradient.bytes),
            gradient.time_us,
        );
        format!(
            "g{at}: {ty} = f(g{}) {time_us}us; r{at} = AllReduce(g{at})",
            at - 1
        )
    });
    graph(&format!("g0 = Input; {}", lines.format("; ")))
}

/// The least step of any cuts of each dtype's ready order, each bucket sent once it is whole.
fn best_cuts_us(gradients: &[Gradient], link: &Curve, options: &Options) -> f64 {
    let step_us = |cuts: u32| {
        let (mut clock_us, mut network_us) = (0.0, 0.0f64);
        let mut open = rustc_hash::FxHashMap::<_, (u64, usize)>::default();
        for (at, gradient) in gradients.iter().enumerate() {
            clock_us += f64::from(gradient.time_us);
            let (bytes, count) = open.remove(gradient.dtype).unwrap_or_default();
            let (bytes, count) = (bytes + gradient.bytes, count + 1);
            let is_over = options.max_bucket_bytes.is_some_and(|cap| bytes > cap)
                || options.max_operands.is_some_and(|cap| count > cap);
            if count > 1 && is_over {
                return None;
            } else if cuts >> at & 1 == 1 {
                network_us = network_us.max(clock_us) + link.time_us(bytes);
            } else {
                open.insert(gradient.dtype, (bytes, count));
            }
        }
        open.is_empty().then_some(network_us)
    };
    let all = (0..1 << gradients.len()).filter_map(step_us);
    all.fold(f64::INFINITY, f64::min)
}

/// Gives `property` the step and the claim of `auto`, and the step of the best cuts.
fn against_the_best_cuts(
    dtypes: &'static [&'static str],
    property: impl Fn(f64, Optimality, f64) -> bool,
) {
    let caps = (weighted(0.2, 0..40_000u64), weighted(0.2, 1..5usize));
    let inputs = (gradients(dtypes), points(), caps);
    seeded(300, inputs, |(gradients, points, caps)| {
        let (graph, link) = (backward_pass(&gradients), curve(&points));
        let mut options = roomy();
        (options.max_bucket_bytes, options.max_operands) = caps;
        options.costs.link = Link::new("generated", link.clone());
        let plan = plan(&graph, &Auto, &options)?;
        let (auto_us, claim) = (plan.prediction.step_us, plan.optimality);
        let best_us = best_cuts_us(&gradients, &link, &options);
        prop_assert!(
            property(auto_us, claim, best_us),
            "auto takes {auto_us} ({claim}), the best cuts {best_us}, on {graph}"
        );
        Ok(())
    });
}

#[test]
fn auto_finds_the_best_cuts_of_one_dtype_and_says_so() {
    against_the_best_cuts(&["u8"], |auto_us, claim, best_us| {
        auto_us <= best_us * TIE && claim != Optimality::Unproven
    });
}

#[test]
fn auto_finds_the_best_cuts_of_several_dtypes_on_one_stream() {
    against_the_best_cuts(&["u8", "u8", "s8", "pred"], |auto_us, _, best_us| {
        auto_us <= best_us * TIE
    });
}
