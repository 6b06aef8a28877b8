//! Fuses and schedules the collectives of a distributed training step, from what its ops and its
//! network really cost.
//!
//! ```
//! use gradfuse::cost::Preset;
//! use gradfuse::partition::{Auto, Ddp};
//! use gradfuse::{Options, formats, fuse, plan};
//!
//! let graph = formats::read_graph("fixtures/graphs/resnet50.json.gz")?;
//! let link = Preset::named("a100x8-tcp").ok_or("no such preset")?.link();
//! let options = Options::for_link(link);
//!
//! let fused = fuse(&graph, &Auto, &options)?; // planned, rewritten and checked
//! let ddp = plan(&graph, &Ddp::default(), &options)?;
//! assert!(fused.plan.prediction.step_us < ddp.prediction.step_us);
//! assert!(fused.plan.lower_bound_us <= fused.plan.prediction.step_us);
//! let text = formats::graph_to_json(&fused.graph);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! | to | see |
//! | --- | --- |
//! | describe a step | [`ir::GraphBuilder`], [`formats`], [`hlo`] |
//! | set costs and limits | [`Options`], [`cost`] |
//! | plan, and apply the plan | [`fuse`], [`plan`], [`Plan`], [`pipeline`] |
//! | choose or write a strategy | [`partition`], [`Strategy`] |
//! | judge a rewrite | [`check`], [`cost::simulate`], [`compare`], [`report`] |
//! | train through a parameter server | [`server`], [`runtime`] |

#[cfg(feature = "cli")]
pub mod cli;
pub mod compare;
pub mod formats;
pub mod hlo;
#[cfg(feature = "python")]
mod python;
pub mod report;
pub mod runtime;

pub use gradfuse_passes::*;
