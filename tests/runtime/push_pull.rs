//! Fusing `PushWeight` and `PullWeight`.

use gradfuse::cost::{CostModel, Curve, Link};
use gradfuse::ir::{Effect, Graph, GraphBuilder, NodeBuilder, NodeId, Op, Type};
use gradfuse::partition::{Auto, Fewest};
use gradfuse::runtime::{Error, Executor, Optimizer, Sgd, Shard, Table};
use gradfuse::{Fused, Options, Reason, Strategy, check, fuse};
use itertools::{Itertools, iproduct};
use proptest::prelude::*;
use serde_json::json;

use crate::{on_link, seeded};

/// A pull or a push of the servers' parameter `w{index}`.
fn exchange<'b>(
    b: &'b mut GraphBuilder,
    name: String,
    op: &str,
    input: NodeId,
    index: usize,
) -> NodeBuilder<'b> {
    let ty = b.type_of(input);
    b.op(name, op, &[input], ty)
        .attr("name", format!("w{index}"))
        .attr("index", index)
        .output()
}

/// Pulls a weight of each type, computes their gradients one by one, and pushes each at once.
fn step(types: &[&str]) -> Graph {
    let mut b = GraphBuilder::new("step");
    let pulled = types.iter().enumerate().map(|(i, &ty)| {
        let weight = b.parameter(format!("w{i}"), ty).id();
        exchange(&mut b, format!("pull{i}"), "PullWeight", weight, i).id()
    });
    let pulled = pulled.collect_vec();
    let loss = b.op("loss", "forward", &pulled, "f32[]").time_us(1.0).id();
    for (i, &ty) in types.iter().enumerate().rev() {
        let grad = b
            .op(format!("grad{i}"), "backward", &[loss], ty)
            .time_us(1.0)
            .id();
        exchange(&mut b, format!("push{i}"), "PushWeight", grad, i);
    }
    b.finish().unwrap()
}

fn unlimited() -> Options {
    Options {
        memory_limit: Some(u64::MAX),
        ..Options::default()
    }
}

fn members(fused: &Fused) -> Vec<String> {
    let buckets = fused.plan.buckets.iter();
    buckets
        .map(|bucket| bucket.members.iter().map(|member| &member.name).join(" "))
        .collect()
}

#[test]
fn one_op_of_each_kind_carries_names_and_indices() {
    let types = ["f32[4,2]", "bf16[3]", "f32[]"];
    for strategy in [&Fewest as &dyn Strategy, &Auto] {
        let Fused { graph, .. } = fuse(&step(&types), strategy, &Options::default()).unwrap();
        let fused = graph
            .iter()
            .filter(|(_, node)| node.comm().is_some())
            .collect_vec();
        assert_eq!(
            fused.iter().map(|(_, node)| node.op_name()).collect_vec(),
            ["FusedPullWeight", "FusedPushWeight"]
        );
        for ((id, node), (prefix, order)) in fused
            .into_iter()
            .zip([("pull", [0, 1, 2]), ("push", [2, 1, 0])])
        {
            assert_eq!(
                node.attrs.get("names"),
                Some(&json!(order.map(|i| format!("w{i}"))))
            );
            assert_eq!(node.attrs.get("indices"), Some(&json!(order)));
            assert_eq!(
                node.ty,
                Type::tuple(order.map(|i| types[i].parse().unwrap()))
            );
            for (place, i) in (0..).zip(order) {
                let item = &graph[graph.find(&format!("{prefix}{i}")).unwrap()];
                assert_eq!(
                    (&item.op, &item.inputs[..]),
                    (&Op::TupleGetItem(place), &[id][..])
                );
            }
        }
    }
}

#[test]
fn only_a_link_to_the_servers_makes_auto_cut() {
    let graph = step(&["f32[4096]"; 3]);
    let mut options = unlimited();
    let link = Link::new("quick", Curve::linear(20e9, 0.01).unwrap());
    options.costs.link = link.clone();
    assert_eq!(fuse(&graph, &Auto, &options).unwrap().plan.buckets.len(), 2);
    options.costs.group_links = [(CostModel::SERVER.into(), link)].into();
    assert!(fuse(&graph, &Auto, &options).unwrap().plan.buckets.len() > 2);
}

#[test]
fn buckets_stay_under_a_cap() {
    let under = |cap| {
        let options = Options {
            max_bucket_bytes: Some(cap),
            ..unlimited()
        };
        members(&fuse(&step(&["f32[4]"; 3]), &Fewest, &options).unwrap())
    };
    assert_eq!(under(48), ["pull0 pull1 pull2", "push2 push1 push0"]);
    assert_eq!(under(47), ["pull0 pull1", "pull2", "push2 push1", "push0"]);
}

#[test]
fn a_dependency_an_ordering_edge_or_a_barrier_keeps_two_apart() {
    for (op, obstacle) in ["PullWeight", "PushWeight"]
        .into_iter()
        .cartesian_product(["data", "edge", "barrier"])
    {
        let mut b = GraphBuilder::new("apart");
        let [x, mut y] = ["x", "y"].map(|name| b.parameter(name, "f32[2]").id());
        let first = exchange(&mut b, "first".into(), op, x, 0).id();
        match obstacle {
            "data" => y = b.op("between", "ReLU", &[first], "f32[2]").id(),
            "edge" => y = b.op("between", "ReLU", &[y], "f32[2]").after(first).id(),
            _ => {
                _ = b
                    .op("between", "mutate", &[], Type::unit())
                    .effect(Effect::Barrier)
            }
        }
        exchange(&mut b, "second".into(), op, y, 1);
        let fused = fuse(&b.finish().unwrap(), &Fewest, &unlimited()).unwrap();
        assert_eq!(
            members(&fused),
            ["first", "second"],
            "{op} across {obstacle}"
        );
        let reason = if obstacle == "barrier" {
            Reason::Barrier
        } else {
            Reason::Dependency
        };
        assert_eq!(
            fused
                .plan
                .refusals
                .iter()
                .map(|refusal| refusal.reason)
                .collect_vec(),
            [reason]
        );
    }
}

#[test]
fn pulls_into_their_parameters_are_ordered_by_their_edges() {
    let mut b = GraphBuilder::new("in place");
    let x = b.input("x", "f32[2]").id();
    for name in ["w0", "w1", "w2"] {
        let weight = b.parameter(name, "f32[2]").id();
        let mut read = |when, after| {
            let sum = b.op(format!("{name}.{when}"), "Add", &[weight, x], "f32[2]");
            let sum = sum.time_us(5.0).after(after).output().id();
            let pull = b.op(
                format!("{name}.{when}.pull"),
                "PullWeight",
                &[weight],
                Type::unit(),
            );
            pull.attr("name", name).after(sum).id()
        };
        let pull = read("old", x);
        read("new", pull);
    }
    let graph = b.finish().unwrap();
    let expected = outputs(&graph, Executor::new(&graph, 2).unwrap(), 1).unwrap();
    assert_eq!(expected, [3.0, 4.0, 3.0, 13.0, 3.0, 103.0]);
    for strategy in [&Fewest as &dyn Strategy, &Auto] {
        let fused = fuse(&graph, strategy, &unlimited()).unwrap();
        assert!(fused.plan.buckets.len() < 6);
        let got = outputs(&fused.graph, Executor::fused(&fused, 2).unwrap(), 1);
        assert_eq!(got.unwrap(), expected);
    }
}

#[test]
fn the_checker_refuses_crossed_names_and_indices() {
    let graph = step(&["f32[4]"; 2]);
    let fused = fuse(&graph, &Fewest, &unlimited()).unwrap().graph;
    for (id, list) in iproduct!(["bucket.0", "bucket.1"], ["names", "indices"]) {
        let mut nodes = fused.nodes().to_vec();
        let attrs = &mut nodes[fused.find(id).unwrap().index()].attrs;
        let mut crossed = attrs.get(list).unwrap().clone();
        crossed.as_array_mut().unwrap().reverse();
        attrs.set(list, crossed);
        let broken = Graph::new(nodes, fused.header().clone()).unwrap();
        assert!(check(&graph, &broken).is_err(), "the {list} of {id}");
    }
}

#[cfg(feature = "cli")]
#[test]
fn the_command_fuses_pushes_and_pulls() {
    let folder = tempfile::tempdir().unwrap();
    let ops = |flags: &[&str]| {
        let out = folder.path().join("fused.json");
        let mut command = assert_cmd::Command::new(env!("CARGO_BIN_EXE_gradfuse"));
        command.args(["fuse", "fixtures/graphs/parameter-server.json"]);
        command.args(flags).arg("-o").arg(&out).assert().success();
        let graph = gradfuse::formats::read_graph(out).unwrap();
        let ops = graph.nodes().iter().filter(|node| node.comm().is_some());
        ops.map(|node| node.op_name()).join(" ")
    };
    assert_eq!(ops(&[]), "FusedPullWeight FusedPushWeight");
    assert_eq!(ops(&["--max-bucket-bytes", "4160"]), ops(&[]));
    assert_eq!(
        ops(&["--max-bucket-bytes", "4159"]),
        "PullWeight PullWeight PushWeight PushWeight"
    );
}

/// Pulls and pushes of three parameters in any order that the servers accept. Nothing but that
/// order says which update a pull sees. Each recipe is a kind of node, a parameter and an input.
fn traffic(recipes: &[(u8, usize, usize)]) -> Graph {
    let mut b = GraphBuilder::new("traffic");
    let stored = [0, 1, 2].map(|i| b.parameter(format!("w{i}"), "f32[2]").id());
    let (mut values, mut may_push) = (vec![b.input("x", "f32[2]").id()], [false; 3]);
    for (at, &(kind, i, input)) in recipes.iter().enumerate() {
        let (name, input) = (format!("n{at}"), values[input % values.len()]);
        let node = match kind {
            0 => b
                .op(name, "Add", &[input, values[0]], "f32[2]")
                .time_us(50.0)
                .output(),
            1 if may_push[i] => {
                may_push[i] = false;
                exchange(&mut b, name, "PushWeight", input, i)
            }
            _ => {
                may_push[i] = true;
                exchange(&mut b, name, "PullWeight", stored[i], i)
            }
        };
        values.push(node.id());
    }
    b.finish().unwrap()
}

fn outputs(graph: &Graph, mut executor: Executor, steps: usize) -> Result<Vec<f32>, Error> {
    let mut shard = Shard::new(2)?;
    for (name, start) in [("w0", 1.0), ("w1", 10.0), ("w2", 100.0)] {
        shard.add(
            name,
            Table::new(0..2, 1),
            vec![start; 2],
            Optimizer::Sgd(Sgd::new(0.3)),
        )?;
        (0..2).try_for_each(|rank| executor.set(rank, name, vec![0.0; 2]))?;
    }
    executor.add_server(shard);
    (0..2).try_for_each(|rank| executor.set(rank, "x", vec![1.0, 2.0 + rank as f32]))?;
    (0..steps).try_for_each(|_| executor.step())?;
    graph
        .outputs()
        .iter()
        .map(|&id| Ok(executor.get(1, &graph[id].name)?[1]))
        .collect()
}

proptest! {
    #![proptest_config(seeded(100))]

    #[test]
    fn every_pull_sees_the_pushes_that_it_saw_before(
        recipes in prop::collection::vec((0..3u8, 0..3usize, 0..99usize), 1..20),
        us_per_byte in 0.01..10.0,
    ) {
        let graph = traffic(&recipes);
        let expected = outputs(&graph, Executor::new(&graph, 2).unwrap(), 2).unwrap();
        let priced = Options { memory_limit: Some(u64::MAX), ..on_link(us_per_byte) };
        for (strategy, options) in [(&Fewest as &dyn Strategy, &priced), (&Auto, &priced), (&Auto, &unlimited())] {
            let fused = fuse(&graph, strategy, options).unwrap();
            let got = outputs(&fused.graph, Executor::fused(&fused, 2).unwrap(), 2);
            prop_assert_eq!(got.as_ref(), Ok(&expected), "{}: {:?}", strategy.name(), members(&fused));
        }
    }
}
