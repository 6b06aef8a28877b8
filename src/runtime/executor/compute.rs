//! The ops of a dense network and of its gradient. They are plain rather than fast.

use itertools::Itertools;

use super::tensor::{dims_of, elements};
use super::{Memory, unrunnable};
use crate::ir::{DType, Graph, Node, NodeId, Value};
use crate::runtime::error::{Error, try_filled};
use crate::runtime::real;

/// A compute op whose types have been checked.
#[derive(Debug)]
pub(super) enum Kernel {
    Fill(f32),
    /// The strides of each factor: along the result's dimension, and along the summed one.
    MatMul {
        columns: usize,
        depth: usize,
        a: [usize; 2],
        b: [usize; 2],
    },
    /// The second input is repeated along the first: a bias, or a tensor of the same shape.
    Add,
    SumRows,
    Relu,
    ReluGrad,
    CrossEntropy,
    CrossEntropyGrad,
}

const OPS: [&str; 9] = [
    "Constant",
    "MatMul",
    "BiasAdd",
    "BiasAddGrad",
    "Add",
    "ReLU",
    "ReluGrad",
    "SoftmaxCrossEntropy",
    "SoftmaxCrossEntropyGrad",
];

impl Kernel {
    pub fn new(graph: &Graph, node: &Node) -> Result<Self, Error> {
        let op = node.op_name();
        if !OPS.contains(&op) {
            let known = OPS.join(", ");
            return Err(unrunnable(format!(
                "the executor cannot run {op:?}; besides communication and the optimizers it knows {known}"
            )));
        }
        let types = || node.inputs.iter().map(|&input| &graph[input].ty);
        let dims = types().enumerate().map(|(operand, ty)| match operand {
            1 if op.starts_with("Softmax") => dims_of(ty, DType::S64),
            _ => dims_of(ty, DType::F32),
        });
        let dims: Vec<_> = dims.try_collect()?;
        let result = dims_of(&node.ty, DType::F32)?;
        let inferred = Self::infer(node, &dims.iter().map(Vec::as_slice).collect_vec(), &result)?;
        inferred.ok_or_else(|| {
            unrunnable(format!(
                "{op} cannot make {} from ({})",
                node.ty,
                types().format(", ")
            ))
        })
    }

    fn infer(node: &Node, inputs: &[&[usize]], result: &[usize]) -> Result<Option<Self>, Error> {
        Ok(Some(match (node.op_name(), inputs, result) {
            ("Constant", [], _) => {
                let value = node.attrs.get("value").and_then(Value::as_f64);
                let missing = || unrunnable("it needs a number as its attribute `value`");
                Self::Fill(value.ok_or_else(missing)? as f32)
            }
            ("MatMul", &[&[a0, a1], &[b0, b1]], &[rows, columns]) => {
                let (a, depth, a_rows) = if flag(node, "transpose_a")? {
                    ([1, a1], a0, a1)
                } else {
                    ([a1, 1], a1, a0)
                };
                let (b, b_dims) = if flag(node, "transpose_b")? {
                    ([b1, 1], [b1, b0])
                } else {
                    ([1, b1], [b0, b1])
                };
                let fits = a_rows == rows && b_dims == [depth, columns];
                return Ok(fits.then_some(Self::MatMul {
                    columns,
                    depth,
                    a,
                    b,
                }));
            }
            ("BiasAdd", &[x @ [_, columns], [bias]], _) if x == result && columns == bias => {
                Self::Add
            }
            ("BiasAddGrad", [[_, columns]], [bias]) if columns == bias => Self::SumRows,
            ("Add", &[a, b], _) if a == result && b == result => Self::Add,
            ("ReLU", &[x], _) if x == result => Self::Relu,
            ("ReluGrad", &[dy, x], _) if dy == result && x == result => Self::ReluGrad,
            ("SoftmaxCrossEntropy", [[rows @ (1..), (1..)], [labels]], []) if rows == labels => {
                Self::CrossEntropy
            }
            ("SoftmaxCrossEntropyGrad", &[logits @ [rows @ (1..), (1..)], [labels]], _)
                if logits == result && rows == labels =>
            {
                Self::CrossEntropyGrad
            }
            _ => return Ok(None),
        }))
    }

    pub fn run(&self, id: NodeId, node: &Node, memory: &mut Memory) -> Result<(), Error> {
        let mut result = try_filled("its result", 0.0, elements(&node.ty))?;
        if !result.is_empty() {
            self.evaluate(node, memory, &mut result)?;
        }
        memory.store(id, [result.into()]);
        Ok(())
    }

    /// Fills `result`, which starts as zeros.
    fn evaluate(&self, node: &Node, memory: &Memory, result: &mut [f32]) -> Result<(), Error> {
        let input = |operand: usize| memory.tensor(node.inputs[operand]).floats();
        let labels = || memory.tensor(node.inputs[1]).integers();
        let mut each = |element: &dyn Fn(usize) -> f32| {
            result
                .iter_mut()
                .enumerate()
                .for_each(|(at, value)| *value = element(at));
        };
        match *self {
            Self::Fill(value) => result.fill(value),
            Self::MatMul {
                columns,
                depth,
                a,
                b,
            } => {
                let (left, right) = (input(0), input(1));
                each(&|at| {
                    let (row, column) = (at / columns * a[0], at % columns * b[0]);
                    (0..depth)
                        .map(|k| left[row + k * a[1]] * right[column + k * b[1]])
                        .sum()
                });
            }
            Self::Add => each(&|at| input(0)[at] + input(1)[at % input(1).len()]),
            Self::SumRows => input(0)
                .chunks(result.len())
                .for_each(|row| real::add(result, row)),
            Self::Relu => each(&|at| input(0)[at].clamp(0.0, f32::INFINITY)),
            Self::ReluGrad => each(&|at| {
                if input(1)[at] > 0.0 {
                    input(0)[at]
                } else {
                    0.0
                }
            }),
            Self::CrossEntropy => {
                let losses = samples(input(0), labels())
                    .map_ok(|(logits, label)| log_sum_exp(logits) - logits[label]);
                result[0] = losses.sum::<Result<f32, _>>()? / labels().len() as f32;
            }
            Self::CrossEntropyGrad => {
                let rows = result.chunks_mut(input(0).len() / labels().len());
                for (row, sample) in rows.zip(samples(input(0), labels())) {
                    let (logits, label) = sample?;
                    let total = log_sum_exp(logits);
                    for (class, value) in row.iter_mut().enumerate() {
                        *value = ((logits[class] - total).exp() - f32::from(class == label))
                            / labels().len() as f32;
                    }
                }
            }
        }
        Ok(())
    }
}

fn flag(node: &Node, name: &str) -> Result<bool, Error> {
    let flag = node.attrs.get(name).map_or(Some(false), Value::as_bool);
    flag.ok_or_else(|| unrunnable(format!("its attribute `{name}` must be true or false")))
}

/// Each row of `logits`, with its label.
fn samples<'a>(
    logits: &'a [f32],
    labels: &'a [i64],
) -> impl Iterator<Item = Result<(&'a [f32], usize), Error>> {
    let classes = logits.len() / labels.len();
    logits
        .chunks(classes)
        .zip(labels)
        .map(move |(row, &label)| match usize::try_from(label) {
            Ok(class) if class < classes => Ok((row, class)),
            _ => Err(unrunnable(format!(
                "label {label} is not one of its {classes} classes"
            ))),
        })
}

fn log_sum_exp(logits: &[f32]) -> f32 {
    let top = logits.iter().copied().fold(f32::NEG_INFINITY, f32::max);
    top + logits
        .iter()
        .map(|logit| (logit - top).exp())
        .sum::<f32>()
        .ln()
}
