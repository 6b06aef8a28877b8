//! The graph of one training step: parameters and CNodes (compute nodes) in execution order.
//!
//! A [`Graph`] is immutable and always verified. Passes read one and return another, so a pass
//! that fails leaves its input as it was.

mod attrs;
mod builder;
mod fingerprint;
mod graph;
mod node;
mod types;
mod verify;

pub use attrs::{Attrs, Value};
pub use builder::{GraphBuilder, NodeBuilder};
pub(crate) use fingerprint::Digest;
pub use fingerprint::Fingerprint;
pub use graph::{Graph, Header};
pub use node::{CommKind, Effect, Name, Node, NodeId, Op, ParamId};
pub use types::{DType, TensorType, Type, TypeError};
pub use verify::{Fault, VerifyError};
