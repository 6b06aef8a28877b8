//! What holds for every plan of every graph.

use gradfuse_passes::cost::simulate;
use gradfuse_passes::ir::{Effect, Graph, Node, Op};
use gradfuse_passes::partition::Auto;
use gradfuse_passes::{Bucket, Error, Fused, Options, Plan, Planner, Step, Strategy, fuse, plan};
use itertools::Itertools;
use proptest::prelude::{any, prop_assert, prop_assert_eq};
use proptest::sample::Index;
use proptest::test_runner::{TestCaseError, TestCaseResult};

use crate::support::{
    Lottery, Shown, TIE, any_graph, execute, is_close, other_strategies, rivals, seeded, settings,
};

/// Tests `property` on what `auto`, one other strategy and a lottery make of generated graphs.
fn for_every_plan(cases: u32, property: impl Fn(&Graph, &Options, &Fused) -> TestCaseResult) {
    let others = other_strategies();
    let inputs = (any_graph(), settings(), any::<u8>());
    seeded(cases, inputs, |(Shown(graph), settings, lot)| {
        let options = settings.options_for(&graph);
        let other = others[usize::from(lot) % others.len()].as_ref();
        for strategy in [&Auto, other, &Lottery(lot)] {
            let Some(fused) = if_it_fits(fuse(&graph, strategy, &options), strategy)? else {
                continue;
            };
            property(&graph, &options, &fused).map_err(|failure| {
                TestCaseError::fail(format!(
                    "{failure}\n{} made {}",
                    strategy.name(),
                    fused.graph
                ))
            })?;
        }
        Ok(())
    });
}

/// The memory limit is the only excuse for having no plan.
fn if_it_fits<T>(
    result: Result<T, Error>,
    strategy: &dyn Strategy,
) -> Result<Option<T>, TestCaseError> {
    match result {
        Ok(made) => Ok(Some(made)),
        Err(Error::MemoryLimit {
            limit_bytes,
            least_peak_bytes,
        }) if least_peak_bytes > limit_bytes => Ok(None),
        Err(error) => Err(TestCaseError::fail(format!("{}: {error}", strategy.name()))),
    }
}

fn collectives(graph: &Graph) -> impl Iterator<Item = &Node> {
    graph.nodes().iter().filter(|node| node.comm().is_some())
}

/// Whether leaving the graph as it is would respect the options.
fn is_a_legal_plan(graph: &Graph, options: &Options) -> bool {
    let has_caps = options.max_bucket_bytes.is_some() || options.max_operands.is_some();
    let peak_bytes = simulate(graph, &options.costs).peak_bytes;
    options.memory_limit.is_none_or(|limit| peak_bytes <= limit)
        && !(has_caps && collectives(graph).any(Node::is_fused))
}

#[test]
fn the_rewritten_graph_computes_the_same() {
    for_every_plan(300, |graph, _, fused| {
        prop_assert_eq!(execute(&fused.graph), execute(graph));
        Ok(())
    });
}

#[test]
fn every_collective_is_in_one_bucket_and_every_op_runs_once() {
    for_every_plan(100, |graph, _, Fused { plan, .. }| {
        let members = plan.buckets.iter().flat_map(|bucket| &bucket.members);
        let served = members.flat_map(|member| {
            let repeats = member.repeats.iter().map(|same| (same.node, same.operand));
            repeats.chain([(member.node, member.operand)])
        });
        let (comms, ops): (Vec<_>, Vec<_>) = graph.iter().partition(|op| op.1.comm().is_some());
        let operands = comms
            .iter()
            .flat_map(|&(id, node)| (0..node.inputs.len()).map(move |operand| (id, operand)));
        prop_assert_eq!(served.sorted().collect_vec(), operands.collect_vec());

        let (buckets, nodes): (Vec<_>, Vec<_>) =
            plan.order.iter().partition_map(|step| match *step {
                Step::Bucket(id) => itertools::Either::Left(id.index()),
                Step::Node(id) => itertools::Either::Right(id),
            });
        prop_assert!(buckets.into_iter().eq(0..plan.buckets.len()));
        prop_assert!(nodes.into_iter().sorted().eq(ops.iter().map(|op| op.0)));
        Ok(())
    });
}

#[test]
fn caps_hold() {
    for_every_plan(200, |graph, options, Fused { plan, .. }| {
        // The plan says why a fused op of the input cannot be taken apart.
        let stays_whole = |bucket: &Bucket| {
            let mut pinned = plan.refusals.iter().filter(|it| it.other.is_none());
            pinned.any(|it| it.member == graph[bucket.members[0].node].name)
        };
        for bucket in &plan.buckets {
            let members = bucket.members.len();
            let holds = options
                .max_bucket_bytes
                .is_none_or(|cap| bucket.bytes <= cap)
                && options.max_operands.is_none_or(|cap| members <= cap);
            prop_assert!(holds || members == 1 || stays_whole(bucket), "{bucket:?}");
        }
        Ok(())
    });
}

#[test]
fn members_are_aligned_and_never_overlap() {
    for_every_plan(100, |_, options, Fused { plan, .. }| {
        for bucket in &plan.buckets {
            let mut end = 0;
            for member in &bucket.members {
                prop_assert_eq!(member.offset, end);
                end = (member.offset + member.bytes).next_multiple_of(options.alignment);
            }
            prop_assert_eq!(bucket.segment_bytes, end);
            let payload: u64 = bucket.members.iter().map(|member| member.bytes).sum();
            prop_assert_eq!(payload * bucket.segments, bucket.bytes);
        }
        Ok(())
    });
}

#[test]
fn the_prediction_is_the_simulation_of_the_rewritten_graph() {
    for_every_plan(400, |_, options, Fused { graph, plan }| {
        let (predicted, simulated) = (plan.prediction, simulate(graph, &options.costs));
        prop_assert!(
            is_close(predicted.step_us, simulated.step_us)
                && is_close(predicted.compute_us, simulated.compute_us),
            "{predicted:?}, but the step takes {}",
            simulated.step_us
        );
        prop_assert_eq!(predicted.peak_bytes, simulated.peak_bytes);
        prop_assert_eq!(predicted.collectives, collectives(graph).count());
        Ok(())
    });
}

#[test]
fn the_memory_limit_holds() {
    for_every_plan(300, |graph, options, fused| {
        let peak_of = |graph| simulate(graph, &options.costs).peak_bytes;
        let limit = options.memory_limit.unwrap_or(peak_of(graph) * 105 / 100);
        prop_assert_eq!(fused.plan.prediction.memory_limit_bytes, limit);
        prop_assert!(peak_of(&fused.graph) <= limit);
        Ok(())
    });
}

#[test]
fn no_plan_beats_the_bound() {
    for_every_plan(300, |_, _, Fused { plan, .. }| {
        let (bound_us, step_us) = (plan.lower_bound_us, plan.prediction.step_us);
        prop_assert!(bound_us <= step_us, "{bound_us} > {step_us}");
        Ok(())
    });
}

#[test]
fn the_compute_order_is_kept_on_request() {
    let computes = |node: &&Node| matches!(node.op, Op::Opaque(_)) || node.effect != Effect::None;
    let order = |graph: &Graph| {
        let ops = graph.nodes().iter().filter(computes);
        let reads_collective = |node: &Node| {
            node.inputs.iter().any(|&input| {
                graph[input].comm().is_some() || matches!(graph[input].op, Op::TupleGetItem(_))
            })
        };
        let is_wait = |node: &Node| {
            node.view
                && node.effect == Effect::None
                && node.time_us.unwrap_or(0.0) == 0.0
                && reads_collective(node)
        };
        let ops = ops.filter(|node| node.comm().is_none() && !is_wait(node));
        ops.map(|node| node.name.clone()).collect_vec()
    };
    for_every_plan(200, |graph, options, fused| {
        prop_assert!(!options.keep_compute_order || order(&fused.graph) == order(graph));
        Ok(())
    });
}

#[test]
fn repeats_are_kept_on_request() {
    for_every_plan(100, |_, options, Fused { plan, .. }| {
        let mut members = plan.buckets.iter().flat_map(|bucket| &bucket.members);
        prop_assert!(!options.keep_repeats || members.all(|member| member.repeats.is_empty()));
        Ok(())
    });
}

#[test]
fn a_saved_plan_makes_the_same_graph() {
    for_every_plan(60, |graph, _, fused| {
        let saved: Plan = serde_json::from_str(&serde_json::to_string(&fused.plan)?)?;
        prop_assert_eq!(&saved, &fused.plan);
        prop_assert_eq!(&saved.apply(graph)?, &fused.graph);
        Ok(())
    });
}

#[test]
fn a_rewritten_graph_can_be_planned_again() {
    for_every_plan(100, |graph, options, once| {
        let twice = fuse(&once.graph, &Auto, options)?;
        gradfuse_passes::check(graph, &twice.graph)?;
        let [first_us, second_us] = [once, &twice].map(|it| it.plan.prediction.step_us);
        prop_assert!(second_us <= first_us * TIE, "{second_us} > {first_us}");
        Ok(())
    });
}

#[test]
fn an_input_within_the_limits_always_has_a_plan() {
    let others = other_strategies();
    let inputs = (any_graph(), settings(), any::<Index>());
    seeded(300, inputs, |(Shown(graph), settings, pick)| {
        let options = settings.options_for(&graph);
        if is_a_legal_plan(&graph, &options) {
            plan(&graph, pick.get(&others).as_ref(), &options)?;
        }
        Ok(())
    });
}

#[test]
fn auto_is_never_behind_the_input() {
    seeded(
        400,
        (any_graph(), settings()),
        |(Shown(graph), settings)| {
            let options = settings.options_for(&graph);
            if is_a_legal_plan(&graph, &options) {
                let auto_us = plan(&graph, &Auto, &options)?.prediction.step_us;
                let input_us = simulate(&graph, &options.costs).step_us;
                prop_assert!(auto_us <= input_us * TIE, "{auto_us} > {input_us}");
            }
            Ok(())
        },
    );
}

#[test]
fn auto_is_never_behind_a_strategy_at_its_defaults() {
    let rivals = rivals();
    seeded(
        300,
        (any_graph(), settings()),
        |(Shown(graph), settings)| {
            let options = settings.options_for(&graph);
            let planner = Planner::new(&graph, &options)?;
            let step_us = |strategy| {
                let prediction = if_it_fits(planner.predict(strategy), strategy);
                prediction.map(|found| found.map_or(f64::INFINITY, |it| it.step_us))
            };
            let auto_us = step_us(&Auto)?;
            for rival in &rivals {
                let (name, rival_us) = (rival.name(), step_us(rival.as_ref())?);
                prop_assert!(auto_us <= rival_us * TIE, "{auto_us} > {name}'s {rival_us}");
            }
            Ok(())
        },
    );
}

#[test]
fn planning_again_on_another_thread_gives_the_same() {
    seeded(
        100,
        (any_graph(), settings()),
        |(Shown(graph), settings)| {
            let options = settings.options_for(&graph);
            let run = || {
                let fused = fuse(&graph.clone(), &Auto, &options).ok()?;
                Some((fused.graph.to_string(), fused.plan))
            };
            let elsewhere = std::thread::scope(|scope| scope.spawn(run).join());
            prop_assert_eq!(run(), elsewhere.unwrap());
            Ok(())
        },
    );
}
