//! A small classifier, and its training step as a graph.

use gradfuse::ir::{Effect, Graph, GraphBuilder, NodeBuilder, NodeId, Type};
use itertools::Itertools;

/// From the features to the classes. Each divides among two or three ranks, as does the batch.
pub const WIDTHS: [usize; 5] = [6, 18, 12, 18, 6];
pub const BATCH: usize = 12;
pub const LEARNING_RATE: f64 = 0.1;
pub const MOMENTUM: f64 = 0.8;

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

/// A weight or a bias.
pub struct Weight {
    pub name: String,
    pub index: usize,
    pub dims: Vec<usize>,
    /// The dimension that a sharded job cuts.
    pub dim: usize,
}

/// The weight and the bias of each layer.
pub fn layers() -> Vec<[Weight; 2]> {
    let weight = |name, index, dims, dim| Weight {
        name,
        index,
        dims,
        dim,
    };
    let shapes = WIDTHS.into_iter().tuple_windows().enumerate();
    let layers = shapes.map(|(i, (from, to))| {
        [
            weight(format!("w{i}"), 2 * i, vec![from, to], i / 2),
            weight(format!("b{i}"), 2 * i + 1, vec![to], 0),
        ]
    });
    layers.collect()
}

impl Job {
    /// The whole batch in one process.
    pub const ALONE: Self = Self {
        exchange: Exchange::AllReduce,
        ranks: 1,
    };

    /// One training step: fetch the weights, forward, backward, exchange, update.
    pub fn graph(self) -> Graph {
        let (layers, rows) = (layers(), BATCH / self.ranks);
        let mut b = GraphBuilder::new("classifier");
        let weights = layers.as_flattened().iter();
        let stored = weights.map(|w| b.parameter(&w.name, self.slice_type(w)).id());
        let stored = stored.collect();
        let labels = b.input("labels", &*format!("s64[{rows}]")).id();
        let x = b.input("x", f32s(&[rows, WIDTHS[0]])).id();

        let mut step = Step {
            job: self,
            b,
            rows,
            stored,
        };
        let (logits, saved) = step.forward(&layers, x);
        let dlogits = step.loss(logits, labels);
        let gradients = step.backward(&layers, saved, dlogits);
        if self.exchange != Exchange::Server {
            step.update(gradients);
        }
        step.b.finish().expect("a valid graph")
    }

    /// The number of slices that a rank's own copy of a weight is one of.
    pub fn parts(self) -> usize {
        match self.exchange {
            Exchange::Sharded => self.ranks,
            Exchange::AllReduce | Exchange::Server => 1,
        }
    }

    fn slice_type(self, weight: &Weight) -> Type {
        let mut dims = weight.dims.clone();
        dims[weight.dim] /= self.parts();
        f32s(&dims)
    }
}

/// A graph under construction.
struct Step {
    job: Job,
    b: GraphBuilder,
    /// One rank's share of the batch.
    rows: usize,
    /// The `Parameter` of each weight.
    stored: Vec<NodeId>,
}

impl Step {
    /// The logits, and the two factors of each layer's product.
    fn forward(&mut self, layers: &[[Weight; 2]], mut x: NodeId) -> (NodeId, Vec<[NodeId; 2]>) {
        let mut saved = Vec::new();
        for (i, [weight, bias]) in layers.iter().enumerate() {
            let (from, to) = ([self.rows, WIDTHS[i]], [self.rows, WIDTHS[i + 1]]);
            if i > 0 {
                x = self.op(("relu", i), "ReLU", &[x], &from).id();
            }
            let [w, bias] = [weight, bias].map(|weight| self.fetch(weight));
            saved.push([x, w]);
            x = self.op(("product", i), "MatMul", &[x, w], &to).id();
            x = self.op(("dense", i), "BiasAdd", &[x, bias], &to).id();
        }
        (x, saved)
    }

    /// Adds the loss, and returns its gradient.
    fn loss(&mut self, logits: NodeId, labels: NodeId) -> NodeId {
        let (inputs, ty) = ([logits, labels], self.b.type_of(logits));
        let loss = self.b.op("loss", "SoftmaxCrossEntropy", &inputs, "f32[]");
        loss.loss().output();
        let grad = self.b.op("dlogits", "SoftmaxCrossEntropyGrad", &inputs, ty);
        grad.id()
    }

    /// Each weight, with its gradient as the exchange leaves it.
    fn backward<'w>(
        &mut self,
        layers: &'w [[Weight; 2]],
        saved: Vec<[NodeId; 2]>,
        mut dy: NodeId,
    ) -> Vec<(&'w Weight, NodeId)> {
        let mut gradients = Vec::new();
        for (i, ([weight, bias], [x, w])) in layers.iter().zip(saved).enumerate().rev() {
            let db = self.op(("db", i), "BiasAddGrad", &[dy], &bias.dims).id();
            gradients.push((bias, self.send(bias, db)));
            let dw = self.op(("dw", i), "MatMul", &[x, dy], &weight.dims);
            let dw = dw.attr("transpose_a", true).id();
            gradients.push((weight, self.send(weight, dw)));
            if i > 0 {
                let dims = [self.rows, WIDTHS[i]];
                let dx = self.op(("dx", i), "MatMul", &[dy, w], &dims);
                let dx = dx.attr("transpose_b", true).id();
                dy = self.op(("drelu", i), "ReluGrad", &[dx, x], &dims).id();
            }
        }
        gradients
    }

    fn update(&mut self, gradients: Vec<(&Weight, NodeId)>) {
        let b = &mut self.b;
        let [lr, momentum] =
            [("lr", LEARNING_RATE), ("momentum", MOMENTUM)].map(|(name, value)| {
                let constant = b.op(name, "Constant", &[], "f32[]");
                constant.attr("value", value).id()
            });
        for (weight @ Weight { name, index, .. }, grad) in gradients {
            let accum = b.input(format!("{name}.accum"), self.job.slice_type(weight));
            let inputs = [self.stored[*index], accum.id(), lr, grad, momentum];
            let update = b.op(format!("{name}.update"), "Momentum", &inputs, Type::unit());
            update.effect(Effect::Barrier);
        }
    }

    /// The whole of a weight, for this step.
    fn fetch(&mut self, weight: &Weight) -> NodeId {
        let op = match self.job.exchange {
            Exchange::AllReduce => "Mirror",
            Exchange::Sharded => "AllGather",
            Exchange::Server => "PullWeight",
        };
        let (name, stored) = (format!("{}.whole", weight.name), self.stored[weight.index]);
        let node = self.b.op(name, op, &[stored], f32s(&weight.dims));
        describe(node, self.job.exchange, weight).output().id()
    }

    fn send(&mut self, weight: &Weight, grad: NodeId) -> NodeId {
        let op = match self.job.exchange {
            Exchange::AllReduce => "AllReduce",
            Exchange::Sharded => "ReduceScatter",
            Exchange::Server => "PushWeight",
        };
        let (name, ty) = (format!("{}.grad", weight.name), self.job.slice_type(weight));
        let node = self.b.op(name, op, &[grad], ty).attr("reduce", "mean");
        describe(node, self.job.exchange, weight).id()
    }

    /// A compute op. Its time is made up, so that the strategies have something to plan around.
    fn op(
        &mut self,
        (name, layer): (&str, usize),
        op: &str,
        inputs: &[NodeId],
        dims: &[usize],
    ) -> NodeBuilder<'_> {
        let node = self.b.op(format!("{name}{layer}"), op, inputs, f32s(dims));
        node.time_us(if op == "MatMul" { 20.0 } else { 2.0 })
    }
}

fn describe<'b>(node: NodeBuilder<'b>, exchange: Exchange, weight: &Weight) -> NodeBuilder<'b> {
    let (name, index) = (&*weight.name, weight.index);
    let node = node.attr("parameter", name).attr("fusion", 1 + index % 3);
    match exchange {
        Exchange::AllReduce => node,
        Exchange::Sharded => node.attr("dim", weight.dim),
        Exchange::Server => node.attr("name", name).attr("index", index),
    }
}

fn f32s(dims: &[usize]) -> Type {
    let text = format!("f32[{}]", dims.iter().format(","));
    text.parse().expect("a valid type")
}
