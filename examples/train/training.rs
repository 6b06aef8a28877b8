//! The classifier's first weights, its data and its training loop.

use std::ops::Range;

use gradfuse::runtime::{Error, Executor, Init, Momentum, Optimizer, Shard, Table};
use gradfuse::server::Sharding;
use itertools::Itertools;

use super::network::{BATCH, Exchange, Job, LEARNING_RATE, MOMENTUM, WIDTHS, Weight, layers};

const SERVERS: usize = 2;

/// What training gave.
#[derive(Debug)]
pub struct Outcome {
    /// The loss on the whole batch, at each step.
    pub losses: Vec<f32>,
    /// Every weight as the last step used it, end to end.
    weights: Vec<f32>,
}

impl Outcome {
    /// The bits of every number.
    pub fn bits(&self) -> Vec<u32> {
        self.numbers().map(f32::to_bits).collect()
    }

    /// The largest difference from `other`; NaN if either has one.
    pub fn distance(&self, other: &Self) -> f32 {
        let pairs = self.numbers().zip_eq(other.numbers());
        let gaps = pairs.map(|(ours, theirs)| (ours - theirs).abs());
        gaps.max_by(f32::total_cmp).unwrap_or(0.0)
    }

    fn numbers(&self) -> impl Iterator<Item = f32> {
        self.losses.iter().chain(&self.weights).copied()
    }
}

/// Trains for `steps` steps on an executor of the job's graph, fused or not.
pub fn train(job: Job, mut executor: Executor, steps: usize) -> Result<Outcome, Error> {
    let weights = layers().into_flattened();
    match job.exchange {
        Exchange::Server => load_servers(job, &weights, &mut executor)?,
        _ => load_ranks(job, &weights, &mut executor)?,
    }
    load_data(job, &mut executor)?;

    let mut losses = Vec::new();
    for _ in 0..steps {
        executor.step()?;
        let own = (0..job.ranks).map(|rank| Ok(executor.get(rank, "loss")?[0]));
        losses.push(own.sum::<Result<f32, Error>>()? / job.ranks as f32);
    }
    let whole = |weight: &Weight| executor.get(job.ranks - 1, &format!("{}.whole", weight.name));
    let weights = weights.iter().map(whole).flatten_ok();
    let weights = weights.map_ok(|&value| value).try_collect()?;
    Ok(Outcome { losses, weights })
}

fn load_ranks(job: Job, weights: &[Weight], executor: &mut Executor) -> Result<(), Error> {
    let parts = job.parts();
    for (weight, rank) in weights.iter().cartesian_product(0..job.ranks) {
        let (_, whole) = first_rows(weight, 0..weight.dims[0])?;
        let run = weight.dims[weight.dim..].iter().product::<usize>() / parts;
        let runs = whole.chunks(run).skip(rank % parts).step_by(parts);
        let slice = runs.collect_vec().concat();
        let accum = format!("{}.accum", weight.name);
        executor.set(rank, &accum, vec![0.0; slice.len()])?;
        executor.set(rank, &weight.name, slice)?;
    }
    Ok(())
}

fn load_servers(job: Job, weights: &[Weight], executor: &mut Executor) -> Result<(), Error> {
    let optimizer = Optimizer::Momentum(Momentum::new(LEARNING_RATE, MOMENTUM));
    for server in 0..SERVERS {
        let mut shard = Shard::new(job.ranks)?;
        for weight in weights {
            let rows = Sharding::new(weight.dims[0], SERVERS)?.shard(server)?;
            let (table, values) = first_rows(weight, rows)?;
            shard.add(&weight.name, table, values, optimizer)?;
        }
        executor.add_server(shard);
    }
    for (weight, rank) in weights.iter().cartesian_product(0..job.ranks) {
        executor.set(rank, &weight.name, vec![0.0; weight.dims.iter().product()])?;
    }
    Ok(())
}

/// Each rank gets its own rows of one batch. A sample's class is its largest feature.
fn load_data(job: Job, executor: &mut Executor) -> Result<(), Error> {
    let class = |row: &[f32]| row.iter().position_max_by(|a, b| a.total_cmp(b));
    for (rank, rows) in Sharding::new(BATCH, job.ranks)?.shards().enumerate() {
        let x = normal(1.0, 0).values(&Table::new(rows, WIDTHS[0]))?;
        let labels = x.chunks(WIDTHS[0]).flat_map(class).map(|at| at as i64);
        executor.set(rank, "labels", labels.collect_vec())?;
        executor.set(rank, "x", x)?;
    }
    Ok(())
}

/// Some rows of a weight, and their values before training.
fn first_rows(weight: &Weight, rows: Range<usize>) -> Result<(Table, Vec<f32>), Error> {
    let table = Table::new(rows, weight.dims[1..].iter().product());
    let values = normal(0.3, 1 + weight.index as u64).values(&table)?;
    Ok((table, values))
}

fn normal(deviation: f32, op_seed: u64) -> Init {
    Init::Normal {
        deviation,
        global_seed: 0,
        op_seed,
    }
}
