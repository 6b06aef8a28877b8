//! Changes to the order of the compute. Each takes a [`Spine`](super::Spine) and gives another
//! legal one; whether it pays, and whether it fits in memory after all, is for the caller to judge.

mod fill;
mod hoist;
mod postpone;
mod reuse;
mod sinker;

pub(crate) use fill::fill_stalls;
pub(crate) use hoist::{hoist_gather_inputs, hoist_relays, hoist_shrinking_ops};
pub(crate) use postpone::{Postponable, Postponement};
pub(crate) use reuse::{keep_gathered, repeated_gathers};
