//! The AllreduceGraph's interface. The fixtures hold its depths for MindSpore's networks.

use gradfuse_passes::Options;
use gradfuse_passes::analysis::{AllreduceGraph, AllreduceId, EdgeError, Measure};
use gradfuse_passes::ir::{Graph, NodeId};
use gradfuse_passes::partition::Fewest;
use itertools::Itertools;
use proptest::prelude::*;

use crate::support::{Shown, graph, roomy, seeded, training_step};

/// `shared` lies at depths 1 and 7, `left` and `right` at 3, `big` at 7.
const DIAMOND: &str = "
    x = Input; shared = Parameter; left = Parameter; right = Parameter; big: f32[1024] = Parameter
    stem = f(x, shared, big) 4us
    l = f(stem, left) 2us; r = f(stem, right) 2us
    out = f(l, r, shared) 1us
    loss out";

fn timed(graph: &Graph) -> AllreduceGraph<'_> {
    AllreduceGraph::build(graph, &Options::default()).measured_by(Measure::Time)
}

fn id(graph: &Graph, name: &str) -> NodeId {
    graph.find(name).unwrap()
}

fn names(graph: &Graph, ids: impl IntoIterator<Item = NodeId>) -> String {
    ids.into_iter().map(|id| &graph[id].name).join(" ")
}

fn depth_of(allreduces: &AllreduceGraph, op: &str) -> f64 {
    allreduces.depth(allreduces.node_of(id(allreduces.graph(), op)).unwrap())
}

#[test]
fn nodes_are_sorted_from_the_deepest_to_the_head() {
    let graph = graph(DIAMOND);
    let allreduces = timed(&graph);
    let sorted = allreduces.sorted();
    let depths = sorted.iter().map(|&node| allreduces.depth(node));
    assert_eq!(depths.collect_vec(), [7.0, 3.0, 3.0, 1.0, 0.0]);
    assert_eq!(allreduces.max_depth(), 7.0);
    assert_eq!(sorted.last(), Some(&allreduces.head()));
    let ops = sorted.iter().filter_map(|&node| allreduces.node(node).op());
    assert_eq!(names(&graph, ops), "stem l r out");
    assert!(allreduces.contains(id(&graph, "l")) && !allreduces.contains(id(&graph, "left")));
}

#[test]
fn a_cost_range_leaves_out_its_start_and_holds_its_end() {
    let graph = graph(DIAMOND);
    let within = |from, to| names(&graph, timed(&graph).parameters_by_cost(from, to));
    assert_eq!(within(1.0, 3.0), "left right");
    assert_eq!(within(3.0, 6.9), "");
    assert_eq!(within(0.0, 7.0), "shared big left right");
    assert_eq!(within(7.0, 0.0), "");
}

#[test]
fn a_size_budget_takes_whole_depths_until_it_is_filled() {
    let graph = graph(DIAMOND);
    let mut allreduces = timed(&graph);
    allreduces.remove_extra_parameters();
    let take = |below, budget| {
        let (parameters, reached) = allreduces.parameters_by_size(below, budget);
        (names(&graph, parameters), reached)
    };
    assert_eq!(take(f64::INFINITY, 5120.0), ("shared big".into(), 7.0));
    assert_eq!(take(8.0, 5121.0), ("shared big left right".into(), 3.0));
    assert_eq!(take(7.0, -1.0), ("left right".into(), 3.0));
    assert_eq!(take(7.0, 1e9), ("left right".into(), 0.0));
    assert_eq!(take(3.0, 1.0), (String::new(), 0.0));
}

#[test]
fn a_shared_parameter_can_be_kept_at_its_deepest_use_alone() {
    let graph = graph(DIAMOND);
    let mut allreduces = timed(&graph);
    assert_eq!(
        names(&graph, allreduces.parameters_by_cost(0.0, 1.0)),
        "shared"
    );
    allreduces.remove_extra_parameters();
    assert_eq!(allreduces.parameters_by_cost(0.0, 1.0), []);
    assert_eq!(
        names(&graph, allreduces.parameters_by_cost(3.0, 7.0)),
        "shared big"
    );
}

#[test]
fn nodes_and_edges_can_be_added_by_hand() {
    let graph = graph(DIAMOND);
    let mut allreduces = AllreduceGraph::empty(&graph, &Options::default());
    let head = allreduces.head();
    assert_eq!(
        (allreduces.sorted(), allreduces.max_depth()),
        (&[head][..], 0.0)
    );

    let [l, r, again] = [("l", "left"), ("r", "right"), ("l", "left")]
        .map(|(op, parameter)| allreduces.add_node(id(&graph, op), id(&graph, parameter)));
    assert_eq!((again, allreduces.node(l).parameters().len()), (l, 1));
    allreduces.add_edge(l, r, 5.0).unwrap();
    assert_eq!(allreduces.depth(r), 0.0, "the head does not reach it yet");
    for (from, to, distance) in [(head, l, 2.0), (head, r, 3.0), (l, r, 4.0)] {
        allreduces.add_edge(from, to, distance).unwrap();
    }
    assert_eq!(allreduces.depth(r), 7.0);

    let stranger = AllreduceId::new(9);
    let refused = [
        (l, stranger, 1.0, EdgeError::UnknownNode(stranger)),
        (l, r, -1.0, EdgeError::BadDistance(-1.0)),
        (r, l, 1.0, EdgeError::Cycle),
        (l, l, 1.0, EdgeError::Cycle),
        (r, head, 1.0, EdgeError::Cycle),
    ];
    for (from, to, distance, error) in refused {
        assert_eq!(allreduces.add_edge(from, to, distance), Err(error));
    }
    assert_eq!(allreduces.edges().len(), 3);
}

#[test]
fn views_items_and_mirrors_cost_nothing() {
    let graph = graph(
        "x = Input; w = Parameter; m = Mirror(w) 9us; t = transpose(m) 9us view
        pair: (f32[256], f32[8]) = f(x, t) 1us; item = TupleGetItem(pair, 0)
        flat = reshape(item) 9us view; out = f(flat) 2us; loss out",
    );
    assert_eq!(depth_of(&timed(&graph), "pair"), 3.0);
    let by_bytes = AllreduceGraph::build(&graph, &Options::default());
    assert_eq!(depth_of(&by_bytes, "pair"), 3072.0);
}

#[test]
fn a_reduction_belongs_to_the_parameter_that_it_names() {
    let graph = graph(
        r#"w = Parameter; frozen = Parameter; h = f(frozen); out = f(h, w); loss out
        dw: bf16[256] = df(out); sum = AllReduce(dw) {parameter="w"}; stat = AllReduce(out)"#,
    );
    let allreduces = timed(&graph);
    let transfers = allreduces.transfers().iter();
    let owners = transfers.map(|(transfer, _)| allreduces.parameter_of(transfer));
    assert_eq!(owners.collect_vec(), [Some(id(&graph, "w")), None]);
    assert_eq!(allreduces.size_of(id(&graph, "w")), 512);
    assert!(!allreduces.contains(id(&graph, "h")));
}

/// MindSpore gives up at 50 such ops in a row, and its time can double with each residual block.
#[test]
fn long_runs_of_residual_blocks_take_linear_work() {
    const BLOCKS: usize = 5000;
    let blocks =
        (1..=BLOCKS).map(|at| format!("y{at} = f(h{0}) 1us; h{at} = add(h{0}, y{at}) 1us", at - 1));
    let blocks = blocks.format("; ");
    let graph = graph(&format!(
        "w = Parameter; h0 = f(w) 1us; {blocks}; loss h{BLOCKS}"
    ));
    let allreduces = timed(&graph);
    assert_eq!(allreduces.max_depth(), (2 * BLOCKS + 1) as f64);
    assert_eq!(allreduces.edges().len(), 1);
}

#[test]
fn depths_are_the_longest_paths_from_the_loss_fused_or_not() {
    seeded(100, training_step(8).prop_map(Shown), |Shown(graph)| {
        let loss = graph.loss().unwrap();
        let mut longest = vec![f64::NEG_INFINITY; graph.len()];
        for (id, node) in graph.iter().rev() {
            let users = graph.users(id).iter().map(|user| longest[user.index()]);
            let start = if id == loss { 0.0 } else { f64::NEG_INFINITY };
            longest[id.index()] = users.fold(start, f64::max) + node.time_us.unwrap_or(0.0);
        }
        let fused = gradfuse_passes::fuse(&graph, &Fewest, &roomy())?.graph;
        let (before, after) = (timed(&graph), timed(&fused));
        for (id, node) in graph.iter().filter(|(_, node)| node.name.starts_with('y')) {
            prop_assert_eq!(depth_of(&before, &node.name), longest[id.index()]);
            prop_assert_eq!(depth_of(&after, &node.name), longest[id.index()]);
        }
        Ok(())
    });
}
