//! The builder, the verifier, fingerprints and printing.

use gradfuse_passes::Options;
use gradfuse_passes::analysis::AllreduceGraph;
use gradfuse_passes::ir::{Effect, Graph, GraphBuilder, NodeId};
use gradfuse_passes::print::Dot;
use proptest::prelude::*;

use crate::support::{Shown, any_graph, graph, seeded};

/// Each case adds to a graph that has the input `x: f32[10]`, then gives the message.
macro_rules! refused {
    ($($name:ident: |$b:ident, $x:pat_param| $add:expr => $message:literal;)*) => {$(
        #[test]
        fn $name() {
            let mut $b = GraphBuilder::new("faulty");
            let $x = $b.input("x", "f32[10]").id();
            $add;
            assert_eq!($b.finish().unwrap_err().to_string(), $message);
        }
    )*};
}

refused! {
    refuses_an_empty_name: |b, _| b.input("", "f32[]") => "node ``: its name is empty";
    refuses_a_repeated_name: |b, x| b.all_reduce("x", x) => "node `x`: the name is used twice";
    refuses_an_unknown_input: |b, _| b.all_reduce("a", NodeId::new(7)) => "node `a`: there is no node number 7";
    refuses_an_unknown_output: |b, _| b.output(NodeId::new(7)) => "outputs or loss: there is no node number 7";
    refuses_a_cycle: |b, x| {
        let u = b.op("u", "f", &[x], "f32[]").after(NodeId::new(2)).id();
        b.op("v", "f", &[u], "f32[]")
    } => "node `u`: it needs `v`, which does not stand before it";
    refuses_a_parameter_with_inputs: |b, x| b.op("w", "Parameter", &[x], "f32[]") => "node `w`: it takes no inputs, but has 1";
    refuses_a_view_of_nothing: |b, _| b.op("v", "f", &[], "f32[]").view() => "node `v`: it takes an input, being a view, but has 0";
    refuses_operands_without_results: |b, x| b.op("a", "AllReduce", &[x, x], "f32[10]") =>
        "node `a`: it takes one input for each result in its type, but has 2";
    refuses_a_reduction_of_another_type: |b, x| b.op("a", "AllReduce", &[x], "f16[10]") =>
        "node `a`: its type f16[10] does not fit its input's type f32[10]";
    refuses_shards_that_do_not_divide: |b, x| b.op("a", "ReduceScatter", &[x], "f32[3]") =>
        "node `a`: its type f32[3] does not fit its input's type f32[10]";
    refuses_a_gather_along_no_dimension: |b, x| b.op("a", "AllGather", &[x], "f32[20]").attr("dim", 1) =>
        "node `a`: its type f32[20] does not fit its input's type f32[10]";
    refuses_a_negative_dim: |b, x| b.op("a", "AllGather", &[x], "f32[20]").attr("dim", -1) =>
        "node `a`: attribute `dim` must be a whole number, 0 or more";
    refuses_an_item_of_a_tensor: |b, x| b.get_item("i", x, 0) => "node `i`: index 0 is out of range for its input of type f32[10]";
    refuses_a_negative_time: |b, _| b.op("u", "f", &[], "f32[]").time_us(-1.0) =>
        "node `u`: time_us is -1, but must lie between 0 and 1e15";
    refuses_a_time_that_is_no_number: |b, _| b.op("u", "f", &[], "f32[]").time_us(f64::NAN) =>
        "node `u`: time_us is NaN, but must lie between 0 and 1e15";
    refuses_an_unknown_dtype: |b, _| b.input("y", "float[2]") =>
        "node `y`: unknown dtype `float`; use XLA's names, such as f32, bf16, s64 or pred";
    refuses_sizes_whose_sum_could_overflow: |b, _| b.input("y", "u8[1073741824,1073741824]") =>
        "node `y`: its size takes the graph's tensors past 2^59 bytes, where sums would overflow";
}

#[test]
fn the_builder_sets_every_field() {
    let mut b = GraphBuilder::new("");
    let w = b.parameter("w", "f32[256]").id();
    let x = b.input("x", "f32[256]").id();
    let v = b.op("v", "reshape", &[x], "f32[16,16]").view().id();
    let u = b.op("u", "f", &[w, w], "f32[256]").time_us(2.0);
    let u = u.effect(Effect::Random).after(v).loss().id();
    b.all_reduce("a", u)
        .attr("group", 1)
        .attr("group", 2)
        .output();
    let built = b.finish().unwrap();

    let written = "w = Parameter; x = Input; v: f32[16,16] = reshape(x) view
        u = f(w, w) 2us random after(v); a = AllReduce(u) {group=2}; loss u; return a";
    assert_eq!(built, graph(written));
    assert_eq!((built.users(w), built.users(v)), (&[u, u][..], &[][..]));
    assert!(built.parameters().map(NodeId::from).eq([w]));
    assert_eq!((built.find("u"), built.find("U")), (Some(u), None));
}

#[test]
fn a_fingerprint_follows_the_structure_and_not_the_times() {
    const STEP: &str =
        "x = Input; y = Input; u = f(x) 1us; a = AllReduce(u) {dim=0, key=1}; return a";
    let changed = |from, to| graph(&STEP.replace(from, to)).fingerprint();
    let original = graph(STEP).fingerprint();
    assert_eq!(changed("1us", "2us"), original);
    assert_eq!(changed("dim=0, key=1", "key=1, dim=0"), original);
    let changes = [
        ("f(x)", "g(x)"),
        ("f(x)", "f(y)"),
        ("y =", "z ="),
        ("y =", "y: f16[256] ="),
        ("1us", "view"),
        ("1us", "barrier"),
        ("1us", "after(y)"),
        ("key=1", "key=2"),
        ("return a", "return u"),
    ];
    for (from, to) in changes {
        assert_ne!(changed(from, to), original, "{to}");
    }
}

#[test]
fn the_text_dump_leaves_nothing_out() {
    seeded(100, any_graph(), |Shown(original)| {
        let read = graph(&original.to_string());
        prop_assert_eq!(read.nodes(), original.nodes());
        prop_assert_eq!(
            (read.outputs(), read.loss()),
            (original.outputs(), original.loss())
        );
        Ok(())
    });
}

#[test]
fn names_stay_text_when_printed() {
    let named = |name: &str| -> Graph {
        let mut b = GraphBuilder::new(name);
        let w = b.parameter(name, "f32[]").attr(name, name).id();
        b.op(format!("{name}2"), name, &[w], "f32[]").loss();
        b.finish().unwrap()
    };
    let printed = |graph: &Graph| {
        let depths = AllreduceGraph::build(graph, &Options::default());
        format!("{graph}{}{depths}{}", Dot(graph), depths.dot())
    };
    let odd = named("a\"]\n\u{1b}[2J\u{9b}&lt;\\N");
    let text = printed(&odd);
    assert_eq!(text.lines().count(), printed(&named("a")).lines().count());
    assert!(text.chars().all(|c| c == '\n' || !c.is_control()));
    let label = r#"label="\"a\\\"]\\n\\u{1b}[2J\\u{9b}&amp;lt;\\\\N\"""#;
    assert!(Dot(&odd).to_string().contains(label), "{text}");
}
