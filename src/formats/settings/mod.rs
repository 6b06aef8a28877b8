//! Strategies and options by name: one definition for command-line flags, JSON and Python keywords.

mod options;
mod strategy;

pub use options::{LinkSource, OptionSettings};
pub use strategy::{StrategyName, StrategySettings};
