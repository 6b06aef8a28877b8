//! Every strategy, with settings scaled down to a network of a few kilobytes.

use gradfuse::cost::{CostModel, Curve, Link};
use gradfuse::partition::{
    Auto, BestCap, Cost, Ddp, EqualGroups, Fewest, FusionIds, ParaSize, SizeCap, SplitIndices,
    Unfused, Xla,
};
use gradfuse::{Options, Strategy};

pub fn all() -> Vec<Box<dyn Strategy>> {
    vec![
        Box::new(Unfused),
        Box::new(Auto),
        Box::new(Fewest),
        Box::new(Ddp::with_cap(900)),
        Box::new(Xla {
            threshold_bytes: 1000,
            ..Xla::default()
        }),
        Box::new(BestCap),
        Box::new(Cost {
            times: 3,
            ..Cost::default()
        }),
        Box::new(ParaSize::new(30.0, 20.0, 0.02, 0.02)),
        Box::new(SizeCap { bytes: 1500 }),
        Box::new(SplitIndices { ends: vec![1, 4] }),
        Box::new(EqualGroups { groups: 2 }),
        Box::new(FusionIds),
    ]
}

/// A link, to other ranks and to the servers, on which both latency and bandwidth matter here.
pub fn options() -> Options {
    let curve = Curve::linear(100e6, 30.0).expect("a valid curve");
    let link = Link::new("slow", curve);
    let mut options = Options::for_link(link.clone());
    options.costs.group_links = [(CostModel::SERVER.into(), link)].into();
    options.memory_limit = Some(u64::MAX);
    options
}
