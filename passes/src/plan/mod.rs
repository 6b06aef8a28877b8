//! Plans: which collectives travel together, and the order of everything.

mod assemble;
mod refusal;
mod step;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub(crate) use assemble::assemble;
pub use refusal::{Property, Reason, Refusal};
pub use step::Step;

use crate::cost::Span;
use crate::id::define_id;
use crate::ir::{CommKind, Digest, Fingerprint, Graph, Name, NodeId};
use crate::{Error, check, rewrite};

define_id! {
    /// A bucket's place on the network stream.
    pub struct BucketId;
}

/// Buckets and a total order, as plain data. A host compiler can apply it to its own IR.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Plan {
    /// The fingerprint of the graph that it was made for, whose node ids it uses.
    pub graph: Fingerprint,
    /// The strategy that made it.
    pub strategy: Name,
    /// In the order they are issued. Each operand of each collective is in exactly one, as a
    /// member or as a repeat of one.
    pub buckets: Vec<Bucket>,
    /// Each bucket and each node that is not a collective, once, in execution order.
    pub order: Vec<Step>,
    /// Merges that were not made, and why.
    pub refusals: Vec<Refusal>,
    /// The simulated step.
    pub prediction: Prediction,
    /// No legal plan has a shorter simulated step than this.
    pub lower_bound_us: f64,
    /// What is proven about the plan.
    pub optimality: Optimality,
}

/// Collectives that travel as one.
///
/// The flat buffer is `segments` equal segments, one after another. An all-gather or a
/// reduce-scatter has one for each rank, holding that rank's shard of each member; other kinds
/// have a single one. Padding is never part of a result.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Bucket {
    /// The kind of its members.
    pub kind: CommKind,
    /// The members, in operand order.
    pub members: Vec<Member>,
    /// The members' whole buffers together, without padding.
    pub bytes: u64,
    /// How many segments the flat buffer has.
    pub segments: u64,
    /// The size of one segment, padding included.
    pub segment_bytes: u64,
    /// When it is on the network, simulated.
    pub span: Span,
}

impl Bucket {
    /// Whether it is one collective of `graph`, the plan's input, with all its operands in order.
    pub fn is_whole(&self, graph: &Graph) -> bool {
        let Some(first) = self.members.first() else {
            return false;
        };
        let own = self
            .members
            .iter()
            .map(|member| (member.node, member.operand));
        own.eq((0..graph[first.node].inputs.len()).map(|operand| (first.node, operand)))
    }
}

/// One tensor in a bucket.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Member {
    /// The name of its result in the input graph.
    pub name: Name,
    /// The parameter that it belongs to, if its attributes say so.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub parameter: Option<Name>,
    /// The collective of the input graph.
    pub node: NodeId,
    /// Which operand of it: 0 unless that collective is already fused.
    pub operand: usize,
    /// Where it starts in each segment.
    pub offset: u64,
    /// How much of each segment it fills.
    pub bytes: u64,
    /// Identical collectives that are dropped: their users read this member instead.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub repeats: Vec<Operand>,
}

/// One operand of a collective of the input graph.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Operand {
    /// The collective.
    pub node: NodeId,
    /// Which operand of it.
    pub operand: usize,
}

/// The simulated step of a plan.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Prediction {
    /// When both streams have ended.
    pub step_us: f64,
    /// The sum of the op times.
    pub compute_us: f64,
    /// How many collectives there are.
    pub collectives: usize,
    /// The most memory alive at once.
    pub peak_bytes: u64,
    /// The limit that the peak was held to.
    pub memory_limit_bytes: u64,
    /// Whether the op times are estimates from shapes, rather than the graph's own.
    pub estimated_times: bool,
}

impl Prediction {
    /// The time that communication adds to the step.
    pub fn exposed_us(&self) -> f64 {
        (self.step_us - self.compute_us).max(0.0)
    }
}

/// What is proven about a plan's simulated step, to within 0.1%.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Optimality {
    /// It meets the lower bound: no legal plan is faster.
    Optimal,
    /// No cuts of the ready order are faster while the compute keeps the input's order.
    BestCuts,
    /// Only the lower bound is known.
    Unproven,
}

impl std::fmt::Display for Optimality {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(match self {
            Self::Optimal => "proven within 0.1% of the best of all legal plans",
            Self::BestCuts => {
                "proven at most 0.1% behind the best contiguous cuts of the input's order"
            }
            Self::Unproven => "not proven optimal",
        })
    }
}

impl Plan {
    /// Rewrites `graph` by this plan and checks the result. Any other graph is refused.
    pub fn apply(&self, graph: &Graph) -> Result<Graph, Error> {
        let rewritten = rewrite(graph, self)?;
        check(graph, &rewritten)?;
        Ok(rewritten)
    }

    /// A digest of what the plan does: its graph, buckets, layout and order, but no times.
    /// Ranks that compare it before the first collective cannot sum crosswise.
    pub fn fingerprint(&self) -> Fingerprint {
        let mut digest = Digest::default();
        digest.number(self.graph.0);
        for bucket in &self.buckets {
            digest.number(bucket.members.len() as u64);
            for member in &bucket.members {
                let own = [member.node.index(), member.operand, member.repeats.len()];
                let repeats = member
                    .repeats
                    .iter()
                    .flat_map(|repeat| [repeat.node.index(), repeat.operand]);
                own.into_iter()
                    .chain(repeats)
                    .for_each(|number| digest.number(number as u64));
                digest.number(member.offset);
            }
        }
        for step in &self.order {
            digest.number(match *step {
                Step::Node(node) => node.index() as u64,
                Step::Bucket(bucket) => !(bucket.index() as u64),
            });
        }
        digest.finish()
    }
}
