//! Fuses and schedules the collectives of a distributed training step.

#[cfg(feature = "cli")]
pub mod cli;
pub mod formats;
pub mod hlo;
#[cfg(feature = "python")]
mod python;
pub mod report;
pub mod runtime;

#[allow(unused_imports)]
pub use gradfuse_passes::*;
