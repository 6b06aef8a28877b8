use std::process::Command;

use gradfuse::formats::{self, OptionSettings, graph_to_json};
use gradfuse::ir::{Graph, GraphBuilder};
use gradfuse::partition::{Auto, Unfused};
use gradfuse::report::{Limit, Report, Verdict};
use gradfuse::{Strategy, fuse};
use itertools::Itertools;
use serde_json::{Value, json};

use crate::{Sandbox, TINY, assert_mentions};

const HOSTILE: &str = "</script><!--<img src=x onerror=alert(1)>{data}&amp;";

/// A backward pass in which each gradient takes 1 ms and is needed for the next.
fn backward(elements: &[u64]) -> Graph {
    let mut b = GraphBuilder::new("backward");
    let mut flow = b.input("seed", "f32[1]").id();
    for (at, count) in elements.iter().enumerate() {
        let ty = format!("f32[{count}]");
        flow = b
            .op(format!("dw{at}"), "mm", &[flow], &*ty)
            .time_us(1e3)
            .id();
        b.all_reduce(format!("grad{at}"), flow).output();
    }
    b.finish().unwrap()
}

/// Layers that each gather 1 MB and use it for 1 ms.
fn sharded_forward() -> Graph {
    let layers = (0..8).flat_map(|at| {
        let [shard, whole, input, result] = [format!("w{at}"), format!("all{at}"), format!("x{at}"), format!("x{}", at + 1)];
        [
            json!({"name": shard, "op": "Parameter", "type": "f32[125000]"}),
            json!({"name": whole, "op": "AllGather", "inputs": [shard], "type": "f32[250000]"}),
            json!({"name": result, "op": "mm", "inputs": [input, whole], "type": "f32[1]", "time_us": 1e3}),
        ]
    });
    let nodes = [json!({"name": "x0", "op": "Input", "type": "f32[1]"})]
        .into_iter()
        .chain(layers);
    let file = json!({"gradfuse": 1, "outputs": ["x8"], "nodes": nodes.collect_vec()});
    formats::parse_graph(&file.to_string()).unwrap()
}

fn verdict(graph: &Graph, strategy: &dyn Strategy, settings: Value) -> Verdict {
    let options = serde_json::from_value::<OptionSettings>(settings)
        .unwrap()
        .build()
        .unwrap();
    let fused = fuse(graph, strategy, &options).unwrap();
    Report::new(graph, &fused.graph, &fused.plan, &options).verdict()
}

fn page_data(html: &str) -> Value {
    let (_, rest) = html.split_once(r#"type="application/json">"#).unwrap();
    serde_json::from_str(rest.split_once("</script>").unwrap().0).unwrap()
}

#[test]
fn the_verdict_finds_each_cause() {
    let (small, large) = (backward(&[256; 8]), backward(&[1_000_000; 8]));
    let embedding_last = backward(&[256, 256, 256, 1_000_000]);
    let embedding_first = backward(&[1_000_000, 256, 256, 256]);
    let link = |link: &str| json!({ "link": link });
    let launching = json!({"link": "100GB/s,1us", "launch_overhead": "1ms"});
    let cases: [(_, &dyn Strategy, _, _, _); 8] = [
        (
            &small,
            &Auto,
            link("100GB/s,1us"),
            Limit::Compute,
            "8.00 ms",
        ),
        (
            &small,
            &Auto,
            link("100GB/s,2ms"),
            Limit::Latency,
            "save 2.00 ms",
        ),
        (
            &small,
            &Unfused,
            link("100GB/s,3ms"),
            Limit::Buckets,
            "auto",
        ),
        (&small, &Auto, launching, Limit::Overhead, "launching"),
        (
            &large,
            &Auto,
            link("1GB/s,1us"),
            Limit::Bandwidth,
            "30.5 MiB",
        ),
        (
            &embedding_last,
            &Auto,
            link("1GB/s,1us"),
            Limit::LateGradient,
            "`grad3` (3.8 MiB)",
        ),
        (
            &embedding_first,
            &Auto,
            link("1GB/s,1us"),
            Limit::Bandwidth,
            "3.8 MiB",
        ),
        (
            &sharded_forward(),
            &Auto,
            link("1GB/s,1us"),
            Limit::Memory,
            "lifting the limit",
        ),
    ];
    for (graph, strategy, settings, limit, figure) in cases {
        let verdict = verdict(graph, strategy, settings);
        assert_eq!(verdict.limit, limit, "{verdict:?}");
        assert_mentions(verdict, &[figure]);
    }
}

#[test]
fn each_change_is_the_one_that_it_names() {
    // 1 ms of compute, 1 ms of latency and 4 ms of bytes.
    let verdict = verdict(&backward(&[1_000_000]), &Auto, json!({"link": "1GB/s,1ms"}));
    let steps = verdict
        .what_ifs
        .iter()
        .map(|one| (one.change.to_string(), one.step_us.round()));
    let expected = [
        ("no memory limit", 6e3),
        ("no latency", 5e3),
        ("twice the bandwidth", 4e3),
    ];
    itertools::assert_equal(
        steps,
        expected.map(|(change, step)| (format!("auto and {change}"), step)),
    );
}

#[test]
fn page_and_trace_agree_with_the_summary() {
    let sandbox = Sandbox::new().with("sharded.json", graph_to_json(&sharded_forward()));
    for graph in ["tiny.json", "sharded.json"] {
        let summary = sandbox.json(&format!(
            "fuse {graph} -l 1GB/s,50us --launch-overhead 5us --report plan.html --trace trace.json --json"
        ));
        let figure = |name: &str| summary["graphs"][0]["prediction"][name].as_f64().unwrap();
        let number = |value: &Value| value.as_f64().unwrap();

        let trace: Value = serde_json::from_str(&sandbox.read("trace.json")).unwrap();
        let events = trace["traceEvents"].as_array().unwrap();
        let after = || events.iter().filter(|event| event["pid"] == 2);
        let thread = |name: &str| {
            let tid = &after().find(|event| event["args"]["name"] == name).unwrap()["tid"];
            let slices = after().filter(|event| event["tid"] == *tid && event["ph"] == "X");
            slices
                .map(|event| (number(&event["ts"]), number(&event["dur"])))
                .collect_vec()
        };
        let total = |name| thread(name).iter().map(|slice| slice.1).sum::<f64>();
        assert!((total("compute") - figure("compute_us")).abs() < 0.1);
        assert!((total("compute") + total("exposed") - figure("step_us")).abs() < 0.1);
        assert_eq!(thread("network").len() as f64, figure("collectives"));
        assert!(thread("network").is_sorted_by(|a, b| a.0 + a.1 <= b.0 + 1e-6));
        let memory = after()
            .filter(|event| event["ph"] == "C")
            .map(|event| number(&event["args"]["bytes"]));
        assert_eq!(memory.fold(0.0, f64::max), figure("peak_bytes"));

        let data = page_data(&sandbox.read("plan.html"));
        let memory = data["after"]["memory"]
            .as_array()
            .unwrap()
            .iter()
            .map(|sample| number(&sample[1]));
        assert_eq!(memory.fold(0.0, f64::max), figure("peak_bytes"));
        assert_eq!(number(&data["limit"]), figure("memory_limit_bytes"));
        for (at, bucket) in summary["graphs"][0]["buckets"]
            .as_array()
            .unwrap()
            .iter()
            .enumerate()
        {
            assert_eq!(data["after"]["collectives"][at][4], bucket["bytes"]);
            assert_eq!(data["members"][at][0][0], bucket["members"][0]["name"]);
        }
    }
}

/// Every name is hostile, and one merge is refused.
fn hostile_sandbox() -> Sandbox {
    let graph = ["tiny", "w1", "dw2", "w2.grad", "aten.mm"]
        .iter()
        .fold(TINY.replacen("\"mean\"", "\"max\"", 1), |graph, name| {
            graph.replace(&format!("\"{name}\""), &format!("\"{name}{HOSTILE}\""))
        });
    let link = json!({"name": HOSTILE, "points": [[8, 1], [1 << 20, 9000]]});
    let sandbox = Sandbox::new()
        .with("odd.json", graph)
        .with("link.json", link.to_string());
    sandbox.stdout("fuse odd.json -l link.json --report plan.html --picture plan.svg");
    sandbox
}

#[test]
fn names_stay_text() {
    let sandbox = hostile_sandbox();
    let (page, picture) = (sandbox.read("plan.html"), sandbox.read("plan.svg"));
    for text in [&page, &picture] {
        assert!(!text.contains("<img") && !text.contains("<!--"));
        assert_mentions(text, &["tiny&lt;/script&gt;", "&amp;amp;"]);
    }
    assert!(
        !page.contains("://"),
        "the page needs nothing from elsewhere"
    );
    let refused = &page_data(&page)["refusals"]["their reductions differ"];
    assert_eq!(refused[0][1], format!("w2.grad{HOSTILE}"));
}

#[test]
fn a_graph_with_nothing_in_it_is_drawn_too() {
    let sandbox = Sandbox::new().with("empty.json", r#"{"gradfuse": 1, "nodes": []}"#);
    sandbox.stdout("fuse empty.json --report plan.html --trace trace.json --picture plan.svg");
    for name in ["plan.html", "trace.json", "plan.svg"] {
        assert!(!sandbox.read(name).contains("NaN"), "{name}");
    }
}

#[test]
#[ignore = "needs chromium"]
fn a_browser_draws_the_page() {
    let sandbox = hostile_sandbox().with("large.json", graph_to_json(&backward(&[256; 10_000])));
    sandbox.stdout("fuse large.json -s unfused -l 100GB/s,1us --report large.html");
    let document = |name: &str| {
        let mut browser = Command::new("chromium");
        browser
            .args([
                "--headless",
                "--disable-gpu",
                "--disable-background-networking",
                "--disable-component-update",
            ])
            .args([
                "--no-first-run",
                "--enable-logging=stderr",
                "--virtual-time-budget=1000",
                "--dump-dom",
            ])
            .arg(format!(
                "--user-data-dir={}",
                sandbox.path("profile").display()
            ))
            .args(runs_as_root(&sandbox).then_some("--no-sandbox"));
        let output = browser.arg(sandbox.path(name)).output().unwrap();
        let log = String::from_utf8_lossy(&output.stderr);
        assert!(output.status.success() && !log.contains("CONSOLE"), "{log}");
        String::from_utf8(output.stdout).unwrap()
    };
    let hostile = document("plan.html");
    assert!(!hostile.contains("<img"));
    assert_mentions(
        hostile,
        &["1 merge: their reductions differ", "w2.grad&lt;/script&gt;"],
    );
    let large = document("large.html");
    assert_mentions(&large, &["1 to 25 of 10000", "data-bucket=\"24\""]);
    assert!(large.matches("<tr").count() < 50);
}

/// Chromium's own sandbox does not start for root.
fn runs_as_root(sandbox: &Sandbox) -> bool {
    #[cfg(unix)]
    return std::os::unix::fs::MetadataExt::uid(&sandbox.path("").metadata().unwrap()) == 0;
    #[cfg(not(unix))]
    false
}
