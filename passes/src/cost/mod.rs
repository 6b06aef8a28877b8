//! What a step costs: link curves, op times, the step simulator and a lower bound.

pub(crate) mod bound;
mod curve;
pub(crate) mod cuts;
mod device;
mod link;
pub(crate) mod memory;
mod model;
mod presets;
pub(crate) mod simulator;

pub use curve::{Curve, CurveError};
pub use device::{Device, matrix_multiplications};
pub use link::Link;
pub use model::CostModel;
pub(crate) use model::{Charge, Tariff};
pub use presets::Preset;
pub use simulator::{Simulation, Span, simulate};
