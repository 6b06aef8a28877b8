//! The parameter server's kernels and whole rounds of a shard, each beside a plain copy of as many
//! gradient bytes. `benches/server_kernels.py` has the comparison with PyTorch.

use std::hint::black_box;

use criterion::{Criterion, Throughput, criterion_group, criterion_main};
use gradfuse::runtime::{Adam, FirstStep, Gradient, Optimizer, Reducer, Sgd, Shard, Table};
use gradfuse::server::{OutOfRange, Sharding, SparseGradient};
use rand_chacha::ChaCha8Rng;
use rand_chacha::rand_core::SeedableRng;
use rand_distr::{Distribution, Uniform};

const WORKERS: usize = 4;

/// Every worker pushes `gradient`, and then each pulls.
fn round(shard: &Shard, gradient: Gradient, out: &mut [f32]) {
    for worker in 0..WORKERS {
        shard.push("w", worker, gradient.into()).unwrap();
    }
    for worker in 0..WORKERS {
        match gradient {
            Gradient::Sparse(rows) => shard.pull_rows("w", worker, rows.indices(), out).unwrap(),
            _ => shard.pull("w", worker, out).unwrap(),
        }
    }
}

fn shard(table: Table, optimizer: Optimizer) -> Shard {
    let (mut shard, weight) = (Shard::new(WORKERS).unwrap(), vec![0.5; table.length()]);
    shard.add("w", table, weight, optimizer).unwrap();
    shard
}

fn dense(c: &mut Criterion) {
    for length in [1 << 10, 1 << 24] {
        let [mut weight, mut accum, grad] = [(); 3].map(|()| vec![0.5f32; length]);
        let sgd = Sgd {
            momentum: 0.9,
            ..Sgd::new(1e-3)
        };
        let shard = shard(Table::new(0..length, 1), Optimizer::Sgd(sgd));

        let mut group = c.benchmark_group(format!("dense {length}"));
        group.throughput(Throughput::Bytes(size_of_val(&*grad) as u64));
        group.bench_function("copy", |b| {
            b.iter(|| black_box(&mut weight).copy_from_slice(&grad))
        });
        group.bench_function("SGD", |b| {
            b.iter(|| {
                sgd.step(&mut weight, &mut accum, FirstStep::No, &grad)
                    .unwrap()
            })
        });
        group.bench_function("round", |b| {
            b.iter(|| round(&shard, Gradient::Dense(&grad), &mut weight))
        });
    }
}

fn sparse(c: &mut Criterion) {
    for (rows, width, count) in [(1_000, 16, 256), (1_000_000, 64, 32_768)] {
        let any_row = Uniform::new(0, rows as i64).unwrap();
        let indices: Vec<_> = any_row
            .sample_iter(ChaCha8Rng::seed_from_u64(0))
            .take(count)
            .collect();
        let [values, mut out] = [(); 2].map(|()| vec![0.5f32; count * width]);
        let [mut weight, mut m, mut v] = [(); 3].map(|()| vec![0.5; rows * width]);
        let gradient = SparseGradient::new(&indices, &values, width).unwrap();
        let adam = Adam {
            lazy: true,
            ..Adam::new(1e-3)
        };
        let shard = shard(Table::new(0..rows, width), Optimizer::Adam(adam));
        let (sharding, mut parts) = (Sharding::new(rows, 8).unwrap(), Vec::new());
        let (mut reducer, refuse) = (Reducer::default(), OutOfRange::Refuse);

        let mut group = c.benchmark_group(format!("sparse {count} of {rows}x{width}"));
        group.throughput(Throughput::Bytes(size_of_val(&*values) as u64));
        group.bench_function("copy", |b| {
            b.iter(|| black_box(&mut out).copy_from_slice(&values))
        });
        group.bench_function("route", |b| {
            b.iter(|| sharding.route(gradient, refuse, &mut parts).unwrap())
        });
        group.bench_function("lazy Adam", |b| {
            b.iter(|| {
                let reduced = reducer.reduce(gradient, 0..rows, refuse).unwrap();
                adam.step(&mut weight, &mut m, &mut v, reduced).unwrap()
            })
        });
        group.bench_function("round", |b| {
            b.iter(|| round(&shard, Gradient::Sparse(gradient), &mut out))
        });
    }
}

criterion_group! {
    name = benches;
    config = Criterion::default().sample_size(10);
    targets = dense, sparse
}
criterion_main!(benches);
