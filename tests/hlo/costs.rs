//! Op times, on a device that makes them easy to read.

use gradfuse::cost::Device;
use gradfuse::hlo::Module;

use crate::{fixture, fuse, module};

/// A microsecond for each operation; memory is free.
const ARITHMETIC: Device = Device {
    name: "arithmetic",
    half_flops: 2e6 / 0.7,
    single_flops: 1e6 / 0.7,
    bytes_per_second: 1e30,
    kernel_us: 0.0,
};
/// A microsecond for each byte.
const MEMORY: Device = Device {
    half_flops: 1e30,
    single_flops: 1e30,
    bytes_per_second: 1e6 / 0.7,
    ..ARITHMETIC
};

const KERNELS: &str = "
product {
  l = f32[2,4] parameter(0)
  r = f32[4,3] parameter(1)
  d = f32[2,3] dot(l, r), lhs_contracting_dims={1}, rhs_contracting_dims={0}
  ROOT t = f32[2,3] tanh(d)
}
row {
  m = f32[2,4] parameter(0)
  ROOT s = f32[1,4] slice(m), slice={[0:1], [0:4]}
}
";

/// The time of the instruction `op`.
fn time(device: &Device, op: &str) -> f64 {
    let operands =
        "l = f32[2,4] parameter(2)\nr = f32[4,3] parameter(3)\nh = bf16[2,4] parameter(4)
                    image = f32[1,8,8,3] parameter(5)\nfilter = f32[3,3,3,5] parameter(6)";
    let text = module(
        "",
        KERNELS,
        &format!("{operands}\nop = {op}\nx = f32[8] all-reduce(a), to_apply=add"),
    );
    time_of(&text, "op", device)
}

fn time_of(text: &str, name: &str, device: &Device) -> f64 {
    let graph = Module::parse(text)
        .unwrap()
        .computations(device)
        .unwrap()
        .pop()
        .unwrap()
        .graph;
    graph[graph.find(name).unwrap()].time_us.unwrap().round()
}

#[test]
fn products_and_convolutions_count_their_arithmetic() {
    let convolution = "f32[1,8,8,5] convolution(image, filter), dim_labels=b01f_01io->b01f, window={size=3x3 pad=1_1x1_1";
    let cases = [
        (
            "f32[2,3] dot(l, r), lhs_contracting_dims={1}, rhs_contracting_dims={0}",
            2 * 2 * 3 * 4,
        ),
        (
            "bf16[2] dot(h, h), lhs_batch_dims={0}, lhs_contracting_dims={1}, rhs_batch_dims={0}, rhs_contracting_dims={1}",
            2 * 2 * 4 / 2,
        ),
        ("f32[2,3] fusion(l, r), kind=kOutput, calls=product", 48),
        ("f32[2,3] call(l, r), to_apply=product", 48),
        (
            r#"(f32[2,3], s8[64]) custom-call(l, r), custom_call_target="__cublas$gemm""#,
            48,
        ),
        (&format!("{convolution}}}"), 2 * 8 * 8 * 5 * 27),
        (
            &format!("{convolution} lhs_dilate=2x2}}"),
            2 * 8 * 8 * 5 * 27 / 4,
        ),
        ("f32[2,4] tanh(l)", 0),
    ];
    for (op, flops) in cases {
        assert_eq!(time(&ARITHMETIC, op), f64::from(flops), "{op}");
    }
}

#[test]
fn kernels_count_what_they_read_and_write() {
    let cases = [
        ("f32[2,4] add(l, l)", 96),
        (
            "f32[2,3] fusion(l, r), kind=kOutput, calls=product",
            32 + 48 + 24,
        ),
        ("f32[1,4] fusion(l), kind=kLoop, calls=row", 16 + 16),
        ("f32[8] bitcast(l)", 0),
        ("f32[2,4] novel(l)", 64),
    ];
    for (op, bytes) in cases {
        assert_eq!(time(&MEMORY, op), f64::from(bytes), "{op}");
    }
}

#[test]
fn a_loop_takes_its_body_times_its_trip_count() {
    let text = fixture("loop.hlo");
    assert_eq!(time_of(&text, "last", &ARITHMETIC), 3.0 * 128.0);
    assert_eq!(
        time_of(
            &text.replace("known_trip_count", "other"),
            "last",
            &ARITHMETIC
        ),
        128.0
    );
    assert!(
        fuse(&text)
            .computations
            .iter()
            .all(|each| each.fused.plan.prediction.estimated_times)
    );
}
