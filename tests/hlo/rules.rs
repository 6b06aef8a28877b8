//! Each rule for merging: two collectives that differ in one thing.

use crate::{buckets, entry, fixture, fuse, module};

/// Whether `x` and `y` merge. If not, the module must come back as it was.
#[track_caller]
fn merge(text: &str) -> bool {
    let fused = fuse(text);
    let merged = buckets(&fused).contains("x y");
    assert_eq!(merged, fused.text != text, "{}", fused.text);
    merged
}

#[track_caller]
fn sums_merge(x: &str, y: &str) -> bool {
    merge(&entry(&format!(
        "x = f32[8] all-reduce(a), to_apply=add{x}\ny = f32[8] all-reduce(b), to_apply=add{y}"
    )))
}

#[track_caller]
fn assert_left_alone(instructions: &str, because: &str) {
    let text = entry(instructions);
    let fused = fuse(&text);
    assert_eq!(fused.text, text);
    assert!(
        fused.notes.iter().any(|note| note.contains(because)),
        "{:?}",
        fused.notes
    );
}

#[test]
fn both_have_a_channel_or_neither() {
    assert!(sums_merge("", ""));
    assert!(sums_merge(", channel_id=1", ", channel_id=2"));
    assert!(sums_merge(", channel_id=1", ", channel_id=1"));
    assert!(!sums_merge(", channel_id=1", ""));
}

#[test]
fn global_device_ids_must_agree() {
    let channel = ", channel_id=1, replica_groups={{0,1}}";
    assert!(!sums_merge(
        channel,
        &format!("{channel}, use_global_device_ids=true")
    ));
    assert!(sums_merge(
        channel,
        &format!("{channel}, use_global_device_ids=false")
    ));
}

#[test]
fn replica_groups_are_compared_by_meaning() {
    let classes: [&[&str]; 5] = [
        &[
            "{{0,1},{2,3}}",
            "{ {2, 3}, {0, 1} }",
            "[2,2]<=[4]",
            "mesh['a'=2,'b'=2] {'b'}",
            "mesh['a'=4] {'a':(2)2}",
        ],
        &[
            "{{0,2},{1,3}}",
            "[2,2]<=[2,2]T(1,0)",
            "mesh['a'=2,'b'=2] {'a'}",
            "mesh['a'=4] {'a':(1)2}",
            "mesh['a'=2,'b'=2], device_ids=(0,2,1,3) {'b'}",
            "mesh['a'=2,'b'=2], device_ids=([2,2]T(1,0)) {'b'}",
        ],
        &["{{0,2,1,3}}", "mesh['a'=2,'b'=2] {'b','a'}"],
        &[
            "{{0,1,2,3}}",
            "[1,4]<=[4]",
            "mesh['data'=4] {'data'}",
            "mesh['x'=4,'y'=1] {'x'}",
            "mesh['a'=2,'b'=2] {'a','b'}",
        ],
        &["[2,4096]<=[8192]", "mesh['a'=2,'b'=4096] {'b'}"],
    ];
    let spellings = || {
        classes
            .iter()
            .enumerate()
            .flat_map(|(class, spellings)| spellings.iter().map(move |spelling| (class, spelling)))
    };
    for (one_class, one) in spellings() {
        for (other_class, other) in spellings() {
            let [x, y] =
                [one, other].map(|groups| format!(", replica_groups={groups}, channel_id=1"));
            assert_eq!(
                sums_merge(&x, &y),
                one_class == other_class,
                "{one} and {other}"
            );
        }
    }
}

#[test]
fn no_groups_are_all_replicas() {
    let pair = "x = f32[8] all-reduce(a), to_apply=add\ny = f32[8] all-reduce(b), replica_groups={{0,1}}, to_apply=add";
    assert!(merge(&module(", replica_count=2", "", pair)));
    assert!(!merge(&module(", replica_count=4", "", pair)));
    assert!(!merge(&module("", "", pair)));
    assert!(sums_merge("", ", replica_groups={}"));
}

#[test]
fn reducers_are_compared_by_what_they_compute() {
    let merges = |one: &str, other: &str| {
        let reducer = |name, body| {
            format!("{name} {{\n p = f32[] parameter(0)\n q = f32[] parameter(1)\n {body}\n}}\n")
        };
        let pair =
            "x = f32[8] all-reduce(a), to_apply=one\ny = f32[8] all-reduce(b), to_apply=other";
        merge(&module(
            "",
            &(reducer("one", one) + &reducer("other", other)),
            pair,
        ))
    };
    let sum = "ROOT r = f32[] add(p, q)";
    let rounded = "s = f32[] add(p, q)\n h = bf16[] convert(s)\n ROOT r = f32[] convert(h)";
    assert!(merges(
        sum,
        "dead = f32[] negate(p)\n ROOT other = f32[] add(q, p), metadata={op_name=\"+\"}"
    ));
    assert!(merges(
        sum,
        "c = f32[] convert(p)\n ROOT r = f32[] add(c, q)"
    ));
    assert!(merges(
        rounded,
        "t = f32[] add(q, p)\n u = bf16[] convert(t)\n ROOT v = f32[] convert(u)"
    ));
    assert!(!merges(sum, rounded));
    assert!(!merges(sum, "ROOT r = f32[] maximum(p, q)"));
    assert!(!merges(sum, "ROOT r = f32[] add(p, p)"));
    assert!(!merges(
        "ROOT r = f32[] subtract(p, q)",
        "ROOT r = f32[] subtract(q, p)"
    ));
}

#[test]
fn element_types_must_agree() {
    for other in ["s32", "f16"] {
        assert!(!merge(&entry(&format!(
            "c = {other}[8] convert(b)\nx = f32[8] all-reduce(a), to_apply=add\ny = {other}[8] all-reduce(c), to_apply=add"
        ))));
    }
    let mixed = "c = f16[8] convert(b)\nx = (f32[32], f16[32]) all-gather(a, c), dimensions={0}\ny = f32[32] get-tuple-element(x), index=0";
    assert_left_alone(mixed, "differ in element type");
}

#[test]
fn kinds_must_agree() {
    assert!(!merge(&entry(
        "x = f32[8] all-reduce(a), to_apply=add\ny = f32[2] reduce-scatter(b), dimensions={0}, to_apply=add"
    )));
}

#[test]
fn each_result_keeps_the_layout_of_its_operand() {
    let operands =
        "c = f32[2,4]{0,1} reshape(a)\nd = f32[2,4]{1,0} reshape(b)\ny0 = f32[2,4]{1,0} copy(d)";
    let pair = |layout| {
        format!(
            "{operands}\nx = f32[2,4]{layout} all-reduce(c), to_apply=add\ny = f32[2,4]{{1,0}} all-reduce(d), to_apply=add"
        )
    };
    assert!(
        fuse(&entry(&pair("{0,1}")))
            .text
            .contains("(f32[2,4]{0,1}, f32[2,4]{1,0}) all-reduce(c, d)")
    );
    assert_left_alone(&pair("{1,0}"), "not laid out like its operand");
    assert_left_alone(&pair("{0,1:S(1)}"), "not laid out like its operand");
}

#[test]
fn a_constrained_layout_is_left_alone() {
    let pair = "x = f32[8] all-reduce(a), constrain_layout=true, to_apply=add\ny = f32[8] all-reduce(b), constrain_layout=true, to_apply=add";
    assert_left_alone(pair, "layout is constrained");
}

#[test]
fn the_dimension_must_be_shared_and_most_major() {
    let gathers = |[x_dim, y_dim]: [usize; 2], [x_layout, y_layout]: [&str; 2]| {
        let whole = ["f32[4,4]", "f32[2,8]"];
        let (x, y) = (whole[x_dim], whole[y_dim]);
        format!(
            "c = f32[2,4]{x_layout} reshape(a)\nd = f32[2,4]{y_layout} reshape(b)
             x = {x}{x_layout} all-gather(c), dimensions={{{x_dim}}}\ny = {y}{y_layout} all-gather(d), dimensions={{{y_dim}}}"
        )
    };
    assert!(merge(&entry(&gathers([0, 0], ["{1,0}", ""]))));
    assert!(merge(&entry(&gathers([1, 1], ["{0,1}", "{0,1}"]))));
    assert!(!merge(&entry(&gathers([0, 1], ["{1,0}", "{0,1}"]))));
    assert_left_alone(&gathers([1, 1], ["{0,1}", "{1,0}"]), "most major");
    let scatters = "c = f32[2,4] reshape(a)\nx = f32[2,1] reduce-scatter(c), dimensions={1}, to_apply=add\ny = f32[2,1] reduce-scatter(c), dimensions={1}, to_apply=add";
    assert_left_alone(
        scatters,
        "`x` and 1 more: left as it is, because its dimension",
    );
}

#[test]
fn dynamic_shapes_and_widening_sums_are_left_alone() {
    for operand in ["f32[<=8]", "bf16[8]"] {
        let result = operand.replace("bf16", "f32");
        assert_left_alone(
            &format!(
                "c = {operand} custom-call(a)\nx = {result} all-reduce(c), to_apply=add\ny = f32[8] all-reduce(b), to_apply=add"
            ),
            "fixed size",
        );
    }
}

#[test]
fn frontend_attributes_must_agree_but_for_the_partitioners_mark() {
    let with = |entries| format!(", frontend_attributes={{{entries}}}");
    assert!(sums_merge(&with(r#"is_spmd_generated="true""#), ""));
    assert!(sums_merge(
        &with(r#"p="1,2",q="}""#),
        &with(r#"q="}",p="1,2""#)
    ));
    assert!(!sums_merge(&with(r#"_scheduling_group_id="1""#), ""));
    assert!(!sums_merge(
        &with(r#"_scheduling_group_id="1""#),
        &with(r#"_scheduling_group_id="2""#)
    ));
}

#[test]
fn other_attributes_must_agree_known_or_not() {
    let pipelined =
        |is| format!(r#", backend_config={{"collective_backend_config":{{"is_pipelined":{is}}}}}"#);
    assert!(sums_merge(&pipelined(true), &pipelined(true)));
    assert!(!sums_merge(&pipelined(true), &pipelined(false)));
    assert!(!sums_merge(
        ", sharding={maximal device=0}",
        ", sharding={maximal device=1}"
    ));
    assert!(sums_merge(", novel=1, newer={2}", ", newer={2}, novel=1"));
    assert!(!sums_merge(", novel=1", ""));
    assert!(sums_merge(
        r#", metadata={op_name="x"}"#,
        r#", metadata={op_name="y"}"#
    ));
}

#[test]
fn data_and_control_edges_keep_collectives_apart() {
    let x = "x = f32[8] all-reduce(a), to_apply=add";
    assert!(!merge(&entry(&format!(
        "{x}\nc = f32[8] negate(x)\ny = f32[8] all-reduce(c), to_apply=add"
    ))));
    assert!(!sums_merge("", ", control-predecessors={x}"));
    assert!(!merge(&entry(&format!(
        "{x}\nc = f32[8] negate(b), control-predecessors={{x}}\ny = f32[8] all-reduce(c), to_apply=add"
    ))));
}

#[test]
fn nothing_crosses_a_side_effect() {
    let around = |between: &str| {
        let noisy = "noisy {\n t = token[] after-all()\n ROOT i = (f32[], token[]) infeed(t)\n}\n";
        let instructions = format!(
            "t = token[] after-all()\nx = f32[8] all-reduce(a), to_apply=add\n{between}\ny = f32[8] all-reduce(b), to_apply=add"
        );
        merge(&module("", noisy, &instructions))
    };
    assert!(around(
        r#"c = f32[8] custom-call(a), custom_call_target="pure""#
    ));
    assert!(around(
        "c = f32[8] all-to-all(a), replica_groups={{0,1}}, dimensions={0}"
    ));
    assert!(!around(
        r#"c = () custom-call(a), custom_call_target="log", custom_call_has_side_effect=true"#
    ));
    assert!(!around("c = token[] outfeed(a, t)"));
    assert!(!around(
        "c = (f32[8], u32[], token[]) send(a, t), channel_id=1"
    ));
    assert!(!around("c = (f32[], token[]) call(), to_apply=noisy"));
    assert!(!around(
        "c = f32[8] novel-exchange(a), replica_groups={{0,1}}"
    ));
    assert!(!around(
        "c = f32[8] all-reduce-start(a), to_apply=add\nd = f32[8] all-reduce-done(c)"
    ));
}

#[test]
fn loop_bodies_fuse_and_nothing_crosses_them() {
    let fused = fuse(&fixture("loop.hlo"));
    assert_eq!(buckets(&fused), "db.sum dw.sum | bias.sum total.sum");
    let runs: Vec<_> = fused
        .computations
        .iter()
        .map(|each| (each.before.name.as_str(), each.before.runs))
        .collect();
    assert_eq!(runs, [("microbatch", 3), ("step", 1)]);
}

#[test]
fn the_inside_of_a_kernel_is_left_alone() {
    let inner = "inner {\n p = f32[8] parameter(0)\n x = f32[8] all-reduce(p), to_apply=add\n y = f32[8] all-reduce(p), to_apply=add\n ROOT r = f32[8] add(x, y)\n}\n";
    assert!(!merge(&module(
        "",
        inner,
        "c = f32[8] fusion(a), kind=kCustom, calls=inner"
    )));
    assert!(merge(&module(
        "",
        inner,
        "c = f32[8] call(a), to_apply=inner"
    )));
}
