//! Strategies with fixed rules.
