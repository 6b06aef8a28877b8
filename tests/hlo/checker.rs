//! `hlo::check` on rewrites that XLA's verifier would accept.

use gradfuse::hlo::{self, Module};

use crate::{entry, fixture, fuse, module};

fn fault(before: &str, after: &str) -> String {
    assert_ne!(before, after);
    let checked = hlo::check(
        &Module::parse(before).unwrap(),
        &Module::parse(after).unwrap(),
    );
    checked
        .err()
        .map(|error| error.to_string())
        .unwrap_or_default()
}

#[test]
fn broken_rewrites_are_named() {
    let cases = [
        (
            "two-gradients.hlo",
            "{{0,1,2,3}}",
            "{{0,1},{2,3}}",
            "`group`",
        ),
        (
            "two-gradients.hlo",
            " use_global_device_ids=true,",
            "",
            "`key`",
        ),
        (
            "two-gradients.hlo",
            "add(%x, %y)",
            "maximum(%x, %y)",
            "`reduce`",
        ),
        (
            "two-gradients.hlo",
            "(f32[4,2]{1,0}, f32[2]{0}) all-reduce",
            "(f32[4,2]{0,1}, f32[2]{0}) all-reduce",
            "laid out",
        ),
        (
            "two-gradients.hlo",
            "tuple(%w.grad, %b.grad)",
            "tuple(%w.grad, %db)",
            "`db`",
        ),
        ("two-gradients.hlo", "constant(0)", "constant(1)", "`zero`"),
        (
            "two-gradients.hlo",
            "%inputs = f32[8,4]{1,0}",
            "%inputs = f32[8,4]{0,1}",
            "`inputs`",
        ),
        (
            "two-gradients.hlo",
            "HloModule two_gradients",
            "HloModule m, is_scheduled=true",
            "is_scheduled",
        ),
        (
            "loop.hlo",
            "direction=LT",
            "direction=LE",
            "computation `unfinished`",
        ),
        (
            "loop.hlo",
            "tanh(b)",
            "negate(b)",
            "computation `microbatch`",
        ),
        (
            "variadic.hlo",
            "control-predecessors={%bucket.0}",
            "metadata={}",
            "`a.whole`",
        ),
    ];
    for (name, right, wrong, expected) in cases {
        let before = fixture(name);
        let after = fuse(&before).text;
        assert!(after.contains(right), "no `{right}` in\n{after}");
        let fault = fault(&before, &after.replace(right, wrong));
        assert!(fault.contains(expected), "{wrong}: {fault}");
    }
}

#[test]
fn a_merge_of_two_element_types_is_refused() {
    let before = "c = s32[8] convert(b)\nx = f32[8] all-reduce(a), to_apply=add\ny = s32[8] all-reduce(c), to_apply=add";
    let after = "c = s32[8] convert(b)\nt = (f32[8], s32[8]) all-reduce(a, c), to_apply=add\ny = s32[8] get-tuple-element(t), index=1";
    assert!(fault(&entry(before), &entry(after)).contains("element type"));
}

#[test]
fn a_scheduled_read_may_not_pass_an_update_in_place() {
    let [read, update] = [
        "x = f32[8] all-reduce(a), to_apply=add",
        "c = f32[8] scatter(a, b)",
    ];
    let fault_in = |header| {
        let ordered = |first, second| {
            module(
                header,
                "",
                &format!("{first}\n{second}\nROOT d = f32[8] add(x, c)"),
            )
        };
        fault(&ordered(read, update), &ordered(update, read))
    };
    assert!(fault_in(", is_scheduled=true").contains("`c` may overwrite what `x` uses"));
    assert_eq!(fault_in(""), "");
}

#[test]
fn spelling_does_not_count() {
    let before = fixture("loop.hlo");
    let respelled = before
        .replace("microbatch", "renamed")
        .replace("mesh['data'=4] {'data'}", "[1,4]<=[4]")
        .replace(
            "condition=unfinished, body=renamed",
            "body=%renamed, condition=%unfinished",
        )
        .replace("f32[8]{0}", "f32[8]")
        .replace("tanh(b)", "tanh(f32[8] %b), metadata={op_name=\"tanh\"}");
    assert_eq!(fault(&before, &respelled), "");
}
