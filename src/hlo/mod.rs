//! XLA's HLO text: reading it, fusing its collectives, and checking a rewrite.
//!
//! Each computation that has collectives becomes a [`Graph`](crate::ir::Graph), and goes through
//! the same planner, rewrite and checker as any other. What does not change is written back byte
//! for byte.
//!
//! ```
//! use gradfuse::hlo::{self, Module};
//! use gradfuse::{Options, formats, partition::Fewest};
//!
//! let text = formats::read_text("fixtures/hlo/two-gradients.hlo")?;
//! let module = Module::parse(&text)?;
//! let fused = module.fuse(&Fewest, &Options::default())?;
//! assert!(fused.text.contains("all-reduce(%dw, %db)"));
//! hlo::check(&module, &Module::parse(&fused.text)?)?;
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod calls;
mod check;
mod collective;
mod error;
mod estimate;
mod fuse;
mod groups;
mod log;
mod lower;
mod pairs;
mod reducer;
mod storage;
mod syntax;
mod write;

pub use check::check;
pub use error::Error;
pub use fuse::{FusedComputation, FusedModule};
pub use log::from_log;
pub use lower::Computation;
pub use syntax::{Module, SyntaxError};
