//! The executor's ops, its errors, and random graphs before and after fusion.

use gradfuse::ir::{Effect, Graph, GraphBuilder, NodeId, Type};
use gradfuse::partition::{Auto, Ddp, Fewest};
use gradfuse::runtime::{Error, Executor};
use gradfuse::{Options, fuse};
use itertools::Itertools;
use proptest::prelude::*;
use serde_json::{Value, json};

use crate::{on_link, seeded};

/// A graph of one op, called `y`, on inputs called `x0`, `x1` and so on.
fn single(op: &str, inputs: &[&str], result: Option<&str>, attrs: Value) -> Graph {
    let mut b = GraphBuilder::new("single");
    let inputs = inputs
        .iter()
        .enumerate()
        .map(|(i, &ty)| b.input(format!("x{i}"), ty).id())
        .collect_vec();
    let node = b.op(
        "y",
        op,
        &inputs,
        result.map_or(Type::unit(), |ty| ty.parse().unwrap()),
    );
    attrs
        .as_object()
        .into_iter()
        .flatten()
        .fold(node, |node, (name, value)| node.attr(name, value.clone()));
    b.finish().unwrap()
}

#[test]
fn collectives_cut_and_join_along_their_dimension() {
    let run = |op, result, attrs| {
        let graph = single(op, &["f32[2,2]"], Some(result), attrs);
        let mut executor = Executor::new(&graph, 2).unwrap();
        executor.set(0, "x0", vec![1.0, 2.0, 3.0, 8.0]).unwrap();
        executor.set(1, "x0", vec![5.0, 6.0, 7.0, 4.0]).unwrap();
        executor.step().unwrap();
        executor.get(1, "y").unwrap().to_vec()
    };
    assert_eq!(
        run("AllGather", "f32[4,2]", json!({})),
        [1.0, 2.0, 3.0, 8.0, 5.0, 6.0, 7.0, 4.0]
    );
    assert_eq!(
        run("AllGather", "f32[2,4]", json!({"dim": 1})),
        [1.0, 2.0, 5.0, 6.0, 3.0, 8.0, 7.0, 4.0]
    );
    assert_eq!(run("ReduceScatter", "f32[1,2]", json!({})), [10.0, 12.0]);
    assert_eq!(
        run(
            "ReduceScatter",
            "f32[2,1]",
            json!({"dim": 1, "reduce": "mean"})
        ),
        [4.0, 6.0]
    );
    assert_eq!(
        run("AllReduce", "f32[2,2]", json!({"reduce": "max"})),
        [5.0, 6.0, 7.0, 8.0]
    );
    assert_eq!(
        run("AllReduce", "f32[2,2]", json!({"reduce": "min"})),
        [1.0, 2.0, 3.0, 4.0]
    );
    assert_eq!(
        run("AllReduce", "f32[2,2]", json!({"reduce": "prod"})),
        [5.0, 12.0, 21.0, 32.0]
    );
}

#[test]
fn gradients_agree_with_finite_differences() {
    let mut b = GraphBuilder::new("layer");
    let labels = b.input("labels", "s64[2]").id();
    let [x, w, bias] = [("x", "f32[2,4]"), ("w", "f32[4,3]"), ("bias", "f32[3]")]
        .map(|(name, ty)| b.input(name, ty).id());
    let h = b.op("h", "ReLU", &[x], "f32[2,4]").id();
    let product = b.op("product", "MatMul", &[h, w], "f32[2,3]").id();
    let logits = b.op("logits", "BiasAdd", &[product, bias], "f32[2,3]").id();
    b.op("loss", "SoftmaxCrossEntropy", &[logits, labels], "f32[]");
    let dy = b
        .op(
            "dy",
            "SoftmaxCrossEntropyGrad",
            &[logits, labels],
            "f32[2,3]",
        )
        .id();
    b.op("dbias", "BiasAddGrad", &[dy], "f32[3]");
    b.op("dw", "MatMul", &[h, dy], "f32[4,3]")
        .attr("transpose_a", true);
    let dh = b
        .op("dh", "MatMul", &[dy, w], "f32[2,4]")
        .attr("transpose_b", true)
        .id();
    b.op("dx", "ReluGrad", &[dh, x], "f32[2,4]");
    let graph = b.finish().unwrap();

    let inputs = [("x", 8), ("w", 12), ("bias", 3)];
    let run = |nudged: (&str, usize), by: f32, result: &str| {
        let mut executor = Executor::new(&graph, 1).unwrap();
        executor.set(0, "labels", vec![2, 0]).unwrap();
        for (name, length) in inputs {
            let values = (0..length)
                .map(|i| (1.0 + i as f32).sin() + if nudged == (name, i) { by } else { 0.0 });
            executor.set(0, name, values.collect_vec()).unwrap();
        }
        executor.step().unwrap();
        executor.get(0, result).unwrap().to_vec()
    };
    for element in inputs
        .into_iter()
        .flat_map(|(name, length)| (0..length).map(move |i| (name, i)))
    {
        let slope = (run(element, 0.01, "loss")[0] - run(element, -0.01, "loss")[0]) / 0.02;
        let gradient = run(element, 0.0, &format!("d{}", element.0))[element.1];
        assert!(
            (slope - gradient).abs() < 1e-3,
            "{element:?}: {slope} against {gradient}"
        );
    }
}

#[test]
fn a_sparse_optimizer_node_updates_its_inputs_in_place() {
    let inputs = ["f32[2,1]", "f32[2,1]", "f32[2,1]", "f32[1,1]", "s64[1]"];
    let graph = single("FTRL", &inputs, None, json!({"lr": 1.0}));
    let mut executor = Executor::new(&graph, 1).unwrap();
    for (name, values) in [
        ("x0", vec![0.0; 2]),
        ("x1", vec![9.0; 2]),
        ("x2", vec![0.0; 2]),
        ("x3", vec![4.0]),
    ] {
        executor.set(0, name, values).unwrap();
    }
    executor.set(0, "x4", vec![2]).unwrap();
    assert!(matches!(
        executor.step().unwrap_err().cause(),
        Error::Rows(_)
    ));
    executor.set(0, "x4", vec![1]).unwrap();
    executor.step().unwrap();
    assert_eq!(
        ["x0", "x1", "x2"].map(|name| executor.get(0, name).unwrap()),
        [[0.0, -0.8], [9.0, 25.0], [0.0, 4.0]]
    );
}

#[test]
fn what_cannot_run_is_refused_before_the_first_step() {
    let (v, m) = ("f32[2]", "f32[2,3]");
    for (op, inputs, result, attrs, cause) in [
        (
            "aten.conv2d",
            &[v][..],
            Some(v),
            json!({}),
            "cannot run \"aten.conv2d\"",
        ),
        (
            "MatMul",
            &[m, m],
            Some(m),
            json!({}),
            "cannot make f32[2,3] from (f32[2,3], f32[2,3])",
        ),
        (
            "ReLU",
            &["bf16[2]"],
            Some(v),
            json!({}),
            "bf16[2] is not a tensor of f32",
        ),
        ("Constant", &[], Some(v), json!({}), "attribute `value`"),
        ("Mirror", &[v], Some(m), json!({}), "type of its input"),
        (
            "AllReduce",
            &[v],
            Some(v),
            json!({"reduce": "xor"}),
            "cannot reduce by \"xor\"",
        ),
        ("PushWeight", &[v], None, json!({}), "attribute `name`"),
        (
            "SGD",
            &[v],
            None,
            json!({}),
            "the inputs weight, grad, lr, accum, momentum, stat",
        ),
        (
            "Momentum",
            &[v, m, v, v, v],
            None,
            json!({}),
            "its accum is f32[2,3]",
        ),
    ] {
        let error = Executor::new(&single(op, inputs, result, attrs), 2)
            .unwrap_err()
            .to_string();
        assert!(
            error.starts_with("node \"y\": ") && error.contains(cause),
            "{error}"
        );
    }
}

#[test]
fn a_step_says_what_it_lacks() {
    for (op, result, attrs, cause) in [
        (
            "AllGather",
            "f32[6]",
            json!({}),
            "its types are for 3 ranks, but its group has 2",
        ),
        (
            "AllReduce",
            "f32[2]",
            json!({"group": "pairs"}),
            "its group \"pairs\" has not been defined",
        ),
        (
            "PullWeight",
            "f32[2]",
            json!({"name": "w"}),
            "\"w\" has 2 values, but the servers hold 0 in order",
        ),
    ] {
        let graph = single(op, &["f32[2]"], Some(result), attrs);
        let mut executor = Executor::new(&graph, 2).unwrap();
        executor.set(0, "x0", vec![0.0; 2]).unwrap();
        assert_eq!(
            executor.step().unwrap_err().to_string(),
            "node \"x0\": it has not been set on rank 1"
        );
        assert!(
            executor.set(1, "x0", vec![0.0; 3]).is_err()
                && executor.set(1, "x0", vec![0; 2]).is_err()
        );
        assert!(
            executor.set(2, "x0", vec![0.0; 2]).is_err()
                && executor.define_group("pairs", vec![vec![0, 0]]).is_err()
        );
        executor.set(1, "x0", vec![0.0; 2]).unwrap();
        assert_eq!(
            executor.step().unwrap_err().to_string(),
            format!("node \"y\": {cause}")
        );
    }
}

/// Chained collectives of every kind, reduction, group and dimension, among in-place updates.
/// Each recipe is a kind of node, two earlier values to read, and a variation.
fn tangle(recipes: &[(u8, usize, usize, usize)]) -> Graph {
    const WHOLE: &str = "f32[4,4]";
    let mut b = GraphBuilder::new("tangle");
    let given = ["a", "b", "accum"].map(|name| b.parameter(name, WHOLE).id());
    let rate = b
        .op("rate", "Constant", &[], "f32[]")
        .attr("value", 0.5)
        .id();
    let mut values: Vec<NodeId> = given[..2].into();
    for (at, &(kind, x, y, variation)) in recipes.iter().enumerate() {
        let (name, x, y) = (
            format!("n{at}"),
            values[x % values.len()],
            values[y % values.len()],
        );
        let (group, dim) = (["world", "pairs"][variation / 2 % 2], variation % 2);
        let node = match kind {
            0..3 => b
                .op(name, "Add", &[x, y], WHOLE)
                .time_us(1.0 + 30.0 * variation as f64),
            3..7 => b
                .all_reduce(name, x)
                .attr("group", group)
                .attr("reduce", ["mean", "max"][dim]),
            7 => b.all_reduce(name, x).after(y),
            8..11 => {
                let shard = ["f32[1,4]", "f32[4,1]", "f32[2,4]", "f32[4,2]"][variation];
                let shard = b.op(format!("{name}.shard"), "ReduceScatter", &[x], shard);
                let shard = shard.attr("group", group).attr("dim", dim).id();
                b.op(name, "AllGather", &[shard], WHOLE)
                    .attr("group", group)
                    .attr("dim", dim)
            }
            _ => {
                let grad = b.op(format!("{name}.grad"), "ReLU", &[x], WHOLE).id();
                b.op(
                    name,
                    "Momentum",
                    &[given[0], given[2], rate, grad, rate],
                    Type::unit(),
                )
                .effect(Effect::Barrier);
                continue;
            }
        };
        values.push(node.output().id());
    }
    b.finish().unwrap()
}

/// The bits of every output on each of four ranks, after two steps.
fn outputs(graph: &Graph, mut executor: Executor) -> Vec<u32> {
    executor
        .define_group("pairs", vec![vec![0, 2], vec![3, 1]])
        .unwrap();
    for (seed, (rank, name)) in (0..4).cartesian_product(["a", "b", "accum"]).enumerate() {
        executor
            .set(
                rank,
                name,
                (0..16)
                    .map(|i| ((16 * seed + i) as f32).sin())
                    .collect_vec(),
            )
            .unwrap();
    }
    executor.step().and_then(|()| executor.step()).unwrap();
    let results = (0..4).cartesian_product(graph.outputs());
    results
        .flat_map(|(rank, &id)| executor.get(rank, &graph[id].name).unwrap())
        .map(|value| value.to_bits())
        .collect()
}

proptest! {
    #![proptest_config(seeded(60))]

    #[test]
    fn fusing_a_random_graph_changes_no_bit(
        recipes in prop::collection::vec((0..12u8, 0..99usize, 0..99usize, 0..4usize), 1..30),
        limited: bool,
        us_per_byte in 0.01..2.0,
    ) {
        let graph = tangle(&recipes);
        let expected = outputs(&graph, Executor::new(&graph, 4).unwrap());
        let memory_limit = (!limited).then_some(u64::MAX);
        let options = Options { memory_limit, alignment: 128, ..on_link(us_per_byte) };
        for strategy in [&Auto as &dyn gradfuse::Strategy, &Fewest, &Ddp::with_cap(128)] {
            let fused = fuse(&graph, strategy, &options).unwrap();
            let got = outputs(&fused.graph, Executor::fused(&fused, 4).unwrap());
            prop_assert!(got == expected, "{} changed the outputs", strategy.name());
        }
    }
}
