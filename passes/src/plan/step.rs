//! The entries of a plan's order.

use std::fmt;

use schemars::JsonSchema;
use serde::de::value::MapAccessDeserializer;
use serde::de::{self, IntoDeserializer, MapAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize};

use super::BucketId;
use crate::ir::NodeId;

/// One entry of a plan's order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Step {
    /// Issue this bucket.
    Bucket(BucketId),
    /// Run this node of the input.
    #[serde(untagged)]
    Node(NodeId),
}

/// Derived code would first fail to read each node as a bucket, which makes reading slow.
impl<'de> Deserialize<'de> for Step {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(StepVisitor)
    }
}

struct StepVisitor;

impl<'de> Visitor<'de> for StepVisitor {
    type Value = Step;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a node's number, or {\"bucket\": NUMBER}")
    }

    fn visit_u64<E: de::Error>(self, node: u64) -> Result<Step, E> {
        NodeId::deserialize(node.into_deserializer()).map(Step::Node)
    }

    fn visit_map<A: MapAccess<'de>>(self, map: A) -> Result<Step, A::Error> {
        #[derive(Deserialize)]
        struct Issue {
            bucket: BucketId,
        }
        Issue::deserialize(MapAccessDeserializer::new(map)).map(|issue| Step::Bucket(issue.bucket))
    }
}
