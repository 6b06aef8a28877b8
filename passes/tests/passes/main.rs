//! The passes, tested through their public interface.

mod allreduce_graph;
mod checker;
mod golden;
mod ir;
mod optimum;
mod pipeline;
mod pitfalls;
mod properties;
mod support;
