//! The passes, tested through their public interface.

mod checker;
mod optimum;
mod properties;
mod support;
