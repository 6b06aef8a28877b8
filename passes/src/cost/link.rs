//! The network between the ranks of a group.

use std::borrow::Cow;

use super::Curve;
use crate::ir::{CommKind, Name};

/// Measured times of collectives on one network.
#[derive(Clone, Debug, PartialEq)]
pub struct Link {
    /// What reports call it.
    pub name: Name,
    /// How many ranks it was measured on, if known.
    pub ranks: Option<u32>,
    /// All-reduce times.
    pub all_reduce: Curve,
    /// All-gather times by the size of the whole buffer, if measured.
    pub all_gather: Option<Curve>,
    /// Reduce-scatter times by the size of the whole buffer, if measured.
    pub reduce_scatter: Option<Curve>,
}

impl Link {
    /// A link of which only all-reduce times are known.
    pub fn new(name: impl Into<Name>, all_reduce: Curve) -> Self {
        Self {
            name: name.into(),
            ranks: None,
            all_reduce,
            all_gather: None,
            reduce_scatter: None,
        }
    }

    /// The times of one kind of communication. A kind with no table of its own moves its data
    /// one way, so it takes half the time of an all-reduce, as on a ring.
    pub fn curve(&self, kind: CommKind) -> Cow<'_, Curve> {
        let own = match kind {
            CommKind::AllReduce => Some(&self.all_reduce),
            CommKind::AllGather => self.all_gather.as_ref(),
            CommKind::ReduceScatter => self.reduce_scatter.as_ref(),
            CommKind::PullWeight | CommKind::PushWeight => None,
        };
        own.map_or_else(|| Cow::Owned(self.all_reduce.scaled(0.5)), Cow::Borrowed)
    }

    /// This link with every time multiplied by `factor`, which must not be negative.
    pub fn scaled(&self, factor: f64) -> Self {
        let scale = |curve: &Curve| curve.scaled(factor);
        Self {
            name: self.name.clone(),
            ranks: self.ranks,
            all_reduce: scale(&self.all_reduce),
            all_gather: self.all_gather.as_ref().map(scale),
            reduce_scatter: self.reduce_scatter.as_ref().map(scale),
        }
    }
}
