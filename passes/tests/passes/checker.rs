//! The checker, on rewrites written by hand and on rewrites broken at random.

use gradfuse_passes::ir::{Effect, Graph, Node, NodeId, Op};
use gradfuse_passes::partition::Fewest;
use gradfuse_passes::{check, fuse};
use proptest::prelude::*;
use proptest::sample::Index;

use crate::support::{Shown, any_graph, execute, graph, roomy, seeded};

const GIVEN: &str = "x = Input; y = Input; h: bf16[256] = Input";

/// Each case is `name: before => after`, then the message if the rewrite is wrong.
macro_rules! rewrites {
    ($($name:ident: $before:expr => $after:expr $(, $message:literal)?;)*) => {$(
        #[test]
        fn $name() {
            let [before, after] = [$before, $after].map(|text| graph(&format!("{GIVEN}; {text}")));
            assert_eq!(check(&before, &before), Ok(()));
            let verdict = check(&before, &after).map_err(|error| error.to_string());
            assert_eq!(verdict.err().as_deref(), None$(.or(Some($message)))?);
        }
    )*};
}

const TWO: &str = "a = AllReduce(x); b = AllReduce(y); u = f(a); return u, b";
const FUSED: &str =
    "t = AllReduce(x, y); a = TupleGetItem(t, 0); b = TupleGetItem(t, 1); u = f(a); return u, b";
const GATHERED_TWICE: &str =
    "a: f32[512] = AllGather(x); u = f(a); b: f32[512] = AllGather(x); v = f(b); return u, v";
const GATHERED_ONCE: &str = "a: f32[512] = AllGather(x); u = f(a); v = f(a); return u, v";
const PULLS: &str =
    r#"a = PullWeight(x) {name="x", index=0}; b = PullWeight(h) {name="h", index=1}; return a, b"#;

rewrites! {
    accepts_fusing: TWO => FUSED;
    accepts_splitting: FUSED => TWO;
    accepts_other_names_and_operand_order: TWO =>
        "t = AllReduce(y, x); p = TupleGetItem(t, 1); u = f(p); q = TupleGetItem(t, 0); return u, q";
    accepts_defaults_spelled_out: "a = AllReduce(x)" => r#"a = AllReduce(x) {reduce="sum", group="world", dim=0}"#;
    accepts_an_unused_member_without_an_item: "a = AllReduce(x); b = AllReduce(y)" => "t = AllReduce(x, y)";
    accepts_moved_compute: "u = f(x); r = g(x) random; v = f(y)" => "v = f(y); r = g(x) random; u = f(x)";
    accepts_a_gather_kept_for_its_repeat: GATHERED_TWICE => GATHERED_ONCE;
    accepts_an_item_behind_a_barrier: "a = AllReduce(x); b = AllReduce(y); m = f barrier; return a" =>
        "t = AllReduce(x, y); m = f barrier; a = TupleGetItem(t, 0); return a";
    accepts_edges_moved_to_the_bucket: "u = f; a = AllReduce(x) after(u); b = AllReduce(y); v = f after(b)" =>
        "u = f; t = AllReduce(x, y) after(u); b = TupleGetItem(t, 1); v = f after(b)";
    accepts_an_edge_on_an_item: "t = AllReduce(x, y); u = f; a = TupleGetItem(t, 0) after(u)" =>
        "u = f; a = AllReduce(x) after(u); b = AllReduce(y)";
    accepts_an_op_that_leaves_its_item_behind: "u = f; t = AllReduce(x, y); a = TupleGetItem(t, 0) after(u)" =>
        "t = AllReduce(x, y); u = f; a = TupleGetItem(t, 0) after(u)";
    accepts_pulls_of_mixed_dtypes: PULLS =>
        r#"t = PullWeight(h, x) {names=["h","x"], indices=[1,0]}; a = TupleGetItem(t, 1); b = TupleGetItem(t, 0); return a, b"#;
    accepts_mixed_dtypes_left_as_they_came: "t = AllReduce(x, h); u = f" => "u = f; t = AllReduce(x, h)";

    refuses_swapped_items: TWO => "t = AllReduce(x, y); a = TupleGetItem(t, 1); b = TupleGetItem(t, 0); u = f(a); return u, b",
        "`u` reads `a`, which does not hold what `a` held";
    refuses_reading_the_unreduced_value: TWO => "a = AllReduce(x); b = AllReduce(y); u = f(x); return u, b",
        "`u` reads `x`, which does not hold what `a` held";
    refuses_a_tuple_for_a_single_value: TWO => "t = AllReduce(x, y); u: f32[256] = f(t); return u, t",
        "`u` reads `t`, which does not hold what `a` held";
    refuses_a_regrouped_tuple_that_is_used_whole: "t = AllReduce(x, y); u = f(t)" => "t = AllReduce(y, x); u = f(t)",
        "`u` reads `t`, which does not hold what `t` held";
    refuses_a_dropped_collective: "a = AllReduce(x); b = AllReduce(y)" => "a = AllReduce(x)",
        "`b` was dropped: nothing does its work on `y`";
    refuses_reducing_twice: "a = AllReduce(x); return a" => "a = AllReduce(x); b = AllReduce(a); return b",
        "`b` communicates `a`, which the original does not";
    refuses_a_repeated_collective: GATHERED_ONCE => GATHERED_TWICE,
        "`b` communicates `x` more often than the original does";
    refuses_mixed_reductions: r#"a = AllReduce(x); b = AllReduce(y) {reduce="max"}"# => "t = AllReduce(x, y)",
        r#"`b` changed its `reduce` from "max" to "sum""#;
    refuses_mixed_groups: r#"a = AllReduce(x); b = AllReduce(y) {group=[0,1]}"# => "t = AllReduce(x, y)",
        r#"`b` changed its `group` from [0,1] to "world""#;
    refuses_mixed_keys: r#"a = AllReduce(x) {key="p"}; b = AllReduce(y)"# => r#"t = AllReduce(x, y) {key="p"}"#,
        r#"`b` changed its `key` from none to "p""#;
    refuses_rules_that_only_a_member_remembers: r#"a = AllReduce(x); b = AllReduce(y) {reduce="max"}"# =>
        r#"t = AllReduce(x, y) {members=[{},{"reduce":"max"}]}"#,
        r#"`b` changed its `reduce` from "max" to "sum""#;
    refuses_mixed_kinds: "a = AllReduce(x); b: f32[128] = ReduceScatter(y)" => "t = AllReduce(x, y)",
        "`b` changed its op from ReduceScatter to AllReduce";
    refuses_mixed_dtypes: "a = AllReduce(x); b = AllReduce(h)" => "t = AllReduce(x, h)",
        "`t` holds both f32 and bf16 in one buffer";
    refuses_another_shard_size: "a: f32[128] = ReduceScatter(x)" => "a: f32[64] = ReduceScatter(x)",
        "`a` changed its type from f32[128] to f32[64]";
    refuses_another_dim: "m: f32[2,2] = f; a = AllGather(m) {dim=1}" => "m: f32[2,2] = f; a = AllGather(m)",
        "`a` changed its `dim` from 1 to 0";

    refuses_a_dropped_op: "u = f(x)" => "", "`u` was dropped";
    refuses_an_added_op: "" => "u = f(x)", "`u` is not in the original graph";
    refuses_another_op: "u = f(x)" => "u = g(x)", "`u` changed its op from f to g";
    refuses_an_op_in_place_of_a_collective: "a = AllReduce(x)" => "a = f(x)", "`a` changed its op from AllReduce to f";
    refuses_a_faster_op: "u = f(x) 3us" => "u = f(x) 2us", "`u` changed its `time_us` from 3 to 2";
    refuses_a_new_view: "u = f(x)" => "u = f(x) view", "`u` changed its `view` from false to true";
    refuses_other_attrs: "u = f(x) {axis=1}" => "u = f(x)", r#"`u` changed its attrs from {"axis":1} to {}"#;
    refuses_a_lost_input: "u = f(x, y)" => "u = f(x)", "`u` changed its number of inputs from 2 to 1";
    refuses_another_item_of_an_op: "t: (f32[2], f32[2]) = f; u = TupleGetItem(t, 0)" => "t: (f32[2], f32[2]) = f; u = TupleGetItem(t, 1)",
        "`u` changed its op from TupleGetItem 0 to TupleGetItem 1";
    refuses_swapped_outputs: "return x, y" => "return y, x", "output 0 was `x`, and is now the different value `y`";
    refuses_a_lost_output: "return x, y" => "return x", "output 1 was `y`, and is now absent";
    refuses_a_lost_loss: "loss x" => "", "the loss was `x`, and is now absent";

    refuses_fusing_across_a_barrier: "a = AllReduce(x); m = send barrier; b = AllReduce(y)" => "m = send barrier; t = AllReduce(x, y)",
        "`a` moved across the barrier `m`";
    refuses_compute_across_a_barrier: "m = f barrier; n = f barrier; u = f(x)" => "m = f barrier; u = f(x); n = f barrier",
        "`u` moved across the barrier `n`";
    refuses_a_gather_kept_across_a_barrier: "a = AllGather(x); m = f barrier; b = AllGather(x); return b" =>
        "a = AllGather(x); m = f barrier; return a",
        "`b` was dropped: nothing does its work on `x`";
    refuses_reordered_effects: "r = f random; s = f random" => "s = f random; r = f random",
        "`s` no longer follows `r`, though both have effects";
    refuses_a_lost_effect: "r = f random" => "r = f", "`r` changed its effect from random to none";
    refuses_a_weakened_effect: "r = f barrier" => "r = f random", "`r` changed its effect from barrier to random";
    refuses_fusing_away_an_effect: "a = AllReduce(x) random; b = AllReduce(y)" => "t = AllReduce(x, y)",
        "`a` is now part of `t`, but a collective with an effect is never regrouped";
    refuses_fusing_into_an_effect: "a = AllReduce(x) random; b = AllReduce(y)" => "a = AllReduce(x, y) random",
        "`b` is now part of `a`, but a collective with an effect is never regrouped";

    refuses_a_broken_edge: "u = f; v = f after(u)" => "v = f; u = f",
        "`v` must follow `u`, but the `after` edge between them is gone";
    refuses_an_order_kept_without_its_edge: "u = f; v = f after(u)" => "u = f; v = f",
        "`v` must follow `u`, but the `after` edge between them is gone";
    refuses_fusing_along_an_edge: "a = AllReduce(x); b = AllReduce(y) after(a)" => "t = AllReduce(x, y)",
        "`b` must follow `a`, but the `after` edge between them is gone";
    refuses_an_edge_left_on_the_item: "u = f; a = AllReduce(x) after(u); b = AllReduce(y)" =>
        "t = AllReduce(x, y); u = f; a = TupleGetItem(t, 0) after(u)",
        "`a` must follow `u`, but the `after` edge between them is gone";
    refuses_an_edge_to_half_a_bucket: "t = AllReduce(x, y); u = f after(t)" => "a = AllReduce(x); b = AllReduce(y); u = f after(b)",
        "`u` must follow `t`, but the `after` edge between them is gone";
    refuses_an_edge_dropped_with_its_repeat: "a = AllGather(x); u = f; b = AllGather(x) after(u)" => "a = AllGather(x); u = f",
        "`b` must follow `u`, but the `after` edge between them is gone";

    refuses_names_that_changed_places: PULLS => r#"t = PullWeight(x, h) {names=["h","x"], indices=[0,1]}"#,
        r#"`a` changed its `name` from "x" to "h""#;
    refuses_indices_that_changed_places: PULLS => r#"t = PullWeight(x, h) {names=["x","h"], indices=[1,0]}"#,
        "`a` changed its `index` from 0 to 1";
    refuses_a_pull_before_its_push: r#"a = PushWeight(x) {name="w"}; b = PullWeight(y) {name="w"}"# =>
        r#"b = PullWeight(y) {name="w"}; a = PushWeight(x) {name="w"}"#,
        "`b` changed places with a push of the weight `w`";
    refuses_a_nameless_pull_before_its_push: "a = PushWeight(x); b = PullWeight(x)" => "b = PullWeight(x); a = PushWeight(x)",
        "`b` changed places with a push of the weight `x`";
    refuses_swapped_pushes: r#"a = PushWeight(x) {name="w"}; b = PushWeight(y) {name="w"}"# =>
        r#"b = PushWeight(y) {name="w"}; a = PushWeight(x) {name="w"}"#,
        "`b` changed places with a push of the weight `w`";
    refuses_one_pull_for_two: r#"a = PullWeight(x) {name="w"}; b = PullWeight(x) {name="w"}"# => r#"a = PullWeight(x) {name="w"}"#,
        "`a` was dropped: nothing does its work on `x`";
}

/// Makes one small change, which may or may not matter; none if the result is no valid graph.
fn damage(graph: Graph, how: u8, at: Index, other: Index) -> Option<Graph> {
    let (mut nodes, mut header) = graph.into_parts();
    let at = at.index(nodes.len());
    let earlier = NodeId::new(other.index(at.max(1)));
    let node: &mut Node = &mut nodes[at];
    match (how, &mut node.op) {
        (0, _) => *node.inputs.last_mut()? = earlier,
        (1, Op::TupleGetItem(index)) => *index ^= 1,
        (1, _) => node.inputs.reverse(),
        (2, Op::Comm(_)) => node.attrs.set("group", "others"),
        (2, _) => node.effect = Effect::None,
        _ => {
            // Moves the node up to `earlier`.
            nodes[earlier.index()..=at].rotate_right(1);
            let edges = nodes
                .iter_mut()
                .flat_map(|node| node.inputs.iter_mut().chain(&mut node.after));
            for id in edges.chain(&mut header.outputs).chain(&mut header.loss) {
                if (earlier.index()..=at).contains(&id.index()) {
                    *id = if id.index() == at {
                        earlier
                    } else {
                        NodeId::new(id.index() + 1)
                    };
                }
            }
        }
    }
    Graph::new(nodes, header).ok()
}

#[test]
fn damage_that_shows_when_the_step_runs_is_refused() {
    let harmful = std::cell::Cell::new(0);
    let damages = proptest::collection::vec(any::<(Index, Index)>(), 40);
    seeded(150, (any_graph(), damages), |(Shown(before), damages)| {
        let after = fuse(&before, &Fewest, &roomy())?.graph;
        let expected = execute(&before);
        let damaged = (0..5)
            .cycle()
            .zip(damages)
            .filter_map(|(how, (at, other))| damage(after.clone(), how, at, other));
        for damaged in damaged.filter(|damaged| execute(damaged) != expected) {
            harmful.set(harmful.get() + 1);
            prop_assert!(check(&before, &damaged).is_err(), "accepted {damaged}");
        }
        Ok(())
    });
    assert!(
        harmful.get() > 500,
        "only {} changes did harm",
        harmful.get()
    );
}
