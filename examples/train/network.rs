//! A small classifier, its training step as a graph, and its data.

use std::error::Error;

use gradfuse::ir::{Effect, Graph, GraphBuilder, NodeBuilder, NodeId, Type};
use gradfuse::runtime::{Executor, Init, Momentum, Optimizer, Shard, Table};
use gradfuse::server::Sharding;
use itertools::Itertools;

/// From the features to the classes. Each divides among two or three ranks, as does the batch.
const WIDTHS: [usize; 5] = [6, 18, 12, 18, 6];
const BATCH: usize = 12;
const SERVERS: usize = 2;
const LEARNING_RATE: f64 = 0.1;
const MOMENTUM: f64 = 0.8;

/// How the ranks come to agree on their weights.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Exchange {
    /// Each rank has every weight, and gradients are averaged.
    AllReduce,
    /// Each rank has a slice of every weight: they are gathered, and gradients are scattered.
    Sharded,
    /// Servers have the weights: ranks pull them, and push gradients.
    Server,
}

/// One way of training the network.
#[derive(Clone, Copy, Debug)]
pub struct Job {
    pub exchange: Exchange,
    pub ranks: usize,
}

/// What training gave.
#[derive(Debug)]
pub struct Outcome {
    /// The loss on the whole batch, at each step.
    pub losses: Vec<f32>,
    /// Every weight as the last step used it, end to end.
    pub weights: Vec<f32>,
}

impl Outcome {
    /// The bits of every number.
    pub fn bits(&self) -> Vec<u32> {
        self.numbers().map(f32::to_bits).collect()
    }

    /// The largest difference from `other`; NaN if either has one.
    pub fn distance(&self, other: &Self) -> f32 {
        let gaps = self
            .numbers()
            .zip_eq(other.numbers())
            .map(|(ours, theirs)| (ours - theirs).abs());
        gaps.max_by(f32::total_cmp).unwrap_or(0.0)
    }

    fn numbers(&self) -> impl Iterator<Item = f32> {
        self.losses.iter().chain(&self.weights).copied()
    }
}

/// A weight or a bias.
struct Weight {
    name: String,
    dims: Vec<usize>,
    /// The dimension that a sharded job cuts.
    dim: usize,
    seed: u64,
}

fn weights() -> Vec<Weight> {
    let layers = WIDTHS.into_iter().tuple_windows().enumerate();
    let both = layers.flat_map(|(layer, (from, to))| {
        [
            (format!("w{layer}"), vec![from, to], layer / 2),
            (format!("b{layer}"), vec![to], 0),
        ]
    });
    both.zip(1..)
        .map(|((name, dims, dim), seed)| Weight {
            name,
            dims,
            dim,
            seed,
        })
        .collect()
}

fn f32s(dims: &[usize]) -> Type {
    format!("f32[{}]", dims.iter().format(","))
        .parse()
        .expect("a valid type")
}

fn normal(deviation: f32, seed: u64, table: &Table) -> Vec<f32> {
    let init = Init::Normal {
        deviation,
        global_seed: 0,
        op_seed: seed,
    };
    init.values(table).expect("a small table")
}

impl Weight {
    fn table(&self, rows: std::ops::Range<usize>) -> Table {
        Table::new(rows, self.dims[1..].iter().product())
    }

    /// The first values of slice `part` of `parts`.
    fn slice(&self, part: usize, parts: usize) -> Vec<f32> {
        let run = self.dims[self.dim..].iter().product::<usize>() / parts;
        let whole = normal(0.3, self.seed, &self.table(0..self.dims[0]));
        whole
            .chunks(run)
            .skip(part)
            .step_by(parts)
            .flatten()
            .copied()
            .collect()
    }

    fn slice_type(&self, parts: usize) -> Type {
        let mut dims = self.dims.clone();
        dims[self.dim] /= parts;
        f32s(&dims)
    }
}

impl Job {
    /// One training step: fetch the weights, forward, backward, exchange, update.
    pub fn graph(self) -> Graph {
        let (mut b, weights, rows) = (
            GraphBuilder::new("classifier"),
            weights(),
            BATCH / self.ranks,
        );
        let stored = weights
            .iter()
            .map(|w| b.parameter(&w.name, w.slice_type(self.parts())).id())
            .collect_vec();
        let labels = b.input("labels", &*format!("s64[{rows}]")).id();
        let mut x = b.input("x", f32s(&[rows, WIDTHS[0]])).id();

        let mut saved = Vec::new();
        for (layer, &width) in WIDTHS[1..].iter().enumerate() {
            if layer > 0 {
                x = op(
                    &mut b,
                    format!("relu{layer}"),
                    "ReLU",
                    &[x],
                    &[rows, WIDTHS[layer]],
                )
                .id();
            }
            let [w, bias] = [2 * layer, 2 * layer + 1]
                .map(|at| self.fetch(&mut b, &weights[at], at, stored[at]));
            saved.push((x, w));
            x = op(
                &mut b,
                format!("product{layer}"),
                "MatMul",
                &[x, w],
                &[rows, width],
            )
            .id();
            x = op(
                &mut b,
                format!("dense{layer}"),
                "BiasAdd",
                &[x, bias],
                &[rows, width],
            )
            .id();
        }
        op(
            &mut b,
            "loss".into(),
            "SoftmaxCrossEntropy",
            &[x, labels],
            &[],
        )
        .loss()
        .output();

        let ty = b.type_of(x);
        let mut dy = b
            .op("dlogits", "SoftmaxCrossEntropyGrad", &[x, labels], ty)
            .id();
        let mut updates = Vec::new();
        for (layer, (x, w)) in saved.into_iter().enumerate().rev() {
            let (from, to) = (WIDTHS[layer], WIDTHS[layer + 1]);
            let db = op(&mut b, format!("db{layer}"), "BiasAddGrad", &[dy], &[to]).id();
            let dw = op(
                &mut b,
                format!("dw{layer}"),
                "MatMul",
                &[x, dy],
                &[from, to],
            )
            .attr("transpose_a", true)
            .id();
            for (at, grad) in [(2 * layer + 1, db), (2 * layer, dw)] {
                updates.push((at, self.send(&mut b, &weights[at], at, grad)));
            }
            if layer > 0 {
                let dx = op(
                    &mut b,
                    format!("dx{layer}"),
                    "MatMul",
                    &[dy, w],
                    &[rows, from],
                );
                let dx = dx.attr("transpose_b", true).id();
                dy = op(
                    &mut b,
                    format!("drelu{layer}"),
                    "ReluGrad",
                    &[dx, x],
                    &[rows, from],
                )
                .id();
            }
        }

        if self.exchange != Exchange::Server {
            let lr = b
                .op("lr", "Constant", &[], "f32[]")
                .attr("value", LEARNING_RATE)
                .id();
            let momentum = b
                .op("momentum", "Constant", &[], "f32[]")
                .attr("value", MOMENTUM)
                .id();
            for (at, grad) in updates {
                let name = &weights[at].name;
                let accum = b
                    .input(
                        format!("{name}.accum"),
                        weights[at].slice_type(self.parts()),
                    )
                    .id();
                let inputs = [stored[at], accum, lr, grad, momentum];
                b.op(format!("{name}.update"), "Momentum", &inputs, Type::unit())
                    .effect(Effect::Barrier);
            }
        }
        b.finish().expect("a valid graph")
    }

    /// Trains for `steps` steps on an executor of this job's graph, fused or not.
    pub fn train(self, mut executor: Executor, steps: usize) -> Result<Outcome, Box<dyn Error>> {
        self.load_weights(&mut executor)?;
        self.load_data(&mut executor)?;
        let mut losses = Vec::new();
        for _ in 0..steps {
            executor.step()?;
            let own = (0..self.ranks).map(|rank| executor.get(rank, "loss").map(|loss| loss[0]));
            losses.push(own.sum::<Result<f32, _>>()? / self.ranks as f32);
        }
        let used = weights()
            .into_iter()
            .map(|w| executor.get(self.ranks - 1, &format!("{}.whole", w.name)));
        Ok(Outcome {
            losses,
            weights: used.collect::<Result<Vec<_>, _>>()?.concat(),
        })
    }

    /// The number of slices that a rank's own copy of a weight is one of.
    fn parts(self) -> usize {
        if self.exchange == Exchange::Sharded {
            self.ranks
        } else {
            1
        }
    }

    fn fetch(self, b: &mut GraphBuilder, weight: &Weight, index: usize, stored: NodeId) -> NodeId {
        let ops = ["Mirror", "AllGather", "PullWeight"];
        let node = b.op(
            format!("{}.whole", weight.name),
            ops[self.exchange as usize],
            &[stored],
            f32s(&weight.dims),
        );
        self.describe(node, weight, index).output().id()
    }

    fn send(self, b: &mut GraphBuilder, weight: &Weight, index: usize, grad: NodeId) -> NodeId {
        let (ops, ty) = (
            ["AllReduce", "ReduceScatter", "PushWeight"],
            weight.slice_type(self.parts()),
        );
        let node = b.op(
            format!("{}.grad", weight.name),
            ops[self.exchange as usize],
            &[grad],
            ty,
        );
        self.describe(node.attr("reduce", "mean"), weight, index)
            .id()
    }

    fn describe<'b>(self, node: NodeBuilder<'b>, weight: &Weight, index: usize) -> NodeBuilder<'b> {
        let node = node
            .attr("parameter", &*weight.name)
            .attr("fusion", 1 + index % 3);
        match self.exchange {
            Exchange::AllReduce => node,
            Exchange::Sharded => node.attr("dim", weight.dim),
            Exchange::Server => node.attr("name", &*weight.name).attr("index", index),
        }
    }

    fn load_weights(self, executor: &mut Executor) -> Result<(), Box<dyn Error>> {
        for (weight, rank) in weights().iter().cartesian_product(0..self.ranks) {
            let values = weight.slice(rank % self.parts(), self.parts());
            let zeros = vec![0.0; values.len()];
            if self.exchange == Exchange::Server {
                executor.set(rank, &weight.name, zeros)?;
            } else {
                executor.set(rank, &weight.name, values)?;
                executor.set(rank, &format!("{}.accum", weight.name), zeros)?;
            }
        }
        for server in (0..SERVERS).filter(|_| self.exchange == Exchange::Server) {
            let mut shard = Shard::new(self.ranks)?;
            for weight in weights() {
                let table = weight.table(Sharding::new(weight.dims[0], SERVERS)?.shard(server)?);
                let values = normal(0.3, weight.seed, &table);
                shard.add(
                    &weight.name,
                    table,
                    values,
                    Optimizer::Momentum(Momentum::new(LEARNING_RATE, MOMENTUM)),
                )?;
            }
            executor.add_server(shard);
        }
        Ok(())
    }

    /// Each rank gets its own rows of one batch. A sample's class is its largest feature.
    fn load_data(self, executor: &mut Executor) -> Result<(), Box<dyn Error>> {
        for (rank, rows) in Sharding::new(BATCH, self.ranks)?.shards().enumerate() {
            let x = normal(1.0, 0, &Table::new(rows, WIDTHS[0]));
            let largest = x
                .chunks(WIDTHS[0])
                .flat_map(|row| row.iter().position_max_by(|a, b| a.total_cmp(b)));
            executor.set(
                rank,
                "labels",
                largest.map(|class| class as i64).collect_vec(),
            )?;
            executor.set(rank, "x", x)?;
        }
        Ok(())
    }
}

/// A compute op. Its time is made up, so that the strategies have something to plan around.
fn op<'b>(
    b: &'b mut GraphBuilder,
    name: String,
    op: &str,
    inputs: &[NodeId],
    dims: &[usize],
) -> NodeBuilder<'b> {
    b.op(name, op, inputs, f32s(dims))
        .time_us(if op == "MatMul" { 20.0 } else { 2.0 })
}
