//! Strategies: the rules that choose which collectives travel together.

mod auto;
mod fewest;
mod fixed;
mod peers;

pub use auto::Auto;
pub use fewest::{Fewest, Unfused};
pub use fixed::*;
pub use peers::{BestCap, Ddp, Xla};

use crate::analysis::{AllreduceGraph, TransferId, Transfers};
use crate::schedule::{Groups, Issue, Schedule, fit, in_turn};
use crate::{Error, Options};

/// A rule that proposes buckets.
///
/// A proposal need not be legal. A group is split where its members are unlike, depend on each
/// other or pass a limit, and the plan says why.
///
/// ```
/// use gradfuse_passes::analysis::AllreduceGraph;
/// use gradfuse_passes::{Error, Options, Partition, Strategy};
///
/// struct Pairs;
///
/// impl Strategy for Pairs {
///     fn name(&self) -> &str {
///         "pairs"
///     }
///
///     fn partition(&self, graph: &AllreduceGraph, _: &Options) -> Result<Partition, Error> {
///         let pairs = graph.transfers().by_key().flat_map(|alike| alike.chunks(2));
///         Ok(pairs.map(<[_]>::to_vec).collect())
///     }
/// }
/// ```
pub trait Strategy: Send + Sync {
    /// What plans and reports call it.
    fn name(&self) -> &str;

    /// Proposes groups. The same input must give the same groups on every rank.
    fn partition(&self, graph: &AllreduceGraph, options: &Options) -> Result<Partition, Error>;
}

/// Proposed buckets: collect it from groups of [`TransferId`]s, each in operand order.
/// A transfer that is in no group stays alone.
#[derive(Clone, Debug)]
pub struct Partition(Proposal);

#[derive(Clone, Debug)]
enum Proposal {
    Groups(Groups, Issue),
    /// The strategy has scheduled its groups itself, within the memory limit.
    Scheduled {
        schedule: Schedule,
        best_cuts_us: Option<f64>,
    },
}

impl<G: IntoIterator<Item = TransferId>> FromIterator<G> for Partition {
    fn from_iter<I: IntoIterator<Item = G>>(proposed: I) -> Self {
        Self(Proposal::Groups(
            proposed.into_iter().collect(),
            Issue::Early,
        ))
    }
}

impl Partition {
    /// Demands exactly these buckets, issued in this order, as ranks that have agreed on them
    /// need. They must hold every transfer; where one would have to be split, planning fails.
    pub fn exactly<G: IntoIterator<Item = TransferId>>(
        buckets: impl IntoIterator<Item = G>,
    ) -> Self {
        Self(Proposal::Groups(
            buckets.into_iter().collect(),
            Issue::InTurn,
        ))
    }

    /// The step time of the best contiguous cuts, if the strategy has proven it.
    pub(crate) fn best_cuts_us(&self) -> Option<f64> {
        match self.0 {
            Proposal::Groups(..) => None,
            Proposal::Scheduled { best_cuts_us, .. } => best_cuts_us,
        }
    }

    pub(crate) fn schedule(
        self,
        transfers: &Transfers,
        options: &Options,
    ) -> Result<Schedule, Error> {
        match self.0 {
            Proposal::Groups(groups, Issue::InTurn) => {
                in_turn(transfers, &groups, options, transfers.memory_limit(options))
            }
            Proposal::Groups(groups, issue) => fit(
                transfers,
                &groups,
                issue,
                options,
                transfers.memory_limit(options),
            ),
            Proposal::Scheduled { schedule, .. } => Ok(schedule),
        }
    }
}
