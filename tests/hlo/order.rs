//! Making the plan's order hold, and keeping the orders that a schedule relies on.

use gradfuse::Options;
use gradfuse::partition::Fewest;

use crate::{buckets, entry, fuse, fuse_by, line, module, roomy};

const SCHEDULED: &str = ", is_scheduled=true";
const FOUR_SUMS: &str = "w = f32[8] all-reduce(a), to_apply=add\nx = f32[8] all-reduce(b), to_apply=add
                         y = f32[8] all-reduce(a), to_apply=add\nz = f32[8] all-reduce(b), to_apply=add";

fn in_pairs(text: &str) -> String {
    fuse_by(
        text,
        &Fewest,
        &Options {
            max_operands: Some(2),
            ..roomy()
        },
    )
    .text
}

#[test]
fn control_edges_chain_the_buckets_unless_the_text_is_the_schedule() {
    assert!(
        line(&in_pairs(&entry(FOUR_SUMS)), "bucket.1")
            .ends_with("control-predecessors={/*planned*/bucket.0}")
    );
    assert!(!in_pairs(&module(SCHEDULED, "", FOUR_SUMS)).contains("control-predecessors"));
}

#[test]
fn a_gather_waits_for_the_kernel_planned_before_it() {
    let text = entry(
        "c = f32[] dot(a, b), lhs_contracting_dims={0}, rhs_contracting_dims={0}\nx = f32[32] all-gather(a), dimensions={0}\ny = f32[32] all-gather(b), dimensions={0}",
    );
    assert!(line(&fuse(&text).text, "bucket.0").ends_with("control-predecessors={/*planned*/c}"));
}

#[test]
fn no_edge_is_added_beside_a_scheduling_group() {
    let text = entry(&format!(
        "c = f32[8] negate(a), frontend_attributes={{_scheduling_group_id=\"0\"}}\n{FOUR_SUMS}"
    ));
    assert!(!in_pairs(&text).contains("control-predecessors"));
}

#[test]
fn our_own_edges_do_not_bind_the_next_plan() {
    let again = fuse(&in_pairs(&entry(FOUR_SUMS)));
    assert_eq!(buckets(&again), "w x y z");
    assert!(!again.text.contains("control-predecessors"));
}

/// `x` reads `a`, `overwrite` follows, and `y` needs that: merging would have `x` read too late.
fn sum_then(header: &str, overwrite: &str) -> String {
    let kernel = "update {\n p = f32[8] parameter(0)\n i = s32[] constant(0)\n u = f32[1] constant({1})\n ROOT r = f32[8] dynamic-update-slice(p, u, i)\n}\n";
    let instructions = format!(
        "view = f32[8] bitcast(a)\nx = f32[8] all-reduce(view), to_apply=add\n{overwrite}
         y = f32[8] all-reduce(c), to_apply=add\nROOT all = (f32[8], f32[8], f32[8]) tuple(x, y, c)"
    );
    buckets(&fuse(&module(header, kernel, &instructions)))
}

#[test]
fn a_scheduled_read_stays_ahead_of_an_update_in_place() {
    assert_eq!(sum_then(SCHEDULED, "c = f32[8] negate(a)"), "x y");
    assert_eq!(
        sum_then(SCHEDULED, "c = f32[8] fusion(b), kind=kLoop, calls=update"),
        "x y"
    );
    assert_eq!(
        sum_then(SCHEDULED, "c = f32[8] fusion(a), kind=kLoop, calls=update"),
        "x | y"
    );
    assert_eq!(
        sum_then(
            SCHEDULED,
            "c = f32[8] custom-call(a), output_to_operand_aliasing={{}: (0, {})}"
        ),
        "x | y"
    );
}

#[test]
fn a_scheduled_read_stays_ahead_of_the_result_that_reuses_its_parameter() {
    let donating = |parameter| {
        format!("{SCHEDULED}, input_output_alias={{ {{2}}: ({parameter}, {{}}, may-alias) }}")
    };
    assert_eq!(sum_then(&donating(0), "c = f32[8] negate(b)"), "x | y");
    assert_eq!(sum_then(&donating(1), "c = f32[8] negate(b)"), "x y");
}

#[test]
fn a_scheduled_read_stays_ahead_of_the_next_state_of_a_loop() {
    let body = "body {\n s = (f32[8], f32[8]) parameter(0)\n p = f32[8] get-tuple-element(s), index=0\n x = f32[8] all-reduce(p), to_apply=add
                c = f32[8] iota(), iota_dimension=0\n y = f32[8] all-reduce(c), to_apply=add\n d = f32[8] add(x, y)\n ROOT n = (f32[8], f32[8]) tuple(c, d)\n}
                more {\n s = (f32[8], f32[8]) parameter(0)\n ROOT no = pred[] constant(false)\n}";
    let call = "t = (f32[8], f32[8]) tuple(a, b)\nw = (f32[8], f32[8]) while(t), condition=more, body=body";
    assert_eq!(buckets(&fuse(&module(SCHEDULED, body, call))), "x | y");
    assert_eq!(
        buckets(&fuse(&module(
            SCHEDULED,
            &body.replace("tuple(c, d)", "tuple(d, c)"),
            call
        ))),
        "x y"
    );
}

#[test]
fn an_order_that_only_a_variadic_collective_kept_is_spelled_out() {
    let text = module(
        ", input_output_alias={ {0}: (0, {}, may-alias) }",
        "",
        "reader = f32[8] negate(a)\nt = (f32[8], f32[8]) all-reduce(reader, b), to_apply=add
         update = f32[8] negate(t#1)\nROOT r = (f32[8], f32[8]) tuple(update, t#0)",
    );
    let split = fuse_by(&text, &gradfuse::partition::Unfused, &roomy()).text;
    assert!(line(&split, "update").ends_with("control-predecessors={reader}"));
}
