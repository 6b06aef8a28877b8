//! The IR, cost model, planners, rewrite and checker of gradfuse.
//!
//! This crate knows no files, terminal, Python or HLO syntax; the crate `gradfuse` adds those and
//! re-exports all of this one.
//!
//! ```
//! use gradfuse_passes::cost::{Curve, Link};
//! use gradfuse_passes::ir::GraphBuilder;
//! use gradfuse_passes::partition::Auto;
//! use gradfuse_passes::{Options, fuse};
//!
//! let mut b = GraphBuilder::new("backward");
//! let mut flow = b.input("seed", "f32[64,256]").id();
//! for layer in 0..8 {
//!     flow = b.op(format!("dx{layer}"), "matmul", &[flow], "f32[64,256]").time_us(20.0).id();
//!     let dw = b.op(format!("dw{layer}"), "matmul", &[flow], "f32[256,256]").time_us(20.0).id();
//!     b.all_reduce(format!("grad{layer}"), dw).output();
//! }
//! let graph = b.finish()?;
//!
//! let link = Link::new("100 Gbit/s", Curve::linear(12.5e9, 60.0)?);
//! let fused = fuse(&graph, &Auto, &Options::for_link(link))?;
//! assert!(fused.plan.buckets.len() < 8);
//! assert!(fused.plan.lower_bound_us <= fused.plan.prediction.step_us);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

pub mod analysis;
mod check;
pub mod cost;
mod error;
mod id;
pub mod ir;
pub mod mindspore;
mod options;
pub mod partition;
pub mod pipeline;
mod plan;
mod planner;
pub mod print;
mod rewrite;
mod schedule;
pub mod server;

pub use check::*;
pub use error::Error;
pub use options::Options;
pub use partition::{Partition, Strategy};
pub use plan::{
    Bucket, BucketId, Member, Operand, Optimality, Plan, Prediction, Property, Reason, Refusal,
    Step,
};
pub use planner::{Fused, Planner, fuse, plan};
pub use rewrite::rewrite;
