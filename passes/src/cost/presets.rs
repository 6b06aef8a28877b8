//! Links from published runs of nccl-tests. The figures are their authors' out-of-place times.

use super::{Curve, Link};

/// A link that was measured on real hardware, known by name.
#[derive(Clone, Copy, Debug)]
pub struct Preset {
    /// Its name, such as `a100x8-nvlink`.
    pub name: &'static str,
    /// What it was measured on.
    pub hardware: &'static str,
    /// Where the measurement was published.
    pub source: &'static str,
    ranks: u32,
    /// The size of the first time in each table; every further time is for twice the size.
    first_bytes: u64,
    all_reduce_us: &'static [f64],
    all_gather_us: &'static [f64],
    reduce_scatter_us: &'static [f64],
}

impl Preset {
    /// Every preset, the default first.
    pub const ALL: &[Self] = PRESETS;

    /// The preset with this name, in any letter case.
    ///
    /// ```
    /// let link = gradfuse_passes::cost::Preset::named("a100x8-nvlink").unwrap().link();
    /// assert_eq!(link.all_reduce.time_us(1 << 20), 74.78);
    /// ```
    pub fn named(name: &str) -> Option<Self> {
        Self::ALL
            .iter()
            .find(|preset| preset.name.eq_ignore_ascii_case(name))
            .copied()
    }

    /// Its times.
    pub fn link(&self) -> Link {
        let curve = |times: &[f64]| {
            Curve::new(
                times
                    .iter()
                    .zip(0..)
                    .map(|(&time, step)| (self.first_bytes << step, time)),
            )
            .ok()
        };
        Link {
            name: self.name.into(),
            ranks: Some(self.ranks),
            all_reduce: curve(self.all_reduce_us).expect("every preset has all-reduce times"),
            all_gather: curve(self.all_gather_us),
            reduce_scatter: curve(self.reduce_scatter_us),
        }
    }
}

impl Default for Link {
    fn default() -> Self {
        Preset::ALL[0].link()
    }
}

#[rustfmt::skip]
const PRESETS: &[Preset] = &[
    Preset {
        name: "a100x16-efa",
        hardware: "2 AWS p4d.24xlarge nodes of 8 A100, 4x100 Gbit/s EFA",
        source: "https://github.com/aws-samples/aws-efa-eks/blob/043dbe748fad5c4a6842cd2135c097fbaafe4a95/README.md",
        ranks: 16,
        first_bytes: 8,
        all_reduce_us: &[
            167.5, 167.3, 167.9, 167.7, 168.0, 168.6, 374.7, 182.5, 205.0, 233.3, 250.5, 254.2,
            260.1, 273.9, 294.2, 304.9, 409.7, 483.5, 660.3, 817.0, 1228.0, 1895.5, 3106.8, 5567.2,
            9388.6, 16865.0, 32206.0, 61556.0,
        ],
        all_gather_us: &[],
        reduce_scatter_us: &[],
    },
    Preset {
        name: "a100x8-nvlink",
        hardware: "1 node of 8 A100, NVLink",
        source: "https://github.com/microsoft/superbenchmark/blob/f1f5c72fe909e38710c498a25a7a084f247076fe/tests/data/nccl_allreduce.log",
        ranks: 8,
        first_bytes: 4,
        all_reduce_us: &[
            34.73, 34.66, 35.0, 35.6, 34.83, 34.53, 34.56, 34.94, 36.07, 35.42, 35.92, 35.91, 36.18,
            36.65, 37.82, 41.19, 47.53, 60.32, 74.78, 93.48, 112.0, 162.0, 226.0, 374.3, 584.5,
            1162.2, 2112.2, 4200.3, 8159.5, 16215.0, 32070.0, 63896.0,
        ],
        all_gather_us: &[],
        reduce_scatter_us: &[],
    },
    Preset {
        name: "a100x8-tcp",
        hardware: "2 ALCF Polaris nodes of 4 A100, TCP over Slingshot 11",
        source: "https://github.com/argonne-lcf/alcf-nccl-tests/blob/1922bfd67aaeb297d588abb518fd701a9c70ce7f/results_polaris/nccl_2_18/n2.g4.2024-04-29-18-41-24/all_reduce_output.dat.1",
        ranks: 8,
        first_bytes: 4,
        all_reduce_us: &[
            48.77, 44.84, 44.84, 45.18, 45.62, 47.08, 47.51, 51.79, 55.0, 57.03, 62.83, 72.11,
            78.19, 90.06, 138.3, 288.8, 237.2, 377.0, 561.2, 955.8, 1700.5, 2184.2, 4023.8, 7325.6,
            13926.0, 26394.0, 51017.0, 100935.0, 198842.0,
        ],
        all_gather_us: &[],
        reduce_scatter_us: &[],
    },
    Preset {
        name: "a100x32-infiniband",
        hardware: "4 DGX A100 nodes, 8 InfiniBand cards each",
        source: "https://github.com/NVIDIA/deepops/blob/226aa8df2f65c7a4641dd8dc765a1845f5371d23/docs/slurm-cluster/slurm-perf-cluster.md",
        ranks: 32,
        first_bytes: 1 << 20,
        all_reduce_us: &[
            135.3, 161.5, 228.7, 320.3, 381.0, 586.2, 1079.5, 2281.2, 3083.1, 5657.1, 11643.0,
            21874.0, 43557.0,
        ],
        all_gather_us: &[],
        reduce_scatter_us: &[],
    },
    Preset {
        name: "dgx16-roce",
        hardware: "2 DGX nodes of 8 GPUs, 2x100 Gbit/s RoCE",
        source: "https://github.com/NVIDIA/deepops/blob/182256abc468ee97afe55290f0d015f85a2f87b9/docs/k8s-cluster/roce-perf-k8s.md",
        ranks: 16,
        first_bytes: 8,
        all_reduce_us: &[
            2193.5, 84.54, 121.9, 577.2, 88.38, 130.4, 575.6, 89.06, 132.3, 587.4, 97.89, 147.4,
            598.1, 121.8, 217.1, 637.5, 182.6, 307.5, 782.3, 503.0, 906.8, 2041.5, 2851.1, 5687.1,
            11461.0, 22022.0, 43963.0, 88429.0, 175667.0,
        ],
        all_gather_us: &[],
        reduce_scatter_us: &[],
    },
    Preset {
        name: "h100x8-nvlink",
        hardware: "1 node of 8 H100, NVLink; also all-gather and reduce-scatter",
        source: "https://github.com/xxrjun/nccl-tests-cluster/tree/56089cacb75b9a7ace5065cc9754b2a4ec53467d/benchmarks/example-cluster01/nccl-benchmark-results/single-node/runs/20260128-145017/without-debug/logs",
        ranks: 8,
        first_bytes: 1 << 25,
        all_reduce_us: &[
            183.55, 313.73, 564.42, 1083.17, 2119.02, 4001.32, 7888.58, 15668.5, 31184.7, 62390.4,
        ],
        all_gather_us: &[
            123.44, 206.02, 383.50, 727.89, 1399.23, 2719.05, 5361.00, 10604.8, 20976.9, 41451.7,
        ],
        reduce_scatter_us: &[
            111.18, 200.50, 378.83, 720.32, 1397.86, 2737.52, 5379.95, 10530.1, 20845.5, 41226.8,
        ],
    },
    Preset {
        name: "h100x16-efa",
        hardware: "2 AWS p5.48xlarge nodes of 8 H100, EFA",
        source: "https://github.com/aws-samples/awsome-distributed-training/blob/0162aacd5da07d424e13f44bef8dd2c4cfcc66e4/micro-benchmarks/nccl-tests/README.md",
        ranks: 16,
        first_bytes: 8,
        all_reduce_us: &[
            69.12, 72.64, 74.06, 65.48, 74.92, 74.12, 69.5, 69.24, 72.22, 78.58, 81.44, 94.36,
            111.7, 135.1, 108.9, 128.0, 123.7, 123.2, 147.2, 168.6, 204.8, 298.1, 439.7, 601.5,
            870.3, 1468.2, 2559.2, 4607.6, 9074.5, 17286.0, 33605.0, 66132.0,
        ],
        all_gather_us: &[],
        reduce_scatter_us: &[],
    },
    Preset {
        name: "rtx5090x8-pcie",
        hardware: "1 node of 8 RTX 5090, PCIe with peer-to-peer",
        source: "https://github.com/aikitoria/open-gpu-kernel-modules/blob/08dc34555bf8cdacdd89237da42419e6ce5efdc4/README.md",
        ranks: 8,
        first_bytes: 8,
        all_reduce_us: &[
            25.47, 24.52, 24.65, 24.72, 24.67, 24.77, 24.62, 24.66, 24.54, 36.29, 37.0, 38.06,
            39.33, 40.96, 42.19, 45.87, 56.96, 74.74, 104.5, 176.93, 326.13, 646.48, 1284.81,
            2585.56, 5355.16,
        ],
        all_gather_us: &[],
        reduce_scatter_us: &[],
    },
];
