//! The IR, cost model, planners, rewrite and checker of gradfuse.

mod id;
pub mod ir;
pub mod server;
