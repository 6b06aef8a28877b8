//! JSON Schemas, derived from the types that read and write the files.

use schemars::schema_for;
use serde_json::Value;

use super::graph::{GraphRecord, NodeRecord};
use super::link::LinkRecord;
use super::plan::PlanRecord;

/// The JSON files that gradfuse reads and writes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "cli", derive(clap::ValueEnum))]
pub enum FileKind {
    /// A training step.
    Graph,
    /// Measured times of collectives.
    Link,
    /// A saved plan.
    Plan,
}

impl FileKind {
    /// The JSON Schema of such files.
    pub fn schema(self) -> Value {
        let schema = match self {
            Self::Graph => schema_for!(GraphRecord<'_, Vec<NodeRecord<'_, ()>>>),
            Self::Link => schema_for!(LinkRecord),
            Self::Plan => schema_for!(PlanRecord<'_>),
        };
        schema.to_value()
    }
}
