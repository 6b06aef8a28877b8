//! What would help: the step that `auto` reaches once one thing is changed.

use std::fmt;
use std::panic::resume_unwind;
use std::thread;

use serde::Serialize;

use super::Report;
use crate::cost::{CostModel, Curve, simulate};
use crate::partition::Auto;
use crate::{Options, Planner, Strategy};

/// One change to a job.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Change {
    /// Only the strategy, to `auto`.
    Auto,
    /// Packing, launching and contention cost nothing.
    NoOverhead,
    /// Any amount of memory may be alive.
    NoMemoryLimit,
    /// Every collective is quicker by the time of the smallest one.
    NoLatency,
    /// What a collective takes beyond the time of the smallest one is halved.
    TwiceTheBandwidth,
}

/// The simulated step after a [`Change`]: that of a new plan by `auto`, or of the old if it is faster.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct WhatIf {
    /// What is changed.
    pub change: Change,
    /// The step with that change.
    pub step_us: f64,
}

/// Tries each change that can matter to the report's plan.
pub(super) fn try_all(report: &Report<'_>) -> Vec<WhatIf> {
    let Report {
        before,
        after,
        plan,
        options,
    } = report;
    let changes = [
        Change::Auto,
        Change::NoOverhead,
        Change::NoMemoryLimit,
        Change::NoLatency,
        Change::TwiceTheBandwidth,
    ];
    let attempt = |change: Change| {
        let changed = change.applied_to(options);
        let is_new = match change {
            Change::Auto => plan.strategy != Auto.name(),
            _ => changed != **options,
        };
        let planner = is_new.then(|| Planner::new(before.graph, &changed))?.ok()?;
        // The search is not exhaustive, so the plan at hand may still be the better one.
        let kept_us = simulate(after.graph, &changed.costs).step_us;
        let step_us = planner.predict(&Auto).ok()?.step_us.min(kept_us);
        Some(WhatIf { change, step_us })
    };
    thread::scope(|scope| {
        let attempts = changes.map(|change| scope.spawn(move || attempt(change)));
        let outcomes = attempts.map(|one| one.join().unwrap_or_else(|panic| resume_unwind(panic)));
        outcomes.into_iter().flatten().collect()
    })
}

impl Change {
    fn applied_to(self, options: &Options) -> Options {
        let mut options = options.clone();
        let costs = &mut options.costs;
        match self {
            Self::Auto => {}
            Self::NoOverhead => {
                costs.packing_bytes_per_second = None;
                (costs.launch_us, costs.contention) = (0.0, 0.0);
            }
            Self::NoMemoryLimit => options.memory_limit = Some(u64::MAX),
            Self::NoLatency => retime(costs, |time_us, latency_us| time_us - latency_us),
            Self::TwiceTheBandwidth => retime(costs, f64::midpoint),
        }
        options
    }
}

/// Gives each point of each curve a new time, from its own and the curve's least.
fn retime(costs: &mut CostModel, new_time: fn(f64, f64) -> f64) {
    let links = costs.group_links.values_mut().chain([&mut costs.link]);
    let curves = links.flat_map(|link| {
        let own = link.all_gather.iter_mut().chain(&mut link.reduce_scatter);
        own.chain([&mut link.all_reduce])
    });
    for curve in curves {
        // Beyond its last point a curve is all bandwidth, which one far point carries over.
        let far = curve.measured_range().end().saturating_mul(1 << 10);
        let sizes = curve.points().iter().map(|point| point.0).chain([far]);
        let points = sizes.map(|bytes| (bytes, new_time(curve.time_us(bytes), curve.time_us(0))));
        if let Ok(retimed) = Curve::new(points) {
            *curve = retimed;
        }
    }
}

impl fmt::Display for Change {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Auto => "the strategy auto",
            Self::NoOverhead => "auto and no overhead",
            Self::NoMemoryLimit => "auto and no memory limit",
            Self::NoLatency => "auto and no latency",
            Self::TwiceTheBandwidth => "auto and twice the bandwidth",
        })
    }
}
