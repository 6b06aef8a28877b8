//! The passes, tested through their public interface.

mod checker;
mod support;
