//! Generates costs, limits and strategies.

use std::hash::BuildHasher;

use gradfuse_passes::analysis::AllreduceGraph;
use gradfuse_passes::cost::{CostModel, Curve, Link, simulate};
use gradfuse_passes::ir::Graph;
use gradfuse_passes::partition::*;
use gradfuse_passes::{Error, Options, Strategy};
use itertools::Itertools;
use proptest::collection::vec;
use proptest::option::weighted;
use proptest::prelude::{Just, Strategy as Generator, prop_oneof};
use rustc_hash::FxBuildHasher;

/// Options that print in a line or two, and whose memory limit follows the graph.
#[derive(Clone, Debug)]
pub struct Settings {
    link: Points,
    gather_link: Option<Points>,
    pairs_link: Option<Points>,
    packing_bytes_per_us: Option<u32>,
    launch_us: Option<u8>,
    contention_percent: Option<u8>,
    /// Of the input's peak.
    memory_percent: Option<u64>,
    max_bucket_bytes: Option<u64>,
    max_operands: Option<usize>,
    alignment: u64,
    keep_compute_order: bool,
    keep_repeats: bool,
}

/// Sizes in bytes and times in microseconds.
pub type Points = Vec<(u64, u32)>;

/// Curves on which the generated tensors take about as long as the generated ops. Some are a
/// latency and a bandwidth; others have the steps and plateaus of a measured link.
pub fn points() -> impl Generator<Value = Points> {
    let line = (0..150u32, 3..15u32)
        .prop_map(|(latency, log)| vec![(1, latency), (1 << 20, latency + (1 << log))]);
    let measured = vec(0..120u32, 1..6).prop_map(|rises| {
        let times = rises.into_iter().scan(0, |time, rise| {
            *time += rise;
            Some(*time)
        });
        (4..).map(|log| 1 << (2 * log)).zip(times).collect()
    });
    prop_oneof![line, measured]
}

pub fn curve(points: &Points) -> Curve {
    Curve::new(points.iter().map(|&(bytes, time)| (bytes, time.into()))).unwrap()
}

pub fn settings() -> impl Generator<Value = Settings> {
    let links = (points(), weighted(0.15, points()), weighted(0.3, points()));
    let overheads = (
        weighted(0.2, 50..5000u32),
        weighted(0.2, 1..30u8),
        weighted(0.15, 1..=100u8),
    );
    let memory = weighted(0.7, prop_oneof![Just(1000), Just(100), 85..160u64]);
    let caps = (weighted(0.2, 0..40_000u64), weighted(0.15, 1..4usize));
    let rest = (
        0..8u32,
        proptest::bool::weighted(0.3),
        proptest::bool::weighted(0.2),
    );
    (links, overheads, memory, caps, rest).prop_map(|(links, overheads, memory, caps, rest)| {
        Settings {
            link: links.0,
            gather_link: links.1,
            pairs_link: links.2,
            packing_bytes_per_us: overheads.0,
            launch_us: overheads.1,
            contention_percent: overheads.2,
            memory_percent: memory,
            max_bucket_bytes: caps.0,
            max_operands: caps.1,
            alignment: 1 << rest.0,
            keep_compute_order: rest.1,
            keep_repeats: rest.2,
        }
    })
}

impl Settings {
    pub fn options_for(&self, graph: &Graph) -> Options {
        let link = |points| Link::new("generated", curve(points));
        let pairs = self.pairs_link.as_ref().map(link);
        let costs = CostModel {
            group_links: pairs
                .map(|link| ("pairs".into(), link))
                .into_iter()
                .collect(),
            packing_bytes_per_second: self.packing_bytes_per_us.map(|rate| f64::from(rate) * 1e6),
            launch_us: self.launch_us.map_or(0.0, f64::from),
            contention: self.contention_percent.map_or(0.0, f64::from) / 100.0,
            ..CostModel::new(Link {
                all_gather: self.gather_link.as_ref().map(curve),
                ..link(&self.link)
            })
        };
        let of_peak = |percent| simulate(graph, &costs).peak_bytes * percent / 100;
        Options {
            memory_limit: self.memory_percent.map(of_peak),
            max_bucket_bytes: self.max_bucket_bytes,
            max_operands: self.max_operands,
            alignment: self.alignment,
            keep_compute_order: self.keep_compute_order,
            keep_repeats: self.keep_repeats,
            costs,
        }
    }
}

/// The strategies besides `auto` that need no setting.
pub fn rivals() -> Vec<Box<dyn Strategy>> {
    vec![
        Box::new(Unfused),
        Box::new(Fewest),
        Box::new(BestCap),
        Box::new(Ddp::default()),
        Box::new(Xla::default()),
        Box::new(Cost::default()),
        Box::new(FusionIds),
    ]
}

/// Every strategy but `auto`, at settings that suit the generated graphs.
pub fn other_strategies() -> Vec<Box<dyn Strategy>> {
    let with_settings: [Box<dyn Strategy>; 4] = [
        Box::new(ParaSize::new(2.0, 1.0, 1e-3, 1e-3)),
        Box::new(SizeCap { bytes: 8192 }),
        Box::new(SplitIndices { ends: vec![1, 2] }),
        Box::new(EqualGroups { groups: 2 }),
    ];
    rivals().into_iter().chain(with_settings).collect()
}

/// A user's strategy at its worst: three groups drawn by lot, whatever may merge.
pub struct Lottery(pub u8);

impl Strategy for Lottery {
    fn name(&self) -> &str {
        "lottery"
    }

    fn partition(&self, graph: &AllreduceGraph, _: &Options) -> Result<Partition, Error> {
        let lot = |id| FxBuildHasher.hash_one((self.0, id));
        let ids = graph.transfers().iter().map(|(id, _)| id);
        let drawn = ids
            .sorted_by_key(|&id| (lot(id) % 3, lot(id)))
            .collect_vec();
        let groups = drawn.chunk_by(|&a, &b| lot(a) % 3 == lot(b) % 3);
        Ok(groups.map(<[_]>::to_vec).collect())
    }
}
