//! XLA's HLO text.
