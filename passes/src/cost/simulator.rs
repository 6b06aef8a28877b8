//! The step model: one compute stream and one network stream, each working in list order.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{CostModel, memory};
use crate::analysis::Workload;
use crate::analysis::tasks::{TaskId, Tasks};
use crate::ir::Graph;
use crate::plan::BucketId;
use crate::schedule::{Schedule, Slot};

/// When something runs, in microseconds from the start of the step.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Span {
    /// When it starts.
    pub start_us: f64,
    /// When it ends.
    pub end_us: f64,
}

/// One simulated step.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Simulation {
    /// When both streams have ended.
    pub step_us: f64,
    /// The sum of the op times.
    pub compute_us: f64,
    /// The most memory alive at once.
    pub peak_bytes: u64,
    /// By node: when it runs, on the network stream if it is communication.
    pub spans: Vec<Span>,
    /// By node: the memory alive while it runs.
    pub live_bytes: Vec<u64>,
}

impl Simulation {
    /// The time that communication adds to the step.
    pub fn exposed_us(&self) -> f64 {
        (self.step_us - self.compute_us).max(0.0)
    }
}

/// Simulates one step of `graph` as it stands.
///
/// An op starts once the compute stream is free and its inputs are done. A collective starts once
/// the compute stream has reached its place, its inputs are done and the network is free.
///
/// ```
/// use gradfuse_passes::cost::{CostModel, Curve, Link, simulate};
/// use gradfuse_passes::ir::GraphBuilder;
///
/// let mut b = GraphBuilder::new("overlap");
/// let gradient = b.op("gradient", "matmul", &[], "f32[256]").time_us(10.0).id();
/// b.all_reduce("sum", gradient).output();
/// b.op("other", "matmul", &[], "f32[256]").time_us(20.0).output();
///
/// let link = Link::new("flat", Curve::new([(4096, 50.0)])?);
/// let step = simulate(&b.finish()?, &CostModel::new(link));
/// assert_eq!((step.step_us, step.exposed_us()), (60.0, 30.0));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub fn simulate(graph: &Graph, costs: &CostModel) -> Simulation {
    let work = Workload::new(graph, costs, Tasks::as_given(graph, costs));
    let schedule = Schedule::of_input(&work);
    let mut streams = Streams::new(&work, &schedule, 1.0);
    let spans = schedule
        .steps
        .iter()
        .map(|&slot| streams.run(slot))
        .collect();
    let step_us = streams.end_us();
    let live_bytes = memory::profile(&work, &schedule);
    let peak_bytes = live_bytes.iter().copied().max().unwrap_or(0);
    Simulation {
        step_us,
        compute_us: work.tasks.compute_us,
        peak_bytes,
        spans,
        live_bytes,
    }
}

/// The step time of `schedule` on a network `slowdown` times slower.
pub(crate) fn step_us(work: &Workload, schedule: &Schedule, slowdown: f64) -> f64 {
    let mut streams = Streams::new(work, schedule, slowdown);
    for &slot in &schedule.steps {
        streams.run(slot);
    }
    streams.end_us()
}

/// The two streams, part of the way through a schedule.
pub(crate) struct Streams<'a> {
    work: &'a Workload,
    schedule: &'a Schedule,
    slowdown: f64,
    bucket_of: Vec<BucketId>,
    done_us: Vec<f64>,
    compute_us: f64,
    network_us: f64,
}

impl<'a> Streams<'a> {
    pub fn new(work: &'a Workload, schedule: &'a Schedule, slowdown: f64) -> Self {
        let (bucket_of, done_us) = (schedule.bucket_of(work), vec![0.0; schedule.buckets.len()]);
        Self {
            work,
            schedule,
            slowdown,
            bucket_of,
            done_us,
            compute_us: 0.0,
            network_us: 0.0,
        }
    }

    #[inline]
    pub fn run(&mut self, slot: Slot) -> Span {
        match slot {
            Slot::Op(op) => {
                let start_us = self.start_us(op);
                self.compute_us = start_us + self.work.tasks.time_us[op];
                Span {
                    start_us,
                    end_us: self.compute_us,
                }
            }
            // The buckets that it reads stand earlier on the same stream, so they are done.
            Slot::Bucket(bucket) => {
                let charge = self.work.charge(&self.schedule.buckets[bucket]);
                let start_us = self.network_us.max(self.compute_us + charge.setup_us);
                self.compute_us += charge.setup_us + charge.drag_us;
                self.network_us = start_us + charge.network_us * self.slowdown;
                self.done_us[bucket] = self.network_us;
                Span {
                    start_us,
                    end_us: self.network_us,
                }
            }
        }
    }

    /// Whether the compute stream would idle if `op` were next.
    pub fn would_wait(&self, op: TaskId) -> bool {
        self.start_us(op) > self.compute_us
    }

    #[inline]
    fn start_us(&self, op: TaskId) -> f64 {
        let awaited = self.work.tasks.awaits[op].iter();
        awaited
            .map(|&read| self.done_us[self.bucket_of[read]])
            .fold(self.compute_us, f64::max)
    }

    fn end_us(&self) -> f64 {
        self.compute_us.max(self.network_us)
    }
}
