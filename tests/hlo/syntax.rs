//! What the reader accepts, and what it says of the rest.

use gradfuse::hlo::{self, Module};
use gradfuse::partition::Fewest;

use crate::{buckets, entry, fixture, fuse, roomy};

fn error(text: &str) -> String {
    let fused = Module::parse(text).and_then(|module| module.fuse(&Fewest, &roomy()));
    fused.expect_err(text).to_string()
}

#[test]
fn odd_instructions_are_carried_through() {
    let odd = [
        r#"c.1-x = f32[8] novel-op(a, /*index=1*/b), novel={x=[1,2], y="}\",{"}, other=a->b"#,
        r#"c = f32[2,2] constant({ { -inf, nan }, { 1e-08, 0 } }), metadata={op_name="f[\'(\']" source_line=3}"#,
        "c = (f32[], (s4[3]{0:E(4)}, token[]), ()) novel()",
        "c = f32[?,<=4]{1,0:T(8,128)(2,1)S(1)} novel(f32[8]{0} %a)",
        "c = f12e5m6[8] convert(a)",
        "c = f32[8] reduce-window(a, b), window={size=2x2 rhs_reversal=1x1}, to_apply=add",
        "c = f32[8] pad(a, b), padding=0_0_1x-1_2, sharding={devices=[2,2]<=[2,2]T(1,0) last_tile_dim_replicate}",
        r##"c = f32[8] custom-call(a), frontend_attributes={xla.sdy.meshes={mesh = #sdy.mesh<["data"=4]>}}, backend_config={"a":[{"b":"http://c/*"}]}"##,
        "c = f32[8] custom-call(a), literal=s32[1]{0} {7}, called_computations={add, add} /* remark */",
        "c = f32[8]\n    negate(\n a),\n metadata={}",
    ];
    for instruction in odd {
        let text = entry(
            "x = f32[8] all-reduce(a), to_apply=add\nODD\ny = f32[8] all-reduce(b), to_apply=add",
        )
        .replace("ODD", instruction);
        let fused = fuse(&text);
        assert_eq!(buckets(&fused), "x y");
        assert!(fused.text.contains(instruction), "{instruction}");
    }
}

#[test]
fn errors_give_the_line_the_column_and_the_cause() {
    let cases = [
        (
            "c = f32[8] negate(a#0)",
            "column 21: this is no element of a tuple",
        ),
        (
            "c = f32[8] add(a, z)",
            "column 21: expected an operand, but no `z` is defined above",
        ),
        ("a = f32[8] negate(b)", "column 3: `a` is defined twice"),
        (
            "c = f32[8] add(a b)",
            "column 20: expected `,` or `)`, found `b`",
        ),
        (
            "c = negate(a)",
            "column 7: expected a shape such as f32[8,4], found `negate`",
        ),
        (
            "c = f32[8]{1,0} negate(a)",
            "column 7: this shape's layout does not list each of its dimensions",
        ),
        (
            "c = f32[8] negate(a), metadata={op_name=\"é}\nd = f32[8] negate(a), x=\"\"",
            "column 43: this string is never closed",
        ),
        (
            "c = f32[8] negate(a), window={size=1\nd = f32[8] negate(a)",
            "column 32: this `{` is never closed",
        ),
        (
            "c = f32[8] call(a), to_apply=lost",
            "column 32: expected a computation's name, but no `lost` is defined above",
        ),
        (
            "c = f32[4294967296,4294967296] novel()",
            "column 7: the size of f32[4294967296,4294967296] overflows 64 bits",
        ),
        (
            "c = f32[9] all-reduce(a), to_apply=add",
            "column 3: its type f32[9] does not fit its input's type f32[8]",
        ),
    ];
    for (instructions, expected) in cases {
        assert_eq!(error(&entry(instructions)), format!("line 12, {expected}"));
    }
    assert_eq!(
        error(entry("c = f32[8] negate(a)").trim_end_matches("}\n")),
        "line 13, column 1: expected an instruction, found the end of the text"
    );
}

#[test]
fn nesting_past_the_limits_is_refused() {
    let nested = |[open, close]: [&str; 2], depth| open.repeat(depth) + &close.repeat(depth);
    assert!(
        Module::parse(&entry(&format!(
            "c = {} novel(), x={}",
            nested(["(", ")"], 64),
            nested(["{", "}"], 1024)
        )))
        .is_ok()
    );
    assert!(
        error(&entry(&format!(
            "c = {} novel()",
            nested(["(", ")"], 100_000)
        )))
        .ends_with("tuples nest more than 64 deep")
    );
    assert!(
        error(&entry(&format!(
            "c = () novel(), x={}",
            nested(["{", "}"], 100_000)
        )))
        .ends_with("brackets nest more than 1024 deep")
    );
}

#[test]
fn a_wide_tuple_with_as_many_readers_is_refused() {
    let tuple = format!("t = ({}) novel()", ["f32[]"; 5000].join(","));
    let text = entry(&format!("{tuple}\nc = () novel({})", ["t"; 5000].join(",")));
    assert!(error(&text).ends_with("hold more than 20000000 arrays in all"));
}

#[test]
fn calls_may_nest_without_limit() {
    let reducer = |level: usize| {
        format!(
            "r{} {{\n p = f32[] parameter(0)\n ROOT c = f32[] call(p, p), to_apply=r{level}\n}}\n",
            level + 1
        )
    };
    let reducers = "r0 {\n ROOT p = f32[] parameter(0)\n}\n".to_owned()
        + &(0..10_000).map(reducer).collect::<String>();
    let pair =
        "x = f32[8] all-reduce(a), to_apply=r10000\ny = f32[8] all-reduce(b), to_apply=r10000";
    assert_eq!(buckets(&fuse(&crate::module("", &reducers, pair))), "x y");
}

#[test]
fn a_module_is_found_in_a_log() {
    let text = fixture("variadic.hlo");
    let prefixes: [fn(usize) -> String; 4] = [
        |_| String::new(),
        |_| "[1,0]<stdout>:".into(),
        |_| " 3: ".into(),
        |line| {
            format!(
                "I0104 12:00:{line:02}.{} {:5} dump.cc:91] ",
                line * 997,
                9990 + line
            )
        },
    ];
    for prefix in prefixes {
        let lines = ["compiling {step}"]
            .into_iter()
            .chain(text.lines())
            .chain(["done"]);
        let log: String = lines
            .enumerate()
            .map(|(at, line)| format!("{}{line}\n", prefix(at)))
            .collect();
        assert_eq!(hlo::from_log(&log).unwrap(), format!("\n{text}"));
        assert!(
            hlo::from_log(&log.repeat(2))
                .unwrap_err()
                .to_string()
                .contains("a second module begins here")
        );
    }
    let remarked = format!("\u{feff}// an HloModule follows\n{text}// end\n");
    assert_eq!(hlo::from_log(&remarked).unwrap(), remarked);
    assert_eq!(buckets(&fuse(&remarked)), buckets(&fuse(&text)));
}
