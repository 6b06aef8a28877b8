//! What the written text holds.

use gradfuse::hlo::Module;
use gradfuse::partition::{Auto, Fewest, Unfused};

use crate::{buckets, entry, fixture, fuse, fuse_by, line, roomy};

#[test]
fn goldens() {
    insta::glob!("../../fixtures/hlo", "*.hlo", |path| {
        let text = std::fs::read_to_string(path).unwrap();
        let fused = fuse(&text);
        insta::assert_snapshot!(if fused.text == text {
            fused.notes.join("\n")
        } else {
            fused.text
        });
    });
}

#[test]
fn a_real_dump_changes_only_in_its_collectives() {
    let text = fixture("transformer.hlo.gz");
    let fused = fuse_by(&text, &Auto, &roomy());
    let kept: std::collections::HashSet<_> = fused.text.lines().collect();
    let changed: Vec<_> = text.lines().filter(|line| !kept.contains(line)).collect();
    assert!(changed.len() > 10);
    assert!(changed.iter().all(|line| {
        [" all-reduce(", " all-gather(", " reduce-scatter("]
            .iter()
            .any(|op| line.contains(op))
    }));
    assert_eq!(fuse_by(&text, &Unfused, &roomy()).text, text);
    assert_eq!(fuse_by(&text, &Auto, &roomy()).text, fused.text);
}

#[test]
fn edges_metadata_and_attributes_survive() {
    let fused = fuse(&entry(
        r#"c = f32[8] negate(a)
           d = f32[8] negate(b)
           x = f32[8] all-reduce(a), to_apply=add, novel={1, "2"}, control-predecessors={c}, metadata={op_name="x"} // kept
           y = f32[8] all-reduce(b), to_apply=add, novel={1, "2"}, frontend_attributes={is_spmd_generated="true"}, control-predecessors={d, c}, metadata={op_name="y"}
           e = f32[8] negate(c), control-predecessors={y}"#,
    ));
    assert_eq!(
        line(&fused.text, "bucket.0"),
        r#"bucket.0 = (f32[8], f32[8]) all-reduce(a, b), to_apply=add, novel={1, "2"}, metadata={op_name="x"}, frontend_attributes={is_spmd_generated="true"}, control-predecessors={c, d}"#
    );
    assert_eq!(
        line(&fused.text, "x"),
        r#"x = f32[8] get-tuple-element(bucket.0), index=0, metadata={op_name="x"} // kept"#
    );
    assert_eq!(
        line(&fused.text, "y"),
        r#"y = f32[8] get-tuple-element(bucket.0), index=1, metadata={op_name="y"}"#
    );
    assert_eq!(
        line(&fused.text, "e"),
        "ROOT e = f32[8] negate(c), control-predecessors={y}"
    );
}

#[test]
fn a_root_stays_the_root() {
    for mark in ["", "ROOT "] {
        let text = entry(&format!(
            "x = f32[8] all-reduce(a), to_apply=add\nc = f32[8] negate(x)\n{mark}y = f32[8] all-reduce(b), to_apply=add"
        ));
        assert!(line(&fuse(&text).text, "y").starts_with("ROOT y"));
    }
}

#[test]
fn a_variadic_collective_is_split_with_channels_of_its_own() {
    let fused = fuse_by(&fixture("variadic.hlo"), &Unfused, &roomy());
    assert!(line(&fused.text, "a.sum").contains("f32[8]{0} all-reduce(%a), channel_id=4,"));
    assert!(line(&fused.text, "b.sum").contains("f32[4,2]{1,0} all-reduce(%b), channel_id=8,"));
    assert!(line(&fused.text, "b.sum").contains("sharding={manual}, metadata="));
    assert!(line(&fused.text, "a.whole").contains("control-predecessors={%a.sum, %b.sum"));
}

#[test]
fn a_variadic_collective_used_whole_stays_whole() {
    let text = entry(
        "y = f32[8] all-reduce(b), to_apply=add\nROOT x = (f32[8], f32[8]) all-reduce(a, b), to_apply=add",
    );
    assert_eq!(fuse(&text).text, text);
    assert_eq!(fuse_by(&text, &Unfused, &roomy()).text, text);
}

#[test]
fn elements_written_with_a_hash_are_regrouped_too() {
    let text = entry(
        "n = ((f32[8]), f32[8]) novel()\nt = (f32[8], f32[8]) all-reduce(a, n#0#0), to_apply=add
         y = f32[8] all-reduce(n#1), to_apply=add\nROOT r = (f32[8], f32[8], f32[8]) tuple(t#1, y, n#1)",
    );
    let fused = fuse(&text).text;
    assert!(line(&fused, "bucket.0").contains("all-reduce(a, n#0#0, n#1)"));
    assert!(line(&fused, "t.element.1").ends_with("get-tuple-element(bucket.0), index=1"));
    assert!(line(&fused, "r").ends_with("tuple(t.element.1, y, n#1)"));
    let split = fuse_by(&text, &Unfused, &roomy()).text;
    assert!(line(&split, "t.element.1").contains("all-reduce(n#0#0)"));
}

#[test]
fn identical_gathers_are_both_kept() {
    let text = entry(
        "x = f32[32] all-gather(a), dimensions={0}\nc = f32[32] negate(x)\ny = f32[32] all-gather(a), dimensions={0}\nd = f32[32] add(c, y)",
    );
    let members = buckets(&fuse_by(&text, &Auto, &roomy()));
    assert!(members.contains('x') && members.contains('y'), "{members}");
}

#[test]
fn line_ends_and_indentation_are_kept() {
    let text = fixture("two-gradients.hlo");
    let restyle = |text: &str| text.replace("\n  ", "\n\t").replace('\n', "\r\n");
    assert_eq!(fuse(&restyle(&text)).text, restyle(&fuse(&text).text));
}

#[test]
fn asynchronous_pairs_fuse_only_on_request_and_before_scheduling() {
    let scheduled = fixture("asynchronous.hlo");
    let unscheduled = scheduled.replace(" is_scheduled=true,", "");
    let on_request = |text: &str| {
        Module::parse(text)
            .unwrap()
            .fuse_asynchronous(&Fewest, &roomy())
            .unwrap()
            .text
    };
    assert_eq!(fuse(&unscheduled).text, unscheduled);
    assert_eq!(on_request(&scheduled), scheduled);
    assert_eq!(
        Module::parse(&unscheduled)
            .unwrap()
            .fuse_asynchronous(&Unfused, &roomy())
            .unwrap()
            .text,
        unscheduled
    );
    insta::assert_snapshot!(on_request(&unscheduled));
}

#[test]
fn a_dump_without_its_constants_is_noted() {
    assert!(
        fuse(&entry("c = f32[64] constant({...})")).notes[0]
            .starts_with("`c`: the dump leaves out")
    );
}
