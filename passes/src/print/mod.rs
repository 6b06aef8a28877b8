//! Graphs as text and DOT.
