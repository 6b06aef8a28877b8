//! The passes on a real step, data-parallel and sharded, and on many copies of it in a row.

use std::time::Duration;

use criterion::{Criterion, Throughput, criterion_group, criterion_main};
use gradfuse::cost::simulate;
use gradfuse::ir::{Graph, Header, NodeId};
use gradfuse::partition::{Auto, BestCap, Cost, Ddp, Fewest, ParaSize, SizeCap, Xla};
use gradfuse::{Options, Planner, Strategy, check, formats, fuse, plan, rewrite};

fn in_a_row(step: &Graph, copies: usize) -> Graph {
    let (mut nodes, mut header) = (Vec::new(), Header::default());
    for copy in 0..copies {
        let shifted = |id: NodeId| NodeId::new(copy * step.len() + id.index());
        for mut node in step.nodes().iter().cloned() {
            node.name = format!("{copy}/{}", node.name).into();
            node.inputs.iter_mut().for_each(|id| *id = shifted(*id));
            if let Some(parameter) = node.attrs.text("parameter") {
                node.attrs.set("parameter", format!("{copy}/{parameter}"));
            }
            nodes.push(node);
        }
        header
            .outputs
            .extend(step.outputs().iter().copied().map(shifted));
    }
    header.loss = step.loss().filter(|_| copies == 1);
    Graph::new(nodes, header).unwrap()
}

fn passes(c: &mut Criterion) {
    let options = Options::default();
    let in_order = Options {
        keep_compute_order: true,
        ..Options::default()
    };
    let para_size = ParaSize::new(2.0, 1.0, 1e-7, 1e-9);
    let size_cap = SizeCap { bytes: 25 << 20 };
    let rules: [&dyn Strategy; 8] = [
        &Auto,
        &BestCap,
        &Ddp::default(),
        &Xla::default(),
        &Fewest,
        &size_cap,
        &Cost::default(),
        &para_size,
    ];
    for (name, sizes) in [
        ("bert-base", [1, 12, 120]),
        ("bert-base-sharded", [1, 4, 40]),
    ] {
        let step = formats::read_graph(format!("fixtures/graphs/{name}.json.gz")).unwrap();
        for copies in sizes {
            let graph = in_a_row(&step, copies);
            let fused = fuse(&graph, &Auto, &options).unwrap();
            let mut group = c.benchmark_group(format!("{name} x{copies}"));
            group.throughput(Throughput::Elements(graph.len() as u64));
            for rule in rules {
                group.bench_function(rule.name(), |b| {
                    b.iter(|| plan(&graph, rule, &options).unwrap())
                });
            }
            group.bench_function("auto, order kept", |b| {
                b.iter(|| plan(&graph, &Auto, &in_order).unwrap())
            });
            group.bench_function("analysis and bound", |b| {
                b.iter(|| Planner::new(&graph, &options).unwrap().lower_bound_us())
            });
            group.bench_function("rewrite", |b| {
                b.iter(|| rewrite(&graph, &fused.plan).unwrap())
            });
            group.bench_function("check", |b| b.iter(|| check(&graph, &fused.graph).unwrap()));
            group.bench_function("simulate", |b| b.iter(|| simulate(&graph, &options.costs)));
        }
    }
}

criterion_group! {
    name = benches;
    config = Criterion::default().sample_size(10).warm_up_time(Duration::from_millis(100)).measurement_time(Duration::from_millis(500));
    targets = passes
}
criterion_main!(benches);
