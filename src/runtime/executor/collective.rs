//! Collectives, done on flat buffers as a network library would: blind to what lies in them.

use itertools::Itertools;

use super::layout::Layout;
use super::{Memory, unrunnable};
use crate::ir::{CommKind, Node, NodeId};
use crate::runtime::{Error, real};

/// A collective, fused or not.
#[derive(Debug)]
pub(super) struct Collective {
    pub group: String,
    kind: CommKind,
    combine: fn(f32, f32) -> f32,
    is_mean: bool,
    layout: Layout,
}

impl Collective {
    pub fn new(node: &Node, kind: CommKind, layout: Layout) -> Result<Self, Error> {
        let text = |name, default| {
            let text = node
                .attrs
                .get(name)
                .map_or(Some(default), |value| value.as_str());
            text.ok_or_else(|| unrunnable(format!("its attribute `{name}` must be text")))
        };
        let reduce = text("reduce", "sum")?;
        let combine = match reduce {
            "sum" | "mean" => |a, b| a + b,
            "prod" => |a, b| a * b,
            "min" => f32::min,
            "max" => f32::max,
            _ => {
                return Err(unrunnable(format!(
                    "the executor cannot reduce by {reduce:?}, only by sum, mean, prod, min or max"
                )));
            }
        };
        Ok(Self {
            group: text("group", "world")?.to_owned(),
            kind,
            combine,
            is_mean: reduce == "mean",
            layout,
        })
    }

    /// Runs among the ranks of `set`.
    pub fn run(
        &self,
        id: NodeId,
        node: &Node,
        set: &[usize],
        ranks: &mut [Memory],
    ) -> Result<(), Error> {
        let count = set.len();
        let mut shards = self
            .layout
            .members
            .iter()
            .filter_map(|member| member.shards);
        if let Some(shards) = shards.find(|&shards| shards != count) {
            return Err(unrunnable(format!(
                "its types are for {shards} ranks, but its group has {count}"
            )));
        }
        let scatters = self.kind == CommKind::ReduceScatter;
        let sent = set.iter().map(|&rank| {
            self.layout
                .pack(node, &ranks[rank], if scatters { count } else { 1 })
        });
        let sent: Vec<_> = sent.try_collect()?;
        let segments = if self.kind == CommKind::AllGather {
            sent.concat()
        } else {
            self.reduce(sent)
        };
        for (place, &rank) in set.iter().enumerate() {
            let received = if scatters {
                &segments[place..=place]
            } else {
                &segments
            };
            ranks[rank].store(id, self.layout.unpack(received));
        }
        Ok(())
    }

    /// Combines the ranks' buffers in rank order, so that no element's result depends on its place.
    fn reduce(&self, mut buffers: Vec<Vec<Vec<f32>>>) -> Vec<Vec<f32>> {
        let count = buffers.len();
        let mut total = buffers.remove(0);
        for buffer in buffers {
            for (total, &value) in total.iter_mut().flatten().zip(buffer.iter().flatten()) {
                *total = (self.combine)(*total, value);
            }
        }
        if self.is_mean {
            total
                .iter_mut()
                .for_each(|segment| real::divide(segment, count));
        }
        total
    }
}
