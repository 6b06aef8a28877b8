//! The memory that a schedule holds at each of its steps.
//!
//! A result lives from its node to its last user; parameters and inputs live throughout, outputs
//! to the end. All that a collective reads and writes lives until its wait.

use std::ops::Range;

use crate::analysis::Workload;
use crate::analysis::tasks::{TaskId, Tasks};
use crate::id::{Lists, define_id};
use crate::ir::{CommKind, Graph, Op, Type};
use crate::schedule::{Schedule, Slot};

define_id! {
    pub(crate) struct BufferId;
}

/// Stands for every buffer that lives throughout.
fn resident() -> BufferId {
    BufferId::new(0)
}

/// Who allocates and who uses each buffer. None of this depends on the order of the tasks.
#[derive(Debug, Default)]
pub(crate) struct Buffers {
    pub bytes: Vec<u64>,
    /// By buffer: the task that allocates it.
    pub maker: Vec<TaskId>,
    pub resident_bytes: u64,
    /// By task: the buffers that it allocates.
    pub made: Lists<BufferId>,
    /// By task: the buffers of other tasks that must be alive when it runs.
    pub used: Lists<BufferId>,
    pub is_output: Vec<bool>,
}

impl Buffers {
    pub fn new(graph: &Graph, tasks: &Tasks) -> Self {
        let mut uses = vec![0u32; graph.len()];
        let reads = graph.nodes().iter().flat_map(|node| &node.inputs);
        reads
            .chain(graph.outputs())
            .for_each(|&input| uses[input] += 1);

        let mut buffers = Self {
            bytes: vec![0],
            maker: vec![TaskId::new(0)],
            ..Self::default()
        };
        // The buffers of each task's value are a range of `held`, which views share.
        let mut held = vec![resident()];
        let mut value: Vec<Range<usize>> = Vec::with_capacity(tasks.len());
        for task in tasks.ids() {
            let node = &graph[tasks.node[task]];
            let operands = tasks.operands(graph, task);
            let value_of = |operand: usize| value[tasks.first_of[node.inputs[operand]]].clone();
            let first_new = buffers.bytes.len();
            let own = match node.op {
                Op::Parameter | Op::Input => {
                    buffers.resident_bytes += node.ty.bytes();
                    0..1
                }
                Op::TupleGetItem(index) => {
                    let element = (value_of(0).start + index as usize).min(value_of(0).end - 1);
                    element..element + 1
                }
                _ if node.view => value_of(0),
                _ => {
                    let start = held.len();
                    let parts = if node.is_fused() {
                        &node.ty.parts()[operands.clone()]
                    } else {
                        node.ty.parts()
                    };
                    for (operand, part) in (operands.start..).zip(parts) {
                        let in_place = node.comm() == Some(CommKind::AllReduce)
                            && uses[node.inputs[operand]] == 1;
                        held.push(if in_place {
                            held[value_of(operand).start]
                        } else {
                            buffers.allocate(part)
                        });
                    }
                    if parts.is_empty() {
                        0..1
                    } else {
                        start..held.len()
                    }
                }
            };
            buffers
                .made
                .push((first_new..buffers.bytes.len()).map(BufferId::new));
            buffers.maker.resize(buffers.bytes.len(), task);
            let is_item = matches!(node.op, Op::TupleGetItem(_));
            let read = operands.flat_map(|operand| {
                if is_item {
                    own.clone()
                } else {
                    value_of(operand)
                }
            });
            buffers.used.push(
                read.map(|at| held[at])
                    .filter(|&buffer| buffer != resident()),
            );
            value.push(own);
        }
        buffers.is_output = vec![false; buffers.bytes.len()];
        for &output in graph.outputs() {
            value[tasks.first_of[output]]
                .clone()
                .for_each(|at| buffers.is_output[held[at]] = true);
        }
        buffers
    }

    fn allocate(&mut self, ty: &Type) -> BufferId {
        self.bytes.push(ty.bytes());
        BufferId::new(self.bytes.len() - 1)
    }

    /// The bytes that `task` allocates.
    pub fn made_bytes(&self, task: TaskId) -> u64 {
        self.made[task]
            .iter()
            .map(|&buffer| self.bytes[buffer])
            .sum()
    }
}

/// The steps of a schedule between which each buffer lives, ends included.
pub(crate) struct Lifetimes {
    pub born: Vec<u32>,
    pub dies: Vec<u32>,
    /// By bucket: the steps at which it is issued and waited for.
    pub flights: Vec<(u32, u32)>,
}

/// The birth of a buffer that the schedule never allocates.
const NEVER: u32 = u32::MAX;

impl Lifetimes {
    pub fn new(work: &Workload, schedule: &Schedule) -> Self {
        let buffers = &work.tasks.buffers;
        let end = schedule.steps.len() as u32;
        let flights = flights(work, schedule);
        let mut born = vec![NEVER; buffers.bytes.len()];
        let mut dies: Vec<u32> = buffers
            .is_output
            .iter()
            .map(|&output| if output { end } else { 0 })
            .collect();
        let mut run = |task: TaskId, at: u32, until: u32| {
            for &buffer in &buffers.made[task] {
                (born[buffer], dies[buffer]) = (at, dies[buffer].max(until));
            }
            for &buffer in &buffers.used[task] {
                dies[buffer] = dies[buffer].max(until);
            }
        };
        for (at, &slot) in (0..).zip(&schedule.steps) {
            match slot {
                Slot::Op(task) => run(task, at, at),
                Slot::Bucket(bucket) => {
                    for &member in &schedule.buckets[bucket] {
                        run(work.transfers[member].task, at, flights[bucket].1);
                    }
                }
            }
        }
        for reuse in &schedule.reuses {
            let [dropped, kept] =
                [reuse.dropped, reuse.kept].map(|id| buffers.made[work.transfers[id].task][0]);
            dies[kept] = dies[kept].max(dies[dropped]);
        }
        Self {
            born,
            dies,
            flights,
        }
    }

    /// The bytes alive at each step.
    pub fn profile(&self, work: &Workload, schedule: &Schedule) -> Vec<u64> {
        let buffers = &work.tasks.buffers;
        let mut change = vec![0i64; schedule.steps.len() + 2];
        let mut hold = |bytes: u64, from: u32, to: u32| {
            change[from as usize] += bytes as i64;
            change[to as usize + 1] -= bytes as i64;
        };
        for ((&bytes, &born), &dies) in buffers.bytes.iter().zip(&self.born).zip(&self.dies) {
            if born != NEVER {
                hold(bytes, born, dies);
            }
        }
        for (members, &(issue, wait)) in schedule.buckets.iter().zip(&self.flights) {
            hold(work.staging_bytes(members), issue, wait);
        }
        change.truncate(schedule.steps.len());
        let mut live = buffers.resident_bytes;
        let running = change.into_iter().map(|change| {
            live = live.wrapping_add_signed(change);
            live
        });
        running.collect()
    }
}

/// A bucket's wait is its first user or, if that is another bucket, the wait of that one.
fn flights(work: &Workload, schedule: &Schedule) -> Vec<(u32, u32)> {
    let end = schedule.steps.len() as u32;
    let bucket_of = schedule.bucket_of(work);
    let mut flights = vec![(0, end); schedule.buckets.len()];
    for (at, &slot) in (0..end).zip(&schedule.steps) {
        if let Slot::Bucket(bucket) = slot {
            flights[bucket].0 = at;
        }
        schedule.for_each_awaited(work, slot, |transfer| {
            let first_user = &mut flights[bucket_of[transfer]].1;
            *first_user = at.min(*first_user);
        });
    }
    for bucket in (0..flights.len()).rev() {
        if let Some(&Slot::Bucket(user)) = schedule.steps.get(flights[bucket].1 as usize) {
            flights[bucket].1 = flights[user].1;
        }
    }
    flights
}

/// The bytes alive at each step of `schedule`.
pub(crate) fn profile(work: &Workload, schedule: &Schedule) -> Vec<u64> {
    Lifetimes::new(work, schedule).profile(work, schedule)
}

pub(crate) fn peak(work: &Workload, schedule: &Schedule) -> u64 {
    profile(work, schedule).into_iter().max().unwrap_or(0)
}
