//! Everything that turns a graph into times.

use indexmap::IndexMap;

use super::{Curve, Device, Link};
use crate::ir::{CommKind, Graph, Name, Op};

/// The links, and what communication costs besides them.
///
/// ```
/// use gradfuse_passes::cost::{CostModel, Curve, Link};
///
/// let ethernet = Link::new("100 Gbit/s", Curve::linear(12.5e9, 30.0)?);
/// let costs = CostModel { launch_us: 10.0, ..CostModel::new(ethernet) };
/// # Ok::<(), gradfuse_passes::cost::CurveError>(())
/// ```
#[derive(Clone, Debug, Default, PartialEq)]
pub struct CostModel {
    /// The link of every group that has none of its own.
    pub link: Link,
    /// Links by the `group` attribute. All groups still share one network stream.
    ///
    /// Pushes and pulls go over the link named [`SERVER`](Self::SERVER) here. With none they take
    /// no time, as the times of a ring say nothing of a server, and so merge as far as they may.
    pub group_links: IndexMap<Name, Link>,
    /// How fast a bucket of several members is copied into its flat buffer (on the compute
    /// stream) and out again (on the network stream). The buffer then counts as memory too.
    /// With none, packing is free.
    pub packing_bytes_per_second: Option<f64>,
    /// The compute-stream time that starting one collective takes.
    pub launch_us: f64,
    /// The share, from 0 to 1, of a transfer's time that it takes from the compute stream too:
    /// on a CPU rank, sending and adding run on the rank's own core.
    pub contention: f64,
    /// Estimates the op times of a graph that has none.
    pub device: Device,
}

impl CostModel {
    /// The name of the link to the parameter servers.
    pub const SERVER: &str = "server";

    /// A model in which only `link` costs anything.
    pub fn new(link: Link) -> Self {
        Self {
            link,
            ..Self::default()
        }
    }

    /// The link of the group with this name.
    pub fn link_of(&self, group: &str) -> &Link {
        self.group_links.get(group).unwrap_or(&self.link)
    }

    /// The link that this kind of communication takes in `group`, unless it has none.
    pub fn link_for(&self, kind: CommKind, group: &str) -> Option<&Link> {
        if kind.is_server_op() {
            self.group_links.get(Self::SERVER)
        } else {
            Some(self.link_of(group))
        }
    }

    /// Whether the op times of `graph` would be estimates, because it has no measured ones.
    pub fn estimates_times_of(graph: &Graph) -> bool {
        graph.nodes().iter().all(|node| node.time_us.is_none())
    }

    /// The compute-stream time of each node of `graph`, measured or estimated.
    pub fn op_times_us(&self, graph: &Graph) -> Vec<f64> {
        let estimate = Self::estimates_times_of(graph);
        let times = graph.nodes().iter().map(|node| match node.op {
            Op::Comm(_) | Op::TupleGetItem(_) => 0.0,
            _ if estimate => self.device.estimate_us(graph, node),
            _ => node.time_us.unwrap_or(0.0),
        });
        times.collect()
    }

    /// Whether a collective costs nothing but its time on the link.
    pub(crate) fn is_link_only(&self) -> bool {
        self.packing_bytes_per_second.is_none() && self.launch_us == 0.0 && self.contention == 0.0
    }

    pub(crate) fn tariff(&self, kind: CommKind, group: &str) -> Tariff {
        Tariff {
            curve: self
                .link_for(kind, group)
                .map_or_else(Curve::free, |link| link.curve(kind).into_owned()),
            copy_us_per_byte: self
                .packing_bytes_per_second
                .map_or(0.0, |speed| 1e6 / speed),
            launch_us: self.launch_us,
            contention: self.contention,
        }
    }
}

/// The price of the buckets of one kind on one group.
#[derive(Clone, Debug)]
pub(crate) struct Tariff {
    pub curve: Curve,
    pub copy_us_per_byte: f64,
    pub launch_us: f64,
    pub contention: f64,
}

/// What one bucket takes from each stream.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Charge {
    /// Compute time before the transfer can start.
    pub setup_us: f64,
    pub network_us: f64,
    /// Compute time lost while it runs.
    pub drag_us: f64,
}

impl Tariff {
    #[inline]
    pub fn charge(&self, bytes: u64, members: usize) -> Charge {
        let copy_us = if members > 1 {
            bytes as f64 * self.copy_us_per_byte
        } else {
            0.0
        };
        let link_us = self.curve.time_us(bytes);
        Charge {
            setup_us: self.launch_us + copy_us,
            network_us: link_us + copy_us,
            drag_us: link_us * self.contention,
        }
    }

    /// The size of the flat buffer that such a bucket holds while it is in flight.
    pub fn staging_bytes(&self, bytes: u64, members: usize) -> u64 {
        if members > 1 && self.copy_us_per_byte > 0.0 {
            bytes
        } else {
            0
        }
    }
}
