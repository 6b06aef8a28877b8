//! Op times estimated from shapes, for graphs that carry no measured ones.

use crate::ir::{DType, Graph, Node, Op, TensorType};

/// A roofline: an op takes as long as its arithmetic or its memory traffic, whichever is slower.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Device {
    /// What reports call it.
    pub name: &'static str,
    /// Peak matrix operations per second on elements of 16 bits or fewer.
    pub half_flops: f64,
    /// The same on wider elements.
    pub single_flops: f64,
    /// Peak memory bandwidth.
    pub bytes_per_second: f64,
    /// The time of the smallest kernel.
    pub kernel_us: f64,
}

/// Real kernels reach about this share of a data sheet's peaks.
const EFFICIENCY: f64 = 0.7;

impl Device {
    /// The makers' dense peaks (TF32 for wide elements where there is one), the default first.
    /// `cpu` is a nominal server socket.
    pub const ALL: &[Self] = &[
        Self::from_sheet("h100", 989.0, 495.0, 3350.0),
        Self::from_sheet("a100", 312.0, 156.0, 2039.0),
        Self::from_sheet("v100", 125.0, 15.7, 900.0),
        Self::from_sheet("tpu-v4", 275.0, 275.0, 1200.0),
        Self::from_sheet("tpu-v5e", 197.0, 197.0, 819.0),
        Self::from_sheet("cpu", 1.0, 1.0, 100.0),
    ];

    const fn from_sheet(
        name: &'static str,
        half_tera: f64,
        single_tera: f64,
        giga_bytes: f64,
    ) -> Self {
        Self {
            name,
            half_flops: half_tera * 1e12,
            single_flops: single_tera * 1e12,
            bytes_per_second: giga_bytes * 1e9,
            kernel_us: 1.0,
        }
    }

    /// The device of [`ALL`](Self::ALL) with this name, in any letter case.
    pub fn named(name: &str) -> Option<Self> {
        Self::ALL
            .iter()
            .find(|device| device.name.eq_ignore_ascii_case(name))
            .copied()
    }

    /// The time of a kernel that does `flops` operations on `dtype` and moves `bytes`.
    pub fn time_us(&self, flops: f64, dtype: DType, bytes: f64) -> f64 {
        let peak = if dtype.bits() <= 16 {
            self.half_flops
        } else {
            self.single_flops
        };
        self.kernel_us + (flops / peak).max(bytes / self.bytes_per_second) * 1e6 / EFFICIENCY
    }

    /// The time of `node`, from its shapes, and its attribute `flops` or else its op's name.
    pub(crate) fn estimate_us(&self, graph: &Graph, node: &Node) -> f64 {
        let Op::Opaque(op) = &node.op else { return 0.0 };
        if node.view {
            return 0.0;
        }
        let inputs = || node.inputs.iter().map(|&input| &graph[input].ty);
        let bytes = inputs().chain([&node.ty]).map(|ty| ty.bytes() as f64).sum();
        let operands: Vec<_> = inputs()
            .filter_map(|ty| ty.as_tensor())
            .filter(|ty| ty.dims().len() > 1)
            .collect();
        let dtype = operands
            .first()
            .map_or(DType::F32, |operand| operand.dtype());
        let result = node.ty.parts().first().and_then(|ty| ty.as_tensor());
        let stated = node
            .attrs
            .get("flops")
            .and_then(|flops| flops.as_f64())
            .filter(|flops| (0.0..1e30).contains(flops));
        self.time_us(
            stated
                .or_else(|| Some(flops(op, &operands, result?)))
                .unwrap_or(0.0),
            dtype,
            bytes,
        )
    }
}

impl Default for Device {
    fn default() -> Self {
        Self::ALL[0]
    }
}

/// The multiplications of a batched matrix product, whichever of its operands is transposed.
pub fn matrix_multiplications(left: &TensorType, right: &TensorType, result: &TensorType) -> f64 {
    // The three sizes are bmk, bkn and bmn.
    let sizes: f64 = [left, right, result]
        .iter()
        .map(|tensor| tensor.elements() as f64)
        .product();
    let batch: f64 = right
        .dims()
        .iter()
        .rev()
        .skip(2)
        .map(|&dim| dim as f64)
        .product();
    (sizes / batch.max(1.0)).sqrt()
}

/// Only matrix products and convolutions are bound by arithmetic.
fn flops(op: &str, operands: &[&TensorType], result: &TensorType) -> f64 {
    let elements = |tensor: &TensorType| tensor.elements() as f64;
    let name = op
        .rsplit('.')
        .find(|part| *part != "default")
        .unwrap_or(op)
        .to_ascii_lowercase();
    match (name.as_str(), operands) {
        (
            "mm" | "addmm" | "bmm" | "baddbmm" | "matmul" | "batchmatmul" | "dot" | "dot_general"
            | "linear" | "dense",
            [.., left, right],
        ) => 2.0 * matrix_multiplications(left, right, result),
        ("convolution" | "conv1d" | "conv2d" | "conv3d", [_, filter, ..]) => {
            2.0 * elements(result) * elements(filter) / filter.dims()[0].max(1) as f64
        }
        ("convolution_backward", [gradient, _, filter, ..]) => {
            4.0 * elements(gradient) * elements(filter) / filter.dims()[0].max(1) as f64
        }
        _ => 0.0,
    }
}
