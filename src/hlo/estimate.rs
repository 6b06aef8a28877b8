//! Op times from shapes: the arithmetic and memory traffic of each kernel, on a roofline.

use super::calls::trip_count;
use super::syntax::{self, Body, Instruction, Module, Shape};
use crate::cost::{Device, matrix_multiplications};
use crate::ir::DType;

/// Nested loops multiply without bound; the verifier takes times up to this.
const MAX_TIME_US: f64 = 1e15;

/// The arithmetic of matrix products and convolutions. No other op is bound by it.
#[derive(Clone, Copy)]
struct Arithmetic {
    flops: f64,
    dtype: DType,
}

impl Arithmetic {
    const NONE: Self = Self {
        flops: 0.0,
        dtype: DType::F32,
    };

    fn and(self, other: Self) -> Self {
        Self {
            flops: self.flops + other.flops,
            dtype: if other.flops > self.flops {
                other.dtype
            } else {
                self.dtype
            },
        }
    }
}

/// What a call to one computation costs.
#[derive(Clone, Copy)]
struct Cost {
    arithmetic: Arithmetic,
    /// As the inside of one kernel: what it reads and writes.
    bytes: f64,
    /// As a part of the program: its kernels, one after another.
    time_us: f64,
}

pub(super) struct Estimator<'d> {
    device: &'d Device,
    costs: Vec<Cost>,
}

impl<'d> Estimator<'d> {
    /// `runs` tells the computations that are part of the program.
    pub fn new(module: &Module<'_>, runs: &[Option<u64>], device: &'d Device) -> Self {
        let mut estimator = Self {
            device,
            costs: Vec::with_capacity(module.bodies.len()),
        };
        let mut read = Vec::new();
        for (at, body) in module.bodies.iter().enumerate() {
            let instructions = || body.instructions.iter();
            let is_called = runs[at].is_some() && at != module.entry;
            estimator.costs.push(Cost {
                arithmetic: instructions()
                    .map(|inner| estimator.arithmetic(body, inner))
                    .fold(Arithmetic::NONE, Arithmetic::and),
                bytes: if runs[at].is_none() {
                    kernel_bytes(body, &mut read)
                } else {
                    0.0
                },
                time_us: if is_called {
                    instructions()
                        .map(|inner| estimator.time_us(body, inner))
                        .sum()
                } else {
                    0.0
                },
            });
        }
        estimator
    }

    /// The time that `instruction` takes from the compute stream. Communication takes none.
    pub fn time_us(&self, body: &Body<'_>, instruction: &Instruction<'_>) -> f64 {
        let called = || {
            instruction
                .callees
                .iter()
                .map(|&callee| self.costs[callee as usize])
        };
        let time_us = match instruction.opcode {
            "parameter" | "constant" | "after-all" => 0.0,
            "conditional" => called().map(|cost| cost.time_us).fold(0.0, f64::max),
            "while" | "call" => {
                called().map(|cost| cost.time_us).sum::<f64>() * trip_count(instruction) as f64
            }
            opcode
                if instruction.is_view()
                    || instruction.communicates
                    || opcode.ends_with("-done") =>
            {
                0.0
            }
            opcode => {
                let bytes = match opcode {
                    "fusion" | "async-start" => called().map(|cost| cost.bytes).sum(),
                    _ => {
                        (0..instruction.operands.len())
                            .map(|operand| bytes_read(body, instruction, operand))
                            .sum::<f64>()
                            + bytes_written(body, instruction)
                    }
                };
                let Arithmetic { flops, dtype } = self.arithmetic(body, instruction);
                self.device.time_us(flops, dtype, bytes)
            }
        };
        time_us.min(MAX_TIME_US)
    }

    fn arithmetic(&self, body: &Body<'_>, instruction: &Instruction<'_>) -> Arithmetic {
        let multiplications = match instruction.opcode {
            "fusion" | "async-start" => {
                let called = instruction
                    .callees
                    .iter()
                    .map(|&callee| self.costs[callee as usize].arithmetic);
                return called.fold(Arithmetic::NONE, Arithmetic::and);
            }
            "dot" | "ragged-dot" | "scaled-dot" => dot,
            "convolution" => convolution,
            "custom-call" => library_call,
            _ => return Arithmetic::NONE,
        };
        let counted = || {
            let mut operands = body.operands(instruction).map(|operand| &*operand.shape);
            let (left, right, result) = (
                operands.next()?,
                operands.next()?,
                instruction.shape.parts().first()?,
            );
            Some(Arithmetic {
                flops: 2.0 * multiplications(instruction, [left, right, result])?,
                dtype: left.dtype()?,
            })
        };
        counted().unwrap_or(Arithmetic::NONE)
    }
}

fn dot(dot: &Instruction<'_>, [left, _, result]: [&Shape<'_>; 3]) -> Option<f64> {
    let contracted = dot
        .attribute("lhs_contracting_dims")
        .and_then(syntax::numbers)
        .unwrap_or_default();
    let length: Option<f64> = contracted
        .iter()
        .map(|&dim| Some(*left.dims().get(dim as usize)? as f64))
        .product();
    Some(result.elements() * length?)
}

/// Each result takes one filter's worth of products, but for those on the holes of a dilated input.
fn convolution(convolution: &Instruction<'_>, [_, filter, result]: [&Shape<'_>; 3]) -> Option<f64> {
    let dilation = convolution
        .attribute("window")
        .and_then(|window| window.split_once("lhs_dilate=")?.1.split([' ', '}']).next());
    let holes: f64 = dilation
        .unwrap_or("1")
        .split('x')
        .filter_map(|factor| factor.parse::<u32>().ok())
        .map(f64::from)
        .product();
    Some(result.elements() * filter_size(convolution, filter)? / holes.max(1.0))
}

/// The elements of `filter` that go into one output feature.
fn filter_size(convolution: &Instruction<'_>, filter: &Shape<'_>) -> Option<f64> {
    let (_, labels) = convolution.attribute("dim_labels")?.split_once('_')?;
    let features = *filter.dims().get(labels.find('o')?)?;
    Some(filter.elements() / features.max(1) as f64)
}

/// On GPUs, products and convolutions are calls to cuBLAS and cuDNN.
fn library_call(call: &Instruction<'_>, [left, right, result]: [&Shape<'_>; 3]) -> Option<f64> {
    let target = call.attribute("custom_call_target")?;
    if target.contains("gemm") || target.contains("matmul") {
        return Some(matrix_multiplications(
            left.ty.as_tensor()?,
            right.ty.as_tensor()?,
            result.ty.as_tensor()?,
        ));
    }
    let (output, filter) = match target {
        _ if target.contains("BackwardInput") => (left, right),
        _ if target.contains("BackwardFilter") => (right, result),
        _ => (result, right),
    };
    Some(output.elements() * filter_size(call, filter)?)
}

/// A kernel reads each parameter at most once, and writes its result.
fn kernel_bytes(body: &Body<'_>, read: &mut Vec<f64>) -> f64 {
    read.clear();
    read.resize(body.instructions.len(), 0.0);
    for instruction in &body.instructions {
        for (place, &operand) in instruction.operands.iter().enumerate() {
            read[operand as usize] += bytes_read(body, instruction, place);
        }
    }
    let parameters = body
        .instructions
        .iter()
        .zip(read.iter())
        .filter(|(instruction, _)| instruction.opcode == "parameter");
    parameters
        .map(|(parameter, &read)| read.min(parameter.shape.bytes()))
        .sum::<f64>()
        + bytes_written(body, &body.instructions[body.root])
}

/// A slice reads only what it takes, and an update in place nothing of what it leaves.
fn bytes_read(body: &Body<'_>, instruction: &Instruction<'_>, operand: usize) -> f64 {
    match (instruction.opcode, operand) {
        ("slice" | "dynamic-slice" | "gather", 0) => instruction.shape.bytes(),
        ("dynamic-update-slice", 0) => 0.0,
        _ => body.instructions[instruction.operands[operand] as usize]
            .shape
            .bytes(),
    }
}

fn bytes_written(body: &Body<'_>, instruction: &Instruction<'_>) -> f64 {
    let update = (instruction.opcode == "dynamic-update-slice")
        .then(|| body.operands(instruction).nth(1))
        .flatten();
    update.unwrap_or(instruction).shape.bytes()
}
