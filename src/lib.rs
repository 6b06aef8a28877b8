//! Fuses and schedules the collectives of a distributed training step.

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
