//! Merges that were not made, and why.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::ir::Name;

/// A merge that was not made.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Refusal {
    /// The collective that was kept out.
    pub member: Name,
    /// The one that it did not join; none if it can join no other.
    pub other: Option<Name>,
    /// Why.
    pub reason: Reason,
}

/// Why a merge was not made.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Reason {
    /// The collective has an effect, or is a view.
    Effect,
    /// It is already fused, and its tuple is used or ordered as a whole.
    UsedWhole,
    /// The two are unlike.
    Differs(Property),
    /// A barrier stands between them.
    Barrier,
    /// One must come after the other, directly or through other buckets.
    Dependency,
    /// The bucket would pass the largest size or operand count.
    Cap,
    /// The plan would pass the memory limit.
    Memory,
}

/// A property in which members of a bucket must agree.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Property {
    /// The kind of communication.
    Kind,
    /// The element type.
    Dtype,
    /// The reduction.
    Reduce,
    /// The ranks that take part.
    Group,
    /// The dimension gathered or scattered.
    Dim,
    /// The host's own key.
    Key,
}

impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Effect => "it has an effect, or is a view",
            Self::UsedWhole => "it is already fused, and its tuple is used as a whole",
            Self::Differs(Property::Kind) => "they are different kinds of collective",
            Self::Differs(Property::Dtype) => "their element types differ",
            Self::Differs(Property::Reduce) => "their reductions differ",
            Self::Differs(Property::Group) => "their groups differ",
            Self::Differs(Property::Dim) => "their dimensions differ",
            Self::Differs(Property::Key) => "their keys differ",
            Self::Barrier => "a barrier stands between them",
            Self::Dependency => "it must wait for that bucket, directly or through another",
            Self::Cap => "the bucket would pass its largest size or operand count",
            Self::Memory => "the step would pass the memory limit",
        })
    }
}

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let member = self.member.escape_debug();
        match &self.other {
            Some(other) => write!(
                f,
                "`{member}` cannot join `{}`: {}",
                other.escape_debug(),
                self.reason
            ),
            None => write!(f, "`{member}` is left as it is: {}", self.reason),
        }
    }
}
