use gradfuse::formats::read_link;
use serde_json::{Value, json};

use crate::links::log;
use crate::{Sandbox, TINY, assert_mentions};

#[test]
fn compare_gives_flags_that_reproduce_its_figures() {
    let sandbox = Sandbox::new();
    let comparison = &sandbox.json("compare tiny.json --json -l 1GB/s,100us")["graphs"][0];
    let prediction = |strategy: &str| {
        sandbox.json(&format!(
            "fuse tiny.json --json -l 1GB/s,100us -s {strategy}"
        ))["graphs"][0]["prediction"]
            .take()
    };
    let strategies = comparison["strategies"].as_array().unwrap();
    assert_eq!(strategies.len(), 10);
    for outcome in strategies {
        assert_eq!(
            prediction(outcome["strategy"].as_str().unwrap()),
            outcome["prediction"],
            "{outcome}"
        );
    }

    let value = |at: usize, flag| {
        comparison["settings"][at]["setting"]
            .as_str()
            .unwrap()
            .strip_prefix(flag)
            .unwrap()
    };
    let ddp = format!("ddp --cap {}MiB", value(0, "bucket_cap_mb="));
    let xla = format!(
        "xla --cap {}",
        value(1, "--xla_gpu_all_reduce_combine_threshold_bytes=")
    );
    for (at, strategy) in [ddp, xla].iter().enumerate() {
        assert_eq!(
            prediction(strategy),
            comparison["settings"][at]["prediction"]
        );
    }
    // The parameters are w1, w2 and b2, and w1's gradient comes last.
    assert_eq!(value(2, "all_reduce_fusion_config="), "[0]");
    assert_mentions(
        sandbox.stdout("compare tiny.json"),
        &[
            "simulated",
            "para-size",
            "lower bound",
            "MindSpore",
            "gives up",
        ],
    );
}

#[test]
fn a_sharded_step_has_only_xla_flags() {
    let graph = json!({"gradfuse": 1, "outputs": ["shard"], "nodes": [
        {"name": "w", "op": "Parameter", "type": "f32[4]"},
        {"name": "whole", "op": "AllGather", "inputs": ["w"], "type": "f32[8]"},
        {"name": "shard", "op": "ReduceScatter", "inputs": ["whole"], "type": "f32[4]"}]});
    let settings = &Sandbox::new()
        .with("sharded.json", graph.to_string())
        .json("compare sharded.json --json")["graphs"][0]["settings"];
    assert_eq!(settings.as_array().unwrap().len(), 1);
    assert_mentions(
        &settings[0]["setting"],
        &["all_gather_combine", "reduce_scatter_combine"],
    );
}

#[test]
fn check_tells_a_legal_rewrite_from_a_broken_one() {
    let sandbox = Sandbox::new().with("broken.json", TINY.replacen("\"mean\"", "\"max\"", 1));
    sandbox.stdout("fuse tiny.json -s fewest -o fused.json");
    assert_eq!(
        sandbox.json("check tiny.json fused.json --json"),
        json!({"legal": true, "fault": null})
    );
    assert_mentions(
        sandbox.failure("check tiny.json broken.json"),
        &["broken.json is not a legal rewrite", "w2.grad"],
    );
    assert_mentions(
        sandbox.run("check tiny.json broken.json --json", "", 1).0,
        &["\"legal\": false"],
    );
}

#[test]
fn a_log_becomes_a_link_file() {
    let sandbox = Sandbox::new();
    let (file, _) = sandbox.run("link - --json", &log("several-tests"), 0);
    let sandbox = sandbox.with("link.json", file);
    assert!(
        read_link(sandbox.path("link.json").to_str().unwrap())
            .unwrap()
            .all_gather
            .is_some()
    );
    assert_mentions(
        sandbox.stdout("link link.json"),
        &["4 ranks", "124.9 us", "extrapolated"],
    );
    assert_mentions(
        sandbox.stdout("link"),
        &["rtx5090x8-pcie", "a100x16-efa is the default"],
    );
}

#[test]
fn a_graph_prints_in_each_form() {
    let sandbox = Sandbox::new();
    assert_mentions(sandbox.stdout("print tiny.json"), &["w1.grad", "AllReduce"]);
    assert_mentions(
        sandbox.stdout("print tiny.json --dot"),
        &["digraph", "w1.grad"],
    );
    assert_mentions(
        sandbox.stdout("print tiny.json --allreduce-graph"),
        &["(head)", "w2"],
    );
    assert_mentions(
        sandbox.stdout("print tiny.json --allreduce-graph --dot"),
        &["digraph", "w2"],
    );
}

#[test]
fn schemas_cover_the_fields_that_are_written() {
    let sandbox = Sandbox::new();
    let covers = |schema: &Value, file: &Value| {
        let fields = file.as_object().unwrap();
        assert!(
            fields
                .keys()
                .all(|field| schema["properties"][field].is_object()),
            "{schema}"
        );
        assert!(
            schema["required"]
                .as_array()
                .unwrap()
                .iter()
                .all(|field| fields.contains_key(field.as_str().unwrap()))
        );
    };
    let (schema, graph) = (
        sandbox.json("schema graph"),
        sandbox.json("fuse tiny.json -o -"),
    );
    covers(&schema, &graph);
    graph["nodes"]
        .as_array()
        .unwrap()
        .iter()
        .for_each(|node| covers(&schema["$defs"]["Node"], node));
    covers(
        &sandbox.json("schema link"),
        &sandbox.json("link h100x8-nvlink --json"),
    );
    covers(
        &sandbox.json("schema plan"),
        &sandbox.json("fuse tiny.json --save-plan -"),
    );
}

#[test]
fn the_manual_and_the_completions_know_every_flag() {
    let sandbox = Sandbox::new();
    let (manual, completions) = (
        include_str!("../../docs/cli.md"),
        sandbox.stdout("completions bash"),
    );
    for command in ["fuse", "compare", "check", "print", "link"] {
        let help = sandbox.stdout(&format!("{command} -h"));
        assert_mentions(&help, &["Example"]);
        let flags: Vec<_> = help
            .split_whitespace()
            .filter(|word| word.starts_with("--"))
            .collect();
        assert_mentions(manual, &flags);
        assert_mentions(&completions, &flags);
    }
}
