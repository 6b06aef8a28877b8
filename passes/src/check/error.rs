//! What the checker can find.

use crate::ir::{DType, Name};

/// The first way found in which a rewritten graph differs in meaning from its original.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[non_exhaustive]
pub enum CheckError {
    /// An op has no counterpart in the original.
    #[error("{} is not in the original graph", quoted(.node))]
    Added {
        /// The new op.
        node: Name,
    },
    /// An op of the original is gone.
    #[error("{} was dropped", quoted(.node))]
    Dropped {
        /// The lost op.
        node: Name,
    },
    /// An op is not what it was.
    #[error("{} changed its {what} from {from} to {to}", quoted(.node))]
    Changed {
        /// The op, as the original names it.
        node: Name,
        /// The field or attribute.
        what: &'static str,
        /// What it was.
        from: String,
        /// What it is now.
        to: String,
    },
    /// An op reads another value than it did.
    #[error("{} reads {}, which does not hold what {} held", quoted(.node), quoted(.found), quoted(.expected))]
    WrongInput {
        /// The reader.
        node: Name,
        /// What it read in the original.
        expected: Name,
        /// What it reads now.
        found: Name,
    },
    /// The step returns another value than it did.
    #[error("{} was {}, and is now {}", place_of(.output), or_absent(.expected, ""), or_absent(.found, "the different value "))]
    WrongOutput {
        /// The position among the outputs; none for the loss.
        output: Option<usize>,
        /// What stood there in the original.
        expected: Option<Name>,
        /// What stands there now.
        found: Option<Name>,
    },
    /// A value is communicated that the original keeps to itself.
    #[error("{} communicates {}, which the original does not", quoted(.node), quoted(.input))]
    Communicated {
        /// The new collective.
        node: Name,
        /// Its operand.
        input: Name,
    },
    /// A collective is gone, and no identical one stands in for it.
    #[error("{} was dropped: nothing does its work on {}", quoted(.node), quoted(.input))]
    NotCommunicated {
        /// The lost collective.
        node: Name,
        /// Its operand.
        input: Name,
    },
    /// A value is communicated more often than it was.
    #[error("{} communicates {} more often than the original does", quoted(.node), quoted(.input))]
    Repeated {
        /// The collective that goes past the count.
        node: Name,
        /// Its operand.
        input: Name,
    },
    /// A bucket has no single element type.
    #[error("{} holds both {first} and {second} in one buffer", quoted(.node))]
    MixedDtypes {
        /// The fused collective.
        node: Name,
        /// Its first element type.
        first: DType,
        /// The next that differs.
        second: DType,
    },
    /// A collective with an effect was fused, split or renamed.
    #[error("{} is now part of {}, but a collective with an effect is never regrouped", quoted(.node), quoted(.into))]
    EffectFused {
        /// The collective of the original.
        node: Name,
        /// Where its operand went.
        into: Name,
    },
    /// Ops with effects changed their order.
    #[error("{} no longer follows {}, though both have effects", quoted(.node), quoted(.earlier))]
    EffectOvertaken {
        /// The op that comes too early.
        node: Name,
        /// The op that was due before it.
        earlier: Name,
    },
    /// An op is on the other side of a barrier.
    #[error("{} moved across the barrier {}", quoted(.node), quoted(.barrier))]
    CrossedBarrier {
        /// The op, as the original names it.
        node: Name,
        /// A barrier that it crossed.
        barrier: Name,
    },
    /// A push or pull passed a push of the same weight.
    #[error("{} changed places with a push of the weight {}", quoted(.node), quoted(.weight))]
    CrossedPush {
        /// The push or pull, as the original names it.
        node: Name,
        /// Its `name` attribute, or else its operand.
        weight: Name,
    },
    /// An ordering edge is broken or gone.
    #[error("{} must follow {}, but the `after` edge between them is gone", quoted(.node), quoted(.earlier))]
    EdgeLost {
        /// The op that had the edge.
        node: Name,
        /// The op that it must follow.
        earlier: Name,
    },
}

impl CheckError {
    pub(super) fn changed(node: &Name, what: &'static str, from: String, to: String) -> Self {
        Self::Changed {
            node: node.clone(),
            what,
            from,
            to,
        }
    }
}

fn quoted(name: &Name) -> String {
    format!("`{}`", name.escape_debug())
}

fn or_absent(name: &Option<Name>, lead_in: &str) -> String {
    name.as_ref()
        .map_or("absent".into(), |name| format!("{lead_in}{}", quoted(name)))
}

fn place_of(output: &Option<usize>) -> String {
    output.map_or("the loss".into(), |position| format!("output {position}"))
}
