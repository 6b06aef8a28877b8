//! Links from published measurements.

use super::{Curve, Link};

/// Two AWS p4d.24xlarge nodes, from the README of aws-samples/aws-efa-eks.
#[rustfmt::skip]
const A100X16_EFA: &[(u64, f64)] = &[(8, 167.5), (16, 167.3), (32, 167.9), (64, 167.7), (128, 168.0), (256, 168.6), (512, 374.7), (1024, 182.5), (2048, 205.0), (4096, 233.3), (8192, 250.5), (16384, 254.2), (32768, 260.1), (65536, 273.9), (131072, 294.2), (262144, 304.9), (524288, 409.7), (1048576, 483.5), (2097152, 660.3), (4194304, 817.0), (8388608, 1228.0), (16777216, 1895.5), (33554432, 3106.8), (67108864, 5567.2), (134217728, 9388.6), (268435456, 16865.0), (536870912, 32206.0), (1073741824, 61556.0)];

impl Default for Link {
    fn default() -> Self {
        let curve = Curve::new(A100X16_EFA.iter().copied()).expect("presets are valid");
        Self {
            ranks: Some(16),
            ..Self::new("a100x16-efa", curve)
        }
    }
}
