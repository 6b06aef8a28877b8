//! Reading and writing each file format, beside serde_json's untyped values on the same text.

use criterion::{Criterion, Throughput, criterion_group, criterion_main};
use gradfuse::formats;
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

criterion_group!(benches, graph_files);
criterion_main!(benches);
