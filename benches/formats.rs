//! Reading and writing each file format, beside serde_json's untyped values on the same text;
//! then reports and `compare`.

use criterion::{Criterion, Throughput, criterion_group, criterion_main};
use gradfuse::compare::compare;
use gradfuse::partition::Auto;
use gradfuse::report::Report;
use gradfuse::{Options, formats};
use serde_json::Value;

const BERT: &str = "fixtures/graphs/bert-base.json.gz";

fn graph_files(c: &mut Criterion) {
    let text = formats::read_text(BERT).unwrap();
    let graph = formats::parse_graph(&text).unwrap();
    let value: Value = serde_json::from_str(&text).unwrap();
    let mut group = c.benchmark_group("graph file");
    group.throughput(Throughput::Bytes(text.len() as u64));
    group.bench_function("unzip", |b| b.iter(|| formats::read_text(BERT).unwrap()));
    group.bench_function("read and verify", |b| {
        b.iter(|| formats::parse_graph(&text).unwrap())
    });
    group.bench_function("read untyped", |b| {
        b.iter(|| serde_json::from_str::<Value>(&text).unwrap())
    });
    group.bench_function("write", |b| b.iter(|| formats::graph_to_json(&graph)));
    group.bench_function("write untyped", |b| {
        b.iter(|| serde_json::to_string(&value).unwrap())
    });
}

fn plans_and_links(c: &mut Criterion) {
    let graph = formats::read_graph(BERT).unwrap();
    let plan = gradfuse::plan(&graph, &Auto, &Options::default()).unwrap();
    let text = formats::plan_to_json(&plan);
    c.bench_function("plan file/read", |b| {
        b.iter(|| formats::parse_plan(&text).unwrap())
    });
    c.bench_function("plan file/write", |b| {
        b.iter(|| formats::plan_to_json(&plan))
    });

    let chatter =
        "gpu-0:400:410 [0] NCCL INFO Channel 03 : 7[7] -> 6[6] via P2P/IPC/read\n".repeat(10_000);
    let log = chatter + &formats::read_text("fixtures/links/several-tests.txt").unwrap();
    c.bench_function("nccl-tests log/10,000 lines", |b| {
        b.iter(|| formats::parse_link(&log, "log").unwrap())
    });
}

fn reports(c: &mut Criterion) {
    let (graph, options) = (formats::read_graph(BERT).unwrap(), Options::default());
    let fused = gradfuse::fuse(&graph, &Auto, &options).unwrap();
    let report = || Report::new(&graph, &fused.graph, &fused.plan, &options);
    c.bench_function("report/page", |b| b.iter(|| report().html()));
    c.bench_function("report/trace", |b| b.iter(|| report().trace()));
    c.bench_function("report/picture", |b| b.iter(|| report().svg()));
    c.bench_function("compare/bert-base", |b| {
        b.iter(|| compare(&graph, &options).unwrap())
    });
}

criterion_group!(benches, graph_files, plans_and_links, reports);
criterion_main!(benches);
