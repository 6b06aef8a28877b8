//! Generates training steps: a forward pass, a backward pass and perhaps an optimizer.

use gradfuse_passes::ir::{DType, Effect, Graph, GraphBuilder, NodeId, TensorType, Type};
use proptest::bool::weighted;
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;

const RANKS: u64 = 4;

#[derive(Clone, Copy, Debug)]
struct Layer {
    rows: u64,
    dtype: DType,
    group: &'static str,
    time_us: [u8; 3],
    /// It uses the first layer's weight.
    tied: bool,
    /// Its activation is reduced over the ranks, as in a cross-replica batch norm.
    synced: bool,
    dropout: bool,
    residual: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Optimizer {
    None,
    Functional,
    Clipped,
    InPlace,
}

prop_compose! {
    fn layer()(
        rows in (1..4u64, 0..10u32).prop_map(|(factor, log)| (RANKS * factor) << log),
        dtype in select(&[DType::F32, DType::F32, DType::Bf16]),
        group in select(&["world", "world", "world", "world", "pairs"]),
        time_us in [0..100u8, 0..100, 0..100],
        tied in weighted(0.15),
        synced in weighted(0.1),
        dropout in weighted(0.15),
        residual in weighted(0.4),
    ) -> Layer {
        Layer { rows, dtype, group, time_us, tied, synced, dropout, residual }
    }
}

/// Steps of up to `layers` layers.
pub fn training_step(layers: usize) -> impl Strategy<Value = Graph> {
    let optimizer = select(&[
        Optimizer::None,
        Optimizer::Functional,
        Optimizer::Clipped,
        Optimizer::InPlace,
    ]);
    (vec(layer(), 1..=layers), any::<bool>(), optimizer).prop_map(|(layers, sharded, optimizer)| {
        let mut step = Step {
            b: GraphBuilder::new("step"),
            layers,
            sharded,
            weights: Vec::new(),
        };
        let activations = step.forward();
        let gradients = step.backward(&activations);
        step.update(optimizer, &gradients);
        step.b.finish().unwrap()
    })
}

const ACTIVATION: &str = "f32[64,3]";

struct Step {
    b: GraphBuilder,
    layers: Vec<Layer>,
    sharded: bool,
    weights: Vec<NodeId>,
}

impl Step {
    fn owner(&self, at: usize) -> usize {
        if self.layers[at].tied { 0 } else { at }
    }

    fn weight_type(&self, at: usize, is_shard: bool) -> Type {
        let Layer { rows, dtype, .. } = self.layers[self.owner(at)];
        TensorType::new(dtype, &[if is_shard { rows / RANKS } else { rows }, 3])
            .unwrap()
            .into()
    }

    /// The weight of a layer, gathered afresh if it is sharded.
    fn weight(&mut self, at: usize, phase: &str) -> NodeId {
        let (owner, whole) = (self.owner(at), self.weight_type(at, false));
        if !self.sharded {
            return self.weights[owner];
        }
        let gather = self.b.op(
            format!("w{at}.{phase}"),
            "AllGather",
            &[self.weights[owner]],
            whole,
        );
        gather
            .attr("group", self.layers[owner].group)
            .attr("parameter", format!("w{owner}"))
            .id()
    }

    fn forward(&mut self) -> Vec<NodeId> {
        for at in 0..self.layers.len() {
            let ty = self.weight_type(at, self.sharded);
            let weight = if self.owner(at) == at {
                self.b.parameter(format!("w{at}"), ty).id()
            } else {
                self.weights[0]
            };
            self.weights.push(weight);
        }
        let mut activations = vec![self.b.input("x", ACTIVATION).id()];
        for (at, layer) in self.layers.clone().into_iter().enumerate() {
            let (x, weight) = (activations[at], self.weight(at, "forward"));
            let mut y = self
                .b
                .op(format!("y{at}"), "matmul", &[x, weight], ACTIVATION)
                .time_us(layer.time_us[0].into())
                .id();
            if layer.synced {
                y = self.b.all_reduce(format!("sync{at}"), y).id();
            }
            if layer.dropout {
                y = self
                    .b
                    .op(format!("drop{at}"), "dropout", &[y], ACTIVATION)
                    .effect(Effect::Random)
                    .id();
            }
            if layer.residual {
                y = self
                    .b
                    .op(format!("add{at}"), "add", &[x, y], ACTIVATION)
                    .time_us(1.0)
                    .id();
            }
            activations.push(y);
        }
        activations
    }

    /// Returns each weight with its reduced gradient.
    fn backward(&mut self, activations: &[NodeId]) -> Vec<(usize, NodeId)> {
        let mut dy = self
            .b
            .op("loss", "sum", &[activations[self.layers.len()]], "f32[]")
            .loss()
            .output()
            .id();
        let (mut tied, mut gradients) = (None, Vec::new());
        for (at, layer) in self.layers.clone().into_iter().enumerate().rev() {
            let inputs: Vec<_> = [dy, activations[at]]
                .into_iter()
                .chain(tied.filter(|_| self.owner(at) == 0))
                .collect();
            let whole = self.weight_type(at, false);
            let dw = self
                .b
                .op(format!("dw{at}"), "matmul", &inputs, whole)
                .time_us(layer.time_us[1].into())
                .id();
            if self.owner(at) == at {
                let (op, ty) = (
                    if self.sharded {
                        "ReduceScatter"
                    } else {
                        "AllReduce"
                    },
                    self.weight_type(at, self.sharded),
                );
                let reduction = self
                    .b
                    .op(format!("w{at}.grad"), op, &[dw], ty)
                    .attr("group", layer.group);
                gradients.push((
                    at,
                    reduction
                        .attr("parameter", format!("w{at}"))
                        .attr("fusion", at % 3)
                        .id(),
                ));
            } else {
                tied = Some(dw);
            }
            let weight = self.weight(at, "backward");
            dy = self
                .b
                .op(format!("dx{at}"), "matmul", &[dy, weight], ACTIVATION)
                .time_us(layer.time_us[2].into())
                .id();
        }
        gradients
    }

    fn update(&mut self, optimizer: Optimizer, gradients: &[(usize, NodeId)]) {
        let scale = (optimizer == Optimizer::Clipped).then(|| {
            let all: Vec<_> = gradients.iter().map(|&(_, gradient)| gradient).collect();
            let norm = self.b.op("norm", "norm", &all, "f32[]").time_us(5.0).id();
            self.b.all_reduce("norm.sum", norm).id()
        });
        for &(at, gradient) in gradients.iter().rev() {
            if optimizer == Optimizer::None {
                self.b.output(gradient);
                continue;
            }
            let inputs: Vec<_> = [self.weights[at], gradient]
                .into_iter()
                .chain(scale)
                .collect();
            let (ty, in_place) = (self.b.type_of(gradient), optimizer == Optimizer::InPlace);
            let update = self
                .b
                .op(format!("w{at}.next"), "sgd", &inputs, ty)
                .time_us(10.0)
                .output();
            if in_place {
                update.view().effect(Effect::Barrier);
            }
        }
    }
}
