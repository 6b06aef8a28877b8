//! Graphs for people to read: a text dump (`Display for Graph`) and Graphviz.
//!
//! Names come from users' files, so both forms escape them: a name cannot start a new line,
//! drive a terminal or add to a drawing.

mod dot;
mod text;

pub use dot::Dot;
pub(crate) use dot::label;
pub(crate) use text::Word;
