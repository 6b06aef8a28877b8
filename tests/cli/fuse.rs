use std::fs;
use std::process::Stdio;

use gradfuse::cost::{CostModel, simulate};
use gradfuse::formats::{graph_to_json, parse_graph, read_link};
use gradfuse::ir::GraphBuilder;
use itertools::Itertools;
use serde_json::{Value, json};

use crate::links::log;
use crate::{RESNET, Sandbox, TINY, VERSION_1, assert_mentions};

fn with_resnet() -> Sandbox {
    Sandbox::new().with("resnet.json.gz", fs::read(RESNET).unwrap())
}

fn buckets(summary: &Value) -> &Vec<Value> {
    summary["graphs"][0]["buckets"].as_array().unwrap()
}

fn member_counts(summary: &Value) -> Vec<usize> {
    buckets(summary)
        .iter()
        .map(|bucket| bucket["members"].as_array().unwrap().len())
        .collect()
}

fn step_us(summary: &Value) -> f64 {
    summary["graphs"][0]["prediction"]["step_us"]
        .as_f64()
        .unwrap()
}

#[test]
fn a_real_step_is_fused_as_the_summary_says() {
    let sandbox = with_resnet();
    let summary = sandbox.json("fuse resnet.json.gz --link a100x8-tcp -o fused.json.gz --json");
    let fused = parse_graph(&sandbox.read("fused.json.gz")).unwrap();
    gradfuse::check(
        &parse_graph(&sandbox.read("resnet.json.gz")).unwrap(),
        &fused,
    )
    .unwrap();

    let simulated = simulate(&fused, &CostModel::new(read_link("a100x8-tcp").unwrap()));
    assert!((simulated.step_us - step_us(&summary)).abs() < 1e-6);
    assert_eq!(member_counts(&summary).iter().sum::<usize>(), 161);
    let peers = summary["graphs"][0]["peers"].as_array().unwrap();
    assert_eq!(peers.len(), 3);
    assert!(
        peers
            .iter()
            .all(|peer| peer["prediction"]["step_us"].as_f64().unwrap() > simulated.step_us)
    );
}

#[test]
fn the_summary_names_what_it_rests_on() {
    let sandbox = Sandbox::new()
        .with("untimed.json", TINY.replace("time_us", "was"))
        .with("mixed.json", TINY.replacen("\"mean\"", "\"max\"", 1));
    let rows = [
        "\n  auto ",
        "\n  unfused ",
        "\n  ddp ",
        "\n  xla ",
        "\n  lower bound ",
    ];
    let summary = sandbox.stdout("fuse tiny.json");
    assert_mentions(
        &summary,
        &[
            "a100x16-efa, 16 ranks (the default",
            "simulated",
            "w1.grad",
            "proven",
        ],
    );
    assert_mentions(&summary, &rows);
    assert!(
        !summary.contains("note:") && !summary.contains("estimated"),
        "{summary}"
    );
    assert_mentions(
        sandbox.stdout("fuse tiny.json -s unfused -l a100x32-infiniband"),
        &["from 1.0 MiB", "2 AllReduce buckets is extrapolated"],
    );
    assert_mentions(
        sandbox.stdout("fuse untimed.json --device A100"),
        &["estimated", "a100"],
    );
    assert_mentions(
        sandbox.stdout("fuse mixed.json"),
        &["refused: `b2.grad` cannot join `w2.grad`: their reductions differ"],
    );
    assert_mentions(
        sandbox.stdout("fuse tiny.json --group-link wrold=dgx16-roce"),
        &["group `wrold`, only in `world`"],
    );
}

#[test]
fn a_graph_without_collectives_comes_back_with_a_hint() {
    let graph = TINY.replace("AllReduce", "c10d.all_reduce");
    let (written, summary) = Sandbox::new().run("fuse - -o -", &graph, 0);
    assert_eq!(written, graph);
    assert_mentions(
        summary,
        &["No collectives", "`c10d.all_reduce`", "spelled `AllReduce`"],
    );
    Sandbox::new().run("compare -", r#"{"gradfuse": 1, "nodes": []}"#, 0);
}

#[test]
fn a_slip_in_an_op_or_a_field_is_pointed_out() {
    let graph = TINY
        .replacen("AllReduce", "allreduce ", 1)
        .replace("\"view\"", "\"View\"")
        .replace("aten.sum", "fused_all_reduce_norm");
    let (summary, _) = Sandbox::new().run("fuse -", &graph, 0);
    assert_mentions(
        &summary,
        &[
            "node `w2.grad`: the op `allreduce `",
            "node `dy`: the field `View`",
        ],
    );
    assert_eq!(summary.matches("note:").count(), 2, "{summary}");
}

#[test]
fn pushes_and_pulls_need_a_link_of_their_own() {
    let graph = include_str!("../../fixtures/graphs/parameter-server.json");
    let notes = |flags: &str| {
        let (summary, _) = Sandbox::new().run(&format!("fuse - --report page {flags}"), graph, 0);
        summary
            .lines()
            .filter(|line| line.starts_with("note:"))
            .join("\n")
    };
    assert_mentions(notes(""), &["--group-link server=LINK"]);
    assert_eq!(notes("--group-link server=1GB/s,10us"), "");
}

#[test]
fn a_long_plan_is_shortened_unless_asked() {
    let sandbox = with_resnet();
    let rows = |line| sandbox.stdout(line).matches(" AllReduce ").count();
    assert_eq!(rows("fuse resnet.json.gz -s unfused"), 16);
    assert_eq!(rows("fuse resnet.json.gz -s unfused --all"), 161);
}

#[test]
fn each_setting_reaches_its_strategy() {
    let sandbox = Sandbox::new();
    let cases: &[(&str, &[usize])] = &[
        ("unfused", &[1, 1, 1]),
        ("fewest", &[3]),
        ("fewest --max-operands 2", &[2, 1]),
        ("fewest --max-bucket-bytes 20KiB", &[1, 1, 1]),
        ("ddp", &[3]),
        ("ddp --first-cap 1", &[1, 2]),
        ("ddp --cap 20500", &[2, 1]),
        ("XLA --cap 1MiB", &[2, 1]),
        ("xla --count 1", &[1, 1, 1]),
        ("size-cap --cap 1MB", &[2, 1]),
        ("split-indices --split-at 0,2", &[1, 2]),
        ("equal-groups --groups 3", &[1, 1, 1]),
        ("fusion-ids", &[1, 1, 1]),
        ("cost --times 2 --tail-percent 0.5 --measured-cost", &[2, 1]),
        ("cost --times 2 --tail-percent 0.99 --measured-cost", &[3]),
        (
            "para-size --tail-time 2 --inherent-time 1 --time-per-byte 1 --time-per-cost 1",
            &[2, 1],
        ),
        (
            "para-size --tail-time 9e9 --inherent-time 1 --time-per-byte 1 --time-per-cost 1",
            &[3],
        ),
    ];
    for (flags, expected) in cases {
        let summary = sandbox.json(&format!(
            "fuse tiny.json --json --memory-limit unlimited -s {flags}"
        ));
        assert_eq!(member_counts(&summary), *expected, "{flags}");
    }
}

#[test]
fn each_cost_reaches_the_step() {
    let sandbox = Sandbox::new();
    let run = |flags| {
        sandbox.json(&format!(
            "fuse tiny.json --json -s fewest --memory-limit 1GiB -l 1GB/s,100us {flags}"
        ))
    };
    // The compute, then one bucket of 1,069,096 bytes.
    let plain = 730.0 + 100.0 + 1069.096;
    let cases = [
        ("", plain),
        ("--launch-overhead 7us", plain + 7.0),
        ("--packing-bandwidth 8Gbit/s", plain + 2.0 * 1069.096),
        ("--group-link world=1GB/s,300us", plain + 200.0),
    ];
    for (flags, expected) in cases {
        assert!((step_us(&run(flags)) - expected).abs() < 0.01, "{flags}");
    }
    assert_eq!(
        buckets(&run("--alignment 4KiB"))[0]["members"][2]["offset"],
        24576
    );
}

#[test]
fn a_saved_plan_gives_the_same_graph_and_no_other() {
    let sandbox = Sandbox::new().with("other.json", TINY.replace("w1.grad", "w1.sum"));
    let planned = sandbox
        .json("fuse tiny.json -s ddp --first-cap 1 --save-plan plan.json -o planned.json --json");
    let applied = sandbox.json("fuse tiny.json --plan plan.json -o applied.json --json");
    assert_eq!(sandbox.read("applied.json"), sandbox.read("planned.json"));
    assert_eq!(buckets(&applied), buckets(&planned));
    assert!(step_us(&sandbox.json("fuse tiny.json --plan plan.json -l 1GB/s,9ms --json")) > 18e3);
    assert_mentions(
        sandbox.failure("fuse other.json --plan plan.json -o out.json"),
        &["plan.json", "other.json", "fingerprint"],
    );
    assert_mentions(
        sandbox.failure("fuse tiny.json --plan tiny.json"),
        &["tiny.json: not a plan file"],
    );
    for ignored in ["--memory-limit 1GiB", "--strategy ddp"] {
        sandbox.run(&format!("fuse tiny.json --plan plan.json {ignored}"), "", 2);
    }
}

#[test]
fn files_of_version_1_still_mean_the_same() {
    let [graph, link, plan] = VERSION_1;
    let sandbox = Sandbox::new()
        .with("graph.json", graph)
        .with("link.json", link);
    let line = "fuse graph.json --link link.json --plan - --json";
    let summary: Value = serde_json::from_str(&sandbox.run(line, plan, 0).0).unwrap();
    let stored: Value = serde_json::from_str(plan).unwrap();
    assert_eq!(member_counts(&summary), [2, 1, 2, 1]);
    assert_eq!(summary["graphs"][0]["refusals"], stored["refusals"]);
    assert_eq!(summary["graphs"][0]["prediction"]["peak_bytes"], 313_860);
    assert!((step_us(&summary) - 296.0).abs() < 0.01);
    assert_eq!(graph_to_json(&parse_graph(graph).unwrap()), graph);

    let later = plan.replace("\"gradfuse_plan\":1", "\"gradfuse_plan\":2");
    assert_mentions(
        sandbox.run(line, &later, 1).1,
        &["stdin: unknown version 2"],
    );
}

#[test]
fn every_process_writes_the_same_bytes() {
    let sandbox = Sandbox::new().with("graph.json", VERSION_1[0]);
    let run = |_| {
        let line = "fuse graph.json -o out --save-plan plan --report page --trace trace --json";
        let summary = sandbox.stdout(line);
        (
            summary,
            ["out", "plan", "page", "trace"].map(|name| sandbox.read(name)),
        )
    };
    assert!((0..20).map(run).all_equal());
}

#[test]
fn a_forward_graph_gets_fusion_ids() {
    let mut b = GraphBuilder::new("forward");
    let mut x = b.input("x", "f32[8,8]").id();
    for layer in ["fc1", "fc2"] {
        let weight = b.parameter(layer, "f32[8,8]").id();
        let mirror = b
            .op(format!("{layer}.mirror"), "Mirror", &[weight], "f32[8,8]")
            .id();
        x = b
            .op(format!("{layer}.out"), "MatMul", &[x, mirror], "f32[8,8]")
            .loss()
            .id();
    }
    let sandbox = Sandbox::new().with("forward.json", graph_to_json(&b.finish().unwrap()));
    assert_eq!(
        sandbox.json("fuse forward.json -s cost -o out.json --json"),
        json!({"fusion_ids": {"fc1": 1, "fc2": 2}})
    );
    assert_mentions(
        sandbox.read("out.json"),
        &[r#""fusion":2,"parameter":"fc2""#],
    );
    assert_mentions(
        sandbox.stdout("fuse forward.json -o out.json"),
        &["No collectives", "`cost` and `para-size`"],
    );
    assert_eq!(sandbox.read("out.json"), sandbox.read("forward.json"));
}

#[test]
fn a_failure_names_its_cause_and_leaves_no_file() {
    let sandbox = Sandbox::new()
        .with("cut.json", &TINY[..400])
        .with("cycle.json", TINY.replace("[\"x\",\"w1\"]", "[\"y\"]"))
        .with("empty", "")
        .with("prose.txt", "Dear reader")
        .with("link.json", r#"{"ranks": 2, "points": []}"#)
        .with("old.json", "an earlier result");
    let cases: &[(&str, &[&str])] = &[
        ("cut.json", &["cut.json: line 6", "cut off"]),
        ("cycle.json", &["cycle.json: node `h`", "cycle"]),
        ("missing.json", &["missing.json: "]),
        ("empty", &["empty: it is empty"]),
        ("prose.txt", &["prose.txt: neither a graph file"]),
        ("tiny.json --link link.json", &["link.json: ", "empty"]),
        ("tiny.json --link tiny.json", &["tiny.json: ", "`points`"]),
        (
            "tiny.json --memory-limit 1KiB",
            &["tiny.json: ", "memory limit", "least peak"],
        ),
        ("tiny.json --alignment 3", &["power of two"]),
        ("tiny.json --times 3", &["`auto` takes no `times`"]),
        ("tiny.json -s size-cap", &["`size-cap` needs `cap`"]),
        ("tiny.json -s cost --tail-percent 7", &["tail_percent"]),
        (
            "tiny.json --save-plan missing/plan.json",
            &["missing/plan.json: "],
        ),
        (
            "tiny.json --trace same --save-plan ./same",
            &["two outputs"],
        ),
        ("tiny.json --trace - --report /dev/stdout", &["two outputs"]),
        ("tiny.json --trace ./tiny.json", &["would be lost"]),
        (
            "tiny.json -l link.json --save-plan link.json",
            &["would be lost"],
        ),
    ];
    for ((arguments, expected), output) in cases.iter().zip(["new.json", "old.json"].iter().cycle())
    {
        assert_mentions(
            sandbox.failure(&format!("fuse {arguments} -o {output}")),
            expected,
        );
    }
    assert_mentions(
        sandbox.run("fuse tiny.json --memory-limit lots", "", 2).1,
        &["`lots` is not a size"],
    );
}

#[test]
fn pipes_carry_only_the_graph() {
    let sandbox = Sandbox::new();
    let summary = sandbox.stdout("fuse tiny.json -o fused.json");
    assert_eq!(
        sandbox.run("fuse - -o -", TINY, 0),
        (sandbox.read("fused.json"), summary)
    );
    assert_mentions(
        sandbox
            .run("fuse tiny.json --link -", &log("srun-prefix"), 0)
            .0,
        &["link: stdin, 4 ranks"],
    );
    assert_eq!(
        sandbox.run("fuse tiny.json --quiet", "", 0),
        Default::default()
    );
}

#[test]
fn a_closed_pipe_is_no_failure() {
    let sandbox = Sandbox::new();
    for line in [
        "fuse tiny.json -o fused.json",
        "fuse tiny.json -o -",
        "completions bash",
        "--help",
    ] {
        let (reader, writer) = std::io::pipe().unwrap();
        drop(reader);
        let status = sandbox
            .command(line)
            .stdout(writer)
            .stderr(Stdio::null())
            .status()
            .unwrap();
        assert!(status.success(), "{line}");
    }
    assert!(sandbox.path("fused.json").exists());
}

#[test]
fn dumps_and_timings_go_to_stderr() {
    let (stdout, stderr) = Sandbox::new().run(
        "fuse tiny.json -q -s fewest --timings --print-after read,rewrite",
        "",
        0,
    );
    assert_eq!(stdout, "");
    assert_mentions(
        &stderr,
        &[
            "// after read\n",
            "// after rewrite\n",
            "TupleGetItem",
            "\nplan ",
            "\ncheck ",
        ],
    );
    assert!(!stderr.contains("// after plan"));
}

#[test]
fn names_cannot_drive_the_terminal() {
    let graph = TINY
        .replace("tiny", "\\u001b[2J")
        .replace("w2.grad", "\\u001b]0;x\\u0007")
        .replacen("\"mean\"", "\"max\"", 1);
    let sandbox = Sandbox::new().with("odd.json", graph).with(
        "link.json",
        r#"{"name": "\u001b[2J", "points": [[1024, 5]]}"#,
    );
    for line in [
        "fuse odd.json -l link.json",
        "compare odd.json -l link.json",
        "link link.json",
        "print odd.json",
        "print odd.json --dot",
    ] {
        assert!(
            !sandbox.stdout(line).contains(['\u{1b}', '\u{7}']),
            "{line}"
        );
    }
}

#[test]
fn a_deep_chain_needs_no_stack() {
    let mut b = GraphBuilder::new("chain");
    let mut x = b.input("x", "f32[4]").id();
    for at in 0..30_000 {
        x = b.op(format!("n{at}"), "neg", &[x], "f32[4]").id();
    }
    b.all_reduce("sum", x).output();
    let text = graph_to_json(&b.finish().unwrap());
    let small_stack = std::thread::Builder::new().stack_size(256 << 10);
    let fuse = move || {
        gradfuse::fuse(
            &parse_graph(&text).unwrap(),
            &gradfuse::partition::Auto,
            &Default::default(),
        )
        .unwrap()
    };
    assert_eq!(
        small_stack
            .spawn(fuse)
            .unwrap()
            .join()
            .unwrap()
            .plan
            .buckets
            .len(),
        1
    );
}
