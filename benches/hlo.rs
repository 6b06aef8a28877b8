//! Each stage of fusing an HLO module: the bundled dump, or the file in `GRADFUSE_BENCH_HLO`.

use criterion::{Criterion, Throughput, criterion_group, criterion_main};
use gradfuse::hlo::{self, Module};
use gradfuse::partition::{Auto, Fewest};
use gradfuse::{Options, Strategy, formats, plan, rewrite};

fn stages(c: &mut Criterion) {
    let path = std::env::var("GRADFUSE_BENCH_HLO");
    let text =
        formats::read_text(path.as_deref().unwrap_or("fixtures/hlo/transformer.hlo.gz")).unwrap();
    let (module, options) = (Module::parse(&text).unwrap(), Options::default());
    let graphs = || module.computations(&options.costs.device).unwrap();
    let graph = graphs().pop().expect("the module has collectives").graph;
    let fused = module.fuse(&Auto, &options).unwrap().text;
    let fused = Module::parse(&fused).unwrap();

    let mut group = c.benchmark_group("hlo");
    group.throughput(Throughput::Bytes(text.len() as u64));
    group.bench_function("read", |b| b.iter(|| Module::parse(&text).unwrap()));
    group.bench_function("graphs and costs", |b| b.iter(graphs));
    for strategy in [&Fewest as &dyn Strategy, &Auto] {
        let name = strategy.name();
        group.bench_function(format!("{name}/plan and rewrite"), |b| {
            b.iter(|| rewrite(&graph, &plan(&graph, strategy, &options).unwrap()).unwrap())
        });
        group.bench_function(format!("{name}/from module to checked text"), |b| {
            b.iter(|| module.fuse(strategy, &options).unwrap())
        });
    }
    group.bench_function("check two modules", |b| {
        b.iter(|| hlo::check(&module, &fused).unwrap())
    });
}

criterion_group!(benches, stages);
criterion_main!(benches);
