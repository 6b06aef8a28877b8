//! Where the members of a collective lie in its flat buffer.

use std::ops::Range;

use itertools::Itertools;

use super::tensor::{dims_of, elements, size};
use super::{Memory, Tensor, unrunnable};
use crate::Bucket;
use crate::ir::{CommKind, DType, Graph, Node};
use crate::runtime::error::{Error, try_filled};

const ELEMENT_BYTES: u64 = size_of::<f32>() as u64;

/// A buffer of equal segments: one for each rank if the members are sharded, otherwise one.
#[derive(Debug)]
pub(super) struct Layout {
    pub members: Vec<Member>,
    segment_length: usize,
}

/// One member's place in each segment.
#[derive(Debug)]
pub(super) struct Member {
    pub span: Range<usize>,
    /// How many shards its whole tensor has, if it is sharded and not empty.
    pub shards: Option<usize>,
    /// In the whole tensor the shards take turns, this many elements at a time.
    run: usize,
}

impl Layout {
    /// The layout that `bucket` gives `node`; without one, the members lie end to end.
    pub fn new(graph: &Graph, node: &Node, bucket: Option<&Bucket>) -> Result<Self, Error> {
        let mut layout = Self {
            members: Vec::new(),
            segment_length: 0,
        };
        for operand in 0..node.inputs.len() {
            let member = Member::new(graph, node, operand, layout.segment_length)?;
            layout.segment_length = member.span.end;
            layout.members.push(member);
        }
        match bucket {
            None => Ok(layout),
            Some(bucket) => layout
                .moved_to(bucket)
                .ok_or_else(|| unrunnable("its bucket in the plan cannot hold its members")),
        }
    }

    fn moved_to(mut self, bucket: &Bucket) -> Option<Self> {
        let whole_elements = |bytes: u64| {
            bytes
                .is_multiple_of(ELEMENT_BYTES)
                .then(|| size(bytes / ELEMENT_BYTES))
        };
        let mut end = 0;
        for (member, planned) in self.members.iter_mut().zip(&bucket.members) {
            let (start, length) = (
                whole_elements(planned.offset)?,
                whole_elements(planned.bytes)?,
            );
            let same_shards = member
                .shards
                .is_none_or(|shards| shards == size(bucket.segments));
            (start >= end && length == member.span.len() && same_shards).then_some(())?;
            end = start.checked_add(length)?;
            member.span = start..end;
        }
        self.segment_length = whole_elements(bucket.segment_bytes)?;
        (self.members.len() == bucket.members.len() && end <= self.segment_length).then_some(self)
    }

    /// Cuts each of a rank's inputs into `count` shards, and puts shard `i` of each in segment `i`.
    /// Padding is NaN, so that it would show in any result that it reached.
    pub fn pack(&self, node: &Node, memory: &Memory, count: usize) -> Result<Vec<Vec<f32>>, Error> {
        let mut segments = vec![try_filled("its buffer", f32::NAN, self.segment_length)?; count];
        for (member, &input) in self.members.iter().zip(&node.inputs) {
            let runs = memory.tensor(input).floats().chunks(member.run);
            for (values, (segment, place)) in runs.zip(member.runs(count)) {
                segments[segment][place].copy_from_slice(values);
            }
        }
        Ok(segments)
    }

    /// Each member, joined from its shards in `segments`.
    pub fn unpack(&self, segments: &[Vec<f32>]) -> Vec<Tensor> {
        let joined = |member: &Member| {
            let runs = member
                .runs(segments.len())
                .map(|(segment, place)| &segments[segment][place]);
            Tensor::F32(runs.flatten().copied().collect())
        };
        self.members.iter().map(joined).collect()
    }
}

impl Member {
    fn new(graph: &Graph, node: &Node, operand: usize, start: usize) -> Result<Self, Error> {
        let (input, result) = (&graph[node.inputs[operand]].ty, node.member_type(operand));
        let (shard, whole) = match node.comm() {
            Some(CommKind::AllGather) => (input, Some(result)),
            Some(CommKind::ReduceScatter) => (result, Some(input)),
            _ => (input, None),
        };
        let (dims, length) = (dims_of(shard, DType::F32)?, elements(shard));
        let dim = whole.and(node.attrs.integer("dim")).unwrap_or(0) as usize;
        Ok(Self {
            span: start..start.saturating_add(length),
            shards: whole.and_then(|whole| elements(whole).checked_div(length)),
            run: if length == 0 {
                1
            } else {
                dims[dim..].iter().product()
            },
        })
    }

    /// The segment and the place of each run of a tensor of `count` shards, in the tensor's order.
    fn runs(&self, count: usize) -> impl Iterator<Item = (usize, Range<usize>)> {
        let starts = self.span.clone().step_by(self.run);
        starts
            .cartesian_product(0..count)
            .map(|(start, segment)| (segment, start..start + self.run))
    }
}
